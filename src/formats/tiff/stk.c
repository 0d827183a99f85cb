/* MetaMorph's STK: one directory, whose private tags describe the planes that follow the first. */
#include <math.h>

#include "formats/attributes.h"
#include "formats/tiff/stack.h"

/* UIC1 has pairs of a setting and its value or offset. UIC2 counts the planes, and has for each the
 * distance in z as a fraction, then the day and the millisecond of its making, and two more. */
enum { UIC1_TAG = 33628, UIC2_TAG = 33629, UIC3_TAG = 33630, PLANE_RECORD_BYTES = 24 };
enum { IS_CALIBRATED = 3, X_STEP, Y_STEP, STEP_UNIT, IMAGE_NAME, SETTINGS_READ };
enum { LONGEST_TEXT = 1024, MILLISECONDS_A_DAY = 86400000 };

int64_t tl_stk_planes(tl_tiff_loader *l)
{
    const tl_tiff_tag tag = tl_tiff_find_tag(&l->tiff, l->first, UIC2_TAG);
    return tag.type == TIFF_RATIONAL ? tag.count : 0;
}

tl_code tl_stk_measure(tl_tiff_loader *l, const tl_tiff_page *first, int64_t *out, tl_error *err)
{
    const int64_t planes = tl_stk_planes(l);
    *out = planes > 1 ? tl_tiff_run_length(l, first, planes) : 1;
    return *out ? TL_OK : tl_undecodable(err, "A compressed MetaMorph stack is not supported");
}

/* A series that MetaMorph has saved as a plain TIFF has these tags too, on each of its pages. */
static tl_code matches(tl_tiff_loader *l, bool *out, tl_error *err)
{
    int64_t second = 0;
    const int64_t planes = tl_stk_planes(l);
    if (planes == 1) TL_TRY(tl_tiff_directory(l, 1, &second, err));
    *out = planes > 1 || (planes && !second && !l->chain->broken_link);
    return TL_OK;
}

static double fraction_at(tl_tiff *tiff, int64_t offset)
{
    const tl_tiff_tag tag = {.type = TIFF_RATIONAL, .count = offset > 0, .offset = offset};
    return tl_tiff_value(tiff, tag, 0);
}

static const char *text_at(tl_tiff_loader *l, int64_t offset)
{
    char text[LONGEST_TEXT + 1] = {0};
    const int64_t size = offset ? tl_tiff_number(&l->tiff, offset, 4) : 0;
    return size && size <= LONGEST_TEXT && tl_tiff_read(&l->tiff, offset + 4, size, text) && *text
               ? tl_arena_copy(l->arena, text)
               : NULL;
}

/* Gives the unit of length, or NULL. */
static const char *read_settings(tl_tiff_loader *l, tl_tiff_stack *stack)
{
    const tl_tiff_tag tag = tl_tiff_find_tag(&l->tiff, l->first, UIC1_TAG);
    int64_t values[SETTINGS_READ] = {0};
    for (int64_t i = 0; tag.type == TIFF_LONG && tag.count > 1 && i < tag.count; i++) {
        const int64_t id = tl_tiff_number(&l->tiff, tag.offset + 8 * i, 4);
        if (id < SETTINGS_READ) values[id] = tl_tiff_number(&l->tiff, tag.offset + 8 * i + 4, 4);
    }
    const char *name = text_at(l, values[IMAGE_NAME]), *unit = text_at(l, values[STEP_UNIT]);
    if (name) stack->name = tl_json_str(tl_attribute_text(l->arena, name, strlen(name)));
    if (!values[IS_CALIBRATED]) return NULL;
    stack->x.unit = tl_tiff_unit(l->arena, fraction_at(&l->tiff, values[X_STEP]), unit);
    stack->y.unit = tl_tiff_unit(l->arena, fraction_at(&l->tiff, values[Y_STEP]), unit);
    return unit;
}

