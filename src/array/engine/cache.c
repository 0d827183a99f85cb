/* What a pool holds about a whole array. Each kind of entry has its own first byte of the key. */
#include "array/engine/cache.h"

#include <stdlib.h>

#include "compress/compress.h"

enum { ENTRY_COST = 128 };

typedef struct record {
    tl_cached base;
    uint64_t number;
    tl_description *description;
    double time;
} record;

static void destroy_record(void *value)
{
    tl_description_release(((record *)value)->description);
    free(value);
}

/* The number that the pool has for a key, which is new if it has none. */
static tl_code number_of(tl_lru *pool, const void *key, size_t length, uint64_t *out, tl_error *err)
{
    static _Atomic uint64_t last;
    for (bool known = false; !known;) {
        record *r = tl_lru_get(pool, key, length);
        known = r;
        if (!r) r = malloc(sizeof *r);
        if (!r) return tl_no_memory(err);
        if (!known) *r = (record){.base = {1, destroy_record}, .number = ++last};
        if (!known) known = tl_lru_swap(pool, key, length, NULL, r, ENTRY_COST + (int64_t)length);
        *out = r->number;
        tl_cached_release(r);
    }
    return TL_OK;
}

static tl_code find_pool(tl_chunked *driver, const char *member, tl_lru **out, tl_error *err)
{
    tl_resource *resource;
    TL_TRY(tl_context_resolve(&driver->base.arena, driver->context, &tl_cache_pool,
                              tl_json_get(driver->spec, member), &resource, err));
    *out = ((tl_lru *)resource->state)->limit ? resource->state : NULL;
    return TL_OK;
}

tl_code tl_cache_attach(tl_chunked *driver, tl_error *err)
{
    tl_chunk_cache *cache = &driver->cache;
    tl_arena *arena = &driver->base.arena;
    tl_site site;
    TL_TRY(find_pool(driver, "cache_pool", &cache->pool, err));
    cache->metadata_pool = cache->pool;
    if (tl_json_get(driver->spec, "metadata_cache_pool"))
        TL_TRY(find_pool(driver, "metadata_cache_pool", &cache->metadata_pool, err));
    if (driver->format->load) cache->metadata_pool = NULL;
    if (!cache->pool && !cache->metadata_pool) return TL_OK;
    TL_TRY(tl_kv_locate(driver->base.kvstore, arena, &site, err));
    cache->epoch_key = tl_arena_printf(arena, "e%s\n%s", site.domain, site.path);
    /* Safe mode takes nothing that was read outside it. */
    const bool safe = driver->base.kvstore->kv->safe;
    cache->metadata_key =
        tl_arena_printf(arena, "m%d%s\n%s\n%s", safe, site.domain, site.path, driver->metadata_key);
    return tl_arena_check(arena, TL_OK, err);
}

/* The metadata that cannot change without making it another array. */
static void print_lasting(tl_builder *text, const tl_format *format, const tl_json *metadata)
{
    for (size_t i = 0; i < tl_json_count(metadata); i++)
        if (!format->changing || tl_name_index(format->changing, tl_json_key(metadata, i)) < 0)
            tl_json_print(text, tl_json_at(metadata, i));
}

