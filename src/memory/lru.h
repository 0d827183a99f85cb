/* A thread-safe cache that drops its least recently used values to stay within a limit. */
#ifndef TL_MEMORY_LRU_H
#define TL_MEMORY_LRU_H

#include "memory/budget.h"
#include "util/ref.h"
#include "util/table.h"

/* Keys are spread over shards, each with its own lock. The limit and the order of use are those of
 * the whole cache. */
enum { TL_LRU_SHARDS = 16 };
typedef struct tl_lru_shard {
    tl_table table;
    _Atomic double oldest; /* When its least recently used entry was used, or 0 if it is empty. */
    char padding[16];      /* To the size of a cache line. */
} tl_lru_shard;

/* Values begin with their tl_refs. Set `limit` or `budget`, and `release`. Zero the rest. */
typedef struct tl_lru {
    int64_t limit;
    tl_budget budget;
    void (*release)(void *value);
    _Atomic int64_t total;
    tl_lru_shard shards[TL_LRU_SHARDS];
} tl_lru;

/* A new reference to the value, or NULL. */
void *tl_lru_get(tl_lru *cache, const void *key, size_t length);

/* Takes a reference to `value` in place of the key's old one. A NULL value only removes. When
 * memory runs out the value is simply not cached. */
void tl_lru_put(tl_lru *cache, const void *key, size_t length, void *value, int64_t cost);

/* The same, but only if the key's value is `expected`, which may be NULL. */
bool tl_lru_swap(tl_lru *cache, const void *key, size_t length, const void *expected, void *value,
                 int64_t cost);

/* Drops the values that `matches` accepts; all of them if it is NULL. */
void tl_lru_drop(tl_lru *cache, bool (*matches)(const void *value, const void *arg),
                 const void *arg);

#endif
