/* Reads through the cache of decoded chunks. The unit is the innermost chunk.
 *
 * A reader that finds a chunk missing or stale puts a new entry in its place, and holds its latch
 * while it asks the store. Others wait for that, so a chunk is fetched once. Nobody waits while
 * holding a latch.
 */
#include <math.h>
#include <stdlib.h>

#include "array/engine/cache.h"
#include "platform/os.h"
#include "runtime/latch.h"

/* Decoded elements, and the object that they came from. */
typedef struct content {
    tl_cached base;
    tl_buffer *elements; /* NULL if the chunk is absent. */
    tl_generation generation;
    int64_t revision, cost;
    char key[];
} content;

/* A cache entry is immutable once it has content. */
typedef struct entry {
    tl_cached base;
    tl_latch latch;
    _Atomic(content *) content;
    uint64_t epoch;
    double checked;
} entry;

typedef struct chunk {
    entry *claimed; /* Ours to fill, under its latch. */
    content *old;   /* What it held before. */
    entry *awaited; /* Another reader's. */
    bool is_done;
} chunk;

typedef struct reading {
    tl_chunk_options options; /* Each object's are a copy of all this. */
    const tl_object *object;
    const tl_cached_read *read;
    const int64_t *cell;
    uint64_t epoch; /* The cell's. */
    const tl_split *split;
    const tl_selection *wanted;
    chunk *chunks;
} reading;

typedef struct chunk_key {
    int64_t numbers[2 + 2 * TL_MAX_RANK];
    size_t size;
} chunk_key;

static void destroy_content(void *value)
{
    tl_buffer_destroy(((content *)value)->elements);
    free(value);
}

static void destroy_entry(void *value)
{
    tl_cached_release(((entry *)value)->content);
    free(value);
}

static void locate(const reading *r, int64_t index, chunk_key *key, tl_selection *piece)
{
    const size_t rank = (size_t)r->split->grid->rank;
    key->numbers[0] = 0;
    key->numbers[1] = (int64_t)r->read->driver->cache.reading;
    memcpy(key->numbers + 2, r->cell, rank * sizeof *r->cell);
    tl_split_piece(r->split, index, key->numbers + 2 + rank, piece);
    key->size = (2 + 2 * rank) * sizeof *key->numbers;
}

static tl_code deliver(const reading *r, const content *c, const tl_selection *piece, tl_error *err)
{
    const tl_codec *codec = r->read->description->codec;
    const tl_element_op op = tl_op_copy(codec->dtype);
    if (c->elements) {
        tl_selection_load(
            piece, r->read->buffer,
            (tl_block){.data = c->elements->data, .offset = 0, .strides = c->elements->strides},
            &op);
        return TL_OK;
    }
    *r->read->met_absent = true;
    const tl_chunk_options options = {.fill_missing = r->read->driver->fill_missing};
    return tl_codec_read_absent(codec, &options, piece, r->read->buffer, err);
}

/* Takes over the reference to `c`. */
static tl_code fill(const reading *r, int64_t index, content *c, tl_error *err)
{
    chunk *own = &r->chunks[index];
    chunk_key key;
    tl_selection piece;
    locate(r, index, &key, &piece);
    own->claimed->content = c;
    own->is_done = true;
    tl_lru_swap(r->read->driver->cache.pool, key.numbers, key.size, own->claimed, own->claimed,
                c->cost);
    tl_latch_give(&own->claimed->latch);
    return deliver(r, c, &piece, err);
}

static int64_t cost_of(const tl_buffer *elements)
{
    const int64_t count = tl_product(elements->rank, elements->shape, 1);
    int64_t cost = count * elements->dtype->size + (int64_t)sizeof *elements;
    for (int64_t i = 0; tl_dtype_is_text(elements->dtype) && i < count; i++)
        cost += (int64_t)tl_string_size(((tl_string **)elements->data)[i]);
    return cost;
}

