/* Replaces the manifest of an OCDBT database, which is the one step at which a commit takes effect.
 */
#include <stdlib.h>

#include "kv/update.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "stores/ocdbt/parts.h"

/* One try. */
typedef struct attempt {
    tl_ocdbt_proposal proposal;
    tl_ocdbt_manifest *old;
    tl_object *held;
    tl_ocdbt_name name;
    tl_writer *writer;
    tl_flush flush;
    bool is_preparing; /* The attempt begins a database with numbered manifests, and changes no key.
                        */
    bool done, may_be_visible;
} attempt;

tl_code tl_ocdbt_proposal_use(tl_ocdbt_proposal *proposal, tl_ocdbt_file *file, tl_error *err)
{
    tl_lock(proposal);
    tl_entry *entry = tl_table_insert(&proposal->files, &file, sizeof(void *));
    const bool is_new = entry && !entry->value;
    if (is_new) entry->value = file;
    tl_unlock(proposal);
    if (is_new) tl_ocdbt_file_retain(file);
    return entry ? TL_OK : tl_no_memory(err);
}

tl_code tl_ocdbt_proposal_store(tl_ocdbt_proposal *proposal, tl_ocdbt_content content,
                                const tl_builder *record, tl_ocdbt_location *location,
                                tl_error *err)
{
    tl_ocdbt_file *file;
    TL_TRY(tl_ocdbt_file_append(proposal->db, content,
                                (tl_bytes){record->data, (int64_t)record->length}, &file, location,
                                err));
    const tl_code rc = tl_ocdbt_proposal_use(proposal, file, err);
    tl_ocdbt_file_release(file);
    return rc;
}

static tl_code seal_one(void *files, int64_t index, tl_error *err)
{
    return tl_ocdbt_file_seal(((tl_ocdbt_file **)files)[index], err);
}

static tl_code seal_files(tl_ocdbt_proposal *proposal, tl_error *err)
{
    tl_ocdbt_file **files = tl_arena_array(&proposal->arena, proposal->files.count, sizeof(void *));
    int64_t count = 0;
    if (!files) return tl_no_memory(err);
    for (const tl_entry *entry = proposal->files.oldest; entry; entry = entry->newer)
        files[count++] = entry->value;
    return tl_parallel_for(count, 0, seal_one, files, err);
}

static tl_code begin_manifest(attempt *a, bool exclusive, tl_error *err)
{
    const tl_kvstore *store = a->proposal.db->manifests;
    const tl_write_options options = {.flush = &a->flush, .exclusive = exclusive};
    const tl_code rc = tl_kv_begin_write(store, a->name.text, options, &a->writer, err);
    return tl_kv_wrap(store, a->name.text, "writing", rc, err);
}

static tl_code check_creatable(const tl_ocdbt *db, tl_error *err)
{
    if (!tl_json_is_false(tl_json_get(db->manifests->kv->spec, "use_conditional_write")) ||
        tl_json_get(tl_json_get(db->kv.spec, "config"), "manifest_kind"))
        return TL_OK;
    return tl_invalid(err,
                      "Cannot create an OCDBT database in %s: without conditional writes, two "
                      "writers would lose each other's commits. If there will be only one, set "
                      "\"manifest_kind\" in \"config\"",
                      tl_kv_show(db->manifests, "").text);
}

/* As in TensorStore, a database starts with an empty version unless its config is assumed. A
 * numbered manifest may add only one version, or it could pass another writer's. */
static tl_code make_proposal(attempt *a, tl_ocdbt_proposer change, void *arg, tl_error *err)
{
    tl_ocdbt_proposal *proposal = &a->proposal;
    proposal->config = a->old ? a->old->config : proposal->db->if_new;
    if (a->old) proposal->history = a->old->history;
    const bool numbered = proposal->config.numbered,
               starts_empty = !proposal->history.version_count && !proposal->db->assumes_config;
    if (starts_empty) TL_TRY(tl_ocdbt_add_version(proposal, (tl_ocdbt_version){0}, err));
    proposal->changed = a->is_preparing = numbered && (!a->old || starts_empty);
    if (!a->is_preparing) TL_TRY(change(arg, proposal, err));
    if (!proposal->changed) return TL_OK;
    if (!a->old) return check_creatable(proposal->db, err);
    const tl_ocdbt_version newest = *tl_ocdbt_newest(&proposal->history);
    if (numbered && newest.number == tl_ocdbt_newest(&a->old->history)->number)
        return tl_ocdbt_add_version(proposal, newest, err);
    return TL_OK;
}

