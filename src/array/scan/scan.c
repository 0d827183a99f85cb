/* Finds the objects that an array has stored. */
#include "array/scan/scan.h"

#include <math.h>
#include <stdlib.h>

#include "kv/read_set.h"

/* An object up to this size is read in one piece. */
#define WHOLE_BYTES (16 * TL_MIB)

/* Listed keys that must be opened are gathered, so that many are opened at once. */
enum { BATCH = 1024 };

static tl_box domain_of(const tl_description *description)
{
    tl_box box = {.rank = description->schema.rank};
    for (int d = 0; d < box.rank; d++) {
        box.origin[d] = description->schema.domain[d].lower;
        box.shape[d] = tl_dim_size(description->schema.domain[d]);
    }
    return box;
}

int64_t tl_scan_cell_count(const tl_description *description, const tl_box *given)
{
    const tl_box box = given ? *given : domain_of(description);
    int64_t count = 1;
    for (int d = 0; d < box.rank; d++) {
        const tl_grid_dim *dim = &description->grid.dims[d];
        if (!box.shape[d]) return 0;
        count = tl_mul_saturated(count, tl_grid_cell_of(dim, box.origin[d] + box.shape[d] - 1) -
                                            tl_grid_cell_of(dim, box.origin[d]) + 1);
    }
    return count;
}

/* The memory that visiting one object holds. */
static int64_t cost_of(const tl_scan *scan)
{
    if (scan->is_serial) return TL_ALONE;
    if (scan->depth < TL_SCAN_BYTES) return scan->depth == TL_SCAN_CHUNKS ? 64 * TL_KIB : TL_KIB;
    const tl_codec *codec = scan->description->codec;
    return tl_min(codec->bytes, WHOLE_BYTES) + tl_min(codec->working_set, TL_MAX_SCRATCH) +
           tl_min(codec->leaf->bytes, TL_MAX_SCRATCH);
}

/* ---- One object ---- */

typedef struct visit {
    const tl_scan *scan;
    const tl_kvstore *store;
    tl_scanned found;
} visit;

/* Fills in what follows from the cell. False if the scan passes over it. */
static bool enter_cell(visit *v)
{
    v->found.options.index_cache = &v->scan->driver->index_cache;
    v->found.options.fill_missing = true;
    v->found.codec = v->scan->description->codec;
    tl_grid_cell_box(&v->scan->description->grid, v->found.cell, &v->found.box);
    return tl_scan_clip(v->scan, &v->found.box);
}

static bool enter_key(visit *v, const char *key)
{
    const tl_description *d = v->scan->description;
    v->found.options.key = key;
    return !d || (d->format->cell_of(d, key, v->found.cell) && enter_cell(v));
}

static tl_code report(const tl_scan *scan, const tl_scanned *found, tl_error *err)
{
    const tl_code rc = scan->object ? scan->object(scan->arg, found, err) : TL_OK;
    return rc || scan->depth < TL_SCAN_CHUNKS ? tl_scan_settle(scan, found, rc, err)
                                              : tl_scan_chunks(scan, found, err);
}

static tl_access access_for(const tl_scan *scan, const tl_location *location)
{
    if (scan->depth == TL_SCAN_BYTES)
        return location->is_range ? (tl_access){.offset = location->offset, .size = location->size}
                                  : (tl_access){.size = WHOLE_BYTES};
    if (scan->depth == TL_SCAN_CHUNKS && location->codec->ops->index)
        return location->codec->ops->index(location->codec);
    /* A web server that holds a file only compressed denies it unless its bytes are wanted. */
    return (tl_access){.size = scan->depth == TL_SCAN_GENERATIONS && !location->alternatives};
}

/* Sets `stored` to the location's part of the object. */
static tl_code load(const tl_scan *scan, const tl_location *location, tl_object *object,
                    tl_scratch *space, tl_stored *stored, tl_error *err)
{
    if (location->is_range) {
        *stored = (tl_stored){.object = object, .offset = location->offset, .size = location->size};
        return stored->offset > object->size || stored->size > object->size - stored->offset
                   ? tl_undecodable(err, "It is truncated")
                   : TL_OK;
    }
    *stored = (tl_stored){.object = object, .size = object->size};
    if (scan->depth < TL_SCAN_BYTES || !object->size || object->size > WHOLE_BYTES) return TL_OK;
    return tl_stored_get(*stored, 0, stored->size, space, &stored->data, err);
}

