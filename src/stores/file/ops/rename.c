/* Publishes a stage of local files by renaming them into the target.
 *
 * The fence is an empty folder, "fence-OWNER/" in the work folder. Every path by which the owner
 * changes the target leads into the fence and out again, as in "fence-OWNER/../../c/0". A successor
 * removes that folder, and from then on the system refuses each such call, wherever the displaced
 * job was paused.
 *
 * The stage "data-ID/" first becomes "ready-ID/", out of the reach of a late helper. Then what it
 * replaces is deleted, and its content moves, whole folders at a time where the target lacks them.
 */
#include <errno.h>
#include <stdio.h>

#include "stores/file/file.h"
#include "stores/file/ops/folders.h"
#include "stores/file/ops/jobs.h"

typedef struct mover {
    tl_output *output;
    const char *fence, *work, *target, *data, *ready; /* Folders, all by way of the fence. */
    bool sync, has_deleted_root;
    const char *const *keys;
    tl_table changed; /* Folders of the target that have lost a key. */
} mover;

static tl_code join_path(const char *folder, const char *name, tl_path *out, tl_error *err)
{
    return snprintf(out->text, sizeof out->text, "%s%s", folder, name) < TL_MAX_KEY
               ? TL_OK
               : tl_fail_os(err, ENAMETOOLONG, "Cannot use \"%s\"", name);
}

static tl_code fail_at(const mover *m, const char *key, const char *doing, int cause, tl_error *err)
{
    return tl_fail_os(err, cause, "Cannot %s %s", doing, tl_kv_show(m->output->target, key).text);
}

/* A fence never comes back. So if it is there, no call so far has failed for the lack of it. */
static tl_code check_fence(const mover *m, tl_error *err)
{
    tl_os_status status;
    tl_os_revalidate_name(m->fence);
    const int cause = tl_os_stat(m->fence, &status);
    if (!cause) return TL_OK;
    return cause == ENOENT ? tl_output_fail_lost(m->output, err)
                           : fail_at(m, TL_WORK_FOLDER, "examine", cause, err);
}

static tl_code sync_folder(const mover *m, const char *folder, const char *key, tl_error *err)
{
    tl_path path;
    TL_TRY(join_path(folder, key, &path, err));
    return m->sync ? tl_file_sync_folder(path.text, err) : TL_OK;
}

static tl_code note_folders(mover *m, const char *key, tl_error *err)
{
    for (const char *end = key; end; end = strchr(end, '/'), end += end != NULL)
        if (!tl_table_insert(&m->changed, key, (size_t)(end - key))) return tl_no_memory(err);
    return TL_OK;
}

/* Removes those that are empty, and syncs the rest. A folder was noted after the one above it. */
static tl_code settle_folders(mover *m, tl_code code, bool in_stage_too, tl_error *err)
{
    for (const tl_entry *folder = m->changed.newest; folder && !code; folder = folder->older) {
        tl_path path;
        code = join_path(m->target, folder->key, &path, err);
        if (!code && in_stage_too) code = sync_folder(m, m->data, folder->key, err);
        if (!code && (!folder->length || tl_os_rmdir(path.text)))
            code = sync_folder(m, m->target, folder->key, err);
    }
    tl_table_clear(&m->changed, NULL);
    return code ? code : check_fence(m, err);
}

static tl_code delete_key(void *arg, int64_t index, tl_error *err)
{
    const mover *m = arg;
    tl_path path;
    TL_TRY(join_path(m->target, m->keys[index], &path, err));
    const int cause = tl_os_unlink(path.text);
    if (!cause) return TL_OK;
    return cause == ENOENT ? check_fence(m, err) : fail_at(m, m->keys[index], "delete", cause, err);
}

static tl_code delete_keys(void *arg, tl_node_keys batch, tl_error *err)
{
    mover *m = arg;
    TL_TRY(check_fence(m, err));
    m->keys = batch.keys;
    m->has_deleted_root |= tl_streq(*batch.keys, m->output->root);
    for (int64_t i = 0; i < batch.count; i++) TL_TRY(note_folders(m, batch.keys[i], err));
    return tl_parallel_for(batch.count, 0, delete_key, m, err);
}

