/* The driver of a volume of slices. It opens the first, and the others as they are read. */
#include "group/slices/slices.h"

#include <errno.h>

#include "array/engine/chunked.h"
#include "spec/safe.h"
#include "view/view.h"

/* An open picture may keep its pixels, and any other slice only a table. */
#define MOST_KEPT (64 * TL_MIB)
#define TABLE_BYTES (64 * TL_KIB)

enum { PICTURE_RANK = 3 };

typedef struct volume {
    tl_driver base;
    tl_view_origin origin;
    const tl_format *format;
    tl_key_list paths;
    int64_t picture[PICTURE_RANK]; /* The shape of each. */
    tl_dim dims[PICTURE_RANK + 1];
    tl_unit units[PICTURE_RANK + 1];
    tl_lru open;
} volume;

static tl_code open_file(tl_arena *arena, const volume *self, const tl_format *format,
                         int64_t index, tl_array **out, tl_error *err)
{
    const tl_schema any = tl_schema_empty();
    tl_chunked_request request = {.format = format,
                                  .formats = tl_folder_formats,
                                  .spec = self->origin.members,
                                  .schema = &any,
                                  .context = self->origin.context,
                                  .flags = TL_READ | TL_OPEN};
    TL_TRY(
        tl_kvstore_at(arena, self->base.kvstore, self->paths.keys[index], &request.kvstore, err));
    return tl_open_chunked(arena, &request, out, err);
}

static tl_code fail_unlike(const tl_array *slice, const char *expected, tl_error *err)
{
    return tl_undecodable(err, "%s has the shape %s and the type %s, but %s",
                          tl_kv_show(slice->driver->kvstore, "").text,
                          tl_show_shape(slice->driver->rank, slice->shape).text,
                          slice->driver->dtype->name, expected);
}

static tl_code open_slice(tl_arena *arena, volume *self, int64_t index, tl_array **out,
                          tl_error *err)
{
    if ((*out = tl_lru_get(&self->open, &index, sizeof index)))
        return tl_array_keep(arena, TL_OK, out, err);
    TL_TRY(open_file(arena, self, self->format, index, out, err));
    const tl_driver *driver = (*out)->driver;
    if (driver->rank != PICTURE_RANK || driver->dtype != self->base.dtype ||
        memcmp((*out)->shape, self->picture, sizeof self->picture) != 0)
        return fail_unlike(*out,
                           tl_arena_printf(arena, "the first slice has %s and %s",
                                           tl_show_shape(PICTURE_RANK, self->picture).text,
                                           self->base.dtype->name),
                           err);
    const int64_t pixels = tl_product(PICTURE_RANK, self->picture, driver->dtype->size);
    if (!tl_txn_op_current())
        tl_lru_put(&self->open, &index, sizeof index, *out,
                   self->format->container ? TABLE_BYTES : tl_max(pixels, TABLE_BYTES));
    return TL_OK;
}

/* From the volume's positions to those of a slice. */
static tl_transform into_slice(const volume *self, tl_map maps[static PICTURE_RANK])
{
    for (int d = 0; d < PICTURE_RANK; d++)
        maps[d] = d + 1 < self->base.rank ? tl_map_strided(d + 1, 0, 1) : tl_map_constant(0);
    return (tl_transform){.refs = 1,
                          .input_rank = self->base.rank,
                          .output_rank = PICTURE_RANK,
                          .dims = self->dims,
                          .maps = maps};
}

typedef struct reading {
    volume *self;
    char *buffer;
    unsigned *holds; /* In place of reading: for tl_driver_storage. */
} reading;

