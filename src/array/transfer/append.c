/* Grows an array along one dimension and writes the new part.
 *
 * Appends that have queued up get their positions from one resize, and are then stored together.
 * That resize is no part of their transaction, which would store chunks before it knew that no
 * other process had taken the same positions.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "array/transfer/merge.h"
#include "array/transfer/snapshot.h"
#include "kernel/convert.h"
#include "memory/buffer.h"

typedef struct appending {
    tl_queued entry;
    tl_arena arena;
    tl_array *array;
    tl_buffer source;
    int axis;
    tl_future *copied;      /* May be NULL. */
    tl_transform *resolved; /* The array's, as of when the data was checked. */
    int growing;            /* The driver's dimension for `axis`. */
    bool has_positions;
    int64_t end; /* Of those positions, in the driver. */
} appending;

/* One step may come without the dimension that it is a step of. */
static tl_code add_missing_axis(appending *a, int rank, tl_error *err)
{
    tl_buffer *source = &a->source;
    if (a->axis < -rank || a->axis >= rank)
        return tl_invalid(err, "Dimension index %d is outside valid range [-%d, %d)", a->axis, rank,
                          rank);
    if (a->axis < 0) a->axis += rank;
    if (source->rank == rank) return TL_OK;
    if (source->rank != rank - 1)
        return tl_invalid(err, "Data of rank %d cannot be appended to an array of rank %d",
                          source->rank, rank);
    for (int d = source->rank++; d > a->axis; d--) {
        source->shape[d] = source->shape[d - 1];
        source->strides[d] = source->strides[d - 1];
    }
    source->shape[a->axis] = 1;
    source->strides[a->axis] = 0;
    return TL_OK;
}

/* The other dimensions are demanded as they are, so that the data fits what is reserved. */
static tl_code plan(const appending *a, const tl_transform *t, tl_resize *request, tl_error *err)
{
    bool whole =
        t->input_rank == t->output_rank && a->array->transform->dims[a->axis].implicit_upper;
    for (int o = 0; whole && o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        const int d = tl_sole_input(t, o);
        whole = d >= 0 && map->stride == 1;
        if (!whole) break;
        request->lower[o] = request->upper[o] = TL_NONE;
        request->expected_lower[o] = d == a->axis ? TL_NONE : map->offset + t->dims[d].lower;
        request->expected_upper[o] = d == a->axis ? TL_NONE : map->offset + t->dims[d].upper;
        if (d == a->axis)
            request->growing = o;
        else if (a->source.shape[d] != tl_dim_size(t->dims[d]))
            return tl_invalid(
                err, "The data has extent %" PRId64 " in dimension %d, but the array has %" PRId64,
                a->source.shape[d], d, tl_dim_size(t->dims[d]));
    }
    return whole
               ? TL_OK
               : tl_invalid(
                     err, "Appending needs a whole array that can be resized, not a slice of one");
}

static tl_code convert(appending *a, const tl_dtype *dtype, tl_error *err)
{
    tl_buffer *converted;
    if (a->source.dtype == dtype || !tl_product(a->source.rank, a->source.shape, 1)) return TL_OK;
    TL_TRY(tl_buffer_create(dtype, a->source.rank, a->source.shape, TL_ORDER_C, &converted, err));
    TL_TRY(tl_arena_adopt(&a->arena, converted, tl_buffer_destroy, err));
    TL_TRY(tl_buffer_convert(converted, &a->source, err));
    a->source = *converted;
    return TL_OK;
}

/* Checks the data, and says what it asks of the array. It may be repeated. */
static tl_code prepare(appending *a, tl_resize *request, tl_error *err)
{
    tl_driver *driver = a->array->driver;
    TL_TRY(tl_array_require(a->array, TL_WRITE, err));
    TL_TRY(tl_buffer_check(&a->source, err));
    TL_TRY(tl_check_conversion(driver->dtype, a->source.dtype, err));
    if (!driver->ops->resize) return tl_failure(tl_driver_resize(driver, NULL, err));
    TL_TRY(tl_array_resolve(a->array, false, &a->arena, &a->resolved, err));
    TL_TRY(add_missing_axis(a, a->resolved->input_rank, err));
    TL_TRY(plan(a, a->resolved, request, err));
    TL_TRY(convert(a, driver->dtype, err));
    a->growing = request->growing;
    request->growth = a->source.shape[a->axis];
    return TL_OK;
}

static bool can_share(const tl_resize *a, const tl_resize *b, int rank)
{
    const size_t size = (size_t)rank * sizeof *a->expected_lower;
    return a->growing == b->growing && !memcmp(a->expected_lower, b->expected_lower, size) &&
           !memcmp(a->expected_upper, b->expected_upper, size);
}

/* Adds the appends that wait for `first` to its request. One that is bound to fail is passed over,
 * and one that grows the array in another way ends the list. */
