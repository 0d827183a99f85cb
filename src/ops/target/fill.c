/* Carries the fill value and the markers of missing values over to another type or format. */
#include <math.h>

#include "array/cf/packing.h"
#include "dtype/scalar.h"
#include "ops/target/target.h"

typedef struct carrying {
    tl_arena *arena;
    const tl_format_jobs *jobs; /* Of the target. */
    const tl_original *source;
    const tl_dtype *old_type;
    tl_schema *schema;
    tl_json *attributes, *warnings;
    tl_missing *missing; /* NULL if the type stays. */
} carrying;

static const tl_json *spell_float(tl_arena *arena, const tl_dtype *dtype, const char *element)
{
    return tl_bytes_to_base64(arena, &(double){tl_float_load(dtype, element)}, 8);
}

/* For TL_MARKED_IN_BASE64. A complex number is two floats. NULL for a type whose marker xarray
 * cannot read. */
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
    return dtype->kind < TL_KIND_FLOAT ? tl_scalar_spell(c->arena, dtype, element, TL_SPELL_BASE64)
                                       : NULL;
}

static bool is_zero(tl_arena *arena, const tl_dtype *dtype, const char *element)
{
    char *zero;
    return !tl_scalar_create(arena, dtype, tl_json_int(arena, 0), TL_SPELL_PLAIN, &zero, NULL) &&
           tl_scalar_equal(dtype, zero, element);
}

/* NaN, or the "not a time" of time types. Such a value is missing without any marker. */
static bool is_nan(const tl_dtype *dtype, const char *element)
{
    const tl_dtype *part = tl_dtype_part(dtype);
    if (part->kind == TL_KIND_TIME) return memcmp(element, &(int64_t){INT64_MIN}, 8) == 0;
    return part->kind == TL_KIND_FLOAT && isnan(tl_float_load(part, element));
}

static const char *convert_marker(const carrying *c, const char *old)
{
    return old && c->missing ? tl_missing_add_marker(c->missing, old) : old;
}

static const tl_json *spell_number(const carrying *c, const char *element)
{
    const tl_dtype *dtype = c->schema->dtype;
    return dtype->kind == TL_KIND_FLOAT ? tl_json_double(c->arena, tl_float_load(dtype, element))
                                        : tl_scalar_spell(c->arena, dtype, element, TL_SPELL_PLAIN);
}

static void set_attribute(const carrying *c, const char *name, const tl_json *value)
{
    if (!value) tl_warn(c->arena, c->warnings, "\"%s\" does not fit the new type", name);
    tl_json_set(c->arena, c->attributes, name, value);
    for (const tl_convention *const *k = tl_conventions; *k; k++)
        if ((*k)->retype)
            (*k)->retype(c->arena, c->attributes, name, value ? c->schema->dtype : NULL);
}

typedef enum role { MARKER, LOWER_BOUND, UPPER_BOUND, BOTH_BOUNDS } role;

/* Converts an attribute that is one value of the array's type, or a list of them. One that is of
 * another type matches no element, and stays as it is. */
static void convert_attribute(const carrying *c, const char *name, role kind)
{
    const tl_json *old = tl_json_get(c->attributes, name);
    const bool is_list = tl_json_is(old, TL_JSON_ARRAY);
    const size_t count = is_list ? old->length : tl_json_given(old);
    tl_json *list = tl_json_array(c->arena);
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        const tl_json *value = is_list ? tl_json_at(old, i) : old;
        char *element;
        if ((kind != MARKER && tl_cf_bound_is_unpacked(c->old_type, c->attributes, value)) ||
            tl_scalar_create(c->arena, c->old_type, value, TL_SPELL_PLAIN, &element, NULL)) {
            tl_json_push(c->arena, list, value);
            continue;
        }
        const bool is_upper = kind == BOTH_BOUNDS ? i > 0 : kind == UPPER_BOUND;
        const char *new = kind == MARKER ? tl_missing_add_marker(c->missing, element)
                                         : tl_missing_add_bound(c->missing, element, is_upper);
        if (new) tl_json_push(c->arena, list, spell_number(c, new));
        any = true;
    }
    if (any) set_attribute(c, name, is_list && tl_json_count(list) ? list : tl_json_at(list, 0));
}

