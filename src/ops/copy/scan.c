/* Scans a copy's source: to skip what is absent, and to notice a change when the copy is resumed.
 *
 * A fingerprint is the sum of a digest of each object's key, size and generation. Unfinished copies
 * have it stored, so its value must not change.
 */
#include "array/scan/scan.h"
#include "dtype/scalar.h"
#include "group/concat/concat.h"
#include "kv/read_log.h"
#include "ops/copy/copy.h"
#include "ops/scan/regions.h"
#include "platform/lock.h"

/* Listing a key costs a fraction of asking for it, but a selection may need few of those listed. */
enum { FEW_CELLS = 16, LISTED_PER_CELL = 64 };

uint64_t tl_fingerprint(uint64_t seed, const void *data, size_t size)
{
    uint64_t hash = seed ^ 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    hash = (hash ^ hash >> 31) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static uint64_t digest_generation(const tl_kvstore *store, uint64_t seed, const tl_generation *g)
{
    const tl_generation lasting = tl_kv_lasting_generation(store, g);
    return tl_fingerprint(seed, lasting.bytes, lasting.length);
}

/* ---- The boxes that a sparse source has stored ---- */

/* Seven bits to a byte, since there may be many millions. */
static void pack(tl_builder *out, int count, const int64_t *numbers)
{
    unsigned char bytes[10 * TL_MAX_RANK];
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        uint64_t rest = (uint64_t)numbers[i];
        for (; rest > 127; rest >>= 7) bytes[size++] = (unsigned char)(rest | 128);
        bytes[size++] = (unsigned char)rest;
    }
    tl_builder_add(out, bytes, size);
}

static void unpack(const tl_builder *from, size_t *at, int count, int64_t *numbers)
{
    const unsigned char *bytes = (const unsigned char *)from->data;
    memset(numbers, 0, (size_t)count * sizeof *numbers);
    for (int i = 0, shift = 0; i < count; ++*at) {
        numbers[i] |= (int64_t)(bytes[*at] & 127) << shift;
        shift = bytes[*at] & 128 ? shift + 7 : 0;
        i += !shift;
    }
}

bool tl_copy_next_stored(const tl_item *item, size_t *at, tl_box *box)
{
    if (*at == item->boxes.length) return false;
    box->rank = tl_array_rank(item->values);
    unpack(&item->boxes, at, box->rank, box->origin);
    unpack(&item->boxes, at, box->rank, box->shape);
    return true;
}

/* What a scan has found so far. */
typedef struct tally {
    tl_item *item; /* Gets the boxes. May be NULL. */
    const tl_kvstore *store;
    _Atomic uint64_t fingerprint;
    _Atomic int64_t objects;
    int64_t elements; /* In the boxes. Under the lock. */
} tally;

