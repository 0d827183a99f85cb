/* Orders the writes to one array: each starts when the earlier ones that it overlaps are done. No
 * thread waits meanwhile. */
#ifndef TL_ARRAY_TRANSFER_QUEUE_H
#define TL_ARRAY_TRANSFER_QUEUE_H

#include "index/selection.h"
#include "runtime/future.h"

/* Entries are merged only with others of their kind. */
typedef enum tl_merge_kind { TL_MERGE_NEVER, TL_MERGE_WRITES, TL_MERGE_APPENDS } tl_merge_kind;

/* Zero it, and set `box`, and if it can be merged the next three. The queue owns the rest. */
typedef struct tl_queued {
    tl_box box;
    tl_merge_kind merges;
    int64_t bytes; /* That the entry into which it is merged holds for it. */
    /* Makes the entry's change in the current transaction. */
    tl_code (*apply)(struct tl_queued *entry, tl_error *err);
    bool is_stored; /* Along with an earlier entry. */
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
