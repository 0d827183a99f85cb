/* Replaces the file `repo`, which is the one step at which any change takes effect.
 *
 * Each try backs the old file up under a new name, which the log of operations then holds for good.
 * So whatever became of a request, a later state of the repository tells whether it took effect.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kv/update.h"
#include "platform/lock.h"
#include "stores/icechunk/parts.h"

#define BACKUPS "overwritten/"
#define YEAR_3000_MS INT64_C(32503680000000)

enum { STATUS_AVAILABILITY, STATUS_REASON = 2 };
enum { LAST_KNOWN_FLAG = 21, RESERVED_FLAG = 17, MOST_PAGES = 10000 };

typedef struct new_file {
    tl_icechunk_path path;
    tl_bytes bytes;
} new_file;

typedef struct updating {
    tl_icechunk *db;
    tl_icechunk_proposer propose;
    void *arg;
    bool has_landed;
    /* The files of the tries whose fate is open. All were to replace the state that had this
     * generation, and whose last operation had this time. */
    tl_builder paths;
    tl_generation replaced;
    uint64_t replaced_time;
    bool has_sent; /* One of those tries has got as far as that. */
} updating;

/* ---- What the repository allows ---- */

static tl_code check_flags(const tl_icechunk_repo *repo, uint32_t needed, tl_error *err)
{
    static const char *const names[] = {[TL_ICECHUNK_MAY_COMMIT] = "commit",
                                        [TL_ICECHUNK_MAY_MOVE_NODES] = "move_node",
                                        [TL_ICECHUNK_MAY_CREATE_TAG] = "create_tag",
                                        [TL_ICECHUNK_MAY_DELETE_TAG] = "delete_tag",
                                        [TL_ICECHUNK_MAY_CREATE_NODES] = "create_new_nodes",
                                        [TL_ICECHUNK_MAY_DELETE_NODES] = "delete_nodes",
                                        [TL_ICECHUNK_MAY_UPDATE_CHUNKS] = "update_chunks",
                                        [TL_ICECHUNK_MAY_UPDATE_ARRAYS] = "update_array_metadata",
                                        [TL_ICECHUNK_MAY_UPDATE_GROUPS] = "update_group_metadata",
                                        [TL_ICECHUNK_MAY_CREATE_BRANCH] = "create_branch",
                                        [TL_ICECHUNK_MAY_DELETE_BRANCH] = "delete_branch",
                                        [TL_ICECHUNK_MAY_MOVE_BRANCH] = "reset_branch",
                                        [TL_ICECHUNK_MAY_CONFIGURE] = "update_config"};
    tl_fb fb = repo->fb;
    for (int slot = TL_REPO_ENABLED_FLAGS; slot <= TL_REPO_DISABLED_FLAGS; slot++) {
        const tl_fb_vector flags = tl_fb_get_vector(&fb, tl_fb_root(&fb), slot, 2);
        for (size_t i = 0; i < flags.count; i++) {
            uint16_t flag;
            memcpy(&flag, fb.data + flags.at + 2 * i, 2);
            if (!flag || flag > LAST_KNOWN_FLAG || flag == RESERVED_FLAG)
                return tl_fail(err, TL_UNIMPLEMENTED, "It sets the unknown feature flag %d", flag);
            if (slot == TL_REPO_ENABLED_FLAGS) needed &= ~tl_bit(flag);
            if (needed & tl_bit(flag))
                return tl_fail(err, TL_PERMISSION_DENIED, "Its feature flag \"%s\" is disabled",
                               names[flag]);
        }
    }
    return tl_fb_check(&fb, err);
}