static bool is_same_version(const tl_ocdbt_version *a, const tl_ocdbt_version *b)
{
    return a->time == b->time && a->location.offset == b->location.offset &&
           (a->location.path ? tl_streq(a->location.path, b->location.path) : !b->location.path);
}

/* Looks for our version in what is stored now. `*is_open` means that its number is still free. */
static tl_code look_for_version(attempt *a, bool *is_open, tl_error *err)
{
    tl_ocdbt_proposal *proposal = &a->proposal;
    const tl_ocdbt_version *ours = tl_ocdbt_newest(&proposal->history);
    tl_ocdbt_manifest *now;
    tl_ocdbt_version found;
    TL_TRY(tl_ocdbt_manifest_load(proposal->db, &now, NULL, err));
    *is_open = !now || tl_ocdbt_newest(&now->history)->number < ours->number;
    const tl_code rc =
        tl_ocdbt_find_version(proposal->db, now, (tl_ocdbt_limit){ours->number, UINT64_MAX},
                              &proposal->arena, &found, err);
    tl_ocdbt_manifest_release(now);
    if (rc || *is_open) return rc;
    if (found.number != ours->number)
        return tl_fail(err, TL_UNAVAILABLE, "Its version has been dropped since");
    a->done = a->may_be_visible = is_same_version(ours, &found);
    return TL_OK;
}

/* The write of the manifest was refused or ended with `code`, and may or may not have taken effect.
 * The proposal's files go only if another version has its number, or none ever can be ours.
 * TL_ABORTED never gets out, since callers would take it as leave to apply their changes again. */
static tl_code find_out(attempt *a, tl_code code, tl_error *err)
{
    const bool far = tl_kv_reaches_remote(&a->proposal.db->kv), failed = code && code != TL_ABORTED;
    const bool adds_version = !a->old || tl_ocdbt_newest(&a->old->history)->number <
                                             tl_ocdbt_newest(&a->proposal.history)->number;
    if (a->is_preparing || !adds_version) return failed ? code : TL_OK; /* Safe to repeat. */
    tl_detached detached;
    bool is_open;
    tl_error second;
    tl_work_detach(&detached);
    const tl_code rc = look_for_version(a, &is_open, &second);
    tl_work_reattach(&detached);
    if (rc && !failed) {
        if (err) *err = second;
        code = rc == TL_ABORTED ? TL_UNAVAILABLE : rc;
    }
    if (rc || (is_open && failed && far))
        return tl_wrap(err, code, "It is unknown whether the commit has taken effect");
    if (a->done && failed && !far)
        return tl_wrap(err, code, "The commit has taken effect, but may not survive a crash");
    a->may_be_visible = a->done;
    return is_open && failed ? code : TL_OK;
}

static tl_code fill_manifest(attempt *a, bool in_numbered_file, tl_error *err)
{
    tl_ocdbt_config config = a->proposal.config;
    tl_builder record = {0};
    config.numbered &= !in_numbered_file;
    if (in_numbered_file) {
        if (a->writer) a->writer->ops->destroy(a->writer);
        a->writer = NULL;
        a->name = tl_ocdbt_numbered_name(tl_ocdbt_newest(&a->proposal.history)->number);
    }
    tl_code rc = a->writer ? TL_OK : begin_manifest(a, false, err);
    if (!a->writer) return rc;
    rc = tl_ocdbt_encode_manifest(&config, &a->proposal.history, &record, err);
    if (!rc) rc = a->writer->ops->append(a->writer, record.data, (int64_t)record.length, err);
    free(record.data);
    return tl_kv_wrap(a->proposal.db->manifests, a->name.text, "writing", rc, err);
}

