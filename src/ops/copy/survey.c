/* Finds the stored objects of a copy's source: to skip the rest, and to notice a change. */
#include <stdlib.h>

#include "array/engine/storage.h"
#include "dtype/scalar.h"
#include "ops/copy/copy.h"
#include "ops/scan/inventory.h"
#include "ops/scan/regions.h"
#include "platform/lock.h"

/* Listing a key costs a fraction of asking for it, but a selection may need few of those listed. */
enum { BATCH = 1024, FEW_CELLS = 16, LISTED_PER_CELL = 64 };

uint64_t tl_fingerprint(uint64_t seed, const void *data, size_t size)
{
    uint64_t hash = seed ^ 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    hash = (hash ^ hash >> 31) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* A file's generation starts with its device, whose number may change when the machine restarts. */
static uint64_t digest_generation(const tl_kvstore *store, uint64_t seed, const tl_generation *g)
{
    while (tl_kvstore_base(store)) store = tl_kvstore_base(store);
    const size_t skipped = store->kv->ops->stabilize && g->length == 25 ? 9 : 0;
    return tl_fingerprint(seed, g->bytes + skipped, g->length - skipped);
}

typedef struct survey {
    tl_item *item;
    const tl_kvstore *store;
    const tl_description *description; /* NULL to take every key. */
    tl_box reach;
    tl_split split;
    int64_t listed, most_listed, stored;
    _Atomic uint64_t sum;
    tl_arena arena;
    int count;
    const char *keys[BATCH];
} survey;

static void add_object(survey *s, const char *key, const tl_object *object)
{
    s->sum += digest_generation(s->store, tl_fingerprint((uint64_t)object->size, key, strlen(key)),
                                &object->generation);
}

/* Seven bits to a byte, since there may be many millions. Call it under a lock. */
static void pack(tl_item *item, int count, const int64_t *numbers)
{
    unsigned char bytes[10 * TL_MAX_RANK];
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        uint64_t rest = (uint64_t)numbers[i];
        for (; rest > 127; rest >>= 7) bytes[size++] = (unsigned char)(rest | 128);
        bytes[size++] = (unsigned char)rest;
    }
    tl_builder_add(&item->cells, bytes, size);
}

static void unpack(const tl_item *item, size_t *at, int count, int64_t *numbers)
{
    const unsigned char *bytes = (const unsigned char *)item->cells.data;
    memset(numbers, 0, (size_t)count * sizeof *numbers);
    for (int i = 0, shift = 0; i < count; ++*at) {
        numbers[i] |= (int64_t)(bytes[*at] & 127) << shift;
        shift = bytes[*at] & 128 ? shift + 7 : 0;
        i += !shift;
    }
}

static void add_cell(survey *s, const int64_t *cell)
{
    tl_lock(s);
    s->stored++;
    if (s->item->is_sparse) pack(s->item, s->reach.rank, cell);
    tl_unlock(s);
}

bool tl_copy_next_stored(const tl_item *item, size_t *at, tl_box *box)
{
    const tl_description *stored = item->original.stored;
    const tl_transform *t = item->target.source.array->transform;
    int64_t cell[TL_MAX_RANK];
    bool found = false;
    while (!found && *at < item->cells.length) {
        if (stored) {
            unpack(item, at, stored->grid.rank, cell);
            tl_grid_cell_box(&stored->grid, cell, box);
            found = tl_box_preimage(t, box);
            for (int d = 0; found && d < box->rank; d++) box->origin[d] -= t->dims[d].lower;
        } else {
            unpack(item, at, box->rank = t->input_rank, box->origin);
            unpack(item, at, box->rank, box->shape);
            found = true;
        }
    }
    return found;
}

static tl_code examine_key(void *arg, int64_t index, tl_error *err)
{
    survey *s = arg;
    tl_object *object;
    const tl_code rc = tl_kv_open(s->store, s->keys[index], TL_ACCESS_NOTHING, &object, err);
    if (object) add_object(s, s->keys[index], object);
    tl_object_release(object);
    return tl_kv_wrap(s->store, s->keys[index], "reading", rc, err);
}

static tl_code examine_batch(survey *s, tl_error *err)
{
    tl_code rc = tl_arena_check(&s->arena, TL_OK, err);
    if (!rc)
        rc = tl_parallel_for(s->count, tl_kv_is_remote(s->store) ? 0 : TL_ALONE, examine_key, s,
                             err);
    tl_arena_free(&s->arena);
    s->count = 0;
    return rc;
}

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    survey *s = arg;
    const tl_description *d = s->description;
    int64_t cell[TL_MAX_RANK];
    tl_box box;
    if (++s->listed > s->most_listed) return TL_ABORTED;
    if (d && !d->format->cell_of(d, key, cell)) return TL_OK;
    if (d) tl_grid_cell_box(&d->grid, cell, &box);
    if (d && !tl_box_intersects(&box, &s->reach)) return TL_OK;
    if (d) add_cell(s, cell);
    s->keys[s->count++] = tl_arena_copy(&s->arena, key);
    return s->count == BATCH ? examine_batch(s, err) : TL_OK;
}