static tl_code visit_location(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    const visit *v = arg;
    const tl_scan *scan = v->scan;
    const char *listed = v->found.options.key;
    tl_scanned found = v->found;
    found.options.key = location->key;
    found.codec = location->codec;
    found.is_spread = is_spread;
    if (location->is_range && location->size && scan->depth == TL_SCAN_SIZES) {
        found.stored.size = location->size;
        return report(scan, &found, err);
    }
    tl_object *object = NULL;
    tl_alternative_key key;
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    if (!location->is_range || location->size)
        rc = tl_location_open(tl_location_store(location, v->store), location,
                              access_for(scan, location), &object, &found.alternative, err);
    if (found.alternative) {
        key = tl_alternative_key_of(location, found.alternative);
        found.options.key = key.text;
        found.alternatives = location->alternatives;
    }
    found.generation = tl_generation_in(object);
    /* A listed alternative is hidden by a plain chunk, which is listed too. */
    const bool is_hidden = listed && !tl_streq(listed, found.options.key);
    if (!rc && object && !is_hidden) rc = load(scan, location, object, &space, &found.stored, err);
    if (!rc && !object && !listed && scan->absent) rc = scan->absent(scan->arg, &found, err);
    rc = rc || !object || is_hidden ? tl_scan_settle(scan, &found, rc, err)
                                    : report(scan, &found, err);
    tl_scratch_release(&space);
    tl_object_release(object);
    return rc;
}

/* ---- By lookups ---- */

typedef struct lookups {
    const tl_scan *scan;
    tl_split split;
} lookups;

static tl_code look_up(void *arg, int64_t index, tl_error *err)
{
    const lookups *l = arg;
    tl_selection piece;
    visit v = {.scan = l->scan, .store = l->scan->driver->base.kvstore, .found.piece = &piece};
    tl_split_piece(&l->split, index, v.found.cell, &piece);
    if (!enter_cell(&v)) return TL_OK;
    const tl_location_visitor visitor = {
        .body = visit_location, .arg = &v, .doing = "reading", .cost = cost_of(l->scan)};
    return tl_visit_locations(v.store, l->scan->description, v.found.cell, &piece, &visitor, err);
}

tl_code tl_scan_cells(const tl_scan *scan, const tl_selection *selection, tl_error *err)
{
    tl_selection whole;
    if (!selection) {
        const tl_box box = scan->within ? *scan->within : domain_of(scan->description);
        if (!tl_product(box.rank, box.shape, 1)) return TL_OK;
        tl_selection_of_box(&box, (int64_t[TL_MAX_RANK]){0}, &whole);
        selection = &whole;
    }
    tl_arena arena = {0};
    lookups l = {.scan = scan};
    tl_code rc = tl_split_init(&l.split, selection, &scan->description->grid, &arena, err);
    /* A read set must learn of each key that is absent. */
    const bool is_recorded = tl_read_set_of(scan->driver->base.kvstore->kv);
    tl_alternatives_scope scope;
    tl_alternatives_enter(&scope, is_recorded ? NULL : scan->description->alternatives, INFINITY);
    if (!rc) rc = tl_parallel_for(l.split.count, cost_of(scan), look_up, &l, err);
    tl_alternatives_leave(&scope);
    return tl_arena_finish(&arena, rc, err);
}

/* ---- By keys ---- */

typedef struct listed_keys {
    const tl_scan *scan;
    const tl_kvstore *store;
    const char *const *keys;
    size_t skipped;
} listed_keys;

static tl_code open_listed(void *arg, int64_t index, tl_error *err)
{
    const listed_keys *l = arg;
    const char *key = l->keys[index] + l->skipped;
    visit v = {.scan = l->scan, .store = l->store};
    if (!enter_key(&v, key)) return TL_OK;
    tl_code rc = TL_OK;
    if (l->scan->depth < TL_SCAN_CHUNKS) {
        tl_object *object;
        rc = tl_kv_open(l->store, key, TL_ACCESS_NOTHING, &object, err);
        v.found.stored = (tl_stored){.object = object, .size = object ? object->size : 0};
        v.found.generation = tl_generation_in(object);
        if (object) rc = report(l->scan, &v.found, err);
        tl_object_release(object);
        return tl_kv_wrap(l->store, key, "reading", rc, err);
    }
    /* A cell may be spread over shards, so only its key says which one this is. */
    tl_location location;
    if (tl_is_shard(v.found.codec)) {
        stpcpy(tl_location_clear(&location)->key, key);
        location.codec = v.found.codec;
    } else {
        rc = tl_location_of(l->scan->description, v.found.cell, &location, err);
    }
    if (!rc) rc = visit_location(&v, &location, false, err);
    tl_arena_free(&location.arena);
    return tl_kv_wrap(l->store, key, "reading", rc, err);
}

tl_code tl_scan_keys(const tl_scan *scan, tl_key_list keys, size_t skipped, tl_error *err)
{
    listed_keys l = {
        .scan = scan, .store = scan->driver->base.kvstore, .keys = keys.keys, .skipped = skipped};
    return tl_parallel_for((int64_t)keys.count, cost_of(scan), open_listed, &l, err);
}

/* ---- By a listing ---- */

typedef struct listing {
    tl_scan *scan;
    const tl_kvstore *store;
    /* Of the key that is reported next, if the store says. */
    int64_t size;
    tl_generation generation;
    /* The keys to open. */
    tl_arena arena;
    int64_t count;
    const char *keys[BATCH];
} listing;

