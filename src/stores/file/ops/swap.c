/* Publishes a private stage of local files, a checkpoint, by swapping it with the target.
 *
 * For a target NAME the side folder is ".NAME.saving.__lock/". One save at a time holds the lock
 * ".NAME.save.__lock" and builds the checkpoint in "new-ID/data/" there, unsynced and without
 * temporary files. Once all of it is durable, a group swaps places with the old one. Where
 * names cannot be swapped the old one first moves to "old/", in which readers also look.
 *
 * Locks may be turned off, or broken as stale. So a save also has a fence, as in rename.c,
 * which the next save removes.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kv/commit.h"
#include "ops/checkpoint/tree.h"
#include "spec/spec.h"
#include "stores/file/file.h"
#include "stores/file/ops/carry.h"
#include "stores/file/ops/folders.h"
#include "stores/file/ops/jobs.h"

#define SIDE_SUFFIX TL_SAVING_SUFFIX "/"
#define FRESH_PREFIX "new"
#define BUSY_PREFIX "busy-"
enum { MOST_LINKS = 40, LONGEST_NAME = 200 };

typedef struct local {
    const char *parent, *place; /* The folder that has NAME, and that with NAME appended. */
    const char *inside, *root;  /* For a group: `place` as a folder, and its metadata. */
    const char *side, *fence;
    const char *fresh, *data, *old, *notes,
        *beside;         /* By way of the fence. The last is `parent`. */
    const char *adopted; /* Where `fresh` came from, and returns to unless it is published. */
    bool sync, locked, is_fenced, lacks_links;
    tl_flush flush;
    tl_file_target lock_target;
    tl_private_fd lock;
} local;

