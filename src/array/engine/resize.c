/* Resizes a stored array. What is cut off is erased, so that it cannot come back, but only once the
 * metadata has the new shape: a resize that fails before then has changed nothing. */
#include <inttypes.h>
#include <stdlib.h>

#include "array/engine/cache.h"
#include "array/engine/strays.h"
#include "platform/os.h"

typedef struct trimming {
    tl_chunked *driver;
    tl_description *description;
    const int64_t *shape;  /* The new one. */
    tl_builder straddling; /* The cells of stored chunks that the new bounds cut through. */
} trimming;

static bool shrinks(const trimming *t, int d)
{
    return t->shape[d] < t->description->schema.domain[d].upper;
}

static bool lies_outside(void *arg, const char *key)
{
    trimming *t = arg;
    const tl_grid *grid = &t->description->grid;
    int64_t cell[TL_MAX_RANK];
    if (!t->driver->format->cell_of(t->description, key, cell)) return false;
    bool cut = false;
    for (int d = 0; d < grid->rank; d++) {
        if (!shrinks(t, d)) continue;
        if (t->shape[d] == 0 || cell[d] > tl_grid_cell_of(&grid->dims[d], t->shape[d] - 1))
            return true;
        cut |= cell[d] == tl_grid_cell_of(&grid->dims[d], t->shape[d]);
    }
    if (cut) tl_builder_add(&t->straddling, cell, (size_t)grid->rank * sizeof *cell);
    return false;
}

static tl_code clear_beyond(void *arg, int64_t index, tl_error *err)
{
    const trimming *t = arg;
    const tl_grid *grid = &t->description->grid;
    const int64_t *cell = (const int64_t *)(const void *)t->straddling.data + index * grid->rank;
    tl_box box = {.rank = grid->rank};
    for (int d = 0; d < grid->rank; d++) {
        box.origin[d] = tl_grid_cell_start(&grid->dims[d], cell[d]);
        box.shape[d] = tl_grid_cell_start(&grid->dims[d], cell[d] + 1) - box.origin[d];
    }
    for (int d = 0; d < grid->rank; d++) {
        const int64_t kept = t->shape[d] - box.origin[d];
        if (!shrinks(t, d) || kept >= box.shape[d]) continue;
        tl_box beyond = box;
        beyond.origin[d] += kept;
        beyond.shape[d] -= kept;
        box.shape[d] = kept;
        tl_selection selection;
        tl_selection_of_box(&beyond, (int64_t[TL_MAX_RANK]){0}, &selection);
        TL_TRY(tl_chunked_reset(t->driver, t->description, &selection, err));
    }
    return TL_OK;
}

static tl_code trim(tl_chunked *driver, tl_description *description, const int64_t *shape,
                    tl_error *err)
{
    trimming t = {.driver = driver, .description = description, .shape = shape, .straddling = {0}};
    tl_code rc =
        tl_kv_erase_if(driver->base.kvstore, description->prefix, lies_outside, &t, false, err);
    tl_cache_forget(driver);
    if (!rc && t.straddling.failed) rc = tl_no_memory(err);
    const int64_t count = (int64_t)(t.straddling.length / sizeof(int64_t)) / driver->base.rank;
    if (!rc) rc = tl_parallel_for(count, driver->base.working_set, clear_beyond, &t, err);
    free(t.straddling.data);
    return rc;
}

static tl_code new_extent(const tl_resize *request, int d, tl_dim old, int64_t *extent,
                          tl_error *err)
{
    *extent = request->upper[d] == TL_NONE ? old.upper : request->upper[d];
    if (request->grown_to && d == request->growing)
        *request->grown_to = *extent = tl_add_saturated(old.upper, request->growth);
    if ((request->lower[d] != TL_NONE && request->lower[d] != old.lower) || *extent < old.lower ||
        *extent >= TL_INF)
        return tl_invalid(err, "Dimension %d must start at %" PRId64 " and have a finite end", d,
                          old.lower);
    if ((request->expected_lower[d] != TL_NONE && request->expected_lower[d] != old.lower) ||
        (request->expected_upper[d] != TL_NONE && request->expected_upper[d] != old.upper))
        return tl_fail(
            err, TL_FAILED_PRECONDITION,
            request->grown_to
                ? "The view does not span dimension %d, which is now %s"
                : "Resize operation would also affect positions of output "
                  "dimension %d, %s, that lie outside the view, but `resize_tied_bounds` was "
                  "not specified",
            d, tl_show_dim(old).text);
    const bool smaller = *extent < old.upper;
    if (*extent != old.upper &&
        (request->flags & (smaller ? TL_RESIZE_EXPAND_ONLY : TL_RESIZE_SHRINK_ONLY)))
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Resize operation would %s output dimension %d from %" PRId64 " to %" PRId64
                       " but `%s` was specified",
                       smaller ? "shrink" : "expand", d, old.upper, *extent,
                       smaller ? "expand_only" : "shrink_only");
    return TL_OK;
}

/* One resize, over its attempts. */
typedef struct resizing {
    tl_chunked *driver;
    tl_resize request;
    int recuts;
    bool meets_strays; /* The last attempt changed nothing, since it could have grown over some. */
} resizing;

