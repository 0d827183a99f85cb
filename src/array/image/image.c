/* Names the axes of images and their units, and places their levels. */
#include "array/image/image.h"

#include <strings.h>

/* The first name of each is the standard one, and the second its symbol. */
static const struct length {
    const char *const *names;
    double nanometres;
} lengths[] = {
    {.names = TL_NAMES("picometer", "pm", "picometre"), .nanometres = 1e-3},
    {.names = TL_NAMES("angstrom", "\xc3\x85"), .nanometres = 0.1},
    {.names = TL_NAMES("nanometer", "nm", "nanometre"), .nanometres = 1},
    {.names =
         TL_NAMES("micrometer", "um", "micrometre", "micron", "microns", "\xc2\xb5m", "\xce\xbcm"),
     .nanometres = 1e3},
    {.names = TL_NAMES("millimeter", "mm", "millimetre"), .nanometres = 1e6},
    {.names = TL_NAMES("centimeter", "cm", "centimetre"), .nanometres = 1e7},
    {.names = TL_NAMES("inch", "in"), .nanometres = 2.54e7},
    {.names = TL_NAMES("meter", "m", "metre"), .nanometres = 1e9},
    {.names = TL_NAMES("kilometer", "km", "kilometre"), .nanometres = 1e12},
    {0},
};

static const struct length *find_length(const char *base)
{
    const struct length *row = lengths;
    while (row->names && tl_name_index(row->names, base) < 0) row++;
    return row;
}

double tl_nanometres(const char *base)
{
    return find_length(base)->nanometres;
}

static const char *const *unit_names(const tl_image_axis *axis)
{
    static const char *const times[][6] = {
        {"nanosecond", "ns"},  {"microsecond", "us", "\xc2\xb5s", "\xce\xbcs"},
        {"millisecond", "ms"}, {"second", "s", "sec"},
        {"minute", "min"},     {"hour", "h"},
        {"day", "d"}};
    if (tl_is_space(axis)) return find_length(axis->unit.base)->names;
    for (size_t i = 0; axis->name == 't' && i < TL_COUNT(times); i++)
        if (tl_name_index(times[i], axis->unit.base) >= 0) return times[i];
    return NULL;
}

const char *tl_axis_unit(const tl_image_axis *axis)
{
    const char *const *names = unit_names(axis);
    return names ? names[0] : NULL;
}

const char *tl_axis_symbol(const tl_image_axis *axis)
{
    const char *const *names = unit_names(axis);
    return names ? names[1] : "";
}

char tl_axis_named(const char *label)
{
    static const char *const names[] = {"t", "time", "c", "channel", "z", "y", "x"};
    if (label && !strcasecmp(label, "band")) return 'c';
    for (size_t i = 0; label && i < TL_COUNT(names); i++)
        if (!strcasecmp(label, names[i])) return *names[i];
    return 0;
}

tl_image tl_image_of_axes(const char *names, const tl_dtype *dtype)
{
    tl_image image = {.dtype = dtype};
    for (; *names && image.rank < TL_MAX_AXES; names++)
        image.axes[image.rank++] =
            (tl_image_axis){.name = tl_axis_named((char[]){*names, '\0'}), .unit.multiplier = 1};
    return image;
}

int tl_image_find_axis(const tl_image *image, char name)
{
    for (int d = 0; d < image->rank; d++)
        if (image->axes[d].name == name) return d;
    return -1;
}

double tl_step_ratio(tl_unit a, tl_unit b)
{
    const double own = tl_nanometres(a.base), other = tl_nanometres(b.base);
    return a.multiplier / b.multiplier * (own > 0 && other > 0 ? own / other : 1);
}

const tl_json *tl_level_scale(tl_arena *arena, const tl_image *image, const tl_image_level *level)
{
    tl_json *list = tl_json_array(arena);
    for (int d = 0; d < image->rank; d++)
        tl_json_push(arena, list,
                     tl_json_double(arena, image->axes[d].unit.multiplier * level->factors[d]));
    return list;
}

const tl_json *tl_level_translation(tl_arena *arena, const tl_image *image,
                                    const tl_image_level *level)
{
    tl_json *list = tl_json_array(arena);
    for (int d = 0; d < image->rank; d++) {
        const tl_image_axis *axis = &image->axes[d];
        const double index = (double)level->origin[d] * level->factors[d] + level->shifts[d];
        tl_json_push(arena, list,
                     tl_json_double(arena, axis->position + index * axis->unit.multiplier));
    }
    return list;
}

void tl_level_place(const tl_image *image, int d, tl_image_axis axis, tl_image_level *level)
{
    const tl_image_axis *first = &image->axes[d];
    level->factors[d] = axis.unit.multiplier / first->unit.multiplier;
    level->shifts[d] = (axis.position - first->position) / first->unit.multiplier;
}

tl_image tl_image_of_level(const tl_image *image, const tl_image_level *level)
{
    tl_image alone = *image;
    alone.level_count = 0;
    alone.labels = NULL;
    for (int d = 0; d < alone.rank; d++) {
        tl_axis_shift(&alone.axes[d], level->shifts[d]);
        alone.axes[d].unit.multiplier *= level->factors[d];
    }
    return alone;
}

const tl_json *tl_channel_attributes(tl_arena *arena, const tl_image *image)
{
    tl_json *attributes = tl_json_object(arena), *names = tl_json_array(arena);
    for (size_t i = 0; i < image->channel_count; i++) {
        const char *name = image->channels[i].name;
        tl_json_push(arena, names, name ? tl_json_string(arena, name) : &tl_json_null);
        if (name) tl_json_set(arena, attributes, "channel_names", names);
    }
    return attributes;
}
