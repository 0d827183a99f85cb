/* Applies edits to a branch's latest snapshot. As that is done anew for each try, a commit rebases
 * by itself, and conflicts only where a condition fails. */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

/* An array whose manifests may need to change. */
typedef struct rewrite {
    tl_arena arena;
    tl_icechunk_node *node;
    tl_icechunk_edit *const *edits;
    size_t count;
} rewrite;

typedef struct applying {
    tl_icechunk_proposal *proposal;
    tl_icechunk_draft draft;
    tl_icechunk_edit **edits;
    rewrite *rewrites;
    size_t rewrite_count;
} applying;

static tl_code judge(void *arg, const tl_icechunk_ref *ref, tl_error *err)
{
    tl_icechunk_edit *edit = arg;
    const tl_generation stored = tl_icechunk_generation(ref);
    edit->conflicted = edit->condition.length && !tl_generation_equal(&stored, &edit->condition);
    edit->has_effect = edit->is_written && (ref->kind || edit->ref.kind);
    return TL_OK;
}

static tl_code examine(void *arg, int64_t index, tl_error *err)
{
    const applying *a = arg;
    tl_icechunk_edit *edit = a->edits[index];
    if (!edit->condition.length && edit->ref.kind) return judge(edit, &edit->ref, err);
    return tl_icechunk_look_up(a->proposal->db, a->draft.parent, edit->key, judge, edit, err);
}

static int compare_nodes(const tl_icechunk_edit *a, const tl_icechunk_edit *b)
{
    if (a->path_length != b->path_length) return a->path_length < b->path_length ? -1 : 1;
    return memcmp(a->key, b->key, a->path_length);
}

/* The edits of each node lie together, with that of its metadata first. */
static int by_node_and_index(const void *first, const void *second)
{
    const tl_icechunk_edit *a = *(tl_icechunk_edit *const *)first,
                           *b = *(tl_icechunk_edit *const *)second;
    int order = compare_nodes(a, b);
    if (!order) order = a->is_chunk - b->is_chunk;
    if (!order) order = a->rank - b->rank;
    return order ? order : tl_icechunk_index_compare(a->index, b->index, a->rank);
}

static tl_code blame(const applying *a, const char *key, tl_code code, tl_error *err)
{
    if (!code) return TL_OK;
    return tl_wrap(err, code, "Error writing %s in the Icechunk repository in %s",
                   tl_json_show(tl_json_string(a->proposal->arena, key)).text,
                   tl_kv_show(a->proposal->db->base, "").text);
}

static tl_icechunk_node_id new_node_id(void)
{
    tl_icechunk_node_id id;
    memcpy(&id, &(uint64_t){tl_os_random()}, sizeof id);
    return id;
}

/* A node without metadata is gone. One that changes its kind or rank is a new one. */
static tl_code edit_metadata(tl_arena *arena, tl_icechunk_node *node, const tl_icechunk_ref *value,
                             tl_error *err)
{
    const tl_icechunk_node old = *node;
    if (value->kind > TL_ICECHUNK_INLINE)
        return tl_invalid(err, "Metadata cannot lie in a chunk's file");
    node->metadata = (tl_bytes){value->kind ? value->data : NULL, value->size};
    if (!value->kind) return TL_OK;
    TL_TRY(tl_icechunk_describe_node(arena, node, err));
    if (old.metadata.data && old.is_array == node->is_array && old.rank == node->rank) return TL_OK;
    node->id = new_node_id();
    node->split_count = 0;
    return TL_OK;
}

/* A deletion may be of a chunk of the array that this one replaces. */
static tl_code check_chunk(const tl_icechunk_node *node, const tl_icechunk_edit *edit,
                           bool *applies, tl_error *err)
{
    const bool is_array = node->metadata.data && node->is_array;
    *applies = is_array && node->rank == edit->rank;
    if (!edit->ref.kind) return TL_OK;
    if (!is_array)
        return tl_fail(
            err, TL_FAILED_PRECONDITION,
            "No array has this chunk. Create the array first, or in the same transaction");
    if (*applies && tl_icechunk_grid_holds(node, edit->index)) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION, "The chunk lies outside its array");
}

static tl_code edit_node(applying *a, tl_icechunk_edit **edits, size_t count, tl_error *err)
{
    tl_icechunk_draft *draft = &a->draft;
    tl_arena *arena = a->proposal->arena;
    const tl_icechunk_edit *first = *edits;
    const tl_icechunk_node *old = tl_icechunk_find_node(
        draft->parent->nodes, draft->parent->node_count, first->key, first->path_length);
    tl_icechunk_node *node =
        &draft->nodes[old ? (size_t)(old - draft->parent->nodes) : draft->node_count++];
    if (!old)
        *node = (tl_icechunk_node){.path = tl_arena_text(arena, first->key, first->path_length)};
    if (!first->is_chunk)
        TL_TRY(blame(a, first->key, edit_metadata(arena, node, &first->ref, err), err));
    size_t kept = 0;
    for (size_t i = !first->is_chunk; i < count; i++) {
        bool applies;
        TL_TRY(blame(a, edits[i]->key, check_chunk(node, edits[i], &applies, err), err));
        if (applies) edits[kept++] = edits[i];
    }
    if (!node->metadata.data || !node->is_array) return TL_OK;
    rewrite *r = &a->rewrites[a->rewrite_count++];
    *r = (rewrite){.node = node, .edits = edits, .count = kept};
    return TL_OK;
}

static tl_code rewrite_array(void *arg, int64_t index, tl_error *err)
{
    const applying *a = arg;
    rewrite *r = &a->rewrites[index];
    return tl_arena_check(
        &r->arena,
        tl_icechunk_rewrite_splits(a->proposal, &r->arena, r->node, r->edits, r->count, err), err);
}