static tl_code take_back_keys(void *arg, tl_node_keys batch, tl_error *err)
{
    mover *m = arg;
    for (const char *const *key = batch.keys; key < batch.keys + batch.count; key++) {
        tl_path from, to;
        TL_TRY(join_path(m->target, *key, &from, err));
        TL_TRY(join_path(m->data, *key, &to, err));
        TL_TRY(note_folders(m, *key, err));
        TL_TRY(tl_folder_prepare(to.text, strlen(m->work), err));
        const int cause = tl_os_rename(from.text, to.text);
        if (cause) return fail_at(m, *key, "move", cause, err);
    }
    return TL_OK;
}

/* No chunk leaves the target while metadata there describes it. */
static tl_code remove_nodes(mover *m, const tl_json *nodes, tl_keys_visitor remove, tl_error *err)
{
    const tl_output *o = m->output;
    const bool keeps = remove == take_back_keys;
    TL_TRY(settle_folders(m, tl_nodes_visit(o->target, nodes, true, remove, m, err), keeps, err));
    TL_TRY(tl_nodes_announce(o->target, nodes, err));
    return settle_folders(m, tl_nodes_visit(o->target, nodes, false, remove, m, err), keeps, err);
}

static tl_code count_key(void *count, const char *key, tl_error *err)
{
    ++*(int64_t *)count;
    return TL_OK;
}

static tl_code count_staged(const tl_output *o, int64_t *out, tl_error *err)
{
    *out = 0;
    const tl_code rc = tl_kv_list(o->store, "", &(tl_lister){.found = count_key, .arg = out}, err);
    return tl_kv_wrap(o->target, o->stage, "listing", rc, err);
}

/* Puts the stage together again after an interrupted publication, or from work done in place. */
static tl_code roll_back(mover *m, tl_error *err)
{
    const tl_claim *claim = &m->output->claim;
    tl_os_status status;
    int cause = tl_os_lstat(m->ready, &status);
    if (!cause) {
        TL_TRY(tl_folder_remove(m->data, err));
        cause = tl_os_rename(m->ready, m->data);
        if (cause) return fail_at(m, TL_WORK_FOLDER, "change", cause, err);
    } else if (cause != ENOENT) {
        return fail_at(m, TL_WORK_FOLDER, "examine", cause, err);
    } else if (claim->phase == TL_WRITING) {
        return TL_OK;
    }
    if (claim->phase == TL_PUBLISHING) {
        TL_TRY(tl_nodes_check_inside(m->output->target, claim->nodes, err));
        TL_TRY(remove_nodes(m, claim->nodes, take_back_keys, err));
        /* If what had been moved has been deleted, the rest must not pass for the whole. */
        int64_t count;
        TL_TRY(count_staged(m->output, &count, err));
        if (count < m->output->staged_keys) TL_TRY(tl_folder_remove(m->data, err));
    }
    return sync_folder(m, m->work, "", err);
}

static tl_code locate(const tl_kvstore *store, const char *name, tl_path *out, tl_error *err)
{
    tl_path work;
    TL_TRY(tl_file_path((const tl_file_kv *)store->kv, store->path, &work, err));
    return join_path(work.text, name, out, err);
}

