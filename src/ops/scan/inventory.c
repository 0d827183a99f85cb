/* Finds the objects that an array has stored. */
#include "ops/scan/inventory.h"

#include <stdlib.h>

/* An object up to this size is read in one piece. */
#define WHOLE_BYTES (16 * TL_MIB)

typedef struct listing {
    tl_arena *arena;
    tl_builder keys; /* Pointers. */
} listing;

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    key = tl_arena_copy(l->arena, key);
    tl_builder_add(&l->keys, (const void *)&key, sizeof key);
    return l->keys.failed || l->arena->failed ? tl_no_memory(err) : TL_OK;
}

/* `rc` is the outcome of the listing. */
static tl_code sort_keys(listing *l, const tl_kvstore *store, tl_code rc, tl_key_list *out,
                         tl_error *err)
{
    *out = (tl_key_list){0};
    /* A bucket may let anyone read, but not list. */
    const bool refused =
        rc == TL_UNIMPLEMENTED || (rc == TL_PERMISSION_DENIED && tl_kv_is_remote(store));
    const size_t count = l->keys.length / sizeof(char *);
    if (!rc) rc = note_key(l, "", err);
    TL_TRY(tl_arena_adopt(l->arena, l->keys.data, free, err));
    if (rc) return refused ? TL_OK : tl_kv_wrap(store, "", "listing", rc, err);
    qsort(l->keys.data, count, sizeof(char *), tl_compare_names);
    *out = (tl_key_list){count, (const char *const *)(void *)l->keys.data};
    return TL_OK;
}

tl_code tl_list_keys(tl_arena *arena, const tl_kvstore *store, const char *witness,
                     tl_key_filter filter, tl_key_list *out, tl_error *err)
{
    listing l = {arena};
    const tl_code rc = tl_read_set_list(store, "", witness, filter,
                                        &(tl_lister){.found = note_key, .arg = &l}, err);
    return sort_keys(&l, store, rc, out, err);
}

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

tl_code tl_list_chunks(const tl_chunked *driver, const tl_description *description,
                       const tl_box *within, const tl_lister *lister, tl_error *err)
{
    region *r = malloc(sizeof *r);
    if (!r) return tl_no_memory(err);
    *r = (region){.description = (tl_description *)description, .box = *within};
    tl_ref(&r->description->refs);
    /* A listing that covers the metadata spares a request. */
    const bool widens = tl_kv_is_remote(driver->base.kvstore) && !description->format->collection;
    const char *prefix = widens ? "" : description->prefix;
    return tl_read_set_list(
        driver->base.kvstore, prefix, driver->metadata_key,
        (tl_key_filter){.accepts = is_chunk_in, .arg = r, .release = free_region}, lister, err);
}

tl_code tl_inventory_list(tl_arena *arena, tl_inventory *inventory, tl_error *err)
{
    listing l = {arena};
    const tl_code rc = tl_list_chunks(inventory->driver, inventory->description, inventory->within,
                                      &(tl_lister){.found = note_key, .arg = &l}, err);
    return sort_keys(&l, inventory->driver->base.kvstore, rc, &inventory->keys, err);
}

bool tl_inventory_clip(const tl_inventory *inventory, tl_box *box)
{
    for (int d = 0; d < box->rank; d++) {
        const int64_t upper = inventory->description->schema.domain[d].upper;
        box->shape[d] = tl_min(box->shape[d], upper - box->origin[d]);
        if (box->shape[d] <= 0) return false;
    }
    return !inventory->within || tl_box_intersects(box, inventory->within);
}

tl_code tl_inventory_settle(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                            tl_code code, tl_error *err)
{
    if (!code || !inventory->failed) return code;
    err->code = code;
    return inventory->failed(inventory->arg, chunk->options->key, &chunk->box, err);
}

tl_code tl_inventory_settle_absent(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                                   tl_error *err)
{
    if (!inventory->wants_all) return TL_OK;
    return tl_inventory_settle(
        inventory, chunk,
        tl_fail(err, TL_DATA_LOSS, "The chunk is missing, and this array stores every chunk"), err);
}

/* One cell of the grid. */
typedef struct visit {
    const tl_inventory *inventory;
    tl_stored_chunk chunk;
} visit;

static bool begin_visit(visit *v, const int64_t *cell)
{
    tl_grid_cell_box(&v->inventory->description->grid, cell, &v->chunk.box);
    return tl_inventory_clip(v->inventory, &v->chunk.box);
}

static tl_code load(const tl_inventory *inventory, const tl_location *place, tl_stored_chunk *chunk,
                    tl_scratch *space, tl_error *err)
{
    tl_stored *stored = &chunk->stored;
    if (place->is_range) {
        if (place->offset > stored->size || place->size > stored->size - place->offset)
            return tl_undecodable(err, "It is truncated");
        *stored = (tl_stored){stored->object, place->offset, place->size, NULL};
        return TL_OK;
    }
    if (inventory->wants_bytes && stored->size && stored->size <= WHOLE_BYTES)
        TL_TRY(tl_stored_get(*stored, 0, stored->size, space, &stored->data, err));
    return inventory->object ? inventory->object(inventory->arg, chunk->options->key, *stored, err)
                             : TL_OK;
}