/* A link to a checkpoint stays a link, even while its target is moved aside. */
static tl_code resolve(tl_arena *arena, char *path, const char **out, tl_error *err)
{
    char text[TL_MAX_KEY];
    for (int links = 0; links < MOST_LINKS && !arena->failed; links++) {
        for (size_t end = strlen(path);
             end > 1 && (path[end - 1] == '/' || tl_ends_with(path, "/."));)
            path[--end] = '\0';
        *out = path;
        const int cause = tl_os_realpath(path, text);
        if (!cause) *out = tl_arena_copy(arena, text);
        if (cause && (cause != ENOENT || tl_ends_with(path, "/..")))
            return tl_fail_os(err, cause, "Cannot find");
        if (!cause || tl_os_readlink(path, text, sizeof text)) break;
        const int kept = *text == '/' ? 0 : (int)(strrchr(path, '/') + 1 - path);
        path = (char *)tl_arena_printf(arena, "%.*s%s", kept, path, text);
    }
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code open_folder(tl_output *o, tl_json *spec, const char *path, const tl_kvstore **out,
                           tl_error *err)
{
    tl_json_set_str(o->arena, spec, "path", path);
    return tl_kv_spec_open(o->arena, spec, o->target->kv->context, (tl_kvstore **)out, err);
}

static tl_code locate(tl_output *o, tl_error *err)
{
    tl_arena *arena = o->arena;
    tl_path path;
    local *self = o->own = tl_arena_zeroed(arena, sizeof *self);
    if (!self) return tl_no_memory(err);
    TL_TRY(tl_file_path((tl_file_kv *)o->target->kv, o->target->path, &path, err));
    if (o->file)
        self->place = tl_arena_printf(arena, "%s%s", path.text, o->file);
    else
        TL_TRY(resolve(arena, path.text, &self->place, err));
    self->place = tl_arena_copy(arena, self->place);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    const char *name = strrchr(self->place, '/') + 1;
    self->parent = tl_arena_text(arena, self->place, (size_t)(name - self->place));
    self->inside = tl_arena_printf(arena, "%s/", self->place);
    self->root = tl_arena_printf(arena, "%s/%s", self->place, tl_default_format->group_key);
    self->side = tl_arena_printf(arena, "%s.%s" SIDE_SUFFIX, self->parent,
                                 strlen(name) > LONGEST_NAME ? tl_escape_name(arena, name) : name);
    o->id = tl_output_new_id(arena);
    self->fence = tl_arena_printf(arena, "%s" TL_FENCE_PREFIX "%s/", self->side, o->id);
    self->fresh = tl_arena_printf(arena, "%s../" FRESH_PREFIX "-%s/", self->fence, o->id);
    self->data = tl_arena_printf(arena, "%s" TL_DATA_FOLDER, self->fresh);
    self->notes = tl_arena_printf(arena, "%s../" TL_NOTE_FOLDER, self->fence);
    self->old = tl_arena_printf(arena, "%s../" TL_OLD_FOLDER, self->fence);
    self->beside = tl_arena_printf(arena, "%s../../", self->fence);
    return open_folder(o, tl_json_edit(arena, o->target->kv->spec), self->side, &o->side, err);
}

/* A folder that cannot be renamed is filled in place, which only a new checkpoint can be. */
static tl_code is_obstructed(const tl_output *o, bool *out, tl_error *err)
{
    local *self = o->own;
    const tl_file_abilities can = tl_file_abilities_at(self->place);
    if (!can.renames_files) return tl_fail_no_renames(err);
    self->lacks_links = !can.links;
    *out = !o->file && (!can.renames_folders || tl_is_in_lower_layer(self->place));
    if (!*out || tl_os_check_exists(self->root)) return TL_OK;
    return tl_fail(err, TL_ALREADY_EXISTS,
                   "%s, so what it holds cannot be replaced atomically; save to a new place, "
                   "delete it first, or %s",
                   can.renames_folders ? "The folder is in a lower layer of an overlay, such as a "
                                         "container's image, and cannot be renamed"
                                       : "The file system cannot rename folders safely",
                   tl_atomic_store_advice);
}

static tl_code check_old(const tl_output *o, tl_error *err)
{
    const local *self = o->own;
    return self->lacks_links ? tl_carry_refuse(o, self->inside, err) : TL_OK;
}

static tl_code move(const char *from, const char *to, tl_error *err)
{
    const int cause = tl_os_rename(from, to);
    if (!cause) return TL_OK;
    return tl_fail_os(err, cause, "Cannot rename \"%s\" to \"%s\"", from, to);
}

static tl_code sync_path(const local *self, const char *path, tl_error *err)
{
    return self->sync ? tl_path_sync(path, err) : TL_OK;
}

/* Where open files keep the folder from going, it moves out of the way until a later save. */
static tl_code remove_fresh(const local *self, tl_error *err)
{
    TL_TRY(tl_folder_remove(self->fresh, err));
    if (self->lock_target.mount.is_local) return TL_OK;
    tl_path aside;
    snprintf(aside.text, sizeof aside.text, "%s../" BUSY_PREFIX "%016" PRIx64, self->fence,
             tl_os_random());
    tl_os_rename(self->fresh, aside.text);
    return TL_OK;
}

/* Undoes a swap that stopped half way, and removes what is left of a save. */
static tl_code clear(local *self, tl_error *err)
{
    tl_os_status status;
    if (tl_os_lstat(self->old, &status) == 0) {
        int cause = tl_os_rename(self->old, self->place);
        if (!cause)
            TL_TRY(sync_path(self, self->parent, err));
        else if (cause != ENOTEMPTY && cause != EEXIST)
            return tl_fail_os(err, cause, "Cannot put \"%s\" back", self->old);
        else if (tl_os_lstat(self->data, &status) == 0 || tl_os_lstat(self->root, &status))
            return tl_fail(err, TL_ALREADY_EXISTS,
                           "An interrupted save left the checkpoint in \"%s\", and other files "
                           "have taken its place; move those away",
                           self->old);
        else
            TL_TRY(remove_fresh(self, err));
        cause = tl_os_rename(self->old, self->fresh);
        if (cause && cause != ENOENT)
            return tl_fail_os(err, cause, "Cannot discard \"%s\"", self->old);
    }
    return remove_fresh(self, err);
}

static tl_code take_lock(tl_output *o, tl_error *err)
{
    local *self = o->own;
    tl_file_target *target = &self->lock_target;
    const int stem = (int)(strlen(self->side) - strlen(SIDE_SUFFIX));
    if (stem + 8 > TL_MAX_KEY) return tl_fail_os(err, ENAMETOOLONG, "Cannot lock");
    target->kv = (tl_file_kv *)o->target->kv;
    target->options.flush = &self->flush;
    snprintf(target->path.text, sizeof target->path.text, "%.*s" TL_SAVE_LOCK_SUFFIX, stem,
             self->side);
    self->lock.fd = -1;
    self->sync = target->kv->sync;
    const tl_code rc = tl_file_lock(target, &self->lock, err);
    self->locked = !rc;
    return tl_kv_flush(o->target, &self->flush, rc, err); /* Folders that it has made. */
}

static const char *in_folder(const tl_output *o, const char *folder, const char *name)
{
    return tl_arena_printf(o->arena, "%s%s", folder, name);
}

static const char *in_side(const tl_output *o, const char *name)
{
    return tl_arena_printf(o->arena, "%s../%s", ((const local *)o->own)->fence, name);
}

static tl_code revoke_fence(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const tl_output *o = arg;
    if (!tl_starts_with(name, TL_FENCE_PREFIX) || tl_ends_with(name, o->id)) return TL_OK;
    const char *path = in_side(o, name);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    return tl_path_remove(path, err);
}

static tl_code clear_leftover(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const tl_output *o = arg;
    local *self = o->own;
    const bool was_busy = tl_starts_with(name, BUSY_PREFIX);
    if (!(was_busy || tl_starts_with(name, FRESH_PREFIX)) || !is_folder) return TL_OK;
    const char *path = in_folder(o, in_side(o, name), "/");
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    if (was_busy) return tl_folder_remove(path, err);
    const int cause = tl_os_rename(path, self->fresh);
    if (!cause) return clear(self, err);
    /* A folder that cannot be renamed goes where it is, unless a swap has stopped half way. */
    if (cause != ENOENT && tl_os_check_exists(self->old) == ENOENT)
        return tl_folder_remove(path, err);
    return cause == ENOENT ? TL_OK : tl_fail_os(err, cause, "Cannot discard \"%s\"", path);
}

tl_code tl_swap_take_over(tl_output *o, tl_error *err)
{
    local *self = o->own;
    TL_TRY(take_lock(o, err));
    TL_TRY(tl_folder_prepare(self->fence, 1, err));
    self->is_fenced = true;
    TL_TRY(tl_file_scan(self->side, revoke_fence, o, err));
    TL_TRY(tl_file_scan(self->side, clear_leftover, o, err));
    return clear(self, err);
}

/* The store makes the folders that it misses, so its path must not lead through the fence. */
static tl_code open_stage(tl_output *o, const char *folder, const tl_kvstore **out, tl_error *err)
{
    const local *self = o->own;
    const tl_json *spec =
        tl_json_literal(o->arena, "{\"driver\":\"file\",\"file_io_sync\":false,"
                                  "\"file_io_locking\":{\"mode\":\"non_atomic\"}}");
    TL_TRY(open_folder(
        o, tl_json_edit(o->arena, spec),
        tl_arena_printf(o->arena, "%s" FRESH_PREFIX "-%s/%s", self->side, o->id, folder), out,
        err));
    tl_file_kv *kv = (tl_file_kv *)(*out)->kv;
    kv->is_stage = true;
    kv->will_sync = self->sync;
    kv->stage_mount = self->lock_target.mount;
    return TL_OK;
}

/* A fence never comes back. So if it is there, no call so far has failed for the lack of it. */
static tl_code check_fence(const local *self, tl_code code, tl_error *err)
{
    tl_os_status status;
    tl_os_revalidate_name(self->fence);
    return tl_os_stat(self->fence, &status) == ENOENT
               ? tl_fail(err, TL_ABORTED, "Another save has taken its place")
               : code;
}

static tl_code check_place(const tl_output *o, const char *path, tl_error *err)
{
    return tl_file_check_spelling((tl_file_kv *)o->target->kv, path, NULL, err);
}

static tl_code begin(tl_output *o, bool resumes, tl_error *err)
{
    local *self = o->own;
    tl_os_status status, parent;
    TL_TRY(tl_swap_take_over(o, err));
    TL_TRY(check_place(o, self->place, err));
    if (tl_os_stat(self->place, &status) == 0) {
        if ((status.kind == TL_OS_FOLDER) == (o->file != NULL))
            return tl_fail(err, TL_ALREADY_EXISTS, "It is a %s, and no checkpoint",
                           o->file ? "folder" : "file");
        if (!o->file && tl_os_stat(self->parent, &parent) == 0 && parent.device != status.device)
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "A mount point cannot be replaced; save to a folder inside it");
        const int cause = o->file ? 0 : tl_os_check_writable(self->place, false);
        if (cause) return tl_fail_os(err, cause, "Cannot change the folder");
    }
    TL_TRY(check_fence(self, tl_folder_prepare(self->data, strlen(self->fence), err), err));
    tl_os_chmod(self->fresh, 0700); /* What it replaces may be private. */
    return open_stage(o, TL_DATA_FOLDER, &o->store, err);
}

