/* Removes the private files of dead processes, and never those of a live one.
 *
 * A process keeps its temporary files and key locks locked. Staged files are too many for that, so
 * a commit locks one temporary file with its id, in their folder or one above.
 */
#include "stores/file/journal/journal.h"

#include <math.h>

tl_code tl_sweep_remove(tl_recovery *recovery, const char *path, tl_error *err)
{
    tl_os_status status;
    int cause = tl_os_lstat(path, &status);
    if (!cause) cause = tl_os_unlink(path);
    if (cause)
        return cause == ENOENT ? TL_OK : tl_fail_os(err, cause, "Cannot remove \"%s\"", path);
    recovery->files_removed++;
    recovery->bytes_removed += status.size;
    return TL_OK;
}

static bool is_temporary(const char *name)
{
    return *name == '.' && tl_file_parse_id(name + 1) &&
           tl_streq(name + 1 + TL_ID_DIGITS, TL_PRIVATE_SUFFIX);
}

static void note_in_use(tl_recovery *recovery, double lease_left)
{
    recovery->files_in_use++;
    recovery->lease_left = fmax(recovery->lease_left, lease_left);
}

/* 0 if the lock of this open file is all that counts. */
static double lease_left(const char *path, int fd, uint64_t id)
{
    tl_os_status status;
    if (tl_os_fstat(fd, &status)) return TL_LEASE_UNKNOWN;
    return tl_goes_by_lease(path, &status, id) ? fmax(tl_file_lease_of(path), 0) : 0;
}

static tl_code sweep_temporary(tl_recovery *recovery, const char *path, uint64_t id, tl_error *err)
{
    tl_private_fd lock;
    int cause = tl_file_try_lock(path, TL_OS_WRITE, &lock);
    /* The successor of a read-only file is read-only too. */
    if (cause == EACCES) cause = tl_file_try_lock(path, TL_OS_READ, &lock);
    const double left = cause ? 0 : lease_left(path, lock.fd, id);
    if (left > 0 || (cause && cause != ENOENT)) note_in_use(recovery, left);
    const tl_code rc = cause || left > 0 ? TL_OK : tl_sweep_remove(recovery, path, err);
    tl_file_close_lock(&lock);
    return rc;
}

/* `path` is that of a key's lock file, or of its flag. */
static tl_code sweep_lock(tl_recovery *recovery, const char *path, tl_error *err)
{
    tl_os_status before, after;
    const int cause = tl_os_lstat(path, &before);
    if (cause)
        return cause == ENOENT ? TL_OK : tl_fail_os(err, cause, "Cannot examine \"%s\"", path);
    tl_path key;
    char *end = stpcpy(key.text, path);
    for (int i = 0; i < 2 && tl_ends_with(key.text, TL_PRIVATE_SUFFIX); i++) {
        if (i && tl_ends_with(path, "/" TL_MARK TL_PRIVATE_SUFFIX)) break;
        *(end -= strlen(TL_PRIVATE_SUFFIX)) = '\0';
    }
    double left;
    TL_TRY(tl_file_clear_lock(recovery->kv, key.text, &left, err));
    if (tl_os_lstat(path, &after)) {
        recovery->files_removed++;
        recovery->bytes_removed += before.size;
    } else if (left > 0 || recovery->kv->locking.mode == TL_LOCKING_OS) {
        note_in_use(recovery, left);
    }
    return TL_OK;
}

tl_code tl_sweep_unlocked(tl_recovery *recovery, const char *folder, const char *name,
                          tl_error *err)
{
    if (!tl_ends_with(name, TL_PRIVATE_SUFFIX) || tl_streq(name, TL_MARK)) return TL_OK;
    tl_path path;
    tl_path_beside(folder, name, &path);
    return is_temporary(name)
               ? sweep_temporary(recovery, path.text, tl_file_parse_id(name + 1), err)
               : sweep_lock(recovery, path.text, err);
}

typedef struct neighbours {
    tl_recovery recovery;
    const char *folder;
    int seen;
} neighbours;

/* The limit keeps the time to fill a folder, file by file, from growing with its square. */
static tl_code sweep_neighbour(void *arg, const char *name, bool is_folder, tl_error *err)
{
    enum { MOST_ENTRIES = 4096 };
    neighbours *n = arg;
    if (++n->seen > MOST_ENTRIES) return tl_fail(err, TL_CANCELLED, "The folder is too large");
    if (!is_folder && is_temporary(name)) tl_sweep_unlocked(&n->recovery, n->folder, name, err);
    return TL_OK;
}

void tl_sweep_beside(tl_file_kv *kv, const char *path)
{
    tl_path folder;
    neighbours n = {.recovery = {.kv = kv}, .folder = tl_path_beside(path, "", &folder)};
    tl_file_scan(n.folder, sweep_neighbour, &n, &(tl_error){0});
}

/* Whatever cannot be shown to be dead counts as alive. */
static bool is_alive(const char *folder, uint64_t id)
{
    tl_path above, owner;
    tl_path_beside(folder, "", &above);
    do {
        int fd;
        const int cause = tl_os_open(tl_temporary_path(above.text, id, &owner),
                                     TL_OS_READ | TL_OS_UNTRUSTED, &fd);
        if (cause && !tl_is_missing(cause)) return true;
        const bool held =
            fd >= 0 && (tl_os_probe_lock(fd, 0, 0) || lease_left(owner.text, fd, id) > 0);
        tl_os_close(fd);
        if (held) return true;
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
    s->recovery->lease_left = fmax(s->recovery->lease_left, left->lease_left);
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
    /* A private folder is a checkpoint on its way, which ops/dead_saves.c deals with. */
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
        if (!entry->cost || tl_os_rmdir(tl_path_beside(entry->key, "", &above))) continue;
        tl_path_up(&above);
        tl_table_find(&s->folders, above.text, strlen(above.text))->cost = 1;
    }
    return TL_OK;
}

static tl_code sweep_once(tl_recovery *recovery, const char *folder, tl_error *err)
{
    tl_path top;
    TL_TRY(tl_path_resolve(folder, &top, err));
    sweeper s = {.recovery = recovery};
    const tl_code rc = tl_table_insert(&s.folders, top.text, strlen(top.text)) ? sweep_all(&s, err)
                                                                               : tl_no_memory(err);
    tl_table_clear(&s.folders, NULL);
    return rc;
}

/* A holder that lives renews its lease meanwhile. File times may be as coarse as two seconds. */
tl_code tl_sweep(tl_recovery *recovery, const char *folder, tl_error *err)
{
    TL_TRY(sweep_once(recovery, folder, err));
    if (recovery->lease_left <= 0) return TL_OK;
    const double wait = recovery->lease_left * (1 + 2.0 / TL_LEASE_SECONDS) + 0.1;
    tl_log_info("Waiting %.0f s for leases in \"%s\" to run out", wait, folder);
    for (const double end = tl_os_monotonic() + wait; tl_os_monotonic() < end;)
        TL_TRY(tl_work_sleep(0.05, err));
    recovery->files_in_use = 0;
    return sweep_once(recovery, folder, err);
}
