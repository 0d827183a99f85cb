/* Gives optimizers their parameters' numbers back. DCP turns every key into a string, and an
 * optimizer passes over state whose key it does not find among its "params". */
#include "formats/dcp/dcp.h"

static const tl_json *entry_named(const tl_json *node, const char *name)
{
    const tl_json *pairs = tl_json_get(node, "dict");
    for (size_t i = 0; i < tl_json_count(pairs); i++)
        if (tl_streq(tl_json_str(tl_json_at(tl_json_at(pairs, i), 0)), name))
            return tl_json_at(tl_json_at(pairs, i), 1);
    return NULL;
}

/* `numbers` leads from the text of each to its value. */
static tl_code find_numbers(tl_arena *arena, const tl_json *groups, tl_table *numbers,
                            tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(groups); i++) {
        const tl_json *ids = tl_json_get(entry_named(tl_json_at(groups, i), "params"), "list");
        for (size_t k = 0; k < tl_json_count(ids); k++) {
            const tl_json *id = tl_json_get(tl_json_at(ids, k), "value");
            if (!tl_json_is(id, TL_JSON_NUMBER) || !tl_json_to_int(id, &(int64_t){0})) continue;
            const char *text = tl_json_spell(arena, id);
            TL_TRY(tl_arena_check(arena, TL_OK, err));
            tl_entry *entry = tl_table_insert(numbers, text, strlen(text));
            if (!entry) return tl_no_memory(err);
            entry->value = (void *)id;
        }
    }
    return TL_OK;
}

static tl_code number_state(tl_arena *arena, const tl_json *node, tl_error *err)
{
    const tl_json *groups = tl_json_get(entry_named(node, "param_groups"), "list"),
                  *pairs = tl_json_get(entry_named(node, "state"), "dict");
    tl_table numbers = {0};
    const tl_code rc = find_numbers(arena, groups, &numbers, err);
    for (size_t i = 0; !rc && i < tl_json_count(pairs); i++) {
        const tl_json **key = &((tl_json *)tl_json_at(pairs, i))->items[0].value;
        const char *text = tl_json_str(*key);
        const tl_entry *number = text ? tl_table_find(&numbers, text, strlen(text)) : NULL;
        if (number) *key = number->value;
    }
    tl_table_clear(&numbers, NULL);
    return rc;
}

tl_code tl_dcp_number_parameters(tl_arena *arena, const tl_json *tree, tl_error *err)
{
    const tl_json *pairs = tl_json_get(tree, "dict"), *items = tl_json_get(tree, "list");
    for (size_t i = 0; i < tl_json_count(pairs); i++)
        TL_TRY(tl_dcp_number_parameters(arena, tl_json_at(tl_json_at(pairs, i), 1), err));
    for (size_t i = 0; i < tl_json_count(items); i++)
        TL_TRY(tl_dcp_number_parameters(arena, tl_json_at(items, i), err));
    return number_state(arena, tree, err);
}
