/* Finds the place of a checkpoint, and claims one that cannot be replaced. */
#include "ops/checkpoint/place.h"

#include "array/engine/chunked.h"
#include "formats/formats.h"
#include "formats/safetensors/model.h"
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
    const char *file = tl_is_model_name(name) ? name : NULL;
    TL_TRY(file ? tl_kvstore_at(arena, given,
                                tl_arena_text(arena, given->path, (size_t)(name - given->path)),
                                &folder, err)
                : tl_subfolder(arena, given, *name ? "/" : "", &folder, err));
    return tl_output_open_private(arena, folder, file, *out, err);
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
        "place, or into an OCDBT database",
        tl_kv_show(store, key).text);
}

tl_code tl_fail_other_save(tl_error *err)
{
    return tl_fail(
        err, TL_ALREADY_EXISTS,
        "Another save is writing there, or a copy or a save in parts is unfinished; save "
        "to a new place, or delete this one once that job has stopped");
}

tl_code tl_require_no_root(const tl_output *o, tl_error *err)
{
    bool exists;
    TL_TRY(tl_kv_exists(o->target, TL_ZARR_ROOT, &exists, err));
    return exists ? tl_fail_not_new(o->target, TL_ZARR_ROOT, err) : TL_OK;
}

static tl_code note_content(void *found, const char *key, tl_error *err)
{
    *(bool *)found |= !tl_streq(key, TL_SIDE_FOLDER) && !tl_streq(key, TL_WORK_FOLDER);
    return TL_OK;
}

tl_code tl_is_occupied(const tl_output *o, bool *out, tl_error *err)
{
    *out = false;
    return tl_kv_list(o->target, "",
                      &(tl_lister){.found = note_content, .arg = out, .shallow = true}, err);
}

void tl_checkpoint_expect(tl_output *o, const tl_outline *outline)
{
    tl_json *nodes = tl_json_array(o->arena);
    const tl_json *any_array = tl_json_object(o->arena);
    tl_json_push(o->arena, nodes, tl_node_entry(o->arena, "", &tl_zarr3, NULL));
    for (const tl_entry *folder = outline->folders.oldest; folder; folder = folder->newer)
        tl_json_push(
            o->arena, nodes,
            tl_node_entry(o->arena, folder->key, &tl_zarr3, folder->value ? any_array : NULL));
    o->new_nodes = nodes;
}

/* A claim comes before any data, so what is listed first and has none is not a job's. */
tl_code tl_checkpoint_claim(tl_output *o, const tl_outline *outline, tl_error *err)
{
    bool is_occupied, has_parts;
    TL_TRY(tl_require_no_root(o, err));
    TL_TRY(tl_is_occupied(o, &is_occupied, err));
    TL_TRY(tl_has_keys(o->side, "", &has_parts, err));
    TL_TRY(tl_output_inspect(o, err));
    if (o->is_live || o->claim.work || has_parts) return tl_fail_other_save(err);
    /* Only a job that has stopped short of publishing leaves nothing that a reader may have seen.
     */
    tl_probe found = {0};
    if (is_occupied && o->claim.json)
        TL_TRY(tl_probe_path(o->target, tl_folder_formats, &found, err));
    if (is_occupied && (!o->claim.json || found.format)) return tl_fail_not_new(o->target, "", err);
    tl_checkpoint_expect(o, outline);
    o->old_nodes = o->claim.nodes;
    TL_TRY(tl_output_claim(o, NULL, NULL, err));
    const tl_code rc = tl_require_no_root(o, err);
    if (rc && !o->old_nodes) tl_claim_delete(o, &(tl_error){0});
    return rc ? rc : tl_output_clear(o, NULL, err);
}
