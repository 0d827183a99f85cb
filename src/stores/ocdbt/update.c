/* Applies edits to OCDBT's B+tree, by writing new copies of the nodes that they touch. */
#include <stdlib.h>

#include "stores/ocdbt/parts.h"

/* The most that the numbers of a node, and of each entry, can take. */
enum { NODE_OVERHEAD = 16, ENTRY_OVERHEAD = 80 };

/* A subtree, the edits that fall in it, and the nodes that replace it. */
typedef struct rewrite {
    tl_ocdbt_proposal *proposal;
    tl_ocdbt_branch old;
    tl_ocdbt_edit *const *edits;
    size_t count, index; /* `index` is the subtree's position in its parent. */
    bool is_top, changed;
    tl_arena arena;
    tl_builder made; /* Entries, whose keys lie in the arena. */
} rewrite;

static tl_ocdbt_entries entries_in(const tl_builder *list, int height)
{
    return (tl_ocdbt_entries){.height = height,
                              .count = list->length / sizeof(tl_ocdbt_entry),
                              .items = (void *)list->data};
}

static void add_entries(tl_builder *list, const tl_ocdbt_entry *entries, size_t first, size_t end)
{
    if (end > first) tl_builder_add(list, entries + first, (end - first) * sizeof *entries);
}

/* Every commit rewrites whole nodes, so they are kept smaller than the default limit allows. One
 * that gets few edits is split further, so that a run of small commits costs the same however many
 * keys there are. Remote nodes cost their readers round trips, so the tree stays low, and a commit
 * only halves a node of this `weight`. */
static int64_t node_limit(const rewrite *r, int height, int64_t weight)
{
    enum { BYTES_PER_EDIT = 8 * TL_KIB, REMOTE_LEAF_FACTOR = 2, REMOTE_INTERIOR_FACTOR = 16 };
    const tl_ocdbt_proposal *proposal = r->proposal;
    const int64_t allowed =
        proposal->config.max_node ? proposal->config.max_node : TL_OCDBT_MAX_NODE;
    const int64_t wanted = (1 + (int64_t)r->count) * BYTES_PER_EDIT;
    if (allowed > 8 * TL_MIB) return tl_min(allowed, TL_OCDBT_MAX_NODE);
    if (!tl_kv_reaches_remote(proposal->db->data->kv))
        return tl_min(allowed, tl_min(TL_MIB / 4, wanted));
    const int64_t remote = wanted * (height ? REMOTE_INTERIOR_FACTOR : REMOTE_LEAF_FACTOR);
    return tl_min(allowed, tl_min(2 * TL_MIB, tl_max(remote, weight / 3 * 2)));
}

static int64_t weight_of(const tl_ocdbt_entry *entry)
{
    return ENTRY_OVERHEAD + entry->key.size +
           (entry->location.path ? (int64_t)strlen(entry->location.path) : entry->location.size);
}

/* The root has no parent to hold a prefix for it. */
static tl_ocdbt_entry describe(tl_ocdbt_entries node, bool is_root)
{
    const tl_ocdbt_entry *first = node.items, *last = first + node.count - 1;
    tl_ocdbt_entry parent = {first->key, .prefix_length = 0, .totals = {0}};
    if (!is_root) parent.prefix_length = tl_ocdbt_common_length(first->key, last->key);
    for (const tl_ocdbt_entry *e = first; e <= last; e++) {
        const tl_ocdbt_totals own =
            node.height ? e->totals
                        : (tl_ocdbt_totals){.keys = 1,
                                            .tree_bytes = 0,
                                            .value_bytes =
                                                e->location.path ? (uint64_t)e->location.size : 0};
        if (node.height) parent.prefix_length = tl_min(parent.prefix_length, e->prefix_length);
        parent.totals.keys += own.keys;
        parent.totals.tree_bytes += own.tree_bytes;
        parent.totals.value_bytes += own.value_bytes;
    }
    return parent;
}

static tl_code store_node(rewrite *r, tl_ocdbt_entries node, bool is_root, tl_error *err)
{
    tl_builder record = {0};
    tl_ocdbt_entry entry = describe(node, is_root);
    entry.key.data = tl_arena_text(&r->arena, entry.key.data, (size_t)entry.key.size);
    tl_code rc = tl_arena_check(&r->arena, TL_OK, err);
    if (!rc)
        rc = tl_ocdbt_encode_node(&r->proposal->config, node, entry.prefix_length, &record, err);
    if (!rc)
        rc = tl_ocdbt_proposal_store(r->proposal, TL_OCDBT_NODES, &record, &entry.location, err);
    if (!rc && tl_kv_reaches_remote(r->proposal->db->data->kv))
        tl_ocdbt_node_remember(r->proposal->db, &entry,
                               (tl_bytes){record.data, entry.location.size});
    entry.totals.tree_bytes += record.length;
    free(record.data);
    tl_builder_add(&r->made, &entry, sizeof entry);
    return !rc && r->made.failed ? tl_no_memory(err) : rc;
}

/* Splits the entries evenly. Interior nodes get two at least, so that the levels come to an end. */
static tl_code store_nodes(rewrite *r, const tl_builder *list, int height, tl_error *err)
{
    if (list->failed) return tl_no_memory(err);
    const tl_ocdbt_entries all = entries_in(list, height);
    int64_t left = 0;
    for (size_t i = 0; i < all.count; i++) left += weight_of(&all.items[i]);
    const int64_t room = tl_max(node_limit(r, height, left) - NODE_OVERHEAD, 1);
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        const int64_t share = tl_ceil_div(left, tl_max(tl_ceil_div(left, room), 1));
        int64_t taken = 0;
        for (; end < all.count; end++) {
            const int64_t weight = weight_of(&all.items[end]);
            if (end - first > (height > 0) && (taken >= share || taken + weight > room)) break;
            taken += weight;
        }
        left -= taken;
        TL_TRY(tl_work_check(err));
        TL_TRY(store_node(
            r,
            (tl_ocdbt_entries){.height = height, .count = end - first, .items = all.items + first},
            r->is_top && end - first == all.count, err));
    }
    return TL_OK;
}

