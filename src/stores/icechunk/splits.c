/* Decides which manifests hold an array's chunks, and rewrites those that a commit changes.
 *
 * A manifest keeps its box, and is cut up once it is large. So a commit's cost follows its own size
 * and not the array's. Chunks outside every box get a new one, which takes in whatever it overlaps.
 */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

/* New chunks join a neighbour that has few, or each append would add a manifest. */
enum { MOST_REFS = 1 << 15, FEW_REFS = 1 << 12 };

/* A reference, in an edit or else in a manifest. */
typedef struct item {
    const uint32_t *index;
    const tl_icechunk_edit *edit;
    tl_icechunk_cursor *cursor;
    uint32_t position;
    int rank;
} item;

typedef struct box {
    tl_icechunk_extent extents[TL_MAX_RANK];
} box;

/* What is rewritten together. */
typedef struct group {
    tl_arena arena;
    tl_builder sources, items, made; /* Of pointers to splits, of items, and of splits. */
} group;

typedef struct rewriting {
    tl_icechunk_proposal *proposal;
    const tl_icechunk_node *node;
    group *groups; /* One for each split, and last the one that has the new box. */
    bool *is_taken_in;
} rewriting;

/* ---- Gathering references ---- */

static int by_index(const void *first, const void *second)
{
    const item *a = first, *b = second;
    const int order = tl_icechunk_index_compare(a->index, b->index, a->rank);
    return order ? order : !a->edit - !b->edit;
}

bool tl_icechunk_grid_holds(const tl_icechunk_node *node, const uint32_t *index)
{
    for (int d = 0; d < node->rank; d++)
        if (index[d] >= node->dimensions[d].chunk_count) return false;
    return true;
}

static void close_cursor(void *cursor)
{
    tl_icechunk_cursor_close(cursor, TL_CANCELLED, NULL);
}

/* The arena holds the manifest. */
static tl_code gather(tl_icechunk *db, tl_arena *arena, const tl_icechunk_node *node,
                      const tl_icechunk_split *split, tl_builder *items, tl_error *err)
{
    tl_icechunk_cursor *cursor = tl_arena_zeroed(arena, sizeof *cursor);
    if (!cursor) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, cursor, close_cursor, err));
    TL_TRY(tl_icechunk_cursor_open(db, node, split, cursor, err));
    const uint32_t *previous = NULL;
    for (uint32_t at = 0; at < cursor->refs.count && !cursor->fb.is_damaged; at++) {
        const item found = {.index = tl_icechunk_cursor_next(cursor, at, &previous),
                            .cursor = cursor,
                            .position = at,
                            .rank = node->rank};
        if (tl_icechunk_box_holds(split->box, node->rank, found.index) &&
            tl_icechunk_grid_holds(node, found.index))
            tl_builder_add(items, &found, sizeof found);
    }
    if (cursor->fb.is_damaged) return tl_icechunk_cursor_close(cursor, TL_OK, err);
    return items->failed ? tl_no_memory(err) : tl_work_check(err);
}

static size_t sort_items(tl_builder *items)
{
    const size_t count = items->length / sizeof(item);
    if (count) qsort(items->data, count, sizeof(item), by_index);
    return count;
}

static tl_code ref_of(const item *it, tl_icechunk_location *room, tl_icechunk_ref *out,
                      tl_error *err)
{
    if (!it->edit) return tl_icechunk_cursor_ref(it->cursor, it->position, room, out, err);
    *out = it->edit->ref;
    return TL_OK;
}

/* ---- Writing manifests ---- */

static void widen(tl_icechunk_extent *extent, uint32_t from, uint32_t to)
{
    if (!extent->to || from < extent->from) extent->from = from;
    if (to > extent->to) extent->to = to;
}

