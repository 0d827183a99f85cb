/* Reads, extends and caches the lineages of remote objects. */
#include "stores/remote/lineage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "platform/lock.h"

/* The text is this version, and then each id in hexadecimal digits. */
static const char VERSION[] = "1-";
enum { ID_DIGITS = 16, CREATED = 1, CACHE_SLOTS = 2048 };

static uint64_t hash_generation(const tl_generation *generation)
{
    return tl_table_hash(generation->bytes, generation->length);
}

tl_lineage tl_lineage_parse(const char *text, const tl_generation *generation)
{
    const char *digits = text && tl_starts_with(text, VERSION) ? text + strlen(VERSION) : "";
    const size_t length = strspn(digits, "0123456789abcdef");
    if (!length || digits[length] || length % ID_DIGITS || length / ID_DIGITS > TL_LINEAGE_IDS)
        return (tl_lineage){.count = 1, .ids = {hash_generation(generation) & ~(uint64_t)CREATED}};
    tl_lineage lineage = {0};
    for (char id[ID_DIGITS + 1] = ""; *digits; digits += ID_DIGITS)
        lineage.ids[lineage.count++] = strtoull(memcpy(id, digits, ID_DIGITS), NULL, 16);
    return lineage;
}

const char *tl_lineage_text(tl_arena *arena, const tl_lineage *lineage)
{
    tl_builder text = {0};
    tl_builder_put(&text, VERSION);
    for (int i = 0; i < lineage->count; i++)
        tl_builder_printf(&text, "%016" PRIx64, lineage->ids[i]);
    return tl_builder_keep(&text, arena);
}

tl_lineage tl_lineage_extend(const tl_lineage *replaced, uint64_t id)
{
    const bool creates = replaced && !replaced->count;
    tl_lineage lineage = {.count = 1, .ids = {creates ? id | CREATED : id & ~(uint64_t)CREATED}};
    for (int i = 0; replaced && i < replaced->count && lineage.count < TL_LINEAGE_IDS; i++)
        lineage.ids[lineage.count++] = replaced->ids[i];
    return lineage;
}

bool tl_lineage_contains(const tl_lineage *lineage, uint64_t id)
{
    for (int i = 0; i < lineage->count; i++)
        if (lineage->ids[i] == id) return true;
    return false;
}

/* A full lineage loses its oldest id first, so one id in common vouches for all that are newer. */
bool tl_lineage_descends(const tl_lineage *later, const tl_lineage *earlier)
{
    if (!earlier->count) return later->count && (later->ids[later->count - 1] & CREATED);
    for (int i = 0; i < earlier->count; i++)
        if (tl_lineage_contains(later, earlier->ids[i])) return true;
    return false;
}

/* Each is under its own lock. A key that needs a slot takes it from the key that has it. */
typedef struct slot {
    uint64_t key, generation; /* Hashes. */
    uint64_t confirmed;       /* The id of our latest write that knows its outcome. */
    tl_lineage lineage;
} slot;

static slot slots[CACHE_SLOTS];

static uint64_t hash_key(const char *store, const char *key)
{
    const uint64_t hashes[] = {tl_table_hash(store, strlen(store)),
                               tl_table_hash(key, strlen(key))};
    return tl_table_hash(hashes, sizeof hashes);
}

void tl_lineage_cache(const char *store, const char *key, const tl_generation *generation,
                      const tl_lineage *lineage, bool is_own)
{
    const uint64_t hash = hash_key(store, key);
    slot *s = &slots[hash % CACHE_SLOTS];
    tl_lock(s);
    *s = (slot){.key = hash,
                .generation = hash_generation(generation),
                .confirmed = is_own ? lineage->ids[0] : s->confirmed,
                .lineage = *lineage};
    tl_unlock(s);
}

/* The oldest id stays in any case, as the one that later lineages have in common with earlier. */
bool tl_lineage_lookup(const char *store, const char *key, const tl_generation *generation,
                       tl_lineage *out)
{
    const uint64_t hash = hash_key(store, key);
    const slot *s = &slots[hash % CACHE_SLOTS];
    out->count = 0;
    tl_lock(s);
    const bool found = s->key == hash && s->generation == hash_generation(generation);
    for (int i = 0; found && i < s->lineage.count; i++)
        if (s->lineage.ids[i] != s->confirmed || i == s->lineage.count - 1)
            out->ids[out->count++] = s->lineage.ids[i];
    tl_unlock(s);
    return found;
}