typedef struct pruning {
    tl_key_test keeps;
    const void *arg;
    size_t skipped; /* Of each path. */
} pruning;

static tl_code prune(void *arg, const char *path, tl_error *err)
{
    const pruning *p = arg;
    const char *key = path + p->skipped;
    return !*key || p->keeps(p->arg, key) ? TL_OK : tl_path_remove(path, err);
}

static tl_code adopt(tl_output *o, const char *folder, tl_key_test keeps, const void *arg,
                     const tl_kvstore **rest, tl_error *err)
{
    local *self = o->own;
    const char *parts = in_side(o, folder);
    pruning p = {.keeps = keeps, .arg = arg, .skipped = strlen(self->data)};
    TL_TRY(open_stage(o, "", rest, err));
    TL_TRY(tl_folder_remove(self->fresh, err));
    TL_TRY(move(parts, self->fresh, err));
    self->adopted = parts;
    TL_TRY(tl_folder_prepare(self->data, strlen(self->fresh), err));
    return tl_folder_walk(self->data, prune, &p, err);
}

/* `*former` is where the old folder now is, or NULL if there was none. */
static tl_code exchange(local *self, const char **former, tl_error *err)
{
    int cause = tl_os_exchange(self->data, self->place);
    *former = cause ? NULL : self->data;
    if (cause == ENOTSUP) {
        cause = tl_os_rename(self->place, self->old);
        if (!cause) *former = self->old;
        if (!cause) TL_TRY(sync_path(self, self->side, err));
        if (!cause) cause = ENOENT;
    }
    if (cause && cause != ENOENT) return tl_fail_os(err, cause, "Cannot replace the folder");
    if (cause) TL_TRY(move(self->data, self->place, err));
    self->adopted = NULL;
    return TL_OK;
}