static tl_code write_manifest(const rewriting *r, group *g, const item *items, size_t count,
                              tl_error *err)
{
    const int rank = r->node->rank;
    tl_icechunk_extent *extents = tl_arena_zeroed(&g->arena, ((size_t)rank + 1) * sizeof *extents);
    tl_icechunk_split split = {
        .manifest = tl_icechunk_new_id(), .ref_count = (uint32_t)count, .box = extents};
    tl_icechunk_ref_writer writer = {0};
    tl_icechunk_location room;
    tl_builder refs = {0};
    tl_room file;
    tl_code rc = extents ? tl_work_check(err) : tl_no_memory(err);
    for (const item *it = items; it < items + count && !rc; it++) {
        tl_icechunk_ref ref;
        if ((rc = ref_of(it, &room, &ref, err))) break;
        tl_fb_list_add(&refs, tl_icechunk_ref_encode(&writer, it->index, rank, &ref));
        for (int d = 0; d < rank; d++) widen(&extents[d], it->index[d], it->index[d] + 1);
    }
    if (rc) {
        free(refs.data);
        free(writer.builder.data);
        return rc;
    }
    TL_TRY(tl_icechunk_manifest_encode(&writer, &refs, &split.manifest, r->node, &file, err));
    split.file_size = (uint64_t)file.size;
    tl_builder_add(&g->made, &split, sizeof split);
    return tl_icechunk_propose_file(r->proposal, TL_ICECHUNK_MANIFEST_FILE, &split.manifest, file,
                                    err);
}

/* The items agree in the coordinates before `dim`. Cuts between two values of that one give boxes
 * that do not overlap. */
static tl_code write_manifests(const rewriting *r, group *g, const item *items, size_t count,
                               int dim, tl_error *err)
{
    while (count > MOST_REFS) {
        const uint32_t straddling = items[MOST_REFS].index[dim];
        size_t taken = MOST_REFS;
        while (taken && items[taken - 1].index[dim] == straddling) taken--;
        if (!taken)
            while (taken < count && items[taken].index[dim] == straddling) taken++;
        TL_TRY(write_manifests(r, g, items, taken, dim + 1, err));
        items += taken;
        count -= taken;
    }
    return count ? write_manifest(r, g, items, count, err) : TL_OK;
}

