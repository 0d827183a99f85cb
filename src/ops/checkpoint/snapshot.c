/* Saves a checkpoint from a snapshot of its tensors. */
#include <stdlib.h>

#include "array/transfer/snapshot.h"
#include "memory/budget.h"
#include "ops/device/device.h"
#include "ops/job.h"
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

typedef struct copying {
    tl_job base;
    size_t count;
    tl_named_tensor *tensors;
    tl_arena *arenas; /* One for each tensor. */
} copying;

static tl_code copy_tensor(void *arg, int64_t index, tl_error *err)
{
    const copying *c = arg;
    tl_named_tensor *t = &c->tensors[index];
    return t->device || tl_snapshot_take(&c->arenas[index], &t->buffer) ? TL_OK : tl_no_memory(err);
}

static tl_code copy_tensors(void *arg, tl_future *future, tl_error *err)
{
    return tl_parallel_for((int64_t)((copying *)arg)->count, 0, copy_tensor, arg, err);
}

static void free_arena(void *arena)
{
    tl_arena_free(arena);
}

/* Most of the time goes into faults of fresh pages, which all cores can take at once. */
static bool take_from_host(tl_arena *arena, tl_named_tensor *tensors, size_t count)
{
    tl_arena *arenas = tl_arena_zeroed(arena, (count + 1) * sizeof *arenas);
    for (size_t i = 0; arenas && i < count; i++)
        if (tl_arena_adopt(arena, &arenas[i], free_arena, NULL)) return false;
    copying *c = arenas ? tl_job_create(sizeof *c, NULL) : NULL;
    if (!c) return false;
    c->count = count;
    c->tensors = tensors;
    c->arenas = arenas;
    tl_future *copied = tl_job_start(&c->base, copy_tensors);
    const tl_code rc = tl_future_result(copied, NULL);
    tl_future_release(copied);
    return !rc;
}

/* The parts of a save may be processes of one host, which commonly has up to eight. */
static int64_t default_budget(const char *options)
{
    tl_arena arena = {0};
    const tl_json *json;
    int64_t parts = 1;
    if (options && !tl_json_parse(&arena, options, strlen(options), &json, NULL))
        tl_json_to_int(tl_json_get(json, "parts"), &parts);
    tl_arena_free(&arena);
    return tl_budget_bytes(TL_BUDGET_SNAPSHOTS) / tl_min(tl_max(parts, 2), 8) * 2;
}

/* NULL if the budget or the memory has no room. */
static const tl_named_tensor *take_snapshot(tl_arena *arena, const tl_named_tensor *tensors,
                                            size_t count, const char *options, tl_context *context)
{
    tl_limits limits = {0};
    tl_semaphore usual = {.limit = default_budget(options)};
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes = tl_add_saturated(bytes, tl_snapshot_bytes(&tensors[i].buffer));
    if (context && tl_context_limits(arena, context, NULL, &limits, NULL)) return NULL;
    if (!limits.memory) limits.memory = &usual;
    if (!tl_snapshot_reserve(arena, limits, bytes)) return NULL;
    tl_named_tensor *copies = tl_arena_array(arena, count + 1, sizeof *copies);
    for (size_t i = 0; copies && i < count; i++) copies[i] = tensors[i];
    if (!copies || !take_from_host(arena, copies, count)) return NULL;
    for (size_t i = 0; i < count; i++)
        if (copies[i].device && !take_from_device(arena, &copies[i])) return NULL;
    return copies;
}

tl_future *tl_save_snapshot_async(const tl_named_tensor *tensors, size_t count, const char *path,
                                  const char *options, tl_context *context, tl_future **copied)
{
    tl_arena *arena = calloc(1, sizeof *arena);
    const tl_named_tensor *copies =
        arena ? take_snapshot(arena, tensors, count, options, context) : NULL;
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