/* Planes that each have another wavelength are channels, and are named after it. */
static bool read_wavelengths(tl_tiff_loader *l, int64_t planes, tl_tiff_stack *stack)
{
    const tl_tiff_tag tag = tl_tiff_find_tag(&l->tiff, l->first, UIC3_TAG);
    if (tag.count != planes) return false;
    tl_image_channel *channels = tl_arena_zeroed(l->arena, (size_t)planes * sizeof *channels);
    for (int64_t i = 0; channels && i < planes; i++) {
        const double length = tl_tiff_value(&l->tiff, tag, i);
        char text[32];
        if (!(length > 0) || (i && length == tl_tiff_value(&l->tiff, tag, i - 1))) return false;
        tl_format_rounded(length, text);
        channels[i].name = tl_arena_printf(l->arena, "%s nm", text);
    }
    stack->channels = channels;
    stack->channel_count = channels ? (size_t)planes : 0;
    return true;
}

/* The planes are z if they lie apart, and otherwise times if they were made one after another. */
static tl_tiff_axis read_axis(tl_tiff_loader *l, int64_t planes, const char *unit,
                              tl_tiff_stack *stack)
{
    const int64_t first = tl_tiff_find_tag(&l->tiff, l->first, UIC2_TAG).offset;
    double distance = 0, start = 0, time = 0;
    bool lie_apart = true, take_time = true;
    for (int64_t i = 0; i < planes; i++) {
        const int64_t at = first + i * PLANE_RECORD_BYTES;
        const double divisor = (double)tl_tiff_number(&l->tiff, at + 4, 4), before = time;
        /* A stage that moves down gives a negative distance. */
        const double step =
            divisor > 0 ? fabs((int32_t)tl_tiff_number(&l->tiff, at, 4) / divisor) : 0;
        time = (double)tl_tiff_number(&l->tiff, at + 8, 4) * MILLISECONDS_A_DAY +
               (double)tl_tiff_number(&l->tiff, at + 12, 4);
        if (!i) start = time;
        distance += (step - distance) / (double)(i + 1);
        lie_apart &= step > 0;
        take_time &= !i || time > before;
    }
    tl_tiff_axis axis = {.label = "plane", .extent = planes};
    if (planes > 1 && lie_apart) {
        axis.label = "z";
        axis.unit = tl_tiff_unit(l->arena, distance, unit);
    } else if (read_wavelengths(l, planes, stack)) {
        axis.label = "c";
    } else if (planes > 1 && take_time) {
        axis.label = "t";
        axis.unit = tl_tiff_unit(l->arena, (time - start) / 1000 / (double)(planes - 1), "s");
    }
    return axis;
}

static tl_code read_planes(tl_tiff_loader *l, tl_tiff_stack *stack, tl_error *err)
{
    tl_tiff_array *a = stack->array;
    tl_tiff_page first;
    int64_t length;
    if (!(a->count = tl_stk_planes(l))) return tl_undecodable(err, "It has no tags of MetaMorph");
    TL_TRY(tl_tiff_load_page(l, l->first, &first, err));
    TL_TRY(tl_stk_measure(l, &first, &length, err));
    TL_TRY(tl_tiff_load_run(l->arena, first, length, a, err));
    stack->axes[stack->axis_count++] = read_axis(l, a->count, read_settings(l, stack), stack);
    return tl_tiff_check(&l->tiff, true);
}

static tl_code read_stack(const tl_tiff_source *source, tl_tiff_stack *stack, tl_error *err)
{
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, &source->description->arena, source->file, NULL, err);
    if (!rc) rc = read_planes(&l, stack, err);
    tl_tiff_loader_end(&l);
    return rc;
}

static const tl_tiff_dialect dialect = {TL_TIFF_DIALECT("MetaMorph stack"), .matches = matches,
                                        .read = read_stack};

const tl_format tl_stk_format = {TL_TIFF_DIALECT_FORMAT("stk", dialect),
                                 .recognizes = tl_tiff_needs_directory};
