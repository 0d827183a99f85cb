/* Reads and writes the "multiscales" metadata of OME-Zarr. */
#include <math.h>

#include "ops/pyramid/pyramid.h"
#include "runtime/future.h"

const char *tl_ome_unit(const tl_image_axis *axis)
{
    static const struct {
        double nanometres;
        const char *name;
    } lengths[] = {{1e-3, "picometer"}, {0.1, "angstrom"},   {1, "nanometer"}, {1e3, "micrometer"},
                   {1e6, "millimeter"}, {1e7, "centimeter"}, {1e9, "meter"}};
    const char *const *const times[] = {
        TL_NAMES("nanosecond", "ns"),  TL_NAMES("microsecond", "us", "\xc2\xb5s", "\xce\xbcs"),
        TL_NAMES("millisecond", "ms"), TL_NAMES("second", "s", "sec"),
        TL_NAMES("minute", "min"),     TL_NAMES("hour", "h"),
        TL_NAMES("day", "d")};
    for (size_t i = 0; tl_is_space(axis) && i < TL_COUNT(lengths); i++)
        if (tl_nanometres(axis->unit.base) == lengths[i].nanometres) return lengths[i].name;
    for (size_t i = 0; axis->name == 't' && i < TL_COUNT(times); i++)
        if (tl_name_index(times[i], axis->unit.base) >= 0) return times[i][0];
    return NULL;
}

/* Applies a list of scales and translations to the axes, whose origins are in units meanwhile. */
static tl_code transform_axes(tl_pyramid *p, const tl_json *list, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(list); i++) {
        const char *type = tl_json_get_str(tl_json_at(list, i), "type");
        if (tl_streq(type, "identity")) continue;
        const bool scales = tl_streq(type, "scale");
        const tl_json *numbers = tl_json_get(tl_json_at(list, i), scales ? "scale" : "translation");
        for (int d = 0; d < p->rank; d++) {
            double number;
            if (tl_json_count(numbers) != (size_t)p->rank ||
                !tl_json_to_double(tl_json_at(numbers, (size_t)d), &number) || !isfinite(number))
                return tl_json_expected(tl_json_at(list, i),
                                        "a scale or a translation with a number for each axis",
                                        err);
            p->axes[d].origin = scales ? p->axes[d].origin * number : p->axes[d].origin + number;
            if (scales) p->axes[d].unit.multiplier *= number;
        }
    }
    return TL_OK;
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

tl_code tl_ome_open(tl_pyramid *p, tl_member *root, const tl_json **axes, tl_error *err)
{
    const tl_json *attributes;
    const tl_key_text where = tl_kv_show(tl_group_kvstore(root->group), "");
    TL_TRY(tl_member_attributes(p->arena, *root, &attributes, err));
    warn_of_the_rest(p, attributes);
    if (tl_json_get(attributes, "ome")) attributes = tl_json_get(attributes, "ome");
    const tl_json *image = tl_json_at(tl_json_get(attributes, "multiscales"), 0),
                  *first = tl_json_at(tl_json_get(image, "datasets"), 0);
    const char *path = tl_json_get_str(first, "path");
    if (!path)
        return tl_invalid(err, "%s is a group, but no OME-Zarr image. Name one of its arrays",
                          where.text);
    TL_TRY(tl_tree_find(p->arena, root->group, path, root, err));
    if (!root->array)
        return tl_fail(err, TL_NOT_FOUND, "%s lacks its first level, \"%s\"", where.text, path);
    *axes = tl_json_get(image, "axes");
    p->rank = tl_array_rank(root->array);
    p->has_labels = tl_json_given(tl_json_get(attributes, "image-label"));
    if (p->rank > TL_MAX_AXES || (*axes && tl_json_count(*axes) != (size_t)p->rank))
        return tl_invalid(err, "The axes of %s are not those of its first level", where.text);
    for (int d = 0; d < p->rank; d++)
        p->axes[d].unit = (tl_unit){1, tl_json_get_str(tl_json_at(*axes, (size_t)d), "unit")};
    tl_code rc = transform_axes(p, tl_json_get(first, "coordinateTransformations"), err);
    if (!rc) rc = transform_axes(p, tl_json_get(image, "coordinateTransformations"), err);
    if (rc) return tl_wrap(err, rc, "In the attributes of %s", where.text);
    for (int d = 0; d < p->rank; d++)
        if (p->axes[d].unit.multiplier > 0) p->axes[d].origin /= p->axes[d].unit.multiplier;
    return TL_OK;
}

const tl_json *tl_level_scale(const tl_pyramid *p, const tl_level *level)
{
    tl_json *list = tl_json_array(p->arena);
    for (int d = 0; d < p->rank; d++)
        tl_json_push(
            p->arena, list,
            tl_json_double(p->arena, p->axes[d].unit.multiplier * (double)level->factors[d]));
    return list;
}

/* Windows start at the first level's origin, or if they are `aligned`, at position 0. */
const tl_json *tl_level_translation(const tl_pyramid *p, const tl_level *level, bool aligned)
{
    tl_json *list = tl_json_array(p->arena);
    for (int d = 0; d < p->rank; d++) {
        const double factor = (double)level->factors[d],
                     start = aligned ? (double)level->box.origin[d] * factor : p->axes[d].origin,
                     centre = tl_streq(p->method, "stride") ? 0 : (factor - 1) / 2;
        tl_json_push(p->arena, list,
                     tl_json_double(p->arena, (start + centre) * p->axes[d].unit.multiplier));
    }
    return list;
}

static const tl_json *transformation(tl_arena *arena, const char *type, const tl_json *numbers)
{
    tl_json *step = tl_json_object(arena);
    tl_json_set_str(arena, step, "type", type);
    tl_json_set(arena, step, type, numbers);
    return step;
}

const tl_json *tl_ome_attributes(const tl_pyramid *p, const char *version, const char *name)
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
        tl_json_set_str(arena, entry, "unit", tl_ome_unit(axis));
        tl_json_push(arena, axes, entry);
    }
    for (const tl_level *level = p->levels; level < p->levels + p->level_count; level++) {
        tl_json *entry = tl_json_object(arena), *steps = tl_json_array(arena);
        tl_json_push(arena, steps, transformation(arena, "scale", tl_level_scale(p, level)));
        tl_json_push(arena, steps,
                     transformation(arena, "translation", tl_level_translation(p, level, false)));
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "coordinateTransformations", steps);
        tl_json_push(arena, datasets, entry);
    }
    /* Version 0.4 has its number in each part, and 0.5 once, in an object around them. */
    const char *in_parts = tl_streq(version, "0.4") ? version : NULL;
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
    tl_json_set_str(arena, ome, "version", in_parts ? NULL : version);
    tl_json_set(arena, ome, "multiscales", images);
    if (p->has_labels) tl_json_set(arena, ome, "image-label", label);
    tl_json_set(arena, attributes, "ome", ome);
    return in_parts ? ome : attributes;
}
