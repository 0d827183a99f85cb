/* Reads a view into memory. */
#include <stdlib.h>

#include "array/driver.h"
#include "kernel/convert.h"
#include "kv/batch.h"
#include "memory/budget.h"
#include "memory/buffer.h"
#include "platform/memory.h"
#include "util/limits.h"

/* The most that is read on the caller's thread. */
#define QUICK_BYTES TL_MIB
#define POPULATED_BYTES (4 * TL_MIB)

typedef struct reading {
    tl_array *array;
    tl_order order;
    bool has_target;
    tl_buffer target;
} reading;

tl_code tl_driver_read_box(tl_driver *driver, const tl_transform *t, const tl_box *box, char *data,
                           const int64_t *strides, tl_error *err)
{
    tl_arena arena = {0};
    tl_selection part, selection;
    tl_selection_of_box(box, strides, &part);
    tl_code rc = tl_selection_map(&part, t, &arena, &selection, err);
    if (!rc && !tl_work_may_wait() &&
        !(driver->ops->is_quick && driver->ops->is_quick(driver, &selection)))
        rc = TL_WOULD_BLOCK;
    tl_scope scope;
    const bool streams =
        tl_is_streamed(driver->dtype, tl_product(box->rank, box->shape, driver->dtype->size));
    if (streams) tl_scope_enter(&scope, &tl_streaming_key, data);
    if (!rc) rc = driver->ops->read(driver, &selection, data, err);
    if (streams) tl_scope_leave(&scope);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_check_target(const tl_buffer *target, const tl_dtype *dtype, const tl_box *box,
                        tl_error *err)
{
    TL_TRY(tl_buffer_check(target, err));
    if (target->dtype != dtype)
        return tl_invalid(err, "The target has type %s, but the array has %s", target->dtype->name,
                          dtype->name);
    if (target->rank != box->rank ||
        memcmp(target->shape, box->shape, (size_t)box->rank * sizeof *box->shape) != 0)
        return tl_invalid(err, "The target has shape %s, but the array has %s",
                          tl_show_shape(target->rank, target->shape).text,
                          tl_show_shape(box->rank, box->shape).text);
    return TL_OK;
}

bool tl_driver_reads_from(const tl_driver *driver, const tl_buffer *buffer)
{
    static const tl_driver_ops no_ops;
    if (!driver->span.high && !driver->ops->shares_with) return false;
    if (!tl_product(buffer->rank, buffer->shape, 1)) return false;
    const uintptr_t start = (uintptr_t)buffer->data;
    tl_driver memory = {.ops = &no_ops, .span = {start, start + (uintptr_t)buffer->dtype->size}};
    for (int d = 0; d < buffer->rank; d++)
        *(buffer->strides[d] < 0 ? &memory.span.low : &memory.span.high) +=
            (uintptr_t)(buffer->shape[d] - 1) * (uintptr_t)buffer->strides[d];
    return tl_drivers_share(driver, &memory);
}

/* A view reads piece by piece, so all of it must be read before its own memory is overwritten. */
static tl_code read_through_copy(tl_driver *driver, const tl_transform *t, const tl_box *box,
                                 const tl_buffer *target, tl_error *err)
{
    tl_buffer *copy;
    TL_TRY(tl_buffer_create(driver->dtype, box->rank, box->shape, TL_ORDER_C, &copy, err));
    tl_code rc = tl_driver_read_box(driver, t, box, copy->data, copy->strides, err);
    if (!rc) rc = tl_buffer_convert(target, copy, err);
    tl_buffer_destroy(copy);
    return rc;
}

static tl_code populate_piece(void *data, int64_t index, tl_error *err)
{
    tl_os_populate((char *)data + index * POPULATED_BYTES, POPULATED_BYTES);
    return TL_OK;
}

/* Threads that decode neighbouring chunks would fault on the same fresh pages, and each would zero
 * a page of its own. So the pages of a result that no cache can have held are shared out first. */
static tl_code populate(const tl_buffer *result, tl_error *err)
{
    const int64_t bytes = tl_buffer_bytes(result);
    if (bytes <= TL_USUAL_RESULT_CACHE || bytes <= tl_budget_bytes(TL_BUDGET_RESULT_CACHE))
        return TL_OK;
    return tl_parallel_for(bytes / POPULATED_BYTES, 0, populate_piece, result->data, err);
}

static tl_code read_resolved(reading *r, const tl_transform *t, tl_future *future, tl_error *err)
{
    tl_driver *driver = r->array->driver;
    tl_buffer *target = &r->target;
    tl_box box;
    tl_box_of_domain(t, &box);
    if (r->has_target) {
        TL_TRY(tl_check_target(target, driver->dtype, &box, err));
        if (driver->ops->shares_with && tl_driver_reads_from(driver, target))
            return read_through_copy(driver, t, &box, target, err);
    } else {
        TL_TRY(tl_buffer_create(driver->dtype, box.rank, box.shape, r->order, &target, err));
        tl_future_set_value(future, TL_RESULT_BUFFER, target, tl_buffer_destroy);
        TL_TRY(populate(target, err));
    }
    return tl_transform_is_empty(t)
               ? TL_OK
               : tl_driver_read_box(driver, t, &box, target->data, target->strides, err);
}

static tl_code run_read(void *arg, tl_future *future, tl_error *err)
{
    reading *r = arg;
    tl_arena arena = {0};
    tl_transform *t;
    tl_code rc = tl_array_require(r->array, TL_READ, err);
    if (!rc) rc = tl_array_resolve_for_io(r->array, &arena, &t, err);
    if (!rc) rc = read_resolved(r, t, future, err);
    tl_arena_free(&arena);
    return rc;
}

static void free_reading(void *arg)
{
    tl_array_release(((reading *)arg)->array);
    free(arg);
}

static tl_future *start_read(const tl_array *array, const tl_buffer *target, tl_order order)
{
    reading *r = malloc(sizeof *r);
    if (!r) return tl_future_no_memory();
    r->array = tl_array_retain(array);
    r->order = order;
    r->has_target = target != NULL;
    if (target) r->target = *target;
    const tl_driver *driver = array->driver;
    tl_future *future = tl_batch_join(tl_array_future(array, run_read, free_reading, r));
    const bool small =
        tl_product(tl_array_rank(array), array->shape, driver->dtype->size) <= QUICK_BYTES;
    return small && driver->ops->is_quick ? tl_future_start_here(future) : tl_future_start(future);
}

tl_future *tl_array_read_new_async(const tl_array *array, tl_order order)
{
    return start_read(array, NULL, order);
}

tl_future *tl_array_read_async(const tl_array *array, const tl_buffer *target)
{
    return start_read(array, target ? target : &(tl_buffer){0}, TL_ORDER_C);
}

tl_code tl_array_read(const tl_array *array, const tl_buffer *target, tl_error *err)
{
    return tl_future_consume(tl_array_read_async(array, target), err);
}
