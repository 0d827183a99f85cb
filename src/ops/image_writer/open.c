/* Creates the image of a recording, as a pyramid without values, and opens its levels. */
#include <inttypes.h>
#include <stdlib.h>

#include "array/engine/strays.h"
#include "ops/image_writer/parts.h"
#include "platform/lock.h"
#include "tensorlith/view.h"

/* An axis that grows is planned with this many steps, or fewer if the image could not be counted.
 */
#define MOST_STEPS ((int64_t)1 << 40)
#define MOST_BYTES ((int64_t)1 << 60)

typedef struct opening {
    tl_job base;
    const char *target, *axes, *text;
    tl_image_writer *writer;
    tl_json *options; /* For the pyramid. */
    const tl_json *channels;
    tl_wanted wanted;
    tl_chunked_request request; /* For the image's folder. */
} opening;

/* The axes are stored in this order. */
static const char STORED_ORDER[] = "tczyx";

static tl_code read_axes(tl_image_writer *w, const char *axes, tl_error *err)
{
    w->rank = (int)strspn(axes, STORED_ORDER);
    bool is_valid = !axes[w->rank] && strchr(axes, 'y') && strchr(axes, 'x');
    for (int d = 0; is_valid && d < w->rank; d++) is_valid = !strchr(axes + d + 1, axes[d]);
    if (!is_valid)
        return tl_invalid(err,
                          "The axes are y, x and any of t, c and z, each once, as in \"tzyx\". "
                          "Received \"%s\"",
                          axes);
    w->outer_rank = (int)strcspn(axes, "yx");
    if (!w->outer_rank)
        return tl_invalid(err,
                          "The axes \"%s\" have none before y and x, along which frames could "
                          "follow each other",
                          axes);
    int stored = 0;
    for (const char *name = STORED_ORDER; *name; name++)
        if (strchr(axes, *name)) w->stored_as[strchr(axes, *name) - axes] = stored++;
    return TL_OK;
}

static tl_code read_shape(tl_image_writer *w, const int64_t *shape, tl_error *err)
{
    w->grows = shape[0] == TL_NONE;
    for (int d = w->grows; d < w->rank; d++)
        if ((w->shape[d] = shape[d]) < 1)
            return tl_invalid(err, "Each extent is at least 1, and only the first may be unknown");
    const int64_t room = MOST_BYTES / tl_product(w->rank - 1, w->shape + 1, w->dtype->size);
    if (w->grows) w->shape[0] = tl_clamp(room, 1, MOST_STEPS);
    return w->shape[0] <= room ? TL_OK : tl_invalid(err, "The image is too large");
}

static tl_code read_options(opening *o, tl_error *err)
{
    tl_arena *arena = &o->base.arena;
    const tl_json *given;
    TL_TRY(tl_job_options(&o->base, o->text,
                          TL_NAMES("voxel_size", "channels", "method", "labels", "levels", "chunks",
                                   "shards", "codec", "memory", "overwrite", "message"),
                          &given, err));
    o->options = tl_json_edit(arena, given);
    o->channels = tl_json_get(given, "channels");
    tl_json_set(arena, o->options, "channels", NULL);
    tl_json_set_str(arena, o->options, "axes", o->axes);
    TL_TRY(tl_wanted_parse(arena, o->options, &o->wanted, err));
    return tl_writer_choose_chunks(o->writer, arena, o->axes, &o->wanted, o->options, err);
}

static tl_code keep_level(tl_image_writer *w, const tl_pyramid *p, int index, tl_error *err)
{
    const int first = tl_first_axis(w);
    const tl_level *from = &p->levels[index];
    tl_writer_level *level = &w->levels[index];
    level->path = tl_arena_copy(&w->arena, p->source.image.levels[index].path);
    level->description = tl_chunked_current((tl_chunked *)from->target.array->driver);
    TL_TRY(tl_arena_adopt(&w->arena, level->description, tl_description_release, err));
    level->objects_per_row = 1;
    for (int d = 0; d < w->rank; d++) {
        const tl_grid_dim *cells = &level->description->grid.dims[d];
        if (cells->edges) return tl_invalid(err, "A recording needs a regular grid of chunks");
        level->shape[d] = from->box.shape[d];
        level->steps[d] = from->steps[d];
        if (d != first) level->objects_per_row *= tl_ceil_div(level->shape[d], cells->extent);
    }
    level->extent = w->grows ? 0 : level->shape[first];
    return TL_OK;
}

