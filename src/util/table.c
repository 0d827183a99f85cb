/* A hash table with linear probing, whose entries are threaded on a list. Slots repeat the hashes,
 * so that searching and growing touch no entry in vain: in a large table each is a cache miss. */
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

typedef struct tl_table_slot {
    uint64_t hash;
    tl_entry *entry; /* NULL if the slot is free. */
} slot;

/* The slot that has the key, or the free one where it belongs. */
static slot *slot_of(const tl_table *table, uint64_t hash, const void *key, size_t length)
{
    for (size_t at = hash;; at++) {
        slot *s = &table->slots[at & (table->capacity - 1)];
        if (!s->entry ||
            (s->hash == hash && s->entry->length == length && !memcmp(s->entry->key, key, length)))
            return s;
    }
}

tl_entry *tl_table_find(const tl_table *table, const void *key, size_t length)
{
    return table->count ? slot_of(table, tl_table_hash(key, length), key, length)->entry : NULL;
}

static bool grow(tl_table *table)
{
    const size_t capacity = table->capacity ? 2 * table->capacity : 8;
    slot *slots = calloc(capacity, sizeof *slots);
    if (!slots) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        if (!table->slots[i].entry) continue;
        size_t at = table->slots[i].hash & (capacity - 1);
        while (slots[at].entry) at = (at + 1) & (capacity - 1);
        slots[at] = table->slots[i];
    }
    free(table->slots);
    table->slots = slots;
    table->capacity = capacity;
    return true;
}

/* Later entries move up into the gap, unless that would put them before their own place. */
static void vacate(tl_table *table, const tl_entry *entry)
{
    const size_t mask = table->capacity - 1;
    slot *slots = table->slots;
    size_t gap = entry->hash & mask;
    while (slots[gap].entry != entry) gap = (gap + 1) & mask;
    for (size_t at = (gap + 1) & mask; slots[at].entry; at = (at + 1) & mask) {
        if (((at - slots[at].hash) & mask) < ((at - gap) & mask)) continue;
        slots[gap] = slots[at];
        gap = at;
    }
    slots[gap].entry = NULL;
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
    const uint64_t hash = tl_table_hash(key, length);
    tl_entry *entry = table->count ? slot_of(table, hash, key, length)->entry : NULL;
    if (entry) return entry;
    if (table->count == table->capacity / 4 * 3 && !grow(table)) return NULL;
    entry = calloc(1, sizeof *entry + length + 1);
    if (!entry) return NULL;
    entry->hash = hash;
    entry->length = length;
    memcpy(entry->key, key, length);
    *slot_of(table, hash, key, length) = (slot){.hash = hash, .entry = entry};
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
    vacate(table, entry);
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
    free(table->slots);
    *table = (tl_table){0};
}
