/* Removes the private files of dead processes, and never those of a live one.
 *
 * A process keeps its temporary files and key locks locked. Staged files are too many for that, so
 * a commit locks one temporary file with its id, in their folder or one above.
 */
#include "kv/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

tl_code tl_sweep_remove(tl_recovery *recovery, const char *path, tl_error *err)
{
    struct stat status;
    if (lstat(path, &status) || unlink(path))
        return errno == ENOENT ? TL_OK : tl_fail_os(err, errno, "Cannot remove \"%s\"", path);
    recovery->files_removed++;
    recovery->bytes_removed += status.st_size;
    return TL_OK;
}

static bool is_temporary(const char *name)
{
    return *name == '.' && tl_file_parse_id(name + 1) &&
           tl_streq(name + 1 + TL_ID_DIGITS, TL_PRIVATE_SUFFIX);
}

/* In the other locking modes, nothing tells whether a key's lock file has a holder. */
tl_code tl_sweep_unlocked(tl_recovery *recovery, const char *folder, const char *name,
                          tl_error *err)
{
    if (!tl_ends_with(name, TL_PRIVATE_SUFFIX) || tl_streq(name, TL_MARK) ||
        (!is_temporary(name) && recovery->kv->locking.mode != TL_LOCKING_OS))
        return TL_OK;
    tl_path path;
    tl_private_fd lock;
    int cause = tl_file_try_lock(tl_path_beside(folder, name, &path), O_WRONLY, &lock);
    /* The successor of a read-only file is read-only too. */
    if (cause == EACCES && is_temporary(name)) cause = tl_file_try_lock(path.text, O_RDONLY, &lock);
    recovery->files_in_use += cause && cause != ENOENT;
    const tl_code rc = cause ? TL_OK : tl_sweep_remove(recovery, path.text, err);
    tl_file_close_lock(&lock);
    return rc;
}

/* Whatever cannot be shown to be dead counts as alive. */
static bool is_alive(const char *folder, uint64_t id)
{
    tl_path above, owner;
    tl_path_beside(folder, "", &above);
    do {
        const int fd = open(tl_temporary_path(above.text, id, &owner),
                            O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
        if (fd < 0 && !tl_is_missing(errno)) return true;
        const bool locked = fd >= 0 && tl_os_probe_lock(fd, 0, 0);
        if (fd >= 0) close(fd);
        if (locked) return true;
    } while (tl_path_up(&above));
    return false;
}

typedef struct sweeper {
    tl_recovery *recovery;
    tl_table folders;
    const char *folder;
    uint64_t judged; /* The last commit that was asked about in this folder. */
    bool spared;
} sweeper;

static tl_code recover_if_dead(const sweeper *s, tl_journal *left, tl_error *err)
{
    TL_TRY(tl_journal_find(s->folder, left, NULL, err));
    if (!left->id || left->live) return TL_OK;
    TL_TRY(tl_journal_recover(s->recovery, s->folder, left->id, err));
    return tl_journal_find(s->folder, left, NULL, err);
}

static tl_code sweep_staged(sweeper *s, const char *name, uint64_t id, tl_error *err)
{
    if (id != s->judged) {
        /* In this order: a commit may mark the folder and take effect just before it dies. */
        tl_journal journal = {0};
        s->spared = is_alive(s->folder, id);
        if (!s->spared) TL_TRY(recover_if_dead(s, &journal, err));
        s->spared |= journal.id == id;
        s->judged = id;
    }
    tl_path path;
    s->recovery->files_in_use += s->spared;
    return s->spared ? TL_OK
                     : tl_sweep_remove(s->recovery, tl_path_beside(s->folder, name, &path), err);
}

static tl_code sweep_entry(void *arg, const char *name, bool is_folder, tl_error *err)
{
    sweeper *s = arg;
    uint64_t id;
    size_t length;
    tl_path path;
    TL_TRY(tl_work_check(err));
    if (!is_folder)
        return tl_staged_parse(name, &id, &length)
                   ? sweep_staged(s, name, id, err)
                   : tl_sweep_unlocked(s->recovery, s->folder, name, err);
    length = strlen(tl_path_beside(s->folder, name, &path));
    /* A private folder is a checkpoint on its way, which its next save deals with. */
    if (length + 1 >= TL_MAX_KEY || tl_ends_with(name, TL_PRIVATE_SUFFIX)) return TL_OK;
    path.text[length] = '/';
    return tl_table_insert(&s->folders, path.text, length + 1) ? TL_OK : tl_no_memory(err);
}

/* Commits are recovered on the way down. On the way up, the folders go that held nothing but what
 * was removed; `cost` is 1 for those where anything was. */
static tl_code sweep_all(sweeper *s, tl_error *err)
{
    for (tl_entry *entry = s->folders.oldest; entry; entry = entry->newer) {
        tl_journal journal;
        s->folder = entry->key;
        s->judged = 0;
        TL_TRY(recover_if_dead(s, &journal, err));
        const int64_t before = s->recovery->files_removed;
        TL_TRY(tl_file_scan(entry->key, sweep_entry, s, err));
        entry->cost = s->recovery->files_removed > before;
    }
    for (tl_entry *entry = s->folders.newest; entry != s->folders.oldest; entry = entry->older) {
        tl_path above;
        if (!entry->cost || rmdir(tl_path_beside(entry->key, "", &above))) continue;
        tl_path_up(&above);
        tl_table_find(&s->folders, above.text, strlen(above.text))->cost = 1;
    }
    return TL_OK;
}

tl_code tl_sweep(tl_recovery *recovery, const char *folder, tl_error *err)
{
    tl_path top;
    TL_TRY(tl_path_resolve(folder, &top, err));
    sweeper s = {recovery};
    const tl_code rc = tl_table_insert(&s.folders, top.text, strlen(top.text)) ? sweep_all(&s, err)
                                                                               : tl_no_memory(err);
    tl_table_clear(&s.folders, NULL);
    return rc;
}