static tl_code open_batch(listing *l, tl_error *err)
{
    listed_keys batch = {.scan = l->scan, .store = l->store, .keys = l->keys};
    tl_code rc = tl_arena_check(&l->arena, TL_OK, err);
    if (!rc) rc = tl_parallel_for(l->count, cost_of(l->scan), open_listed, &batch, err);
    tl_arena_free(&l->arena);
    l->count = 0;
    return rc;
}

static bool tells_enough(const listing *l)
{
    switch (l->scan->depth) {
    case TL_SCAN_KEYS: return true;
    case TL_SCAN_SIZES: return l->size >= 0;
    case TL_SCAN_GENERATIONS: return l->size >= 0 && l->generation.length;
    case TL_SCAN_CHUNKS: return !tl_is_shard(l->scan->description->codec);
    default: return false;
    }
}

static tl_code take_object(listing *l, const char *key, tl_error *err)
{
    visit v = {.scan = l->scan, .found = {.stored.size = l->size, .generation = &l->generation}};
    if (!enter_key(&v, key)) return TL_OK;
    if (!tells_enough(l)) {
        l->keys[l->count++] = tl_arena_copy(&l->arena, key);
        return l->count == BATCH ? open_batch(l, err) : TL_OK;
    }
    if (l->scan->depth == TL_SCAN_GENERATIONS)
        TL_TRY(tl_read_set_add_listed(l->store, key, &l->generation, l->size, err));
    return report(l->scan, &v.found, err);
}

static bool has_too_many_keys(const tl_scan *scan)
{
    return scan->most_keys && scan->key_count > scan->most_keys;
}

static tl_code take_key(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    l->scan->key_count++;
    const tl_code rc = has_too_many_keys(l->scan) ? TL_ABORTED : take_object(l, key, err);
    l->size = -1;
    l->generation.length = 0;
    return rc;
}

/* The chunks that a job takes for absent if they are not listed. */
typedef struct region {
    tl_description *description;
    tl_box box;
} region;

static bool is_chunk_in(const void *arg, const char *key)
{
    const region *r = arg;
    int64_t cell[TL_MAX_RANK];
    tl_box box;
    if (!r->description->format->cell_of(r->description, key, cell)) return false;
    tl_grid_cell_box(&r->description->grid, cell, &box);
    return tl_box_intersects(&box, &r->box);
}

static void free_region(void *arg)
{
    tl_description_release(((region *)arg)->description);
    free(arg);
}

static tl_code list_checked(const listing *l, const tl_lister *lister, tl_error *err)
{
    const tl_scan *scan = l->scan;
    const tl_description *d = scan->description;
    region *r = malloc(sizeof *r);
    if (!r) return tl_no_memory(err);
    *r = (region){.description = (tl_description *)d,
                  .box = scan->within ? *scan->within : domain_of(d)};
    tl_ref(&r->description->refs);
    /* A listing that covers the metadata spares a request. */
    const bool widens = tl_kv_is_service(l->store) && !d->format->collection;
    const tl_key_filter filter = {.accepts = is_chunk_in, .arg = r, .release = free_region};
    return tl_read_set_list(l->store, widens ? "" : d->prefix, scan->driver->metadata_key, filter,
                            lister, err);
}

/* A folder takes a system call for the status of each key, which pays only if most are wanted. */
static bool asks_for_status(const tl_scan *scan, const tl_kvstore *store)
{
    return (scan->depth == TL_SCAN_SIZES || scan->depth == TL_SCAN_GENERATIONS) &&
           (!scan->within || tl_kv_is_service(store) ||
            tl_scan_cell_count(scan->description, scan->within) >=
                tl_scan_cell_count(scan->description, NULL) / 2);
}

tl_code tl_scan_store(tl_scan *scan, const tl_kvstore *store, tl_error *err)
{
    const tl_description *d = scan->description;
    listing l = {.scan = scan, .store = store, .size = -1};
    tl_lister lister = {.found = take_key, .arg = &l};
    if (asks_for_status(scan, store)) {
        /* An adapter lists no generations, and its read set is that of its bases. */
        if (scan->depth == TL_SCAN_GENERATIONS && !store->kv->base_count)
            lister.generation = &l.generation;
        if (scan->depth == TL_SCAN_SIZES || lister.generation) lister.size = &l.size;
    }
    scan->key_count = 0;
    tl_code rc = d && !scan->lacks_metadata ? list_checked(&l, &lister, err)
                                            : tl_kv_list(store, d ? d->prefix : "", &lister, err);
    if (has_too_many_keys(scan)) rc = tl_fail(err, TL_UNIMPLEMENTED, "There are too many keys");
    if (!rc) rc = open_batch(&l, err);
    tl_arena_free(&l.arena);
    return rc;
}

tl_code tl_scan_listing(tl_scan *scan, tl_error *err)
{
    return tl_scan_store(scan, scan->driver->base.kvstore, err);
}
