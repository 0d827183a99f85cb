/* Finds the place of a checkpoint, and the way in which its store can replace it. */
#include "job/checkpoint_stage.h"

#include "format/safetensors_model.h"
#include "open/safe.h"

static void clear_stage(void *stage)
{
    tl_table_clear(&((tl_stage *)stage)->stale, NULL);
}

tl_code tl_stage_locate(tl_arena *arena, const char *path, tl_context *context, tl_stage **out,
                        tl_error *err)
{
    const tl_json *json;
    tl_json *normal;
    tl_kvstore *given;
    tl_stage *stage = *out = tl_arena_zeroed(arena, sizeof *stage);
    if (!stage) return tl_no_memory(err);
    stage->arena = arena;
    TL_TRY(tl_arena_adopt(arena, stage, clear_stage, err));
    TL_TRY(tl_arena_check(arena, tl_spec_text(arena, path, &json, err), err));
    TL_TRY(
        tl_arena_check(arena, tl_kv_spec_normalize(arena, json, NULL, false, &normal, err), err));
    TL_TRY(tl_open_store(arena, normal, context, &given, err));
    const char *slash = strrchr(given->path, '/'), *name = slash ? slash + 1 : given->path;
    if (tl_is_model_name(name)) stage->file = name;
    TL_TRY(stage->file
               ? tl_kvstore_at(arena, given,
                               tl_arena_text(arena, given->path, (size_t)(name - given->path)),
                               &stage->target, err)
               : tl_subfolder(arena, given, *name ? "/" : "", &stage->target, err));
    const tl_kv_ops *ops = given->kv->ops;
    stage->store = stage->target;
    stage->ops = ops == &tl_file_store ? &tl_local_stage
                 : ops->begin_commit   ? &tl_commit_stage
                                       : NULL;
    return ops == &tl_file_store
               ? tl_local_side(stage, err)
               : tl_subfolder(arena, stage->target, TL_SIDE_FOLDER, &stage->side, err);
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

tl_code tl_fail_in_the_way(const tl_stage *stage, const char *key, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS,
                   "%s is no part of the old checkpoint, but the new one needs its name",
                   tl_kv_show(stage->target, key).text);
}

tl_code tl_run_steadily(tl_step step, void *arg, tl_error *err)
{
    tl_work *own = tl_work_current(), steady = {.limits = own ? own->limits : (tl_limits){0}};
    tl_work_enter(&steady);
    const tl_code rc = step(arg, err);
    tl_work_enter(own);
    return rc;
}
