/* Batches of shuffled rows or random crops of several arrays, for training.
 * docs/reference/loader.md describes the order and the memory that it takes. */
#ifndef TENSORLITH_LOADER_H
#define TENSORLITH_LOADER_H

#include "tensorlith/array.h"

typedef struct tl_loader tl_loader;

/* A sample is one row of each array, or one crop at the same corner of each. Nothing is read until
 * a batch is asked for. `options` is a JSON object:
 *
 *   "batch_size"          Samples in a batch. Required.
 *   "crop"                Its extents along the first dimensions. null takes all of one.
 *   "samples"             Crops in an epoch of all ranks. By default as many as tile the arrays.
 *   "seed"                From 0, which is the default.
 *   "shuffle"             false gives the rows in their order.
 *   "drop_last"           true leaves out the samples that fill no whole batch on every rank.
 *   "rank", "world_size"  This process's share, from 0, of so many. All get as many batches.
 *   "workers"             How many loaders share this rank's batches. See tl_loader_seek.
 *   "buffer_size"         The bytes within which samples are shuffled. Two buffers are held.
 *   "block_size"          Rows that are read together. By default those of a chunk.
 *   "indices"             true adds an int64 buffer to each batch, of the rows or the corners.
 */
TL_API tl_code tl_loader_create(const tl_array *const *arrays, size_t count, const char *options,
                                tl_loader **out, tl_error *err);

/* Cancels the reading ahead, and does not wait for it. Batches that were handed out stay valid. */
TL_API void tl_loader_release(tl_loader *loader);

/* The batches in an epoch of this rank, over all its workers. */
TL_API int64_t tl_loader_length(const tl_loader *loader);

/* The buffers in a batch: one for each array, and then the indices if they were asked for. */
TL_API size_t tl_loader_width(const tl_loader *loader);

/* A digest of all that decides the order, except "rank" and "workers". Save it with a position. */
TL_API uint64_t tl_loader_fingerprint(const tl_loader *loader);

/* Makes this batch of this epoch the next. A new loader is at 0 and 0. Each batch moves it on by
 * "workers", so worker `w` starts at batch `w`, and resumes after `n` of the rank's at `n + w`. */
TL_API tl_code tl_loader_seek(tl_loader *loader, int64_t epoch, int64_t batch, tl_error *err);

/* Waits for the next batch, and puts its tl_loader_width buffers in `out`. They are dense, in C
 * order, and yours until you give each to tl_loader_recycle. At the end of the epoch all are NULL.
 * After a failure the position is unchanged, and the next call reads that batch again. */
TL_API tl_code tl_loader_next(tl_loader *loader, tl_buffer **out, tl_error *err);

/* For a caller that must not block: a future for which tl_loader_next would wait, or NULL if it
 * would not. Ask again when that is done. Its failure is reported by tl_loader_next too. */
TL_API tl_future *tl_loader_pending(tl_loader *loader);

/* Gives up a buffer of a batch, whose memory then serves a later one. It takes `void *` so as to
 * serve as a release callback. */
TL_API void tl_loader_recycle(void *buffer);

#endif
