/* Finds and erases the chunks that lie beyond an array's shape. */
#include "array/engine/strays.h"

#include "array/engine/attributes.h"
#include "array/engine/cache.h"

tl_code tl_strays_possible(tl_arena *arena, const tl_chunked *driver, const tl_description *now,
                           bool *out, tl_error *err)
{
    const tl_format *format = driver->format;
    const tl_json *attributes = now->stored;
    if (format->attributes_key)
        TL_TRY(tl_kv_get_json(arena, driver->base.kvstore, format->attributes_key, &attributes,
                              NULL, err));
    if (format->attributes_member) attributes = tl_json_get(attributes, format->attributes_member);
    *out = tl_json_get(attributes, TL_STRAYS_ATTRIBUTE);
    return TL_OK;
}

tl_code tl_strays_rule_out(const tl_chunked *driver, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *all;
    const tl_attribute_change change = {
        .remove = tl_json_literal(&arena, "[\"" TL_STRAYS_ATTRIBUTE "\"]")};
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc)
        rc = tl_attributes_update(&arena, driver->base.kvstore, driver->format, change, &all, err);
    return tl_arena_finish(&arena, rc, err);
}

typedef struct sweep {
    tl_arena arena;
    tl_chunked *driver;
    tl_description *description;
    tl_generation generation; /* Of its metadata. */
    tl_json *keys;
    tl_flush flush;
    atomic_bool is_outdated;
} sweep;

static tl_code note_stray(void *arg, const char *key, tl_error *err)
{
    sweep *s = arg;
    const tl_grid *grid = &s->description->grid;
    int64_t cell[TL_MAX_RANK];
    bool is_beyond = false;
    if (!s->driver->format->cell_of(s->description, key, cell)) return TL_OK;
    for (int d = 0; d < grid->rank; d++) {
        const int64_t extent = s->description->schema.domain[d].upper;
        is_beyond |= !extent || cell[d] > tl_grid_cell_of(&grid->dims[d], extent - 1);
    }
    if (is_beyond) tl_json_push(&s->arena, s->keys, tl_json_string(&s->arena, key));
    return tl_arena_check(&s->arena, TL_OK, err);
}

/* Another process may have grown the array and written there. So a value is a stray only if the
 * metadata is unchanged after it was opened, and only that value is erased. */
static tl_code erase_stray(void *arg, int64_t index, tl_error *err)
{
    sweep *s = arg;
    const tl_kvstore *store = s->driver->base.kvstore;
    const char *key = tl_json_str(tl_json_at(s->keys, (size_t)index)),
               *metadata_key = s->driver->metadata_key;
    tl_object *stray, *metadata;
    TL_TRY(tl_kv_wrap(store, key, "reading", tl_kv_open(store, key, TL_ACCESS_NOTHING, &stray, err),
                      err));
    tl_code rc =
        tl_kv_wrap(store, metadata_key, "reading",
                   tl_kv_open(store, metadata_key, TL_ACCESS_NOTHING, &metadata, err), err);
    if (!rc && !tl_kv_is_unchanged(store, metadata_key, metadata, &s->generation))
        s->is_outdated = true;
    if (!rc && stray && !s->is_outdated)
        rc = tl_kv_erase(store, key, (tl_write_options){.flush = &s->flush}, &stray->generation,
                         &(tl_generation){0}, err);
    tl_object_release(metadata);
    tl_object_release(stray);
    return rc;
}

tl_code tl_strays_erase(tl_chunked *driver, tl_error *err)
{
    const tl_kvstore *store = driver->base.kvstore;
    sweep s = {.driver = driver};
    s.keys = tl_json_array(&s.arena);
    tl_code rc = tl_chunked_reload(driver, &s.arena, &s.description, &s.generation, err);
    if (!rc)
        rc = tl_kv_list_checked(store, s.description->prefix, driver->metadata_key,
                                &(tl_lister){.found = note_stray, .arg = &s}, err);
    if (!rc) rc = tl_parallel_for((int64_t)tl_json_count(s.keys), 0, erase_stray, &s, err);
    rc = tl_kv_flush(store, &s.flush, rc, err);
    tl_cache_forget(driver);
    if (!rc && !s.is_outdated) rc = tl_strays_rule_out(driver, err);
    return tl_arena_finish(&s.arena, rc, err);
}