/* The claim is checked after the fence is made, since a successor may have looked before. */
static tl_code begin(tl_output *o, bool resumes, tl_error *err)
{
    tl_arena *arena = o->arena;
    tl_path work;
    tl_os_status status;
    mover *m = o->own = tl_arena_zeroed(arena, sizeof *m);
    if (!m) return tl_no_memory(err);
    TL_TRY(locate(o->work, "", &work, err));
    m->output = o;
    m->sync = ((const tl_file_kv *)o->target->kv)->sync;
    m->fence = tl_arena_printf(arena, "%s" TL_FENCE_PREFIX "%s/", work.text, o->owner);
    m->work = tl_arena_printf(arena, "%s../", m->fence);
    m->target = tl_arena_printf(arena, "%s../", m->work);
    m->data = tl_arena_printf(arena, "%s%s", m->target, o->stage);
    m->ready = tl_arena_printf(arena, "%sready-%s/", m->work, o->id);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    work.text[strlen(work.text) - 1] = '\0';
    int cause = tl_os_lstat(work.text, &status);
    if (cause) return fail_at(m, TL_WORK_FOLDER, "examine", cause, err);
    if (status.kind != TL_OS_FOLDER)
        return fail_at(m, TL_WORK_FOLDER, "use the link", ENOTDIR, err);
    cause = tl_os_mkdir(m->fence);
    if (cause) return fail_at(m, TL_WORK_FOLDER, "change", cause, err);
    TL_TRY(tl_output_check(o, err));
    TL_TRY(tl_output_collect(o, err));
    return resumes ? roll_back(m, err) : TL_OK;
}

/* What is in one folder of the stage moves in this order. */
typedef enum round { DATA, METADATA, CONSOLIDATED, ROUNDS } round;

typedef struct level {
    mover *mover;
    const char *folder; /* A key. */
    round round;
    bool has_moved;
} level;

/* Writers of the root take its lock. One that must be absent can only be looked for. */
static tl_code move_root(const mover *m, const char *from, const char *to, tl_error *err)
{
    const tl_output *o = m->output;
    tl_writer *lock = NULL;
    tl_object *root = NULL;
    tl_code rc = TL_OK;
    const tl_generation *expected = m->has_deleted_root ? &tl_no_value : o->if_equal;
    if (!tl_generation_equal(expected, &tl_no_value))
        rc = tl_kv_begin_write(o->target, o->root, (tl_write_options){.exclusive = true}, &lock,
                               err);
    if (!rc) rc = tl_kv_open(o->target, o->root, TL_ACCESS_NOTHING, &root, err);
    if (!rc && !tl_generation_equal(tl_generation_in(root), expected))
        rc = tl_fail(err, TL_ABORTED, "Another writer has changed %s meanwhile",
                     tl_kv_show(o->target, o->root).text);
    const int cause = rc ? 0 : tl_os_rename(from, to);
    if (cause) rc = fail_at(m, o->root, "replace", cause, err);
    tl_object_release(root);
    if (lock) lock->ops->destroy(lock);
    return rc;
}

static tl_code move_folder(mover *m, const char *folder, tl_error *err);

static tl_code move_entry(const level *l, const char *key, bool is_folder, tl_arena *arena,
                          tl_error *err)
{
    mover *m = l->mover;
    const tl_output *o = m->output;
    const char *from = tl_arena_printf(arena, "%s%s", m->ready, key),
               *to = tl_arena_printf(arena, "%s%s", m->target, key),
               *folder = tl_arena_printf(arena, "%s/", key);
    tl_os_status status;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (o->if_equal && tl_streq(key, o->root)) return move_root(m, from, to, err);
    const int cause = tl_os_rename(from, to);
    if (!cause) return TL_OK;
    if (!is_folder || tl_os_stat(to, &status) || status.kind != TL_OS_FOLDER)
        return fail_at(m, key, "replace", cause, err);
    TL_TRY(move_folder(m, folder, err));
    return tl_folder_remove(tl_arena_printf(arena, "%s/", from), err);
}

static bool is_consolidated_name(const char *name)
{
    tl_formats format = tl_folder_formats;
    while (*format && !tl_streq(name, (*format)->consolidated_key)) format++;
    return *format;
}

static tl_code consider_entry(void *arg, const char *name, bool is_folder, tl_error *err)
{
    level *l = arg;
    const round due = is_folder                    ? DATA
                      : tl_is_metadata_name(name)  ? METADATA
                      : is_consolidated_name(name) ? CONSOLIDATED
                                                   : DATA;
    if (due != l->round || tl_ends_with(name, TL_PRIVATE_SUFFIX) || tl_is_removed_name(name))
        return TL_OK;
    tl_arena arena = {0};
    const char *key = tl_arena_printf(&arena, "%s%s", l->folder, name);
    l->has_moved = true;
    return tl_arena_finish(&arena, move_entry(l, key, is_folder, &arena, err), err);
}

