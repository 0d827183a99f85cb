/* Turns the nodes of a commit into a snapshot, and into the transaction log from which Icechunk
 * makes diffs and finds conflicts. */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

/* The slots of the log. The lists of groups each come before that of arrays, but for the last. */
enum { ID, NEW_GROUPS, NEW_ARRAYS, GONE_GROUPS, GONE_ARRAYS, UPDATED_ARRAYS, UPDATED_GROUPS };
enum { CHUNKS = UPDATED_GROUPS + 1, MOVES };
enum { CHUNKS_NODE, CHUNKS_INDEXES };
enum { MOVE_FROM, MOVE_TO, MOVE_NODE, MOVE_IS_ARRAY };

typedef struct changes {
    tl_fb_builder b;
    tl_builder lists[MOVES + 1]; /* Node ids, or for the last two, tables. */
    uint32_t flags;
    /* For a message. */
    const char *verb, *path;
    size_t node_count;
} changes;

tl_code tl_icechunk_draft_begin(tl_icechunk_proposal *proposal, tl_icechunk_draft *out,
                                tl_error *err)
{
    tl_icechunk_id id;
    *out = (tl_icechunk_draft){0};
    TL_TRY(tl_icechunk_find_own(proposal->db, proposal->repo, &id, &(bool){0}, err));
    return tl_icechunk_snapshot_hold(proposal->db, proposal->arena, proposal->is_new ? NULL : &id,
                                     &out->parent, err);
}

static int by_node_id(const void *a, const void *b)
{
    return memcmp(&(*(const tl_icechunk_node *const *)a)->id,
                  &(*(const tl_icechunk_node *const *)b)->id, sizeof(tl_icechunk_node_id));
}

const tl_icechunk_node **tl_icechunk_index_nodes(tl_arena *arena, const tl_icechunk_node *nodes,
                                                 size_t count)
{
    const tl_icechunk_node **index = tl_arena_array(arena, count + 1, sizeof(void *));
    for (size_t i = 0; index && i < count; i++) index[i] = &nodes[i];
    if (index) qsort(index, count, sizeof(void *), by_node_id);
    return index;
}

const tl_icechunk_node *tl_icechunk_same_node(const tl_icechunk_node *const *index, size_t count,
                                              const tl_icechunk_node *node)
{
    const tl_icechunk_node *const *found = bsearch(&node, index, count, sizeof(void *), by_node_id);
    return found ? *found : NULL;
}

static void note_id(changes *c, int slot, tl_icechunk_flag flag, const tl_icechunk_node *node)
{
    tl_builder_add(&c->lists[slot], &node->id, sizeof node->id);
    c->flags |= tl_bit((int)flag);
}

static void note_for_message(changes *c, const char *verb, const tl_icechunk_node *node)
{
    if (c->node_count++ && strcmp(c->path, node->path) < 0) return;
    c->verb = verb;
    c->path = node->path;
}

static void note_chunks(changes *c, const tl_icechunk_node *node)
{
    const size_t rank = (size_t)node->rank;
    tl_builder list = {0};
    for (size_t i = 0; i < node->touched_count; i++)
        tl_fb_list_add(&list, TL_FB_TABLE(&c->b, {.ref = tl_fb_put_vector(
                                                      &c->b, node->touched + i * rank, rank, 4)}));
    tl_fb_list_add(&c->lists[CHUNKS],
                   TL_FB_TABLE(&c->b, [CHUNKS_NODE] = tl_fb_struct(&node->id, sizeof node->id),
                               [CHUNKS_INDEXES] = {.ref = tl_fb_put_list(&c->b, &list)}));
    c->flags |= tl_bit(TL_ICECHUNK_MAY_UPDATE_CHUNKS);
}

static void note_move(changes *c, tl_arena *arena, const tl_icechunk_node *old,
                      const tl_icechunk_node *node)
{
    const tl_fb_ref from = tl_fb_put_text(&c->b, tl_arena_printf(arena, "/%s", old->path)),
                    to = tl_fb_put_text(&c->b, tl_arena_printf(arena, "/%s", node->path));
    tl_fb_list_add(&c->lists[MOVES],
                   TL_FB_TABLE(&c->b, [MOVE_FROM] = {.ref = from}, [MOVE_TO] = {.ref = to},
                               [MOVE_NODE] = tl_fb_struct(&node->id, sizeof node->id),
                               [MOVE_IS_ARRAY] = tl_fb_number(node->is_array, 1)));
    c->flags |= tl_bit(TL_ICECHUNK_MAY_MOVE_NODES);
    note_for_message(c, "Move", node);
}

