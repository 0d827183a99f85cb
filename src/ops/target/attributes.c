/* Carries names, units and attributes over to a format that may keep them elsewhere. */
#include "formats/formats.h"
#include "ops/target/target.h"

typedef struct carrying {
    tl_arena *arena;
    const tl_format *format;
    const tl_original *source;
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
                             bool lossy, tl_target *target, tl_error *err)
{
    const carrying c = {.arena = arena,
                        .format = format,
                        .source = &target->source,
                        .schema = schema,
                        .attributes = tl_json_edit(arena, target->source.attributes),
                        .warnings = target->warnings};
    target->attributes = c.attributes;
    TL_TRY(tl_target_carry_fill(arena, format, schema, lossy, c.attributes, target, err));
    carry_units(&c);
    carry_names(&c);
    if (format->only_unit && schema->has_units)
        tl_json_set(arena, c.attributes, "dimension_units", NULL);
    tl_warn_of_attributes(arena, format, c.attributes, c.warnings);
    return tl_arena_check(arena, TL_OK, err);
}