/* `box` is in the positions of the item's source. */
static tl_code add_box(void *arg, const tl_box *box, tl_error *err)
{
    tally *t = arg;
    const tl_dim *dims = t->item->target.source.array->transform->dims;
    int64_t origin[TL_MAX_RANK];
    for (int d = 0; d < box->rank; d++) origin[d] = box->origin[d] - dims[d].lower;
    tl_lock(t);
    pack(&t->item->boxes, box->rank, origin);
    pack(&t->item->boxes, box->rank, box->shape);
    t->elements = tl_add_saturated(t->elements, tl_product(box->rank, box->shape, 1));
    const bool failed = t->item->boxes.failed;
    tl_unlock(t);
    return failed ? tl_no_memory(err) : TL_OK;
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

/* ---- A stored array ---- */

static void add_digest(tally *t, const char *key, int64_t size, const tl_generation *generation)
{
    t->fingerprint +=
        digest_generation(t->store, tl_fingerprint((uint64_t)size, key, strlen(key)), generation);
}

static tl_code add_object(void *arg, const tl_scanned *found, tl_error *err)
{
    tally *t = arg;
    add_digest(t, found->options.key, found->stored.size, found->generation);
    t->objects++;
    if (!t->item) return TL_OK;
    tl_box box = found->box;
    return tl_box_preimage(t->item->target.source.array->transform, &box) ? add_box(t, &box, err)
                                                                          : TL_OK;
}

static tl_scan scan_for(tally *t, tl_chunked *driver, const tl_description *description)
{
    return (tl_scan){.driver = driver,
                     .description = description,
                     .depth = TL_SCAN_GENERATIONS,
                     .object = add_object,
                     .arg = t};
}

static tl_code scan_array(const tl_copy *c, tl_item *item, tl_error *err)
{
    const tl_description *d = item->original.stored;
    tl_chunked *driver = (tl_chunked *)item->original.array->driver;
    const tl_kvstore *store = driver->base.kvstore;
    if (!d->format->create) {
        item->fingerprint = digest_generation(store, d->other_files, &d->generation);
        return TL_OK;
    }
    if (d->format->check_store) TL_TRY(d->format->check_store(d, store, err));
    const tl_kvstore *source = c->source_store;
    const bool may_log = c->may_skip_scan && source && store->kv == source->kv &&
                         tl_kv_is_service(store) && tl_starts_with(store->path, source->path);
    item->is_unscanned = may_log && store->kv->ops->lacks_listing;
    if (item->is_unscanned) return TL_OK;
    tl_box reach;
    tl_transform_reach(item->target.source.array->transform, &reach);
    const int64_t cells = tl_scan_cell_count(d, &reach);
    tally t = {.item = may_skip(item) ? item : NULL, .store = store};
    tl_scan scan = scan_for(&t, driver, d);
    scan.within = &reach;
    scan.most_keys = d->format->spread ? 0 : tl_mul_saturated(cells, LISTED_PER_CELL);
    const bool lists = cells > FEW_CELLS || d->format->spread ||
                       (item->original.is_whole && store->kv->ops->lists_generations);
    tl_code rc = lists ? tl_scan_listing(&scan, err) : TL_OK;
    if (!lists || tl_listing_was_refused(rc)) {
        t = (tally){.item = t.item, .store = store};
        item->boxes.length = 0;
        item->is_unscanned = may_log && rc == TL_PERMISSION_DENIED;
        if (item->is_unscanned) return TL_OK;
        rc = tl_scan_cells(&scan, NULL, err);
    }
    item->fingerprint = t.fingerprint;
    item->is_scattered = t.item && t.objects < cells / 2;
    item->is_sparse = t.item && (t.objects != cells || d->format->spread);
    return rc;
}

/* ---- A view ---- */

/* Adds all that the store holds to the item's fingerprint. */
static tl_code scan_store(void *arg, const tl_kvstore *store, tl_error *err)
{
    tl_item *item = arg;
    tally t = {.store = store};
    const bool is_file = *store->path && !tl_ends_with(store->path, "/");
    if (is_file) {
        tl_object *file;
        TL_TRY(tl_kv_wrap(store, "", "reading",
                          tl_kv_open(store, "", TL_ACCESS_NOTHING, &file, err), err));
        if (file) add_digest(&t, "", file->size, &file->generation);
        tl_object_release(file);
    }
    TL_TRY(tl_subfolder(&item->arena, store, is_file ? "/" : "", &t.store, err));
    tl_scan scan = scan_for(&t, NULL, NULL);
    const tl_code rc = tl_scan_store(&scan, t.store, err);
    /* The folder of an array has some key, so a listing without any tells nothing. */
    item->is_probed |= !scan.key_count;
    item->fingerprint += t.fingerprint;
    return tl_listing_was_refused(rc) ? TL_OK : rc;
}

static tl_code probe(void *arg, tl_chunked *driver, const tl_selection *selection, tl_error *err)
{
    tl_item *item = arg;
    tl_arena arena = {0};
    tl_description *d = tl_chunked_current(driver);
    const char *metadata = tl_json_spell(&arena, d->metadata);
    tally t = {.store = driver->base.kvstore};
    t.fingerprint = digest_generation(
        t.store, tl_fingerprint(d->other_files, metadata, strlen(metadata)), &d->generation);
    const tl_scan scan = scan_for(&t, driver, d);
    const tl_code rc = d->format->create ? tl_scan_cells(&scan, selection, err) : TL_OK;
    const uint64_t sum = t.fingerprint;
    item->probed_fingerprint = tl_fingerprint(item->probed_fingerprint, &sum, sizeof sum);
    tl_description_release(d);
    return tl_arena_finish(&arena, rc, err);
}

static bool is_background(void *arg, const char *element)
{
    return may_omit(((tally *)arg)->item, element);
}

tl_code tl_copy_scan_view(tl_item *item, tl_error *err)
{
    const tl_array *view = item->target.source.array;
    if (!tl_array_rank(view)) return TL_OK;
    tally t = {.item = item};
    const tl_region_sink sink = {.is_background = is_background, .add = add_box, .arg = &t};
    TL_TRY(tl_scan_regions(view->driver, view->transform, &sink, err));
    const int64_t all = tl_product(tl_array_rank(view), view->shape, 1);
    item->is_sparse = t.elements < all;
    item->is_scattered = t.elements < all / 2;
    return TL_OK;
}

static tl_code scan_view(tl_item *item, const tl_job_operand *source, tl_error *err)
{
    if (!source->is_transient) TL_TRY(tl_operand_visit_stores(source, scan_store, item, err));
    if (item->is_probed)
        TL_TRY(tl_array_visit_stored(item->original.array,
                                     &(tl_stored_visitor){.visit = probe, .arg = item}, err));
    return tl_copy_scan_view(item, err);
}

/* ---- Joined files ---- */

typedef struct joined_scan {
    const tl_joined *joined;
    _Atomic uint64_t fingerprint;
} joined_scan;

static tl_code scan_part(void *arg, int64_t index, tl_error *err)
{
    joined_scan *s = arg;
    const tl_part *part = &s->joined->parts[index];
    tl_item own = {.fingerprint = part->version};
    const tl_code rc = part->is_container ? TL_OK : scan_store(&own, part->store, err);
    s->fingerprint += tl_fingerprint((uint64_t)index, &own.fingerprint, sizeof own.fingerprint);
    return tl_arena_finish(&own.arena, rc, err);
}

/* Their arrays share one fingerprint, so that each part is scanned once. */
static tl_code scan_joined(tl_copy *c, tl_error *err)
{
    joined_scan s = {.joined = c->input.operand.joined};
    TL_TRY(tl_for_each_member(s.joined->part_count, 2 * TL_MIB, scan_part, &s, err));
    for (size_t i = 0; i < c->count; i++) c->items[i]->fingerprint = s.fingerprint;
    return TL_OK;
}

static tl_code scan_item(void *arg, int64_t index, tl_error *err)
{
    tl_copy *c = arg;
    tl_item *item = c->items[index];
    if (item->attributes) return TL_OK;
    TL_TRY(tl_item_open(c, item, err));
    const tl_code rc = !item->original.stored ? scan_view(item, &c->input.operand, err)
                       : tl_transform_is_empty(item->values->transform) ? TL_OK
                                                                        : scan_array(c, item, err);
    return tl_item_wrap(item, tl_arena_check(&item->arena, tl_item_close(item, rc), err), err);
}

tl_code tl_copy_scan(tl_copy *c, tl_error *err)
{
    TL_TRY(c->input.operand.joined ? scan_joined(c, err)
                                   : tl_for_each_member(c->count, 2 * TL_MIB, scan_item, c, err));
    tl_read_set_mark(c->input.reads);
    for (size_t i = 0; i < c->count; i++) c->skips_scan |= c->items[i]->is_unscanned;
    if (c->skips_scan && !c->place.is_atomic) tl_read_log_begin(c->input.reads, c->source_store);
    return TL_OK;
}
