/* Takes the changes that other transactions have prepared into this one. */
#include <stdlib.h>

#include "kv/txn/parts.h"
#include "runtime/future.h"

typedef struct merging {
    tl_kvstore *store; /* At the empty path. */
    size_t size;
    char data[];
} merging;

bool tl_kvstore_can_prepare(const tl_kvstore *store)
{
    return store->kv->ops->read_prepared;
}

static tl_code require(tl_txn_op *op, const tl_kvstore *store, const tl_prepared_change *change,
                       bool *holds, tl_error *err)
{
    tl_root *root;
    tl_pending *p;
    TL_TRY(tl_pending_take(op, store, change->key, &root, &p, err));
    if (!p->required.length) p->required = change->condition;
    *holds = tl_generation_equal(&p->required, &change->condition);
    tl_latch_give(&p->latch);
    return TL_OK;
}

static tl_code take(void *arg, const tl_prepared_change *change, tl_error *err)
{
    const tl_kvstore *store = arg;
    tl_txn_op *op = tl_txn_op_current();
    tl_generation result = {0};
    bool holds = false;
    TL_TRY(tl_work_check(err));
    tl_code rc = tl_kv_check_key(store, change->key, err);
    if (!rc && change->is_written)
        rc = tl_txn_op_replace_if(op, store, change->key, change->value,
                                  change->condition.length ? &change->condition : NULL, &result,
                                  err);
    else if (!rc)
        rc = require(op, store, change, &holds, err);
    if (!rc && !holds && !result.length)
        rc = tl_fail(err, TL_ABORTED, "It has changed since a prepared transaction read it");
    return tl_kv_wrap(store, change->key, "writing", rc, err);
}

static tl_code merge(void *arg, tl_error *err)
{
    const merging *m = arg;
    tl_txn_op_current()->has_written = true;
    return m->store->kv->ops->read_prepared(m->store->kv, m->data, m->size, take, m->store, err);
}

static tl_code merge_isolated(void *arg, tl_error *err)
{
    const tl_kvstore *store = ((merging *)arg)->store;
    _Atomic int64_t seen = 0;
    return store->kv->ops->isolate(store->kv, "", &seen, merge, arg, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    const tl_kvstore *store = ((merging *)arg)->store;
    if (!tl_kvstore_can_prepare(store))
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store takes no prepared changes",
                       store->kv->ops->name);
    return tl_txn_op_current() ? merge_isolated(arg, err)
                               : tl_transaction_run(0, merge_isolated, arg, err);
}

static void clean_up(void *arg)
{
    tl_kvstore_release(((merging *)arg)->store);
    free(arg);
}

tl_future *tl_kvstore_merge_async(const tl_kvstore *store, const void *changes, size_t size)
{
    merging *m = malloc(sizeof *m + size);
    if (!m || tl_kv_handle(store->kv, "", &m->store, NULL)) {
        free(m);
        return tl_future_no_memory();
    }
    m->size = size;
    if (size) memcpy(m->data, changes, size);
    tl_future *future = tl_future_create(run, clean_up, m);
    if (!tl_future_task(future)) return future;
    tl_future_task(future)->work.limits.is_remote = tl_kv_reaches_remote(store->kv);
    tl_txn_op *op = tl_transaction_admit(store->transaction, future);
    tl_txn_op_bind(op, future);
    return tl_txn_op_start_in_order(op, store, NULL, true, future);
}
