/* Locks among writers, in TensorStore's protocol, and the readers' check for atomic commits. */
#include "kv/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static void lock_path(const tl_file_target *target, tl_path *path)
{
    stpcpy(stpcpy(path->text, target->path.text), TL_PRIVATE_SUFFIX);
}

/* Waits are polled, because a thread inside a blocking fcntl cannot be cancelled. */
static tl_code pause_for(int attempt, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    return tl_work_sleep(20e-6 * (double)tl_min(1 + attempt / 4, 250), err);
}

static tl_code wait_for_lock(int fd, tl_lock_kind kind, tl_error *err)
{
    for (int attempt = 0, cause; (cause = tl_os_lock(fd, kind)); attempt += attempt < 1000) {
        if (cause != EAGAIN)
            return tl_fail_os(err, cause,
                              "Cannot lock (on a file system without locks, set "
                              "\"file_io_locking\" to another mode)");
        TL_TRY(pause_for(attempt, err));
    }
    return TL_OK;
}

static void close_lock(tl_private_fd *lock)
{
    tl_os_lock(lock->fd, TL_LOCK_NONE);
    tl_private_close(lock);
}

/* The last holder renames or removes the file, so a lock counts only while the name leads to it. */
static tl_code lock_with_os(tl_file_target *target, const char *path, tl_private_fd *lock,
                            tl_error *err)
{
    for (;;) {
        TL_TRY(tl_file_create(target, path, 0, lock, err));
        struct stat held, named;
        tl_code rc = wait_for_lock(lock->fd, TL_LOCK_EXCLUSIVE, err);
        if (!rc && (fstat(lock->fd, &held) || stat(path, &named))) {
            if (errno != ENOENT && errno != ESTALE)
                rc = tl_fail_os(err, errno, "Cannot examine its lock file");
        } else if (!rc && held.st_ino == named.st_ino && held.st_dev == named.st_dev) {
            return TL_OK;
        }
        close_lock(lock);
        if (rc) return rc;
    }
}

static tl_code lock_by_creating(tl_file_target *target, const char *path, tl_private_fd *lock,
                                tl_error *err)
{
    const double deadline = tl_os_monotonic() + target->kv->locking.timeout;
    for (int attempt = 0;; attempt += attempt < 1000) {
        tl_code rc = tl_file_create(target, path, O_EXCL, lock, err);
        if (rc != TL_ALREADY_EXISTS) return rc;
        if (tl_os_monotonic() > deadline)
            return tl_fail(err, TL_DEADLINE_EXCEEDED,
                           "Timed out waiting for \"%s\"; remove it if no "
                           "writer is running",
                           path);
        TL_TRY(pause_for(attempt, err));
    }
}

tl_code tl_file_lock(tl_file_target *target, tl_private_fd *lock, tl_error *err)
{
    tl_path path;
    lock_path(target, &path);
    switch (target->kv->locking.mode) {
    case TL_LOCKING_OS: return lock_with_os(target, path.text, lock, err);
    case TL_LOCKING_LOCKFILE: return lock_by_creating(target, path.text, lock, err);
    default: return TL_OK;
    }
}

void tl_file_unlock(const tl_file_target *target, tl_private_fd *lock)
{
    if (lock->fd < 0) return;
    tl_path path;
    lock_path(target, &path);
    unlink(path.text);
    close_lock(lock);
}

/* A committer holds the file's lock while the count is odd. If the lock is free, it has died. */
static tl_code await_commit(const char *path, int64_t *count, tl_error *err)
{
    tl_private_fd file;
    if (!tl_private_open(&file, path, O_RDONLY | O_NONBLOCK))
        return tl_fail_os(err, errno, "Cannot open \"%s\"", path);
    struct stat status;
    tl_code rc = wait_for_lock(file.fd, TL_LOCK_SHARED, err);
    if (!rc && fstat(file.fd, &status)) rc = tl_fail_os(err, errno, "Cannot examine \"%s\"", path);
    close_lock(&file);
    if (rc) return rc;
    *count = status.st_size;
    if (*count % 2 == 0) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "\"%s\" records an atomic commit that was interrupted, "
                   "so the array may be half changed; this version cannot finish it",
                   path);
}

/* The count is the file's size, so that looking costs one stat. */
static tl_code commit_count(tl_kv *kv, const char *folder, int64_t *count, tl_error *err)
{
    tl_path path;
    struct stat status;
    TL_TRY(tl_file_path((tl_file_kv *)kv, folder, &path, err));
    stpcpy(path.text + strlen(path.text), ".tensorlith" TL_PRIVATE_SUFFIX);
    if (stat(path.text, &status))
        return errno == ENOENT || errno == ENOTDIR
                   ? TL_OK
                   : tl_fail_os(err, errno, "Cannot examine \"%s\"", path.text);
    *count = status.st_size;
    return *count % 2 ? await_commit(path.text, count, err) : TL_OK;
}

/* If the count of commits is what it was before the reads began, none overlapped them. */
tl_code tl_file_isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads,
                        void *arg, tl_error *err)
{
    for (int64_t before = *seen;; *seen = before) {
        const tl_code outcome = reads(arg, err);
        int64_t after = 0;
        TL_TRY(commit_count(kv, path, &after, err));
        if (after == before) return outcome;
        before = after;
    }
}
