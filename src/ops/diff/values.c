/* Compares the plain values of two checkpoints. */
#include <math.h>

#include "ops/diff/diff.h"

static const tl_json *value_of(tl_arena *arena, const tl_json *node)
{
    const char *special = tl_json_get_str(node, "float");
    return special ? tl_json_double(arena, tl_parse_double(special, NULL))
                   : tl_json_get(node, "value");
}

static bool is_integer(const tl_json *value)
{
    return tl_json_is(value, TL_JSON_NUMBER) && !strpbrk(value->text, ".eEIN");
}

static bool are_equal(const tl_json *a, const tl_json *b, const tl_diff_options *options)
{
    double x, y;
    if (!tl_json_to_double(a, &x) || !tl_json_to_double(b, &y)) return tl_json_equal(a, b);
    if (!isfinite(x) || !isfinite(y)) return x == y || (isnan(x) && isnan(y));
    if (options->atol > 0 || options->rtol > 0)
        return fabs(x - y) <= options->atol + options->rtol * fabs(y);
    /* The state of a random generator has integers of over 64 bits. */
    return is_integer(a) && is_integer(b) ? tl_streq(a->text, b->text) : tl_json_equal(a, b);
}

void tl_diff_values(tl_arena *arena, const tl_json *const values[static 2],
                    const tl_diff_options *options, tl_json *const only_in[static 2],
                    tl_json *different)
{
    for (int side = 0; side < 2; side++) {
        tl_json_index others = {.of = values[!side]};
        for (size_t i = 0; i < tl_json_count(values[side]); i++) {
            const tl_json_item own = values[side]->items[i];
            const tl_json *other = tl_json_lookup(&others, own.key);
            if (!other) tl_json_push(arena, only_in[side], own.key);
            if (!other || side) continue;
            const tl_json *a = value_of(arena, own.value), *b = value_of(arena, other);
            if (are_equal(a, b, options)) continue;
            tl_json *entry = tl_json_object(arena);
            tl_json_set(arena, entry, "name", own.key);
            tl_json_set(arena, entry, "a", a);
            tl_json_set(arena, entry, "b", b);
            tl_json_push(arena, different, entry);
        }
        tl_json_index_clear(&others);
    }
}
