/* Reads the attributes that say how numbers are packed and which are missing, and applies them. */
#include "array/cf/packing.h"

#include <math.h>

#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "platform/checked.h"

static bool read_base64(const tl_json *text, double *out)
{
    return tl_json_str(text) && tl_base64_decode(text->text, out, sizeof *out);
}

const char *tl_cf_marker(tl_arena *arena, const tl_dtype *dtype, const tl_json *attribute)
{
    char *element;
    double real, imaginary;
    const tl_dtype *part = tl_dtype_part(dtype);
    const bool paired = dtype->kind == TL_KIND_COMPLEX && tl_json_is(attribute, TL_JSON_ARRAY) &&
                        read_base64(tl_json_at(attribute, 0), &real) &&
                        read_base64(tl_json_at(attribute, 1), &imaginary),
               coded = paired || (dtype->kind == TL_KIND_FLOAT && read_base64(attribute, &real));
    if (!tl_json_given(attribute) ||
        tl_scalar_create(arena, dtype, coded ? NULL : attribute, TL_SPELL_BASE64, &element, NULL))
        return NULL;
    if (coded) tl_float_store(part, real, element);
    if (paired) tl_float_store(part, imaginary, element + part->size);
    return element;
}

const char *tl_cf_default_fill(tl_arena *arena, const tl_dtype *dtype)
{
    static const char defaults[] =
        "{\"int8\":-127,\"uint8\":255,\"int16\":-32767,\"uint16\":65535,\"int32\":-2147483647,"
        "\"uint32\":4294967295,\"int64\":-9223372036854775806,\"uint64\":18446744073709551614,"
        "\"float32\":9.969209968386869e36,\"float64\":9.969209968386869e36}";
    return tl_cf_marker(arena, dtype, tl_json_get(tl_json_literal(arena, defaults), dtype->name));
}

bool tl_cf_is_packed(const tl_json *attributes)
{
    return tl_json_get(attributes, "scale_factor") || tl_json_get(attributes, "add_offset");
}

bool tl_cf_bound_is_unpacked(const tl_dtype *dtype, const tl_json *attributes, const tl_json *bound)
{
    return dtype->kind != TL_KIND_FLOAT && tl_json_is(bound, TL_JSON_NUMBER) &&
           strpbrk(bound->text, ".e") && tl_cf_is_packed(attributes);
}

static void widen(const tl_dtype *dtype, const char *elements, int64_t count, double *out)
{
    tl_conversion conversion;
    tl_walk walk = {0};
    tl_conversion_init(&conversion, tl_dtype_find("float64"), dtype, NULL);
    tl_walk_add(&walk, (tl_line){.count = count, .to = sizeof *out, .from = dtype->size});
    tl_walk_run(&walk, (char *)out, elements, &conversion.op);
}

static double value_of(const tl_dtype *dtype, const char *element)
{
    double value;
    widen(dtype, element, 1, &value);
    return value;
}

/* An attribute is one value or a list of them. */
static size_t count_values(const tl_json *attribute)
{
    return tl_json_is(attribute, TL_JSON_ARRAY) ? attribute->length : tl_json_given(attribute);
}

static const tl_json *value_at(const tl_json *attribute, size_t index)
{
    return tl_json_is(attribute, TL_JSON_ARRAY) ? tl_json_at(attribute, index) : attribute;
}

static const tl_dtype *with_stated_sign(tl_arena *arena, const tl_dtype *dtype,
                                        const tl_json *attributes)
{
    const char *stated = tl_json_get_str(attributes, "_Unsigned");
    const tl_dtype *other = NULL;
    if (dtype->kind == TL_KIND_INT && tl_streq(stated, "true"))
        other = tl_dtype_find(tl_arena_printf(arena, "u%s", dtype->name));
    if (dtype->kind == TL_KIND_UINT && tl_streq(stated, "false"))
        other = tl_dtype_find(dtype->name + 1);
    return other ? other : dtype;
}

/* With "_Unsigned", files spell an element with either sign. */
static const char *read_element(tl_arena *arena, const tl_cf_packing *p, const tl_dtype *stored,
                                const tl_json *value)
{
    const char *element = tl_cf_marker(arena, stored, value);
    return element ? element : tl_cf_marker(arena, p->dtype, value);
}

static void add_marker(tl_cf_packing *p, char *markers, const char *element)
{
    const size_t size = (size_t)p->dtype->size;
    if (!element || isnan(value_of(p->dtype, element))) return;
    for (size_t i = 0; i < p->marker_count; i++)
        if (memcmp(markers + i * size, element, size) == 0) return;
    memcpy(markers + p->marker_count++ * size, element, size);
}

