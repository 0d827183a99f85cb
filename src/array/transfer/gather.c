/* Reads many views into one buffer. */
#include "tensorlith/gather.h"

#include <inttypes.h>
#include <stdlib.h>

#include "array/driver.h"
#include "kernel/convert.h"
#include "kv/batch.h"
#include "memory/buffer.h"

typedef struct gathering {
    bool has_target;
    tl_buffer target; /* Without `has_target`, its type and shape until it is made. */
    int64_t cost;
    _Atomic int64_t unread;
    int64_t count;
    struct item {
        tl_array *view;
        tl_txn_op *op;
    } items[];
} gathering;

static tl_code check_shape(const tl_buffer *target, int rank, const int64_t *shape, tl_error *err)
{
    if (rank == target->rank - 1 && !memcmp(shape, target->shape + 1, (size_t)rank * sizeof *shape))
        return TL_OK;
    return tl_invalid(err, "It has shape %s, but %s is needed", tl_show_shape(rank, shape).text,
                      tl_show_shape(target->rank - 1, target->shape + 1).text);
}

static tl_code read_view(const gathering *g, int64_t index, tl_error *err)
{
    const tl_array *view = g->items[index].view;
    const tl_buffer *target = &g->target;
    tl_arena arena = {0};
    tl_transform *t;
    tl_box box;
    tl_code rc = tl_array_resolve_for_io(view, &arena, &t, err);
    if (!rc) tl_box_of_domain(t, &box);
    if (!rc) rc = check_shape(target, box.rank, box.shape, err); /* It may have been resized. */
    if (!rc && !tl_transform_is_empty(t))
        rc = tl_driver_read_box(view->driver, t, &box,
                                (char *)target->data + index * target->strides[0],
                                target->strides + 1, err);
    tl_arena_free(&arena);
    return rc;
}

/* A view is first tried as a small read on a caller's thread is, which lets it use mappings. */
static tl_code read_item(void *arg, int64_t index, tl_error *err)
{
    gathering *g = arg;
    tl_work quick = {.limits = g->items[index].view->driver->limits, .no_wait = true};
    tl_scope scope;
    tl_txn_op_enter(&scope, g->items[index].op);
    tl_work *work = tl_work_enter(&quick);
    tl_code rc = read_view(g, index, err);
    tl_work_enter(work);
    if (rc == TL_WOULD_BLOCK) rc = read_view(g, index, err);
    tl_scope_leave(&scope);
    g->unread--;
    tl_batch_count_reads(-1);
    return rc ? tl_wrap(err, rc, "View %" PRId64, index) : TL_OK;
}

static tl_code read_all(gathering *g, tl_error *err)
{
    g->unread = g->count;
    tl_batch_count_reads(g->count - 1);
    const tl_code rc = tl_parallel_for(g->count, g->cost, read_item, g, err);
    tl_batch_count_reads(1 - g->unread);
    return rc;
}

static bool target_is_source(const gathering *g)
{
    for (int64_t i = 0; i < g->count; i++)
        if (tl_driver_reads_from(g->items[i].view->driver, &g->target)) return true;
    return false;
}

static tl_code run_gather(void *arg, tl_future *future, tl_error *err)
{
    gathering *g = arg;
    if (g->has_target && !target_is_source(g)) return read_all(g, err);
    const tl_buffer given = g->target;
    tl_buffer *made;
    TL_TRY(tl_buffer_create(given.dtype, given.rank, given.shape, TL_ORDER_C, &made, err));
    g->target = *made;
    if (!g->has_target) {
        tl_future_set_value(future, TL_RESULT_BUFFER, made, tl_buffer_destroy);
        return read_all(g, err);
    }
    tl_code rc = read_all(g, err);
    if (!rc) rc = tl_buffer_convert(&given, made, err);
    tl_buffer_destroy(made);
    return rc;
}

static void free_gathering(void *arg)
{
    gathering *g = arg;
    for (int64_t i = 0; i < g->count; i++) tl_array_release(g->items[i].view);
    free(g);
}

static tl_code describe_target(gathering *g, const tl_buffer *target, tl_error *err)
{
    g->has_target = target != NULL;
    if (target) {
        TL_TRY(tl_buffer_check(target, err));
        g->target = *target;
        if (target->rank && target->shape[0] == g->count) return TL_OK;
        return tl_invalid(err, "The target has shape %s, but there are %" PRId64 " views",
                          tl_show_shape(target->rank, target->shape).text, g->count);
    }
    if (!g->count) return tl_invalid(err, "Without a target, at least one view is needed");
    const tl_array *first = g->items[0].view;
    const int rank = tl_array_rank(first);
    TL_TRY(tl_check_rank(rank + 1, err));
    g->target = (tl_buffer){.dtype = first->driver->dtype, .rank = rank + 1, .shape = {g->count}};
    memcpy(g->target.shape + 1, first->shape, (size_t)rank * sizeof *first->shape);
    return TL_OK;
}

static tl_code check_view(const tl_array *view, const tl_buffer *target, tl_error *err)
{
    TL_TRY(tl_array_require(view, TL_READ, err));
    if (view->driver->dtype != target->dtype)
        return tl_invalid(err, "It has type %s, but %s is needed", view->driver->dtype->name,
                          target->dtype->name);
    return check_shape(target, tl_array_rank(view), view->shape, err);
}

static tl_code prepare(gathering *g, const tl_buffer *target, tl_limits *limits, tl_error *err)
{
    TL_TRY(describe_target(g, target, err));
    for (int64_t i = 0; i < g->count; i++) {
        const tl_driver *driver = g->items[i].view->driver;
        const tl_code rc = check_view(g->items[i].view, &g->target, err);
        if (rc) return tl_wrap(err, rc, "View %" PRId64, i);
        if (!i || driver->calls_out) *limits = driver->limits;
        g->cost = tl_max(g->cost, driver->working_set);
    }
    return TL_OK;
}

/* Starts the future in the caller's batch, or else in one of its own. */
static tl_future *start_in_batch(tl_future *future)
{
    const tl_task *task = tl_future_task(tl_batch_join(future));
    tl_batch *own;
    if (task && !task->work.batch && !tl_batch_create(&own, NULL)) {
        tl_batch_use(own);
        tl_batch_join(future);
        tl_batch_release(own);
    }
    return tl_future_start(future);
}

tl_future *tl_array_read_many_async(const tl_array *const *views, size_t count,
                                    const tl_buffer *target)
{
    gathering *g = calloc(1, sizeof *g + count * sizeof *g->items);
    if (!g) return tl_future_no_memory();
    g->count = (int64_t)count;
    for (size_t i = 0; i < count; i++) g->items[i].view = tl_array_retain(views[i]);
    tl_limits limits = {0};
    tl_error err;
    if (prepare(g, target, &limits, &err)) {
        free_gathering(g);
        return tl_future_failed(&err);
    }
    tl_future *future = tl_future_create(run_gather, free_gathering, g);
    tl_task *task = tl_future_task(future);
    if (task) {
        task->work.limits = limits;
        task->cost = g->cost;
        for (size_t i = 0; i < count; i++)
            g->items[i].op = tl_transaction_admit(views[i]->transaction, future);
    }
    return start_in_batch(future);
}

tl_code tl_array_read_many(const tl_array *const *views, size_t count, const tl_buffer *target,
                           tl_error *err)
{
    return tl_future_consume(
        tl_array_read_many_async(views, count, target ? target : &(tl_buffer){0}), err);
}
