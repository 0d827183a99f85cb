/* Reads an image from OME-NGFF attributes. */
#include <math.h>

#include "array/image/ome.h"

tl_code tl_ome_check_transformations(const tl_json *owner, size_t rank, tl_error *err)
{
    const tl_json *list = tl_json_get(owner, "coordinateTransformations");
    for (size_t i = 0; i < tl_json_count(list); i++) {
        const tl_json *step = tl_json_at(list, i);
        const char *type = tl_json_get_str(step, "type");
        if (!type) type = tl_json_get(step, "scale") ? "scale" : "translation";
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

tl_code tl_ome_read_channels(tl_arena *arena, const tl_json *attributes, tl_image *image,
                             tl_error *err)
{
    const tl_json *omero = tl_json_get(tl_ome_of(attributes), "omero"),
                  *list = tl_json_get(omero, "channels");
    if (!tl_json_is(omero, TL_JSON_OBJECT)) return TL_OK;
    const size_t count = tl_json_is(list, TL_JSON_ARRAY) ? list->length : 0;
    tl_image_channel *channels = tl_arena_array(arena, count + 1, sizeof *channels);
    if (!channels) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const tl_json *entry = tl_json_at(list, i), *window = tl_json_get(entry, "window");
        tl_image_channel *c = &channels[i];
        *c = (tl_image_channel){.name = tl_json_get_str(entry, "label"),
                                .color = tl_json_get_str(entry, "color"),
                                .rest = tl_json_is(entry, TL_JSON_OBJECT) ? entry : NULL};
        c->has_window = tl_json_to_double(tl_json_get(window, "start"), &c->start) &&
                        tl_json_to_double(tl_json_get(window, "end"), &c->end);
    }
    image->channels = channels;
    image->channel_count = count;
    image->display = omero;
    return TL_OK;
}

static tl_image_axis axis_of(const tl_json *multiscale, const tl_json *dataset, size_t d)
{
    const tl_json *entry = tl_json_at(tl_json_get(multiscale, "axes"), d);
    tl_image_axis axis = {.name = tl_axis_named(tl_json_get_str(entry, "type")),
                          .label = tl_json_str(tl_ome_axis_name(entry)),
                          .unit = {.multiplier = 1, .base = tl_json_get_str(entry, "unit")}};
    if (!axis.name) axis.name = tl_axis_named(axis.label);
    tl_ome_transform(dataset, d, &axis.unit.multiplier, &axis.position);
    tl_ome_transform(multiscale, d, &axis.unit.multiplier, &axis.position);
    return axis;
}

tl_code tl_ome_read(tl_arena *arena, const tl_json *attributes, int rank, tl_image *out,
                    tl_error *err)
{
    const tl_json *multiscale = tl_ome_image(attributes), *axes = tl_json_get(multiscale, "axes"),
                  *datasets = tl_json_get(multiscale, "datasets"),
                  *segmentation = tl_json_get(tl_ome_of(attributes), "image-label");
    const size_t count = (size_t)tl_min((int64_t)tl_json_count(datasets), TL_MAX_LEVELS);
    tl_image_level *levels = tl_arena_zeroed(arena, (count + 1) * sizeof *levels);
    *out =
        (tl_image){.name = tl_json_get_str(multiscale, "name"),
                   .rank = rank,
                   .levels = levels,
                   .method = tl_json_get_str(multiscale, "type"),
                   .is_segmentation = tl_json_given(segmentation),
                   .segmentation = tl_json_is(segmentation, TL_JSON_OBJECT) ? segmentation : NULL};
    if (!levels) return tl_no_memory(err);
    if (rank > TL_MAX_AXES || (axes && tl_json_count(axes) != (size_t)rank))
        return tl_invalid(err, "The axes are not those of its first level");
    TL_TRY(tl_ome_check_transformations(tl_json_at(datasets, 0), (size_t)rank, err));
    TL_TRY(tl_ome_check_transformations(multiscale, (size_t)rank, err));
    for (int d = 0; d < rank; d++)
        out->axes[d] = axis_of(multiscale, tl_json_at(datasets, 0), (size_t)d);
    for (size_t i = 0; i < count; i++) {
        const tl_json *dataset = tl_json_at(datasets, i);
        levels[i].path = tl_json_get_str(dataset, "path");
        if (!levels[i].path || tl_ome_check_transformations(dataset, (size_t)rank, NULL)) break;
        for (int d = 0; d < rank; d++)
            tl_level_place(out, d, axis_of(multiscale, dataset, (size_t)d), &levels[i]);
        out->level_count++;
    }
    return tl_ome_read_channels(arena, attributes, out, err);
}