static tl_code decode(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      content *c, tl_error *err)
{
    tl_box box = {.rank = codec->rank};
    tl_selection whole;
    memcpy(box.shape, codec->shape, sizeof box.shape);
    TL_TRY(tl_buffer_create(codec->dtype, box.rank, box.shape, TL_ORDER_C, &c->elements, err));
    tl_selection_of_box(&box, c->elements->strides, &whole);
    tl_chunk_options plain = *options;
    plain.read_leaf = NULL;
    TL_TRY(codec->ops->read(codec, &plain, stored, &whole, c->elements->data, err));
    c->cost += cost_of(c->elements);
    return TL_OK;
}

static tl_code read_chunk(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                          int64_t index, tl_error *err)
{
    const reading *r = (const reading *)options;
    if (r->chunks[index].is_done) return TL_OK;
    const size_t size = sizeof(content) + strlen(options->key) + 1;
    content *c = malloc(size);
    if (!c) return tl_no_memory(err);
    *c = (content){.base = {1, destroy_content},
                   .elements = NULL,
                   .generation = *tl_generation_in(r->object),
                   .revision = !r->object             ? 1
                               : r->object->is_remote ? r->object->revision != 0
                                                      : r->object->revision,
                   .cost = (int64_t)(size + 2 * sizeof(entry) + 128)};
    memcpy(c->key, options->key, size - sizeof *c);
    const tl_code rc = stored.object ? decode(codec, options, stored, c, err) : TL_OK;
    if (!rc) return fill(r, index, c, err);
    tl_cached_release(c);
    return rc;
}

static tl_code read_leaf(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    const tl_axis *axis = selection->axes;
    if (!selection->axis_count) return read_chunk(codec, options, stored, selection->offset, err);
    for (int64_t i = 0; i < axis->count; i++)
        TL_TRY(read_chunk(codec, options, stored,
                          selection->offset + tl_axis_point(axis, i)[tl_axis_width(axis)], err));
    return TL_OK;
}

/* Whether a chunk that we are to fill may lie in this object. Others are not ours to look at. */
static bool may_lie_in(const chunk *c, const char *key)
{
    return c->claimed && (!c->old || tl_streq(c->old->key, key));
}

/* The one generation that all those chunks were cached from, if there is one. */
static const tl_generation *known_generation(const reading *r, const char *key)
{
    const tl_generation *known = NULL;
    for (const chunk *c = r->chunks; c < r->chunks + r->split->count; c++) {
        if (!may_lie_in(c, key)) continue;
        if (!c->old || !c->old->revision ||
            (known && !tl_generation_equal(known, &c->old->generation)))
            return NULL;
        known = &c->old->generation;
    }
    return known;
}

/* Keeps what the object has not changed. `*needs_more` says whether that was not all. */
static tl_code confirm(const reading *r, const char *key, bool *needs_more, tl_error *err)
{
    /* A server that confirms a generation says no more. */
    const int64_t revision = r->object && !r->object->is_remote ? r->object->revision : 1;
    *needs_more = false;
    for (int64_t i = 0; i < r->split->count; i++) {
        const chunk *c = &r->chunks[i];
        if (!may_lie_in(c, key)) continue;
        const bool holds = c->old && revision && c->old->revision == revision &&
                           tl_generation_equal(&c->old->generation, tl_generation_in(r->object));
        *needs_more |= !holds;
        if (!holds || c->is_done) continue;
        tl_ref(&c->old->base.refs);
        TL_TRY(fill(r, i, c->old, err));
    }
    return TL_OK;
}

