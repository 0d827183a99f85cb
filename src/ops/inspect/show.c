/* Writes a plane of an array as a PNG. */
#include "ops/inspect/show.h"

#include "array/engine/chunked.h"
#include "ops/inspect/info.h"
#include "ops/output/destination.h"
#include "ops/target/original.h"
#include "spec/spec.h"
#include "tensorlith/inspect.h"

#ifdef TL_WITH_IMAGES

enum { USUAL_SIZE = 2048, LARGEST_SIZE = 16384 };

static const char *const palettes[] = {"gray", "rgb", "labels", NULL};

typedef struct job {
    tl_inspection base;
    const char *target, *level;
    int palette;
    bool has_contrast, is_segmentation, is_raw;
    tl_contrast contrast;
    int64_t size;
} job;

static tl_code read_options(job *j, tl_error *err)
{
    const tl_json *options = j->base.options;
    double range[2] = {0};
    j->size = USUAL_SIZE;
    j->palette = TL_ANY_PALETTE;
    TL_TRY(tl_json_member_int(options, "size", 1, LARGEST_SIZE, &j->size, err));
    TL_TRY(tl_json_member_choice(options, "mode", palettes, &j->palette, err));
    TL_TRY(tl_json_member_bool(options, "raw", &j->is_raw, err));
    TL_TRY(tl_range_option(options, &j->has_contrast, range, err));
    j->contrast = (tl_contrast){.black = range[0], .white = range[1]};
    return TL_OK;
}

/* Replaces a multiscale image by its smallest level that fills the picture. A selection is in the
 * positions of the first. */
static tl_code choose_level(job *j, tl_arena *arena, tl_error *err)
{
    const tl_group *group = j->base.root.group;
    const tl_json *attributes;
    TL_TRY(tl_member_attributes(arena, j->base.root, &attributes, err));
    j->is_segmentation = tl_ome_is_segmentation(attributes);
    const char *path;
    for (size_t i = 0; (path = tl_ome_level_path(attributes, i)); i++) {
        tl_member level = {0};
        tl_plane_dims dims;
        TL_TRY(tl_tree_find(arena, group, path, &level, err));
        if (!level.array) break;
        TL_TRY(tl_plane_choose(level.array, (tl_palette)j->palette, &dims, err));
        const int64_t side = tl_plane_side(level.array, dims);
        if (i && side < j->size / 2) break;
        j->base.root = level;
        j->level = path;
        if (side <= j->size || tl_json_given(tl_json_get(j->base.options, "select"))) break;
    }
    return TL_OK;
}

static bool says_segmentation(const tl_array *array)
{
    if (array->driver->ops != &tl_chunked_ops) return false;
    tl_description *description = tl_chunked_current((tl_chunked *)array->driver);
    const bool says = tl_has_labels(description);
    tl_description_release(description);
    return says;
}

/* Fails unless the target is free, or holds a picture that is not the source. */
static tl_code check_target(const tl_kvstore *target, const tl_kvstore *source, tl_error *err)
{
    static const char signature[] = "\x89PNG";
    char start[sizeof signature] = "";
    tl_object *old;
    if (!*target->path || tl_ends_with(target->path, "/"))
        return tl_invalid(err, "The picture needs the name of a file, not of a folder");
    if (tl_is_other_picture_name(target->path))
        return tl_invalid(err, "The picture is a PNG, so %s should end in \".png\"",
                          tl_kv_show(target, "").text);
    tl_code rc = tl_kv_open(target, "", (tl_access){.offset = 0, .size = 4}, &old, err);
    const int64_t size = old ? old->size : 0;
    if (size) rc = tl_object_read(old, 0, tl_min(size, 4), start, err);
    tl_object_release(old);
    TL_TRY(tl_kv_wrap(target, "", "reading", rc, err));
    if (!size) return TL_OK;
    if (!tl_streq(start, signature))
        return tl_fail(err, TL_ALREADY_EXISTS, "%s exists and is no PNG, so it is not replaced",
                       tl_kv_show(target, "").text);
    bool is_source = false;
    if (source) TL_TRY(tl_store_holds(source, target, &is_source, err));
    if (is_source)
        return tl_invalid(err, "%s belongs to the source, so it is not replaced",
                          tl_kv_show(target, "").text);
    return TL_OK;
}

static tl_code open_target(job *j, tl_arena *arena, const tl_array *array, tl_kvstore **out,
                           tl_error *err)
{
    tl_json *spec;
    TL_TRY(tl_spec_normal_form(arena, j->target, true, &spec, err));
    TL_TRY(tl_kv_spec_open(arena, spec, j->base.base.context, out, err));
    return check_target(*out, tl_array_kvstore(array), err);
}

