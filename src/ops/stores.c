/* Lists, reads and clears the folders of a store. */
#include "ops/stores.h"

#include "ops/registry.h"
#include "spec/spec.h"

tl_code tl_subfolder(tl_arena *arena, const tl_kvstore *store, const char *folder,
                     const tl_kvstore **out, tl_error *err)
{
    return tl_kvstore_at(arena, store, tl_arena_printf(arena, "%s%s", store->path, folder), out,
                         err);
}

const tl_json *tl_url_to_json(tl_arena *arena, const tl_kvstore *store)
{
    char *url = NULL;
    arena->failed |= store && tl_kvstore_url(store, &url, NULL) == TL_RESOURCE_EXHAUSTED;
    const tl_json *json = url ? tl_json_string(arena, url) : NULL;
    tl_free(url);
    return json;
}

static tl_code stop_at_key(void *found, const char *key, tl_error *err)
{
    *(bool *)found = !tl_starts_with(key, TL_WORK_FOLDER);
    return *(bool *)found ? TL_ABORTED : TL_OK;
}

tl_code tl_has_keys(const tl_kvstore *store, const char *prefix, bool *out, tl_error *err)
{
    *out = false;
    const tl_code rc = tl_kv_list(
        store, prefix, &(tl_lister){.found = stop_at_key, .arg = out, .shallow = false}, err);
    if (*out || rc == TL_UNIMPLEMENTED || (rc == TL_PERMISSION_DENIED && tl_kv_is_service(store)))
        return TL_OK;
    return tl_kv_wrap(store, prefix, "listing", rc, err);
}

static tl_code add_key(void *keys, const char *key, tl_error *err)
{
    return tl_table_insert(keys, key, strlen(key)) ? TL_OK : tl_no_memory(err);
}

tl_code tl_list_into(const tl_kvstore *store, const char *prefix, bool shallow, tl_table *keys,
                     tl_error *err)
{
    return tl_kv_wrap(store, prefix, "listing",
                      tl_kv_list(store, prefix,
                                 &(tl_lister){.found = add_key, .arg = keys, .shallow = shallow},
                                 err),
                      err);
}

tl_code tl_read_json(tl_arena *arena, const tl_kvstore *store, const char *key, const tl_json **out,
                     tl_generation *generation, tl_error *err)
{
    tl_object *object;
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, err);
    *out = NULL;
    if (generation) *generation = *tl_generation_in(object);
    if (object) rc = tl_object_parse_json(arena, object, out, err);
    tl_object_release(object);
    return tl_kv_wrap(store, key, "reading", rc, err);
}

static bool any_key(void *arg, const char *key)
{
    return true;
}

tl_code tl_erase_all(const tl_kvstore *store, const char *prefix, tl_error *err)
{
    return tl_kv_erase_if(store, prefix, any_key, NULL, true, err);
}

void tl_sweep_folder(const tl_kvstore *store, const char *folder)
{
    const tl_store_jobs *jobs = tl_jobs_of_store(store);
    if (jobs->sweep_folder) jobs->sweep_folder(store, folder);
}

void tl_sweep_beside_file(const tl_kvstore *file)
{
    const tl_store_jobs *jobs = tl_jobs_of_store(file);
    if (jobs->sweep_beside) jobs->sweep_beside(file);
}
