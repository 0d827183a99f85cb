/* Reads the axes and the channels of a series of an OME-TIFF. */
#include "formats/tiff/ome.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static tl_code matches(tl_tiff_loader *l, bool *out, tl_error *err)
{
    return tl_ome_identify(l, out, &(const char *){NULL}, err);
}

static double number_of(const tl_xml *element, const char *name, double otherwise)
{
    const char *text = tl_xml_attribute(element, name);
    const double number = text ? tl_parse_double(text, NULL) : otherwise;
    return isfinite(number) ? number : otherwise;
}

static const char *unit_of(tl_arena *arena, const tl_xml *element, const char *name,
                           const char *otherwise)
{
    const char *base = tl_xml_attribute(element, tl_arena_printf(arena, "%sUnit", name));
    return base ? base : otherwise;
}

static const tl_xml *first_plane(const tl_xml *pixels)
{
    const tl_xml *plane = tl_xml_child(pixels, "Plane");
    while (plane && (number_of(plane, "TheZ", 0) > 0 || number_of(plane, "TheT", 0) > 0))
        plane = tl_xml_next(plane);
    return plane;
}

/* The stage's position counts only if it is a length: by default it is in a unit of its own. */
static tl_tiff_axis space_axis(tl_arena *arena, const tl_xml *pixels, char letter)
{
    const char *size = tl_arena_printf(arena, "PhysicalSize%c", letter),
               *position = tl_arena_printf(arena, "Position%c", letter);
    const tl_xml *plane = first_plane(pixels);
    tl_tiff_axis axis = {.unit = tl_tiff_unit(arena, number_of(pixels, size, 0),
                                              unit_of(arena, pixels, size, "um"))};
    const tl_unit stage = {.multiplier = number_of(plane, position, 0),
                           .base =
                               tl_tiff_unit(arena, 1, unit_of(arena, plane, position, NULL)).base};
    const double own = tl_nanometres(axis.unit.base), other = tl_nanometres(stage.base);
    if (own > 0 && other > 0)
        axis.position = stage.multiplier * (other / own);
    else
        axis.unplaced = stage;
    return axis;
}

static const tl_xml *find_modulo(const tl_ome_document *d, const tl_xml *image, char letter)
{
    char name[] = "ModuloAlong?";
    name[sizeof name - 2] = letter;
    const tl_xml *const holders[] = {image, tl_xml_child(image, "Pixels")};
    for (size_t i = 0; i < TL_COUNT(holders); i++) {
        const tl_xml *link = tl_xml_child(holders[i], "AnnotationRef");
        for (; link; link = tl_xml_next(link)) {
            const char *id = tl_xml_attribute(link, "ID");
            const tl_entry *entry = id ? tl_table_find(&d->modulos, id, strlen(id)) : NULL;
            const tl_xml *along = entry ? tl_xml_child(entry->value, name) : NULL;
            if (along) return along;
        }
    }
    return NULL;
}

/* An annotation may say that another axis, such as angles or lifetimes, is folded into this one. */
static tl_code add_axis(tl_arena *arena, const tl_xml *modulo, tl_tiff_axis axis,
                        tl_tiff_stack *stack, tl_error *err)
{
    double count = 0;
    for (const tl_xml *l = tl_xml_child(modulo, "Label"); l; l = tl_xml_next(l)) count++;
    const double step = number_of(modulo, "Step", 1);
    if (count == 0 && step != 0)
        count = round((number_of(modulo, "End", 0) - number_of(modulo, "Start", 0)) / step) + 1;
    if (!(count >= 1 && count <= (double)axis.extent) || axis.extent % (int64_t)count)
        return tl_undecodable(err, "The OME-XML folds %g planes into an axis of %" PRId64 ": %s",
                              count, axis.extent, TL_TIFF_PAGES_ADVICE);
    const char *const *types = TL_NAMES("other", "angle", "phase", "tile", "lifetime", "lambda");
    const char *label = types[tl_max(tl_name_index(types, tl_xml_attribute(modulo, "Type")), 0)];
    for (int i = 0; i < stack->axis_count; i++)
        if (stack->axes[i].extent > 1 && tl_streq(stack->axes[i].label, label))
            label = tl_arena_printf(arena, "%s_%s", label, axis.label);
    axis.extent /= (int64_t)count;
    stack->axes[stack->axis_count++] = axis;
    stack->axes[stack->axis_count++] = (tl_tiff_axis){.label = label, .extent = (int64_t)count};
    return TL_OK;
}

static tl_code read_axes(const tl_tiff_source *source, const tl_xml *image, const char *order,
                         const int64_t *sizes, tl_tiff_stack *stack, tl_error *err)
{
    tl_arena *arena = &source->description->arena;
    const tl_xml *pixels = tl_xml_child(image, "Pixels");
    stack->y = space_axis(arena, pixels, 'Y');
    stack->x = space_axis(arena, pixels, 'X');
    for (int i = 3; i-- > 0;) {
        tl_tiff_axis axis = order[i] == 'Z' ? space_axis(arena, pixels, 'Z') : (tl_tiff_axis){0};
        if (order[i] == 'T')
            axis.unit = tl_tiff_unit(arena, number_of(pixels, "TimeIncrement", 0),
                                     unit_of(arena, pixels, "TimeIncrement", "s"));
        axis.label = order[i] == 'Z' ? "z" : order[i] == 'T' ? "t" : "c";
        axis.extent = sizes[i];
        TL_TRY(add_axis(arena, find_modulo(source->index, image, order[i]), axis, stack, err));
    }
    return TL_OK;
}

