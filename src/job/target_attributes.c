/* Carries fill values, names, units and attributes over to a format that may keep them elsewhere.
 */
#include "base/scalar.h"
#include "format/formats.h"
#include "job/target.h"

typedef struct carrying {
    tl_arena *arena;
    const tl_format *format;
    const tl_original *source;
    const tl_dtype *old_type;
    tl_schema *schema;
    tl_json *attributes, *warnings;
} carrying;

double tl_nanometres(const char *base)
{
    const struct {
        const char *const *names;
        double size;
    } lengths[] = {
        {TL_NAMES("pm", "picometer", "picometre"), 1e-3},
        {TL_NAMES("angstrom", "\xc3\x85"), 0.1},
        {TL_NAMES("nm", "nanometer", "nanometre"), 1},
        {TL_NAMES("um", "\xc2\xb5m", "\xce\xbcm", "micron", "micrometer", "micrometre"), 1e3},
        {TL_NAMES("mm", "millimeter", "millimetre"), 1e6},
        {TL_NAMES("cm", "centimeter", "centimetre"), 1e7},
        {TL_NAMES("m", "meter", "metre"), 1e9},
    };
    for (size_t i = 0; i < TL_COUNT(lengths); i++)
        if (tl_name_index(lengths[i].names, base) >= 0) return lengths[i].size;
    return 0;
}

/* An element of the old type as one of the new, or NULL. */
static tl_code convert(const carrying *c, const char *old, const char **out, tl_error *err)
{
    char *element;
    const tl_dtype *dtype = c->schema->dtype;
    *out = old;
    if (dtype == c->old_type) return TL_OK;
    TL_TRY(tl_scalar_create(c->arena, dtype, NULL, TL_SPELL_PLAIN, &element, err));
    *out = tl_convert_exactly(dtype, element, c->old_type, old) ? element : NULL;
    return TL_OK;
}

static const tl_json *spell_float(tl_arena *arena, const tl_dtype *dtype, const char *element)
{
    return tl_bytes_to_base64(arena, &(double){tl_float_load(dtype, element)}, 8);
}

/* xarray's "_FillValue" in Zarr v3 has a float as the base64 of a double, and a complex number as
 * two of those. NULL for a type whose marker xarray cannot read. */
static const tl_json *spell_marker(const carrying *c, const char *element)
{
    const tl_dtype *dtype = c->schema->dtype, *part = tl_dtype_part(dtype);
    if (dtype->kind == TL_KIND_FLOAT) return spell_float(c->arena, dtype, element);
    if (dtype->kind == TL_KIND_COMPLEX) {
        tl_json *pair = tl_json_array(c->arena);
        tl_json_push(c->arena, pair, spell_float(c->arena, part, element));
        tl_json_push(c->arena, pair, spell_float(c->arena, part, element + part->size));
        return pair;
    }
    return dtype->kind < TL_KIND_FLOAT || dtype->letter == 'S'
               ? tl_scalar_spell(c->arena, dtype, element, TL_SPELL_ZARR)
               : NULL;
}

static bool read_float(const tl_json *text, double *out)
{
    return tl_json_str(text) && tl_base64_decode(text->text, out, sizeof *out);
}

static const char *read_marker(const carrying *c, const tl_json *marker)
{
    char *element;
    double real, imaginary;
    const tl_dtype *part = tl_dtype_part(c->old_type);
    const bool paired = c->old_type->kind == TL_KIND_COMPLEX && tl_json_is(marker, TL_JSON_ARRAY) &&
                        read_float(tl_json_at(marker, 0), &real) &&
                        read_float(tl_json_at(marker, 1), &imaginary),
               coded = paired || (c->old_type->kind == TL_KIND_FLOAT && read_float(marker, &real));
    if (!tl_json_given(marker) || tl_scalar_create(c->arena, c->old_type, coded ? NULL : marker,
                                                   TL_SPELL_ZARR, &element, NULL))
        return NULL;
    if (coded) tl_float_store(part, real, element);
    if (paired) tl_float_store(part, imaginary, element + part->size);
    return element;
}

static bool is_zero(const carrying *c, const char *element)
{
    char *zero;
    return !tl_scalar_create(c->arena, c->schema->dtype, tl_json_int(c->arena, 0), TL_SPELL_PLAIN,
                             &zero, NULL) &&
           tl_scalar_equal(c->schema->dtype, zero, element);
}

/* Or not a time. Such a value is missing without any marker. */
static bool is_nan(const carrying *c, const char *element)
{
    const tl_dtype *part = tl_dtype_part(c->schema->dtype);
    if (part->kind == TL_KIND_TIME) return memcmp(element, &(int64_t){INT64_MIN}, 8) == 0;
    return part->kind == TL_KIND_FLOAT && __builtin_isnan(tl_float_load(part, element));
}

/* To xarray, the fill value of Zarr v2 marks missing values. Elsewhere an attribute does. */
static tl_code carry_marker(const carrying *c, const char **fill, tl_error *err)
{
    const bool from_v2 = c->source->stored && c->source->stored->format == &tl_zarr2,
               to_v2 = c->format == &tl_zarr2;
    const char *marker = from_v2 ? NULL : read_marker(c, tl_json_get(c->attributes, "_FillValue"));
    if (from_v2 && !to_v2 && *fill && c->source->is_variable) {
        const tl_json *spelled = spell_marker(c, *fill);
        if (spelled) tl_json_set(c->arena, c->attributes, "_FillValue", spelled);
        if (!spelled && !is_nan(c, *fill))
            tl_warn(c->arena, c->warnings,
                    "To xarray, the fill value no longer marks missing values");
    }
    if (marker && (to_v2 || c->schema->dtype != c->old_type)) {
        TL_TRY(convert(c, marker, &marker, err));
        if (!marker) tl_warn(c->arena, c->warnings, "\"_FillValue\" does not fit the new type");
        tl_json_set(c->arena, c->attributes, "_FillValue",
                    marker && !to_v2 ? spell_marker(c, marker) : NULL);
    }
    if (from_v2 || !to_v2 || (!marker && !c->source->is_variable)) return TL_OK;
    if (*fill && !marker && is_nan(c, *fill)) return TL_OK;
    if (*fill && !is_zero(c, *fill) && !is_nan(c, *fill) &&
        !(marker && tl_scalar_equal(c->schema->dtype, marker, *fill)))
        tl_warn(c->arena, c->warnings,
                "The fill value is lost, because in Zarr v2 it would mark missing values");
    *fill = marker;
    return TL_OK;
}

