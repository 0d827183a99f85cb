/* Snapshots: copies of a caller's buffers, taken so that a call need not borrow them.
 *
 * All the snapshots of a process may hold one memory budget. That is counted apart from the work in
 * flight, which could otherwise be starved by the very snapshots that it is to store.
 */
#ifndef TL_ARRAY_TRANSFER_SNAPSHOT_H
#define TL_ARRAY_TRANSFER_SNAPSHOT_H

#include "runtime/pool.h"
#include "tensorlith/buffer.h"
#include "util/arena.h"

/* What a snapshot of the buffer takes: more than any budget if the buffer is not valid. */
int64_t tl_snapshot_bytes(const tl_buffer *buffer);

/* Reserves the bytes for as long as the arena lives. False if the budget has no room now. */
bool tl_snapshot_reserve(tl_arena *arena, tl_limits limits, int64_t bytes);

/* Points the buffer at a copy that the arena holds. False, and no change, if memory is short. */
bool tl_snapshot_take(tl_arena *arena, tl_buffer *buffer);

#endif
