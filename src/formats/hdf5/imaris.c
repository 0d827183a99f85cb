/* Imaris 5.5 files: HDF5 with all metadata as text, in attributes that are lists of characters. */
#include <inttypes.h>
#include <math.h>

#include "array/cf/calendar.h"
#include "formats/hdf5/stacks.h"

enum { LONGEST_TEXT = 4096 };

typedef struct parser {
    tl_hdf5_reader *r;
    tl_hdf5_stacks *stacks;
    const tl_hdf5_node *node; /* The group that was last entered, or NULL if there is none. */
    tl_hdf5_object object;
} parser;

static const char *path_of(tl_arena *arena, int level, int64_t time, int64_t channel)
{
    return tl_arena_printf(
        arena, "DataSet/ResolutionLevel %d/TimePoint %" PRId64 "/Channel %" PRId64 "/Data", level,
        time, channel);
}

static tl_code enter(parser *p, const char *path)
{
    return tl_hdf5_stacks_reach(p->r, p->stacks, path, &p->node, &p->object);
}

/* How many members of a group start with `prefix`. */
static tl_code count_members(parser *p, const char *path, const char *prefix, int64_t *out)
{
    const tl_hdf5_links *links = NULL;
    TL_TRY(enter(p, path));
    if (p->node) TL_TRY(tl_hdf5_links_of(p->r, p->node->address, &links));
    *out = 0;
    for (size_t i = 0; links && i < links->count; i++)
        *out += tl_starts_with(links->links[i].name, prefix);
    return *out ? TL_OK
                : tl_undecodable(p->r->err, "It is no Imaris file: it lacks \"%s/%s0\"", path,
                                 prefix);
}

/* An attribute of the present group, or "". Older files are in Latin-1. */
static tl_code text_of(parser *p, const char *name, const char **out)
{
    tl_arena *arena = &p->stacks->arena;
    tl_hdf5_values values;
    const tl_json *json;
    *out = "";
    TL_TRY(tl_hdf5_attribute_values(p->r, p->object.attributes, name, &values));
    if (!values.type || !values.data.left) return TL_OK;
    if (values.type->kind != TL_HDF5_STRING) {
        TL_TRY(tl_hdf5_attribute_json(p->r, p->object.attributes, name, &json));
        if (json && !tl_json_count(json) && json->kind < TL_JSON_ARRAY)
            *out = tl_arena_copy(arena, json->text);
        return TL_OK;
    }
    const size_t size = strnlen(values.data.at, (size_t)tl_min(values.data.left, LONGEST_TEXT));
    const bool is_utf8 = tl_is_utf8(values.data.at, size);
    tl_builder text = {0};
    for (const char *at = values.data.at; at < values.data.at + size; at++) {
        char wide[4];
        tl_builder_add(&text, is_utf8 ? at : wide, is_utf8 ? 1 : tl_utf8_put(wide, (uint8_t)*at));
    }
    *out = tl_builder_keep(&text, arena);
    return TL_OK;
}

/* The attribute's first `count` numbers. The first is NaN unless it has them all. */
static tl_code numbers_of(parser *p, const char *name, int count, double *out)
{
    const char *text;
    TL_TRY(text_of(p, name, &text));
    if (tl_hdf5_numbers_in(text, count, out) < count) *out = NAN;
    return TL_OK;
}

/* A level halves some of the axes, and rounds their extents down. */
static tl_code read_levels(parser *p, tl_hdf5_stack *stack, int count)
{
    tl_arena *arena = &p->stacks->arena;
    int64_t(*shapes)[TL_STACK_SPACE] = tl_arena_array(arena, (size_t)count, sizeof *shapes);
    tl_image_level *levels;
    if (!shapes) return tl_no_memory(p->r->err);
    TL_TRY(tl_hdf5_stack_levels(arena, &stack->image, count, &levels, p->r->err));
    for (int i = 0; i < count; i++) {
        const char *path =
            tl_arena_printf(p->r->arena, "DataSet/ResolutionLevel %d/TimePoint 0/Channel 0", i);
        TL_TRY(enter(p, path));
        for (int d = 0; d < TL_STACK_SPACE; d++) {
            const char *name = TL_NAMES("ImageSizeZ", "ImageSizeY", "ImageSizeX")[d];
            double size;
            TL_TRY(numbers_of(p, name, 1, &size));
            if (!(size >= 1 && size < 0x1p48))
                return tl_undecodable(p->r->err, "\"%s\" has no valid \"%s\"", path, name);
            shapes[i][d] = (int64_t)size;
            double factor = i ? levels[i - 1].factors[TL_STACK_Z + d] : 1;
            for (int64_t before = i ? shapes[i - 1][d] : 0; before > shapes[i][d]; before /= 2)
                factor *= 2;
            levels[i].factors[TL_STACK_Z + d] = factor;
            levels[i].shifts[TL_STACK_Z + d] = (factor - 1) / 2;
        }
    }
    stack->shapes = (const int64_t(*)[TL_STACK_SPACE])shapes;
    return TL_OK;
}