static tl_code check_allowed(const tl_icechunk_proposal *p, tl_error *err)
{
    tl_fb fb = p->repo->fb;
    const tl_fb_table root = tl_fb_root(&fb), status = tl_fb_get_table(&fb, root, TL_REPO_STATUS);
    const tl_fb_vector features = tl_fb_get_vector(&fb, root, TL_REPO_WRITER_FEATURES, 4);
    const char *reason = tl_fb_get_text(&fb, status, STATUS_REASON);
    tl_json *names = tl_json_array(p->arena);
    for (uint32_t i = 0; i < features.count && i < 8; i++)
        tl_json_push(p->arena, names, tl_json_string(p->arena, tl_fb_text_at(&fb, features, i)));
    if (features.count)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its writers need the features %s",
                       tl_json_show(names).text);
    if (tl_fb_get_number(&fb, status, STATUS_AVAILABILITY, 1))
        return tl_fail(err, TL_PERMISSION_DENIED, "Its status is read-only%s%s", reason ? ": " : "",
                       reason ? tl_json_show(tl_json_string(p->arena, reason)).text : "");
    tl_fb_expect(&fb, status.at);
    TL_TRY(tl_fb_check(&fb, err));
    return check_flags(p->repo, p->flags, err);
}

static tl_code refuse(const tl_icechunk *db, tl_code code, tl_error *err)
{
    if (!code) return TL_OK;
    return tl_wrap(err, code, "Cannot change the Icechunk repository in %s",
                   tl_kv_show(db->base, "").text);
}

/* ---- Files ---- */

