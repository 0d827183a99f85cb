/* Multiscale images in N5: a group of the arrays s0, s1, ..., as n5-viewer, Paintera, Neuroglancer
 * and OpenOrganelle describe them. */
#include "ops/target/format_jobs.h"

#define FACTORS "downsamplingFactors"

/* OpenOrganelle's "transform" lists the axes from last to first. */
static bool read_transform(const tl_json *transform, tl_image *image)
{
    const size_t rank = (size_t)image->rank;
    if (tl_json_count(tl_json_get(transform, "scale")) != rank) return false;
    const bool is_reversed = !tl_streq(tl_json_get_str(transform, "order"), "F");
    for (size_t d = 0; d < rank; d++) {
        tl_image_axis *axis = &image->axes[d];
        const size_t at = is_reversed ? rank - 1 - d : d;
        axis->label = tl_json_str(tl_json_at(tl_json_get(transform, "axes"), at));
        axis->name = tl_axis_named(axis->label);
        axis->unit.base = tl_json_str(tl_json_at(tl_json_get(transform, "units"), at));
        tl_json_to_double(tl_json_at(tl_json_get(transform, "scale"), at), &axis->unit.multiplier);
        tl_json_to_double(tl_json_at(tl_json_get(transform, "translate"), at), &axis->position);
    }
    return true;
}

static void read_axes(const tl_json *attributes, tl_image *image)
{
    const tl_json *pixel = tl_json_get(attributes, "pixelResolution"),
                  *sizes = tl_json_get(attributes, "resolution");
    if (!sizes) sizes = tl_json_is(pixel, TL_JSON_ARRAY) ? pixel : tl_json_get(pixel, "dimensions");
    for (size_t d = 0; d < (size_t)image->rank; d++) {
        tl_image_axis *axis = &image->axes[d];
        const char *label = tl_json_str(tl_json_at(tl_json_get(attributes, "axes"), d)),
                   *unit = tl_json_str(tl_json_at(tl_json_get(attributes, "units"), d));
        if (label) {
            axis->label = label;
            axis->name = tl_axis_named(label);
        }
        if (!unit && d < 3 && tl_json_at(sizes, d)) unit = tl_json_get_str(pixel, "unit");
        if (unit) axis->unit.base = *unit ? unit : NULL;
        tl_json_to_double(tl_json_at(sizes, d), &axis->unit.multiplier);
        tl_json_to_double(tl_json_at(tl_json_get(attributes, "offset"), d), &axis->position);
    }
}

static tl_image unnamed_image(int rank)
{
    tl_image image = {.rank = rank};
    for (int d = 0; d < rank; d++) image.axes[d].unit.multiplier = 1;
    return image;
}

/* A level's windows start where the first level does. */
static tl_image_level level_by_factors(const tl_json *factors, int rank)
{
    tl_image_level level = {0};
    for (int d = 0; d < rank; d++) {
        level.factors[d] = 1;
        tl_json_to_double(tl_json_at(factors, (size_t)d), &level.factors[d]);
        level.shifts[d] = (level.factors[d] - 1) / 2;
    }
    return level;
}

/* "pixelResolution" is that of the first level, but "resolution" the array's own. */
static tl_code read_array(tl_arena *arena, const tl_description *description, tl_image *out,
                          tl_error *err)
{
    const tl_json *attributes = description->stored;
    tl_image image = unnamed_image(description->schema.rank);
    if (!read_transform(tl_json_get(attributes, "transform"), &image)) {
        if (!tl_json_get(attributes, "pixelResolution")) return TL_OK;
        read_axes(attributes, &image);
        const tl_image_level level = level_by_factors(tl_json_get(attributes, FACTORS), image.rank);
        if (!tl_json_get(attributes, "resolution")) image = tl_image_of_level(&image, &level);
    }
    *out = image;
    return TL_OK;
}

