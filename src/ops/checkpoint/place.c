/* Finds the place and the layout of a checkpoint. */
#include "kv/commit.h"
#include "ops/checkpoint/checkpoint.h"
#include "ops/output/destination.h"
#include "spec/containers.h"
#include "spec/safe.h"

tl_code tl_checkpoint_locate(tl_arena *arena, const char *path, tl_context *context,
                             tl_output **out, tl_error *err)
{
    const tl_json *json;
    tl_json *normal;
    tl_kvstore *given;
    const tl_kvstore *folder;
    if (!(*out = tl_arena_zeroed(arena, sizeof **out))) return tl_no_memory(err);
    TL_TRY(tl_arena_check(arena, tl_spec_text(arena, path, &json, err), err));
    TL_TRY(
        tl_arena_check(arena, tl_kv_spec_normalize(arena, json, NULL, false, &normal, err), err));
    TL_TRY(tl_open_store(arena, normal, context, &given, err));
    const char *slash = strrchr(given->path, '/'), *name = slash ? slash + 1 : given->path;
    /* The name of a format that is only read may as well be a folder's. */
    const char *file = tl_checkpoint_layout_of(tl_container_named_like(name)) ? name : NULL;
    TL_TRY(file ? tl_kvstore_at(arena, given,
                                tl_arena_text(arena, given->path, (size_t)(name - given->path)),
                                &folder, err)
                : tl_subfolder(arena, given, *name ? "/" : "", &folder, err));
    return tl_output_open_private(arena, folder, file, *out, err);
}

tl_code tl_checkpoint_bare_store(tl_arena *arena, const tl_output *place, const tl_kvstore **out,
                                 tl_error *err)
{
    if (place->file) return tl_subfolder(arena, place->target, place->file, out, err);
    const char *path = place->target->path;
    const size_t length = strlen(path);
    return tl_kvstore_at(arena, place->target, tl_arena_text(arena, path, length - (length > 1)),
                         out, err);
}

tl_code tl_checkpoint_check_name(tl_arena *arena, const tl_output *place, tl_error *err)
{
    const tl_kvstore *bare, *folder;
    const tl_json *attributes;
    tl_generation generation;
    if (place->file) return TL_OK;
    TL_TRY(tl_checkpoint_bare_store(arena, place, &bare, err));
    if (!tl_names_format_only_read(bare->path)) return TL_OK;
    TL_TRY(tl_subfolder(arena, place->target, "", &folder, err));
    TL_TRY(tl_checkpoint_layouts[0]->read_root(arena, folder, &attributes, &generation, err));
    return attributes ? TL_OK
                      : tl_fail(err, TL_UNIMPLEMENTED,
                                "It has the name of a kind of file that is only read, and a save "
                                "would make a folder. Use another name");
}

const tl_checkpoint_layout *tl_checkpoint_layout_of(const tl_format *format)
{
    const tl_checkpoint_layout *const *layout = tl_checkpoint_layouts;
    while (*layout && (*layout)->format != format) layout++;
    return *layout;
}

tl_code tl_checkpoint_check_shardable(const tl_checkpoint_layout *layout, tl_error *err)
{
    if (layout && layout->index_suffix) return TL_OK;
    for (const tl_checkpoint_layout *const *other = tl_checkpoint_layouts; *other; other++)
        if ((*other)->index_suffix)
            return tl_invalid(err, "\"max_shard_size\" needs a path that ends in \"%s\"",
                              *(*other)->format->suffixes);
    return tl_invalid(err, "This build has no format that takes \"max_shard_size\"");
}

tl_code tl_fail_taken(const tl_kvstore *store, const char *key, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s has been written by another save",
                   tl_kv_show(store, key).text);
}

tl_code tl_put_new(const tl_kvstore *store, const char *key, const tl_json *value, tl_error *err)
{
    tl_generation result;
    TL_TRY(tl_kv_put_json(store, key, value, &tl_no_value, &result, err));
    return result.length ? TL_OK : tl_fail_taken(store, key, err);
}

tl_code tl_fail_not_new(const tl_kvstore *store, const char *key, tl_error *err)
{
    return tl_fail(
        err, TL_ALREADY_EXISTS,
        "%s exists, and this store cannot replace a checkpoint atomically; save to a new "
        "place, or %s",
        tl_kv_show(store, key).text, tl_atomic_store_advice);
}