/* Clears `*complete` if the store cannot be listed, or has too many keys. */
static tl_code list(survey *s, bool *complete, tl_error *err)
{
    const tl_lister lister = {.found = note_key, .arg = s};
    tl_code rc = s->description ? tl_list_chunks((tl_chunked *)s->item->original.array->driver,
                                                 s->description, &s->reach, &lister, err)
                                : tl_kv_list(s->store, "", &lister, err);
    *complete = s->listed <= s->most_listed && rc != TL_UNIMPLEMENTED && rc != TL_PERMISSION_DENIED;
    if (!rc) rc = examine_batch(s, err);
    tl_arena_free(&s->arena);
    return *complete ? rc : TL_OK;
}

typedef struct probe {
    survey *survey;
    atomic_bool found;
} probe;

static tl_code probe_place(void *arg, const tl_location *place, bool is_spread, tl_error *err)
{
    probe *p = arg;
    tl_object *object;
    bool is_gzipped;
    /* A web server that holds a file only compressed denies it unless its bytes are wanted. */
    const tl_access access = {.size = !place->gzipped_limit};
    TL_TRY(tl_location_open(p->survey->store, place, access, &object, &is_gzipped, err));
    if (!object) return TL_OK;
    add_object(p->survey, is_gzipped ? tl_gzipped_key_of(place).text : place->key, object);
    p->found = true;
    tl_object_release(object);
    return TL_OK;
}

static tl_code probe_cell(void *arg, int64_t index, tl_error *err)
{
    probe p = {arg};
    int64_t cell[TL_MAX_RANK];
    tl_selection piece;
    tl_split_piece(&p.survey->split, index, cell, &piece);
    TL_TRY(tl_visit_locations(p.survey->store, p.survey->description, cell, &piece,
                              &(tl_location_visitor){probe_place, &p, "reading"}, err));
    if (p.found) add_cell(p.survey, cell);
    return TL_OK;
}

/* Whether chunks that hold only this element of the source may be absent from the target. */
static bool may_omit(tl_item *item, const char *element)
{
    const tl_dtype *from = item->original.array->driver->dtype;
    const tl_codec *to = item->target.description->codec;
    char *fill;
    if (((tl_chunked *)item->target.array->driver)->keep_fill) return false;
    if (from == to->dtype) return tl_scalar_equal(from, element, to->fill);
    return !tl_scalar_create(&item->arena, to->dtype, NULL, TL_SPELL_PLAIN, &fill, NULL) &&
           tl_convert_exactly(to->dtype, fill, from, element) &&
           tl_scalar_equal(to->dtype, fill, to->fill);
}

/* Whether what is absent from the source may be absent from the target. */
static bool may_skip(tl_item *item)
{
    const tl_codec *from = item->original.stored->codec;
    return from->rank && !from->fill_strides &&
           ((tl_chunked *)item->original.array->driver)->fill_missing && may_omit(item, from->fill);
}

