/* Stores the writes that have queued up for the same chunks in one implicit transaction. */
#ifndef TL_ARRAY_TRANSFER_MERGE_H
#define TL_ARRAY_TRANSFER_MERGE_H

#include "array/driver.h"

/* Before the entry is queued: lets it be merged, if the array gains from that. It writes a block of
 * this shape. */
void tl_merge_allow(const tl_array *array, tl_queued *entry, tl_merge_kind kind, int rank,
                    const int64_t *shape, tl_code (*apply)(tl_queued *, tl_error *));

/* For an entry that has started: links those that can be stored with it, through `next_merged`. */
void tl_merge_gather(const tl_array *array, tl_queued *entry);

/* Stores the entry with those that are linked to it, if any are, and returns its `is_stored`. After
 * a failure each has its own try, and so its own outcome. */
bool tl_merge_store(tl_queued *entry);

static inline bool tl_queued_is_cancelled(const tl_queued *entry)
{
    return tl_future_task(entry->future)->work.cancelled;
}

#endif
