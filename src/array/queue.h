/* Orders the writes to one array: each starts when the earlier ones that it overlaps are done. No
 * thread waits meanwhile. */
#ifndef TL_ARRAY_QUEUE_H
#define TL_ARRAY_QUEUE_H

#include "base/future.h"
#include "index/selection.h"

/* Zero it, and set `box`. The queue owns the rest. */
typedef struct tl_queued {
    tl_box box;
    tl_box hull; /* Holds the boxes of this entry and all before it, to cut searches short. */
    tl_future *future;
    struct tl_queued *earlier, *later;
    struct tl_queued *waiters, *next_waiter;
} tl_queued;

/* A zeroed queue is empty. */
typedef struct tl_write_queue {
    tl_queued *last;
    unsigned epoch;
} tl_write_queue;

void tl_queue_enter(tl_write_queue *queue, tl_queued *entry, tl_future *future);

/* Does nothing if the entry never entered. */
void tl_queue_leave(tl_write_queue *queue, tl_queued *entry);

#endif