static tl_code move_folder(mover *m, const char *folder, tl_error *err)
{
    tl_path path;
    TL_TRY(join_path(m->ready, folder, &path, err));
    for (level l = {.mover = m, .folder = folder}; l.round < ROUNDS; l.round++) {
        l.has_moved = false;
        TL_TRY(check_fence(m, err));
        TL_TRY(tl_file_scan(path.text, consider_entry, &l, err));
        if (l.has_moved) TL_TRY(sync_folder(m, m->target, folder, err));
    }
    return check_fence(m, err);
}

static tl_code publish(tl_output *o, tl_error *err)
{
    mover *m = o->own;
    const bool replaces = tl_json_count(o->old_nodes);
    if (o->claim.work) TL_TRY(count_staged(o, &o->staged_keys, err));
    const int cause = tl_os_rename(m->data, m->ready);
    if (cause) return fail_at(m, o->stage, "move", cause, err);
    TL_TRY(sync_folder(m, m->work, "", err));
    if (replaces) {
        tl_sweep_folder(o->target, "");
        TL_TRY(tl_claim_write(o, TL_DELETING, o->old_nodes, o->claim.work, err));
        TL_TRY(remove_nodes(m, o->old_nodes, delete_keys, err));
    }
    TL_TRY(tl_claim_write(o, TL_PUBLISHING, o->new_nodes, o->claim.work, err));
    return move_folder(m, "", err);
}

typedef struct mount_search {
    tl_path target;
    tl_os_volume own;
    bool found;
} mount_search;

static tl_code compare_mount(void *arg, const char *key, tl_error *err)
{
    mount_search *s = arg;
    tl_path path;
    tl_os_volume other;
    if (!tl_ends_with(key, "/")) return TL_OK;
    TL_TRY(join_path(s->target.text, key, &path, err));
    s->found |= !tl_os_volume_of(path.text, &other) &&
                (other.device != s->own.device || other.mount != s->own.mount);
    return TL_OK;
}

/* Whether the file system cannot rename folders, or a folder at the top of the target is a mount,
 * or a link to one, that no rename reaches. */
static tl_code is_obstructed(const tl_output *o, bool *out, tl_error *err)
{
    mount_search s = {.found = false};
    const tl_lister lister = {.found = compare_mount, .arg = &s, .shallow = true};
    TL_TRY(tl_file_path((const tl_file_kv *)o->target->kv, o->target->path, &s.target, err));
    *out = !tl_file_abilities_at(s.target.text).renames_folders;
    if (*out) return TL_OK;
    const tl_code rc =
        tl_os_volume_of(s.target.text, &s.own) ? TL_OK : tl_kv_list(o->target, "", &lister, err);
    *out = s.found;
    return tl_kv_wrap(o->target, "", "listing", rc, err);
}

/* "non_atomic" is for file systems on which a rename is dear. */
static bool is_non_atomic(const tl_kv *kv)
{
    return ((const tl_file_kv *)kv)->locking.mode == TL_LOCKING_NON_ATOMIC;
}

const tl_output_ops tl_renaming_output = {.is_turned_off = is_non_atomic,
                                          .is_obstructed = is_obstructed,
                                          .begin = begin,
                                          .publish = publish};

tl_code tl_file_remove_work(const tl_kvstore *work, const char *name, tl_error *err)
{
    tl_path path;
    tl_os_status status;
    TL_TRY(locate(work, name, &path, err));
    if (!*name) {
        tl_sweep_folder(work, "");
        tl_os_rmdir(path.text);
        return TL_OK;
    }
    /* The listing takes a link to a folder for one. */
    if (tl_ends_with(name, "/")) path.text[strlen(path.text) - 1] = '\0';
    if (tl_os_lstat(path.text, &status) || status.kind != TL_OS_FOLDER)
        return tl_path_remove(path.text, err);
    TL_TRY(locate(work, name, &path, err));
    return tl_folder_remove(path.text, err);
}