static const char *name_of(tl_arena *arena, const tl_xml *element, const char *attribute)
{
    const char *name = tl_xml_attribute(element, attribute);
    return name && *name ? tl_arena_copy(arena, name) : NULL;
}

/* A colour is red, green, blue and alpha in a signed integer. */
static tl_code read_channels(tl_arena *arena, const tl_xml *pixels, tl_tiff_stack *stack,
                             tl_error *err)
{
    const tl_xml *first = tl_xml_child(pixels, "Channel");
    for (const tl_xml *c = first; c; c = tl_xml_next(c)) stack->channel_count++;
    tl_image_channel *channel = stack->channels =
        tl_arena_zeroed(arena, (stack->channel_count + 1) * sizeof *channel);
    if (!channel) return tl_no_memory(err);
    for (const tl_xml *c = first; c; c = tl_xml_next(c), channel++) {
        const char *color = tl_xml_attribute(c, "Color");
        channel->name = name_of(arena, c, "Name");
        if (!channel->name) channel->name = name_of(arena, c, "Fluor");
        if (color)
            channel->color =
                tl_arena_printf(arena, "%06X", (uint32_t)strtoll(color, NULL, 10) >> 8);
    }
    return TL_OK;
}

/* SizeC counts samples, which not every writer tells. Only the pages are sure to know them. */
static tl_code load_planes(const tl_tiff_source *source, const tl_xml *pixels, const char *order,
                           int64_t *sizes, tl_tiff_stack *stack, tl_error *err)
{
    int64_t *channels = &sizes[strchr(order, 'C') - order], samples = 1;
    const int64_t total = *channels;
    TL_TRY(tl_ome_integer(tl_xml_child(pixels, "Channel"), "SamplesPerPixel", 1, &samples, err));
    for (int tries = 0; tries < 2; tries++) {
        *channels = total % samples ? total : total / samples;
        TL_TRY(tl_ome_load_planes(source, pixels, order, sizes, stack, err));
        const tl_tiff_page *page = tl_tiff_first_page(stack->array);
        if (!page || page->coding->geometry.samples == samples) break;
        samples = page->coding->geometry.samples;
    }
    return TL_OK;
}

static tl_code check_shape(const tl_xml *pixels, const int64_t *shape, tl_error *err)
{
    int64_t height = 0, width = 0;
    TL_TRY(tl_ome_integer(pixels, "SizeY", 1, &height, err));
    TL_TRY(tl_ome_integer(pixels, "SizeX", 1, &width, err));
    if (height != shape[0] || width != shape[1])
        return tl_undecodable(err,
                              "Its OME-XML has planes of %" PRId64 " x %" PRId64
                              " pixels, but its pages have %" PRId64 " x %" PRId64 ": %s",
                              width, height, shape[1], shape[0], TL_TIFF_PAGES_ADVICE);
    return TL_OK;
}

/* Older writers leave out the tag by which a TIFF says that its samples are not unsigned. */
static void read_type(const tl_xml *pixels, tl_tiff_array *array)
{
    const tl_tiff_page *page = tl_tiff_first_page(array);
    const char *type = tl_xml_attribute(pixels, "Type");
    const tl_dtype *told = tl_streq(type, "float") ? tl_dtype_find("float32")
                           : tl_name_index(TL_NAMES("int8", "int16", "int32"), type) >= 0
                               ? tl_dtype_find(type)
                               : NULL;
    if (page && told && page->coding->dtype->kind == TL_KIND_UINT &&
        page->coding->geometry.bits == 8 * (int64_t)told->size)
        array->dtype = told;
}

static tl_code read_series(const tl_tiff_source *source, tl_tiff_stack *stack, tl_error *err)
{
    tl_arena *arena = &source->description->arena;
    const tl_xml *image = ((const tl_ome_document *)source->index)->series[source->series],
                 *pixels = tl_xml_child(image, "Pixels");
    const char *order = tl_xml_attribute(pixels, "DimensionOrder");
    int64_t sizes[] = {1, 1, 1};
    if (tl_name_index(TL_NAMES("XYZCT", "XYZTC", "XYCTZ", "XYCZT", "XYTCZ", "XYTZC"), order) < 0)
        return tl_undecodable(err, "The OME-XML has no valid DimensionOrder: %s",
                              TL_TIFF_PAGES_ADVICE);
    order += 2;
    for (int i = 0; i < 3; i++)
        TL_TRY(tl_ome_integer(pixels, (char[]){'S', 'i', 'z', 'e', order[i], '\0'}, 1, &sizes[i],
                              err));
    stack->name = name_of(arena, image, "Name");
    TL_TRY(load_planes(source, pixels, order, sizes, stack, err));
    TL_TRY(check_shape(pixels, stack->level_shapes[0], err));
    read_type(pixels, stack->array);
    TL_TRY(read_axes(source, image, order, sizes, stack, err));
    return read_channels(arena, pixels, stack, err);
}

static const tl_tiff_dialect dialect = {TL_TIFF_DIALECT("OME-TIFF"), .matches = matches,
                                        .index = tl_ome_read_document, .read = read_series};

const tl_format tl_ome_tiff_format = {TL_TIFF_DIALECT_FORMAT("ome_tiff", dialect),
                                      .recognizes = tl_ome_recognizes};