static tl_code visit_place(void *arg, const tl_location *place, bool is_spread, tl_error *err)
{
    const tl_inventory *inventory = ((const visit *)arg)->inventory;
    if (place->is_range && !place->size) return TL_OK;
    tl_chunk_options options = {place->key, &inventory->driver->index_cache, false, true};
    tl_stored_chunk chunk = ((const visit *)arg)->chunk;
    chunk.options = &options;
    chunk.codec = is_spread ? NULL : place->codec;
    const tl_access access = place->is_range          ? (tl_access){place->offset, place->size}
                             : inventory->wants_bytes ? (tl_access){0, WHOLE_BYTES}
                             : !is_spread && tl_is_shard(place->codec)
                                 ? place->codec->ops->index(place->codec)
                                 : TL_ACCESS_NOTHING;
    tl_object *object;
    bool is_gzipped;
    tl_gzipped_key gzipped;
    tl_scratch space = {0};
    tl_code rc =
        tl_location_open(inventory->driver->base.kvstore, place, access, &object, &is_gzipped, err);
    if (is_gzipped) {
        gzipped = tl_gzipped_key_of(place);
        options.key = gzipped.text;
        chunk.gzipped_limit = place->gzipped_limit;
    }
    chunk.stored = (tl_stored){object, 0, object ? object->size : 0, NULL};
    if (!rc && object) rc = load(inventory, place, &chunk, &space, err);
    if (rc)
        rc = tl_inventory_settle(inventory, &chunk, rc, err);
    else if (object)
        rc = tl_inventory_unpack(inventory, &chunk, err);
    else if (!is_spread)
        rc = tl_inventory_settle_absent(inventory, &chunk, err);
    tl_scratch_release(&space);
    tl_object_release(object);
    return rc;
}

static tl_code visit_key(void *arg, int64_t index, tl_error *err)
{
    visit v = {arg};
    const tl_inventory *inventory = v.inventory;
    const tl_description *description = inventory->description;
    const char *const *listed = inventory->keys.keys + index;
    const char *key = *listed + inventory->skipped;
    int64_t cell[TL_MAX_RANK];
    if (!description->format->cell_of(description, key, cell) || !begin_visit(&v, cell))
        return TL_OK;
    const bool hashed = description->format->spread && tl_is_shard(description->codec);
    if (!inventory->wants_bytes && !hashed && !tl_is_shard(description->codec)) {
        v.chunk.options = &(tl_chunk_options){key};
        return inventory->chunk(inventory->arg, &v.chunk, err);
    }
    tl_location place;
    tl_code rc = TL_OK;
    if (hashed)
        stpcpy(tl_location_clear(&place)->key, key);
    else
        rc = tl_location_of(description, cell, &place, err);
    /* A plain chunk hides its gzipped stand-in. */
    const bool hidden = !rc && index && !tl_streq(place.key, key) &&
                        tl_streq(place.key, listed[-1] + inventory->skipped);
    if (!rc && !hidden) rc = visit_place(&v, &place, hashed, err);
    tl_arena_free(&place.arena);
    return tl_kv_wrap(inventory->driver->base.kvstore, key, "reading", rc, err);
}

typedef struct probing {
    const tl_inventory *inventory;
    tl_split split;
    int64_t cost;
} probing;

static tl_code visit_cell(void *arg, int64_t index, tl_error *err)
{
    const probing *p = arg;
    visit v = {p->inventory};
    int64_t cell[TL_MAX_RANK];
    tl_selection piece;
    tl_split_piece(&p->split, index, cell, &piece);
    if (!begin_visit(&v, cell)) return TL_OK;
    return tl_visit_locations(p->inventory->driver->base.kvstore, p->inventory->description, cell,
                              &piece, &(tl_location_visitor){visit_place, &v, "reading", p->cost},
                              err);
}

tl_code tl_inventory_take(const tl_inventory *inventory, tl_error *err)
{
    const tl_description *description = inventory->description;
    const tl_codec *codec = description->codec;
    probing p = {inventory, .cost = 64 * TL_KIB};
    if (inventory->wants_bytes)
        p.cost = tl_min(codec->bytes, WHOLE_BYTES) + tl_min(codec->working_set, TL_MAX_SCRATCH) +
                 tl_min(codec->leaf->bytes, TL_MAX_SCRATCH);
    if (inventory->keys.keys && description->format->cell_of)
        return tl_parallel_for((int64_t)inventory->keys.count, p.cost, visit_key, (void *)inventory,
                               err);
    tl_box domain = {description->schema.rank};
    for (int d = 0; d < domain.rank; d++) {
        domain.origin[d] = description->schema.domain[d].lower;
        domain.shape[d] = description->schema.domain[d].upper - domain.origin[d];
        if (!domain.shape[d]) return TL_OK;
    }
    tl_arena arena = {0};
    tl_selection whole;
    tl_selection_of_box(&domain, (int64_t[TL_MAX_RANK]){0}, &whole);
    tl_code rc = tl_split_init(&p.split, &whole, &description->grid, &arena, err);
    if (!rc) rc = tl_parallel_for(p.split.count, p.cost, visit_cell, &p, err);
    return tl_arena_finish(&arena, rc, err);
}