/* Gives the plane the values that its attributes say, where those are not the stored ones. */
static tl_code interpret(const job *j, tl_arena *arena, const tl_original *part, tl_plane *plane,
                         tl_error *err)
{
    tl_buffer *stored = plane->stored;
    tl_cf_packing packing;
    if (stored->dtype->kind > TL_KIND_FLOAT) return TL_OK;
    TL_TRY(tl_find_packing(arena, &j->base.source, "", part, j->is_raw, &packing, err));
    if (tl_cf_is_plain(&packing, stored->dtype)) return TL_OK;
    const int64_t count = tl_product(3, stored->shape, 1);
    double *values = tl_arena_array(arena, (size_t)count, sizeof *values);
    if (!values) return tl_no_memory(err);
    tl_cf_unpack(&packing, stored->data, count, values);
    stored->dtype = packing.dtype;
    plane->values = values;
    plane->is_packed = packing.is_packed;
    return TL_OK;
}

static tl_code write_picture(job *j, tl_arena *arena, const tl_plane *plane,
                             const tl_kvstore *target, tl_error *err)
{
    tl_picture picture;
    const char *pixels;
    if (j->palette == TL_ANY_PALETTE && plane->stored->shape[2] > 1) j->palette = TL_RGB;
    if (j->palette == TL_ANY_PALETTE)
        j->palette = !j->has_contrast && (j->is_segmentation || tl_looks_like_labels(plane))
                         ? TL_LABELS
                         : TL_GRAY;
    if (j->palette != TL_LABELS && !j->has_contrast)
        TL_TRY(tl_find_contrast(arena, plane, &j->contrast, err));
    TL_TRY(tl_paint(arena, plane, (tl_palette)j->palette, j->contrast, &picture, &pixels, err));
    tl_scratch png = {0};
    tl_generation written;
    int64_t size;
    tl_code rc = tl_png_pictures.encode(&picture, pixels, 3, &png, &size, err);
    if (!rc) rc = tl_work_check(err);
    if (!rc) rc = tl_kv_put(target, "", png.data, (size_t)size, NULL, &written, err);
    tl_scratch_release(&png);
    return rc;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_arena *arena = &j->base.base.arena;
    tl_json *report = tl_json_object(arena), *described = tl_json_array(arena),
            *range = tl_json_array(arena);
    tl_original part;
    tl_kvstore *target;
    tl_plane_dims dims;
    tl_plane plane = {0};
    TL_TRY(tl_inspection_begin(
        &j->base, TL_NAMES("select", "mode", "range", "size", "raw", "safe", TL_MEMBER_OPTIONS),
        err));
    TL_TRY(read_options(j, err));
    if (j->base.root.group) TL_TRY(choose_level(j, arena, err));
    TL_TRY(tl_inspection_select(&j->base, &part, err));

    const tl_array *array = part.array;
    j->is_segmentation |= says_segmentation(array);
    TL_TRY(tl_plane_choose(array, (tl_palette)j->palette, &dims, err));
    TL_TRY(open_target(j, arena, array, &target, err));
    const int64_t step = tl_ceil_div(tl_plane_side(array, dims), j->size);
    TL_TRY(tl_plane_read(arena, array, dims, step, &plane.stored, described, err));
    TL_TRY(interpret(j, arena, &part, &plane, err));
    TL_TRY(write_picture(j, arena, &plane, target, err));
    tl_json_set(arena, report, "url", tl_url_to_json(arena, target));
    tl_json_set_str(arena, report, "array", j->level);
    tl_json_set_str(arena, report, "mode", palettes[j->palette]);
    tl_json_set(arena, report, "width", tl_json_int(arena, plane.stored->shape[1]));
    tl_json_set(arena, report, "height", tl_json_int(arena, plane.stored->shape[0]));
    tl_json_set(arena, report, "step", tl_json_int(arena, step));
    tl_json_push(arena, range, tl_json_double(arena, j->contrast.black));
    tl_json_push(arena, range, tl_json_double(arena, j->contrast.white));
    tl_json_set(arena, report, "range", j->palette == TL_LABELS ? &tl_json_null : range);
    tl_json_set(arena, report, "plane", described);
    return tl_job_report(&j->base.base, future, report, err);
}

tl_future *tl_show_from_async(const tl_operand *source, const char *target, const char *options,
                              tl_context *context)
{
    job *j = tl_inspection_create(sizeof *j, source, options, context);
    if (!j) return tl_future_no_memory();
    j->target = target ? tl_job_text(&j->base.base, target) : NULL;
    j->level = "";
    return tl_inspection_start(&j->base, run);
}

#else

tl_future *tl_show_from_async(const tl_operand *source, const char *target, const char *options,
                              tl_context *context)
{
    return tl_future_failed(&(tl_error){
        .code = TL_UNIMPLEMENTED,
        .message = "This build cannot write pictures: it was made with TENSORLITH_IMAGES=OFF"});
}

#endif

tl_future *tl_show_async(const char *source, const char *target, const char *options,
                         tl_context *context)
{
    return tl_show_from_async(&(tl_operand){.spec = source}, target, options, context);
}