static void note_node(changes *c, const tl_icechunk_node *old, const tl_icechunk_node *node)
{
    const bool is_updated =
        old && (old->metadata.size != node->metadata.size ||
                memcmp(old->metadata.data, node->metadata.data, (size_t)old->metadata.size) != 0);
    if (!old) note_id(c, NEW_GROUPS + node->is_array, TL_ICECHUNK_MAY_CREATE_NODES, node);
    if (is_updated && node->is_array)
        note_id(c, UPDATED_ARRAYS, TL_ICECHUNK_MAY_UPDATE_ARRAYS, node);
    else if (is_updated)
        note_id(c, UPDATED_GROUPS, TL_ICECHUNK_MAY_UPDATE_GROUPS, node);
    if (node->touched_count) note_chunks(c, node);
    if ((!old && !node->is_implied) || is_updated || node->touched_count)
        note_for_message(c, !old ? "Create" : node->touched_count ? "Write to" : "Update", node);
}

/* The log has its lists in the order of the ids, and its moves in that of the paths. */
static void compare(changes *c, tl_arena *arena, const tl_icechunk_draft *draft)
{
    const size_t old_count = draft->parent->node_count, count = draft->node_count;
    const tl_icechunk_node **before =
                               tl_icechunk_index_nodes(arena, draft->parent->nodes, old_count),
                           **after = tl_icechunk_index_nodes(arena, draft->nodes, count);
    if (!before || !after) return;
    for (size_t i = 0; i < old_count; i++) {
        if (tl_icechunk_same_node(after, count, before[i])) continue;
        note_id(c, GONE_GROUPS + before[i]->is_array, TL_ICECHUNK_MAY_DELETE_NODES, before[i]);
        note_for_message(c, "Delete", before[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const tl_icechunk_node *node = &draft->nodes[i],
                               *old = tl_icechunk_same_node(before, old_count, node);
        if (old && !tl_streq(old->path, node->path)) note_move(c, arena, old, node);
        note_node(c, tl_icechunk_same_node(before, old_count, after[i]), after[i]);
    }
}

/* Frees what the changes hold. */
static tl_code encode_log(changes *c, const tl_icechunk_id *id, tl_room *out, tl_error *err)
{
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {[ID] = tl_fb_struct(id, sizeof *id)};
    for (int slot = NEW_GROUPS; slot < CHUNKS; slot++) {
        const tl_builder *ids = &c->lists[slot];
        const size_t size = sizeof(tl_icechunk_node_id);
        fields[slot].ref = tl_fb_put_vector(&c->b, ids->data, ids->length / size, size);
        c->b.has_failed |= ids->failed;
        free(ids->data);
    }
    fields[CHUNKS].ref = tl_fb_put_list(&c->b, &c->lists[CHUNKS]);
    fields[MOVES].ref = tl_fb_put_list(&c->b, &c->lists[MOVES]);
    return tl_icechunk_wrap(&c->b, tl_fb_put_table(&c->b, fields), TL_ICECHUNK_LOG_FILE, out, err);
}

tl_code tl_icechunk_log_encode_first(tl_room *out, tl_error *err)
{
    return encode_log(&(changes){0}, &tl_icechunk_first_snapshot, out, err);
}

static const char *make_message(tl_arena *arena, const changes *c)
{
    if (c->node_count == 1) return tl_arena_printf(arena, "%s /%s", c->verb, c->path);
    return tl_arena_printf(arena, "%s /%s, and change %zu more", c->verb, c->path,
                           c->node_count - 1);
}

tl_code tl_icechunk_draft_finish(tl_icechunk_proposal *proposal, const tl_icechunk_draft *draft,
                                 const char *message, tl_error *err)
{
    const tl_icechunk_commit_info *parent =
        tl_icechunk_repo_commit(proposal->repo, &draft->parent->version.id);
    const uint64_t earlier = parent && parent->version.time > draft->parent->version.time
                                 ? parent->version.time
                                 : draft->parent->version.time;
    tl_icechunk_version version = {.id = tl_icechunk_new_id(),
                                   .time = tl_icechunk_time_after(earlier)};
    changes c = {.flags = tl_bit(TL_ICECHUNK_MAY_COMMIT)};
    tl_room file;
    if (message) TL_TRY(tl_icechunk_check_text(message, "the message of a commit", err));
    compare(&c, proposal->arena, draft);
    TL_TRY(encode_log(&c, &version.id, &file, err));
    TL_TRY(tl_icechunk_propose_file(proposal, TL_ICECHUNK_LOG_FILE, &version.id, file, err));
    if (!c.node_count) return TL_OK;
    version.message = message ? message : make_message(proposal->arena, &c);
    TL_TRY(tl_icechunk_snapshot_encode(&version, draft->nodes, draft->node_count, &file, err));
    proposal->operation = (tl_icechunk_operation){
        .kind = TL_ICECHUNK_COMMIT, .label = proposal->db->label, .target = version};
    proposal->flags = c.flags;
    return tl_icechunk_propose_file(proposal, TL_ICECHUNK_SNAPSHOT_FILE, &version.id, file, err);
}
