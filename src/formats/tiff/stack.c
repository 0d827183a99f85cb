/* Makes an array with labels, units and an image of what a dialect has read. */
#include <math.h>
#include <strings.h>

#include "formats/attributes.h"
#include "formats/tiff/stack.h"

tl_unit tl_tiff_unit(tl_arena *arena, double step, const char *base)
{
    /* ImageJ escapes what is not ASCII, and older programs write Latin-1. */
    const char *const *const spellings[] = {
        TL_NAMES("", "pixel", "pixels", "reference frame", " "),
        TL_NAMES("um", "micron", "microns", "\xc2\xb5m", "\xce\xbcm", "\xb5m", "\\u00B5m",
                 "\\u03BCm"),
        TL_NAMES("angstrom", "\xc3\x85", "\xe2\x84\xab", "\xc5", "\\u00C5", "\\u212B"),
        TL_NAMES("us", "\xc2\xb5s", "\\u00B5s"),
        TL_NAMES("ms", "msec"),
        TL_NAMES("s", "sec", "seconds"),
        TL_NAMES("min", "minutes"),
        TL_NAMES("h", "hr", "hours")};
    if (!(step > 0 && isfinite(step))) return (tl_unit){0};
    for (size_t i = 0; base && i < TL_COUNT(spellings); i++)
        for (const char *const *name = spellings[i] + 1; *name; name++)
            if (strcasecmp(base, *name) == 0) base = spellings[i][0];
    return (tl_unit){step, base && *base ? tl_json_str(tl_attribute_text(arena, base, strlen(base)))
                                         : NULL};
}

/* Like tifffile, it leaves out the axes of extent 1, other than y and x. */
static void arrange(const tl_tiff_stack *stack, const tl_tiff_geometry *g, tl_tiff_axis *axes)
{
    tl_tiff_array *a = stack->array;
    tl_tiff_axis samples = {.label = "c", .extent = g->samples};
    for (const tl_tiff_axis *axis = stack->axes; axis < stack->axes + stack->axis_count; axis++) {
        if (axis->extent == 1) continue;
        if (tl_streq(axis->label, "c")) samples.label = "s";
        axes[a->rank++] = *axis;
    }
    a->leading = a->rank;
    a->sample_dim = -1;
    if (g->piece_samples < g->samples) axes[a->sample_dim = a->rank++] = samples;
    axes[a->y_dim = a->rank++] = stack->y;
    axes[a->rank++] = stack->x;
    if (g->piece_samples > 1) axes[a->sample_dim = a->rank++] = samples;
    axes[a->y_dim].label = "y";
    axes[a->y_dim].extent = g->height;
    axes[a->y_dim + 1].label = "x";
    axes[a->y_dim + 1].extent = g->width;
}

/* Files give only the shapes of their levels. One that is the level before, divided by a whole
 * number and rounded either way, was made with that factor. */
static double factor_of(const tl_tiff_stack *stack, int64_t level, int axis)
{
    double factor = 1;
    for (int64_t i = 1; i <= level; i++) {
        const int64_t before = stack->level_shapes[i - 1][axis], now = stack->level_shapes[i][axis];
        const int64_t step = (before + now / 2) / now;
        factor = now == before / step || now == tl_ceil_div(before, step)
                     ? factor * (double)step
                     : (double)stack->level_shapes[0][axis] / (double)now;
    }
    return factor;
}

static void add_levels(tl_arena *arena, const tl_tiff_stack *stack, tl_image *image)
{
    tl_image_level *levels = tl_arena_zeroed(arena, (size_t)stack->level_count * sizeof *levels);
    image->levels = levels;
    for (; levels && image->level_count < stack->level_count; image->level_count++) {
        tl_image_level *level = &levels[image->level_count];
        tl_json *spec = tl_json_object(arena);
        tl_plain_set_int(arena, spec, "level", image->level_count);
        level->spec = spec;
        for (int d = 0; d < image->rank; d++) {
            const int axis = d - stack->array->y_dim;
            level->factors[d] =
                axis == 0 || axis == 1 ? factor_of(stack, image->level_count, axis) : 1;
            level->shifts[d] = (level->factors[d] - 1) / 2;
        }
    }
}

static void add_channels(const tl_tiff_stack *stack, const tl_tiff_axis *axes, tl_image *image)
{
    static const tl_image_channel colors[] = {{.name = "red", .color = "FF0000"},
                                              {.name = "green", .color = "00FF00"},
                                              {.name = "blue", .color = "0000FF"}};
    const int c = tl_image_find_axis(image, 'c');
    const size_t count = c < 0 ? 1 : (size_t)axes[c].extent;
    const bool is_rgb = c >= 0 && c == stack->array->sample_dim && count == TL_COUNT(colors);
    image->channels = stack->channel_count == count ? stack->channels : is_rgb ? colors : NULL;
    image->channel_count = image->channels ? count : 0;
}

static void add_image(tl_description *description, const tl_tiff_stack *stack,
                      const tl_tiff_axis *axes, bool has_levels)
{
    tl_image *image = tl_arena_array(&description->arena, 1, sizeof *image);
    if (!(description->image = image)) return;
    *image = (tl_image){
        .name = stack->name, .dtype = description->schema.dtype, .rank = stack->array->rank};
    for (int d = 0; d < image->rank; d++)
        image->axes[d] =
            (tl_image_axis){.name = tl_axis_named(axes[d].label),
                            .unit = axes[d].unit.multiplier > 0 ? axes[d].unit : (tl_unit){1},
                            .position = axes[d].position,
                            .counted = axes[d].counted,
                            .unplaced = axes[d].unplaced};
    add_channels(stack, axes, image);
    description->attributes = tl_channel_attributes(&description->arena, image);
    if (has_levels) add_levels(&description->arena, stack, image);
}

tl_code tl_tiff_describe_stack(tl_description *description, const tl_tiff_stack *stack,
                               int64_t level, tl_error *err)
{
    tl_tiff_array *a = stack->array;
    tl_tiff_axis axes[TL_TIFF_MAX_RANK];
    tl_unit units[TL_TIFF_MAX_RANK] = {0};
    bool has_units = false;
    const tl_tiff_page *page = tl_tiff_first_page(a);
    if (!page) return tl_undecodable(err, "The TIFF is cut off: no page is whole");
    arrange(stack, &page->coding->geometry, axes);
    for (int i = 0; level && i < 2; i++) {
        tl_tiff_axis *axis = &axes[a->y_dim + i];
        const double factor = factor_of(stack, level, i);
        if (axis->unit.multiplier == 0) axis->unit.multiplier = 1;
        axis->position += (factor - 1) / 2 * axis->unit.multiplier;
        axis->counted += (factor - 1) / 2 * axis->unit.multiplier;
        axis->unit.multiplier *= factor;
    }
    for (int d = 0; d < a->rank; d++) {
        a->dims[d] = tl_dim_explicit(0, axes[d].extent);
        a->dims[d].label = axes[d].label;
        if (axes[d].unit.base) units[d] = axes[d].unit;
        has_units |= axes[d].unit.base != NULL;
    }
    TL_TRY(tl_check_labels(a->rank, a->dims, err));
    TL_TRY(tl_tiff_describe(description, a, TL_TIFF_PAGES_ADVICE, err));
    if (a->rank <= TL_MAX_AXES)
        add_image(description, stack, axes, !level && stack->level_count > 1);
    if (has_units) TL_TRY(tl_schema_set_units(&description->schema, a->rank, units, err));
    return tl_arena_check(&description->arena, TL_OK, err);
}
