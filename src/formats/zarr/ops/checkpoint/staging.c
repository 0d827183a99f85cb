/* How a save comes to own a place that cannot be replaced, and the folders in which parts meet.
 *
 * Each folder has a record with the staging name, an id, and the time at which its first part
 * began. The parts' receipts repeat the id, so those that outlive their folder can never be
 * published. In place there is only one, and the parts are the helpers of a claim that no process
 * holds. Nothing shows whether they still live, so any later save displaces them.
 */
#include "formats/zarr/ops/checkpoint/layout.h"

#include "array/engine/chunked.h"
#include "formats/zarr/zarr.h"
#include "platform/os.h"

static tl_code fail_other_save(tl_error *err)
{
    return tl_fail(
        err, TL_ALREADY_EXISTS,
        "Another save is writing there, or a copy is unfinished; save to a new place, or delete "
        "this one once that job has stopped");
}

static tl_code require_no_root(const tl_output *o, tl_error *err)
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

/* Whether the target has keys other than those of unfinished work. */
static tl_code find_content(const tl_output *o, bool *out, tl_error *err)
{
    *out = false;
    return tl_kv_list(o->target, "",
                      &(tl_lister){.found = note_content, .arg = out, .shallow = true}, err);
}

const tl_json *tl_checkpoint_nodes(tl_arena *arena, const tl_table *folders)
{
    tl_json *nodes = tl_json_array(arena);
    const tl_json *any_array = tl_json_object(arena);
    tl_json_push(arena, nodes, tl_node_entry(arena, "", &tl_zarr3, NULL));
    for (const tl_entry *folder = folders->oldest; folder; folder = folder->newer)
        tl_json_push(
            arena, nodes,
            tl_node_entry(arena, folder->key, &tl_zarr3, folder->value ? any_array : NULL));
    return nodes;
}

/* A receipt comes before its part's data. One that is damaged names nothing. */
static tl_code add_folders_of_part(const tl_output *o, const char *key, tl_table *folders,
                                   tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *receipt;
    tl_outline *outline;
    tl_code rc = tl_read_json(&arena, o->side, key, &receipt, NULL, err);
    if (!rc) rc = tl_outline_create(&arena, tl_json_get(receipt, "tree"), NULL, &outline, err);
    for (const tl_entry *own = rc ? NULL : outline->folders.oldest; own && !rc; own = own->newer) {
        tl_entry *folder = tl_table_insert(folders, own->key, own->length);
        if (folder && own->value) folder->value = folder;
        if (!folder) rc = tl_no_memory(err);
    }
    return tl_arena_finish(&arena, rc == TL_DATA_LOSS || rc == TL_INVALID_ARGUMENT ? TL_OK : rc,
                           err);
}

/* Adds what the parts of a save may have written to `old_nodes`. */
static tl_code find_parts(tl_output *o, tl_error *err)
{
    tl_table keys = {0}, folders = {0};
    tl_code rc = tl_list_into(o->side, "", false, &keys, err);
    for (const tl_entry *key = keys.oldest; key && !rc; key = key->newer)
        if (!tl_streq(key->key, TL_STAGING_RECORD))
            rc = add_folders_of_part(o, key->key, &folders, err);
    o->old_nodes = tl_nodes_join(o->arena, o->old_nodes, tl_checkpoint_nodes(o->arena, &folders));
    tl_table_clear(&folders, NULL);
    tl_table_clear(&keys, NULL);
    return tl_arena_check(o->arena, rc, err);
}

static bool is_claimed_for(const tl_output *o, const char *staging)
{
    return o->claim.id && tl_streq(tl_json_get_str(o->claim.work, "staging"), staging);
}

static bool is_claimed_by_copy(const tl_output *o)
{
    return o->claim.work && !tl_json_get(o->claim.work, "staging");
}

/* A claim comes before any data, so what is listed first and has none is not a job's. For a part of
 * the save `staging` it is TL_ABORTED if another part may be doing the same, or has done it. */
