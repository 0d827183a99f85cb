/* Walks, removes and syncs local folders. */
#include "stores/file/ops/folders.h"

#include <errno.h>
#include <stdio.h>

#include "stores/file/file.h"

typedef struct walker {
    tl_path path;
    tl_path_visitor visit;
    void *arg;
} walker;

static tl_code walk(walker *w, tl_error *err);

static tl_code walk_entry(void *arg, const char *name, bool is_folder, tl_error *err)
{
    walker *w = arg;
    char *end = w->path.text + strlen(w->path.text);
    if (strlen(w->path.text) + strlen(name) >= TL_MAX_KEY)
        return tl_fail_os(err, ENAMETOOLONG, "Cannot list \"%s\"", w->path.text);
    stpcpy(stpcpy(end, name), is_folder ? "/" : "");
    const tl_code rc = is_folder ? walk(w, err) : w->visit(w->arg, w->path.text, err);
    *end = '\0';
    return rc;
}

static tl_code walk(walker *w, tl_error *err)
{
    const int cause = tl_os_check_exists(w->path.text);
    if (cause)
        return cause == ENOENT ? TL_OK : tl_fail_os(err, cause, "Cannot list \"%s\"", w->path.text);
    TL_TRY(tl_file_scan(w->path.text, walk_entry, w, err));
    return w->visit(w->arg, w->path.text, err);
}

static tl_code copy_path(const char *text, tl_path *path, tl_error *err)
{
    if (strlen(text) >= TL_MAX_KEY) return tl_fail_os(err, ENAMETOOLONG, "Cannot use \"%s\"", text);
    stpcpy(path->text, text);
    return TL_OK;
}

tl_code tl_folder_walk(const char *folder, tl_path_visitor visit, void *arg, tl_error *err)
{
    walker w = {.visit = visit, .arg = arg};
    TL_TRY(copy_path(folder, &w.path, err));
    return walk(&w, err);
}

static tl_code refuse_live_file(void *arg, const char *path, tl_error *err)
{
    const char *name = strrchr(path, '/') + 1;
    return !*name || tl_is_removed_name(name) ? TL_OK : TL_ALREADY_EXISTS;
}

/* Whether all that keeps it there is files that were removed while they were open. */
static bool lingers(const char *path, int cause)
{
    return tl_ends_with(path, "/")
               ? cause == ENOTEMPTY && !tl_folder_walk(path, refuse_live_file, NULL, NULL)
               : cause == EBUSY && !refuse_live_file(NULL, path, NULL);
}

tl_code tl_path_remove(const char *path, tl_error *err)
{
    tl_path folder;
    const int cause = tl_os_remove(path);
    if (!cause || cause == ENOENT || lingers(path, cause)) return TL_OK;
    if (cause == EACCES && !copy_path(path, &folder, NULL) && strchr(path, '/') &&
        tl_path_up(&folder) && tl_os_chmod(folder.text, 0700) == 0 && tl_os_remove(path) == 0)
        return TL_OK;
    return tl_fail_os(err, cause, "Cannot remove \"%s\"", path);
}

static tl_code remove_one(void *arg, const char *path, tl_error *err)
{
    return tl_path_remove(path, err);
}

tl_code tl_folder_remove(const char *folder, tl_error *err)
{
    return tl_folder_walk(folder, remove_one, NULL, err);
}

tl_code tl_folder_prepare(const char *path, size_t known, tl_error *err)
{
    tl_path folder;
    TL_TRY(copy_path(path, &folder, err));
    for (char *slash = folder.text + known; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        const int cause = tl_os_mkdir(folder.text);
        if (cause && cause != EEXIST)
            return tl_fail_os(err, cause, "Cannot create the folder \"%s\"", folder.text);
    }
    return TL_OK;
}

/* Links, devices and what we may not read hold nothing that we have written. */
tl_code tl_path_sync(const char *path, tl_error *err)
{
    tl_os_status status;
    if (tl_os_lstat(path, &status) == 0 && status.kind != TL_OS_REGULAR &&
        status.kind != TL_OS_FOLDER)
        return TL_OK;
    const int cause = tl_file_sync_path(path, TL_OS_READ);
    return cause && cause != EACCES ? tl_fail_os(err, cause, "Cannot sync \"%s\"", path) : TL_OK;
}

enum { AT_ONCE = 64, BATCH = 1024 };

typedef struct syncing {
    tl_arena arena;
    const char *folder;
    bool is_done;
    int count;
    const char *paths[BATCH];
} syncing;

static tl_code sync_share(void *arg, int64_t share, tl_error *err)
{
    const syncing *s = arg;
    for (int64_t i = share; i < s->count; i += AT_ONCE) TL_TRY(tl_path_sync(s->paths[i], err));
    return TL_OK;
}

/* Syncs that wait side by side share the file system's commits and the disk's flushes. */
static tl_code sync_batch(syncing *s, tl_error *err)
{
    tl_code rc = tl_arena_check(&s->arena, TL_OK, err);
    if (!rc) rc = tl_parallel_for(tl_min(s->count, AT_ONCE), 0, sync_share, s, err);
    s->count = 0;
    tl_arena_free(&s->arena);
    return rc;
}

/* For this many files on a local disk, one sync of the whole file system is quicker. */
static tl_code try_whole_volume(syncing *s, tl_error *err)
{
    tl_os_mount mount;
    TL_TRY(tl_file_mount(s->folder, &mount, err));
    if (!mount.is_local) return TL_OK;
    tl_blocking_begin();
    const int cause = tl_os_sync_volume(s->folder);
    tl_blocking_end();
    s->is_done = !cause;
    return cause && cause != ENOTSUP ? tl_fail_os(err, cause, "Cannot sync \"%s\"", s->folder)
                                     : TL_OK;
}

static tl_code add_to_batch(void *arg, const char *path, tl_error *err)
{
    syncing *s = arg;
    s->paths[s->count++] = tl_arena_copy(&s->arena, path);
    if (s->count < BATCH) return TL_OK;
    TL_TRY(try_whole_volume(s, err));
    return s->is_done ? TL_ABORTED : sync_batch(s, err); /* That ends the walk. */
}

tl_code tl_folder_sync_all(const char *folder, tl_error *err)
{
    syncing s = {.folder = folder};
    const tl_code rc = tl_folder_walk(folder, add_to_batch, &s, err);
    return tl_arena_finish(&s.arena, s.is_done ? TL_OK : rc ? rc : sync_batch(&s, err), err);
}