static tl_code read_object(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    reading r = *(const reading *)arg;
    tl_chunked *driver = r.read->driver;
    const tl_codec *codec = location->codec;
    const tl_generation *known = known_generation(&r, location->key);
    const bool little = r.split->count < codec->bytes / tl_max(codec->leaf->bytes, 1) / 2;
    r.options = tl_chunked_options(driver, r.read->description, location);
    r.options.read_leaf = read_leaf;
    tl_code rc = TL_ABORTED;
    for (int tries = 0; rc == TL_ABORTED && tries <= TL_MAX_RESTARTS; tries++, known = NULL) {
        tl_found f = {0};
        bool needs_more = false;
        rc = tl_location_find(driver->base.kvstore, r.read->description, location,
                              tl_location_access(location, little), known, &f, err);
        r.object = f.object;
        if (!rc) rc = confirm(&r, location->key, &needs_more, err);
        if (!rc && needs_more && known && tl_generation_equal(known, tl_generation_in(f.object)))
            rc = TL_ABORTED; /* Only its revision is new, and it may not be readable. */
        else if (!rc && needs_more && (is_spread || (f.stored.object && codec->inner)))
            rc = codec->ops->read(codec, &r.options, f.stored, r.wanted, NULL, err);
        else if (!rc && needs_more)
            for (int64_t i = 0; i < r.split->count && !rc; i++)
                if (r.chunks[i].claimed) rc = read_chunk(codec, &r.options, f.stored, i, err);
        tl_found_release(&f);
    }
    return rc;
}

/* Delivers a chunk that is recent enough. Otherwise claims it, or notes who has. */
static tl_code look_up(const reading *r, int64_t index, tl_error *err)
{
    const tl_cached_read *read = r->read;
    tl_lru *pool = read->driver->cache.pool;
    chunk *c = &r->chunks[index];
    chunk_key key;
    tl_selection piece;
    locate(r, index, &key, &piece);
    /* The entry that was waited for counts, even if the pool has dropped it since. */
    entry *waited_for = c->awaited;
    c->awaited = NULL;
    for (tl_code rc = TL_OK;;) {
        entry *found = tl_lru_get(pool, key.numbers, key.size), *made = NULL;
        const entry *best = found || !waited_for ? found : waited_for;
        content *held = best ? best->content : NULL;
        if (held && best->epoch == r->epoch && best->checked >= read->driver->cache.staleness) {
            c->is_done = true;
            rc = deliver(r, held, &piece, err);
        } else if (read->only_cached || !tl_work_may_wait()) {
            rc = TL_WOULD_BLOCK;
        } else if (found && !held && found != waited_for) {
            tl_ref(&(c->awaited = found)->base.refs);
        } else if ((made = malloc(sizeof *made))) {
            *made =
                (entry){.base = {1, destroy_entry}, .epoch = r->epoch, .checked = read->started};
            tl_latch_take(&made->latch, NULL);
            if (tl_lru_swap(pool, key.numbers, key.size, found, made, held ? held->cost : 256)) {
                c->claimed = made;
                c->old = held;
                if (held) tl_ref(&held->base.refs);
            } else {
                tl_cached_release(made);
            }
        } else {
            rc = tl_no_memory(err);
        }
        tl_cached_release(found);
        if (!rc && !c->is_done && !c->awaited && !c->claimed) continue;
        tl_cached_release(waited_for);
        return rc;
    }
}

static tl_code fetch_claimed(reading *r, tl_arena *arena, tl_error *err)
{
    const tl_grid *grid = r->split->grid;
    int64_t *rows = NULL, count = 0;
    for (int64_t i = 0; i < r->split->count; i++) {
        tl_selection piece;
        if (!r->chunks[i].claimed) continue;
        if (!rows)
            rows = tl_arena_array(arena, (size_t)r->split->count,
                                  ((size_t)grid->rank + 1) * sizeof *rows);
        if (!rows) return tl_no_memory(err);
        int64_t *row = rows + count++ * (grid->rank + 1);
        tl_split_piece(r->split, i, row, &piece);
        row[grid->rank] = i;
    }
    if (!count) return TL_OK;
    tl_selection wanted;
    tl_select_leaves(grid, rows, count, &wanted);
    reading with_wanted = *r;
    with_wanted.wanted = &wanted;
    const tl_driver *driver = &r->read->driver->base;
    return tl_visit_locations(driver->kvstore, r->read->description, r->cell, &wanted,
                              &(tl_location_visitor){.body = read_object,
                                                     .arg = &with_wanted,
                                                     .doing = "reading",
                                                     .cost = driver->working_set},
                              err);
}

