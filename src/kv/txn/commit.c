/* Stores a transaction's changes: through the stores' atomic commits, or key by key. */
#include <stdlib.h>

#include "kv/txn/parts.h"
#include "kv/update.h"

/* What storing one key holds, as far as the budget is concerned. */
#define KEY_COST (4 * TL_MIB)

/* The order of a commit that goes key by key. If it stops half way, no value has gone before the
 * one that takes over from it is stored, and no array shows with holes. */
typedef enum phase { OBSTACLES, VALUES, DELETIONS, METADATA, PHASES } phase;

/* The keys of one domain. */
typedef struct batch {
    tl_transaction *transaction;
    tl_pending **keys;
    int64_t count, changed;
    tl_commit *commit; /* NULL to go key by key. */
    tl_flush flush;
    phase phase;
} batch;

static bool is_metadata(const tl_pending *p)
{
    return p->last && p->last->ops->is_metadata;
}

static tl_code wrap(const tl_pending *p, tl_code code, tl_error *err)
{
    return tl_kv_wrap(p->root->store, tl_pending_key(p), p->version ? "writing" : "reading", code,
                      err);
}

/* Whether storing the key a second time does no harm. */
static bool is_repeatable(const tl_pending *p)
{
    return !p->required.length && !is_metadata(p);
}

static bool merges_with_stored(const tl_pending *p)
{
    return p->first && !p->is_replaced;
}

static bool is_conditional(const tl_pending *p)
{
    return p->required.length || merges_with_stored(p);
}

/* One key that is being stored. */
typedef struct storing {
    const batch *batch;
    tl_pending *pending;
    tl_generation condition;
} storing;

/* An unknown outcome must not pass for a conflict, after which callers run a transaction again. */
static tl_code commit_key(const tl_pending *p, tl_update *update, bool erase,
                          const tl_generation *condition, tl_error *err)
{
    tl_code rc = tl_update_commit(update, erase, condition, err);
    if (rc == TL_ABORTED && !is_repeatable(p))
        rc = tl_wrap(err, TL_UNAVAILABLE, "The commit may have taken effect");
    if (!rc && !update->result.length && p->required.length) return tl_pending_violated(p, err);
    return wrap(p, rc, err);
}

/* The old value stays open until the end, so that its generation cannot recur. */
static tl_code try_store(void *arg, tl_update *update, tl_error *err)
{
    storing *s = arg;
    const batch *b = s->batch;
    tl_pending *p = s->pending;
    const bool merges = merges_with_stored(p);
    tl_writer *writer;
    if (b->commit)
        TL_TRY(
            wrap(p, b->commit->ops->begin_write(b->commit, &p->change, &update->writer, err), err));
    TL_TRY(wrap(p, tl_update_writer(update, &writer, err), err));
    tl_object *old = tl_object_retain(p->value);
    bool erase = !old;
    tl_code rc = TL_OK;
    if (merges)
        rc = wrap(p, tl_kv_open(update->store, update->key, TL_ACCESS_WHOLE, &old, err), err);
    if (!rc && merges && p->required.length &&
        !tl_generation_equal(&p->required, tl_generation_in(old)))
        rc = tl_pending_violated(p, err);
    s->condition = merges ? *tl_generation_in(old) : p->required;
    if (!rc && p->first) {
        rc = tl_pending_apply(b->transaction, p, old, writer, &erase, err);
        if (is_metadata(p)) rc = wrap(p, rc, err);
    } else if (!rc && old) {
        rc = wrap(p, tl_spool_copy(old, writer, err), err);
    }
    if (!rc) rc = commit_key(p, update, erase, is_conditional(p) ? &s->condition : NULL, err);
    tl_object_release(old);
    return rc;
}

static tl_code store_key(batch *b, tl_pending *p, tl_error *err)
{
    storing s = {.batch = b, .pending = p};
    tl_update update = {.store = p->root->store,
                        .key = tl_pending_key(p),
                        .options = {.flush = &b->flush,
                                    .tidy = true,
                                    .may_stream = true,
                                    .is_unconditional = !is_conditional(p),
                                    .condition = &s.condition},
                        .is_repeatable = is_repeatable(p),
                        .writes_itself = b->commit};
    return tl_kv_update(&update, try_store, &s, err);
}