/* The extents are the outer edges of the voxels, in micrometres unless it says otherwise. */
static tl_code read_geometry(parser *p, tl_hdf5_stack *stack)
{
    const char *unit, *name;
    TL_TRY(enter(p, "DataSetInfo/Image"));
    TL_TRY(text_of(p, "Unit", &unit));
    TL_TRY(text_of(p, "Name", &name));
    if (*name && !tl_streq(name, "(name not specified)")) stack->image.name = name;
    for (int d = 0; d < TL_STACK_SPACE; d++) {
        double least, most;
        TL_TRY(numbers_of(p, TL_NAMES("ExtMin2", "ExtMin1", "ExtMin0")[d], 1, &least));
        TL_TRY(numbers_of(p, TL_NAMES("ExtMax2", "ExtMax1", "ExtMax0")[d], 1, &most));
        const double step = fabs(most - least) / (double)stack->shapes[0][d];
        if (!(step > 0) || !isfinite(step)) continue;
        tl_image_axis *axis = &stack->image.axes[TL_STACK_Z + d];
        axis->unit = (tl_unit){.multiplier = step, .base = *unit ? unit : "um"};
        axis->position = fmin(least, most) + step / 2;
        axis->counted = step / 2;
    }
    return TL_OK;
}

/* The step is the mean of those between the time points. */
static tl_code read_times(parser *p, tl_hdf5_stack *stack)
{
    tl_cf_time ends[2];
    if (stack->time_count < 2) return TL_OK;
    TL_TRY(enter(p, "DataSetInfo/TimeInfo"));
    for (int i = 0; i < 2; i++) {
        const char *text;
        TL_TRY(text_of(p,
                       tl_arena_printf(p->r->arena, "TimePoint%" PRId64, i ? stack->time_count : 1),
                       &text));
        if (!tl_cf_time_parse(tl_arena_printf(p->r->arena, "seconds since %s", text), NULL,
                              &ends[i]))
            return TL_OK;
    }
    const double step =
        (double)(ends[1].epoch - ends[0].epoch) / 1e9 / (double)(stack->time_count - 1);
    if (step > 0) stack->image.axes[TL_STACK_T].unit = (tl_unit){.multiplier = step, .base = "s"};
    return TL_OK;
}

static tl_code read_channel(parser *p, int64_t index, tl_image_channel *out)
{
    double color[3], range[2] = {0};
    TL_TRY(enter(p, tl_arena_printf(p->r->arena, "DataSetInfo/Channel %" PRId64, index)));
    TL_TRY(text_of(p, "Name", &out->name));
    TL_TRY(numbers_of(p, "Color", 3, color));
    TL_TRY(numbers_of(p, "ColorRange", 2, range));
    if (!*out->name || tl_streq(out->name, "(name not specified)")) out->name = NULL;
    out->has_window = range[0] < range[1];
    out->start = range[0];
    out->end = range[1];
    if (isnan(*color)) return TL_OK;
    unsigned bits = 0;
    for (int i = 0; i < 3; i++)
        bits = bits << 8 | (unsigned)(fmin(fmax(color[i], 0), 1) * 255 + 0.5);
    out->color = tl_arena_printf(&p->stacks->arena, "%06X", bits);
    return TL_OK;
}

static tl_code read_image(parser *p)
{
    tl_arena *arena = &p->stacks->arena;
    tl_hdf5_stack *stack = p->stacks->images = tl_arena_zeroed(arena, sizeof *stack);
    int64_t levels, count;
    if (!stack) return tl_no_memory(p->r->err);
    p->stacks->count = 1;
    stack->image = tl_image_of_axes("tczyx", NULL);
    TL_TRY(count_members(p, "DataSet", "ResolutionLevel ", &levels));
    TL_TRY(count_members(p, "DataSet/ResolutionLevel 0", "TimePoint ", &stack->time_count));
    TL_TRY(count_members(p, "DataSet/ResolutionLevel 0/TimePoint 0", "Channel ", &count));
    TL_TRY(read_levels(p, stack, (int)tl_min(levels, TL_MAX_LEVELS)));
    TL_TRY(read_geometry(p, stack));
    TL_TRY(read_times(p, stack));
    tl_image_channel *channels = tl_arena_zeroed(arena, (size_t)count * sizeof *channels);
    if (!channels) return tl_no_memory(p->r->err);
    stack->image.channels = channels;
    stack->image.channel_count = (size_t)count;
    for (int64_t i = 0; i < count; i++) TL_TRY(read_channel(p, i, &channels[i]));
    return TL_OK;
}

static tl_code read_stacks(tl_hdf5_reader *r, const tl_kvstore *store, tl_object *file,
                           tl_hdf5_stacks *stacks)
{
    stacks->path_of = path_of;
    TL_TRY(tl_hdf5_file_open(&stacks->arena, store, file, &stacks->file, r->err));
    return read_image(&(parser){.r = r, .stacks = stacks});
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    return tl_hdf5_stacks_parse(container, file, read_stacks, err);
}

static const tl_container_ops container = {TL_HDF5_STACKS_OPS, .noun = "Imaris file",
                                           .head_bytes = TL_HDF5_HEAD_BYTES, .parse = parse};

/* It follows plain HDF5 in the registry, so only its name tells such a file. */
const tl_format tl_imaris_format = {
    TL_HDF5_STACKS_FORMAT("imaris", &container),
    .suffixes = TL_NAMES(".ims"),
    .is_safe = true,
    .recognizes = tl_hdf5_recognizes,
};
