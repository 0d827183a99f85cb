/* Notices that the array under a handle has been deleted, replaced or shrunk.
 *
 * Chunks say nothing of the array that they belong to, so a handle that missed such a change would
 * read garbage and damage the new array. The handle keeps its own bounds in any case.
 */
#include <inttypes.h>

#include "array/engine/chunked.h"
#include "platform/lock.h"
#include "platform/os.h"

static const double REMOTE_SECONDS = 1, SLOW_SECONDS = 0.002;

void tl_recheck_init(tl_chunked *driver, bool is_on, double time)
{
    tl_recheck *r = &driver->recheck;
    r->is_on = is_on;
    r->is_remote = tl_kv_reaches_remote(driver->base.kvstore->kv);
    r->is_slow = tl_os_monotonic() - time > SLOW_SECONDS;
    r->time = time;
    r->cuts = tl_metadata_cuts();
}

static bool is_due(const tl_recheck *r, double max_age)
{
    if (r->is_remote)
        return r->cuts != tl_metadata_cuts() || tl_os_monotonic() - r->time >= REMOTE_SECONDS;
    return max_age == 0 || tl_os_monotonic() - r->time >= max_age;
}

/* Compares the metadata in `object`, which may be NULL, with `known`, and notes its bounds. */
static tl_code compare(tl_chunked *driver, const tl_description *known, tl_object *object,
                       tl_arena *arena, tl_error *err)
{
    tl_recheck *r = &driver->recheck;
    const tl_json *stored = NULL;
    tl_description *changed = NULL;
    if (object)
        TL_TRY(tl_kv_wrap(driver->base.kvstore, driver->metadata_key, "reading",
                          tl_object_parse_json(arena, object, &stored, err), err));
    if (!stored || !tl_json_equal(stored, known->stored))
        TL_TRY(tl_chunked_describe(driver, arena, stored, &changed, err));
    bool has_shrunk = false;
    tl_lock(driver);
    for (int d = 0; d < known->schema.rank; d++) {
        r->upper[d] = (changed ? changed : known)->schema.domain[d].upper;
        has_shrunk |= r->upper[d] < known->schema.domain[d].upper;
    }
    r->has_shrunk = has_shrunk;
    if (object) r->validator = tl_validator_of(object);
    tl_unlock(driver);
    return TL_OK;
}

static tl_code look(tl_chunked *driver, tl_error *err)
{
    tl_recheck *r = &driver->recheck;
    const tl_kvstore *store = driver->base.kvstore;
    const double time = tl_os_monotonic();
    const uint64_t cuts = tl_metadata_cuts();
    tl_lock(driver);
    const tl_validator last = r->validator;
    tl_unlock(driver);
    tl_object *object;
    tl_code rc = tl_kv_revalidate(store, driver->metadata_key, TL_ACCESS_WHOLE,
                                  last.revision ? &last.generation : &tl_no_value, &object, err);
    TL_TRY(tl_kv_wrap(store, driver->metadata_key, "reading", rc, err));
    const bool is_unchanged =
        object && last.revision &&
        (store->kv->ops->revalidate ? tl_generation_equal(&object->generation, &last.generation)
                                    : tl_validator_matches(object, &last));
    if (!is_unchanged) {
        tl_arena arena = {0};
        tl_description *known = tl_chunked_current(driver);
        rc = tl_arena_finish(&arena, compare(driver, known, object, &arena, err), err);
        tl_description_release(known);
    }
    tl_object_release(object);
    if (rc) return rc;
    r->time = time;
    r->cuts = cuts;
    r->is_slow = tl_os_monotonic() - time > SLOW_SECONDS;
    return TL_OK;
}

/* Operations on a remote array share one request. On a slow file system they share a look that
 * began after they came. */
static tl_code look_if_due(tl_chunked *driver, double max_age, tl_error *err)
{
    tl_recheck *r = &driver->recheck;
    if (!is_due(r, max_age)) return TL_OK;
    if (!r->is_remote && !r->is_slow) return look(driver, err);
    const double came = tl_os_monotonic();
    TL_TRY(tl_latch_take(&r->latch, err));
    const bool is_needed = r->is_remote ? is_due(r, max_age) : r->time <= came;
    const tl_code rc = is_needed ? look(driver, err) : TL_OK;
    tl_latch_give(&r->latch);
    return rc;
}

