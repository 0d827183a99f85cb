/* Orders the writes to one array: each starts when the earlier ones that it overlaps are done. No
 * thread waits meanwhile. */
#ifndef TL_ARRAY_TRANSFER_QUEUE_H
#define TL_ARRAY_TRANSFER_QUEUE_H

#include "index/selection.h"
#include "runtime/future.h"

/* Zero it, and set `box`, `may_merge` and `bytes`. The queue owns the rest. */
typedef struct tl_queued {
    tl_box box;
    /* This write can be merged into an earlier entry's, which then holds `bytes` more. */
    bool may_merge;
    int64_t bytes;
    tl_future *future;
    struct tl_queued *next_merged;
    struct tl_queued *waiters, *next_waiter;
    uint64_t number; /* In the order of entry. */
    /* The entry as a node of the search tree, and the bounds of all in its subtree. */
    struct tl_queued *children[2];
    uint64_t first_number, last_number;
    struct {
        int64_t lower, upper;
    } hull[TL_MAX_RANK]; /* Unlike a box, it shares a cache line with the above. */
} tl_queued;

/* A zeroed queue is empty. */
typedef struct tl_write_queue {
    tl_queued *root;
    uint64_t entries; /* That it has ever had. */
    unsigned epoch;
} tl_write_queue;

void tl_queue_enter(tl_write_queue *queue, tl_queued *entry, tl_future *future);

/* For an entry that has started: links, through `next_merged` and in an order that is safe, entries
 * that wait for nothing but it and each other, up to `bytes` in all. They stay in the queue, and
 * are never chosen again. */
void tl_queue_merge(tl_write_queue *queue, tl_queued *entry, int64_t bytes);

/* Does nothing if the entry never entered. */
void tl_queue_leave(tl_write_queue *queue, tl_queued *entry);

#endif