static tl_code merge(const rewriting *r, group *g, tl_arena *manifests, tl_error *err)
{
    const tl_icechunk_split **sources = (void *)g->sources.data;
    if (g->sources.failed || g->items.failed) return tl_no_memory(err);
    for (size_t i = 0; i < g->sources.length / sizeof(void *); i++) {
        TL_TRY(gather(r->proposal->db, manifests, r->node, sources[i], &g->items, err));
        tl_icechunk_forget_manifest(r->proposal->db, &sources[i]->manifest);
    }
    item *items = (item *)g->items.data;
    const uint32_t *previous = NULL;
    size_t kept = 0;
    for (size_t i = 0, count = sort_items(&g->items); i < count; i++) {
        const bool is_new =
            !i || tl_icechunk_index_compare(previous, items[i].index, r->node->rank);
        previous = items[i].index;
        if (is_new && (!items[i].edit || items[i].edit->ref.kind)) items[kept++] = items[i];
    }
    TL_TRY(write_manifests(r, g, items, kept, 0, err));
    return g->made.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code rewrite_group(void *arg, int64_t index, tl_error *err)
{
    const rewriting *r = arg;
    group *g = &r->groups[index];
    tl_arena manifests = {0};
    const tl_code rc = tl_arena_finish(&manifests, merge(r, g, &manifests, err), err);
    free(g->items.data);
    g->items = (tl_builder){0};
    return rc;
}

/* ---- Choosing groups ---- */

static bool overlaps(const box *a, const tl_icechunk_extent *b, int rank)
{
    for (int d = 0; d < rank; d++)
        if (a->extents[d].from >= b[d].to || b[d].from >= a->extents[d].to) return false;
    return true;
}

/* Widens the box until it holds each split that it overlaps. Returns their number of references. */
static int64_t take_in(const tl_icechunk_node *node, box *b)
{
    for (;;) {
        const box before = *b;
        int64_t refs = 0;
        for (const tl_icechunk_split *s = node->splits; s != node->splits + node->split_count;
             s++) {
            if (!overlaps(b, s->box, node->rank)) continue;
            for (int d = 0; d < node->rank; d++)
                widen(&b->extents[d], s->box[d].from, s->box[d].to);
            refs += s->ref_count;
        }
        if (!memcmp(&before, b, sizeof before)) return refs;
    }
}

static void choose_new_box(const tl_icechunk_node *node, box *b)
{
    const int64_t needed = take_in(node, b);
    const tl_icechunk_split *nearest = NULL;
    int64_t least = INT64_MAX;
    for (const tl_icechunk_split *s = node->splits; s != node->splits + node->split_count; s++) {
        if (s->ref_count >= FEW_REFS || overlaps(b, s->box, node->rank)) continue;
        const int64_t gap =
            tl_max((int64_t)s->box->from - b->extents->to, (int64_t)b->extents->from - s->box->to);
        if (gap <= least) nearest = s;
        least = tl_min(least, gap);
    }
    if (!nearest) return;
    box wider = *b;
    for (int d = 0; d < node->rank; d++)
        widen(&wider.extents[d], nearest->box[d].from, nearest->box[d].to);
    if (take_in(node, &wider) - needed < FEW_REFS) *b = wider;
}

static bool leaves_grid(const tl_icechunk_node *node, const tl_icechunk_split *split)
{
    for (int d = 0; d < node->rank; d++)
        if (split->box[d].to > node->dimensions[d].chunk_count) return true;
    return false;
}

static void form_groups(const rewriting *r, tl_icechunk_edit *const *edits, size_t count)
{
    const tl_icechunk_node *node = r->node;
    group *last = &r->groups[node->split_count];
    box fresh = {0};
    bool has_fresh = false;
    for (size_t i = 0; i < count; i++) {
        const uint32_t *index = edits[i]->index;
        if (!edits[i]->ref.kind || tl_icechunk_find_split(node, index)) continue;
        for (int d = 0; d < node->rank; d++) widen(&fresh.extents[d], index[d], index[d] + 1);
        has_fresh = true;
    }
    if (has_fresh && node->split_count) choose_new_box(node, &fresh);
    for (size_t i = 0; i < node->split_count; i++)
        r->is_taken_in[i] = has_fresh && overlaps(&fresh, node->splits[i].box, node->rank);
    for (size_t i = 0; i < count; i++) {
        const item edited = {.index = edits[i]->index, .edit = edits[i], .rank = node->rank};
        const tl_icechunk_split *split = tl_icechunk_find_split(node, edited.index);
        const ptrdiff_t at = split ? split - node->splits : 0;
        tl_builder_add(&(split && !r->is_taken_in[at] ? &r->groups[at] : last)->items, &edited,
                       sizeof edited);
    }
    for (size_t i = 0; i < node->split_count; i++) {
        const tl_icechunk_split *split = &node->splits[i];
        group *g = r->is_taken_in[i] ? last : &r->groups[i];
        if (g == last || g->items.length || leaves_grid(node, split))
            tl_builder_add(&g->sources, &split, sizeof(void *));
        else
            tl_builder_add(&g->made, split, sizeof *split);
    }
}

static void free_group(void *arg)
{
    group *g = arg;
    tl_arena_free(&g->arena);
    free(g->sources.data);
    free(g->items.data);
    free(g->made.data);
}

tl_code tl_icechunk_rewrite_splits(tl_icechunk_proposal *proposal, tl_arena *arena,
                                   tl_icechunk_node *node, tl_icechunk_edit *const *edits,
                                   size_t count, tl_error *err)
{
    const size_t group_count = node->split_count + 1, rank = (size_t)node->rank;
    rewriting r = {.proposal = proposal,
                   .node = node,
                   .groups = tl_arena_zeroed(arena, group_count * sizeof(group)),
                   .is_taken_in = tl_arena_zeroed(arena, group_count)};
    uint32_t *touched = tl_arena_array(arena, count * rank + 1, sizeof *touched);
    if (!r.groups || !r.is_taken_in || !touched) return tl_no_memory(err);
    for (size_t i = 0; i < group_count; i++)
        TL_TRY(tl_arena_adopt(arena, &r.groups[i], free_group, err));
    form_groups(&r, edits, count);
    TL_TRY(tl_parallel_for((int64_t)group_count, 16 * TL_MIB, rewrite_group, &r, err));
    tl_builder *all = &r.groups->made;
    for (const group *g = r.groups + 1; g < r.groups + group_count; g++)
        if (g->made.length) tl_builder_add(all, g->made.data, g->made.length);
    for (size_t i = 0; i < count; i++)
        memcpy(touched + i * rank, edits[i]->index, rank * sizeof *touched);
    node->splits = (void *)all->data;
    node->split_count = all->length / sizeof *node->splits;
    node->touched = touched;
    node->touched_count = count;
    return all->failed ? tl_no_memory(err) : TL_OK;
}

/* ---- Comparing ---- */

static bool has_split(const tl_icechunk_node *node, const tl_icechunk_split *split)
{
    uint32_t corner[TL_MAX_RANK];
    for (int d = 0; d < node->rank; d++) corner[d] = split->box[d].from;
    const tl_icechunk_split *own = tl_icechunk_find_split(node, corner);
    return own && !tl_icechunk_by_id(own, split) &&
           !memcmp(own->box, split->box, (size_t)node->rank * sizeof *own->box);
}

static tl_code gather_unshared(tl_icechunk *db, tl_arena *arena, const tl_icechunk_node *node,
                               const tl_icechunk_node *other, tl_builder *items, tl_error *err)
{
    for (size_t i = 0; i < node->split_count; i++)
        if (!other || node->rank > TL_MAX_RANK || !has_split(other, &node->splits[i]))
            TL_TRY(gather(db, arena, node, &node->splits[i], items, err));
    return TL_OK;
}

static tl_code are_alike(const item *pair, bool *out, tl_error *err)
{
    tl_generation generations[2];
    for (int i = 0; i < 2; i++) {
        tl_icechunk_location room;
        tl_icechunk_ref ref;
        TL_TRY(ref_of(&pair[i], &room, &ref, err));
        generations[i] = tl_icechunk_generation(&ref);
    }
    *out = tl_generation_equal(&generations[0], &generations[1]);
    return TL_OK;
}

static tl_code note_differences(tl_arena *arena, tl_builder *gathered, tl_icechunk_node *node,
                                tl_error *err)
{
    const size_t count = sort_items(gathered), rank = (size_t)node->rank;
    const item *items = (item *)gathered->data;
    uint32_t *touched = tl_arena_array(arena, count * rank + 1, sizeof *touched);
    if (!(node->touched = touched)) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        bool is_same = false;
        if (i + 1 < count && !by_index(&items[i], &items[i + 1]))
            TL_TRY(are_alike(&items[i++], &is_same, err));
        if (!is_same)
            memcpy(touched + node->touched_count++ * rank, items[i].index, rank * sizeof *touched);
    }
    return TL_OK;
}

tl_code tl_icechunk_compare_splits(tl_icechunk *db, tl_arena *arena, const tl_icechunk_node *old,
                                   tl_icechunk_node *node, tl_error *err)
{
    tl_arena manifests = {0};
    tl_builder items = {0};
    if (old && old->rank != node->rank) old = NULL;
    tl_code rc = gather_unshared(db, &manifests, node, old, &items, err);
    if (!rc && old) rc = gather_unshared(db, &manifests, old, node, &items, err);
    if (!rc) rc = note_differences(arena, &items, node, err);
    free(items.data);
    return tl_arena_finish(&manifests, rc, err);
}