/* Finds a conflict before anything is written. */
static tl_code verify(void *arg, int64_t index, tl_error *err)
{
    const batch *b = arg;
    tl_pending *p = b->keys[index];
    const bool merges = is_metadata(p) && !p->is_replaced;
    tl_key_view view = {0};
    const char *key = tl_pending_key(p);
    if (p->version && !is_metadata(p) && is_conditional(p))
        TL_TRY(wrap(p, tl_kv_check_conditions(p->root->store, key, err), err));
    if (!p->required.length && !merges) return TL_OK;
    TL_TRY(wrap(p, tl_generation_check_condition(&p->required, err), err));
    tl_code rc = wrap(p, tl_kv_open(p->root->store, key, TL_ACCESS_NOTHING, &view.base, err), err);
    if (!rc && p->required.length &&
        !tl_generation_equal(&p->required, tl_generation_in(view.base)))
        rc = tl_pending_violated(p, err);
    tl_key_view_release(&view);
    if (rc || p->required.length) return rc;
    rc = tl_pending_read(b->transaction, p, p->root->store, key, TL_ACCESS_WHOLE, &view, err);
    tl_key_view_release(&view);
    return wrap(p, rc, err);
}

static phase phase_of(const tl_pending *p)
{
    if (p->is_erased) return p->is_in_the_way ? OBSTACLES : DELETIONS;
    return is_metadata(p) ? METADATA : VALUES;
}

static tl_code store_in_phase(void *arg, int64_t index, tl_error *err)
{
    batch *b = arg;
    tl_pending *p = b->keys[index];
    return p->version && phase_of(p) == b->phase ? store_key(b, p, err) : TL_OK;
}

/* Among files, one name cannot be both a key and a folder. */
static void find_obstacles(const batch *b)
{
    for (int64_t i = 0; i < b->count; i++) {
        tl_pending *p = b->keys[i];
        for (const char *slash = tl_pending_key(p); (slash = strchr(slash, '/')); slash++) {
            const tl_entry *entry =
                tl_table_find(&b->transaction->keys, p->name, (size_t)(slash - p->name));
            tl_pending *above = entry ? entry->value : NULL;
            if (above && above->version && p->version && above->is_erased != p->is_erased)
                (p->is_erased ? p : above)->is_in_the_way = true;
        }
    }
}

static tl_code store_by_key(batch *b, tl_error *err)
{
    const tl_kvstore *store = b->keys[0]->root->store;
    bool is_needed[PHASES] = {0};
    find_obstacles(b);
    for (int64_t i = 0; i < b->count; i++) {
        if (!b->keys[i]->version) continue;
        store = b->keys[i]->root->store;
        is_needed[phase_of(b->keys[i])] = true;
    }
    for (b->phase = OBSTACLES; b->phase < PHASES; b->phase++)
        if (is_needed[b->phase])
            TL_TRY(tl_kv_flush(store, &b->flush,
                               tl_parallel_for(b->count, KEY_COST, store_in_phase, b, err), err));
    return TL_OK;
}

static tl_code stage(void *arg, int64_t index, tl_error *err)
{
    batch *b = arg;
    tl_pending *p = b->keys[index];
    if (!p->change.conflicted) return TL_OK;
    return p->version
               ? store_key(b, p, err)
               : wrap(p, b->commit->ops->require(b->commit, &p->change, &p->required, err), err);
}

/* Only the keys whose conditions have failed are staged again. */
static tl_code try_publish(void *arg, tl_update *update, tl_error *err)
{
    batch *b = arg;
    bool done = false;
    TL_TRY(tl_parallel_for(b->count, KEY_COST, stage, b, err));
    if (b->transaction->is_prepared)
        return b->commit->ops->prepare(b->commit, &b->transaction->prepared, err);
    TL_TRY(b->commit->ops->publish(b->commit, &done, err));
    if (done) return TL_OK;
    for (int64_t i = 0; i < b->count; i++)
        if (b->keys[i]->change.conflicted && b->keys[i]->required.length)
            return tl_pending_violated(b->keys[i], err);
    tl_update_lost(update, NULL);
    return TL_OK;
}

