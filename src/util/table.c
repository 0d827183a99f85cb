/* A chained hash table threaded on a list. */
#include "util/table.h"

#include <stdlib.h>
#include <string.h>

uint64_t tl_table_hash(const void *key, size_t length)
{
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key + at, length - at < 8 ? length - at : 8);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
    }
    hash *= 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

static tl_entry **bucket(const tl_table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

tl_entry *tl_table_find(const tl_table *table, const void *key, size_t length)
{
    if (!table->count) return NULL;
    uint64_t hash = tl_table_hash(key, length);
    for (tl_entry *entry = *bucket(table, hash); entry; entry = entry->chain)
        if (entry->hash == hash && entry->length == length && !memcmp(entry->key, key, length))
            return entry;
    return NULL;
}

static void chain(tl_table *table, tl_entry *entry)
{
    entry->chain = *bucket(table, entry->hash);
    *bucket(table, entry->hash) = entry;
}

static bool grow(tl_table *table)
{
    size_t count = table->bucket_count ? 2 * table->bucket_count : 16;
    tl_entry **buckets = calloc(count, sizeof(tl_entry *));
    if (!buckets) return false;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    for (tl_entry *entry = table->oldest; entry; entry = entry->newer) chain(table, entry);
    return true;
}

static void enlist(tl_table *table, tl_entry *entry)
{
    entry->older = table->newest;
    entry->newer = NULL;
    *(entry->older ? &entry->older->newer : &table->oldest) = entry;
    table->newest = entry;
}

static void delist(tl_table *table, tl_entry *entry)
{
    *(entry->older ? &entry->older->newer : &table->oldest) = entry->newer;
    *(entry->newer ? &entry->newer->older : &table->newest) = entry->older;
}

tl_entry *tl_table_insert(tl_table *table, const void *key, size_t length)
{
    tl_entry *entry = tl_table_find(table, key, length);
    if (entry) return entry;
    if (table->count == table->bucket_count && !grow(table)) return NULL;
    entry = calloc(1, sizeof *entry + length + 1);
    if (!entry) return NULL;
    entry->hash = tl_table_hash(key, length);
    entry->length = length;
    memcpy(entry->key, key, length);
    chain(table, entry);
    enlist(table, entry);
    table->count++;
    return entry;
}

void tl_table_touch(tl_table *table, tl_entry *entry)
{
    delist(table, entry);
    enlist(table, entry);
}

void tl_table_detach(tl_table *table, tl_entry *entry)
{
    tl_entry **link = bucket(table, entry->hash);
    while (*link != entry) link = &(*link)->chain;
    *link = entry->chain;
    delist(table, entry);
    table->count--;
}

void tl_table_clear(tl_table *table, void (*release)(void *))
{
    for (tl_entry *entry = table->oldest, *next; entry; entry = next) {
        next = entry->newer;
        if (release) release(entry->value);
        free(entry);
    }
    free(table->buckets);
    *table = (tl_table){0};
}