static tl_code write_manifest(attempt *a, tl_error *err)
{
    tl_ocdbt *db = a->proposal.db;
    const bool in_numbered_file = a->old && a->proposal.config.numbered;
    tl_generation result = {0};
    uint64_t highest;
    TL_TRY(fill_manifest(a, in_numbered_file, err));
    TL_TRY(tl_work_check(err));
    tl_code rc = a->writer->ops->commit(
        a->writer, false, a->old && !in_numbered_file ? &a->old->generation : &tl_no_value, &result,
        err);
    a->writer->ops->destroy(a->writer);
    a->writer = NULL;
    const bool was_refused = !rc && !result.length;
    if (was_refused && !tl_kv_reaches_remote(&db->kv)) return TL_OK;
    a->may_be_visible = true;
    /* A store cannot see that our write landed if TensorStore has replaced it. The versions can. */
    if (was_refused) return find_out(a, TL_OK, err);
    rc = tl_kv_wrap(db->manifests, a->name.text, "writing",
                    tl_kv_flush(db->manifests, &a->flush, rc, err), err);
    /* A numbered name is free again once it is long past, so only the highest proves a success. */
    a->done =
        !rc && (!in_numbered_file || (!tl_ocdbt_list_manifests(db, true, &highest, NULL) &&
                                      highest == tl_ocdbt_newest(&a->proposal.history)->number));
    return a->done ? TL_OK : find_out(a, rc, err);
}

static void release_file(void *file)
{
    tl_ocdbt_file_release(file);
}

static void end_attempt(attempt *a)
{
    if (a->writer) a->writer->ops->destroy(a->writer);
    tl_kv_flush(a->proposal.db->manifests, &a->flush, TL_CANCELLED, NULL);
    for (const tl_entry *entry = a->proposal.files.oldest; entry; entry = entry->newer)
        if (a->may_be_visible) tl_ocdbt_file_keep(entry->value);
    tl_table_clear(&a->proposal.files, release_file);
    if (a->done) tl_ocdbt_forget_replaced(&a->proposal);
    tl_table_clear(&a->proposal.replaced, NULL);
    tl_arena_free(&a->proposal.arena);
    tl_object_release(a->held);
    tl_ocdbt_manifest_release(a->old);
}

typedef struct publishing {
    tl_ocdbt *db;
    tl_ocdbt_proposer change;
    void *arg;
    uint64_t unreadable; /* The version in which a file was last found missing. */
} publishing;

/* What an attempt took to be stored. With numbered manifests only the version's number changes. */
static tl_generation expected_by(const attempt *a, uint64_t version)
{
    if (!a->old) return tl_no_value;
    return a->old->config.numbered ? tl_generation_of(&version, 1) : a->old->generation;
}

/* Which key is written shows only when the manifest is read, so the attempt takes the lock itself.
 */
static tl_code try_publish(void *arg, tl_update *update, tl_error *err)
{
    publishing *p = arg;
    attempt a = {.proposal = {.db = p->db}, .name = {TL_OCDBT_MANIFEST}};
    tl_code rc = tl_work_check(err);
    if (!rc && update->losses) rc = begin_manifest(&a, true, err);
    if (!rc) rc = tl_ocdbt_manifest_load(p->db, &a.old, &a.held, err);
    if (!rc) rc = make_proposal(&a, p->change, p->arg, err);
    /* Files may be missing because gc has dropped the version since. */
    const uint64_t start = a.old ? tl_ocdbt_newest(&a.old->history)->number : p->unreadable;
    const bool may_be_stale = rc == TL_DATA_LOSS && start != p->unreadable;
    if (!rc && a.proposal.changed) rc = seal_files(&a.proposal, err);
    if (!rc && a.proposal.changed) rc = write_manifest(&a, err);
    const tl_generation expected = expected_by(&a, start);
    if (may_be_stale || (!rc && a.proposal.changed && !a.done)) tl_update_lost(update, &expected);
    if (!rc && a.done && !a.is_preparing && !a.old)
        tl_ocdbt_accept_config(p->db, &a.proposal.config, NULL);
    if (may_be_stale) p->unreadable = start;
    update->again = a.is_preparing;
    end_attempt(&a);
    return may_be_stale ? TL_OK : rc;
}

tl_code tl_ocdbt_publish(tl_ocdbt *db, tl_ocdbt_proposer change, void *arg, tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_update update = {.store = db->manifests,
                        .key = TL_OCDBT_MANIFEST,
                        .needs_conditions = true,
                        .writes_itself = true};
    const tl_code rc = tl_kv_update(&update, try_publish,
                                    &(publishing){.db = db, .change = change, .arg = arg}, err);
    tl_scope_switch(scope);
    return rc;
}