static tl_code read_markers(tl_arena *arena, const tl_dtype *stored, const tl_json *attributes,
                            const char *fill, tl_cf_packing *p, tl_error *err)
{
    enum { MOST_MARKERS = 256 };
    size_t most = 1;
    for (const char *const *name = TL_NAMES(TL_CF_MARKER_NAMES); *name; name++)
        most += count_values(tl_json_get(attributes, *name));
    if (most > MOST_MARKERS)
        return tl_fail(err, TL_FAILED_PRECONDITION, "More than %d values are marked as missing",
                       MOST_MARKERS - 1);
    char *markers = tl_arena_array(arena, most, (size_t)stored->size);
    if (!(p->markers = markers)) return tl_no_memory(err);
    add_marker(p, markers, fill);
    for (const char *const *name = TL_NAMES(TL_CF_MARKER_NAMES); *name; name++) {
        const tl_json *values = tl_json_get(attributes, *name);
        for (size_t i = 0; i < count_values(values); i++)
            add_marker(p, markers, read_element(arena, p, stored, value_at(values, i)));
    }
    return TL_OK;
}

static tl_code read_factor(const tl_json *attributes, const char *name, double *out, tl_error *err)
{
    const tl_json *value = tl_json_get(attributes, name);
    if (!tl_json_given(value) ||
        (count_values(value) == 1 && tl_json_to_double(value_at(value, 0), out)))
        return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION, "The attribute \"%s\" is %s, which is no number",
                   name, tl_json_show(value).text);
}

static void read_bound(tl_arena *arena, const tl_dtype *stored, const tl_json *attributes,
                       bool is_upper, tl_cf_packing *p)
{
    const tl_json *both = tl_json_get(attributes, "valid_range");
    const tl_json *bound =
        count_values(both) == 2
            ? tl_json_at(both, is_upper)
            : value_at(tl_json_get(attributes, is_upper ? "valid_max" : "valid_min"), 0);
    if (tl_cf_bound_is_unpacked(stored, attributes, bound)) {
        tl_json_to_double(bound, &p->range[is_upper]);
        return;
    }
    const char *element = read_element(arena, p, stored, bound);
    if (element)
        p->stored_range[is_upper] = value_of(p->dtype, element);
    else
        tl_json_to_double(bound, &p->stored_range[is_upper]);
}

tl_code tl_cf_packing_read(tl_arena *arena, const tl_dtype *dtype, const tl_json *attributes,
                           const char *fill, tl_cf_packing *out, tl_error *err)
{
    *out = (tl_cf_packing){.dtype = with_stated_sign(arena, dtype, attributes),
                           .is_packed = tl_cf_is_packed(attributes),
                           .scale = 1,
                           .stored_range = {-INFINITY, INFINITY},
                           .range = {-INFINITY, INFINITY}};
    TL_TRY(read_factor(attributes, "scale_factor", &out->scale, err));
    TL_TRY(read_factor(attributes, "add_offset", &out->offset, err));
    read_bound(arena, dtype, attributes, false, out);
    read_bound(arena, dtype, attributes, true, out);
    return tl_arena_check(arena, read_markers(arena, dtype, attributes, fill, out, err), err);
}

static bool is_bounded(const double *range)
{
    return range[0] > -INFINITY || range[1] < INFINITY;
}

bool tl_cf_is_plain(const tl_cf_packing *p, const tl_dtype *stored)
{
    return p->dtype == stored && !p->is_packed && !p->marker_count && !is_bounded(p->stored_range);
}

static void mask_outside(const double *range, int64_t count, double *values)
{
    const double least = range[0], greatest = range[1];
    if (!is_bounded(range)) return;
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] < least || values[i] > greatest ? NAN : values[i];
}

static void mask_marker(const tl_dtype *dtype, const char *marker, const char *elements,
                        int64_t count, double *values)
{
    const double value = value_of(dtype, marker);
    /* Many integers of 64 bits round to one double. */
    if (dtype->kind != TL_KIND_FLOAT && dtype->size == 8) {
        for (int64_t i = 0; i < count; i++)
            if (memcmp(elements + 8 * i, marker, 8) == 0) values[i] = NAN;
        return;
    }
    for (int64_t i = 0; i < count; i++) values[i] = values[i] == value ? NAN : values[i];
}

void tl_cf_unpack(const tl_cf_packing *p, const char *elements, int64_t count, double *out)
{
    enum { RUN = 2048 }; /* Stays in the cache from one pass to the next. */
    const double scale = p->scale, offset = p->offset;
    const int size = p->dtype->size;
    for (int64_t first = 0; first < count; first += RUN) {
        const int64_t length = tl_min(RUN, count - first);
        const char *run = elements + first * size;
        double *values = out + first;
        widen(p->dtype, run, length, values);
        for (size_t k = 0; k < p->marker_count; k++)
            mask_marker(p->dtype, p->markers + k * (size_t)size, run, length, values);
        mask_outside(p->stored_range, length, values);
        if (!p->is_packed) continue;
        /* Two passes round twice, as NumPy does, where one might fuse the operations. */
        for (int64_t i = 0; i < length; i++) values[i] *= scale;
        for (int64_t i = 0; i < length; i++) values[i] += offset;
        mask_outside(p->range, length, values);
    }
}
