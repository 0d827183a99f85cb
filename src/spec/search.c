/* Moves a search from place to place. */
#include "spec/search.h"

#include <strings.h>

static const tl_json *spec_at(tl_search *s, const char *path)
{
    tl_json *spec = tl_json_edit(s->arena, s->spec);
    tl_json_set_str(s->arena, spec, "path", *path ? path : NULL);
    return spec;
}

static void release_store(void *store)
{
    tl_kvstore_release(store);
}

tl_code tl_search_move(tl_search *s, const char *path, tl_error *err)
{
    s->spec = spec_at(s, path);
    s->is_file = false;
    TL_TRY(tl_kvstore_with_path(s->store, path, &s->store, err));
    return tl_arena_check(s->arena, tl_arena_adopt(s->arena, s->store, release_store, err), err);
}

tl_code tl_search_move_to_folder(tl_search *s, tl_error *err)
{
    const char *path = s->store->path;
    return tl_could_be_file(path) ? tl_search_move(s, tl_arena_printf(s->arena, "%s/", path), err)
                                  : TL_OK;
}

tl_code tl_search_enter(tl_search *s, const tl_kv_ops *adapter, const char *path, tl_error *err)
{
    tl_json *spec = tl_json_object(s->arena);
    tl_json_set_str(s->arena, spec, "driver", adapter->name);
    tl_json_set(s->arena, spec, "base", s->spec);
    s->spec = spec;
    s->spec = spec_at(s, path);
    s->is_file = false;
    s->unchosen = !*path && adapter->recognizes;
    return tl_open_store(s->arena, s->spec, s->context, &s->store, err);
}

bool tl_is_named_after(const tl_kv_ops *adapter, const char *path, size_t end)
{
    const size_t length = strlen(adapter->name);
    return end > length && path[end - length - 1] == '.' &&
           strncasecmp(path + end - length, adapter->name, length) == 0;
}
