/* Locks among writers, in TensorStore's protocol. */
#include "kv/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static const char *lock_path(const char *path, tl_path *out)
{
    stpcpy(stpcpy(out->text, path), TL_PRIVATE_SUFFIX);
    return out->text;
}

/* Waits are polled, because a thread inside a blocking fcntl cannot be cancelled. */
tl_code tl_file_pause(int *waits, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_pins_yield();
    *waits += *waits < 1000;
    return tl_work_sleep(20e-6 * (double)tl_min(1 + *waits / 4, 250), err);
}

static tl_code wait_for_lock(int fd, tl_error *err)
{
    for (int waits = 0, cause; (cause = tl_os_lock(fd, TL_LOCK_EXCLUSIVE));) {
        if (cause != EAGAIN)
            return tl_fail_os(err, cause,
                              "Cannot lock (on a file system without locks, set "
                              "\"file_io_locking\" to another mode)");
        TL_TRY(tl_file_pause(&waits, err));
    }
    return TL_OK;
}

void tl_file_close_lock(tl_private_fd *lock)
{
    if (lock->fd >= 0) tl_os_lock(lock->fd, TL_LOCK_NONE);
    tl_private_close(lock);
}

/* The last holder renames or removes the file, so a lock counts only while the name leads to it.
 * Returns 0, ENOENT if it does not, or another errno value. */
static int check_name(int fd, const char *path)
{
    struct stat held, named;
    if (fstat(fd, &held) || lstat(path, &named)) return errno == ESTALE ? ENOENT : errno;
    return held.st_ino == named.st_ino && held.st_dev == named.st_dev ? 0 : ENOENT;
}

int tl_file_try_lock(const char *path, int flags, tl_private_fd *lock)
{
    if (!tl_private_open(lock, path, flags | O_NOFOLLOW | O_NONBLOCK)) return errno;
    int cause = tl_os_lock(lock->fd, flags == O_RDONLY ? TL_LOCK_SHARED : TL_LOCK_EXCLUSIVE);
    if (!cause) cause = check_name(lock->fd, path);
    if (cause) tl_file_close_lock(lock);
    return cause;
}

/* A sweep may take the file between its making and its locking. Without locks, none takes it. */
tl_code tl_file_create_held(tl_file_target *target, const char *path, tl_private_fd *file,
                            tl_error *err)
{
    for (int waits = 0;;) {
        TL_TRY(tl_file_create(target, path, O_EXCL, file, err));
        int cause;
        tl_code rc = TL_OK;
        while (!rc && (cause = tl_os_lock(file->fd, TL_LOCK_EXCLUSIVE)) == EAGAIN)
            rc = tl_file_pause(&waits, err);
        if (!rc && (cause || check_name(file->fd, path) != ENOENT)) return TL_OK;
        tl_file_close_lock(file);
        if (rc) return rc;
    }
}

static tl_code lock_with_os(tl_file_target *target, const char *path, tl_private_fd *lock,
                            tl_error *err)
{
    for (;;) {
        TL_TRY(tl_file_create(target, path, O_NOFOLLOW | O_NONBLOCK, lock, err));
        tl_code rc = wait_for_lock(lock->fd, err);
        const int cause = rc ? 0 : check_name(lock->fd, path);
        if (!rc && !cause) return TL_OK;
        if (cause && cause != ENOENT) rc = tl_fail_os(err, cause, "Cannot examine its lock file");
        tl_file_close_lock(lock);
        if (rc) return rc;
    }
}

static tl_code lock_by_creating(tl_file_target *target, const char *path, tl_private_fd *lock,
                                tl_error *err)
{
    const double deadline = tl_os_monotonic() + target->kv->locking.timeout;
    for (int waits = 0;;) {
        tl_code rc = tl_file_create_held(target, path, lock, err);
        if (rc != TL_ALREADY_EXISTS) return rc;
        if (tl_os_monotonic() > deadline)
            return tl_fail(err, TL_DEADLINE_EXCEEDED,
                           "Timed out waiting for \"%s\"; remove it if no "
                           "writer is running",
                           path);
        TL_TRY(tl_file_pause(&waits, err));
    }
}

static tl_code take(tl_file_target *target, tl_private_fd *lock, tl_error *err)
{
    tl_path path;
    lock_path(target->path.text, &path);
    switch (target->kv->locking.mode) {
    case TL_LOCKING_OS: return lock_with_os(target, path.text, lock, err);
    case TL_LOCKING_LOCKFILE: return lock_by_creating(target, path.text, lock, err);
    default: return TL_OK;
    }
}

tl_code tl_file_lock_key(tl_file_kv *kv, const char *path, tl_private_fd *lock, tl_error *err)
{
    tl_file_target target;
    target.kv = kv;
    target.is_private = false;
    target.options = (tl_write_options){0};
    stpcpy(target.path.text, path);
    const tl_code rc = take(&target, lock, err);
    return rc && rc != TL_CANCELLED ? tl_wrap(err, rc, "Error locking \"%s\"", path) : rc;
}

/* A commit marks first and then looks for the lock, so one of the two always sees the other. */
tl_code tl_file_lock(tl_file_target *target, tl_private_fd *lock, tl_error *err)
{
    for (bool first = true;; first = false) {
        TL_TRY(take(target, lock, err));
        tl_journal journal;
        tl_fate fate;
        const tl_code rc = tl_journal_examine(target->path.text, &journal, &fate, err);
        if (!rc && !fate && !(first && journal.id && !journal.live)) return TL_OK;
        tl_file_unlock(target, lock);
        if (rc) return rc;
        TL_TRY(tl_journal_await(target->kv, target->path.text, false, err));
    }
}

bool tl_file_has_lock(const char *path)
{
    tl_path lock;
    struct stat status;
    return !lstat(lock_path(path, &lock), &status) || errno != ENOENT;
}

void tl_file_unlock_key(const char *path, tl_private_fd *lock)
{
    if (lock->fd < 0) return;
    tl_path name;
    unlink(lock_path(path, &name));
    tl_file_close_lock(lock);
}
