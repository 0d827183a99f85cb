/* Reads OCDBT's B+tree, through a cache of nodes that all databases share. */
#include <inttypes.h>
#include <stdlib.h>

#include "memory/lru.h"
#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

/* A node may have several parents, so a few could stand for more keys than can ever be listed. */
enum { EXTRA_REVISITS = 1000 };

void tl_ocdbt_node_release(tl_ocdbt_node *node)
{
    if (!node || !tl_unref(&node->refs)) return;
    tl_arena_free(&node->arena);
    free(node);
}

static void release_cached(void *node)
{
    tl_ocdbt_node_release(node);
}

static tl_lru cache = {.budget = TL_BUDGET_STORE_CACHE, .release = release_cached};

static bool belongs_to(const void *node, const void *shared)
{
    return ((const tl_ocdbt_node *)node)->owner == shared;
}

void tl_ocdbt_forget_nodes(const tl_ocdbt_shared *shared)
{
    tl_lru_drop(&cache, belongs_to, shared);
}

/* All that the decoded node depends on. */
static tl_builder name_node(const tl_ocdbt *db, const tl_ocdbt_entry *entry)
{
    tl_builder name = {0};
    tl_builder_add(&name, &db->shared, sizeof(void *));
    tl_ocdbt_name_location(&name, &entry->location);
    tl_builder_add(&name, entry->key.data, (size_t)entry->prefix_length);
    return name;
}

/* A huge node is charged less than it takes: decoding it for every key would be far worse. */
static tl_code decode(const tl_ocdbt *db, const tl_ocdbt_entry *entry, const tl_builder *name,
                      tl_bytes stored, tl_ocdbt_node **out, tl_error *err)
{
    int64_t memory;
    tl_ocdbt_node *node = malloc(sizeof *node);
    if (!node) return tl_no_memory(err);
    *node = (tl_ocdbt_node){.refs = 1, .owner = db->shared};
    const tl_code rc = tl_ocdbt_decode_node(&node->arena, stored, &entry->location,
                                            (tl_bytes){entry->key.data, entry->prefix_length},
                                            &node->entries, &memory, err);
    if (rc)
        tl_ocdbt_node_release(node);
    else
        tl_lru_put(&cache, name->data, name->length, node,
                   tl_min(memory + 2 * TL_KIB, tl_budget_bytes(cache.budget) / 2));
    *out = rc ? NULL : node;
    return rc;
}

void tl_ocdbt_node_remember(tl_ocdbt *db, const tl_ocdbt_entry *entry, tl_bytes stored)
{
    tl_ocdbt_node *node = NULL;
    tl_builder name = name_node(db, entry);
    if (!name.failed) decode(db, entry, &name, stored, &node, NULL);
    tl_ocdbt_node_release(node);
    free(name.data);
}

void tl_ocdbt_node_replace(tl_ocdbt_proposal *proposal, const tl_ocdbt_entry *entry)
{
    tl_builder name = name_node(proposal->db, entry);
    tl_lock(proposal);
    if (!name.failed) tl_table_insert(&proposal->replaced, name.data, name.length);
    tl_unlock(proposal);
    free(name.data);
}

void tl_ocdbt_forget_replaced(const tl_ocdbt_proposal *proposal)
{
    for (const tl_entry *name = proposal->replaced.oldest; name; name = name->newer)
        tl_lru_put(&cache, name->key, name->length, NULL, 0);
}

/* Of the threads that miss one node, one reads it at a time, so the rest usually need not. */
static tl_code fetch(tl_ocdbt *db, const tl_ocdbt_entry *entry, const tl_builder *name,
                     tl_ocdbt_node **out, tl_error *err)
{
    tl_ocdbt_shared *shared = db->shared;
    tl_code rc = TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_ocdbt_lock(shared);
    while (!rc && tl_table_find(&shared->loading, name->data, name->length)) {
        tl_ocdbt_await(shared);
        rc = tl_work_check(err);
    }
    tl_entry *turn = rc ? NULL : tl_table_insert(&shared->loading, name->data, name->length);
    tl_unlock(shared);
    if (!turn) return rc ? rc : tl_no_memory(err);
    *out = tl_lru_get(&cache, name->data, name->length);
    if (!*out) {
        tl_scratch stored = {0};
        rc = tl_ocdbt_read_record(db->data, &entry->location, &stored, err);
        if (!rc)
            rc = decode(db, entry, name, (tl_bytes){stored.data, entry->location.size}, out, err);
        tl_scratch_release(&stored);
    }
    tl_ocdbt_lock(shared);
    tl_table_detach(&shared->loading, turn);
    tl_unlock(shared);
    free(turn);
    tl_ocdbt_announce(shared);
    return rc;
}

