/* Makes the requests of a transaction that name keys take effect in the order of the calls.
 *
 * Keys share a few lanes, each of which knows its latest change. No thread waits meanwhile.
 */
#include <stdlib.h>

#include "kv/txn/parts.h"
#include "runtime/future.h"

typedef struct waiter {
    tl_refs awaited;
    tl_future *future;
} waiter;

static void count_down(tl_future *earlier, void *arg)
{
    waiter *self = arg;
    if (!tl_unref(&self->awaited)) return;
    tl_future_release(tl_future_start(self->future));
    free(self);
}

/* A key's last part is the same through every handle. */
static size_t lane_of(const tl_kvstore *store, const char *key)
{
    size_t hash = 0;
    for (const char *const *text = TL_NAMES(store->path, key); *text; text++)
        for (const char *at = *text; *at; at++)
            hash = *at == '/' ? 0 : hash * 31 + (unsigned char)*at;
    return hash % TL_LANES;
}

static void refuse_for_memory(tl_future *future)
{
    tl_error refusal;
    tl_no_memory(&refusal);
    tl_future_refuse(future, &refusal);
}

tl_future *tl_txn_op_start_in_order(tl_txn_op *op, const tl_kvstore *store, const char *key,
                                    bool changes, tl_future *future)
{
    waiter *self = op ? malloc(sizeof *self) : NULL;
    if (op && !self) refuse_for_memory(future);
    if (!self) return tl_future_start(future);
    *self = (waiter){1, tl_future_retain(future)};

    tl_transaction *t = op->transaction;
    const size_t first = key ? lane_of(store, key) : 0, count = key ? 1 : TL_LANES;
    tl_future *earlier[TL_LANES];
    tl_lock(t);
    for (size_t i = 0; i < count; i++) {
        tl_future **latest = &t->lanes[first + i];
        earlier[i] = *latest;
        if (changes)
            *latest = tl_future_retain(future);
        else if (*latest)
            tl_future_retain(*latest);
    }
    tl_unlock(t);
    for (size_t i = 0; i < count; i++) {
        if (!earlier[i]) continue;
        tl_ref(&self->awaited);
        if (tl_future_notify(earlier[i], count_down, self, NULL)) {
            /* Later requests would no longer wait for the earlier one. */
            tl_error failure;
            tl_transaction_fail(t, tl_no_memory(&failure), &failure);
            self->awaited--;
        }
        tl_future_release(earlier[i]);
    }
    count_down(NULL, self);
    return future;
}
