/* Saves a checkpoint from a snapshot of its tensors. */
#include <stdlib.h>

#include "array/transfer/snapshot.h"
#include "ops/device/device.h"
#include "platform/checked.h"
#include "runtime/context.h"
#include "runtime/future.h"
#include "tensorlith/checkpoint.h"

static void free_snapshot(tl_future *stored, void *arena)
{
    if (arena) tl_arena_free(arena);
    free(arena);
}

static bool take_from_device(tl_arena *arena, tl_named_tensor *t)
{
    const tl_buffer *from = &t->buffer;
    tl_buffer *copy;
    if (!tl_product(from->rank, from->shape, 1)) return true;
    if (tl_buffer_create(from->dtype, from->rank, from->shape, TL_ORDER_C, &copy, NULL) ||
        tl_arena_adopt(arena, copy, tl_buffer_destroy, NULL) ||
        tl_device_fetch(t->device, copy, from, NULL))
        return false;
    t->buffer = *copy;
    t->device = NULL;
    return true;
}

/* NULL if the budget or the memory has no room. */
static const tl_named_tensor *take_snapshot(tl_arena *arena, const tl_named_tensor *tensors,
                                            size_t count, tl_context *context)
{
    tl_limits limits = {0};
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes = tl_add_saturated(bytes, tl_snapshot_bytes(&tensors[i].buffer));
    if (context && tl_context_limits(arena, context, NULL, &limits, NULL)) return NULL;
    if (!tl_snapshot_reserve(arena, limits, bytes)) return NULL;
    tl_named_tensor *copies = tl_arena_array(arena, count + 1, sizeof *copies);
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = tensors[i];
        if (copies[i].device ? !take_from_device(arena, &copies[i])
                             : !tl_snapshot_take(arena, &copies[i].buffer))
            return NULL;
    }
    return copies;
}

tl_future *tl_save_snapshot_async(const tl_named_tensor *tensors, size_t count, const char *path,
                                  const char *options, tl_context *context, tl_future **copied)
{
    tl_arena *arena = calloc(1, sizeof *arena);
    const tl_named_tensor *copies = arena ? take_snapshot(arena, tensors, count, context) : NULL;
    if (!copies) {
        free_snapshot(NULL, arena);
        return tl_save_async(tensors, count, path, options, context, copied);
    }
    tl_future *stored, *saving = tl_save_async(copies, count, path, options, context, &stored);
    if (tl_future_on_done(stored, free_snapshot, arena, NULL)) {
        tl_future_wait(stored, -1);
        free_snapshot(stored, arena);
    }
    tl_future_release(stored);
    *copied = tl_promise_create();
    tl_promise_finish(*copied, NULL);
    return saving;
}
