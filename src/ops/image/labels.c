/* Finds, registers and protects the label images of OME-Zarr images. */
#include "ops/image/labels.h"

#include <inttypes.h>
#include <math.h>

#include "array/engine/attributes.h"
#include "group/catalog.h"
#include "ops/image/source.h"
#include "ops/output/nodes.h"
#include "spec/spec.h"

static const tl_json *names_in(const tl_json *attributes)
{
    const tl_json *names = tl_json_get(tl_ome_of(attributes), "labels");
    return tl_json_is(names, TL_JSON_ARRAY) ? names : NULL;
}

tl_code tl_labels_of(tl_arena *arena, const tl_group *image, const tl_json **out, tl_error *err)
{
    const tl_json *attributes = NULL;
    tl_member labels;
    TL_TRY(tl_tree_find(arena, image, "labels", &labels, err));
    if (labels.group) TL_TRY(tl_member_attributes(arena, labels, &attributes, err));
    *out = names_in(attributes);
    return TL_OK;
}

static bool is_unsized(const tl_image_axis *axis)
{
    return !axis->unit.base && axis->unit.multiplier == 1 && axis->replaced.multiplier == 0;
}

static bool is_same_step(tl_unit a, tl_unit b)
{
    return fabs(tl_step_ratio(a, b) - 1) < 1e-9;
}

static void take_over(tl_image_axis *axis, const tl_image_axis *model)
{
    axis->unit = (tl_unit){.multiplier = model->unit.multiplier,
                           .base = tl_axis_unit(model) ? model->unit.base : axis->unit.base};
    axis->position = model->position;
}

void tl_labels_cover(tl_image_source *s, const tl_image *owner, const int64_t *shape)
{
    for (int d = 0; d < s->image.rank; d++) {
        tl_image_axis *axis = &s->image.axes[d];
        const int o = tl_image_find_axis(owner, axis->name);
        const tl_dim dim = s->original.array->transform->dims[d];
        if (o < 0 || axis->name == 'c') continue;
        const tl_image_axis *model = &owner->axes[o];
        const tl_unit stored = model->replaced.multiplier > 0 ? model->replaced : model->unit;
        if (axis->position == 0 && !dim.lower && dim.upper == shape[o] &&
            (is_unsized(axis) || is_same_step(axis->unit, stored))) {
            take_over(axis, model);
        } else if (model->replaced.multiplier > 0) {
            const double ratio = tl_step_ratio(axis->unit, stored),
                         voxels = axis->position / axis->unit.multiplier * ratio -
                                  model->replaced_position / stored.multiplier;
            axis->unit.multiplier = model->unit.multiplier * ratio;
            axis->unit.base = model->unit.base;
            axis->position = model->position + voxels * model->unit.multiplier;
        }
    }
}

/* Whether the labels have the extents of a level, which writers round up or down, and any size of
 * voxels that they state is that level's. */
static bool fits_level(const tl_image_source *s, const tl_image *owner, const int64_t *shape,
                       const tl_image_level *level, int growing)
{
    const tl_image alone = tl_image_of_level(owner, level);
    for (int d = 0; d < s->image.rank; d++) {
        const tl_image_axis *axis = &s->image.axes[d];
        const int o = tl_image_find_axis(owner, axis->name);
        const tl_dim dim = s->original.array->transform->dims[d];
        if (o < 0 || !tl_is_space(axis)) continue;
        if (!is_unsized(axis) && !is_same_step(axis->unit, alone.axes[o].unit)) return false;
        if (d != growing &&
            (dim.lower || fabs((double)dim.upper - (double)shape[o] / level->factors[o]) >= 1))
            return false;
    }
    return true;
}

