/* Makes, syncs and removes the folders that hold values. */
#include "stores/file/file.h"

#include "kv/later_sync.h"

enum { MOST_PENDING = 1024 };

const char tl_syncing_later;

int tl_file_sync(int fd)
{
    tl_disk_wait_begin();
    const int cause = tl_os_sync(fd);
    tl_disk_wait_end();
    return cause;
}

int tl_file_sync_path(const char *path, int open_flags)
{
    int fd;
    int cause = tl_os_open(path, open_flags, &fd);
    if (!cause) cause = tl_file_sync(fd);
    tl_os_close(fd);
    return cause;
}

/* The length of the folder that holds the first `length` bytes of `path`, with its slash. */
static size_t parent_length(const char *path, size_t length)
{
    while (length && path[length - 1] == '/') length--;
    while (length && path[length - 1] != '/') length--;
    return length;
}

/* For the first `length` bytes of the target's path. */
static tl_code note_unsynced(tl_file_target *target, size_t length, tl_error *err)
{
    tl_flush *later = tl_scope_get(&tl_syncing_later),
             *flush = later ? later : target->options.flush;
    if (!flush || !target->kv->sync) return TL_OK;
    tl_lock(flush);
    bool noted = tl_table_insert(&flush->pending, target->path.text, length);
    bool full = flush->pending.count > MOST_PENDING;
    tl_unlock(flush);
    if (!noted) return tl_no_memory(err);
    return full ? tl_file_flush(&target->kv->base, flush, err) : TL_OK;
}

tl_code tl_file_note_unsynced(tl_file_target *target, tl_error *err)
{
    return note_unsynced(target, strlen(target->path.text), err);
}

/* A folder that is there already may be another writer's, made a moment ago and not yet synced. So
 * every folder from the store's path down is synced, which costs little when they are clean. */
tl_code tl_file_note_change(tl_file_target *target, tl_error *err)
{
    size_t length = strlen(target->path.text);
    do {
        length = parent_length(target->path.text, length);
        TL_TRY(note_unsynced(target, length, err));
    } while (length > target->options.root_length);
    return TL_OK;
}

static tl_code make_folder(tl_file_target *target, size_t length, tl_error *err)
{
    char *path = target->path.text;
    const size_t parent = parent_length(path, length);
    for (bool made_parent = false; length > 1; made_parent = true) {
        const char saved = path[length];
        path[length] = '\0';
        const int cause = tl_os_mkdir(path);
        path[length] = saved;
        if (cause == 0 || cause == EEXIST) return note_unsynced(target, parent, err);
        if (cause == ENOENT && made_parent) break;
        if (cause != ENOENT)
            return tl_fail_os(err, cause, "Cannot create the folder \"%.*s\"", (int)length, path);
        TL_TRY(make_folder(target, parent, err));
    }
    return TL_OK;
}

tl_code tl_file_make_folders(tl_file_target *target, tl_error *err)
{
    return make_folder(target, parent_length(target->path.text, strlen(target->path.text)), err);
}

/* Someone may remove an empty folder between our making it and using it. */
tl_code tl_file_create(tl_file_target *target, const char *path, tl_private_fd *file, tl_error *err)
{
    const int flags = TL_OS_CREATE | (target->is_private ? TL_OS_OWNER_ONLY : 0);
    for (int attempt = 0, cause; (cause = tl_private_open(file, path, flags)); attempt++) {
        if (cause != ENOENT) return tl_fail_os(err, cause, "Cannot create");
        if (attempt == TL_CREATE_ATTEMPTS) {
            TL_TRY(tl_path_check_folders(path, 0, err));
            return tl_fail_os(err, ENOENT, "Cannot create");
        }
        TL_TRY(tl_file_make_folders(target, err));
    }
    return TL_OK;
}

void tl_file_tidy(const tl_file_target *target)
{
    tl_path path = target->path;
    size_t length = strlen(path.text);
    while ((length = parent_length(path.text, length)) > target->options.root_length) {
        path.text[length] = '\0';
        if (tl_os_rmdir(path.text)) return;
    }
}

tl_code tl_file_sync_folder(const char *path, tl_error *err)
{
    const int cause = tl_file_sync_path(path, TL_OS_READ | TL_OS_FOLDER_ONLY);
    /* A folder that is gone needs no sync, and one that we may write but not read allows none. */
    if (cause == ENOENT || cause == EACCES) return TL_OK;
    return cause ? tl_fail_os(err, cause, "Cannot sync the folder \"%s\"", path) : TL_OK;
}

static tl_code sync_pending(void *arg, int64_t index, tl_error *err)
{
    const char *path = ((const char **)arg)[index];
    if (tl_ends_with(path, "/")) return tl_file_sync_folder(path, err);
    const int cause = tl_file_sync_path(path, TL_OS_READ);
    return cause && cause != ENOENT ? tl_fail_os(err, cause, "Cannot sync \"%s\"", path) : TL_OK;
}

tl_code tl_file_flush(tl_kv *kv, tl_flush *flush, tl_error *err)
{
    tl_lock(flush);
    tl_table taken = flush->pending;
    flush->pending = (tl_table){0};
    tl_unlock(flush);
    tl_code rc = TL_OK;
    for (const tl_entry *entry = taken.oldest; entry && !rc;) {
        const char *paths[32];
        int64_t count = 0;
        for (; entry && count < (int64_t)TL_COUNT(paths); entry = entry->newer)
            paths[count++] = entry->key;
        rc = tl_parallel_for(count, 0, sync_pending, paths, err);
    }
    tl_table_clear(&taken, NULL);
    return rc;
}
