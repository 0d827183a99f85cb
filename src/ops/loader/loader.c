/* Hands out a loader's batches, and keeps one window being read ahead of them. */
#include "ops/loader/loader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/latch.h"

struct tl_loader {
    tl_loader_plan *plan;
    tl_batch_pool *pool;
    tl_latch latch;
    /* Under the latch. */
    int64_t epoch, batch;
    tl_loader_pass *pass;         /* NULL until something is read at this position. */
    tl_loader_cursor cursor;      /* After the last window that was started. */
    tl_future *filling;           /* That window, until it has been seen to succeed. */
    int64_t filled, allocated;    /* The slots that are ready, and that have memory. */
    tl_loader_batch *head, *tail; /* From the next batch on. */
};

tl_code tl_loader_create(const tl_array *const *arrays, size_t count, const char *options,
                         tl_loader **out, tl_error *err)
{
    tl_loader *l = calloc(1, sizeof *l);
    *out = NULL;
    if (!l) return tl_no_memory(err);
    tl_code rc = tl_loader_plan_create(arrays, count, options, &l->plan, err);
    if (!rc) rc = tl_batch_pool_create(l->plan, &l->pool, err);
    if (rc)
        tl_loader_release(l);
    else
        *out = l;
    return rc;
}

static void drop_head(tl_loader *l)
{
    tl_loader_batch *batch = l->head;
    l->head = batch->next;
    if (!l->head) l->tail = NULL;
    tl_loader_batch_release(batch);
}

static void stop(tl_loader *l)
{
    if (l->filling && !tl_future_wait(l->filling, 0)) tl_future_cancel(l->filling);
    tl_future_release(l->filling);
    tl_loader_pass_release(l->pass);
    l->filling = NULL;
    l->pass = NULL;
    while (l->head) drop_head(l);
}

void tl_loader_release(tl_loader *l)
{
    if (!l) return;
    stop(l);
    tl_batch_pool_close(l->pool);
    tl_loader_plan_release(l->plan);
    free(l);
}

int64_t tl_loader_length(const tl_loader *l)
{
    return tl_loader_batch_count(l->plan);
}

size_t tl_loader_width(const tl_loader *l)
{
    return l->plan->count + l->plan->has_indices;
}

uint64_t tl_loader_fingerprint(const tl_loader *l)
{
    return tl_loader_plan_digest(l->plan);
}

tl_code tl_loader_seek(tl_loader *l, int64_t epoch, int64_t batch, tl_error *err)
{
    if (epoch < 0 || batch < 0)
        return tl_invalid(err, "There is no batch %" PRId64 " of epoch %" PRId64, batch, epoch);
    TL_TRY(tl_latch_take(&l->latch, err));
    stop(l);
    l->epoch = epoch;
    l->batch = batch;
    tl_latch_give(&l->latch);
    return TL_OK;
}

static int64_t next_slot(const tl_loader *l)
{
    return l->batch / l->plan->workers * l->plan->batch_size;
}

/* Gives memory to the slots up to the cursor. `*first` is the batch that has the slot `filled`. */
static tl_code allocate(tl_loader *l, tl_loader_batch **first, tl_error *err)
{
    const int64_t size = l->plan->batch_size;
    *first = l->filled < l->allocated ? l->tail : NULL;
    for (; l->allocated < l->cursor.slot; l->allocated += size) {
        tl_loader_batch *batch;
        TL_TRY(tl_loader_batch_create(l->pool, tl_min(size, l->cursor.length - l->allocated),
                                      &batch, err));
        *(l->tail ? &l->tail->next : &l->head) = batch;
        l->tail = batch;
        if (!*first) *first = batch;
    }
    return TL_OK;
}

/* Starts the window that has the slot `filled`. */
static tl_future *start_window(tl_loader *l)
{
    tl_loader_cursor start;
    do {
        tl_loader_piece piece;
        tl_loader_next_piece(l->plan, &l->cursor, l->cursor.slot, &piece);
        start = l->cursor;
        start.slot -= piece.count; /* It stays in its block, so the walk to it is not repeated. */
        while (tl_loader_next_piece(l->plan, &l->cursor, start.slot, &piece)) continue;
    } while (l->cursor.slot <= l->filled);
    tl_loader_batch *first;
    tl_error err;
    return allocate(l, &first, &err) ? tl_future_failed(&err)
                                     : tl_loader_fill(l->pass, &start, l->cursor.slot, first);
}

/* Whether the next batch is whole. If it is not, `filling` is pending or has failed. */
static bool advance(tl_loader *l)
{
    if (!l->pass && !l->filling) {
        l->cursor = tl_loader_cursor_start(l->plan, l->epoch, l->batch % l->plan->workers);
        l->filled = l->allocated = next_slot(l);
        l->pass = tl_loader_pass_create(l->plan, l->filled);
        l->filling = l->pass ? start_window(l) : tl_future_no_memory();
    }
    while (l->filled < tl_min(next_slot(l) + l->plan->batch_size, l->cursor.length)) {
        if (!tl_future_wait(l->filling, 0) || tl_future_result(l->filling, NULL)) return false;
        tl_future_release(l->filling);
        l->filled = l->cursor.slot;
        l->filling = l->filled < l->cursor.length ? start_window(l) : NULL;
    }
    return true;
}

tl_future *tl_loader_pending(tl_loader *l)
{
    if (tl_latch_take(&l->latch, NULL)) return NULL;
    tl_future *pending = NULL;
    while (!pending && l->batch < tl_loader_length(l) && !advance(l)) {
        if (!tl_future_wait(l->filling, 0))
            pending = tl_future_retain(l->filling);
        else if (tl_future_result(l->filling, NULL))
            break;
    }
    tl_latch_give(&l->latch);
    return pending;
}

static tl_code take_batch(tl_loader *l, tl_buffer **out, tl_error *err)
{
    while (!advance(l)) {
        const tl_code rc = tl_future_result(l->filling, err);
        if (rc) stop(l);
        if (rc) return rc;
    }
    for (size_t i = 0; i < l->head->width; i++) {
        out[i] = l->head->buffers[i];
        l->head->buffers[i] = NULL;
    }
    drop_head(l);
    l->batch += l->plan->workers;
    return TL_OK;
}

tl_code tl_loader_next(tl_loader *l, tl_buffer **out, tl_error *err)
{
    for (size_t i = 0; i < tl_loader_width(l); i++) out[i] = NULL;
    TL_TRY(tl_latch_take(&l->latch, err));
    const tl_code rc = l->batch < tl_loader_length(l) ? take_batch(l, out, err) : TL_OK;
    tl_latch_give(&l->latch);
    return rc;
}