static tl_code keep_method(tl_image_writer *w, const tl_image_source *source, tl_error *err)
{
    w->method = source->method;
    if (!source->packing) return TL_OK;
    tl_cf_packing *packing = tl_arena_zeroed(&w->arena, sizeof *packing);
    if (!(w->packing = packing)) return tl_no_memory(err);
    return tl_cf_packing_read(&w->arena, w->dtype, NULL, NULL, packing, err);
}

static tl_code name_channels(const opening *o, tl_image_source *source, tl_error *err)
{
    const char *c = strchr(o->axes, 'c');
    const size_t count = tl_json_count(o->channels);
    if (!tl_json_given(o->channels)) return TL_OK;
    if (o->channels->kind != TL_JSON_ARRAY ||
        (int64_t)count != (c ? o->writer->shape[c - o->axes] : 1))
        return tl_invalid(err, "The option \"channels\" is a list with a name for each channel");
    tl_image_channel *channels = tl_arena_zeroed(source->arena, count * sizeof *channels);
    if (!channels) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++)
        if (!(channels[i].name = tl_json_str(tl_json_at(o->channels, i))))
            return tl_json_expected(tl_json_at(o->channels, i), "the name of a channel", err);
    source->image.channels = channels;
    source->image.channel_count = count;
    return TL_OK;
}

static tl_code adopt_design(void *arg, tl_pyramid *p, tl_error *err)
{
    opening *o = arg;
    tl_image_writer *w = o->writer;
    if (!p->place->jobs->images->is_ome)
        return tl_invalid(err, "A recording is an OME image, which \"%s\" cannot hold",
                          p->place->format->name);
    TL_TRY(keep_method(w, &p->source, err));
    TL_TRY(name_channels(o, &p->source, err));
    w->levels = tl_arena_zeroed(&w->arena, (size_t)p->level_count * sizeof *w->levels);
    if (!w->levels) return tl_no_memory(err);
    w->level_count = p->level_count;
    w->stores_ahead = w->grows && !p->place->store->kv->ops->prefers_commits;
    for (int i = 0; i < w->level_count; i++) {
        TL_TRY(keep_level(w, p, i, err));
        if (w->stores_ahead)
            tl_json_set(p->source.arena, p->levels[i].target.attributes, TL_STRAYS_ATTRIBUTE,
                        tl_json_bool(true));
    }
    o->request = (tl_chunked_request){.format = p->place->format,
                                      .formats = tl_folder_formats,
                                      .kvstore = p->place->store,
                                      .context = p->place->context,
                                      .flags = TL_OPEN | TL_READ | TL_WRITE};
    TL_TRY(tl_kvstore_keep(&o->base.arena, p->place->store, err));
    if (o->request.context) TL_TRY(tl_context_keep(&o->base.arena, o->request.context, err));
    tl_job_choose_budget(&o->base, p->levels->target.array->driver->limits, false,
                         o->wanted.memory);
    return tl_writer_choose_slabs(w, o->base.memory.limit, err);
}

static tl_code create_image(opening *o, tl_error *err)
{
    tl_arena *arena = &o->base.arena;
    const tl_image_writer *w = o->writer;
    tl_buffer zeros = {
        .data = tl_arena_zeroed(arena, (size_t)w->dtype->size), .dtype = w->dtype, .rank = w->rank};
    tl_array *like;
    memcpy(zeros.shape, w->shape, sizeof w->shape);
    tl_builder printed = {0};
    tl_json_print(&printed, o->options);
    const char *options = tl_builder_keep(&printed, arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_array_keep(arena, tl_array_from_buffer(&zeros, TL_READ, NULL, NULL, NULL, &like, err),
                         &like, err));
    const tl_blank_pyramid blank = {
        .empty_axis = w->grows ? tl_first_axis(w) : -1, .designed = adopt_design, .arg = o};
    return tl_future_join(tl_pyramid_blank_async(like, o->target, options, o->base.context, blank),
                          err);
}