typedef struct swap {
    tl_carrying carrying;
    const char *former;
} swap;

/* Others may have written to the old folder up to the last moment. If that cannot be brought over,
 * the folder is kept. */
static tl_code carry_latecomers(void *arg, tl_error *err)
{
    swap *s = arg;
    const local *self = s->carrying.output->own;
    bool changed;
    const tl_code rc = tl_carry(&s->carrying, s->former, self->inside, &changed, err);
    if (!rc) return changed && self->sync ? tl_folder_sync_all(self->inside, err) : TL_OK;
    tl_path kept;
    snprintf(kept.text, sizeof kept.text, "%s.replaced-%016" PRIx64, self->place, tl_os_random());
    TL_TRY(move(s->former, kept.text, err));
    return tl_wrap(err, rc, "It is saved, but the old folder had to be kept as \"%s\"", kept.text);
}

static tl_code swap_folders(local *self, swap *s, tl_error *err)
{
    char current[TL_MAX_KEY];
    bool changed;
    TL_TRY(tl_carry(&s->carrying, self->inside, self->data, &changed, err));
    if (changed && self->sync) TL_TRY(tl_folder_sync_all(self->data, err));
    TL_TRY(tl_work_check(err));
    const bool works_there =
        !tl_os_getcwd(current, sizeof current) &&
        (tl_streq(current, self->place) || tl_starts_with(current, self->inside));
    TL_TRY(exchange(self, &s->former, err));
    tl_code rc = s->former ? tl_run_steadily(carry_latecomers, s, err) : TL_OK;
    /* Or the process would be left in a folder that is about to be deleted. */
    const int cause = works_there ? tl_os_chdir(current) : 0;
    if (cause && cause != ENOENT && !rc)
        rc = tl_fail_os(err, cause, "It is saved, but \"%s\" cannot be entered again", current);
    return rc ? rc : sync_path(self, self->parent, err);
}

