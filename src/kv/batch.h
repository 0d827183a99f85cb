/* How reads join a batch. */
#ifndef TL_KV_BATCH_H
#define TL_KV_BATCH_H

#include "kv/kv.h"
#include "tensorlith/batch.h"

/* Adds a future that has not started to the batch that this thread uses, if any. Returns `future`.
 */
tl_future *tl_batch_join(tl_future *future);

/* For an operation that makes several reads side by side: changes how many it counts as in its
 * batch, if it is in one. That is one at its start, and must be one again at its end. */
void tl_batch_count_reads(long change);

/* A store's `open`, for work that is in a batch. */
tl_code tl_batch_open(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err);

#endif