/* The erasing may have hit what another process added after the shape had changed. The array is
 * then cut again, as if the shrink had come after that growth, so that it is never left with holes.
 */
static tl_code look_for_growth(resizing *r, const tl_description *old, const int64_t *shape,
                               tl_update *update, tl_error *err)
{
    tl_description *now;
    TL_TRY(tl_chunked_reload(r->driver, &update->arena, &now, NULL, err));
    r->request = (tl_resize){0};
    for (int d = 0; d < r->driver->base.rank; d++) {
        const bool has_grown =
            shape[d] < old->schema.domain[d].upper && shape[d] < now->schema.domain[d].upper;
        r->request.lower[d] = r->request.expected_lower[d] = r->request.expected_upper[d] = TL_NONE;
        r->request.upper[d] = has_grown ? shape[d] : TL_NONE;
        update->again |= has_grown;
    }
    if (!update->again || r->recuts++ < TL_MAX_RESTARTS) return TL_OK;
    return tl_fail(err, TL_ABORTED,
                   "The array at %s keeps growing while it is shrunk, and what was added may have "
                   "been erased. Stop its other writers, and shrink it again",
                   tl_kv_show(r->driver->base.kvstore, "").text);
}

static tl_code finish_shrink(resizing *r, tl_description *old, const int64_t *shape,
                             tl_update *update, tl_error *err)
{
    tl_metadata_note_cut();
    if (r->request.flags & TL_RESIZE_METADATA_ONLY) return TL_OK;
    const tl_code rc = trim(r->driver, old, shape, err);
    if (tl_txn_op_current()) return rc;
    if (!rc) return look_for_growth(r, old, shape, update, err);
    return tl_wrap(
        err, rc,
        "The array has its new shape, but values beyond it remain, and would return if it "
        "grew. To erase them, give it its old shape and shrink it again");
}

static tl_code try_resize(void *arg, tl_update *update, tl_error *err)
{
    resizing *r = arg;
    tl_arena *arena = &update->arena;
    tl_chunked *driver = r->driver;
    tl_description *old, *resized;
    tl_generation generation;
    int64_t shape[TL_MAX_RANK];
    bool is_smaller = false, is_larger = false;
    TL_TRY(tl_chunked_reload(driver, arena, &old, &generation, err));
    for (int d = 0; d < driver->base.rank; d++) {
        TL_TRY(new_extent(&r->request, d, old->schema.domain[d], &shape[d], err));
        is_smaller |= shape[d] < old->schema.domain[d].upper;
        is_larger |= shape[d] > old->schema.domain[d].upper;
    }
    if (is_larger && !(r->request.flags & TL_RESIZE_METADATA_ONLY))
        TL_TRY(tl_strays_possible(arena, driver, old, &r->meets_strays, err));
    if (r->meets_strays) return TL_OK;
    if (is_smaller && !(r->request.flags & TL_RESIZE_METADATA_ONLY))
        TL_TRY(tl_kv_check_listing(driver->base.kvstore, driver->metadata_key, err));
    const tl_json *stored = driver->format->resize(arena, old->stored, driver->base.rank, shape);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_description_create(driver->format, stored, driver->spec, &resized, err));
    TL_TRY(tl_arena_adopt(arena, resized, tl_description_release, err));
    tl_chunked_update(driver, old, tl_os_monotonic());
    tl_code rc = tl_metadata_commit(update, driver->format, stored, &generation, err);
    if (!update->result.length) return rc;
    /* Two appends that give the same shape have still taken the same range. */
    if (!rc && r->request.grown_to)
        rc = tl_kv_require_unchanged(driver->base.kvstore, driver->metadata_key, TL_ABORTED, err);
    tl_chunked_update(driver, resized, tl_os_monotonic());
    if (!rc && driver->format->follow_resize)
        rc = driver->format->follow_resize(driver->base.kvstore, old, shape, err);
    /* The shape has changed even if a copy of it in a group could not follow. */
    const tl_code cut = is_smaller ? finish_shrink(r, old, shape, update, rc ? NULL : err) : TL_OK;
    return rc ? rc : cut;
}

tl_code tl_chunked_resize(tl_driver *base, const tl_resize *request, tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)base;
    if (!driver->format->resize)
        return tl_fail(err, TL_UNIMPLEMENTED, "Resize not supported by the \"%s\" driver",
                       base->name);
    if (driver->assume_metadata)
        return tl_invalid(err, "Resize not supported because assume_metadata was specified");
    for (int sweeps = 0; sweeps < TL_MAX_RESTARTS; sweeps++) {
        TL_TRY(tl_work_check(err));
        resizing r = {.driver = driver, .request = *request};
        tl_update update = {.store = base->kvstore, .key = driver->metadata_key};
        TL_TRY(tl_kv_update(&update, try_resize, &r, err));
        if (!r.meets_strays) return TL_OK;
        TL_TRY(tl_strays_erase(driver, err));
    }
    return tl_fail(err, TL_ABORTED, "The array at %s cannot grow while it is being recorded",
                   tl_kv_show(base->kvstore, "").text);
}
