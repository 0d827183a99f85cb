/* Remembers the remote objects whose index is cached, so that a later read can ask for its chunks
 * at once. The reply then shows whether the object is still the same. */
#include <stdlib.h>

#include "array/engine/chunked.h"

/* What an object was when it was last seen. The index cache holds and frees these. */
typedef struct memory {
    tl_refs refs;
    tl_generation generation;
    int64_t size, revision;
} memory;

typedef struct cache_key {
    char text[TL_MAX_CHUNK_KEY + 8];
    size_t length;
} cache_key;

static cache_key key_for(const char *key)
{
    cache_key out;
    out.length = (size_t)(stpcpy(stpcpy(out.text, "object "), key) - out.text);
    return out;
}

void tl_chunked_remember(tl_chunked *driver, const char *key, const tl_object *object)
{
    const cache_key name = key_for(key);
    memory *m = object && object->revision ? malloc(sizeof *m) : NULL;
    if (m)
        *m = (memory){.refs = 1,
                      .generation = object->generation,
                      .size = object->size,
                      .revision = object->revision};
    tl_lru_put(&driver->index_cache, name.text, name.length, m, (int64_t)(sizeof *m + name.length));
    if (m) driver->index_cache.release(m);
}

static tl_code read_assumed(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    tl_assumed *self = (tl_assumed *)object;
    TL_TRY(self->inner->ops->read(self->inner, ranges, count, err));
    for (int i = 0; i < count; i++)
        if (ranges[i].size) self->confirmed = true;
    return TL_OK;
}

tl_code tl_chunked_assume(tl_chunked *driver, const char *key, tl_assumed *out, tl_error *err)
{
    static const tl_object_ops ops = {.read = read_assumed};
    const cache_key name = key_for(key);
    memory *m = tl_lru_get(&driver->index_cache, name.text, name.length);
    out->inner = NULL;
    if (!m) return TL_OK;
    *out = (tl_assumed){.base = {.refs = 1,
                                 .ops = &ops,
                                 .size = m->size,
                                 .generation = m->generation,
                                 .revision = m->revision,
                                 .is_remote = true}};
    driver->index_cache.release(m);
    return tl_kv_assume(driver->base.kvstore, key, &out->base, &out->inner, err);
}
