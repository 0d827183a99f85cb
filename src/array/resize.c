/* Moves and refreshes the bounds of a view. */
#include <stdlib.h>

#include "array/driver.h"

typedef struct resizing {
    tl_array *array;
    bool fix_bounds;
    unsigned flags;
    int64_t lower[TL_MAX_RANK], upper[TL_MAX_RANK];
    tl_queued entry;
} resizing;

/* Notes in `*changed` whether anything is asked for. */
static tl_code check_request(const resizing *r, int d, bool *changed, tl_error *err)
{
    const tl_dim dim = r->array->transform->dims[d];
    const bool lower = r->lower[d] != TL_NONE, upper = r->upper[d] != TL_NONE;
    *changed |= lower || upper;
    TL_TRY(tl_dim_check(
        tl_dim_explicit(lower ? r->lower[d] : TL_NO_LOWER, upper ? r->upper[d] : TL_NO_UPPER),
        err));
    if (lower && !dim.implicit_lower) return tl_invalid(err, "Cannot change explicit lower bound");
    if (upper && !dim.implicit_upper) return tl_invalid(err, "Cannot change explicit upper bound");
    return TL_OK;
}

/* The image of a pair of bounds, either of which may be TL_NONE. */
static tl_code map_bounds(const tl_map *map, int64_t lower, int64_t upper, int64_t *to_lower,
                          int64_t *to_upper, tl_error *err)
{
    tl_dim image,
        given = {lower == TL_NONE ? TL_NO_LOWER : lower, upper == TL_NONE ? TL_NO_UPPER : upper,
                 lower == TL_NONE, upper == TL_NONE, ""};
    TL_TRY(tl_dim_image(given, map->offset, map->stride, &image, err));
    *to_lower = image.implicit_lower ? TL_NONE : image.lower;
    *to_upper = image.implicit_upper ? TL_NONE : image.upper;
    return TL_OK;
}

/* Unless bounds may be tied, the view must span the array wherever it is not being resized. */
static tl_code translate_output(const resizing *r, int o, tl_resize *request, tl_error *err)
{
    const tl_transform *t = r->array->transform;
    const tl_map *map = &t->maps[o];
    const bool tied = r->flags & TL_RESIZE_TIED_BOUNDS;
    request->lower[o] = request->upper[o] = request->expected_lower[o] =
        request->expected_upper[o] = TL_NONE;
    if (map->kind == TL_MAP_CONSTANT)
        return tied ? TL_OK
                    : map_bounds(map, 0, 1, &request->expected_lower[o],
                                 &request->expected_upper[o], err);
    const int d = map->input_dim;
    const bool asked =
        map->kind == TL_MAP_STRIDED && (r->lower[d] != TL_NONE || r->upper[d] != TL_NONE);
    if (!asked && tied) return TL_OK;
    if (map->kind == TL_MAP_ARRAY || tl_abs(map->stride) != 1 || (!tied && tl_sole_input(t, o) < 0))
        return tl_invalid(err,
                          "The view takes only some positions of output dimension %d, so resizing "
                          "would affect others too",
                          o);
    TL_TRY(map_bounds(map, r->lower[d], r->upper[d], &request->lower[o], &request->upper[o], err));
    if (tied) return TL_OK;
    const tl_dim dim = t->dims[d];
    return map_bounds(map, dim.implicit_lower ? TL_NONE : dim.lower,
                      dim.implicit_upper ? TL_NONE : dim.upper, &request->expected_lower[o],
                      &request->expected_upper[o], err);
}

static tl_code resize(const resizing *r, tl_error *err)
{
    tl_driver *driver = r->array->driver;
    bool changed = false;
    if (!driver->ops->resize) return tl_driver_resize(driver, NULL, err);
    TL_TRY(tl_array_require(r->array, TL_WRITE, err));
    for (int d = 0; d < tl_array_rank(r->array); d++) {
        tl_code rc = check_request(r, d, &changed, err);
        if (rc) return tl_wrap(err, rc, "Invalid resize request for input dimension %d", d);
    }
    if (!changed) return TL_OK;
    tl_resize request = {.flags = r->flags};
    for (int o = 0; o < driver->rank; o++) TL_TRY(translate_output(r, o, &request, err));
    return tl_driver_resize(driver, &request, err);
}

static tl_code run_resolve(void *arg, tl_future *future, tl_error *err)
{
    const resizing *r = arg;
    tl_arena arena = {0};
    tl_transform *t;
    tl_array *resolved;
    tl_code rc = tl_array_resolve(r->array, r->fix_bounds, &arena, &t, err);
    if (!rc) rc = tl_array_with_transform(r->array, t, &resolved, err);
    if (!rc) tl_array_deliver(future, resolved);
    tl_arena_free(&arena);
    return rc;
}

static tl_code run_resize(void *arg, tl_future *future, tl_error *err)
{
    TL_TRY(resize(arg, err));
    return run_resolve(arg, future, err);
}

static void free_resizing(void *arg)
{
    resizing *r = arg;
    tl_queue_leave(r->array->driver->queue, &r->entry);
    tl_array_release(r->array);
    free(r);
}

tl_future *tl_array_resolve_async(const tl_array *array, bool fix_bounds)
{
    resizing *r = calloc(1, sizeof *r);
    if (!r) return tl_future_no_memory();
    r->array = tl_array_retain(array);
    r->fix_bounds = fix_bounds;
    return tl_future_start_here(tl_array_future(array, run_resolve, free_resizing, r));
}

/* A resize is ordered with the writes beyond its new bounds. Those within them go on. */
tl_future *tl_array_resize_async(const tl_array *array, const int64_t *lower, const int64_t *upper,
                                 unsigned flags)
{
    resizing *r = calloc(1, sizeof *r);
    if (!r) return tl_future_no_memory();
    r->array = tl_array_retain(array);
    r->flags = flags;
    const tl_transform *t = array->transform;
    tl_dim affected[TL_MAX_RANK];
    int moved = 0, last = 0;
    for (int d = 0; d < t->input_rank; d++) {
        r->lower[d] = lower ? lower[d] : TL_NONE;
        r->upper[d] = upper ? upper[d] : TL_NONE;
        affected[d] = tl_dim_unknown();
        moved += 2 * (r->lower[d] != TL_NONE);
        /* The handle's bounds may be out of date, so even one that equals them may cut. */
        if (r->upper[d] == TL_NONE) continue;
        moved++;
        last = d;
    }
    if (moved == 1 && tl_is_finite(r->upper[last]))
        affected[last] = tl_dim_explicit(tl_min(r->upper[last], t->dims[last].upper), TL_NO_UPPER);
    tl_queued *entry = &r->entry;
    tl_future *future = tl_array_future(array, run_resize, free_resizing, r);
    if (!tl_future_task(future)) return future;
    entry->box.rank = t->output_rank;
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        tl_dim reach;
        if (map->kind != TL_MAP_STRIDED ||
            tl_dim_image(affected[map->input_dim], map->offset, map->stride, &reach, NULL))
            reach = tl_dim_unknown();
        entry->box.origin[o] = reach.lower;
        entry->box.shape[o] = tl_dim_size(reach);
    }
    tl_queue_enter(array->driver->queue, entry, future);
    return future;
}