static tl_code read_slice(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const reading *r = arg;
    tl_arena arena = {0};
    tl_array *slice;
    tl_map maps[PICTURE_RANK];
    tl_selection mapped;
    const tl_transform t = into_slice(r->self, maps);
    tl_code rc = open_slice(&arena, r->self, *cell, &slice, err);
    if (!rc) rc = tl_selection_map(part, &t, &arena, &mapped, err);
    if (!rc)
        rc = r->holds ? tl_driver_storage(slice->driver, &mapped, r->holds, err)
                      : slice->driver->ops->read(slice->driver, &mapped, r->buffer, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code read_slices(tl_driver *driver, const tl_selection *selection, char *buffer,
                           tl_error *err)
{
    const tl_grid slices = {.rank = driver->rank, .dims = {{.extent = 1}}};
    return tl_for_each_part(selection, &slices, driver->working_set, read_slice,
                            &(reading){.self = (volume *)driver, .buffer = buffer}, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    const tl_grid slices = {.rank = driver->rank, .dims = {{.extent = 1}}};
    return tl_for_each_part(selection, &slices, TL_ALONE, read_slice,
                            &(reading){.self = (volume *)driver, .holds = holds}, err);
}

static tl_code visit_inputs(tl_driver *driver, const tl_box *box, const tl_input_visitor *visitor,
                            tl_error *err)
{
    volume *self = (volume *)driver;
    tl_map maps[PICTURE_RANK];
    const tl_transform t = into_slice(self, maps);
    tl_box part = *box;
    for (part.shape[0] = 1; part.origin[0] < box->origin[0] + box->shape[0]; part.origin[0]++) {
        tl_arena arena = {0};
        tl_array *slice;
        tl_code rc = open_slice(&arena, self, part.origin[0], &slice, err);
        if (!rc) rc = tl_view_visit_input(slice->driver, &t, &part, NULL, false, visitor, err);
        TL_TRY(tl_arena_finish(&arena, rc, err));
    }
    return TL_OK;
}

static tl_code refuse_write(tl_driver *driver, const tl_selection *selection,
                            const tl_source *source, tl_error *err)
{
    return tl_invalid(err, "Slices are only read");
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    for (int d = 0; d < driver->rank; d++)
        dims[d] = tl_dim_explicit(0, ((const volume *)driver)->dims[d].upper);
    return TL_OK;
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    const volume *self = (const volume *)driver;
    TL_TRY(tl_schema_set_dtype(out, driver->dtype, err));
    TL_TRY(tl_schema_set_domain(out, driver->rank, self->dims, err));
    return self->units[1].base ? tl_schema_set_units(out, driver->rank, self->units, err) : TL_OK;
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    TL_TRY(tl_view_begin_spec(driver, ((const volume *)driver)->origin, writer, out, err));
    tl_json *kvstore = tl_kvstore_to_json(writer->arena, driver->kvstore);
    tl_json_set(writer->arena, *out, "kvstore", kvstore);
    TL_TRY(tl_arena_check(writer->arena, TL_OK, err));
    return writer->bind(writer, kvstore, true, driver->kvstore->kv->context, err);
}

static void release_array(void *array)
{
    tl_array_release(array);
}

static void destroy(tl_driver *driver)
{
    tl_lru_drop(&((volume *)driver)->open, NULL, NULL);
}

static const tl_driver_ops ops = {.bounds = get_bounds,
                                  .read = read_slices,
                                  .write = refuse_write,
                                  .schema = get_schema,
                                  .spec = get_spec,
                                  .storage = get_storage,
                                  .inputs = visit_inputs,
                                  .destroy = destroy};

/* Sets the format of the slices, and gives the one that knows most about the first. */
static tl_code detect(tl_arena *arena, volume *self, const tl_format **refined, tl_error *err)
{
    const tl_kvstore *store;
    tl_object *file;
    char head[TL_HEAD_BYTES];
    TL_TRY(tl_kvstore_at(arena, self->base.kvstore, self->paths.keys[0], &store, err));
    tl_code rc = tl_kv_open(store, "", (tl_access){.size = sizeof head}, &file, err);
    const int64_t size = file ? tl_min(file->size, sizeof head) : 0;
    if (size) rc = tl_object_read(file, 0, size, head, err);
    for (tl_formats f = tl_file_formats; *f && size && !rc && !self->format; f++)
        if ((*f)->is_picture && (*f)->recognizes((tl_bytes){head, size})) self->format = *f;
    *refined = self->format;
    if (*refined && (*refined)->refine) rc = (*refined)->refine(file, refined, err);
    if (!rc && !*refined) rc = tl_undecodable(err, "It is no picture of a known format");
    tl_object_release(file);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

/* A file that knows itself to be one of several channels or times is no slice in z. */
static tl_code take_units(tl_arena *arena, volume *self, const tl_format *refined, tl_error *err)
{
    tl_array *image;
    tl_schema schema;
    TL_TRY(open_file(arena, self, refined, 0, &image, err));
    if (tl_product(image->driver->rank, image->shape, 1) !=
        tl_product(PICTURE_RANK, self->picture, 1))
        return fail_unlike(image, "a slice is one plane. Open that file by its own name", err);
    TL_TRY(tl_array_get_schema(image, arena, &schema, err));
    for (int d = 0; d < schema.rank; d++)
        for (int own = 1; own < PICTURE_RANK; own++)
            if (tl_streq(schema.domain[d].label, self->dims[own].label))
                self->units[own] = schema.units[d];
    tl_view_keep_units(&self->base, self->units, self->units);
    return TL_OK;
}

static tl_code follow_first(tl_arena *arena, volume *self, tl_error *err)
{
    const char *across = tl_slice_axis(self->paths), *const labels[] = {across, "y", "x",
                                                                        *across == 'c' ? "s" : "c"};
    tl_driver *driver = &self->base;
    const tl_format *refined;
    tl_array *first;
    TL_TRY(detect(arena, self, &refined, err));
    TL_TRY(open_file(arena, self, self->format, 0, &first, err));
    if (first->driver->rank != PICTURE_RANK) return fail_unlike(first, "a slice is one plane", err);
    memcpy(self->picture, first->shape, sizeof self->picture);
    driver->dtype = first->driver->dtype;
    driver->working_set = first->driver->working_set;
    driver->limits.is_remote = first->driver->limits.is_remote;
    driver->read_grid.rank = driver->rank = PICTURE_RANK + (self->picture[2] > 1);
    for (int d = 0; d < driver->rank; d++) {
        self->dims[d] = tl_dim_explicit(0, d ? self->picture[d - 1] : (int64_t)self->paths.count);
        self->dims[d].label = labels[d];
        driver->read_grid.dims[d].extent = d ? first->driver->read_grid.dims[d - 1].extent : 1;
    }
    driver->write_grid = driver->read_grid;
    return refined == self->format ? TL_OK : take_units(arena, self, refined, err);
}

static tl_code set_up(tl_arena *arena, volume *self, const tl_spec *spec, tl_context *context,
                      tl_error *err)
{
    tl_driver *driver = &self->base;
    tl_kvstore *store;
    tl_schema schema = tl_schema_empty();
    self->open.limit = MOST_KEPT;
    self->open.release = release_array;
    driver->moves_positions = true;
    TL_TRY(
        tl_view_keep_origin(driver, (tl_view_origin){spec->members, context}, &self->origin, err));
    TL_TRY(tl_open_kvstore_member(&driver->arena, spec, context, &store, err));
    driver->kvstore = store;
    TL_TRY(tl_find_slices(&driver->arena, store, &self->paths, err));
    if (!self->paths.count) {
        tl_error_set(err, TL_NOT_FOUND, "There are no slices at %s", tl_kv_show(store, "").text);
        if (err) err->os_error = ENOENT;
        return TL_NOT_FOUND;
    }
    TL_TRY(tl_check_slice_numbers(store, self->paths, err));
    TL_TRY(follow_first(arena, self, err));
    TL_TRY(get_schema(driver, arena, &schema, err));
    return tl_schema_merge(arena, &schema, &spec->schema, err);
}

static tl_code open_volume(tl_arena *arena, const tl_spec *spec, tl_context *context,
                           unsigned flags, tl_array **out, tl_error *err)
{
    if (flags & TL_WRITE) return tl_invalid(err, "Slices are only read");
    volume *self = tl_driver_create(&ops, tl_slices_kind.name, sizeof *self);
    if (!self) return tl_no_memory(err);
    const tl_code rc = set_up(arena, self, spec, context, err);
    return tl_view_finish(&self->base, rc, self->dims, TL_READ, out, err);
}

static tl_code normalize(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    return tl_normalize_kvstore_member(arena, spec, false, err);
}

static tl_code constrain(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err)
{
    return TL_OK;
}

static tl_code url(tl_arena *arena, const tl_spec *spec, tl_builder *out, tl_error *err)
{
    return tl_stored_kind.url(arena, spec, out, err);
}

static const tl_resource_type *const resources[] = {&tl_cache_pool, &tl_data_copy_concurrency,
                                                    &tl_memory_limit, NULL};

const tl_kind tl_slices_kind = {
    .name = "slices",
    .members = TL_NAMES("kvstore", "path"),
    .defaults = "{\"recheck_cached_data\":true}",
    .resources = resources,
    .url_member = "path",
    .normalize = normalize,
    .update = tl_update_members,
    .constrain = constrain,
    .open = open_volume,
    .url = url,
};
