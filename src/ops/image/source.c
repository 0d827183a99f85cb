/* Finds what a group, an array or a view says of itself as an image. */
#include "ops/image/source.h"

#include "array/engine/attributes.h"
#include "group/catalog.h"
#include "kv/read_set.h"
#include "ops/image/labels.h"

static const tl_image_jobs *images_of(const tl_format *format)
{
    static const tl_image_jobs none;
    const tl_image_jobs *jobs = tl_jobs_of_format(format)->images;
    return jobs ? jobs : &none;
}

tl_code tl_image_of_group(tl_arena *arena, const tl_group *group, const tl_json *attributes,
                          tl_image *out, tl_member *first, tl_error *err)
{
    const tl_image_jobs *jobs = images_of(group->catalog ? group->catalog->format : NULL);
    const tl_key_text where = tl_group_show(group);
    *out = (tl_image){0};
    *first = (tl_member){0};
    tl_code rc = jobs->read_group ? jobs->read_group(arena, group, attributes, out, err) : TL_OK;
    const char *path = out->level_count ? out->levels->path : tl_ome_level_path(attributes, 0);
    if (!rc && path) {
        TL_TRY(tl_tree_find(arena, group, path, first, err));
        if (!first->array)
            return tl_fail(err, TL_NOT_FOUND, "%s lacks its first level, \"%s\"", where.text, path);
        if (!out->level_count)
            rc = tl_ome_read(arena, attributes, tl_array_rank(first->array), out, err);
    }
    return rc ? tl_wrap(err, rc, "In the attributes of %s", where.text) : TL_OK;
}

tl_code tl_is_series(tl_arena *arena, const tl_group *group, const tl_json *attributes, bool *out,
                     tl_error *err)
{
    const tl_format *format = group && group->catalog ? group->catalog->format : NULL;
    tl_member first;
    tl_image image = {0};
    *out = false;
    if (!format || !format->container || tl_ome_image(attributes)) return TL_OK;
    TL_TRY(tl_tree_find(arena, group, "0", &first, err));
    if (first.array) TL_TRY(tl_image_of_array(arena, first.array, &image, err));
    *out = image.rank;
    return TL_OK;
}

/* That group is no part of a job's source, and may change. Safe mode reads nothing outside. */
tl_code tl_attributes_above(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                            int up, const tl_json **out, const char **below, tl_error *err)
{
    const char *path = store->path, *key = tl_attributes_key(format);
    const size_t end = strlen(path);
    size_t start = end;
    *out = NULL;
    if (!key || !format->group_key || store->kv->safe) return TL_OK;
    for (; up; up--) {
        if (start < 2) return TL_OK;
        do start--;
        while (start && path[start - 1] != '/');
    }
    const tl_kvstore *group;
    const tl_json *value = NULL;
    tl_scope scope;
    *below = tl_arena_text(arena, path + start, end - 1 - start);
    tl_read_set_enter(&scope, NULL);
    tl_code rc = tl_kvstore_at(arena, store, tl_arena_text(arena, path, start), &group, err);
    if (!rc) rc = tl_kv_get_json(arena, group, key, &value, NULL, err);
    tl_scope_leave(&scope);
    if (!rc && value) rc = tl_attributes_in(arena, format, value, out, err);
    const bool is_unreadable = rc == TL_PERMISSION_DENIED || rc == TL_DATA_LOSS ||
                               rc == TL_INVALID_ARGUMENT || rc == TL_FAILED_PRECONDITION;
    return tl_arena_check(arena, is_unreadable ? TL_OK : rc, err);
}

static tl_code find_as_level(tl_arena *arena, const tl_driver *driver, const tl_format *format,
                             tl_image *out, tl_error *err)
{
    const tl_json *attributes = NULL;
    const char *path = NULL;
    tl_image image;
    /* Some writers put each level in a group of its own. */
    for (int up = 1; up <= 2 && !tl_ome_image(attributes) && (up == 1 || attributes); up++)
        TL_TRY(tl_attributes_above(arena, driver->kvstore, format, up, &attributes, &path, err));
    for (size_t i = 0; tl_ome_level_path(attributes, i); i++) {
        if (!tl_streq(tl_ome_level_path(attributes, i), path)) continue;
        const tl_code rc = tl_ome_read(arena, attributes, driver->rank, &image, err);
        if (rc) return rc == TL_INVALID_ARGUMENT ? TL_OK : rc;
        if (i < (size_t)image.level_count) *out = tl_image_of_level(&image, &image.levels[i]);
        break;
    }
    return TL_OK;
}

typedef struct following {
    tl_arena *arena;
    tl_image *image;
} following;

static tl_code follow_input(void *arg, tl_driver *input, const tl_transform *t,
                            const int64_t *factors, bool averages, tl_error *err);