/* Heights fall by one from each node to the next, which rules out a cycle. */
static tl_code check_fit(const tl_ocdbt_branch *branch, tl_ocdbt_entries node, tl_error *err)
{
    if (node.height != branch->height)
        return tl_ocdbt_damaged(err, "Its height is %d, but should be %d", node.height,
                                branch->height);
    if (tl_ocdbt_compare(node.items->key, branch->entry.key) < 0 ||
        (branch->end && tl_ocdbt_compare(node.items[node.count - 1].key, *branch->end) >= 0))
        return tl_ocdbt_damaged(err, "Its keys lie outside the range that its parent gives");
    return TL_OK;
}

tl_code tl_ocdbt_node_load(tl_ocdbt *db, const tl_ocdbt_branch *branch, tl_ocdbt_node **out,
                           tl_error *err)
{
    tl_builder name = name_node(db, &branch->entry);
    *out = name.failed ? NULL : tl_lru_get(&cache, name.data, name.length);
    tl_code rc = name.failed ? tl_no_memory(err) : TL_OK;
    if (!rc && !*out) rc = fetch(db, &branch->entry, &name, out, err);
    if (!rc) rc = check_fit(branch, (*out)->entries, err);
    free(name.data);
    if (!rc) return TL_OK;
    tl_ocdbt_node_release(*out);
    *out = NULL;
    return tl_failure(tl_ocdbt_wrap_error(db->data, "node", &branch->entry.location, rc, err));
}

tl_ocdbt_branch tl_ocdbt_root(const tl_ocdbt_version *version)
{
    return (tl_ocdbt_branch){.entry = {{"", 0}, version->location, .totals = version->totals},
                             .height = version->height};
}

tl_ocdbt_branch tl_ocdbt_child(const tl_ocdbt_branch *parent, const tl_ocdbt_node *node,
                               size_t index)
{
    const tl_ocdbt_entry *entry = &node->entries.items[index];
    return (tl_ocdbt_branch){.entry = *entry,
                             .height = parent->height - 1,
                             .end = index + 1 < node->entries.count ? &entry[1].key : parent->end};
}