static tl_code find_objects(survey *s, tl_error *err)
{
    tl_item *item = s->item;
    const tl_description *d = s->description;
    tl_selection all;
    bool complete = false;
    if (d->format->check_store) TL_TRY(d->format->check_store(d, s->store, err));
    tl_transform_reach(item->target.source.array->transform, &s->reach);
    int64_t cells = 1;
    for (int i = 0; i < s->reach.rank; i++) {
        const int64_t first = s->reach.origin[i], last = first + s->reach.shape[i] - 1;
        cells = tl_mul_saturated(cells, tl_grid_cell_of(&d->grid.dims[i], last) -
                                            tl_grid_cell_of(&d->grid.dims[i], first) + 1);
    }
    item->is_sparse = may_skip(item);
    s->most_listed = d->format->spread ? INT64_MAX : tl_mul_saturated(cells, LISTED_PER_CELL);
    if (cells > FEW_CELLS || d->format->spread) TL_TRY(list(s, &complete, err));
    if (!complete) {
        s->sum = 0;
        s->stored = 0;
        item->cells.length = 0;
        tl_selection_of_box(&s->reach, (int64_t[TL_MAX_RANK]){0}, &all);
        TL_TRY(tl_split_init(&s->split, &all, &d->grid, &item->arena, err));
        TL_TRY(tl_parallel_for(s->split.count, 0, probe_cell, s, err));
    }
    item->is_scattered = item->is_sparse && s->stored < cells / 2;
    item->is_sparse &= s->stored != cells || d->format->spread;
    return item->cells.failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_copy_survey(tl_item *item, tl_error *err)
{
    const tl_description *d = item->original.stored;
    if (!d || tl_transform_is_empty(item->values->transform)) return TL_OK;
    const tl_kvstore *store = item->original.array->driver->kvstore;
    if (!d->format->create) {
        item->fingerprint = digest_generation(store, 0, &d->generation);
        return TL_OK;
    }
    survey *s = calloc(1, sizeof *s);
    if (!s) return tl_no_memory(err);
    s->item = item;
    s->store = store;
    s->description = d;
    const tl_code rc = tl_arena_check(&item->arena, find_objects(s, err), err);
    item->fingerprint = s->sum;
    free(s);
    return rc;
}

tl_code tl_copy_survey_store(void *arg, const tl_kvstore *store, tl_error *err)
{
    survey *s = calloc(1, sizeof *s);
    if (!s) return tl_no_memory(err);
    s->store = store;
    s->most_listed = INT64_MAX;
    const bool is_file = *store->path && !tl_ends_with(store->path, "/");
    if (is_file) s->keys[s->count++] = "";
    tl_code rc = is_file ? examine_batch(s, err) : TL_OK;
    const tl_kvstore *folder;
    if (!rc) rc = tl_subfolder(&((tl_item *)arg)->arena, store, is_file ? "/" : "", &folder, err);
    if (!rc) s->store = folder;
    if (!rc) rc = list(s, &(bool){false}, err);
    /* The folder of an array has some key, so a listing without any tells nothing. */
    ((tl_item *)arg)->is_probed |= !s->listed;
    ((tl_item *)arg)->fingerprint += s->sum;
    free(s);
    return rc;
}

static tl_code probe_selection(survey *s, const tl_selection *selection, tl_error *err)
{
    const tl_description *d = s->description;
    const char *metadata = tl_json_spell(&s->arena, d->metadata);
    s->sum =
        digest_generation(s->store, tl_fingerprint(0, metadata, strlen(metadata)), &d->generation);
    if (!d->format->create) return TL_OK;
    TL_TRY(tl_split_init(&s->split, selection, &d->grid, &s->arena, err));
    return tl_parallel_for(s->split.count, 0, probe_cell, s, err);
}

static tl_code probe_stored(void *arg, tl_chunked *driver, const tl_selection *selection,
                            tl_error *err)
{
    tl_item *item = arg;
    survey *s = calloc(1, sizeof *s);
    if (!s) return tl_no_memory(err);
    tl_description *description = tl_chunked_current(driver);
    s->item = item;
    s->store = driver->base.kvstore;
    s->description = description;
    const tl_code rc = tl_arena_finish(&s->arena, probe_selection(s, selection, err), err);
    const uint64_t sum = s->sum;
    item->probed_fingerprint = tl_fingerprint(item->probed_fingerprint, &sum, sizeof sum);
    tl_description_release(description);
    free(s);
    return rc;
}

typedef struct regions {
    tl_item *item;
    int64_t elements; /* Under the lock. */
} regions;

static bool is_background(void *arg, const char *element)
{
    return may_omit(((regions *)arg)->item, element);
}

static tl_code add_region(void *arg, const tl_box *box, tl_error *err)
{
    regions *r = arg;
    const tl_dim *dims = r->item->target.source.array->transform->dims;
    int64_t origin[TL_MAX_RANK];
    for (int d = 0; d < box->rank; d++) origin[d] = box->origin[d] - dims[d].lower;
    tl_lock(r);
    pack(r->item, box->rank, origin);
    pack(r->item, box->rank, box->shape);
    r->elements = tl_add_saturated(r->elements, tl_product(box->rank, box->shape, 1));
    tl_unlock(r);
    return TL_OK;
}

tl_code tl_copy_survey_view(tl_item *item, tl_error *err)
{
    const tl_stored_visitor visitor = {.visit = probe_stored, .arg = item};
    const tl_array *view = item->target.source.array;
    if (item->is_probed) TL_TRY(tl_array_visit_stored(item->original.array, &visitor, err));
    if (!tl_array_rank(view)) return TL_OK;
    regions r = {.item = item};
    const tl_region_sink sink = {.is_background = is_background, .add = add_region, .arg = &r};
    TL_TRY(tl_scan_regions(view->driver, view->transform, &sink, err));
    const int64_t all = tl_product(tl_array_rank(view), view->shape, 1);
    item->is_sparse = r.elements < all;
    item->is_scattered = r.elements < all / 2;
    return item->cells.failed ? tl_no_memory(err) : tl_arena_check(&item->arena, TL_OK, err);
}
