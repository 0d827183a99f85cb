/* A skip list over a table's entries. */
#include "util/key_index.h"

#include <stdlib.h>
#include <string.h>

/* Sorting a key in costs about as much as passing over it so often. */
enum { MISSES_PER_KEY = 16, FEWEST_KEYS = 256 };

typedef struct tl_key_node {
    const tl_entry *entry;
    struct tl_key_node *next[];
} node;

/* The place before or after all keys that start with `text`. */
typedef struct bound {
    const char *text;
    size_t length;
    bool is_after;
} bound;

static bool precedes(const tl_entry *entry, bound b)
{
    const int order =
        memcmp(entry->key, b.text, entry->length < b.length ? entry->length : b.length);
    return order ? order < 0 : b.is_after || entry->length < b.length;
}

/* Returns the first node past the bound. `links` gets the pointer that crosses it on each level. */
static node *seek(tl_key_index *index, bound b, node **links[TL_KEY_INDEX_LEVELS])
{
    node **next = index->first;
    for (int level = TL_KEY_INDEX_LEVELS; level--;) {
        while (next[level] && precedes(next[level]->entry, b)) next = next[level]->next;
        links[level] = &next[level];
    }
    return *links[0];
}

static bound before(const tl_entry *entry)
{
    return (bound){.text = entry->key, .length = entry->length};
}

/* One node in four rises to the next level. */
static int height_of(const tl_entry *entry)
{
    int height = 1;
    for (uint64_t bits = entry->hash >> 32; height < TL_KEY_INDEX_LEVELS && bits % 4 == 0;
         bits /= 4)
        height++;
    return height;
}

static bool catch_up(tl_key_index *index, const tl_table *table)
{
    while (index->newest != table->newest) {
        const tl_entry *entry = index->newest ? index->newest->newer : table->oldest;
        const int height = height_of(entry);
        node **links[TL_KEY_INDEX_LEVELS], *n = malloc(sizeof *n + (size_t)height * sizeof(node *));
        if (!n) return false;
        n->entry = index->newest = entry;
        seek(index, before(entry), links);
        int level = 0;
        do {
            n->next[level] = *links[level];
            *links[level] = n;
        } while (++level < height);
    }
    return true;
}

typedef struct search {
    tl_key_query query;
    size_t prefix_length;
    tl_table *out;
    bool has_failed;
} search;

static bool matches(const search *s, const tl_entry *entry)
{
    return entry->length >= s->prefix_length &&
           !memcmp(entry->key, s->query.prefix, s->prefix_length);
}

/* Returns the length of the folder that stands for the key, or 0. */
static size_t offer(search *s, const tl_entry *entry)
{
    const tl_key_query *q = &s->query;
    if (q->accepts && !q->accepts(entry->value)) return 0;
    const char *slash = q->shallow ? strchr(entry->key + s->prefix_length, '/') : NULL;
    const size_t length = slash ? (size_t)(slash + 1 - entry->key) : entry->length;
    tl_entry *answer = tl_table_insert(s->out, entry->key + q->skipped, length - q->skipped);
    if (answer) answer->value = entry->value;
    s->has_failed |= !answer;
    return slash ? length : 0;
}

bool tl_key_index_search(tl_key_index *index, const tl_table *table, tl_key_query query,
                         tl_table *out)
{
    search s = {.query = query, .prefix_length = strlen(query.prefix), .out = out};
    if (!index->newest &&
        (table->count < FEWEST_KEYS || index->misses / MISSES_PER_KEY < table->count)) {
        for (const tl_entry *entry = table->oldest; entry && !s.has_failed; entry = entry->newer)
            if (!matches(&s, entry) || offer(&s, entry)) index->misses++;
        return !s.has_failed;
    }
    if (!catch_up(index, table)) return false;
    node **links[TL_KEY_INDEX_LEVELS];
    const node *n = seek(index, (bound){.text = query.prefix, .length = s.prefix_length}, links);
    while (n && !s.has_failed && matches(&s, n->entry)) {
        const bound folder = {
            .text = n->entry->key, .length = offer(&s, n->entry), .is_after = true};
        n = folder.length ? seek(index, folder, links) : n->next[0];
    }
    return !s.has_failed;
}

void tl_key_index_detach(tl_key_index *index, tl_table *table, tl_entry *entry)
{
    node **links[TL_KEY_INDEX_LEVELS], *n = seek(index, before(entry), links);
    if (n && n->entry == entry) {
        for (int level = height_of(entry); level--;) *links[level] = n->next[level];
        free(n);
    }
    if (index->newest == entry) index->newest = entry->older;
    tl_table_detach(table, entry);
}

void tl_key_index_clear(tl_key_index *index)
{
    for (node *n = index->first[0], *next; n; n = next) {
        next = n->next[0];
        free(n);
    }
    *index = (tl_key_index){0};
}
