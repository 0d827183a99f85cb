/* The queue of writes. An entry waits for one overlapping entry at a time, the nearest. */
#include "array/transfer/queue.h"

#include "platform/lock.h"

/* Makes the entry wait for the nearest one at or before `from` that it overlaps, if there is one.
 */
static bool block(tl_queued *entry, tl_queued *from)
{
    for (; from && tl_box_intersects(&from->hull, &entry->box); from = from->earlier) {
        if (!tl_box_intersects(&from->box, &entry->box)) continue;
        entry->next_waiter = from->waiters;
        from->waiters = entry;
        return true;
    }
    return false;
}

static void start(tl_future *future)
{
    tl_future_release(tl_future_start(future));
}

void tl_queue_enter(tl_write_queue *queue, tl_queued *entry, tl_future *future)
{
    entry->future = tl_future_retain(future);
    entry->hull = entry->box;
    tl_lock(queue);
    if (queue->epoch != tl_process_epoch()) *queue = (tl_write_queue){NULL, tl_process_epoch()};
    tl_queued *earlier = entry->earlier = queue->last;
    queue->last = entry;
    if (earlier) earlier->later = entry;
    for (int d = 0; earlier && d < entry->box.rank; d++) {
        const tl_box *a = &earlier->hull, *b = &entry->box;
        entry->hull.origin[d] = tl_min(a->origin[d], b->origin[d]);
        entry->hull.shape[d] =
            tl_max(a->origin[d] + a->shape[d], b->origin[d] + b->shape[d]) - entry->hull.origin[d];
    }
    const bool blocked = block(entry, earlier);
    tl_unlock(queue);
    if (!blocked) start(future);
}

static bool contains(const tl_box *outer, const tl_box *inner)
{
    for (int d = 0; d < outer->rank; d++)
        if (inner->origin[d] < outer->origin[d] ||
            inner->origin[d] + inner->shape[d] > outer->origin[d] + outer->shape[d])
            return false;
    return true;
}

/* Whatever earlier entry overlaps a waiter that lies within the one it waits for, overlaps that one
 * too. So it is done, or has been chosen before. */
void tl_queue_merge(tl_write_queue *queue, tl_queued *entry, int64_t bytes)
{
    tl_queued *last = entry;
    tl_lock(queue);
    entry->next_merged = NULL;
    bytes -= entry->bytes;
    for (const tl_queued *chosen = entry->may_merge ? entry : NULL; chosen;
         chosen = chosen->next_merged)
        for (tl_queued *waiter = chosen->waiters; waiter; waiter = waiter->next_waiter) {
            if (!waiter->may_merge || waiter->bytes > bytes ||
                !contains(&chosen->box, &waiter->box))
                continue;
            bytes -= waiter->bytes;
            waiter->may_merge = false;
            last = last->next_merged = waiter;
        }
    tl_unlock(queue);
}

void tl_queue_leave(tl_write_queue *queue, tl_queued *entry)
{
    if (!entry->future) return;
    tl_queued *ready = NULL;
    tl_lock(queue);
    if (entry->earlier) entry->earlier->later = entry->later;
    *(entry->later ? &entry->later->earlier : &queue->last) = entry->earlier;
    for (tl_queued *waiter = entry->waiters, *next; waiter; waiter = next) {
        next = waiter->next_waiter;
        if (block(waiter, entry->earlier)) continue;
        waiter->next_waiter = ready;
        ready = waiter;
    }
    tl_unlock(queue);
    for (tl_queued *next; ready; ready = next) {
        next = ready->next_waiter;
        start(ready->future);
    }
}