static tl_code convert_attributes(const carrying *c, tl_error *err)
{
    const char *is_unsigned = tl_json_get_str(c->attributes, "_Unsigned");
    if ((c->old_type->kind == TL_KIND_INT && tl_streq(is_unsigned, "true")) ||
        (c->old_type->kind == TL_KIND_UINT && tl_streq(is_unsigned, "false")))
        return tl_invalid(err,
                          "The attribute \"_Unsigned\" gives the bits of %s another meaning, which "
                          "%s would not keep",
                          c->old_type->name, c->schema->dtype->name);
    convert_attribute(c, "missing_value", MARKER);
    convert_attribute(c, "valid_range", BOTH_BOUNDS);
    convert_attribute(c, "valid_min", LOWER_BOUND);
    convert_attribute(c, "valid_max", UPPER_BOUND);
    return TL_OK;
}

static const tl_json *spell_for_target(const carrying *c, const char *marker)
{
    if (c->jobs->marking == TL_MARKED_IN_BASE64) return spell_marker(c, marker);
    return tl_scalar_spell(c->arena, c->schema->dtype, marker, TL_SPELL_PLAIN);
}

/* Moves the marker between the attribute "_FillValue" and the fill value, as the formats need. */
static void carry_marker(const carrying *c, const char *attribute, const char **fill)
{
    const bool to_fill = c->jobs->marking == TL_MARKED_BY_FILL,
               stays = tl_original_jobs(c->source) == c->jobs,
               fill_marks = *fill && tl_original_fill_is_marker(c->source);
    const char *marker = convert_marker(c, attribute);
    if (attribute && (c->missing || !stays || c->source->stored->fill_is_marker))
        set_attribute(c, "_FillValue", marker ? spell_for_target(c, marker) : NULL);
    if (fill_marks && !to_fill && !stays) {
        const tl_json *spelled = spell_for_target(c, *fill);
        tl_json_set(c->arena, c->attributes, "_FillValue", spelled);
        if (!spelled && !is_nan(c->schema->dtype, *fill))
            tl_warn(c->arena, c->warnings,
                    "To xarray, the fill value no longer marks missing values");
    }
    if (stays || !to_fill || (!marker && (fill_marks || !c->source->is_variable))) return;
    if (marker) tl_json_set(c->arena, c->attributes, "_FillValue", NULL);
    if (*fill && !marker && is_nan(c->schema->dtype, *fill)) return;
    const bool is_chosen = !(c->source->stored && c->source->stored->has_netcdf_fill);
    if (*fill && is_chosen && !is_zero(c->arena, c->schema->dtype, *fill) &&
        !is_nan(c->schema->dtype, *fill) &&
        !(marker && tl_scalar_equal(c->schema->dtype, marker, *fill)))
        tl_warn(c->arena, c->warnings,
                "The fill value is lost, because in %s it would mark missing values",
                c->jobs->title);
    *fill = marker;
}

/* Leaves `*out` NULL if the source has none. */
static tl_code read_fill(const carrying *c, const tl_json **spelled, char **out, tl_error *err)
{
    const tl_description *stored = c->source->stored;
    *spelled = c->schema->fill;
    *out = NULL;
    if (stored && stored->format->fills_with_zero) *spelled = tl_json_int(c->arena, 0);
    if (stored && stored->fill_is_marker && !*spelled)
        *spelled = tl_scalar_spell(c->arena, c->old_type, stored->codec->fill, TL_SPELL_PLAIN);
    if (c->old_type->kind == TL_KIND_JSON || c->schema->dtype->kind == TL_KIND_JSON)
        *spelled = NULL;
    if (*spelled && tl_schema_fill_create(c->arena, *spelled, c->old_type, out, NULL)) *out = NULL;
    return tl_arena_check(c->arena, TL_OK, err);
}