tl_code tl_labels_place(tl_image_source *s, const tl_image *owner, const int64_t *shape,
                        int growing, tl_error *err)
{
    for (int d = 0; d < s->image.rank; d++)
        if (s->image.axes[d].position != 0) {
            tl_labels_cover(s, owner, shape);
            return TL_OK;
        }
    int level = 0;
    while (level < owner->level_count &&
           !fits_level(s, owner, shape, &owner->levels[level], growing))
        level++;
    const bool fits = level < owner->level_count;
    const tl_image models = fits ? tl_image_of_level(owner, &owner->levels[level]) : *owner;
    for (int d = 0; d < s->image.rank; d++) {
        tl_image_axis *axis = &s->image.axes[d];
        const int o = tl_image_find_axis(owner, axis->name);
        const tl_dim dim = s->original.array->transform->dims[d];
        if (o < 0 || axis->name == 'c') continue;
        const tl_image_axis *model = &models.axes[o];
        if (is_unsized(axis) && tl_is_space(axis) && !fits && d != growing &&
            (dim.lower || dim.upper != shape[o]))
            return tl_invalid(err,
                              "The labels have the shape %s, which fits no level of their image: "
                              "its axis %c has %" PRId64 " voxels. Check \"axes\", or use "
                              "\"voxel_size\" for labels that start where the image does",
                              tl_show_shape(s->image.rank, s->original.array->shape).text,
                              axis->name, shape[o]);
        if (is_unsized(axis) || is_same_step(axis->unit, model->unit)) {
            take_over(axis, model);
        } else if (tl_is_space(axis)) {
            const double ratio = tl_step_ratio(axis->unit, model->unit),
                         voxels = model->position / model->unit.multiplier + (ratio - 1) / 2;
            axis->position = voxels / ratio * axis->unit.multiplier;
        }
    }
    return TL_OK;
}

/* How many folders lead to the end of a path from above the last "labels" that has any in it. */
static int depth_in_image(const char *path)
{
    int depth = 0;
    for (size_t i = strlen(path); i-- > 0;) {
        depth += path[i] == '/';
        if (depth > 1 && (!i || path[i - 1] == '/') && tl_starts_with(path + i, "labels/"))
            return depth;
    }
    return 2;
}

tl_code tl_labels_find_owner(const tl_destination *place, tl_labels_owner *out, tl_error *err)
{
    const char *path = place->store->path, *below = "";
    *out = (tl_labels_owner){0};
    if (place->is_atomic || !strstr(path, "labels/")) return TL_OK;
    for (const tl_format_jobs *const *jobs = tl_all_format_jobs; *jobs; jobs++) {
        if (!(*jobs)->images || !(*jobs)->images->is_ome) continue;
        const tl_json *parent = NULL;
        if (tl_ends_with(path, "/labels/"))
            TL_TRY(tl_attributes_above(place->arena, place->store, (*jobs)->format, 1, &parent,
                                       &below, err));
        if (tl_ome_level_path(parent, 0))
            return tl_invalid(
                err, "%s is for all the labels of an image. Name one, as in \"labels/cells\"",
                tl_kv_show(place->store, "").text);
        TL_TRY(tl_attributes_above(place->arena, place->store, (*jobs)->format,
                                   depth_in_image(path), &out->attributes, &below, err));
        if (!tl_ome_level_path(out->attributes, 0) || !tl_starts_with(below, "labels/")) continue;
        out->format = (*jobs)->format;
        out->name = below + strlen("labels/");
        return tl_kvstore_at(place->arena, place->store,
                             tl_arena_text(place->arena, path, strlen(path) - strlen(below) - 1),
                             &out->store, err);
    }
    return TL_OK;
}

tl_code tl_labels_check_owner(const tl_destination *place, const tl_labels_owner *owner,
                              tl_error *err)
{
    if (owner->format && strchr(owner->name, '/'))
        return tl_invalid(err,
                          "A new label image lies directly in \"labels\", not at \"labels/%s\"",
                          owner->name);
    if (!owner->format || owner->format == place->format) return TL_OK;
    return tl_invalid(err, "The image %s is %s, so its labels cannot be %s",
                      tl_kv_show(owner->store, "").text, owner->format->short_name,
                      place->format->short_name);
}

typedef struct registration {
    const tl_labels_owner *owner;
    tl_ome_version version;
} registration;

static const tl_json *with_name(void *arg, tl_arena *arena, const tl_json *attributes)
{
    const registration *r = arg;
    const tl_json *old = names_in(attributes);
    tl_json *names = tl_json_array(arena);
    for (size_t i = 0; i < tl_json_count(old); i++) {
        if (tl_streq(tl_json_str(tl_json_at(old, i)), r->owner->name)) return NULL;
        tl_json_push(arena, names, tl_json_at(old, i));
    }
    tl_json_push(arena, names, tl_json_string(arena, r->owner->name));
    return tl_ome_labels_attributes(arena, names, r->version);
}

