/* Finds the keys of a tree whose saver turned them all into strings. An optimizer passes over state
 * whose key is not among its "params", and a scheduler over milestones that are no numbers. */
#include "formats/tree_nodes.h"
#include "util/table.h"

#define SPELLED "spelled"

const tl_json *tl_tree_spelled_key(tl_arena *arena, const tl_json *text)
{
    return tl_tree_node(arena, SPELLED, text);
}

const tl_json *tl_tree_bare_key(const tl_json *key)
{
    const tl_json *text = tl_json_get(key, SPELLED);
    return tl_json_is(text, TL_JSON_STRING) && key->length == 1 ? text : key;
}

static const tl_json **key_at(const tl_json *pairs, size_t index)
{
    return &((tl_json *)tl_json_at(pairs, index))->items[0].value;
}

static const tl_json *entry_named(const tl_json *node, const char *name)
{
    const tl_json *pairs = tl_json_get(node, "dict");
    for (size_t i = 0; i < tl_json_count(pairs); i++)
        if (tl_streq(tl_json_str(tl_tree_bare_key(*key_at(pairs, i))), name))
            return tl_json_at(tl_json_at(pairs, i), 1);
    return NULL;
}

/* NULL unless Python spells some number that way. */
static const tl_json *number_in(tl_arena *arena, const tl_json *text)
{
    const tl_json *number;
    if (!text->length || strspn(text->text, "0123456789+-.e") < text->length) return NULL;
    const tl_code rc = tl_json_parse(arena, text->text, text->length, &number, NULL);
    arena->failed |= rc == TL_RESOURCE_EXHAUSTED;
    return rc ? NULL : number;
}

static bool may_be_no_string(tl_arena *arena, const tl_json *text)
{
    return number_in(arena, text) ||
           tl_name_index(TL_NAMES("None", "True", "False"), text->text) >= 0 ||
           (tl_starts_with(text->text, "(") && tl_ends_with(text->text, ")"));
}

/* Of a list, or of the dict that a save in parts makes of one. */
static const tl_json *item_at(const tl_json *node, size_t index)
{
    const tl_json *items = tl_json_get(node, "list");
    return items ? tl_json_at(items, index)
                 : tl_json_at(tl_json_at(tl_json_get(node, "dict"), index), 1);
}

/* `ids` leads from the text of each parameter's number or name to that. */
static tl_code find_parameters(const tl_json *groups, tl_table *ids, tl_error *err)
{
    for (size_t i = 0; item_at(groups, i); i++) {
        const tl_json *list = tl_json_get(entry_named(item_at(groups, i), "params"), "list");
        for (size_t k = 0; k < tl_json_count(list); k++) {
            const tl_json *id = tl_json_get(tl_json_at(list, k), "value");
            if (!tl_json_str(id) && !tl_json_to_int(id, &(int64_t){0})) continue;
            tl_entry *entry = tl_table_insert(ids, id->text, id->length);
            if (!entry) return tl_no_memory(err);
            entry->value = (void *)id;
        }
    }
    return TL_OK;
}

static tl_code restore_parameters(const tl_json *node, tl_error *err)
{
    const tl_json *pairs = tl_json_get(entry_named(node, "state"), "dict");
    tl_table ids = {0};
    const tl_code rc = find_parameters(entry_named(node, "param_groups"), &ids, err);
    for (size_t i = 0; !rc && i < tl_json_count(pairs); i++) {
        const tl_json **key = key_at(pairs, i), *text = tl_tree_bare_key(*key);
        const tl_entry *id = text != *key ? tl_table_find(&ids, text->text, text->length) : NULL;
        if (id) *key = id->value;
    }
    tl_table_clear(&ids, NULL);
    return rc;
}

static void restore_milestones(tl_arena *arena, const tl_json *node)
{
    const tl_json *pairs = tl_json_get(entry_named(node, "milestones"), "dict");
    if (!entry_named(node, "last_epoch")) return;
    for (size_t i = 0; i < tl_json_count(pairs); i++) {
        const tl_json **key = key_at(pairs, i), *text = tl_tree_bare_key(*key);
        const tl_json *number = text != *key ? number_in(arena, text) : NULL;
        if (number && !strpbrk(text->text, ".e") && tl_json_to_int(number, &(int64_t){0}))
            *key = number;
    }
}

static tl_code restore(tl_arena *arena, const tl_json *node, bool *has_tensors, tl_error *err)
{
    const tl_json *pairs = tl_json_get(node, "dict"),
                  *entries = tl_json_is(node, TL_JSON_OBJECT) ? tl_json_at(node, 0) : NULL;
    bool found = tl_json_str(node) || tl_json_get(node, "tied") || tl_json_get(node, "random_key");
    TL_TRY(restore_parameters(node, err));
    restore_milestones(arena, node);
    for (size_t i = 0; tl_json_is(entries, TL_JSON_ARRAY) && i < tl_json_count(entries); i++) {
        const tl_json *entry = tl_json_at(entries, i);
        TL_TRY(restore(arena, tl_tree_unwrap(pairs ? tl_json_at(entry, 1) : entry), &found, err));
    }
    for (size_t i = 0; i < tl_json_count(pairs); i++) {
        const tl_json **key = key_at(pairs, i), *text = tl_tree_bare_key(*key);
        if (text != *key && (found || !may_be_no_string(arena, text))) *key = text;
    }
    *has_tensors |= found;
    return TL_OK;
}

tl_code tl_tree_restore_keys(tl_arena *arena, const tl_json *tree, tl_error *err)
{
    return tl_arena_check(arena, restore(arena, tree, &(bool){false}, err), err);
}
