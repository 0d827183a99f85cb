/* The folders in which the parts of a save meet.
 *
 * Each has a record with the staging name, an id, and the time at which its first part began. The
 * parts' receipts repeat the id, so those that outlive their folder can never be published. In
 * place there is only one, and the parts are the helpers of a claim that no process holds.
 */
#include "ops/checkpoint/checkpoint.h"
#include "platform/os.h"

const char *tl_staging_folder(const tl_output *o, const char *staging)
{
    if (tl_output_is_in_place(o)) return "";
    return tl_arena_printf(o->arena, TL_PARTS_PREFIX "%s/", tl_escape_name(o->arena, staging));
}

static bool is_claimed_for(const tl_output *o, const char *staging)
{
    return o->claim.id && tl_streq(tl_json_get_str(o->claim.work, "staging"), staging);
}

/* The place may have been published, and its claim deleted, since it was last looked at. */
static tl_code take_claim(tl_output *o, const char *staging, tl_error *err)
{
    tl_json *work = tl_json_object(o->arena);
    tl_json_set_str(o->arena, work, "staging", staging);
    TL_TRY(tl_output_claim(o, o->claim.id, work, err));
    const tl_code rc = tl_require_no_root(o, err);
    if (rc == TL_ALREADY_EXISTS) tl_claim_delete(o, &(tl_error){0});
    return rc;
}

static tl_code join_claim(tl_output *o, const char *staging, tl_error *err)
{
    if (!o->claim.json) {
        const tl_code rc = tl_output_end(o, take_claim(o, staging, err), err);
        if (rc && rc != TL_ABORTED) return rc;
        TL_TRY(tl_claim_read(o->arena, o, &o->claim, err));
    }
    TL_TRY(tl_require_no_root(o, err));
    if (!is_claimed_for(o, staging)) return tl_fail_other_save(err);
    if (o->claim.phase != TL_WRITING)
        return tl_fail(err, TL_ABORTED, "The parts are being finalized, or that was interrupted");
    o->shares_keys = true;
    return tl_output_join(o, o->claim.id, err);
}

tl_code tl_staging_join(tl_output *o, const char *staging, const tl_json **record, tl_error *err)
{
    tl_arena *arena = o->arena;
    const bool in_place = tl_output_is_in_place(o);
    const char *key = tl_arena_printf(arena, "%s" TL_STAGING_RECORD, tl_staging_folder(o, staging));
    tl_json *own = tl_manifest_create(arena);
    tl_json_set_str(arena, own, "staging", staging);
    tl_json_set(arena, own, "time", tl_json_double(arena, tl_os_time()));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    /* The record comes before any data, so what is listed first and has none is not a part's. */
    bool is_occupied = false;
    if (in_place) {
        TL_TRY(tl_require_no_root(o, err));
        TL_TRY(tl_is_occupied(o, &is_occupied, err));
        TL_TRY(tl_claim_read(arena, o, &o->claim, err));
        if (o->claim.json && !is_claimed_for(o, staging)) return tl_fail_other_save(err);
    }
    TL_TRY(tl_read_json(arena, o->side, key, record, NULL, err));
    if (!*record && is_occupied) return tl_fail_not_new(o->target, "", err);
    if (!*record) {
        const tl_code rc = tl_put_new(o->side, key, own, err);
        if (rc && rc != TL_ALREADY_EXISTS && rc != TL_ABORTED) return rc;
        TL_TRY(tl_read_json(arena, o->side, key, record, NULL, err));
    }
    if (!tl_streq(tl_json_get_str(*record, "staging"), staging)) return tl_fail_other_save(err);
    TL_TRY(tl_manifest_check(*record, err));
    return in_place ? join_claim(o, staging, err) : TL_OK;
}

tl_code tl_staging_seal(tl_output *o, const char *staging, tl_error *err)
{
    TL_TRY(tl_output_inspect(o, err));
    if (o->claim.json && !is_claimed_for(o, staging)) return tl_fail_other_save(err);
    if (o->is_live) return tl_output_fail_live(o, "It saves or finalizes the same parts", err);
    o->shares_keys = true;
    TL_TRY(take_claim(o, staging, err));
    return tl_output_seal(o, o->claim.work, err);
}

/* A part that goes on after its folder was discarded leaves data without a record. */
static tl_code consider(tl_output *o, const char *folder, double time, tl_error *err)
{
    const char *key = tl_arena_printf(o->arena, "%s" TL_STAGING_RECORD, folder);
    const tl_json *record = NULL;
    tl_table content = {0};
    double began = time;
    tl_code rc = tl_arena_check(o->arena, TL_OK, err);
    if (!rc) rc = tl_list_into(o->side, folder, true, &content, err);
    const bool has_content = content.count;
    tl_table_clear(&content, NULL);
    if (!rc) rc = tl_read_json(o->arena, o->side, key, &record, NULL, err);
    if (rc) return rc == TL_DATA_LOSS ? TL_OK : rc;
    tl_json_to_double(tl_json_get(record, "time"), &began);
    if (record ? began >= time : !has_content) return TL_OK;
    return tl_table_insert(&o->stale, folder, strlen(folder)) ? TL_OK : tl_no_memory(err);
}

tl_code tl_staging_find_stale(tl_output *o, double time, tl_error *err)
{
    tl_table folders = {0};
    tl_code rc = tl_list_into(o->side, TL_PARTS_PREFIX, true, &folders, err);
    for (const tl_entry *folder = folders.oldest; folder && !rc; folder = folder->newer)
        if (tl_ends_with(folder->key, "/")) rc = consider(o, folder->key, time, err);
    tl_table_clear(&folders, NULL);
    return rc;
}
