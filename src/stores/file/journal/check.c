/* Checks a commit's conditions.
 *
 * Keys that it changes are checked under their marks. The others are checked after those marks are
 * made, and must not be staged by a live commit: of two that each read what the other writes, at
 * least one then sees the other. So reading needs no mark, and no permission to write.
 */
#include "stores/file/journal/commit.h"

/* TensorStore knows nothing of marks, and is kept out only by the keys' locks. All commits together
 * hold as many of those as a share of the process's descriptors allows. */
static _Atomic int64_t locks_held;

typedef struct checker {
    tl_file_commit *commit;
    tl_staged_file **changes;
    bool locked;
    int64_t most_locks;
    atomic_bool conflicted;
    _Atomic(const tl_staged_file *) blocker;
} checker;

void tl_staged_unlock(tl_staged_file *staged, const char *path)
{
    if (staged->lock.fd >= 0) locks_held--;
    tl_file_unlock_key(path, &staged->lock);
}

/* `status->kind` is 0 if nothing is there. */
static tl_code examine(const char *path, tl_os_status *status, tl_error *err)
{
    const int cause = tl_os_stat(path, status);
    return !cause || cause == ENOENT || cause == ENOTDIR ? TL_OK
                                                         : tl_fail_os(err, cause, "Cannot examine");
}

static bool is_value(const tl_os_status *status)
{
    return status->kind && status->kind != TL_OS_FOLDER;
}

static void compare(checker *c, const tl_staged_file *staged, const char *path,
                    const tl_os_status *status)
{
    const tl_generation now = is_value(status) ? tl_file_generation(path, status) : tl_no_value;
    if (staged->is_conditional && (now.length != staged->expected_length ||
                                   memcmp(now.bytes, staged->expected, now.length) != 0))
        c->conflicted = staged->change->conflicted = true;
}

static tl_code check_read(checker *c, const tl_staged_file *staged, const char *path, tl_error *err)
{
    tl_journal journal;
    tl_fate fate = TL_KEPT;
    TL_TRY(tl_journal_find(path, &journal, NULL, err));
    if (journal.id && (journal.live || journal.committed))
        TL_TRY(tl_staged_find(path, journal.id, &fate, err));
    if (fate && journal.live) {
        c->blocker = staged;
        return TL_OK;
    }
    tl_path file;
    tl_os_status status = {0};
    if (fate == TL_REPLACED)
        TL_TRY(examine(tl_staged_path(path, journal.id, fate, &file), &status, err));
    if (fate != TL_ERASED && !status.kind) {
        TL_TRY(tl_file_revalidate(path, err));
        TL_TRY(examine(path, &status, err));
    }
    compare(c, staged, path, &status);
    return TL_OK;
}

/* A writer that takes the key's lock from now on sees the mark, but one may have it already. */
static tl_code exclude_writers(const checker *c, tl_staged_file *staged, const char *path,
                               tl_error *err)
{
    tl_file_kv *kv = tl_staged_kv(staged);
    const bool keep = kv->locking.mode == TL_LOCKING_OS && locks_held < c->most_locks;
    if (!keep && c->commit->mount.is_local && !tl_file_has_lock(path)) return TL_OK;
    TL_TRY(tl_file_lock_key(kv, path, &staged->lock, err));
    if (staged->lock.fd >= 0) locks_held++;
    if (!keep) tl_staged_unlock(staged, path);
    return TL_OK;
}

static tl_code check_written(checker *c, tl_staged_file *staged, const char *path, tl_error *err)
{
    if (staged->is_conditional) TL_TRY(exclude_writers(c, staged, path, err));
    tl_os_status old;
    tl_path file;
    TL_TRY(tl_file_check_spelling(tl_staged_kv(staged), path, NULL, err));
    /* A deletion must not take the new value of a key that differs in case. */
    if (staged->fate == TL_ERASED)
        TL_TRY(tl_file_check_spelling(tl_staged_kv(staged),
                                      tl_staged_path(path, c->commit->id, TL_REPLACED, &file), NULL,
                                      err));
    TL_TRY(examine(path, &old, err));
    compare(c, staged, path, &old);
    const bool replaces = staged->fate == TL_REPLACED;
    if (replaces && old.kind == TL_OS_FOLDER) return tl_fail_os(err, EISDIR, "Cannot replace");
    /* This also fails if another host has taken us for dead, and swept the staged file away. */
    return tl_staged_postdate(tl_staged_path(path, c->commit->id, staged->fate, &file),
                              replaces && old.kind ? &old : NULL, err);
}

static tl_code check_one(void *arg, int64_t index, tl_error *err)
{
    checker *c = arg;
    tl_staged_file *staged = c->changes[index];
    const tl_change *change = staged->change;
    const bool written = c->locked && staged->fate;
    staged->change->conflicted = false;
    if (!written && !staged->is_conditional) return TL_OK;
    tl_path path;
    tl_code rc = tl_file_path(tl_staged_kv(staged), change->key, &path, err);
    if (!rc)
        rc = (written ? check_written(c, staged, path.text, err)
                      : check_read(c, staged, path.text, err));
    return tl_kv_wrap(change->store, change->key + strlen(change->store->path), "committing", rc,
                      err);
}

tl_code tl_commit_check(tl_file_commit *commit, tl_staged_file **changes, bool locked,
                        bool *conflicted, const tl_staged_file **blocker, tl_error *err)
{
    checker c = {
        .commit = commit, .changes = changes, .locked = locked, .most_locks = tl_file_most_locks()};
    const tl_code rc = tl_parallel_for((int64_t)commit->change_count, 0, check_one, &c, err);
    *conflicted = c.conflicted;
    *blocker = c.blocker;
    return rc;
}
