/* Finds the keys in which two snapshots differ, and reads no manifest that they share. */
#include <inttypes.h>
#include <stdlib.h>

#include "stores/icechunk/ops/jobs.h"

typedef struct comparison {
    tl_icechunk *db;
    const tl_icechunk_snapshot *from, *to;
    const char *prefix;
    tl_change_visitor visit;
    void *arg;
} comparison;

static tl_code note_presence(void *is_there, const tl_icechunk_ref *ref, tl_error *err)
{
    *(bool *)is_there = ref->kind != TL_ICECHUNK_ABSENT;
    return TL_OK;
}

static tl_code report(const comparison *c, const char *key, tl_error *err)
{
    bool was = false, is = false;
    if (!tl_starts_with(key, c->prefix)) return TL_OK;
    TL_TRY(tl_work_check(err));
    TL_TRY(tl_icechunk_look_up(c->db, c->from, key, note_presence, &was, err));
    TL_TRY(tl_icechunk_look_up(c->db, c->to, key, note_presence, &is, err));
    if (!was && !is) return TL_OK;
    return c->visit(c->arg, key, !was ? TL_KEY_ADDED : is ? TL_KEY_REPLACED : TL_KEY_REMOVED, err);
}

/* Reports the chunks of an array that differ from those of `other`, which may be NULL. */
static tl_code report_chunks(const comparison *c, tl_arena *arena, const char *folder,
                             tl_icechunk_node node, const tl_icechunk_node *other, tl_error *err)
{
    tl_builder key = {0};
    tl_code rc = tl_icechunk_compare_splits(c->db, arena, other, &node, err);
    const uint32_t *index = node.touched;
    for (size_t i = 0; !rc && i < node.touched_count; i++) {
        key.length = 0;
        tl_builder_printf(&key, "%sc", folder);
        for (int d = 0; d < node.rank; d++) tl_builder_printf(&key, "/%" PRIu32, *index++);
        rc = key.failed ? tl_no_memory(err) : report(c, key.data, err);
    }
    free(key.data);
    return rc;
}

/* The nodes have one path. Either may be NULL. */
static tl_code compare_nodes(const comparison *c, tl_arena *arena, const tl_icechunk_node *a,
                             const tl_icechunk_node *b, tl_error *err)
{
    const char *path = (a ? a : b)->path,
               *folder = *path ? tl_arena_printf(arena, "%s/", path) : "",
               *metadata = tl_arena_printf(arena, "%s" TL_ICECHUNK_METADATA, folder);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (!tl_starts_with(folder, c->prefix) && !tl_starts_with(c->prefix, folder)) return TL_OK;
    if (!a || !b || a->metadata.size != b->metadata.size ||
        memcmp(a->metadata.data, b->metadata.data, (size_t)a->metadata.size) != 0)
        TL_TRY(report(c, metadata, err));
    if (a && !a->is_array) a = NULL;
    if (b && !b->is_array) b = NULL;
    const bool are_alike = a && b && a->rank == b->rank;
    if (a && !are_alike) TL_TRY(report_chunks(c, arena, folder, *a, NULL, err));
    return b ? report_chunks(c, arena, folder, *b, are_alike ? a : NULL, err) : TL_OK;
}

static tl_code compare_snapshots(const comparison *c, tl_error *err)
{
    for (size_t i = 0, k = 0; i < c->from->node_count || k < c->to->node_count;) {
        const int order = i == c->from->node_count ? 1
                          : k == c->to->node_count
                              ? -1
                              : tl_icechunk_by_path(&c->from->nodes[i], &c->to->nodes[k]);
        const tl_icechunk_node *a = order <= 0 ? &c->from->nodes[i++] : NULL,
                               *b = order >= 0 ? &c->to->nodes[k++] : NULL;
        tl_arena arena = {0};
        TL_TRY(tl_arena_finish(&arena, compare_nodes(c, &arena, a, b, err), err));
    }
    return TL_OK;
}

tl_code tl_icechunk_compare_stores(const tl_kvstore *from, const tl_kvstore *to,
                                   tl_change_visitor visit, void *arg, tl_error *err)
{
    static const tl_icechunk_snapshot empty;
    tl_kv_version *a = NULL, *b = NULL;
    tl_code rc = from ? tl_versioned_choose((tl_versioned_kv *)from->kv, &a, err) : TL_OK;
    if (!rc) rc = tl_versioned_choose((tl_versioned_kv *)to->kv, &b, err);
    const comparison c = {.db = (tl_icechunk *)to->kv,
                          .from = a ? (const tl_icechunk_snapshot *)a : &empty,
                          .to = (const tl_icechunk_snapshot *)b,
                          .prefix = to->path,
                          .visit = visit,
                          .arg = arg};
    if (!rc) rc = compare_snapshots(&c, err);
    tl_kv_version_release(a);
    tl_kv_version_release(b);
    return rc;
}