tl_code tl_labels_register(const tl_destination *place, const tl_labels_owner *owner, tl_error *err)
{
    const tl_kvstore *group;
    const tl_json *attributes;
    if (!owner->format) return TL_OK;
    registration r = {.owner = owner, .version = place->jobs->images->version};
    tl_code rc = tl_subfolder(place->arena, owner->store, "labels/", &group, err);
    if (!rc) rc = tl_group_mark(group, owner->format, &(bool){true}, err);
    if (!rc)
        rc = tl_attributes_update(place->arena, group, owner->format,
                                  (tl_attribute_change){.derive = with_name, .arg = &r},
                                  &attributes, err);
    return rc ? tl_wrap(err, rc, "The label image is written, but its image does not list it")
              : TL_OK;
}

static bool has_folder(const tl_json *nodes, const char *folder)
{
    for (size_t i = 0; i < tl_json_count(nodes); i++)
        if (tl_streq(tl_json_get_str(tl_json_at(nodes, i), "folder"), folder)) return true;
    return false;
}

/* Damaged ones are none. */
static tl_code read_attributes(tl_arena *arena, const tl_destination *place,
                               const tl_format *format, const char *folder, const tl_json **out,
                               tl_error *err)
{
    const char *key = tl_arena_printf(arena, "%s%s", folder, tl_attributes_key(format));
    const tl_json *value;
    *out = NULL;
    tl_code rc = tl_kv_get_json(arena, place->store, key, &value, NULL, err);
    if (!rc) rc = tl_attributes_in(arena, format, value, out, err);
    return rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION ? TL_OK : rc;
}

static tl_code protect_group(tl_arena *arena, const tl_destination *place, const tl_format *format,
                             const char *folder, tl_error *err)
{
    const tl_json *attributes;
    TL_TRY(read_attributes(arena, place, format, folder, &attributes, err));
    for (size_t i = 0; i < tl_json_count(names_in(attributes)); i++) {
        const char *name = tl_json_str(tl_json_at(names_in(attributes), i)),
                   *own = tl_arena_printf(arena, "%s%s/", folder, name ? name : "");
        bool exists = false;
        if (name && tl_is_member_name(format, name) && !has_folder(place->new_nodes, own))
            TL_TRY(tl_kv_exists(place->store,
                                tl_arena_printf(arena, "%s%s", own, format->group_key), &exists,
                                err));
        if (exists)
            return tl_fail(err, TL_ALREADY_EXISTS,
                           "The label image %s would be deleted with its image, so that is not "
                           "overwritten. Move or delete the labels first",
                           tl_kv_show(place->store, own).text);
    }
    return TL_OK;
}

/* The members of an archive, and of a staged group in a service, have not been listed yet. */
static tl_code protect(tl_arena *arena, const tl_destination *place, tl_error *err)
{
    const tl_json *nodes = place->output.old_nodes;
    tl_probe root = place->found;
    if (place->is_atomic) TL_TRY(tl_probe_path(place->store, tl_folder_formats, &root, err));
    if (!root.is_group || !tl_jobs_of_format(root.format)->images) return TL_OK;
    if (place->is_atomic ||
        (tl_kv_is_service(place->store) && !tl_output_is_in_place(&place->output))) {
        tl_json *listed = tl_json_array(arena);
        TL_TRY(tl_nodes_find(arena, place->store, root, listed, err));
        nodes = listed;
    }
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        const char *folder = tl_json_get_str(tl_json_at(nodes, i), "folder");
        if (tl_streq(folder, "labels/") || tl_ends_with(folder, "/labels/"))
            TL_TRY(protect_group(arena, place, root.format, folder, err));
    }
    return TL_OK;
}

static tl_code check_old_nodes(const tl_destination *place, tl_error *err)
{
    tl_arena arena = {0};
    if (!place->replaces || !place->format->create) return TL_OK;
    return tl_arena_finish(&arena, protect(&arena, place, err), err);
}

/* The members of a group in a service are listed only once it is claimed. */
tl_code tl_labels_protect(tl_destination *place, tl_error *err)
{
    if (tl_kv_is_service(place->store)) place->check_old_nodes = check_old_nodes;
    return check_old_nodes(place, err);
}
