/* The cache. Values are released after its lock is, since that may take long. */
#include "memory/lru.h"

#include <stdlib.h>

#include "platform/lock.h"

void *tl_lru_get(tl_lru *cache, const void *key, size_t length)
{
    tl_lock(cache);
    tl_entry *entry = tl_table_find(&cache->table, key, length);
    void *value = entry ? entry->value : NULL;
    if (value) {
        tl_ref(value);
        tl_table_touch(&cache->table, entry);
    }
    tl_unlock(cache);
    return value;
}

static void evict(tl_lru *cache, tl_entry *entry, tl_entry **evicted)
{
    tl_table_detach(&cache->table, entry);
    cache->total -= entry->cost;
    entry->chain = *evicted;
    *evicted = entry;
}

static void unlock_and_release(tl_lru *cache, tl_entry *evicted)
{
    if (!cache->table.count) tl_table_clear(&cache->table, NULL);
    tl_unlock(cache);
    for (tl_entry *next; evicted; evicted = next) {
        next = evicted->chain;
        cache->release(evicted->value);
        free(evicted);
    }
}

/* Called with the lock and the key's entry, and returns without the lock. */
static void replace(tl_lru *cache, tl_entry *entry, const void *key, size_t length, void *value,
                    int64_t cost)
{
    tl_entry *evicted = NULL;
    if (entry) evict(cache, entry, &evicted);
    entry = value && cost <= cache->limit ? tl_table_insert(&cache->table, key, length) : NULL;
    if (entry) {
        tl_ref(value);
        entry->value = value;
        entry->cost = cost;
        cache->total += cost;
    }
    while (cache->total > cache->limit) evict(cache, cache->table.oldest, &evicted);
    unlock_and_release(cache, evicted);
}

void tl_lru_put(tl_lru *cache, const void *key, size_t length, void *value, int64_t cost)
{
    tl_lock(cache);
    replace(cache, tl_table_find(&cache->table, key, length), key, length, value, cost);
}

bool tl_lru_swap(tl_lru *cache, const void *key, size_t length, const void *expected, void *value,
                 int64_t cost)
{
    tl_lock(cache);
    tl_entry *entry = tl_table_find(&cache->table, key, length);
    const bool holds = (entry ? entry->value : NULL) == expected;
    if (holds)
        replace(cache, entry, key, length, value, cost);
    else
        tl_unlock(cache);
    return holds;
}

void tl_lru_drop(tl_lru *cache, bool (*matches)(const void *, const void *), const void *arg)
{
    tl_entry *evicted = NULL;
    tl_lock(cache);
    for (tl_entry *entry = cache->table.oldest, *next; entry; entry = next) {
        next = entry->newer;
        if (!matches || matches(entry->value, arg)) evict(cache, entry, &evicted);
    }
    unlock_and_release(cache, evicted);
}