static void gather(appending *first, tl_resize *request)
{
    tl_merge_gather(first->array, &first->entry);
    for (tl_queued **link = &first->entry.next_merged; *link;) {
        appending *a = (appending *)*link;
        tl_resize own = {0};
        tl_error failure = {0};
        const tl_code rc =
            tl_queued_is_cancelled(*link) ? TL_CANCELLED : prepare(a, &own, &failure);
        if (rc == TL_CANCELLED || rc == TL_INVALID_ARGUMENT) {
            *link = a->entry.next_merged;
        } else if (rc || a->array->driver != first->array->driver ||
                   !can_share(request, &own, first->array->driver->rank)) {
            *link = NULL;
        } else {
            request->growth = tl_add_saturated(request->growth, own.growth);
            link = &a->entry.next_merged;
        }
    }
}

static tl_code take_positions(appending *first, tl_error *err)
{
    int64_t end = 0;
    tl_resize request = {.grown_to = &end};
    TL_TRY(prepare(first, &request, err));
    gather(first, &request);
    TL_TRY(tl_driver_resize(first->array->driver, &request, err));
    end -= request.growth;
    for (appending *a = first; a; a = (appending *)a->entry.next_merged) {
        a->end = end += a->source.shape[a->axis];
        a->has_positions = true;
    }
    return TL_OK;
}

/* The view's domain, with only the new positions along the axis. */
static void new_part(const appending *a, tl_dim *dims)
{
    const tl_transform *t = a->resolved;
    memcpy(dims, t->dims, (size_t)t->input_rank * sizeof *dims);
    dims[a->axis].upper = a->end - t->maps[a->growing].offset;
    dims[a->axis].lower = dims[a->axis].upper - a->source.shape[a->axis];
}

static tl_code write_part(appending *a, tl_future *copied, tl_error *err)
{
    tl_driver *driver = a->array->driver;
    tl_dim dims[TL_MAX_RANK];
    tl_transform *part;
    tl_selection selection;
    new_part(a, dims);
    TL_TRY(tl_transform_keep(&a->arena, tl_transform_with_dims(a->resolved, dims, &part, err),
                             &part, err));
    if (tl_transform_is_empty(part)) return TL_OK;
    TL_TRY(tl_selection_of_transform(part, a->source.strides, &a->arena, &selection, err));
    return driver->ops->write(driver, &selection,
                              &(tl_source){.data = a->source.data, .copied = copied}, err);
}

static tl_code write_merged(tl_queued *entry, tl_error *err)
{
    return write_part((appending *)entry, NULL, err);
}

static tl_code append(appending *a, tl_future *future, tl_error *err)
{
    if (!a->has_positions) {
        TL_TRY(take_positions(a, err));
        tl_merge_store(&a->entry);
    }
    tl_dim dims[TL_MAX_RANK];
    new_part(a, dims);
    const tl_code rc = a->entry.is_stored ? TL_OK : write_part(a, a->copied, err);
    if (rc)
        return tl_wrap(err, rc, "Positions %s of dimension %d were added, but not written",
                       tl_show_dim(tl_dim_explicit(dims[a->axis].lower, dims[a->axis].upper)).text,
                       a->axis);
    tl_array *grown;
    tl_transform *t = a->resolved;
    dims[a->axis].lower = tl_min(t->dims[a->axis].lower, dims[a->axis].lower);
    TL_TRY(tl_transform_keep(&a->arena, tl_transform_with_dims(t, dims, &t, err), &t, err));
    TL_TRY(tl_array_with_transform(a->array, t, &grown, err));
    tl_array_deliver(future, grown);
    return TL_OK;
}

static tl_code run_append(void *arg, tl_future *future, tl_error *err)
{
    appending *a = arg;
    const tl_code rc = append(a, future, err);
    if (a->copied) tl_promise_finish(a->copied, rc ? err : NULL);
    return rc;
}

static void free_appending(void *arg)
{
    appending *a = arg;
    tl_queue_leave(a->array->driver->queue, &a->entry);
    if (a->copied)
        tl_promise_finish(a->copied, &(tl_error){.code = TL_CANCELLED, .message = "Cancelled"});
    tl_future_release(a->copied);
    tl_array_release(a->array);
    tl_arena_free(&a->arena);
    free(a);
}

tl_future *tl_array_append_with_async(const tl_array *array, const tl_buffer *source, int axis,
                                      unsigned flags, tl_future **copied)
{
    appending *a = calloc(1, sizeof *a);
    if (copied) *copied = a ? tl_promise_create() : tl_future_no_memory();
    if (!a || (copied && !tl_future_task(*copied))) {
        free(a);
        return tl_future_no_memory();
    }
    a->array = tl_array_retain(array);
    if (source) a->source = *source;
    if (copied) a->copied = tl_future_retain(*copied);
    a->axis = axis;
    if (copied && (flags & TL_APPEND_SNAPSHOT) &&
        tl_snapshot_reserve(&a->arena, array->driver->limits, tl_snapshot_bytes(&a->source)) &&
        tl_snapshot_take(&a->arena, &a->source))
        tl_promise_finish(*copied, NULL);
    tl_queued *entry = &a->entry;
    if (!tl_buffer_check(&a->source, NULL))
        tl_merge_allow(array, entry, TL_MERGE_APPENDS, a->source.rank, a->source.shape,
                       write_merged);
    return tl_array_enqueue(array, entry, tl_array_future(array, run_append, free_appending, a));
}

tl_future *tl_array_append_async(const tl_array *array, const tl_buffer *source, int axis)
{
    return tl_array_append_with_async(array, source, axis, 0, NULL);
}