static tl_code take_place(tl_output *o, const char *staging, tl_error *err)
{
    bool is_occupied, has_parts;
    TL_TRY(require_no_root(o, err));
    TL_TRY(find_content(o, &is_occupied, err));
    TL_TRY(tl_has_keys(o->side, "", &has_parts, err));
    o->claim = (tl_claim){0};
    TL_TRY(tl_output_inspect(o, err));
    if (staging && (is_claimed_for(o, staging) || (o->is_live && !o->claim.work)))
        return tl_output_fail_lost(o, err);
    if (o->is_live || is_claimed_by_copy(o)) return fail_other_save(err);
    /* Only a job that has stopped short of publishing leaves nothing that a reader may have seen.
     */
    const bool is_unfinished = o->claim.json || has_parts;
    tl_probe found = {0};
    if (is_occupied && is_unfinished)
        TL_TRY(tl_probe_path(o->target, tl_folder_formats, &found, err));
    if (is_occupied && (!is_unfinished || found.format)) return tl_fail_not_new(o->target, "", err);
    /* The last release had no claims, and wrote data before anything named it. */
    o->old_nodes = has_parts && !o->claim.json ? o->new_nodes : o->claim.nodes;
    if (has_parts) TL_TRY(find_parts(o, err));
    TL_TRY(tl_output_claim(o, NULL, NULL, err));
    const tl_code rc = require_no_root(o, err);
    if (rc && !o->old_nodes) tl_claim_delete(o, &(tl_error){0});
    TL_TRY(rc ? rc : tl_output_clear(o, NULL, err));
    return has_parts ? tl_erase_all(o->side, "", err) : TL_OK;
}

tl_code tl_checkpoint_claim(tl_output *o, const tl_outline *outline, tl_error *err)
{
    o->new_nodes = outline ? tl_checkpoint_nodes(o->arena, &outline->folders) : NULL;
    return take_place(o, NULL, err);
}

const char *tl_staging_folder(const tl_output *o, const char *staging)
{
    if (tl_output_is_in_place(o)) return "";
    return tl_arena_printf(o->arena, TL_PARTS_PREFIX "%s/", tl_escape_name(o->arena, staging));
}

static const tl_json *work_of(tl_arena *arena, const char *staging)
{
    tl_json *work = tl_json_object(arena);
    tl_json_set_str(arena, work, "staging", staging);
    return work;
}

/* The place may have been published, and its claim deleted, since it was last looked at. */
static tl_code take_claim(tl_output *o, const char *staging, tl_error *err)
{
    TL_TRY(tl_output_claim(o, o->claim.id, work_of(o->arena, staging), err));
    const tl_code rc = require_no_root(o, err);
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
    TL_TRY(require_no_root(o, err));
    if (!is_claimed_for(o, staging)) return fail_other_save(err);
    if (o->claim.phase != TL_WRITING)
        return tl_fail(err, TL_ABORTED, "The parts are being finalized, or that was interrupted");
    o->shares_keys = true;
    return tl_output_join(o, o->claim.id, err);
}

/* The claim passes to the new save without ever being absent, so only one of its parts can do this.
 */
static tl_code displace(tl_output *o, const char *staging, const tl_json *record, tl_error *err)
{
    TL_TRY(take_place(o, staging, err));
    TL_TRY(tl_put_new(o->side, TL_STAGING_RECORD, record, err));
    return tl_claim_write(o, TL_WRITING, NULL, work_of(o->arena, staging), err);
}

/* Ends once the place is this save's or nobody's. `own` is the record that this part would write.
 */
static tl_code make_way(tl_output *o, const char *staging, const tl_json *own, bool *is_occupied,
                        tl_error *err)
{
    for (const tl_json *record = NULL;;) {
        TL_TRY(require_no_root(o, err));
        TL_TRY(find_content(o, is_occupied, err));
        TL_TRY(tl_claim_read(o->arena, o, &o->claim, err));
        if (!o->claim.json)
            TL_TRY(tl_read_json(o->arena, o->side, TL_STAGING_RECORD, &record, NULL, err));
        if (o->claim.json ? is_claimed_for(o, staging)
                          : !record || tl_streq(tl_json_get_str(record, "staging"), staging))
            return TL_OK;
        const tl_code rc = tl_output_end(o, displace(o, staging, own, err), err);
        TL_TRY(rc == TL_ABORTED ? tl_work_sleep(0.1, err) : rc);
    }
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
    if (in_place) TL_TRY(make_way(o, staging, own, &is_occupied, err));
    TL_TRY(tl_read_json(arena, o->side, key, record, NULL, err));
    if (!*record && is_occupied) return tl_fail_not_new(o->target, "", err);
    if (!*record) {
        const tl_code rc = tl_put_new(o->side, key, own, err);
        if (rc && rc != TL_ALREADY_EXISTS && rc != TL_ABORTED) return rc;
        TL_TRY(tl_read_json(arena, o->side, key, record, NULL, err));
    }
    if (!tl_streq(tl_json_get_str(*record, "staging"), staging)) return fail_other_save(err);
    TL_TRY(tl_manifest_check(*record, err));
    return in_place ? join_claim(o, staging, err) : TL_OK;
}

tl_code tl_staging_seal(tl_output *o, const char *staging, tl_error *err)
{
    TL_TRY(tl_output_inspect(o, err));
    if (o->claim.json && !is_claimed_for(o, staging)) return fail_other_save(err);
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