static tl_code rewrite_leaf(rewrite *r, tl_ocdbt_entries old, tl_error *err)
{
    tl_builder list = {0};
    size_t next = 0;
    for (size_t i = 0; i < r->count; i++) {
        const tl_ocdbt_edit *edit = r->edits[i];
        const size_t first = next;
        int order = 1;
        while (next < old.count &&
               (order = tl_ocdbt_compare(old.items[next].key, edit->entry.key)) < 0)
            next++;
        add_entries(&list, old.items, first, next);
        r->changed |= !order || edit->action != TL_OCDBT_ERASE;
        next += !order && edit->action != TL_OCDBT_REWRITE;
        if (edit->action == TL_OCDBT_PUT) add_entries(&list, &edit->entry, 0, 1);
    }
    add_entries(&list, old.items, next, old.count);
    const tl_code rc = r->changed ? store_nodes(r, &list, 0, err) : TL_OK;
    free(list.data);
    return rc;
}

static tl_code rewrite_subtree(void *rewrites, int64_t index, tl_error *err);

/* Keys before the first child's go to that child. */
static size_t share_out(const rewrite *r, const tl_ocdbt_node *node, rewrite *parts)
{
    size_t count = 0;
    for (size_t i = 0, child = 0; i < r->count; i++) {
        while (child + 1 < node->entries.count &&
               tl_ocdbt_compare(node->entries.items[child + 1].key, r->edits[i]->entry.key) <= 0)
            child++;
        if (!count || parts[count - 1].index != child)
            parts[count++] = (rewrite){.proposal = r->proposal,
                                       .old = tl_ocdbt_child(&r->old, node, child),
                                       .edits = r->edits + i,
                                       .count = 0,
                                       .index = child};
        parts[count - 1].count++;
    }
    return count;
}

static void clear(rewrite *r)
{
    tl_arena_free(&r->arena);
    free(r->made.data);
}

static tl_code rewrite_interior(rewrite *r, const tl_ocdbt_node *node, tl_error *err)
{
    const tl_ocdbt_entries old = node->entries;
    rewrite *parts = calloc(r->count < old.count ? r->count : old.count, sizeof *parts);
    if (!parts) return tl_no_memory(err);
    const size_t count = share_out(r, node, parts);
    tl_code rc = tl_parallel_for((int64_t)count, TL_MIB, rewrite_subtree, parts, err);
    tl_builder list = {0};
    size_t next = 0;
    for (const rewrite *part = parts; part < parts + count; part++) {
        if (!part->changed) continue;
        add_entries(&list, old.items, next, part->index);
        tl_builder_add(&list, part->made.data, part->made.length);
        next = part->index + 1;
        r->changed = true;
    }
    add_entries(&list, old.items, next, old.count);
    if (!rc && r->changed) rc = store_nodes(r, &list, old.height, err);
    free(list.data);
    for (size_t i = 0; i < count; i++) clear(&parts[i]);
    free(parts);
    return rc;
}

/* Deletions can leave a root with one child, which then replaces it. */
static tl_code rewrite_subtree(void *rewrites, int64_t index, tl_error *err)
{
    rewrite *r = (rewrite *)rewrites + index;
    tl_ocdbt_node *node;
    tl_code rc;
    if (!r->old.entry.location.path) return rewrite_leaf(r, (tl_ocdbt_entries){0}, err);
    TL_TRY(tl_ocdbt_node_load(r->proposal->db, &r->old, &node, err));
    if (r->is_top && r->old.height && node->entries.count == 1) {
        r->old = tl_ocdbt_child(&r->old, node, 0);
        rc = rewrite_subtree(r, 0, err);
    } else {
        rc = r->old.height ? rewrite_interior(r, node, err) : rewrite_leaf(r, node->entries, err);
        if (r->changed) tl_ocdbt_node_replace(r->proposal, &r->old.entry);
    }
    tl_ocdbt_node_release(node);
    return rc;
}

static tl_code add_root(rewrite *r, tl_error *err)
{
    int height = r->old.height;
    while (entries_in(&r->made, height).count > 1) {
        if (++height > TL_OCDBT_MAX_HEIGHT)
            return tl_fail(err, TL_FAILED_PRECONDITION, "The OCDBT tree has grown too deep");
        tl_builder level = r->made;
        r->made = (tl_builder){0};
        const tl_code rc = store_nodes(r, &level, height, err);
        free(level.data);
        if (rc) return rc;
    }
    tl_ocdbt_version root = {0};
    const tl_ocdbt_entry *top = entries_in(&r->made, height).items;
    if (top) root = (tl_ocdbt_version){.height = height, top->location, top->totals};
    return tl_ocdbt_add_version(r->proposal, root, err);
}

tl_code tl_ocdbt_update(tl_ocdbt_proposal *proposal, tl_ocdbt_edit *const *edits, size_t count,
                        tl_error *err)
{
    rewrite r = {.proposal = proposal,
                 .old = tl_ocdbt_root(tl_ocdbt_newest(&proposal->history)),
                 .edits = edits,
                 .count = count,
                 .is_top = true};
    tl_code rc = count ? rewrite_subtree(&r, 0, err) : TL_OK;
    if (!rc && r.changed) rc = add_root(&r, err);
    clear(&r);
    return rc;
}