/* How many of the node's keys are not past `key`. */
static size_t count_up_to(const tl_ocdbt_node *node, tl_bytes key)
{
    size_t low = 0;
    for (size_t high = node->entries.count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (tl_ocdbt_compare(node->entries.items[middle].key, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static tl_code find_in(tl_ocdbt *db, tl_ocdbt_branch branch, tl_bytes key, tl_ocdbt_node **leaf,
                       const tl_ocdbt_entry **out, tl_error *err)
{
    tl_ocdbt_node *node;
    TL_TRY(tl_ocdbt_node_load(db, &branch, &node, err));
    const size_t count = count_up_to(node, key);
    if (!branch.height) {
        *leaf = node;
        if (count && !tl_ocdbt_compare(node->entries.items[count - 1].key, key))
            *out = &node->entries.items[count - 1];
        return TL_OK;
    }
    const tl_code rc =
        count ? find_in(db, tl_ocdbt_child(&branch, node, count - 1), key, leaf, out, err) : TL_OK;
    tl_ocdbt_node_release(node);
    return rc;
}

tl_code tl_ocdbt_find(tl_ocdbt *db, const tl_ocdbt_version *version, tl_bytes key,
                      tl_ocdbt_node **leaf, const tl_ocdbt_entry **out, tl_error *err)
{
    *leaf = NULL;
    *out = NULL;
    return version->location.path ? find_in(db, tl_ocdbt_root(version), key, leaf, out, err)
                                  : TL_OK;
}

typedef struct walker {
    tl_ocdbt *db;
    tl_ocdbt_walk *walk;
    tl_ocdbt_visits visits;
} walker;

tl_code tl_ocdbt_count_visit(const tl_ocdbt *db, tl_ocdbt_visits *visits,
                             const tl_ocdbt_location *location, tl_error *err)
{
    tl_builder name = {0};
    tl_ocdbt_name_location(&name, location);
    const bool noted = !name.failed && tl_table_insert(&visits->seen, name.data, name.length);
    free(name.data);
    if (!noted) return tl_no_memory(err);
    if (++visits->count <= 2 * visits->seen.count + EXTRA_REVISITS) return tl_work_check(err);
    return tl_ocdbt_wrap_error(db->data, "node", location,
                               tl_ocdbt_damaged(err, "The tree leads to it over and over"), err);
}

/* Children of one node that a walk is about to enter. */
typedef struct readahead {
    tl_ocdbt *db;
    const tl_ocdbt_branch *parent;
    const tl_ocdbt_node *node;
    size_t first, end;
    size_t run; /* How many in a row have been entered, up to `last`. */
    size_t last;
} readahead;

/* The walk meets a failure again, if it gets that far. */
static tl_code cache_child(void *arg, int64_t index, tl_error *err)
{
    const readahead *r = arg;
    const tl_ocdbt_branch child = tl_ocdbt_child(r->parent, r->node, r->first + (size_t)index);
    tl_ocdbt_node *node;
    if (!tl_ocdbt_node_load(r->db, &child, &node, &(tl_error){0})) tl_ocdbt_node_release(node);
    return TL_OK;
}

/* A walk may stop anywhere, so no more children are fetched ahead than it has entered in a row. */
static tl_code read_ahead(readahead *r, size_t child, tl_error *err)
{
    enum { MOST_CHILDREN = 64, MOST_BYTES = 256 * TL_KIB };
    const tl_ocdbt_entries all = r->node->entries;
    r->run = child == r->last + 1 ? r->run + 1 : 1;
    r->last = child;
    if (child < r->end || !tl_kv_reaches_remote(r->db->data->kv) || !tl_work_may_wait())
        return TL_OK;
    const size_t most = (size_t)tl_min((int64_t)r->run, MOST_CHILDREN);
    int64_t room = MOST_BYTES;
    for (r->first = r->end = child; r->end < all.count && r->end - child < most; r->end++)
        if ((room -= all.items[r->end].location.size) < 0) break;
    const int64_t count = (int64_t)(r->end - child);
    return count > 1 ? tl_parallel_for(count, 64 * TL_KIB, cache_child, r, err) : TL_OK;
}

static tl_code walk_branch(walker *w, tl_ocdbt_branch branch, tl_error *err)
{
    tl_ocdbt_walk *walk = w->walk;
    tl_ocdbt_node *node;
    bool skip = false;
    if (walk->node) TL_TRY(walk->node(walk, &branch.entry, &skip, err));
    if (skip || walk->stop) return TL_OK;
    TL_TRY(tl_ocdbt_count_visit(w->db, &w->visits, &branch.entry.location, err));
    TL_TRY(tl_ocdbt_node_load(w->db, &branch, &node, err));
    const tl_ocdbt_entries entries = node->entries;
    readahead ahead = {.db = w->db, .parent = &branch, .node = node};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < entries.count && !rc && !walk->stop; i++) {
        if (branch.end && tl_ocdbt_compare(*branch.end, walk->first) <= 0) break;
        const bool is_before = tl_ocdbt_compare(entries.items[i].key, walk->first) < 0;
        if (is_before) i = count_up_to(node, walk->first) - 1;
        if (branch.height && walk->reads_ahead && (rc = read_ahead(&ahead, i, err))) break;
        if (branch.height)
            rc = walk_branch(w, tl_ocdbt_child(&branch, node, i), err);
        else if (!is_before || !tl_ocdbt_compare(entries.items[i].key, walk->first))
            rc = walk->value(walk, &entries.items[i], err);
    }
    tl_ocdbt_node_release(node);
    return rc;
}

tl_code tl_ocdbt_walk_tree(tl_ocdbt *db, const tl_ocdbt_version *version, tl_ocdbt_walk *walk,
                           tl_error *err)
{
    walker w = {.db = db, .walk = walk};
    const tl_code rc =
        version->location.path ? walk_branch(&w, tl_ocdbt_root(version), err) : TL_OK;
    tl_table_clear(&w.visits.seen, NULL);
    return rc;
}
