/* The queue of writes. An entry waits for one overlapping entry at a time, the latest before it.
 *
 * To find that quickly whatever the order of the writes, the entries form a treap: a search tree by
 * their boxes' corners, kept balanced by random priorities. Each node has its subtree's bounds.
 */
#include "array/transfer/queue.h"

#include "platform/lock.h"
#include "util/table.h"

/* ---- The tree ---- */

/* 0 if the entry belongs before the node, and 1 if after it. */
static int side_of(const tl_queued *entry, const tl_queued *node)
{
    for (int d = 0; d < entry->box.rank; d++)
        if (entry->box.origin[d] != node->box.origin[d])
            return entry->box.origin[d] > node->box.origin[d];
    return entry->number > node->number;
}

static bool outranks(const tl_queued *a, const tl_queued *b)
{
    return tl_table_hash(&a->number, sizeof a->number) >
           tl_table_hash(&b->number, sizeof b->number);
}

static void widen(tl_queued *node, const tl_queued *below)
{
    for (int d = 0; d < node->box.rank; d++) {
        node->hull[d].lower = tl_min(node->hull[d].lower, below->hull[d].lower);
        node->hull[d].upper = tl_max(node->hull[d].upper, below->hull[d].upper);
    }
    if (below->first_number < node->first_number) node->first_number = below->first_number;
    if (below->last_number > node->last_number) node->last_number = below->last_number;
}

/* Sets the node's bounds from its children's, and returns it. */
static tl_queued *summarize(tl_queued *node)
{
    for (int d = 0; d < node->box.rank; d++) {
        node->hull[d].lower = node->box.origin[d];
        node->hull[d].upper = node->box.origin[d] + node->box.shape[d];
    }
    node->first_number = node->last_number = node->number;
    for (int side = 0; side < 2; side++)
        if (node->children[side]) widen(node, node->children[side]);
    return node;
}

/* These three return the new root of the subtree. */
static tl_queued *insert(tl_queued *node, tl_queued *entry)
{
    if (!node) return summarize(entry);
    const int side = side_of(entry, node);
    tl_queued *child = node->children[side] = insert(node->children[side], entry);
    if (child != entry || !outranks(child, node)) return summarize(node);
    node->children[side] = child->children[!side];
    child->children[!side] = summarize(node);
    return summarize(child);
}

static tl_queued *join(tl_queued *before, tl_queued *after)
{
    if (!before || !after) return before ? before : after;
    if (outranks(before, after)) {
        before->children[1] = join(before->children[1], after);
        return summarize(before);
    }
    after->children[0] = join(before, after->children[0]);
    return summarize(after);
}

static tl_queued *erase(tl_queued *node, const tl_queued *entry)
{
    if (!node) return NULL; /* The entry is one of the parent process. */
    if (node == entry) return join(node->children[0], node->children[1]);
    const int side = side_of(entry, node);
    node->children[side] = erase(node->children[side], entry);
    return summarize(node);
}

static bool hull_intersects(const tl_queued *node, const tl_box *box)
{
    for (int d = 0; d < box->rank; d++)
        if (node->hull[d].upper <= box->origin[d] ||
            node->hull[d].lower >= box->origin[d] + box->shape[d])
            return false;
    return true;
}

/* The latest entry before `entry` that overlaps it: one of the subtree, or else `best`. */
static tl_queued *find_blocker(tl_queued *node, const tl_queued *entry, tl_queued *best)
{
    if (!node || node->first_number >= entry->number ||
        (best && node->last_number <= best->number) || !hull_intersects(node, &entry->box))
        return best;
    if (node->number < entry->number && (!best || node->number > best->number) &&
        tl_box_intersects(&node->box, &entry->box))
        best = node;
    tl_queued *const *children = node->children;
    const int later =
        !children[0] || (children[1] && children[1]->last_number > children[0]->last_number);
    return find_blocker(children[!later], entry, find_blocker(children[later], entry, best));
}

/* ---- The queue ---- */

/* Makes the entry wait, if there is anything to wait for. */
static bool block(const tl_write_queue *queue, tl_queued *entry)
{
    tl_queued *blocker = find_blocker(queue->root, entry, NULL);
    if (!blocker) return false;
    entry->next_waiter = blocker->waiters;
    blocker->waiters = entry;
    return true;
}

static void start(tl_future *future)
{
    tl_future_release(tl_future_start(future));
}

void tl_queue_enter(tl_write_queue *queue, tl_queued *entry, tl_future *future)
{
    entry->future = tl_future_retain(future);
    tl_lock(queue);
    if (queue->epoch != tl_process_epoch()) queue->root = NULL;
    queue->epoch = tl_process_epoch();
    entry->number = queue->entries++;
    const bool blocked = block(queue, entry);
    queue->root = insert(queue->root, entry);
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
    for (const tl_queued *chosen = entry->merges ? entry : NULL; chosen;
         chosen = chosen->next_merged)
        for (tl_queued *waiter = chosen->waiters; waiter; waiter = waiter->next_waiter) {
            if (waiter->merges != entry->merges || waiter->bytes > bytes ||
                !contains(&chosen->box, &waiter->box))
                continue;
            bytes -= waiter->bytes;
            waiter->merges = TL_MERGE_NEVER;
            last = last->next_merged = waiter;
        }
    tl_unlock(queue);
}

void tl_queue_leave(tl_write_queue *queue, tl_queued *entry)
{
    if (!entry->future) return;
    tl_queued *ready = NULL;
    tl_lock(queue);
    queue->root = erase(queue->root, entry);
    for (tl_queued *waiter = entry->waiters, *next; waiter; waiter = next) {
        next = waiter->next_waiter;
        if (block(queue, waiter)) continue;
        waiter->next_waiter = ready;
        ready = waiter;
    }
    tl_unlock(queue);
    for (tl_queued *next; ready; ready = next) {
        next = ready->next_waiter;
        start(ready->future);
    }
}
