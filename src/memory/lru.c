/* The cache. Values are released after a shard's lock is, since that may take long. */
#include "memory/lru.h"

#include <stdlib.h>

#include "platform/lock.h"
#include "platform/os.h"

static int64_t limit_of(const tl_lru *cache)
{
    return cache->budget ? tl_budget_bytes(cache->budget) : cache->limit;
}

static tl_lru_shard *lock_shard(tl_lru *cache, const void *key, size_t length)
{
    tl_lru_shard *shard = &cache->shards[(tl_table_hash(key, length) >> 48) % TL_LRU_SHARDS];
    tl_lock(shard);
    return shard;
}

static void evict(tl_lru *cache, tl_lru_shard *shard, tl_entry *entry, tl_entry **evicted)
{
    tl_table_detach(&shard->table, entry);
    cache->total -= entry->cost;
    entry->newer = *evicted;
    *evicted = entry;
}

static void unlock_and_release(tl_lru *cache, tl_lru_shard *shard, tl_entry *evicted)
{
    const tl_entry *oldest = shard->table.oldest;
    atomic_store_explicit(&shard->oldest, oldest ? oldest->used : 0, memory_order_relaxed);
    if (!oldest) tl_table_clear(&shard->table, NULL);
    tl_unlock(shard);
    for (tl_entry *next; evicted; evicted = next) {
        next = evicted->newer;
        cache->release(evicted->value);
        free(evicted);
    }
}

void *tl_lru_get(tl_lru *cache, const void *key, size_t length)
{
    tl_lru_shard *shard = lock_shard(cache, key, length);
    tl_entry *entry = tl_table_find(&shard->table, key, length);
    void *value = entry ? entry->value : NULL;
    if (value) {
        tl_ref(value);
        tl_table_touch(&shard->table, entry);
        entry->used = tl_os_monotonic();
    }
    unlock_and_release(cache, shard, NULL);
    return value;
}

/* NULL if all are empty. */
static tl_lru_shard *stalest_shard(tl_lru *cache)
{
    tl_lru_shard *stalest = NULL;
    double earliest = 0;
    for (tl_lru_shard *shard = cache->shards; shard < cache->shards + TL_LRU_SHARDS; shard++) {
        const double used = shard->oldest;
        if (used == 0 || (stalest && used >= earliest)) continue;
        stalest = shard;
        earliest = used;
    }
    return stalest;
}

static void shrink_to_limit(tl_lru *cache)
{
    for (tl_lru_shard *shard; cache->total > limit_of(cache) && (shard = stalest_shard(cache));) {
        tl_entry *evicted = NULL;
        tl_lock(shard);
        if (shard->table.oldest && cache->total > limit_of(cache))
            evict(cache, shard, shard->table.oldest, &evicted);
        unlock_and_release(cache, shard, evicted);
    }
}

/* Does nothing unless the key's value is `*expected`, or `expected` is NULL. */
static bool replace(tl_lru *cache, const void *key, size_t length, const void *const *expected,
                    void *value, int64_t cost)
{
    tl_lru_shard *shard = lock_shard(cache, key, length);
    tl_entry *entry = tl_table_find(&shard->table, key, length), *evicted = NULL;
    const bool holds = !expected || *expected == (entry ? entry->value : NULL);
    if (holds && entry) evict(cache, shard, entry, &evicted);
    entry = holds && value && cost <= limit_of(cache) ? tl_table_insert(&shard->table, key, length)
                                                      : NULL;
    if (entry) {
        tl_ref(value);
        entry->value = value;
        entry->cost = cost;
        entry->used = tl_os_monotonic();
        cache->total += cost;
    }
    unlock_and_release(cache, shard, evicted);
    shrink_to_limit(cache);
    return holds;
}

void tl_lru_put(tl_lru *cache, const void *key, size_t length, void *value, int64_t cost)
{
    replace(cache, key, length, NULL, value, cost);
}

bool tl_lru_swap(tl_lru *cache, const void *key, size_t length, const void *expected, void *value,
                 int64_t cost)
{
    return replace(cache, key, length, &expected, value, cost);
}

void tl_lru_drop(tl_lru *cache, bool (*matches)(const void *, const void *), const void *arg)
{
    for (tl_lru_shard *shard = cache->shards; shard < cache->shards + TL_LRU_SHARDS; shard++) {
        tl_entry *evicted = NULL;
        if (shard->oldest == 0) continue;
        tl_lock(shard);
        for (tl_entry *entry = shard->table.oldest, *next; entry; entry = next) {
            next = entry->newer;
            if (!matches || matches(entry->value, arg)) evict(cache, shard, entry, &evicted);
        }
        unlock_and_release(cache, shard, evicted);
    }
}