static tl_code check_bounds(tl_chunked *driver, const tl_selection *selection, tl_error *err)
{
    if (!selection || !driver->recheck.has_shrunk) return TL_OK;
    tl_box box;
    tl_selection_bounds(selection, &box);
    for (int d = 0; d < box.rank; d++) {
        tl_lock(driver);
        const int64_t upper = driver->recheck.upper[d];
        tl_unlock(driver);
        if (box.origin[d] + box.shape[d] > upper)
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "Dimension %d of the array at %s now ends at %" PRId64 "; open it again",
                           d, tl_kv_show(driver->base.kvstore, "").text, upper);
    }
    return TL_OK;
}

static tl_code recheck(tl_chunked *driver, const tl_selection *selection, double max_age,
                       tl_error *err)
{
    TL_TRY(look_if_due(driver, max_age, err));
    if (!check_bounds(driver, selection, NULL)) return TL_OK;
    TL_TRY(look(driver, err)); /* The array may have grown again. */
    return check_bounds(driver, selection, err);
}

tl_code tl_recheck_array(tl_chunked *driver, const tl_selection *selection, double max_age,
                         tl_error *err)
{
    if (!driver->recheck.is_on) return TL_OK;
    tl_txn_op *op = tl_txn_op_over(driver->base.kvstore);
    if (!op) return recheck(driver, selection, max_age, err);
    /* A handle follows its own transaction's changes to the metadata; see tl_chunked_refresh. */
    tl_key_state state;
    TL_TRY(tl_txn_op_state(op, driver->base.kvstore, driver->metadata_key, &state, err));
    if (state.version) return TL_OK;
    tl_scope untracked;
    tl_untracked_enter(&untracked);
    const tl_code rc = recheck(driver, selection, max_age, err);
    tl_scope_leave(&untracked);
    return rc;
}

typedef struct reading {
    tl_chunked *driver;
    const tl_selection *selection;
    tl_step reads;
    void *arg;
    /* The store's value for tl_kv_isolate: as it was when the last recheck passed, and now. */
    int64_t passed;
    _Atomic int64_t seen;
} reading;

/* A failure of the recheck shows when it is repeated after the reads. */
static tl_code read_or_recheck(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    if (index == 0) return r->reads(r->arg, err);
    tl_recheck_array(r->driver, NULL, 0, NULL);
    return TL_OK;
}

/* The recheck comes last, since an array's metadata goes before any of its chunks does. */
static tl_code read_then_recheck(void *arg, tl_error *err)
{
    reading *r = arg;
    tl_recheck *state = &r->driver->recheck;
    const bool is_inline = !tl_work_may_wait(),
               overlaps = !is_inline && state->is_on && state->is_remote && is_due(state, 0) &&
                          !atomic_exchange(&state->is_underway, true);
    const tl_code rc =
        overlaps ? tl_parallel_for(2, 0, read_or_recheck, r, err) : r->reads(r->arg, err);
    if (overlaps) state->is_underway = false;
    /* An inline read that leaves the store's value alone has shown that no key beside the metadata
     * changed, at no further cost. */
    if (is_inline && r->passed && r->seen == r->passed && !state->has_shrunk) return rc;
    if (!rc) return tl_recheck_array(r->driver, r->selection, 0, err);
    if (rc != TL_DATA_LOSS && rc != TL_FAILED_PRECONDITION && rc != TL_INVALID_ARGUMENT) return rc;
    /* Another array's chunks look damaged. */
    tl_error cause;
    const tl_code replaced = tl_recheck_array(r->driver, r->selection, 0, &cause);
    if (replaced && err) *err = cause;
    return replaced ? replaced : rc;
}

tl_code tl_recheck_reads(tl_chunked *driver, const tl_selection *selection, tl_step reads,
                         void *arg, tl_error *err)
{
    const int64_t passed = driver->isolation;
    reading r = {.driver = driver,
                 .selection = selection,
                 .reads = reads,
                 .arg = arg,
                 .passed = passed,
                 .seen = passed};
    TL_TRY(tl_kv_isolate(driver->base.kvstore, &r.seen, read_then_recheck, &r, err));
    if (r.seen != passed && !tl_txn_op_current()) driver->isolation = r.seen;
    return TL_OK;
}
