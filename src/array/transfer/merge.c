/* Merges queued writes. */
#include "array/transfer/merge.h"

/* What a transaction keeps about a write, beside its elements. */
enum { WRITE_OVERHEAD = 1024 };

void tl_merge_allow(const tl_array *array, tl_queued *entry, tl_merge_kind kind, int rank,
                    const int64_t *shape, tl_code (*apply)(tl_queued *, tl_error *))
{
    if (!array->driver->merges_writes || array->transaction) return;
    entry->merges = kind;
    entry->apply = apply;
    entry->bytes =
        tl_add_saturated(tl_product(rank, shape, array->driver->dtype->size), WRITE_OVERHEAD);
}

void tl_merge_gather(const tl_array *array, tl_queued *entry)
{
    tl_queue_merge(array->driver->queue, entry, tl_pool_budget() / 2);
}

/* After a cancellation the caller may have changed the source. */
static tl_code apply_all(void *first, tl_error *err)
{
    for (tl_queued *entry = first; entry; entry = entry->next_merged) {
        TL_TRY(entry->apply(entry, err));
        if (tl_queued_is_cancelled(entry)) return TL_CANCELLED;
    }
    return TL_OK;
}

bool tl_merge_store(tl_queued *entry)
{
    if (entry->next_merged && !tl_transaction_run(0, apply_all, entry, &(tl_error){0}))
        for (tl_queued *merged = entry; merged; merged = merged->next_merged)
            merged->is_stored = true;
    return entry->is_stored;
}
