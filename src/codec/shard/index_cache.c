/* Keeps the indexes of shards for as long as their objects stay the same. */
#include <stdlib.h>

#include "codec/shard/transfer.h"

enum { ENTRY_OVERHEAD = 128 };

/* It leaves out the generation, so the index of a changed shard takes the place of the old one. */
typedef struct cache_key {
    int64_t offset, size, part;
    char key[TL_MAX_KEY];
} cache_key;

/* Returns its length. */
static size_t make_key(const tl_shard_file *file, int64_t part, cache_key *out)
{
    out->offset = file->stored.offset;
    out->size = file->stored.size == file->stored.object->size ? -1 : file->stored.size;
    out->part = part;
    return (size_t)(stpcpy(out->key, file->options->key) - (char *)out);
}

tl_lru tl_index_cache(void)
{
    return (tl_lru){.budget = TL_BUDGET_INDEX_CACHE, .release = tl_index_release};
}

void *tl_index_cache_get(const tl_shard_file *file, int64_t part)
{
    if (!file->stored.object->revision) return NULL;
    cache_key key;
    const size_t length = make_key(file, part, &key);
    tl_cached_index *index = tl_lru_get(file->options->index_cache, &key, length);
    if (index && tl_validator_matches(file->stored.object, &index->validator)) return index;
    tl_index_release(index);
    return NULL;
}

void tl_index_cache_put(const tl_shard_file *file, int64_t part, tl_cached_index *index,
                        int64_t size)
{
    if (!file->stored.object->revision) return;
    cache_key key;
    const size_t length = make_key(file, part, &key);
    index->validator = tl_validator_of(file->stored.object);
    tl_lru_put(file->options->index_cache, &key, length, index,
               size + (int64_t)(length + sizeof *index) + ENTRY_OVERHEAD);
}

void tl_index_release(void *index)
{
    if (index && tl_unref(&((tl_cached_index *)index)->refs)) free(index);
}