static tl_code carry_fill(const carrying *c, tl_error *err)
{
    const tl_json *old = c->schema->fill;
    const char *fill = NULL;
    char *element;
    if (c->source->stored && c->source->stored->format->fills_with_zero)
        old = tl_json_int(c->arena, 0);
    if (c->old_type->kind == TL_KIND_JSON || c->schema->dtype->kind == TL_KIND_JSON) old = NULL;
    if (old && !tl_schema_fill_create(c->arena, old, c->old_type, &element, NULL))
        TL_TRY(convert(c, element, &fill, err));
    if (old && (!fill || (c->format->fills_with_zero && !is_zero(c, fill))))
        tl_warn(c->arena, c->warnings,
                "The fill value %s is lost, so absent chunks are written out",
                tl_json_show(old).text);
    TL_TRY(carry_marker(c, &fill, err));
    c->schema->fill = fill && !c->format->fills_with_zero
                          ? tl_scalar_spell(c->arena, c->schema->dtype, fill, TL_SPELL_PLAIN)
                          : NULL;
    return TL_OK;
}

static void carry_units(const carrying *c)
{
    tl_schema *schema = c->schema;
    tl_json *list = tl_json_array(c->arena);
    const double only = tl_nanometres(c->format->only_unit);
    bool any = false;
    schema->has_units = false;
    for (int d = 0; d < schema->rank; d++) {
        tl_unit unit = c->source->units[d];
        any |= unit.base != NULL;
        tl_json_push(c->arena, list,
                     unit.base ? tl_json_string(c->arena, tl_unit_text(c->arena, unit))
                               : &tl_json_null);
        if (unit.base && only > 0) {
            const double factor = d < schema->rank - 1 ? tl_nanometres(unit.base) / only : 0;
            if (factor <= 0 && (*unit.base || unit.multiplier != 1))
                tl_warn(c->arena, c->warnings, "The unit \"%s\" is lost: a volume has only lengths",
                        tl_unit_text(c->arena, unit));
            unit = (tl_unit){unit.multiplier * factor, factor > 0 ? c->format->only_unit : NULL};
        }
        schema->units[d] = unit.base && c->format != &tl_zarr2 ? unit : (tl_unit){0};
        schema->has_units |= schema->units[d].base != NULL;
    }
    if (any && c->format == &tl_zarr2 && !tl_json_get(c->attributes, "dimension_units"))
        tl_json_set(c->arena, c->attributes, "dimension_units", list);
}

static void carry_names(const carrying *c)
{
    const tl_json *names = c->source->names;
    tl_json *labels = tl_json_array(c->arena);
    for (int d = 0; d < c->schema->rank; d++)
        if (*c->schema->domain[d].label)
            tl_json_push(c->arena, labels, tl_json_string(c->arena, c->schema->domain[d].label));
    const size_t count = tl_json_count(labels);
    if (count == (size_t)c->schema->rank && (count || c->source->is_variable)) names = labels;
    if (c->format == &tl_zarr2 && names)
        tl_json_set(c->arena, c->attributes, "_ARRAY_DIMENSIONS", names);
    else if (c->format == &tl_zarr2 ? count
                                    : c->format != &tl_zarr3 && !count && tl_json_count(names))
        tl_warn(c->arena, c->warnings, "The names of the dimensions are lost");
}

void tl_warn_of_attributes(tl_arena *arena, const tl_format *format, const tl_json *attributes,
                           tl_json *warnings)
{
    enum { MOST_NAMED = 8 };
    tl_builder names = {0};
    int count = 0;
    for (size_t i = 0; i < tl_json_count(attributes); i++) {
        const char *key = tl_json_key(attributes, i);
        if (format->reserved ? tl_name_index(format->reserved, key) < 0
                             : format->group_metadata != NULL)
            continue;
        if (count++ < MOST_NAMED) tl_builder_printf(&names, "%s\"%s\"", count > 1 ? ", " : "", key);
    }
    if (count)
        tl_warn(arena, warnings, "The \"%s\" driver has no place for the attribute%s %s%s",
                format->name, count > 1 ? "s" : "", tl_builder_keep(&names, arena),
                count > MOST_NAMED ? " and more" : "");
}

tl_code tl_target_carry_over(tl_arena *arena, const tl_format *format, tl_schema *schema,
                             tl_target *target, tl_error *err)
{
    const carrying c = {arena,           format,
                        &target->source, target->source.array->driver->dtype,
                        schema,          tl_json_edit(arena, target->source.attributes),
                        target->warnings};
    target->attributes = c.attributes;
    TL_TRY(carry_fill(&c, err));
    carry_units(&c);
    carry_names(&c);
    if (format->only_unit && schema->has_units)
        tl_json_set(arena, c.attributes, "dimension_units", NULL);
    tl_warn_of_attributes(arena, format, c.attributes, c.warnings);
    return tl_arena_check(arena, TL_OK, err);
}
