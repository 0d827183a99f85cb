/* Batches: reads that share their requests to remote stores. */
#ifndef TENSORLITH_BATCH_H
#define TENSORLITH_BATCH_H

#include "tensorlith/error.h"

/* Reads in one batch fetch an object, or a shard's index, once, and their nearby ranges are merged.
 * They start at once, but hold back their requests until the batch is submitted, or for 20 ms. Each
 * still sees every write that was done before it was started. */
typedef struct tl_batch tl_batch;

/* An empty batch, which no thread uses yet. */
TL_API tl_code tl_batch_create(tl_batch **out, tl_error *err);

/* The reads of arrays and of keys that this thread starts join `batch`, until it calls this again.
 * NULL is no batch. */
TL_API void tl_batch_use(tl_batch *batch);

/* Says that no more reads will join. Releasing does that too, and ends its use by all threads. Any
 * thread may do either. */
TL_API void tl_batch_submit(tl_batch *batch);
TL_API void tl_batch_release(tl_batch *batch);

#endif