static tl_code store_at_once(batch *b, tl_arena *arena, tl_error *err)
{
    const tl_kvstore **stores =
        tl_arena_array(arena, b->transaction->roots.count, sizeof(tl_kvstore *));
    size_t store_count = 0;
    for (int64_t i = 0; stores && i < b->count; i++) {
        tl_pending *p = b->keys[i];
        const tl_kvstore *store = p->root->store;
        p->change =
            (tl_change){.store = store,
                        .key = tl_arena_printf(arena, "%s%s", store->path, tl_pending_key(p)),
                        .conflicted = true,
                        .staged = NULL};
        if (!p->root->listed) stores[store_count++] = store;
        p->root->listed = true;
    }
    if (!stores || arena->failed) return tl_no_memory(err);
    TL_TRY(b->keys[0]->root->store->kv->ops->begin_commit(stores, store_count, &b->commit, err));
    b->commit->message = b->transaction->message;
    tl_update update = {.store = stores[0], .key = "", .writes_itself = true};
    const tl_code rc = tl_kv_update(&update, try_publish, b, err);
    b->commit->ops->destroy(b->commit);
    return rc;
}

/* Writing a single key is atomic as it is. */
static bool goes_at_once(const batch *b)
{
    const tl_kv_ops *ops = b->keys[0]->root->store->kv->ops;
    if (!b->changed || !ops->begin_commit) return false;
    return ops->prefers_commits || ((b->transaction->flags & TL_ATOMIC) && b->count > 1);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(tl_pending *const *)a)->name, (*(tl_pending *const *)b)->name);
}

static batch batch_at(tl_transaction *t, tl_pending **first, tl_pending **end)
{
    batch b = {.transaction = t, .keys = first};
    while (first + b.count < end &&
           tl_streq(first[b.count]->root->site.domain, first[0]->root->site.domain))
        b.changed += first[b.count++]->version != 0;
    return b;
}

static tl_code store_all(tl_transaction *t, tl_arena *arena, tl_error *err)
{
    TL_TRY(tl_transaction_settle_ranges(t, err));
    tl_pending **keys = tl_arena_array(arena, t->keys.count + 1, sizeof(tl_pending *)),
               **end = keys;
    if (!keys) return tl_no_memory(err);
    for (const tl_entry *entry = t->keys.oldest; entry; entry = entry->newer) {
        tl_pending *p = entry->value;
        if (p->version || p->required.length) *end++ = p;
    }
    qsort(keys, (size_t)(end - keys), sizeof(tl_pending *), compare_names);
    batch b;
    for (tl_pending **at = keys; at < end; at += b.count) {
        b = batch_at(t, at, end);
        if (t->is_prepared && (b.count < end - keys || !tl_kvstore_can_prepare((*at)->root->store)))
            return tl_fail(err, TL_UNIMPLEMENTED,
                           "The changes to %s cannot be prepared: they must all lie in one branch "
                           "of a repository",
                           tl_kv_show((*at)->root->store, "").text);
        if (b.count < end - keys || !goes_at_once(&b))
            TL_TRY(tl_parallel_for(b.count, 0, verify, &b, err));
    }
    for (tl_pending **at = keys; at < end; at += b.count) {
        b = batch_at(t, at, end);
        if (b.changed)
            TL_TRY(goes_at_once(&b) ? store_at_once(&b, arena, err) : store_by_key(&b, err));
    }
    return TL_OK;
}

tl_code tl_transaction_store(tl_transaction *t, tl_error *err)
{
    tl_arena arena = {0};
    tl_scope untracked;
    tl_untracked_enter(&untracked);
    const tl_code rc = store_all(t, &arena, err);
    tl_scope_leave(&untracked);
    tl_arena_free(&arena);
    return rc;
}
