/* A thread-safe cache that drops its least recently used values to stay within a limit. */
#ifndef TL_MEMORY_LRU_H
#define TL_MEMORY_LRU_H

#include "util/ref.h"
#include "util/table.h"

/* Values begin with their tl_refs. Set `limit` and `release`, and zero the rest. */
typedef struct tl_lru {
    int64_t limit;
    void (*release)(void *value);
    int64_t total;
    tl_table table;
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
