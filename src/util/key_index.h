/* Finds the keys of a table that start with a prefix, at a cost that follows the answer's size. */
#ifndef TL_UTIL_KEY_INDEX_H
#define TL_UTIL_KEY_INDEX_H

#include "util/table.h"

enum { TL_KEY_INDEX_LEVELS = 16 };

/* It belongs to one table, whose entries are never touched, and shares that table's lock. A zeroed
 * index is empty. Keys enter it only when searches have spent long on others, so adding to the
 * table costs no more. */
typedef struct tl_key_index {
    struct tl_key_node *first[TL_KEY_INDEX_LEVELS];
    const tl_entry *newest; /* It has this entry and all older ones. */
    size_t misses;          /* The keys that searches without it have passed over. */
} tl_key_index;

typedef struct tl_key_query {
    const char *prefix;
    size_t skipped;                     /* So much of the prefix is left out of each answer. */
    bool shallow;                       /* A key ends with its first slash after the prefix. */
    bool (*accepts)(const void *value); /* Optional. */
} tl_key_query;

/* Adds the keys to `out` in any order, each with the value of an entry that it stands for. False if
 * memory has run out. */
bool tl_key_index_search(tl_key_index *index, const tl_table *table, tl_key_query query,
                         tl_table *out);

/* tl_table_detach, for a table with an index. */
void tl_key_index_detach(tl_key_index *index, tl_table *table, tl_entry *entry);

void tl_key_index_clear(tl_key_index *index);

#endif