/* A file of many arrays needs none: opening one of them brings the file's record up to date. */
static tl_code find_layout(tl_chunked *driver, const tl_description *description, tl_error *err)
{
    const tl_kvstore *store = driver->base.kvstore;
    if (!store->kv->has_disk_cache || !tl_kv_is_service(store) || driver->format->load)
        return TL_OK;
    tl_builder text = {0};
    print_lasting(&text, driver->format, description->metadata);
    driver->cache.layout = 1 | tl_crc32c.checksum((tl_bytes){text.data, (int64_t)text.length});
    free(text.data);
    return text.failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_cache_identify(tl_chunked *driver, const tl_description *description, tl_error *err)
{
    const tl_format *format = driver->format;
    tl_chunk_cache *cache = &driver->cache;
    TL_TRY(find_layout(driver, description, err));
    /* A single file's elements are read where they lie, and its chunks may be as large as it is. */
    if (format->load && description->codec->addressable) cache->pool = NULL;
    if (!cache->pool) return TL_OK;
    tl_builder text = {0};
    tl_builder_printf(&text, "r%d%s\n%s", driver->base.kvstore->kv->safe, format->name,
                      cache->epoch_key);
    print_lasting(&text, format, description->metadata);
    for (size_t i = 0; i < tl_json_count(driver->spec); i++) {
        const char *member = tl_json_key(driver->spec, i);
        if (tl_name_index(format->members, member) < 0) continue;
        tl_builder_put(&text, member);
        tl_json_print(&text, tl_json_at(driver->spec, i));
    }
    const tl_code rc = text.failed
                           ? tl_no_memory(err)
                           : number_of(cache->pool, text.data, text.length, &cache->reading, err);
    free(text.data);
    return rc;
}

tl_code tl_cache_epoch(const tl_chunked *driver, uint64_t *out, tl_error *err)
{
    const tl_chunk_cache *cache = &driver->cache;
    return number_of(cache->pool, cache->epoch_key, strlen(cache->epoch_key), out, err);
}

typedef struct cell_key {
    int64_t numbers[2 + TL_MAX_RANK];
    size_t size;
} cell_key;

/* Zeros at the end are left out, since the fields of one array may differ in their rank. */
static void key_of_cell(const tl_chunked *driver, uint64_t array_epoch, const int64_t *cell,
                        cell_key *out)
{
    size_t rank = (size_t)driver->base.rank;
    while (rank && !cell[rank - 1]) rank--;
    out->numbers[0] = -1;
    out->numbers[1] = (int64_t)array_epoch;
    memcpy(out->numbers + 2, cell, rank * sizeof *cell);
    out->size = (2 + rank) * sizeof *cell;
}

tl_code tl_cache_cell_epoch(const tl_chunked *driver, uint64_t array_epoch, const int64_t *cell,
                            uint64_t *out, tl_error *err)
{
    cell_key key;
    key_of_cell(driver, array_epoch, cell, &key);
    return number_of(driver->cache.pool, key.numbers, key.size, out, err);
}

void tl_cache_forget_cell(const tl_chunked *driver, const int64_t *cell)
{
    const tl_chunk_cache *cache = &driver->cache;
    record *epoch = tl_lru_get(cache->pool, cache->epoch_key, strlen(cache->epoch_key));
    if (!epoch) return;
    cell_key key;
    key_of_cell(driver, epoch->number, cell, &key);
    tl_lru_put(cache->pool, key.numbers, key.size, NULL, 0);
    tl_cached_release(epoch);
}

void tl_cache_forget(const tl_chunked *driver)
{
    const tl_chunk_cache *cache = &driver->cache;
    if (cache->pool) tl_lru_put(cache->pool, cache->epoch_key, strlen(cache->epoch_key), NULL, 0);
}

tl_description *tl_cache_metadata(const tl_chunked *driver, double *time)
{
    const tl_chunk_cache *cache = &driver->cache;
    if (!cache->metadata_pool) return NULL;
    record *r = tl_lru_get(cache->metadata_pool, cache->metadata_key, strlen(cache->metadata_key));
    if (!r) return NULL;
    tl_description *description = r->description;
    tl_ref(&description->refs);
    *time = r->time;
    tl_cached_release(r);
    return description;
}

static int64_t size_of(const tl_json *value)
{
    int64_t size = (int64_t)(sizeof *value + (value->kind < TL_JSON_ARRAY ? value->length : 0));
    for (size_t i = 0; i < tl_json_count(value); i++) {
        const tl_json_item *item = &value->items[i];
        size += (int64_t)sizeof *item + size_of(item->value) + (item->key ? size_of(item->key) : 0);
    }
    return size;
}

void tl_cache_put_metadata(const tl_chunked *driver, tl_description *description, double time)
{
    tl_lru *pool = driver->cache.metadata_pool;
    const char *key = driver->cache.metadata_key;
    if (!pool) return;
    record *r = description ? malloc(sizeof *r) : NULL;
    if (r)
        *r = (record){
            .base = {1, destroy_record}, .number = 0, .description = description, .time = time};
    if (r) tl_ref(&description->refs);
    const int64_t cost = r ? (int64_t)sizeof *description + 2 * size_of(description->stored) : 0;
    for (bool done = false; !done;) {
        record *old = tl_lru_get(pool, key, strlen(key));
        done = (r && old && old->time > time) || tl_lru_swap(pool, key, strlen(key), old, r, cost);
        tl_cached_release(old);
    }
    tl_cached_release(r);
}
