/* Measures the room that an array's chunks take in their store. */
#include <math.h>

#include "array/scan/scan.h"
#include "ops/inspect/info.h"
#include "platform/lock.h"

/* Unless a job insists, it lists only so many remote keys. Starting a listing counts for several.
 */
enum { MOST_KEYS = 4000, KEYS_PER_LISTING = 40, MOST_RANGES = 1 << 20 };

typedef struct tally {
    tl_scan scan;
    tl_footprint total; /* Under the lock. */
} tally;

static tl_code add_object(void *arg, const tl_scanned *found, tl_error *err)
{
    tally *t = arg;
    double decoded = t->scan.description->schema.dtype->size;
    for (int d = 0; d < found->box.rank; d++)
        decoded = fmin(decoded * (double)found->box.shape[d], 1e300);
    tl_lock(t);
    t->total.objects++;
    t->total.bytes = tl_add_saturated(t->total.bytes, found->stored.size);
    t->total.decoded += decoded;
    tl_unlock(t);
    tl_work_advance(found->stored.size);
    return TL_OK;
}

static tl_code list_within_limit(tally *t, tl_effort *effort, tl_error *err)
{
    const int64_t left =
        MOST_KEYS - KEYS_PER_LISTING - atomic_fetch_add(&effort->keys, KEYS_PER_LISTING);
    t->scan.most_keys = left;
    const tl_code rc = left > 0 ? tl_scan_listing(&t->scan, err) : TL_OK;
    effort->keys += t->scan.key_count;
    if (effort->keys >= MOST_KEYS) effort->is_exhausted = true;
    return rc;
}

static tl_code measure_keys(tally *t, tl_effort *effort, tl_error *err)
{
    if (effort->insists) return tl_scan_listing(&t->scan, err);
    tl_code rc;
    if (tl_kv_is_service(t->scan.driver->base.kvstore)) {
        TL_TRY(tl_latch_take(&effort->first, err));
        const bool is_first = !effort->keys;
        if (!is_first) tl_latch_give(&effort->first);
        rc = effort->is_exhausted ? TL_OK : list_within_limit(t, effort, err);
        if (is_first) tl_latch_give(&effort->first);
    } else {
        rc = tl_scan_listing(&t->scan, err);
    }
    if (!tl_listing_was_refused(rc)) return rc;
    effort->is_exhausted = true;
    return TL_OK;
}

/* A file may hold other arrays too, so where chunks are ranges of it only those count. */
static tl_code measure_file(tally *t, tl_error *err)
{
    const tl_kvstore *file = t->scan.driver->base.kvstore;
    const int64_t cells = tl_scan_cell_count(t->scan.description, NULL);
    tl_object *object = NULL;
    const bool is_cut_off = tl_json_get(t->scan.description->metadata, "whole_pages");
    const tl_code rc = cells <= MOST_RANGES && !is_cut_off
                           ? tl_scan_cells(&t->scan, NULL, err)
                           : tl_kv_wrap(file, "", "reading",
                                        tl_kv_open(file, "", TL_ACCESS_NOTHING, &object, err), err);
    if (object) t->total = (tl_footprint){.bytes = object->size, .decoded = INFINITY};
    t->total.objects = 1;
    tl_object_release(object);
    return rc;
}

tl_code tl_measure(const tl_array *array, tl_effort *effort, tl_footprint *out, tl_error *err)
{
    *out = (tl_footprint){0};
    if (!effort->measures || effort->is_exhausted || array->driver->ops != &tl_chunked_ops)
        return TL_OK;
    tl_chunked *driver = (tl_chunked *)array->driver;
    if (!driver->format->load && !driver->format->cell_of) return TL_OK;
    tl_description *description = tl_chunked_current(driver);
    const tl_schema *schema = &description->schema;
    tally t = {.scan = {.driver = driver,
                        .description = description,
                        .depth = TL_SCAN_SIZES,
                        .object = add_object,
                        .arg = &t}};
    const tl_code rc = driver->format->load ? measure_file(&t, err) : measure_keys(&t, effort, err);
    /* Several objects may share a cell, and strings have no fixed size. */
    double most = tl_dtype_is_text(schema->dtype) ? 0 : schema->dtype->size;
    for (int d = 0; d < schema->rank; d++)
        most = fmin(most * (double)tl_dim_size(schema->domain[d]), 1e300);
    t.total.decoded = fmin(t.total.decoded, most);
    t.total.is_known = true;
    if (!effort->is_exhausted) *out = t.total;
    tl_description_release(description);
    return rc;
}

void tl_note_footprint(tl_arena *arena, const tl_footprint *footprint, tl_json *facts)
{
    const bool known = footprint->is_known;
    tl_json_set(arena, facts, "stored_bytes",
                known ? tl_json_int(arena, footprint->bytes) : &tl_json_null);
    tl_json_set(arena, facts, "stored_objects",
                known ? tl_json_int(arena, footprint->objects) : &tl_json_null);
    tl_json_set(arena, facts, "ratio",
                known && footprint->bytes && footprint->decoded > 0
                    ? tl_json_double(arena, footprint->decoded / (double)footprint->bytes)
                    : &tl_json_null);
}
