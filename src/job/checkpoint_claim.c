/* Claims: marks that say which save is filling a place, and since when.
 *
 * A store that cannot replace has one, for the target itself. Others have one for each save in
 * parts. The parts record its id, so those that outlive their folder can never be published.
 */
#include "base/os.h"
#include "job/checkpoint.h"

#define PARTS_PREFIX "parts-"

const char *tl_staging_folder(const tl_stage *stage, const char *staging)
{
    if (!stage->ops) return "";
    return tl_arena_printf(stage->arena, PARTS_PREFIX "%s/", tl_escape_name(stage->arena, staging));
}

static tl_code note_content(void *found, const char *key, tl_error *err)
{
    *(bool *)found |= !tl_streq(key, TL_SIDE_FOLDER);
    return TL_OK;
}

static tl_code require_no_root(const tl_stage *stage, tl_error *err)
{
    bool exists = false;
    if (!stage->ops) TL_TRY(tl_kv_exists(stage->target, TL_ZARR_ROOT, &exists, err));
    return exists ? tl_fail_not_new(stage->target, TL_ZARR_ROOT, err) : TL_OK;
}

tl_code tl_claim_take(tl_stage *stage, const char *staging, const tl_json **claim, tl_error *err)
{
    tl_arena *arena = stage->arena;
    const char *key = tl_arena_printf(arena, "%s" TL_CLAIM, tl_staging_folder(stage, staging));
    tl_json *own = tl_manifest_create(arena);
    tl_json_set_str(arena, own, "staging", staging);
    tl_json_set(arena, own, "time", tl_json_double(arena, tl_os_time()));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    /* A claim comes before any data, so what is listed first and has none is not a save's. */
    bool occupied = false;
    TL_TRY(require_no_root(stage, err));
    if (!stage->ops)
        TL_TRY(tl_kv_list(stage->target, "", &(tl_lister){note_content, &occupied, true}, err));
    TL_TRY(tl_read_json(arena, stage->side, key, claim, NULL, err));
    if (!*claim && occupied) return tl_fail_not_new(stage->target, "", err);
    if (!*claim) {
        const tl_code rc = tl_put_new(stage->side, key, own, err);
        if (rc && rc != TL_ALREADY_EXISTS && rc != TL_ABORTED) return rc;
        TL_TRY(tl_read_json(arena, stage->side, key, claim, NULL, err));
    }
    TL_TRY(require_no_root(stage, err));
    if (!tl_json_equal(tl_json_get(*claim, "id"), tl_json_get(own, "id")) &&
        !tl_streq(tl_json_get_str(*claim, "staging"), staging))
        return tl_fail(err, TL_ALREADY_EXISTS,
                       "Another save is writing there, or was interrupted; save to a new place, or "
                       "delete this one once that save has stopped");
    return tl_manifest_check(*claim, err);
}

/* A part that goes on after its folder was discarded leaves data without a claim. */
static tl_code consider(tl_stage *stage, const char *folder, double time, tl_error *err)
{
    const char *key = tl_arena_printf(stage->arena, "%s" TL_CLAIM, folder);
    const tl_json *claim = NULL;
    tl_table content = {0};
    double began = time;
    tl_code rc = tl_arena_check(stage->arena, TL_OK, err);
    if (!rc) rc = tl_list_into(stage->side, folder, true, &content, err);
    const bool has_content = content.count;
    tl_table_clear(&content, NULL);
    if (!rc) rc = tl_read_json(stage->arena, stage->side, key, &claim, NULL, err);
    if (rc) return rc == TL_DATA_LOSS ? TL_OK : rc;
    tl_json_to_double(tl_json_get(claim, "time"), &began);
    if (claim ? began >= time : !has_content) return TL_OK;
    return tl_table_insert(&stage->stale, folder, strlen(folder)) ? TL_OK : tl_no_memory(err);
}

tl_code tl_claim_find_stale(tl_stage *stage, double time, tl_error *err)
{
    tl_table folders = {0};
    tl_code rc = tl_list_into(stage->side, PARTS_PREFIX, true, &folders, err);
    for (const tl_entry *folder = folders.oldest; folder && !rc; folder = folder->newer)
        if (tl_ends_with(folder->key, "/")) rc = consider(stage, folder->key, time, err);
    tl_table_clear(&folders, NULL);
    return rc;
}