tl_code tl_icechunk_propose_file(tl_icechunk_proposal *proposal, tl_icechunk_file_kind kind,
                                 const tl_icechunk_id *id, tl_room bytes, tl_error *err)
{
    const new_file file = {.path = tl_icechunk_path_of(kind, id),
                           .bytes = {bytes.data, bytes.size}};
    tl_lock(proposal);
    tl_builder_add(&proposal->files, &file, sizeof file);
    const bool failed = proposal->files.failed;
    tl_unlock(proposal);
    if (failed) free(bytes.data);
    return failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_icechunk_store_file(const tl_icechunk *db, const char *path, tl_bytes bytes,
                               const tl_generation *if_equal, tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_code rc = TL_ABORTED;
    for (int i = 0; rc == TL_ABORTED && i < TL_MAX_RESTARTS; i++)
        rc = tl_kv_put(db->base, path, bytes.data, (size_t)bytes.size, if_equal,
                       &(tl_generation){0}, err);
    tl_scope_switch(scope);
    return rc;
}

bool tl_icechunk_discard_file(const tl_icechunk *db, const char *path)
{
    tl_detached detached;
    tl_work_detach(&detached);
    const tl_code rc = tl_icechunk_store_file(db, path, (tl_bytes){0}, NULL, NULL);
    tl_work_reattach(&detached);
    return !rc;
}

typedef struct storing {
    const tl_icechunk *db;
    const new_file *files;
    new_file backup;
} storing;

static tl_code store_one(void *arg, int64_t index, tl_error *err)
{
    const storing *s = arg;
    const new_file *file = index ? &s->files[index - 1] : &s->backup;
    return tl_icechunk_store_file(s->db, file->path.text, file->bytes, NULL, err);
}

/* ---- A new repository ---- */

static const char *const zarr_roots[] = {"zarr.json", ".zgroup", ".zarray"};

static tl_code refuse_plain_zarr(void *arg, int64_t index, tl_error *err)
{
    const tl_kvstore *base = arg;
    bool is_plain = false, is_repository = false;
    tl_code rc = tl_kv_exists(base, zarr_roots[index], &is_plain, err);
    if (!rc && is_plain) rc = tl_kv_exists(base, TL_ICECHUNK_REPO, &is_repository, err);
    if (rc) return tl_kv_may_hide_absence(base, rc) ? TL_OK : rc;
    if (!is_plain || is_repository) return TL_OK;
    return tl_fail(err, TL_ALREADY_EXISTS,
                   "No Icechunk repository is created in %s, which holds plain Zarr. Copy that to "
                   "a new folder, such as \"NAME.icechunk\"",
                   tl_kv_show(base, "").text);
}

tl_code tl_icechunk_check_folder(const tl_icechunk *db, tl_error *err)
{
    return tl_parallel_for(TL_COUNT(zarr_roots), tl_kv_reaches_remote(db->base->kv) ? 0 : TL_ALONE,
                           refuse_plain_zarr, (void *)db->base, err);
}

static tl_code imagine_repo(tl_icechunk_proposal *p, tl_error *err)
{
    const tl_icechunk_version first = {.id = tl_icechunk_first_snapshot,
                                       .time = tl_icechunk_time_after(0),
                                       .message = "Repository initialized"};
    tl_icechunk_repo *repo = tl_arena_zeroed(p->arena, sizeof *repo);
    tl_room file;
    bool is_old;
    TL_TRY(tl_icechunk_find_label(p->db, NULL, TL_ICECHUNK_BRANCH, TL_ICECHUNK_MAIN,
                                  &(tl_icechunk_id){{0}}, &is_old, err));
    if (is_old)
        return refuse(p->db,
                      tl_fail(err, TL_UNIMPLEMENTED,
                              "It has version 1 of the format, which is only read. Upgrade it with "
                              "icechunk.upgrade_icechunk_repository"),
                      err);
    TL_TRY(tl_icechunk_check_folder(p->db, err));
    if (!repo) return tl_no_memory(err);
    TL_TRY(tl_icechunk_repo_encode_first(&first, &file, err));
    TL_TRY(tl_arena_adopt(p->arena, file.data, free, err));
    p->repo = repo;
    p->is_new = true;
    repo->validator.generation = tl_no_value;
    return tl_icechunk_repo_parse(p->arena, (tl_bytes){file.data, file.size}, repo, err);
}

/* Every repository has these two under the same names, so any creator's will do. */
static tl_code store_first_file(void *proposal, int64_t is_log, tl_error *err)
{
    const tl_icechunk_proposal *p = proposal;
    const tl_icechunk_path path = tl_icechunk_path_of(
        is_log ? TL_ICECHUNK_LOG_FILE : TL_ICECHUNK_SNAPSHOT_FILE, &tl_icechunk_first_snapshot);
    tl_room file;
    TL_TRY(is_log ? tl_icechunk_log_encode_first(&file, err)
                  : tl_icechunk_snapshot_encode(&p->repo->commits->version, NULL, 0, &file, err));
    const tl_code rc = tl_icechunk_store_file(p->db, path.text, (tl_bytes){file.data, file.size},
                                              &tl_no_value, err);
    free(file.data);
    return rc;
}

/* ---- The fate of earlier tries ---- */

static bool is_ours(const updating *u, const char *backup)
{
    for (size_t at = 0; backup && at < u->paths.length; at += sizeof(tl_icechunk_path))
        if (tl_starts_with(u->paths.data + at, BACKUPS) &&
            tl_streq(u->paths.data + at + strlen(BACKUPS), backup))
            return true;
    return false;
}

/* Sets `earlier` to the backup in which to go on, or to nothing. */
static tl_code search_page(updating *u, tl_fb fb, tl_icechunk_path *earlier, tl_error *err)
{
    const tl_fb_table root = tl_fb_root(&fb);
    const tl_fb_vector tables = tl_fb_get_vector(&fb, root, TL_REPO_UPDATES, 4);
    const char *next = tl_fb_get_text(&fb, root, TL_REPO_EARLIER_UPDATES);
    bool has_passed = false;
    u->has_landed = is_ours(u, next);
    for (uint32_t i = 0; i < tables.count && !has_passed && !u->has_landed; i++) {
        const tl_fb_table table = tl_fb_table_at(&fb, tables, i);
        u->has_landed = is_ours(u, tl_fb_get_text(&fb, table, TL_OPERATION_BACKUP));
        has_passed = tl_fb_get_number(&fb, table, TL_OPERATION_TIME, 8) <= u->replaced_time;
    }
    *earlier = (tl_icechunk_path){{0}};
    if (next && !has_passed && !u->has_landed && tl_fb_expect(&fb, !strchr(next, '/')))
        snprintf(earlier->text, sizeof earlier->text, BACKUPS "%s", next);
    return tl_fb_check(&fb, err);
}

static tl_code search_log(updating *u, const tl_icechunk_repo *repo, tl_error *err)
{
    tl_icechunk_path earlier;
    TL_TRY(search_page(u, repo->fb, &earlier, err));
    for (int pages = 0; *earlier.text; pages++) {
        const tl_icechunk_path path = earlier;
        tl_arena arena = {0};
        tl_fb fb;
        tl_code rc =
            pages < MOST_PAGES
                ? tl_icechunk_read_file(u->db, &arena, TL_ICECHUNK_REPO_FILE, path.text, &fb, err)
                : tl_icechunk_damaged(err, "The log has no end");
        if (!rc) rc = search_page(u, fb, &earlier, err);
        TL_TRY(
            tl_kv_wrap(u->db->base, path.text, "reading", tl_arena_finish(&arena, rc, err), err));
    }
    return TL_OK;
}

static void discard_tries(updating *u, size_t kept)
{
    for (size_t at = 0; at + kept < u->paths.length; at += sizeof(tl_icechunk_path))
        if (!tl_icechunk_discard_file(u->db, u->paths.data + at)) break;
    u->paths.length = 0;
    u->has_sent = false;
}

/* While the state is the one that a try was to replace, its request may yet arrive. */
static tl_code settle_tries(updating *u, const tl_icechunk_repo *repo, tl_error *err)
{
    if (!u->has_sent || !repo || tl_generation_equal(&repo->validator.generation, &u->replaced))
        return TL_OK;
    TL_TRY(search_log(u, repo, err));
    if (!u->has_landed) discard_tries(u, 0);
    return TL_OK;
}

/* ---- One try ---- */

static tl_code note_try(updating *u, const tl_icechunk_proposal *p, const storing *s, tl_error *err)
{
    tl_fb fb = p->repo->fb;
    const tl_fb_vector log = tl_fb_get_vector(&fb, tl_fb_root(&fb), TL_REPO_UPDATES, 4);
    if (!log.count) return refuse(u->db, tl_icechunk_damaged(err, "Its log is empty"), err);
    u->replaced = p->repo->validator.generation;
    u->replaced_time = tl_fb_get_number(&fb, tl_fb_table_at(&fb, log, 0), TL_OPERATION_TIME, 8);
    tl_builder_add(&u->paths, &s->backup.path, sizeof s->backup.path);
    for (size_t i = 0; i < p->files.length / sizeof *s->files; i++)
        tl_builder_add(&u->paths, &s->files[i].path, sizeof s->files->path);
    return u->paths.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code send_repo(updating *u, tl_update *update, tl_room file, tl_error *err)
{
    tl_writer *writer;
    TL_TRY(tl_update_writer(update, &writer, err));
    TL_TRY(writer->ops->append(writer, file.data, file.size, err));
    TL_TRY(tl_work_check(err));
    u->has_sent = true;
    const tl_code rc = tl_update_commit(update, false, &u->replaced, err);
    if (rc == TL_ABORTED) tl_update_lost(update, NULL);
    return rc == TL_ABORTED ? TL_OK : rc;
}

static tl_code publish(updating *u, tl_update *update, tl_icechunk_proposal *p, tl_error *err)
{
    storing s = {.db = u->db, .files = (void *)p->files.data, .backup = {.bytes = p->repo->file}};
    const tl_icechunk_id random = tl_icechunk_new_id();
    const size_t earlier = u->paths.length, count = p->files.length / sizeof *s.files;
    tl_room file;
    snprintf(s.backup.path.text, sizeof s.backup.path.text, BACKUPS "repo.%014" PRId64 ".%s",
             YEAR_3000_MS - (int64_t)(1e3 * tl_os_time()), tl_icechunk_id_show(&random).text);
    TL_TRY(refuse(u->db, check_allowed(p, err), err));
    TL_TRY(refuse(u->db,
                  tl_icechunk_repo_encode_next(p->repo, &p->operation,
                                               s.backup.path.text + strlen(BACKUPS), &file, err),
                  err));
    TL_TRY(tl_arena_adopt(p->arena, file.data, free, err));
    TL_TRY(note_try(u, p, &s, err));
    if (p->is_new) TL_TRY(tl_parallel_for(2, 0, store_first_file, p, err));
    TL_TRY(tl_parallel_for((int64_t)count + 1, 0, store_one, &s, err));
    TL_TRY(
        tl_kv_wrap(u->db->base, TL_ICECHUNK_REPO, "writing", send_repo(u, update, file, err), err));
    u->has_landed = update->result.length;
    /* A store also reports success if a copy of this request was first, but not for another's. */
    if (u->has_landed) discard_tries(u, u->paths.length - earlier);
    return TL_OK;
}

static tl_code try_update(void *arg, tl_update *update, tl_error *err)
{
    updating *u = arg;
    tl_icechunk_proposal p = {.db = u->db, .arena = &update->arena};
    TL_TRY(tl_icechunk_repo_load(u->db, p.arena, &p.repo, err));
    TL_TRY(settle_tries(u, p.repo, err));
    if (u->has_landed) return TL_OK;
    if (!p.repo) TL_TRY(imagine_repo(&p, err));
    tl_code rc = tl_arena_check(p.arena, u->propose(u->arg, &p, err), err);
    if (!rc && p.operation.kind) rc = publish(u, update, &p, err);
    const new_file *files = (void *)p.files.data;
    for (size_t i = 0; i < p.files.length / sizeof *files; i++) free((void *)files[i].bytes.data);
    free(p.files.data);
    return rc;
}

/* After a failure, finds out whether the change has taken effect all the same. */
static tl_code conclude(updating *u, tl_code code, tl_error *err)
{
    const bool is_remote = tl_kv_reaches_remote(u->db->base->kv);
    tl_code rc = TL_OK;
    if (u->has_sent && !u->has_landed) {
        tl_arena arena = {0};
        const tl_icechunk_repo *repo;
        tl_detached detached;
        tl_work_detach(&detached);
        rc = tl_icechunk_repo_load(u->db, &arena, &repo, NULL);
        if (!rc) rc = settle_tries(u, repo, NULL);
        tl_work_reattach(&detached);
        tl_arena_free(&arena);
    }
    /* Callers would take that code as leave to apply their changes again. */
    if (code == TL_ABORTED) code = TL_UNAVAILABLE;
    if (u->has_landed)
        return is_remote
                   ? TL_OK
                   : tl_wrap(err, code, "The commit has taken effect, but may not survive a crash");
    if (rc || (u->has_sent && is_remote))
        return tl_wrap(err, code, "It is unknown whether the commit has taken effect");
    discard_tries(u, 0);
    if (err) err->code = code;
    return code;
}

tl_code tl_icechunk_update(tl_icechunk *db, tl_icechunk_proposer propose, void *arg,
                           bool *may_be_visible, tl_error *err)
{
    updating u = {.db = db, .propose = propose, .arg = arg};
    tl_update update = {.store = db->base, .key = TL_ICECHUNK_REPO, .needs_conditions = true};
    *may_be_visible = false;
    tl_versioned_unpin(&db->versioned);
    TL_TRY(tl_latch_take(&db->committing, err));
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_code rc = tl_kv_update(&update, try_update, &u, err);
    if (rc) rc = conclude(&u, rc, err);
    tl_scope_switch(scope);
    tl_latch_give(&db->committing);
    *may_be_visible = u.has_landed || u.has_sent;
    free(u.paths.data);
    return rc;
}