/* Readers of a repository start at its root, so a new node gets the groups that lead to it. Without
 * `implied` it only checks that no array is in their place. */
static tl_code add_ancestors(applying *a, const char *path, tl_table *implied, tl_error *err)
{
    for (size_t length = 0; path[length]; length += 1 + strcspn(path + length + 1, "/")) {
        const tl_icechunk_node *above =
            tl_icechunk_find_node(a->draft.nodes, a->draft.node_count, path, length);
        if (above && above->is_array)
            return blame(a, path,
                         tl_fail(err, TL_FAILED_PRECONDITION, "It would lie inside an array"), err);
        if (!above && implied && !tl_table_insert(implied, path, length)) return tl_no_memory(err);
    }
    return TL_OK;
}

static tl_code add_groups(applying *a, const tl_table *paths, tl_error *err)
{
    static const char metadata[] = "{\"attributes\":{},\"node_type\":\"group\",\"zarr_format\":3}";
    tl_arena *arena = a->proposal->arena;
    size_t count = a->draft.node_count;
    tl_icechunk_node *nodes = tl_arena_array(arena, count + paths->count, sizeof *nodes);
    if (!nodes) return tl_no_memory(err);
    memcpy(nodes, a->draft.nodes, count * sizeof *nodes);
    for (const tl_entry *path = paths->oldest; path; path = path->newer)
        nodes[count++] = (tl_icechunk_node){.path = tl_arena_copy(arena, path->key),
                                            .id = new_node_id(),
                                            .metadata = {metadata, sizeof metadata - 1},
                                            .is_implied = true};
    qsort(nodes, count, sizeof *nodes, tl_icechunk_by_path);
    a->draft.nodes = nodes;
    a->draft.node_count = count;
    return TL_OK;
}

/* Drops the nodes that are gone, and sorts the rest. */
static tl_code arrange(applying *a, tl_error *err)
{
    tl_icechunk_node *nodes = a->draft.nodes;
    const tl_icechunk_snapshot *parent = a->draft.parent;
    tl_table implied = {0};
    size_t count = 0;
    for (size_t i = 0; i < a->draft.node_count; i++)
        if (nodes[i].metadata.data) nodes[count++] = nodes[i];
    qsort(nodes, a->draft.node_count = count, sizeof *nodes, tl_icechunk_by_path);
    tl_code rc = TL_OK;
    bool follows_new_array = false;
    for (size_t i = 0; i < count && !rc; i++) {
        const char *path = nodes[i].path;
        const tl_icechunk_node *old =
            tl_icechunk_find_node(parent->nodes, parent->node_count, path, strlen(path));
        const bool is_new = !old || memcmp(&old->id, &nodes[i].id, sizeof old->id) != 0;
        if (is_new || follows_new_array) rc = add_ancestors(a, path, is_new ? &implied : NULL, err);
        follows_new_array = is_new && nodes[i].is_array;
    }
    if (!rc && implied.count) rc = add_groups(a, &implied, err);
    tl_table_clear(&implied, NULL);
    return rc;
}

static tl_code make_draft(applying *a, size_t count, const char *message, tl_error *err)
{
    const tl_icechunk_snapshot *parent = a->draft.parent;
    size_t node_count = 0;
    qsort(a->edits, count, sizeof(void *), by_node_and_index);
    for (size_t i = 0; i < count; i++)
        node_count += !i || compare_nodes(a->edits[i - 1], a->edits[i]);
    a->rewrites = tl_arena_array(a->proposal->arena, node_count, sizeof *a->rewrites);
    a->draft.nodes =
        tl_arena_array(a->proposal->arena, parent->node_count + node_count, sizeof *parent->nodes);
    if (!a->rewrites || !a->draft.nodes) return tl_no_memory(err);
    for (size_t i = 0; i < parent->node_count; i++) a->draft.nodes[i] = parent->nodes[i];
    a->draft.node_count = parent->node_count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && !compare_nodes(a->edits[first], a->edits[end])) end++;
        TL_TRY(edit_node(a, a->edits + first, end - first, err));
    }
    TL_TRY(tl_arena_check(a->proposal->arena, TL_OK, err));
    TL_TRY(tl_parallel_for((int64_t)a->rewrite_count, 0, rewrite_array, a, err));
    TL_TRY(arrange(a, err));
    return tl_icechunk_draft_finish(a->proposal, &a->draft, message, err);
}

tl_code tl_icechunk_apply(tl_icechunk_proposal *proposal, const tl_table *edits,
                          const char *message, bool *holds, tl_error *err)
{
    applying a = {.proposal = proposal,
                  .edits = tl_arena_array(proposal->arena, edits->count + 1, sizeof(void *))};
    size_t count = 0;
    if (!a.edits) return tl_no_memory(err);
    for (const tl_entry *entry = edits->oldest; entry; entry = entry->newer)
        a.edits[count++] = entry->value;
    TL_TRY(tl_icechunk_draft_begin(proposal, &a.draft, err));
    TL_TRY(tl_parallel_for((int64_t)count, 0, examine, &a, err));
    *holds = true;
    count = 0;
    for (size_t i = 0; i < edits->count; i++) {
        *holds &= !a.edits[i]->conflicted;
        if (a.edits[i]->has_effect) a.edits[count++] = a.edits[i];
    }
    const tl_code rc = *holds && count ? make_draft(&a, count, message, err) : TL_OK;
    for (size_t i = 0; i < a.rewrite_count; i++) tl_arena_free(&a.rewrites[i].arena);
    return rc;
}