tl_code tl_target_carry_fill(const tl_design *g, const tl_format_jobs *jobs, bool lossy,
                             tl_error *err)
{
    tl_arena *arena = g->arena;
    tl_schema *schema = g->schema;
    carrying c = {.arena = arena,
                  .jobs = jobs,
                  .source = &g->target->source,
                  .old_type = g->target->source.array->driver->dtype,
                  .schema = schema,
                  .attributes = g->target->attributes,
                  .warnings = g->target->warnings};
    const tl_json *spelled;
    char *old, *exact;
    TL_TRY(read_fill(&c, &spelled, &old, err));
    const char *attribute =
                   tl_cf_marker(arena, c.old_type, tl_json_get(c.attributes, "_FillValue")),
               *fill = old;
    /* netCDF-C spells the marker of text as text, and repeats it as the fill value. */
    if (tl_original_jobs(c.source)->marking == TL_MARKED_BY_FILL &&
        c.old_type->kind > TL_KIND_COMPLEX)
        attribute = NULL;
    const bool marks = old && (tl_original_fill_is_marker(c.source) ||
                               (attribute && tl_scalar_equal(c.old_type, attribute, old)));
    if (schema->dtype != c.old_type) {
        c.missing = tl_missing_create(arena, schema->dtype, c.old_type, marks ? NULL : old, lossy);
        if (!c.missing) return tl_no_memory(err);
        TL_TRY(convert_attributes(&c, err));
        TL_TRY(tl_scalar_create(arena, schema->dtype, NULL, TL_SPELL_PLAIN, &exact, err));
        fill = marks ? convert_marker(&c, old)
               : old && tl_convert_exactly(schema->dtype, exact, c.old_type, old) ? exact
                                                                                  : NULL;
    }
    if (spelled &&
        (!fill || (jobs->format->fills_with_zero && !is_zero(arena, schema->dtype, fill))))
        tl_warn(arena, c.warnings, "The fill value %s is lost, so absent chunks are written out",
                tl_json_show(spelled).text);
    carry_marker(&c, attribute, &fill);
    schema->fill = fill && !jobs->format->fills_with_zero
                       ? tl_scalar_spell(arena, schema->dtype, fill, TL_SPELL_PLAIN)
                       : NULL;
    g->target->missing = c.missing && tl_missing_is_at_risk(c.missing) ? c.missing : NULL;
    return TL_OK;
}

bool tl_original_marks_by_fill(tl_arena *arena, const tl_original *o)
{
    if (!tl_original_fill_is_marker(o) || o->stored->keep_fill) return false;
    const tl_codec *codec = o->stored->codec;
    return !is_nan(codec->dtype, codec->fill) &&
           (o->stored->fill_is_marker || tl_cf_is_packed(o->attributes) ||
            !is_zero(arena, codec->dtype, codec->fill));
}

bool tl_original_has_markers(tl_arena *arena, const tl_original *o)
{
    const tl_dtype *dtype = o->array->driver->dtype;
    for (const char *const *key = TL_NAMES(TL_CF_MARKER_NAMES, TL_CF_RANGE_NAMES); *key; key++) {
        const tl_json *value = tl_json_get(o->attributes, *key);
        const char *element = tl_cf_marker(arena, dtype, value);
        if (element ? !is_nan(dtype, element) : tl_json_count(value) > 0) return true;
    }
    return false;
}

tl_json *tl_value_attributes(tl_arena *arena, const tl_json *attributes)
{
    tl_json *kept = tl_json_object(arena);
    for (const char *const *key =
             TL_NAMES(TL_CF_MARKER_NAMES, TL_CF_RANGE_NAMES, TL_CF_PACKING_NAMES);
         *key; key++)
        tl_json_set(arena, kept, *key, tl_json_get(attributes, *key));
    return kept;
}
