/* Carries units and attributes over to a format that may not hold them all. */
#include "ops/target/target.h"

/* The first name of each is the standard one. */
static const struct length {
    const char *const *names;
    double nanometres;
} lengths[] = {
    {.names = TL_NAMES("picometer", "picometre", "pm"), .nanometres = 1e-3},
    {.names = TL_NAMES("angstrom", "\xc3\x85"), .nanometres = 0.1},
    {.names = TL_NAMES("nanometer", "nanometre", "nm"), .nanometres = 1},
    {.names = TL_NAMES("micrometer", "micrometre", "micron", "um", "\xc2\xb5m", "\xce\xbcm"),
     .nanometres = 1e3},
    {.names = TL_NAMES("millimeter", "millimetre", "mm"), .nanometres = 1e6},
    {.names = TL_NAMES("centimeter", "centimetre", "cm"), .nanometres = 1e7},
    {.names = TL_NAMES("meter", "metre", "m"), .nanometres = 1e9},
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

const char *tl_length_name(const char *base)
{
    const char *const *names = find_length(base)->names;
    return names ? names[0] : NULL;
}

void tl_target_carry_units(const tl_design *g, const tl_format *format)
{
    tl_schema *schema = g->schema;
    const double only = tl_nanometres(format->only_unit);
    schema->has_units = false;
    for (int d = 0; d < schema->rank; d++) {
        tl_unit unit = g->target->source.units[d];
        if (unit.base && only > 0) {
            const double factor = d < schema->rank - 1 ? tl_nanometres(unit.base) / only : 0;
            if (factor <= 0 && (*unit.base || unit.multiplier != 1))
                tl_warn(g->arena, g->target->warnings,
                        "The unit \"%s\" is lost: a volume has only lengths",
                        tl_unit_text(g->arena, unit));
            unit.multiplier *= factor;
            unit.base = factor > 0 ? format->only_unit : NULL;
        }
        schema->units[d] = unit.base ? unit : (tl_unit){0};
        schema->has_units |= unit.base != NULL;
    }
}

void tl_warn_of_attributes(tl_arena *arena, const tl_format *format, const tl_json *attributes,
                           tl_json *warnings)
{
    enum { MOST_NAMED = 8 };
    tl_builder names = {0};
    int count = 0;
    for (size_t i = 0; i < tl_json_count(attributes); i++) {
        const char *key = tl_json_key(attributes, i);
        if (format->group_key && (!format->reserved || tl_name_index(format->reserved, key) < 0))
            continue;
        if (count++ < MOST_NAMED) tl_builder_printf(&names, "%s\"%s\"", count > 1 ? ", " : "", key);
    }
    if (count)
        tl_warn(arena, warnings, "The \"%s\" driver has no place for the attribute%s %s%s",
                format->name, count > 1 ? "s" : "", tl_builder_keep(&names, arena),
                count > MOST_NAMED ? " and more" : "");
}