static tl_code image_of_driver(tl_arena *arena, tl_driver *driver, const tl_transform *t,
                               tl_image *out, tl_error *err)
{
    if (driver->ops != &tl_chunked_ops) {
        tl_box box;
        following f = {.arena = arena, .image = out};
        if (!driver->ops->base || !driver->ops->inputs) return TL_OK;
        tl_transform_reach(t, &box);
        return driver->ops->inputs(driver, &box,
                                   &(tl_input_visitor){.visit = follow_input, .arg = &f}, err);
    }
    tl_description *stored = tl_chunked_current((tl_chunked *)driver);
    const tl_image_jobs *jobs = images_of(stored->format);
    TL_TRY(tl_arena_adopt(arena, stored, tl_description_release, err));
    if (stored->image) *out = *stored->image;
    if (jobs->read_array) return jobs->read_array(arena, stored, out, err);
    return jobs->is_ome ? find_as_level(arena, driver, stored->format, out, err) : TL_OK;
}

static tl_code image_through(tl_arena *arena, tl_driver *driver, const tl_transform *t,
                             tl_image *out, tl_error *err)
{
    *out = (tl_image){0};
    if (driver->rank > TL_MAX_AXES || t->input_rank > TL_MAX_AXES) return TL_OK;
    TL_TRY(image_of_driver(arena, driver, t, out, err));
    if (!out->rank) return TL_OK;
    const int levels = out->level_count;
    TL_TRY(tl_image_of_view(arena, out, t, out, err));
    if (tl_transform_is_identity(t)) out->level_count = levels;
    return TL_OK;
}

static tl_code follow_input(void *arg, tl_driver *input, const tl_transform *t,
                            const int64_t *factors, bool averages, tl_error *err)
{
    const following *f = arg;
    tl_image_level level = {0};
    TL_TRY(image_through(f->arena, input, t, f->image, err));
    for (int d = 0; d < f->image->rank; d++) {
        level.factors[d] = factors ? (double)factors[d] : 1;
        level.shifts[d] = (level.factors[d] - 1) / 2;
        if (f->image->axes[d].name == 'c' && level.factors[d] > 1) f->image->channel_count = 0;
    }
    *f->image = tl_image_of_level(f->image, &level);
    return TL_OK;
}

tl_code tl_image_of_array(tl_arena *arena, const tl_array *array, tl_image *out, tl_error *err)
{
    return image_through(arena, array->driver, array->transform, out, err);
}

static tl_code open_group(tl_image_source *s, tl_member *first, tl_error *err)
{
    const tl_json *attributes;
    TL_TRY(tl_member_attributes(s->arena, s->root, &attributes, err));
    TL_TRY(tl_image_of_group(s->arena, s->root.group, attributes, &s->image, first, err));
    if (!first->array)
        return tl_invalid(err, "%s is a group, but no multiscale image. Name one of its arrays",
                          tl_group_show(s->root.group).text);
    return s->image.is_segmentation ? TL_OK
                                    : tl_labels_of(s->arena, s->root.group, &s->image.labels, err);
}

/* The units of a schema or of attributes count where the image has none. */
static tl_code open_array(tl_image_source *s, tl_error *err)
{
    const tl_original *o = &s->original;
    tl_image *image = &s->image;
    if (s->root.array) TL_TRY(tl_image_of_array(s->arena, o->array, image, err));
    if (s->root.array && !o->is_whole) image->level_count = 0;
    const bool is_known = image->rank;
    image->rank = tl_array_rank(o->array);
    for (int d = 0; d < image->rank; d++) {
        tl_image_axis *axis = &image->axes[d];
        if (!is_known) axis->unit.multiplier = 1;
        if (o->units[d].base && !axis->unit.base && axis->unit.multiplier == 1 &&
            axis->position == 0)
            axis->unit = o->units[d];
    }
    return TL_OK;
}

tl_code tl_image_open(tl_arena *arena, tl_member root, const tl_json *options, tl_json *warnings,
                      tl_image_source *out, tl_error *err)
{
    tl_member first = root;
    *out = (tl_image_source){.arena = arena, .warnings = warnings, .root = root};
    if (root.group) TL_TRY(open_group(out, &first, err));
    TL_TRY(tl_original_of(arena, first.array, &out->original, err));
    const tl_array *array = out->opened = out->original.array;
    const tl_dtype *dtype = tl_array_dtype(array);
    if (tl_array_rank(array) < 2 || tl_array_rank(array) > TL_MAX_AXES)
        return tl_invalid(err, "An image has 2 to %d dimensions, but the source has %d",
                          TL_MAX_AXES, tl_array_rank(array));
    if (tl_transform_is_empty(array->transform))
        return tl_invalid(err, "The source has no elements");
    if (dtype->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "An image has numbers, but the source has the type %s", dtype->name);
    TL_TRY(open_array(out, err));
    out->image.dtype = dtype;
    TL_TRY(tl_image_name_axes(out, options, err));
    for (int d = 0; d < out->image.rank; d++) out->opened_axes[d] = out->image.axes[d].name;
    return tl_arena_check(arena, TL_OK, err);
}
