/* Reads and writes consolidated metadata, and tells which groups' has changed. */
#include "array/engine/consolidated.h"

#include <stdlib.h>

#include "kv/txn/transaction.h"
#include "platform/lock.h"

tl_code tl_consolidated_read(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                             tl_consolidated *out, tl_error *err)
{
    const char *key = format->consolidated_key;
    *out = (tl_consolidated){0};
    if (!key) return TL_OK;
    TL_TRY(tl_kv_get_json(arena, group, key, &out->document, &out->generation, err));
    tl_code rc = format->consolidation->unpack(arena, format, out, err);
    return tl_kv_wrap(group, key, "reading",
                      rc == TL_INVALID_ARGUMENT ? TL_FAILED_PRECONDITION : rc, err);
}

tl_code tl_consolidated_add(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                            const char *folder, tl_json *copies, tl_error *err)
{
    const bool has_one_key = tl_streq(format->group_key, format->metadata_key);
    const char *const names[] = {format->metadata_key, has_one_key ? NULL : format->group_key,
                                 format->attributes_key};
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        if (!names[i]) continue;
        const char *key = tl_arena_printf(arena, "%s%s", folder, names[i]);
        const tl_json *value;
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(tl_kv_get_json(arena, group, key, &value, NULL, err));
        if (names[i] != format->attributes_key)
            value = format->consolidation->copy_of(arena, value);
        tl_json_append(arena, copies, tl_json_string(arena, key), value);
    }
    return TL_OK;
}

tl_code tl_consolidated_commit(tl_update *update, const tl_format *format,
                               const tl_consolidated *old, const tl_json *copies, tl_error *err)
{
    const tl_json *document =
        format->consolidation->pack(&update->arena, format, old->document, copies);
    return tl_update_put_json(update, document, &old->generation, err);
}

/* ---- The latest changes, each as a hash of its group's site ---- */

enum { REMEMBERED_CHANGES = 4096, ANY_GROUP = 0 };

static _Atomic int64_t watchers;
static _Atomic uint64_t change_count; /* Changes under the lock of `changes`. */
static uint64_t changes[REMEMBERED_CHANGES];

uint64_t tl_consolidated_watch(void)
{
    watchers++;
    return change_count;
}

void tl_consolidated_unwatch(void)
{
    watchers--;
}

/* The keys of a plain adapter may also be reached through its bases, at other sites. */
static uint64_t hash_of(const tl_kvstore *group)
{
    if (!group || (group->kv->base_count && !group->kv->ops->locate)) return ANY_GROUP;
    tl_arena arena = {0};
    tl_site site;
    tl_scope outside;
    uint64_t hash = ANY_GROUP;
    tl_txn_op_enter(&outside, NULL);
    if (!tl_kv_locate(group, &arena, &site, NULL))
        hash = 3 * tl_table_hash(site.domain, strlen(site.domain)) +
               tl_table_hash(site.path, strlen(site.path));
    tl_scope_leave(&outside);
    tl_arena_free(&arena);
    return hash;
}

static void record(uint64_t hash)
{
    tl_lock(changes);
    changes[change_count++ % REMEMBERED_CHANGES] = hash;
    tl_unlock(changes);
}

bool tl_consolidated_has_changed(const tl_kvstore *group, _Atomic uint64_t *seen)
{
    uint64_t next = *seen;
    if (next == change_count) return false;
    const uint64_t own = hash_of(group);
    tl_lock(changes);
    bool has_changed = own == ANY_GROUP || change_count - next > REMEMBERED_CHANGES;
    for (; !has_changed && next < change_count; next++) {
        const uint64_t hash = changes[next % REMEMBERED_CHANGES];
        has_changed = hash == own || hash == ANY_GROUP;
    }
    tl_unlock(changes);
    if (!has_changed) *seen = next;
    return has_changed;
}

typedef struct pending_change {
    tl_participant base;
    uint64_t hash;
} pending_change;

static void record_pending(tl_participant *change, bool succeeded)
{
    record(((pending_change *)change)->hash);
}

static void free_pending(tl_participant *change)
{
    free(change);
}

tl_code tl_consolidated_note_change(const tl_kvstore *group, tl_error *err)
{
    static const tl_participant_ops ops = {.committed = record_pending, .destroy = free_pending};
    const tl_txn_op *op = group ? tl_txn_op_current() : NULL;
    if (!op && watchers) record(hash_of(group));
    if (!op) return TL_OK;
    pending_change *change = malloc(sizeof *change);
    if (!change) return tl_no_memory(err);
    *change = (pending_change){.base = {&ops}, .hash = hash_of(group)};
    return tl_transaction_register(op->transaction, NULL, &change->base, err);
}
