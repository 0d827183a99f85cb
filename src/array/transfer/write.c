/* Writes memory into a view. */
#include <stdlib.h>

#include "array/transfer/merge.h"
#include "kernel/convert.h"
#include "memory/buffer.h"

typedef struct writing {
    tl_queued entry;
    tl_array *array;
    tl_buffer source;
    tl_future *copied;
} writing;

static tl_dim reach_of_map(const tl_transform *t, const tl_map *map)
{
    tl_dim values = tl_dim_explicit(0, 1), reach;
    if (map->kind == TL_MAP_STRIDED) values = tl_dim_effective(t->dims[map->input_dim]);
    if (map->kind == TL_MAP_ARRAY) {
        int64_t low = TL_INF - 1, high = 1 - TL_INF;
        for (int64_t i = tl_product(t->input_rank, map->shape, 1); i-- > 0;) {
            low = tl_min(low, tl_max(map->values[i], 1 - TL_INF));
            high = tl_max(high, tl_min(map->values[i], TL_INF - 1));
        }
        values = tl_dim_explicit(low, tl_max(low, high + 1));
    }
    return tl_dim_image(values, map->offset, map->stride, &reach, NULL) ? tl_dim_unknown() : reach;
}

void tl_transform_reach(const tl_transform *t, tl_box *box)
{
    box->rank = t->output_rank;
    for (int o = 0; o < t->output_rank; o++) {
        const tl_dim reach = reach_of_map(t, &t->maps[o]);
        box->origin[o] = reach.lower;
        box->shape[o] = tl_dim_size(reach);
    }
}

/* Writes to different parts of one chunk are queued too, so that they do not conflict and retry. */
tl_future *tl_array_enqueue(const tl_array *array, tl_queued *entry, tl_future *future)
{
    if (!tl_future_task(future)) return future;
    tl_box *box = &entry->box;
    tl_transform_reach(array->transform, box);
    for (int d = 0; d < box->rank; d++) {
        const tl_grid_dim *dim = &array->driver->write_grid.dims[d];
        if (!dim->extent || !box->shape[d]) continue;
        const int64_t last =
            tl_grid_cell_start(dim, tl_grid_cell_of(dim, box->origin[d] + box->shape[d] - 1));
        box->origin[d] =
            tl_max(tl_grid_cell_start(dim, tl_grid_cell_of(dim, box->origin[d])), TL_NO_LOWER);
        box->shape[d] = tl_min(last + dim->extent, TL_NO_UPPER) - box->origin[d];
    }
    tl_queue_enter(array->driver->queue, entry, future);
    return future;
}

tl_code tl_check_conversion(const tl_dtype *to, const tl_dtype *from, tl_error *err)
{
    if (tl_conversion_is_safe(to, from)) return TL_OK;
    return tl_invalid(err, "Explicit data type conversion required to convert %s -> %s", from->name,
                      to->name);
}

static tl_code write_buffer(writing *w, bool merged, tl_arena *arena, tl_error *err)
{
    tl_driver *driver = w->array->driver;
    tl_buffer *source = &w->source;
    tl_transform *t;
    TL_TRY(tl_array_require(w->array, TL_WRITE, err));
    TL_TRY(tl_buffer_check(source, err));
    TL_TRY(tl_check_conversion(driver->dtype, source->dtype, err));
    TL_TRY(tl_array_resolve_for_io(w->array, arena, &t, err));

    tl_dim dims[TL_MAX_RANK];
    tl_map pairing[TL_MAX_RANK];
    for (int s = 0; s < source->rank; s++) dims[s] = tl_dim_explicit(0, source->shape[s]);
    TL_TRY(tl_domain_align(source->rank, dims, t->input_rank, t->dims, pairing, err));
    if (tl_transform_is_empty(t)) return TL_OK;
    if (source->dtype != driver->dtype) {
        TL_TRY(
            tl_buffer_create(driver->dtype, source->rank, source->shape, TL_ORDER_C, &source, err));
        TL_TRY(tl_arena_adopt(arena, source, tl_buffer_destroy, err));
        TL_TRY(tl_buffer_convert(source, &w->source, err));
    }
    int64_t strides[TL_MAX_RANK] = {0};
    for (int s = 0; s < source->rank; s++)
        if (pairing[s].kind == TL_MAP_STRIDED) strides[pairing[s].input_dim] = source->strides[s];
    tl_selection selection;
    TL_TRY(tl_selection_of_transform(t, strides, arena, &selection, err));
    return driver->ops->write(driver, &selection,
                              &(tl_source){.data = source->data,
                                           .copied = merged ? NULL : w->copied,
                                           .lasts = source == &w->source},
                              err);
}

static tl_code write_one(writing *w, bool merged, tl_error *err)
{
    tl_arena arena = {0};
    const tl_code rc = write_buffer(w, merged, &arena, err);
    tl_arena_free(&arena);
    return rc;
}

static tl_code write_merged(tl_queued *entry, tl_error *err)
{
    return write_one((writing *)entry, true, err);
}

static tl_code run_write(void *arg, tl_future *future, tl_error *err)
{
    writing *w = arg;
    tl_merge_gather(w->array, &w->entry);
    const tl_code rc = tl_merge_store(&w->entry) ? TL_OK : write_one(w, false, err);
    if (w->copied) tl_promise_finish(w->copied, rc ? err : NULL);
    return rc;
}

static void free_writing(void *arg)
{
    writing *w = arg;
    tl_queue_leave(w->array->driver->queue, &w->entry);
    /* It is still pending only if the write never ran. */
    if (w->copied)
        tl_promise_finish(w->copied, &(tl_error){.code = TL_CANCELLED, .message = "Cancelled"});
    tl_future_release(w->copied);
    tl_array_release(w->array);
    free(w);
}

tl_future *tl_array_write_async(const tl_array *array, const tl_buffer *source, tl_future **copied)
{
    writing *w = calloc(1, sizeof *w);
    if (copied) *copied = w ? tl_promise_create() : tl_future_no_memory();
    if (!w || (copied && !tl_future_task(*copied))) {
        free(w);
        return tl_future_no_memory();
    }
    w->array = tl_array_retain(array);
    if (source) w->source = *source;
    if (copied) w->copied = tl_future_retain(*copied);
    tl_queued *entry = &w->entry;
    tl_merge_allow(array, entry, TL_MERGE_WRITES, tl_array_rank(array), array->shape, write_merged);
    return tl_array_enqueue(array, entry, tl_array_future(array, run_write, free_writing, w));
}

tl_code tl_array_write(const tl_array *array, const tl_buffer *source, tl_error *err)
{
    return tl_future_consume(tl_array_write_async(array, source, NULL), err);
}