/* The root is renamed once the files that it names are durable. No old file goes before that, and
 * before the other root has gone, is durable too. */
static tl_code swap_files(tl_output *o, const tl_table *fresh, const tl_table *present,
                          tl_error *err)
{
    const local *self = o->own;
    for (int last = 0; last < 2; last++) {
        for (const tl_entry *key = fresh->oldest; key; key = key->newer) {
            if (tl_streq(key->key, o->root) != last) continue;
            const char *from = in_folder(o, self->data, key->key);
            const char *to = in_folder(o, self->parent, key->key);
            TL_TRY(tl_arena_check(o->arena, TL_OK, err));
            TL_TRY(check_place(o, to, err));
            TL_TRY(move(from, to, err));
        }
        if (last || fresh->count > 1) TL_TRY(sync_path(self, self->parent, err));
    }
    const char *rival = in_folder(o, self->beside, o->rival);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    const int cause = tl_os_unlink(rival);
    if (!cause)
        TL_TRY(sync_path(self, self->parent, err));
    else if (cause != ENOENT && cause != ENAMETOOLONG)
        return tl_fail_os(err, cause, "Cannot remove \"%s\"", rival);
    for (const tl_entry *key = present->oldest; key; key = key->newer)
        if (o->was_own(o->old, key->key) && !tl_table_find(fresh, key->key, key->length))
            tl_os_unlink(in_folder(o, self->beside, key->key));
    if (!o->arena->failed) tl_folder_remove(self->notes, NULL);
    return check_fence(self, TL_OK, err);
}

typedef struct predecessor {
    const char *path;
    tl_os_status status;
} predecessor;

static tl_code inherit(void *arg, const char *path, tl_error *err)
{
    const predecessor *old = arg;
    if (tl_ends_with(path, "/")) return TL_OK;
    int fd;
    const int cause = tl_os_open(path, TL_OS_READ, &fd);
    if (cause) return tl_fail_os(err, cause, "Cannot open \"%s\"", path);
    tl_file_inherit(fd, old->path, &old->status);
    tl_os_close(fd);
    return TL_OK;
}

/* Readers tell versions apart by the root's generation, so the new one gets a later time. Files
 * that no folder protects also get the old one's permissions. */
static tl_code succeed_root(tl_output *o, tl_error *err)
{
    const local *self = o->own;
    const char *old = o->file ? in_folder(o, self->parent, o->root) : self->root;
    const char *rival = o->file ? in_folder(o, self->parent, o->rival) : old;
    const char *fresh = in_folder(o, self->data, o->root);
    predecessor found = {.path = old};
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    if (tl_os_stat(old, &found.status) && tl_os_stat(found.path = rival, &found.status))
        return TL_OK;
    int fd;
    const int cause = tl_os_open(fresh, TL_OS_READ, &fd);
    if (cause) return tl_fail_os(err, cause, "Cannot open \"%s\"", fresh);
    const tl_code rc =
        tl_file_advance_mtime(fd, self->lock_target.mount, &found.status, &(tl_os_status){0}, err);
    tl_os_close(fd);
    return rc || !o->file ? rc : tl_folder_walk(self->data, inherit, &found, err);
}

