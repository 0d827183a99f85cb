/* Which metadata of an array is current: the driver's own, or what a transaction has made of it. */
#include <stdlib.h>

#include "array/engine/cache.h"
#include "kv/txn/transaction.h"
#include "platform/lock.h"
#include "platform/os.h"

/* A write to more cells than this ends the cache epoch of the whole array. */
enum { MOST_NOTED_CELLS = 1 << 16 };

/* An array as a participant in a transaction. It changes under the driver's lock. */
typedef struct participant {
    tl_participant base;
    tl_chunked *driver;
    tl_description *description; /* NULL while the driver's own is current. */
    double time;
    uint64_t version; /* Of the metadata's key, when that description was read. */
    atomic_bool has_written;
    /* If the array has a cache: the cells that were written, unless any may have been. */
    tl_table cells;
    bool has_written_anywhere;
} participant;

static participant *participant_of(tl_chunked *driver)
{
    const tl_txn_op *op = tl_txn_op_current();
    return op ? (participant *)tl_transaction_participant(op->transaction, driver) : NULL;
}

tl_description *tl_chunked_current(tl_chunked *driver)
{
    const participant *g = participant_of(driver);
    tl_lock(driver);
    tl_description *description = g && g->description ? g->description : driver->description;
    tl_ref(&description->refs);
    tl_unlock(driver);
    return description;
}

static void replace(tl_chunked *driver, tl_description **kept, double *checked,
                    tl_description *description, double time)
{
    tl_ref(&description->refs);
    tl_lock(driver);
    if (time >= *checked) {
        tl_description *old = *kept;
        *kept = description;
        *checked = time;
        description = old;
    }
    tl_unlock(driver);
    tl_description_release(description);
}

void tl_chunked_update(tl_chunked *driver, tl_description *description, double time)
{
    participant *g = participant_of(driver);
    if (g)
        replace(driver, &g->description, &g->time, description, time);
    else
        replace(driver, &driver->description, &driver->checked, description, time);
    if (!tl_txn_op_current() && !driver->is_unconfirmed)
        tl_cache_put_metadata(driver, description, time);
}

static tl_code metadata_state(const tl_chunked *driver, tl_key_state *out, tl_error *err)
{
    tl_txn_op *op = tl_txn_op_over(driver->base.kvstore);
    *out = (tl_key_state){0};
    return op ? tl_txn_op_state(op, driver->base.kvstore, driver->metadata_key, out, err) : TL_OK;
}

/* Chunks must not be committed to an array that has been deleted, or replaced by another. */
static tl_code check(tl_participant *base, tl_error *err)
{
    const participant *g = (participant *)base;
    tl_key_state state;
    if (!g->has_written || g->driver->assume_metadata) return TL_OK;
    TL_TRY(metadata_state(g->driver, &state, err));
    if (state.is_replaced || state.must_not_change) return TL_OK;
    tl_arena arena = {0};
    tl_description *stored;
    const tl_code rc = tl_chunked_reload(g->driver, &arena, &stored, NULL, err);
    tl_arena_free(&arena);
    return rc;
}

static void committed(tl_participant *base, bool succeeded)
{
    const participant *g = (participant *)base;
    tl_chunked *driver = g->driver;
    if (g->description && succeeded)
        replace(driver, &driver->description, &driver->checked, g->description, g->time);
    if (g->description) driver->is_outdated = true;
    if (g->has_written_anywhere || g->description) tl_cache_forget(driver);
    for (const tl_entry *cell = g->cells.oldest; cell; cell = cell->newer)
        tl_cache_forget_cell(driver, (const void *)cell->key);
    if (g->description) tl_cache_put_metadata(driver, NULL, 0);
}

static void destroy(tl_participant *base)
{
    participant *g = (participant *)base;
    tl_description_release(g->description);
    tl_table_clear(&g->cells, NULL);
    tl_driver_release(&g->driver->base);
    free(g);
}

