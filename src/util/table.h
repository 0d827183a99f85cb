/* A hash table from bytes to pointers that remembers the order of use. It does no locking. */
#ifndef TL_UTIL_TABLE_H
#define TL_UTIL_TABLE_H

#include "tensorlith/common.h"

typedef struct tl_entry {
    struct tl_entry *older, *newer;
    uint64_t hash;
    void *value;
    int64_t cost;
    double used; /* For caches: the monotonic time of the last use. */
    size_t length;
    char key[]; /* Terminated. */
} tl_entry;

/* A zeroed table is empty. */
typedef struct tl_table {
    struct tl_table_slot *slots;
    size_t capacity, count;
    tl_entry *oldest, *newest;
} tl_table;

tl_entry *tl_table_find(const tl_table *table, const void *key, size_t length);

/* Finds the entry, or adds one whose value is NULL. Returns NULL when memory runs out. */
tl_entry *tl_table_insert(tl_table *table, const void *key, size_t length);

/* Makes the entry the newest. */
void tl_table_touch(tl_table *table, tl_entry *entry);

/* Takes the entry out. The caller frees it, with free(), and its value. */
void tl_table_detach(tl_table *table, tl_entry *entry);

/* Empties the table, passing each value to `release` unless that is NULL. */
void tl_table_clear(tl_table *table, void (*release)(void *));

/* Tables use the low bits. The high ones can choose among several tables. */
uint64_t tl_table_hash(const void *key, size_t length);

#endif