/* The lock keeps out other saves, but not a copy to the same folder. */
static tl_code check_root(const tl_output *o, tl_error *err)
{
    tl_object *root;
    TL_TRY(tl_kv_open(o->target, o->root, TL_ACCESS_NOTHING, &root, err));
    const bool is_same = tl_generation_equal(tl_generation_in(root), o->if_equal);
    tl_object_release(root);
    return is_same ? TL_OK
                   : tl_fail(err, TL_ABORTED, "Another job replaced it meanwhile, and stays");
}

static tl_code swap_in(tl_output *o, tl_error *err)
{
    local *self = o->own;
    tl_os_status status;
    TL_TRY(succeed_root(o, err));
    if (!o->file && tl_os_stat(self->place, &status) == 0) tl_os_chmod(self->data, status.mode);
    if (self->sync) TL_TRY(tl_folder_sync_all(self->data, err));
    TL_TRY(tl_work_check(err));
    TL_TRY(check_root(o, err));
    if (!o->file) {
        swap s = {{o}};
        const tl_code rc = swap_folders(self, &s, err);
        tl_table_clear(&s.carrying.seen, NULL);
        return rc;
    }
    tl_table fresh = {0}, present = {0};
    tl_code rc = tl_list_into(o->store, "", true, &fresh, err);
    if (!rc) rc = tl_list_into(o->target, "", true, &present, err);
    if (!rc) rc = check_fence(self, TL_OK, err);
    if (!rc) rc = swap_files(o, &fresh, &present, err);
    tl_table_clear(&present, NULL);
    tl_table_clear(&fresh, NULL);
    return rc;
}

static tl_code publish(tl_output *o, tl_error *err)
{
    const tl_code rc = swap_in(o, err);
    return rc ? check_fence(o->own, rc, err) : TL_OK;
}

/* The folder becomes the stage, which goes at the end. Of a link, only the link goes. */
static tl_code remove_target(tl_output *o, tl_error *err)
{
    const local *self = o->own;
    tl_path named;
    char text[TL_MAX_KEY];
    TL_TRY(tl_file_path((tl_file_kv *)o->target->kv, o->target->path, &named, err));
    if (tl_ends_with(named.text, "/")) named.text[strlen(named.text) - 1] = '\0';
    if (!tl_os_readlink(named.text, text, sizeof text)) return tl_path_remove(named.text, err);
    TL_TRY(check_fence(self, move(self->place, self->data, err), err));
    return sync_path(self, self->parent, err);
}

/* What cannot be removed now is left to the next save. Parts vanish in one step. A displaced save
 * can remove only what it has written since. */
static void end(tl_output *o)
{
    local *self = o->own;
    if (!self->locked) return;
    if (self->adopted) tl_os_rename(self->fresh, self->adopted);
    for (const tl_entry *folder = o->stale.oldest; self->is_fenced && !clear(self, NULL) && folder;
         folder = folder->newer)
        tl_os_rename(in_side(o, folder->key), self->fresh);
    if (tl_os_rmdir(self->fence) == ENOENT) {
        const char *own = tl_arena_printf(o->arena, "%s" FRESH_PREFIX "-%s/", self->side, o->id);
        if (!o->arena->failed) tl_folder_remove(own, NULL);
    }
    tl_os_rmdir(self->side);
    tl_file_unlock(&self->lock_target, &self->lock);
}

const tl_output_ops tl_swapping_output = {.swaps = true,
                                          .locate = locate,
                                          .is_obstructed = is_obstructed,
                                          .check_old = check_old,
                                          .begin = begin,
                                          .adopt = adopt,
                                          .publish = publish,
                                          .remove = remove_target,
                                          .end = end};
