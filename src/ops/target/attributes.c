/* Carries units and attributes over to a format that may not hold them all. */
#include "array/image/image.h"
#include "ops/target/target.h"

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