tl_code tl_chunked_join(tl_chunked *driver, bool writes, tl_error *err)
{
    static const tl_participant_ops ops = {
        .check = check, .store = NULL, .committed = committed, .destroy = destroy};
    tl_txn_op *op = tl_txn_op_current();
    if (!op) return TL_OK;
    if (writes) op->has_written = true;
    if (!participant_of(driver)) {
        participant *g = calloc(1, sizeof *g);
        if (!g) return tl_no_memory(err);
        g->base.ops = &ops;
        g->driver = driver;
        tl_ref(&driver->base.refs);
        TL_TRY(tl_transaction_register(op->transaction, driver, &g->base, err));
    }
    if (writes) participant_of(driver)->has_written = true;
    return TL_OK;
}

static void note_cell(participant *g, const int64_t *cell)
{
    tl_lock(g->driver);
    g->has_written_anywhere |=
        !cell || g->cells.count >= MOST_NOTED_CELLS ||
        !tl_table_insert(&g->cells, cell, (size_t)g->driver->base.rank * sizeof *cell);
    tl_unlock(g->driver);
}

void tl_chunked_note_write(tl_chunked *driver, const tl_split *cells)
{
    if (!driver->cache.pool) return;
    participant *g = participant_of(driver);
    if (cells->count > MOST_NOTED_CELLS) {
        if (g)
            note_cell(g, NULL);
        else
            tl_cache_forget(driver);
        return;
    }
    for (int64_t i = 0; i < cells->count; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(cells, i, cell, &piece);
        if (g)
            note_cell(g, cell);
        else
            tl_cache_forget_cell(driver, cell);
    }
}

tl_code tl_chunked_adopt(tl_chunked *driver, tl_description *description, double time,
                         tl_error *err)
{
    tl_key_state state;
    tl_chunked_update(driver, description, time);
    TL_TRY(metadata_state(driver, &state, err));
    if (!tl_txn_op_current() || (!state.version && tl_txn_op_over(driver->base.kvstore)))
        return TL_OK;
    /* Outside the transaction this array may be another, or none. */
    driver->is_outdated = true;
    TL_TRY(tl_chunked_join(driver, false, err));
    tl_chunked_update(driver, description, time);
    participant_of(driver)->version = state.version;
    return TL_OK;
}

/* Handles that share a pool see each other's resizes. */
static tl_code follow_pool(tl_chunked *driver, tl_error *err)
{
    double time;
    tl_description *shared = tl_cache_metadata(driver, &time), *own = NULL;
    if (!shared) return TL_OK;
    tl_description *known = tl_chunked_current(driver);
    tl_lock(driver);
    const bool is_newer = time > driver->checked;
    tl_unlock(driver);
    const tl_code rc =
        is_newer ? tl_description_create(driver->format, shared->stored, driver->spec, &own, err)
                 : TL_OK;
    if (own && tl_is_same_array(known, own))
        replace(driver, &driver->description, &driver->checked, own, time);
    tl_description_release(own);
    tl_description_release(known);
    tl_description_release(shared);
    return rc == TL_RESOURCE_EXHAUSTED ? rc : TL_OK;
}

tl_code tl_chunked_refresh(tl_chunked *driver, tl_error *err)
{
    tl_key_state state;
    if (driver->assume_metadata) return TL_OK;
    TL_TRY(tl_chunked_join(driver, false, err));
    TL_TRY(metadata_state(driver, &state, err));
    participant *g = participant_of(driver);
    if (!g) TL_TRY(follow_pool(driver, err));
    tl_lock(driver);
    const bool own = g && g->description;
    const bool stale = (own ? g->time : driver->checked) < driver->metadata_staleness ||
                       (!own && driver->is_outdated) || (g && g->version != state.version);
    tl_unlock(driver);
    if (!stale) return TL_OK;

    const double time = tl_os_monotonic();
    const bool was_outdated = !g && atomic_exchange(&driver->is_outdated, false);
    tl_arena arena = {0};
    tl_description *fresh;
    const tl_code rc = tl_chunked_reload(driver, &arena, &fresh, NULL, err);
    if (!rc) tl_chunked_update(driver, fresh, time);
    if (rc && was_outdated) driver->is_outdated = true;
    tl_lock(driver);
    if (!rc && g) g->version = state.version;
    tl_unlock(driver);
    tl_arena_free(&arena);
    return rc;
}
