/* Builds the trees of checkpoints. */
#include "formats/tree_nodes.h"

#include <math.h>

#include "formats/container.h"

tl_json *tl_tree_node(tl_arena *arena, const char *kind, const tl_json *content)
{
    tl_json *node = tl_json_object(arena);
    tl_json_set(arena, node, kind, content);
    return node;
}

const tl_json *tl_tree_pair(tl_arena *arena, const tl_json *key, const tl_json *node)
{
    tl_json *pair = tl_json_array(arena);
    tl_json_push(arena, pair, key);
    tl_json_push(arena, pair, node);
    return pair;
}

const tl_json *tl_tree_tensor(tl_arena *arena)
{
    return tl_json_string(arena, "tensor");
}

const tl_json *tl_tree_float(tl_arena *arena, double value)
{
    if (isfinite(value)) return tl_tree_node(arena, "value", tl_json_double(arena, value));
    return tl_tree_node(arena, "float",
                        tl_json_string(arena, isnan(value) ? "nan"
                                              : value > 0  ? "inf"
                                                           : "-inf"));
}

const tl_json *tl_tree_unwrap(const tl_json *entry)
{
    const tl_json *field = tl_json_get(entry, "field");
    const bool is_field = tl_json_is(field, TL_JSON_ARRAY) && entry->length == 1 &&
                          field->length == 2 && tl_json_is(tl_json_at(field, 0), TL_JSON_STRING);
    return is_field ? tl_json_at(field, 1) : entry;
}

const tl_json *tl_tree_rewrap(tl_arena *arena, const tl_json *entry, const tl_json *node)
{
    if (!node || tl_tree_unwrap(entry) == entry) return node;
    return tl_tree_node(arena, "field",
                        tl_tree_pair(arena, tl_json_at(tl_json_at(entry, 0), 0), node));
}

const tl_json *tl_tree_object(tl_arena *arena, const char *what)
{
    return tl_tree_node(arena, "object", tl_json_string(arena, what));
}

const char *tl_tree_name(tl_arena *arena, const char *above, const tl_json *key)
{
    if (!key) return "";
    const char *own = tl_tensor_name_from_json(arena, tl_tree_bare_key(key));
    return above ? tl_arena_printf(arena, "%s.%s", above, own) : own;
}

/* A dict that is being filled, or one of its leaves. */
typedef struct branch {
    const tl_json *key, *leaf;
    struct branch *first, *last, *next;
    size_t count;
} branch;

/* `known` leads from a branch's address and a key to the branch below it. */
static tl_code descend(tl_arena *arena, tl_table *known, const tl_json *key, branch **at,
                       tl_error *err)
{
    const char *id = tl_arena_printf(arena, "%p %s", (void *)*at, tl_json_spell(arena, key));
    tl_entry *entry = tl_table_insert(known, id, strlen(id));
    if (!entry || arena->failed) return tl_no_memory(err);
    if (!entry->value) {
        branch *above = *at, *added = entry->value = tl_arena_zeroed(arena, sizeof *added);
        if (!added) return tl_no_memory(err);
        added->key = key;
        *(above->last ? &above->last->next : &above->first) = added;
        above->last = added;
        above->count++;
    }
    *at = entry->value;
    return TL_OK;
}

static tl_code add_path(tl_arena *arena, tl_table *known, branch *at, const tl_json *path,
                        tl_error *err)
{
    const tl_json *keys = tl_json_at(path, 0);
    const size_t depth = tl_json_count(keys);
    if (!depth || depth > TL_DEEPEST_TREE)
        return tl_undecodable(err, "An entry lies %zu levels deep, and the limit is %d", depth,
                              TL_DEEPEST_TREE);
    for (size_t i = 0; i < depth && !at->leaf; i++)
        TL_TRY(descend(arena, known, tl_json_at(keys, i), &at, err));
    if (at->leaf || at->count)
        return tl_undecodable(err, "Two entries lie at %s", tl_json_show(keys).text);
    at->leaf = tl_json_at(path, 1);
    return TL_OK;
}

static const tl_json *node_of(tl_arena *arena, const branch *b)
{
    if (b->leaf) return b->leaf;
    const tl_json **by_index =
        (const tl_json **)tl_arena_zeroed(arena, (b->count + 1) * sizeof(void *));
    tl_json *pairs = tl_json_array(arena), *items = tl_json_array(arena);
    bool is_list = b->count;
    for (const branch *below = b->first; below && by_index; below = below->next) {
        const tl_json *node = node_of(arena, below);
        uint64_t index = 0;
        is_list = is_list && tl_json_to_uint(below->key, &index) && index < b->count;
        if (is_list) by_index[index] = node;
        tl_json_push(arena, pairs, tl_tree_pair(arena, below->key, node));
    }
    for (size_t i = 0; is_list && by_index && i < b->count; i++)
        tl_json_push(arena, items, by_index[i]);
    return is_list ? tl_tree_node(arena, "list", items) : tl_tree_node(arena, "dict", pairs);
}

tl_code tl_tree_of_paths(tl_arena *arena, const tl_json *paths, const tl_json **out, tl_error *err)
{
    tl_table known = {0};
    branch root = {0};
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    for (size_t i = 0; !rc && i < tl_json_count(paths); i++)
        rc = add_path(arena, &known, &root, tl_json_at(paths, i), err);
    tl_table_clear(&known, NULL);
    if (!rc) *out = node_of(arena, &root);
    return tl_arena_check(arena, rc, err);
}
