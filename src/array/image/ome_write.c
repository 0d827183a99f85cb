/* Writes the OME-NGFF attributes of an image. */
#include <math.h>

#include "array/image/ome.h"

const tl_json *tl_ome_transformation(tl_arena *arena, const char *type, const tl_json *numbers)
{
    tl_json *step = tl_json_object(arena);
    tl_json_set_str(arena, step, "type", type);
    tl_json_set(arena, step, type, numbers);
    return step;
}

/* Names are optional, and many JSON parsers refuse the escapes of other bytes. */
static void set_name(tl_arena *arena, tl_json *object, const char *key, const char *name)
{
    if (name && tl_is_utf8(name, strlen(name))) tl_json_set_str(arena, object, key, name);
}

/* Version 0.4 has its number in each part, and 0.5 once, in an object around them. */
static tl_json *part_of(tl_arena *arena, const tl_json *members, tl_ome_version version)
{
    tl_json *part = tl_json_edit(arena, members);
    tl_json_set_str(arena, part, "version", version == TL_OME_0_4 ? "0.4" : NULL);
    return part;
}

static const tl_json *enclose(tl_arena *arena, const tl_json *parts, tl_ome_version version)
{
    if (version == TL_OME_0_4) return parts;
    tl_json *ome = tl_json_object(arena), *attributes = tl_json_object(arena);
    tl_json_set_str(arena, ome, "version", "0.5");
    tl_json_set_defaults(arena, ome, parts);
    tl_json_set(arena, attributes, "ome", ome);
    return attributes;
}

static const tl_json *multiscales_of(tl_arena *arena, const tl_image *image, tl_ome_version version)
{
    tl_json *axes = tl_json_array(arena), *datasets = tl_json_array(arena),
            *multiscale = part_of(arena, NULL, version), *list = tl_json_array(arena);
    for (const tl_image_axis *axis = image->axes; axis < image->axes + image->rank; axis++) {
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "name", (char[]){axis->name, '\0'});
        tl_json_set_str(arena, entry, "type",
                        tl_is_space(axis)   ? "space"
                        : axis->name == 't' ? "time"
                                            : "channel");
        tl_json_set_str(arena, entry, "unit", tl_axis_unit(axis));
        tl_json_push(arena, axes, entry);
    }
    for (int i = 0; i < image->level_count; i++) {
        const tl_image_level *level = &image->levels[i];
        tl_json *entry = tl_json_object(arena), *steps = tl_json_array(arena);
        tl_json_push(arena, steps,
                     tl_ome_transformation(arena, "scale", tl_level_scale(arena, image, level)));
        tl_json_push(
            arena, steps,
            tl_ome_transformation(arena, "translation", tl_level_translation(arena, image, level)));
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "coordinateTransformations", steps);
        tl_json_push(arena, datasets, entry);
    }
    set_name(arena, multiscale, "name", image->name);
    tl_json_set(arena, multiscale, "axes", axes);
    tl_json_set(arena, multiscale, "datasets", datasets);
    tl_json_set_str(arena, multiscale, "type", image->method);
    tl_json_push(arena, list, multiscale);
    return list;
}

/* Readers require all four numbers. */
static const tl_json *window_of(tl_arena *arena, const tl_image_channel *channel,
                                const tl_dtype *dtype)
{
    const tl_json *old = tl_json_get(channel->rest, "window");
    if (old && !channel->has_window) return old;
    double least = 0, most = 1;
    if (dtype && (dtype->kind == TL_KIND_INT || dtype->kind == TL_KIND_UINT)) {
        const double values = ldexp(1, 8 * (int)dtype->size);
        least = dtype->kind == TL_KIND_INT ? -values / 2 : 0;
        most = least + values - 1;
    }
    const double start = channel->has_window ? channel->start : least,
                 end = channel->has_window ? channel->end : most;
    tl_json *window = tl_json_object(arena), *kept = tl_json_edit(arena, old);
    tl_json_set(arena, window, "min", tl_json_double(arena, fmin(least, start)));
    tl_json_set(arena, window, "max", tl_json_double(arena, fmax(most, end)));
    tl_json_set(arena, kept, "start", tl_json_double(arena, start));
    tl_json_set(arena, kept, "end", tl_json_double(arena, end));
    tl_json_set_defaults(arena, kept, window);
    return kept;
}

const tl_json *tl_ome_channels(tl_arena *arena, const tl_image *image)
{
    static const char *const colors[] = {"FF0000", "00FF00", "0000FF",
                                         "FF00FF", "00FFFF", "FFFF00"};
    tl_json *omero = part_of(arena, image->display, TL_OME_0_5), *list = tl_json_array(arena);
    for (size_t i = 0; i < image->channel_count; i++) {
        const tl_image_channel *channel = &image->channels[i];
        tl_json *entry = tl_json_edit(arena, channel->rest);
        set_name(arena, entry, "label", channel->name);
        tl_json_set_str(arena, entry, "color",
                        channel->color              ? channel->color
                        : image->channel_count == 1 ? "FFFFFF"
                                                    : colors[i % TL_COUNT(colors)]);
        tl_json_set(arena, entry, "window", window_of(arena, channel, image->dtype));
        if (!channel->rest) tl_json_set(arena, entry, "active", tl_json_bool(true));
        tl_json_push(arena, list, entry);
    }
    tl_json_set(arena, omero, "channels", list);
    return omero;
}

const tl_json *tl_ome_attributes(tl_arena *arena, const tl_image *image, tl_ome_version version)
{
    tl_json *parts = tl_json_object(arena);
    tl_json_set(arena, parts, "multiscales", multiscales_of(arena, image, version));
    if (image->channel_count)
        tl_json_set(arena, parts, "omero", part_of(arena, tl_ome_channels(arena, image), version));
    if (image->is_segmentation)
        tl_json_set(arena, parts, "image-label", part_of(arena, image->segmentation, version));
    return enclose(arena, parts, version);
}

const tl_json *tl_ome_series_attributes(tl_arena *arena, tl_ome_version version)
{
    tl_json *parts = tl_json_object(arena);
    tl_json_set(arena, parts, "bioformats2raw.layout", tl_json_int(arena, 3));
    return enclose(arena, parts, version);
}

const tl_json *tl_ome_labels_attributes(tl_arena *arena, const tl_json *names,
                                        tl_ome_version version)
{
    tl_json *parts = tl_json_object(arena);
    tl_json_set(arena, parts, "labels", names);
    return enclose(arena, parts, version);
}