static tl_code open_level(void *arg, int64_t index, tl_error *err)
{
    const opening *o = arg;
    tl_writer_level *level = &o->writer->levels[index];
    const tl_schema any = tl_schema_empty();
    tl_chunked_request request = o->request;
    tl_arena arena = {0};
    request.spec = tl_json_object(&arena);
    request.schema = &any;
    tl_code rc = tl_subfolder(&arena, o->request.kvstore,
                              tl_arena_printf(&arena, "%s/", level->path), &request.kvstore, err);
    rc = tl_arena_check(&arena, rc, err);
    if (!rc) rc = tl_chunked_open(&request, &level->array, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    opening *o = arg;
    tl_image_writer *w = o->writer;
    TL_TRY(tl_arena_check(&o->base.arena, read_options(o, err), err));
    TL_TRY(tl_arena_check(&w->arena, create_image(o, err), err));
    TL_TRY(tl_parallel_for(w->level_count, 0, open_level, o, err));
    tl_future_set_value(future, TL_RESULT_IMAGE_WRITER, tl_image_writer_retain(w),
                        tl_image_writer_drop);
    return TL_OK;
}

static tl_code create_writer(const tl_dtype *dtype, const char *axes, const int64_t *shape,
                             tl_image_writer **out, tl_error *err)
{
    if (!dtype || !axes || !shape)
        return tl_invalid(err, "An image needs a type, axes and a shape");
    if (dtype->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "An image has numbers, not the type %s", dtype->name);
    tl_image_writer writer = {.refs = 1, .epoch = tl_process_epoch(), .dtype = dtype};
    TL_TRY(read_axes(&writer, axes, err));
    TL_TRY(read_shape(&writer, shape, err));
    if (!(*out = malloc(sizeof writer))) return tl_no_memory(err);
    memcpy(*out, &writer, sizeof writer);
    return TL_OK;
}

tl_future *tl_image_writer_open_async(const char *target, const tl_dtype *dtype, const char *axes,
                                      const int64_t *shape, const char *options,
                                      tl_context *context)
{
    tl_error err;
    tl_image_writer *w;
    char lower[TL_MAX_AXES + 1] = "";
    if (axes && strlen(axes) <= TL_MAX_AXES && !axes[strspn(axes, "TCZYXtczyx")]) {
        for (size_t d = 0; axes[d]; d++) lower[d] = (char)(axes[d] | 0x20);
        axes = lower;
    }
    if (create_writer(dtype, axes, shape, &w, &err)) return tl_future_failed(&err);
    opening *o = tl_job_create(sizeof *o, context);
    if (!o) {
        tl_image_writer_release(w);
        return tl_future_no_memory();
    }
    o->writer = w;
    tl_arena_adopt(&o->base.arena, w, tl_image_writer_drop, NULL);
    o->target = tl_job_text(&o->base, target);
    o->axes = tl_job_text(&o->base, axes);
    o->text = tl_job_text(&o->base, options);
    return tl_job_start(&o->base, run);
}

tl_image_writer *tl_future_image_writer(tl_future *future, tl_error *err)
{
    return tl_future_expect(future, TL_RESULT_IMAGE_WRITER, err) ? NULL : tl_future_value(future);
}

tl_code tl_image_writer_open(const char *target, const tl_dtype *dtype, const char *axes,
                             const int64_t *shape, const char *options, tl_context *context,
                             tl_image_writer **out, tl_error *err)
{
    tl_future *future = tl_image_writer_open_async(target, dtype, axes, shape, options, context);
    const tl_code rc = tl_future_result(future, err);
    *out = rc ? NULL : tl_image_writer_retain(tl_future_value(future));
    tl_future_release(future);
    return rc;
}
