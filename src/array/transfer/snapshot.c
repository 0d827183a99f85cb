/* Copies callers' buffers within the memory budget. */
#include "array/transfer/snapshot.h"

#include "kernel/convert.h"
#include "memory/buffer.h"
#include "platform/checked.h"

/* What an operation keeps about a buffer, so that many tiny ones are bounded too. */
enum { OVERHEAD_BYTES = 1024 };

static _Atomic int64_t reserved;

int64_t tl_snapshot_bytes(const tl_buffer *buffer)
{
    if (tl_buffer_check(buffer, NULL)) return INT64_MAX;
    return tl_add_saturated(tl_product(buffer->rank, buffer->shape, buffer->dtype->size),
                            OVERHEAD_BYTES);
}

static void unreserve(void *bytes)
{
    reserved -= *(int64_t *)bytes;
}

bool tl_snapshot_reserve(tl_arena *arena, tl_limits limits, int64_t bytes)
{
    const int64_t budget = limits.memory ? limits.memory->limit : tl_pool_budget();
    int64_t *kept = tl_arena_zeroed(arena, sizeof *kept), used = reserved;
    if (!kept) return false;
    do {
        if (bytes > budget - used) return false;
    } while (!atomic_compare_exchange_weak(&reserved, &used, used + bytes));
    *kept = bytes;
    return !tl_arena_adopt(arena, kept, unreserve, NULL);
}

bool tl_snapshot_take(tl_arena *arena, tl_buffer *buffer)
{
    const int rank = buffer->rank;
    if (!tl_product(rank, buffer->shape, 1)) return true;
    const bool is_transposed = rank > 1 && buffer->shape[0] > 1 &&
                               tl_abs(buffer->strides[0]) < tl_abs(buffer->strides[rank - 1]);
    tl_buffer *copy;
    if (tl_buffer_create(buffer->dtype, rank, buffer->shape,
                         is_transposed ? TL_ORDER_F : TL_ORDER_C, &copy, NULL) ||
        tl_arena_adopt(arena, copy, tl_buffer_destroy, NULL) ||
        tl_buffer_convert(copy, buffer, NULL))
        return false;
    *buffer = *copy;
    return true;
}