static tl_code read_group(tl_arena *arena, const tl_group *group, const tl_json *attributes,
                          tl_image *out, tl_error *err)
{
    const tl_json *all =
        tl_json_get(attributes, tl_json_get(attributes, FACTORS) ? FACTORS : "scales");
    tl_image_level *levels = tl_arena_zeroed(arena, TL_MAX_LEVELS * sizeof *levels);
    if (!levels) return tl_no_memory(err);
    for (size_t i = 0; i < TL_MAX_LEVELS; i++) {
        const char *path = tl_arena_printf(arena, "s%zu", i);
        const tl_json *own;
        tl_member member;
        TL_TRY(tl_tree_find(arena, group, path, &member, err));
        const int rank = member.array ? tl_array_rank(member.array) : 0;
        if (rank < 2 || rank > TL_MAX_AXES || (i && rank != out->rank)) break;
        TL_TRY(tl_member_attributes(arena, member, &own, err));
        tl_image alone = unnamed_image(rank);
        const bool is_placed = read_transform(tl_json_get(own, "transform"), &alone);
        const tl_json *factors = tl_json_get(own, FACTORS);
        if (!factors) factors = tl_json_at(all, i);
        if (!i) *out = alone;
        if (!i && !is_placed) {
            read_axes(attributes, out);
            read_axes(own, out);
        }
        if (i && !is_placed && !factors) break;
        levels[i] = level_by_factors(i ? factors : NULL, rank);
        for (int d = 0; is_placed && d < rank; d++)
            tl_level_place(out, d, alone.axes[d], &levels[i]);
        levels[i].path = path;
        out->level_count++;
    }
    out->levels = levels;
    out->is_segmentation = tl_ome_is_segmentation(attributes);
    return tl_ome_read_channels(arena, attributes, out, err);
}

static const tl_json *reversed(tl_arena *arena, const tl_json *list)
{
    tl_json *result = tl_json_array(arena);
    for (size_t i = tl_json_count(list); i-- > 0;) tl_json_push(arena, result, tl_json_at(list, i));
    return result;
}

/* N5's readers want whole numbers without a fraction. */
static const tl_json *factors_of(tl_arena *arena, const tl_image *image,
                                 const tl_image_level *level)
{
    tl_json *list = tl_json_array(arena);
    for (const double *f = level->factors; f < level->factors + image->rank; f++) {
        const int64_t whole = *f > 0 && *f < 0x1p53 ? (int64_t)(*f + 0.5) : 0;
        const bool is_whole = *f > (double)whole - 1e-9 && *f < (double)whole + 1e-9;
        tl_json_push(arena, list, is_whole ? tl_json_int(arena, whole) : tl_json_double(arena, *f));
    }
    return list;
}

static const tl_json *attributes_of(tl_arena *arena, const tl_image *image,
                                    const tl_image_level *level)
{
    tl_json *axes = tl_json_array(arena), *units = tl_json_array(arena),
            *pixel = tl_json_object(arena), *all = tl_json_object(arena),
            *part = level ? tl_json_object(arena) : tl_json_array(arena);
    for (const tl_image_axis *axis = image->axes; axis < image->axes + image->rank; axis++) {
        tl_json_push(arena, axes, tl_json_string(arena, (char[]){axis->name, '\0'}));
        tl_json_push(arena, units, tl_json_string(arena, tl_axis_symbol(axis)));
    }
    tl_json_set(arena, pixel, "dimensions", tl_level_scale(arena, image, image->levels));
    tl_json_set_str(arena, pixel, "unit",
                    tl_axis_unit(image->axes) ? tl_axis_symbol(image->axes) : "pixel");
    tl_json_set(arena, all, "pixelResolution", pixel);
    if (level) {
        tl_json_set(arena, part, "axes", reversed(arena, axes));
        tl_json_set(arena, part, "units", reversed(arena, units));
        tl_json_set(arena, part, "scale", reversed(arena, tl_level_scale(arena, image, level)));
        tl_json_set(arena, part, "translate",
                    reversed(arena, tl_level_translation(arena, image, level)));
        tl_json_set(arena, all, "transform", part);
        tl_json_set(arena, all, FACTORS, factors_of(arena, image, level));
        return all;
    }
    for (int i = 0; i < image->level_count; i++)
        tl_json_push(arena, part, factors_of(arena, image, &image->levels[i]));
    tl_json_set(arena, all, "axes", axes);
    tl_json_set(arena, all, "units", units);
    tl_json_set(arena, all, "resolution", tl_level_scale(arena, image, image->levels));
    tl_json_set(arena, all, "offset", tl_level_translation(arena, image, image->levels));
    tl_json_set(arena, all, FACTORS, part);
    if (image->channel_count) tl_json_set(arena, all, "omero", tl_ome_channels(arena, image));
    if (image->is_segmentation)
        tl_json_set(arena, all, "image-label", tl_json_edit(arena, image->segmentation));
    return all;
}

const tl_image_jobs tl_n5_images = {.name = "n5",
                                    .axes = "xyzct",
                                    .level_prefix = "s",
                                    .level_attributes =
                                        TL_NAMES("transform", "pixelResolution", "offset", FACTORS),
                                    .attributes = attributes_of,
                                    .read_group = read_group,
                                    .read_array = read_array};