/* An entry that was not filled stays empty, and the next reader replaces it. */
static void let_go(chunk *c)
{
    if (c->claimed && !c->is_done) tl_latch_give(&c->claimed->latch);
    tl_cached_release(c->claimed);
    tl_cached_release(c->old);
    c->claimed = NULL;
    c->old = NULL;
}

static tl_code read_round(reading *r, tl_arena *arena, bool *done, tl_error *err)
{
    chunk *const end = r->chunks + r->split->count;
    tl_code rc = TL_OK;
    for (chunk *c = r->chunks; c < end && !rc; c++)
        if (!c->is_done) rc = look_up(r, c - r->chunks, err);
    if (!rc) rc = fetch_claimed(r, arena, err);
    for (chunk *c = r->chunks; c < end; c++) let_go(c);
    *done = true;
    for (chunk *c = r->chunks; c < end && !rc; c++) {
        *done &= c->is_done;
        if (c->awaited) rc = tl_latch_take(&c->awaited->latch, err);
        if (c->awaited && !rc) tl_latch_give(&c->awaited->latch);
    }
    return rc;
}

static tl_code read_split(const tl_cached_read *read, const int64_t *cell, const tl_split *split,
                          tl_arena *arena, bool *done, tl_error *err)
{
    reading r = {.read = read, .cell = cell, .split = split};
    TL_TRY(tl_cache_cell_epoch(read->driver, read->epoch, cell, &r.epoch, err));
    r.chunks = tl_arena_zeroed(arena, (size_t)split->count * sizeof *r.chunks);
    if (!r.chunks) return tl_no_memory(err);
    tl_code rc = TL_OK;
    while (!rc && !*done) rc = read_round(&r, arena, done, err);
    for (int64_t i = 0; i < split->count; i++) tl_cached_release(r.chunks[i].awaited);
    return rc;
}

tl_code tl_cache_read(const tl_cached_read *read, const int64_t *cell,
                      const tl_selection *selection, bool *done, tl_error *err)
{
    tl_arena arena = {0};
    tl_grid grid;
    tl_split split;
    tl_leaf_grid(read->description, &grid);
    *done = false;
    tl_code rc = tl_split_init(&split, selection, &grid, &arena, err);
    if (!rc && tl_mul_saturated(split.count, read->description->codec->leaf->bytes) <=
                   read->driver->cache.pool->limit)
        rc = read_split(read, cell, &split, &arena, done, err);
    else if (!rc && read->only_cached)
        rc = TL_WOULD_BLOCK;
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_cache_begin(tl_chunked *driver, const tl_description *description, char *buffer,
                       atomic_bool *met_absent, tl_cached_read *out, tl_error *err)
{
    const tl_codec *leaf = description->codec->leaf;
    /* Reading all of an enclosed shard would trip over missing chunks that were not asked for. */
    const bool suits = driver->cache.pool && !tl_txn_op_current() &&
                       (driver->fill_missing || !leaf->ops->scan_stored);
    *out = (tl_cached_read){.driver = suits ? driver : NULL,
                            .description = description,
                            .buffer = buffer,
                            .met_absent = met_absent};
    if (!suits) return TL_OK;
    out->started = tl_os_monotonic();
    /* What comes from a disk cache or from a listing may be as old as this reader allows. */
    if (driver->base.kvstore->kv->has_disk_cache ||
        (description->alternatives && tl_kv_is_service(driver->base.kvstore)))
        out->started = fmin(out->started, driver->cache.staleness);
    out->only_cached = driver->cache.staleness < INFINITY;
    return tl_cache_epoch(driver, &out->epoch, err);
}
