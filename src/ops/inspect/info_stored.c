/* Measures the room that an array's chunks take in their store. */
#include <math.h>
#include <stdlib.h>

#include "array/engine/chunked.h"
#include "ops/inspect/info.h"

/* Keys are measured in batches. Unless a job insists, it makes only so many remote requests; those
 * of a batch overlap, so a listing counts for many. */
enum { BATCH = 4096, MOST_REQUESTS = 4000, REQUESTS_PER_LISTING = 40, MOST_RANGES = 1 << 20 };

typedef struct tally {
    const tl_kvstore *store;
    const tl_description *description;
    tl_effort *effort;
    tl_footprint *total;
    bool gave_up;
    tl_arena arena; /* Of the batch. */
    int64_t count;
    struct {
        const char *key;
        int64_t size; /* -1 if it has gone. */
        double decoded;
    } batch[BATCH];
} tally;

/* The bytes of one grid cell that lie within the array, or with a NULL cell of all. */
static double decoded_size(const tl_description *description, const int64_t *cell)
{
    double bytes = description->schema.dtype->size;
    for (int d = 0; d < description->grid.rank; d++) {
        const tl_grid_dim *grid = &description->grid.dims[d];
        int64_t lower = description->schema.domain[d].lower,
                upper = description->schema.domain[d].upper;
        if (cell && (lower == upper || cell[d] < tl_grid_cell_of(grid, lower) ||
                     cell[d] > tl_grid_cell_of(grid, upper - 1)))
            return 0;
        if (cell) {
            lower = tl_max(lower, tl_grid_cell_start(grid, cell[d]));
            upper = tl_min(upper, tl_grid_cell_start(grid, cell[d] + 1));
        }
        bytes = fmin(bytes * (double)(upper - lower), 1e300);
    }
    return bytes;
}

static tl_code measure_object(void *arg, int64_t index, tl_error *err)
{
    tally *t = arg;
    tl_object *object;
    const char *key = t->batch[index].key;
    TL_TRY(tl_kv_wrap(t->store, key, "reading",
                      tl_kv_open(t->store, key, TL_ACCESS_NOTHING, &object, err), err));
    t->batch[index].size = object ? object->size : -1;
    if (object) tl_work_advance(object->size);
    tl_object_release(object);
    return TL_OK;
}

static tl_code measure_batch(tally *t, tl_error *err)
{
    TL_TRY(tl_arena_check(&t->arena, TL_OK, err));
    TL_TRY(tl_parallel_for(t->count, TL_KIB, measure_object, t, err));
    for (int64_t i = 0; i < t->count; i++) {
        if (t->batch[i].size < 0) continue;
        t->total->objects++;
        t->total->bytes = tl_add_saturated(t->total->bytes, t->batch[i].size);
        t->total->decoded += t->batch[i].decoded;
    }
    t->count = 0;
    tl_arena_free(&t->arena);
    return TL_OK;
}

static bool can_afford(tally *t, int64_t requests)
{
    if (tl_kv_is_remote(t->store) && !t->effort->insists) t->effort->requests += requests;
    t->gave_up = t->effort->requests > MOST_REQUESTS;
    return !t->gave_up;
}

static tl_code take_key(void *arg, const char *key, tl_error *err)
{
    tally *t = arg;
    int64_t cell[TL_MAX_RANK];
    if (!can_afford(t, 1)) return tl_fail(err, TL_ABORTED, "There are too many keys");
    if (!t->description->format->cell_of(t->description, key, cell)) return TL_OK;
    t->batch[t->count].key = tl_arena_copy(&t->arena, key);
    t->batch[t->count].decoded = decoded_size(t->description, cell);
    return ++t->count == BATCH ? measure_batch(t, err) : TL_OK;
}

static tl_code measure_keys(tally *t, const char *metadata_key, tl_error *err)
{
    if (!can_afford(t, REQUESTS_PER_LISTING)) return TL_OK;
    const tl_code rc = tl_kv_list_checked(t->store, t->description->prefix, metadata_key,
                                          &(tl_lister){take_key, t}, err);
    t->gave_up |= !t->effort->insists && (rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED);
    if (t->gave_up) t->effort->measures = false;
    if (t->gave_up || rc) return t->gave_up ? TL_OK : rc;
    TL_TRY(measure_batch(t, err));
    /* Several objects may share a cell, and strings have no fixed size. */
    t->total->decoded = fmin(t->total->decoded, decoded_size(t->description, NULL));
    if (tl_dtype_is_text(t->description->schema.dtype)) t->total->decoded = 0;
    return TL_OK;
}

/* A file may hold other arrays too, so where chunks are ranges of it only those count. */
static tl_code measure_file(tally *t, tl_error *err)
{
    const tl_description *description = t->description;
    tl_box box = {.rank = description->grid.rank};
    for (int d = 0; d < box.rank; d++) {
        box.origin[d] = description->schema.domain[d].lower;
        box.shape[d] = description->schema.domain[d].upper - box.origin[d];
    }
    *t->total = (tl_footprint){.objects = 1, .decoded = decoded_size(description, NULL)};
    if (t->total->decoded == 0) return TL_OK;
    tl_selection selection, piece;
    tl_split split;
    tl_selection_of_box(&box, (int64_t[TL_MAX_RANK]){0}, &selection);
    TL_TRY(tl_split_init(&split, &selection, &description->grid, &t->arena, err));
    bool in_ranges = split.count <= MOST_RANGES;
    for (int64_t i = 0; in_ranges && i < split.count; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_location place;
        tl_split_piece(&split, i, cell, &piece);
        TL_TRY(tl_arena_finish(&place.arena, tl_location_of(description, cell, &place, err), err));
        in_ranges = place.is_range;
        if (in_ranges) t->total->bytes = tl_add_saturated(t->total->bytes, place.size);
    }
    if (in_ranges) return TL_OK;
    t->batch[0].key = "";
    TL_TRY(measure_object(t, 0, err));
    t->total->bytes = tl_max(t->batch[0].size, 0);
    return TL_OK;
}

tl_code tl_measure(const tl_array *array, tl_effort *effort, tl_footprint *out, tl_error *err)
{
    *out = (tl_footprint){0};
    if (!effort->measures || array->driver->ops != &tl_chunked_ops) return TL_OK;
    tl_chunked *driver = (tl_chunked *)array->driver;
    if (!driver->format->load && !driver->format->cell_of) return TL_OK;
    tally *t = calloc(1, sizeof *t);
    if (!t) return tl_no_memory(err);
    tl_description *description = tl_chunked_current(driver);
    t->store = driver->base.kvstore;
    t->description = description;
    t->effort = effort;
    t->total = out;
    tl_code rc =
        driver->format->load ? measure_file(t, err) : measure_keys(t, driver->metadata_key, err);
    out->is_known = !t->gave_up;
    rc = tl_arena_finish(&t->arena, rc, err);
    tl_description_release(description);
    free(t);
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
