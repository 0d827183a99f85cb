/* Deletes a checkpoint, or what unfinished saves have left of one. */
#include "formats/zarr/ops/checkpoint/layout.h"

static bool is_content(void *arg, const char *key)
{
    return !tl_starts_with(key, TL_WORK_FOLDER);
}

/* The claim names the nodes before the root goes, so what a kill leaves is a dead job's. */
static tl_code remove_in_place(tl_output *o, tl_error *err)
{
    o->new_nodes = tl_checkpoint_nodes(o->arena, &((const tl_outline *)o->old)->folders);
    TL_TRY(tl_output_claim(o, NULL, NULL, err));
    o->old_nodes = o->new_nodes;
    o->new_nodes = NULL;
    TL_TRY(tl_output_clear(o, NULL, err));
    TL_TRY(tl_kv_erase_if(o->target, "", is_content, NULL, true, err));
    return tl_claim_delete(o, err);
}

tl_code tl_zarr_remove(tl_output *o, tl_error *err)
{
    /* A folder that cannot be renamed is emptied, although it could not be replaced. */
    tl_code rc = tl_output_adapt(o, err);
    if (rc == TL_ALREADY_EXISTS) rc = tl_output_turn_in_place(o, err);
    if (!rc && !tl_output_is_in_place(o)) rc = tl_output_begin(o, err);
    if (!rc) rc = tl_zarr_inspect(o, err);
    if (rc || !o->old) return rc == TL_ALREADY_EXISTS ? TL_OK : rc;
    return tl_output_is_in_place(o) ? remove_in_place(o, err) : o->ops->remove(o, err);
}

/* What is no save's, or a live one's, cannot be claimed. */
static tl_code discard_in_place(tl_output *o, double time, tl_error *err)
{
    const tl_json *record;
    double began = 0;
    tl_code rc = tl_read_json(o->arena, o->side, TL_STAGING_RECORD, &record, NULL, err);
    if (rc && rc != TL_DATA_LOSS) return rc;
    if (!rc && tl_json_to_double(tl_json_get(record, "time"), &began) && began >= time)
        return TL_OK;
    rc = tl_checkpoint_claim(o, NULL, err);
    return rc == TL_ALREADY_EXISTS ? TL_OK : rc ? rc : tl_claim_delete(o, err);
}

tl_code tl_zarr_discard(tl_output *o, double time, tl_error *err)
{
    TL_TRY(tl_output_adapt(o, err));
    if (tl_output_is_in_place(o)) return discard_in_place(o, time, err);
    TL_TRY(tl_staging_find_stale(o, time, err));
    if (o->ops->swaps) return o->stale.count ? tl_output_begin(o, err) : TL_OK;
    for (const tl_entry *folder = o->stale.oldest; folder; folder = folder->newer)
        TL_TRY(tl_erase_all(o->side, folder->key, err));
    return TL_OK;
}
