/* Reads and writes the "multiscales" metadata of OME-Zarr. */
#include <math.h>

#include "formats/zarr/ops/ome.h"
#include "formats/zarr/zarr.h"
#include "ops/pyramid/pyramid.h"

tl_code tl_ome_check_transformations(const tl_json *owner, size_t rank, tl_error *err)
{
    const tl_json *list = tl_json_get(owner, "coordinateTransformations");
    for (size_t i = 0; i < tl_json_count(list); i++) {
        const tl_json *step = tl_json_at(list, i);
        const char *type = tl_json_get_str(step, "type");
        if (tl_streq(type, "identity")) continue;
        bool valid = tl_name_index(TL_NAMES("scale", "translation"), type) >= 0 &&
                     tl_json_count(tl_json_get(step, type)) == rank;
        double number;
        for (size_t d = 0; valid && d < rank; d++)
            valid = tl_json_to_double(tl_json_at(tl_json_get(step, type), d), &number) &&
                    isfinite(number);
        if (!valid)
            return tl_json_expected(step, "a scale or a translation with a number for each axis",
                                    err);
    }
    return TL_OK;
}

void tl_ome_transform(const tl_json *owner, size_t axis, double *scale, double *translation)
{
    const tl_json *list = tl_json_get(owner, "coordinateTransformations");
    for (size_t i = 0; i < tl_json_count(list); i++) {
        double factor = 1, shift = 0;
        tl_json_to_double(tl_json_at(tl_json_get(tl_json_at(list, i), "scale"), axis), &factor);
        tl_json_to_double(tl_json_at(tl_json_get(tl_json_at(list, i), "translation"), axis),
                          &shift);
        *scale *= factor;
        *translation = *translation * factor + shift;
    }
}

const tl_json *tl_ome_transformation(tl_arena *arena, const char *type, const tl_json *numbers)
{
    tl_json *step = tl_json_object(arena);
    tl_json_set_str(arena, step, "type", type);
    tl_json_set(arena, step, type, numbers);
    return step;
}

static const char *level_path(const tl_json *attributes, size_t index)
{
    const tl_json *levels = tl_json_get(tl_ome_image(attributes), "datasets");
    return tl_json_get_str(tl_json_at(levels, index), "path");
}

static bool has_labels(const tl_json *attributes)
{
    return tl_json_given(tl_json_get(tl_ome_of(attributes), "image-label"));
}

/* A pyramid's attributes are made anew. */
static void warn_of_the_rest(tl_pyramid *p, const tl_json *attributes)
{
    for (size_t i = 0; tl_json_is(attributes, TL_JSON_OBJECT) && i < attributes->length; i++) {
        const char *key = tl_json_key(attributes, i);
        if (tl_streq(key, "ome") || tl_streq(key, "image-label"))
            warn_of_the_rest(p, tl_json_at(attributes, i));
        else if (!tl_streq(key, "multiscales") && !tl_streq(key, "version"))
            tl_warn(p->arena, p->warnings, "The image's attribute \"%s\" is left out", key);
    }
}

static tl_code open_image(tl_pyramid *p, tl_member *root, const tl_json **axes, tl_error *err)
{
    const tl_json *attributes;
    const tl_key_text where = tl_group_show(root->group);
    TL_TRY(tl_member_attributes(p->arena, *root, &attributes, err));
    warn_of_the_rest(p, attributes);
    const tl_json *image = tl_ome_image(attributes),
                  *first = tl_json_at(tl_json_get(image, "datasets"), 0);
    const char *path = level_path(attributes, 0);
    if (!path)
        return tl_invalid(err, "%s is a group, but no OME-Zarr image. Name one of its arrays",
                          where.text);
    TL_TRY(tl_tree_find(p->arena, root->group, path, root, err));
    if (!root->array)
        return tl_fail(err, TL_NOT_FOUND, "%s lacks its first level, \"%s\"", where.text, path);
    *axes = tl_json_get(image, "axes");
    p->rank = tl_array_rank(root->array);
    p->has_labels = has_labels(attributes);
    if (p->rank > TL_MAX_AXES || (*axes && tl_json_count(*axes) != (size_t)p->rank))
        return tl_invalid(err, "The axes of %s are not those of its first level", where.text);
    tl_code rc = tl_ome_check_transformations(first, (size_t)p->rank, err);
    if (!rc) rc = tl_ome_check_transformations(image, (size_t)p->rank, err);
    if (rc) return tl_wrap(err, rc, "In the attributes of %s", where.text);
    for (size_t d = 0; d < (size_t)p->rank; d++) {
        tl_image_axis *axis = &p->axes[d];
        axis->unit =
            (tl_unit){.multiplier = 1, .base = tl_json_get_str(tl_json_at(*axes, d), "unit")};
        tl_ome_transform(first, d, &axis->unit.multiplier, &axis->origin);
        tl_ome_transform(image, d, &axis->unit.multiplier, &axis->origin);
        if (axis->unit.multiplier > 0) axis->origin /= axis->unit.multiplier;
    }
    return TL_OK;
}

const tl_multiscale_jobs tl_ome_multiscales = {
    .level_path = level_path, .has_labels = has_labels, .open = open_image};

const tl_json *tl_ome_pyramid_attributes(const tl_pyramid *p, const char *name)
{
    tl_arena *arena = p->arena;
    tl_json *axes = tl_json_array(arena), *datasets = tl_json_array(arena);
    for (const tl_image_axis *axis = p->axes; axis < p->axes + p->rank; axis++) {
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "name", (char[]){axis->name, '\0'});
        tl_json_set_str(arena, entry, "type",
                        tl_is_space(axis)   ? "space"
                        : axis->name == 't' ? "time"
                                            : "channel");
        tl_json_set_str(arena, entry, "unit", tl_axis_unit(axis));
        tl_json_push(arena, axes, entry);
    }
    for (const tl_level *level = p->levels; level < p->levels + p->level_count; level++) {
        tl_json *entry = tl_json_object(arena), *steps = tl_json_array(arena);
        tl_json_push(arena, steps, tl_ome_transformation(arena, "scale", tl_level_scale(p, level)));
        tl_json_push(
            arena, steps,
            tl_ome_transformation(arena, "translation", tl_level_translation(p, level, false)));
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "coordinateTransformations", steps);
        tl_json_push(arena, datasets, entry);
    }
    /* Version 0.4 has its number in each part, and 0.5 once, in an object around them. */
    const char *in_parts = p->place->format == &tl_zarr2 ? "0.4" : NULL;
    tl_json *image = tl_json_object(arena), *images = tl_json_array(arena),
            *label = tl_json_object(arena), *ome = tl_json_object(arena),
            *attributes = tl_json_object(arena);
    tl_json_set_str(arena, image, "version", in_parts);
    /* The name is optional, and many JSON parsers refuse the escapes of other bytes. */
    if (name && tl_is_utf8(name, strlen(name))) tl_json_set_str(arena, image, "name", name);
    tl_json_set(arena, image, "axes", axes);
    tl_json_set(arena, image, "datasets", datasets);
    tl_json_set_str(arena, image, "type", p->method);
    tl_json_push(arena, images, image);
    tl_json_set_str(arena, label, "version", in_parts);
    tl_json_set_str(arena, ome, "version", in_parts ? NULL : "0.5");
    tl_json_set(arena, ome, "multiscales", images);
    if (p->has_labels) tl_json_set(arena, ome, "image-label", label);
    tl_json_set(arena, attributes, "ome", ome);
    return in_parts ? ome : attributes;
}
