/* Locks among writers, in TensorStore's protocol.
 *
 * A writer holds KEY.__lock by a lock of the operating system, and so can take over a dead writer's
 * at once. Where those locks do not reach other hosts, it holds the file by having created it, and
 * keeps a second file, the flag, from before that until after its removal. The flag tells writers
 * on other mounts that the lock file is no leftover. Every holder leases its lock file. */
#include "stores/file/journal/journal.h"

#include <math.h>

#include "platform/process.h"

/* Also the path of a lock file's flag. */
static const char *lock_path(const char *path, tl_path *out)
{
    stpcpy(stpcpy(out->text, path), TL_PRIVATE_SUFFIX);
    return out->text;
}

/* Waits are polled, because a thread inside a blocking fcntl cannot be cancelled. */
tl_code tl_file_pause(tl_file_wait *wait, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_pins_yield();
    tl_log_waiting(&wait->log, "%s \"%s\"", wait->what, wait->path);
    wait->rounds += wait->rounds < 1000;
    return tl_work_sleep(20e-6 * (double)tl_min(1 + wait->rounds / 4, 250), err);
}

/* TL_UNIMPLEMENTED if the file system has no locks. */
static tl_code wait_for_lock(int fd, const char *path, tl_error *err)
{
    tl_file_wait wait = {.what = "the lock", .path = path};
    for (int cause; (cause = tl_os_lock(fd, TL_LOCK_EXCLUSIVE));) {
        if (tl_is_unsupported(cause)) return TL_UNIMPLEMENTED;
        if (cause != EAGAIN) return tl_fail_os(err, cause, "Cannot lock");
        TL_TRY(tl_file_pause(&wait, err));
    }
    return TL_OK;
}

int64_t tl_file_most_locks(void)
{
    return tl_min(tl_os_descriptor_limit() / 4, 1 << 14);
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
    tl_os_status held, named;
    int cause = tl_os_fstat(fd, &held);
    if (!cause) cause = tl_os_lstat(path, &named);
    if (cause) return cause == ESTALE ? ENOENT : cause;
    return tl_os_is_same_file(&held, &named) ? 0 : ENOENT;
}

int tl_file_try_lock(const char *path, int flags, tl_private_fd *lock)
{
    int cause = tl_private_open(lock, path, flags | TL_OS_UNTRUSTED);
    if (!cause)
        cause = tl_os_lock(lock->fd, flags == TL_OS_READ ? TL_LOCK_SHARED : TL_LOCK_EXCLUSIVE);
    if (!cause) cause = check_name(lock->fd, path);
    if (cause) tl_file_close_lock(lock);
    return cause;
}

/* A sweep may take the file between its making and its locking. Without locks, none takes it. */
tl_code tl_file_create_held(tl_file_target *target, const char *path, tl_private_fd *file,
                            tl_error *err)
{
    for (tl_file_wait wait = {.what = "the lock", .path = path};;) {
        TL_TRY(tl_file_create(target, path, file, err));
        int cause;
        tl_code rc = TL_OK;
        while (!rc && (cause = tl_os_lock(file->fd, TL_LOCK_EXCLUSIVE)) == EAGAIN)
            rc = tl_file_pause(&wait, err);
        if (!rc && (cause || check_name(file->fd, path) != ENOENT)) break;
        tl_file_close_lock(file);
        if (rc) return rc;
    }
    tl_lease_begin(file);
    return TL_OK;
}

/* Seconds until the lock file counts as abandoned, or TL_NO_FILE. A holder on this host keeps it
 * even while it is stopped. */
static double lease_of_lock(const char *path)
{
    const double left = tl_file_lease_of(path);
    if (left != 0) return left;
    int fd;
    const bool held = !tl_os_open(path, TL_OS_READ | TL_OS_UNTRUSTED, &fd) &&
                      tl_os_probe_lock(fd, 0, 0) == EAGAIN;
    tl_os_close(fd);
    return held ? TL_LEASE_SECONDS : 0;
}

static tl_code remove_abandoned(const char *path, tl_error *err)
{
    tl_log_info("Removing the abandoned \"%s\"", path);
    const int cause = tl_os_unlink(path);
    return cause && cause != ENOENT
               ? tl_fail_os(err, cause, "Cannot remove the abandoned \"%s\"", path)
               : TL_OK;
}

/* Removes a flag and its lock file if both are abandoned, or else sets `*left`. Of two waiters that
 * both did so, the later would remove the lock that the earlier has taken since, so a third file
 * lets only one at a time look and remove. */
static tl_code break_flagged(const char *path, double *left, tl_error *err)
{
    tl_path flag, guard;
    lock_path(path, &flag);
    *left = fmax(tl_file_lease_of(flag.text), lease_of_lock(path));
    if (*left != 0) return TL_OK;
    const char *name = strrchr(path, '/');
    tl_temporary_path(path, tl_id_as_leased(tl_table_hash(name, strlen(name))), &guard);
    tl_private_fd file;
    const int cause = tl_private_open(&file, guard.text, TL_OS_CREATE);
    if (cause) {
        if (cause != EEXIST) return tl_fail_os(err, cause, "Cannot create \"%s\"", guard.text);
        *left = tl_file_lease_of(guard.text);
        return *left == 0 ? remove_abandoned(guard.text, err) : TL_OK;
    }
    tl_private_close(&file);
    tl_code rc = TL_OK;
    const double of_lock = lease_of_lock(path);
    if (of_lock <= 0 && tl_file_lease_of(flag.text) == 0) {
        if (of_lock == 0) rc = remove_abandoned(path, err);
        if (!rc) rc = remove_abandoned(flag.text, err);
    }
    tl_os_unlink(guard.text);
    return rc;
}

static bool is_flagged(const tl_file_target *target, const char *path)
{
    tl_path flag;
    tl_os_status status;
    lock_path(path, &flag);
    if (!target->mount.is_local) tl_os_revalidate_name(flag.text);
    return !tl_is_missing(tl_os_lstat(flag.text, &status));
}

/* For a lock file that another made, and that we have locked. Returns what check_name does, or
 * EAGAIN if a flag is up. The file is renewed before the second look, since a writer on another
 * host may raise a flag meanwhile, and find it abandoned. */
static int take_over(const tl_file_target *target, const char *path, int fd)
{
    for (int look = 0;; look++) {
        const bool flagged = is_flagged(target, path);
        if (!target->mount.is_local) tl_os_revalidate_name(path);
        const int cause = check_name(fd, path);
        if (cause || flagged || look) return cause || !flagged ? cause : EAGAIN;
        tl_lease_renew(fd);
    }
}

/* Another user's lock file may be closed to our writing, and then cannot be taken over. It is
 * removed if its holder is dead: a shared lock shows that, or the lease where it cannot be read
 * either. The flag lets only one at a time look and remove. */
static tl_code break_foreign(tl_file_target *target, const char *path, double *left, tl_error *err)
{
    tl_path flag;
    tl_private_fd shared, raised;
    const int cause = tl_file_try_lock(path, TL_OS_READ, &shared);
    if (cause == EAGAIN || cause == ENOENT) return TL_OK;
    if (cause && cause != EACCES) return tl_fail_os(err, cause, "Cannot open its lock file");
    if (cause && (*left = tl_file_lease_of(path)) != 0) return TL_OK;
    tl_code rc = tl_file_create(target, lock_path(path, &flag), &raised, err);
    if (!rc) {
        tl_private_close(&raised);
        if (!target->mount.is_local) tl_os_revalidate_name(path);
        if (cause ? tl_file_lease_of(path) == 0 : !check_name(shared.fd, path))
            rc = remove_abandoned(path, err);
        tl_os_unlink(flag.text);
    }
    tl_file_close_lock(&shared);
    return rc == TL_ALREADY_EXISTS ? break_flagged(path, left, err) : rc;
}

/* For a mount that refuses locks, as NFS does without its lock service. `made` is NULL, or the lock
 * file that the attempt has made in vain. */
static tl_code turn_to_lock_files(tl_file_target *target, const char *made, tl_error *err)
{
    target->kv->has_met_no_locks = true;
    target->mount.shares_locks = false;
    if (made) TL_TRY(remove_abandoned(made, err));
    return TL_ALREADY_EXISTS;
}

/* This and the next make one attempt. TL_ALREADY_EXISTS says to wait and make another. */
static tl_code lock_with_os(tl_file_target *target, const char *path, tl_private_fd *lock,
                            tl_error *err)
{
    for (;;) {
        tl_code rc = tl_file_create(target, path, lock, err);
        const bool made = !rc;
        if (rc && rc != TL_ALREADY_EXISTS) return rc;
        const int refusal = made ? 0 : tl_private_open(lock, path, TL_OS_WRITE | TL_OS_UNTRUSTED);
        if (refusal == ENOENT) continue;
        if (refusal) {
            if (refusal != EACCES) return tl_fail_os(err, refusal, "Cannot open its lock file");
            TL_TRY(break_foreign(target, path, &(double){0}, err));
            return TL_ALREADY_EXISTS;
        }
        rc = wait_for_lock(lock->fd, path, err);
        const int cause = rc     ? 0
                          : made ? check_name(lock->fd, path)
                                 : take_over(target, path, lock->fd);
        if (!rc && !cause) break;
        tl_file_close_lock(lock);
        if (rc == TL_UNIMPLEMENTED) return turn_to_lock_files(target, made ? path : NULL, err);
        if (rc) return rc;
        if (cause == ENOENT) continue;
        if (cause != EAGAIN) return tl_fail_os(err, cause, "Cannot examine its lock file");
        TL_TRY(break_flagged(path, &(double){0}, err));
        return TL_ALREADY_EXISTS;
    }
    tl_lease_begin(lock);
    return TL_OK;
}

/* In the mode "lockfile", a lock file without a flag may be TensorStore's, which has no lease. */
static tl_code lock_with_flag(tl_file_target *target, const char *path, tl_private_fd *lock,
                              tl_error *err)
{
    tl_path flag;
    tl_code rc = tl_file_create(target, lock_path(path, &flag), lock, err);
    if (rc == TL_ALREADY_EXISTS) TL_TRY(break_flagged(path, &(double){0}, err));
    if (rc) return rc;
    tl_private_close(lock);
    rc = tl_file_create_held(target, path, lock, err);
    if (rc == TL_ALREADY_EXISTS && target->kv->locking.mode != TL_LOCKING_LOCKFILE &&
        lease_of_lock(path) == 0) {
        rc = remove_abandoned(path, err);
        if (!rc) rc = tl_file_create_held(target, path, lock, err);
    }
    if (rc) tl_os_unlink(flag.text);
    lock->has_flag = !rc;
    return rc;
}

/* Every write on such a mount takes a lock, so the level info has only the process's first. */
static void log_lock_files(const char *path)
{
    static atomic_bool was_logged;
    if (!tl_log_is_on(TL_LOG_INFO)) return;
    const tl_log_level level = atomic_exchange(&was_logged, true) ? TL_LOG_DEBUG : TL_LOG_INFO;
    tl_log(level, "The mount's locks may not reach other hosts, so \"%s\" is a leased lock file",
           path);
}

static tl_code take(tl_file_target *target, tl_locking_mode mode, tl_private_fd *lock,
                    tl_error *err)
{
    TL_TRY(tl_file_learn_mount(target, err));
    tl_path path;
    lock_path(target->path.text, &path);
    const bool by_creating = mode == TL_LOCKING_LOCKFILE;
    const double deadline = by_creating ? tl_os_monotonic() + target->kv->locking.timeout : 0;
    if (!target->mount.shares_locks && mode == TL_LOCKING_OS) log_lock_files(path.text);
    tl_file_wait wait = {.what = "the lock", .path = path.text};
    while (by_creating || mode == TL_LOCKING_OS) {
        const tl_code rc = (!target->mount.shares_locks ? lock_with_flag
                            : by_creating               ? tl_file_create_held
                                          : lock_with_os)(target, path.text, lock, err);
        if (!rc) break;
        if (rc != TL_ALREADY_EXISTS) return rc;
        if (by_creating && tl_os_monotonic() > deadline)
            return tl_fail(err, TL_DEADLINE_EXCEEDED,
                           "Timed out waiting for \"%s\"; remove it if no writer is running",
                           path.text);
        TL_TRY(tl_file_pause(&wait, err));
    }
    /* The holder must see what the last one wrote, on whichever host. */
    if (!target->mount.is_local) tl_os_revalidate_name(target->path.text);
    return TL_OK;
}

static tl_code take_at(tl_file_kv *kv, const char *path, tl_locking_mode mode, tl_private_fd *lock,
                       tl_error *err)
{
    tl_file_target target;
    tl_file_target_init(&target, kv, &(tl_write_options){0});
    stpcpy(target.path.text, path);
    const tl_code rc = take(&target, mode, lock, err);
    return rc && rc != TL_CANCELLED ? tl_wrap(err, rc, "Error locking \"%s\"", path) : rc;
}

tl_code tl_file_lock_key(tl_file_kv *kv, const char *path, tl_private_fd *lock, tl_error *err)
{
    return take_at(kv, path, kv->locking.mode, lock, err);
}

tl_code tl_file_lock_mark(tl_file_kv *kv, const char *mark, tl_private_fd *lock, tl_error *err)
{
    return take_at(kv, mark, TL_LOCKING_OS, lock, err);
}

/* A commit marks first and then looks for the lock, so one of the two always sees the other. */
tl_code tl_file_lock(tl_file_target *target, tl_private_fd *lock, tl_error *err)
{
    for (bool first = true;; first = false) {
        TL_TRY(take(target, target->kv->locking.mode, lock, err));
        tl_journal journal = {0};
        tl_fate fate = TL_KEPT;
        const bool local = target->mount.is_local;
        tl_code rc = local ? tl_journal_read(target->path.text, &journal, err) : TL_OK;
        if (!rc && (journal.id || !local))
            rc = tl_journal_examine(target->path.text, &journal, &fate, err);
        if (!rc && !fate && !(first && journal.id && !journal.live)) return TL_OK;
        tl_file_unlock(target, lock);
        if (rc) return rc;
        TL_TRY(tl_journal_await(target->kv, target->path.text, false, err));
    }
}

bool tl_file_has_lock(const char *path)
{
    tl_path lock;
    tl_os_status status;
    return tl_os_lstat(lock_path(path, &lock), &status) != ENOENT;
}

bool tl_file_lock_is_lost(const char *path, const tl_private_fd *lock)
{
    if (!tl_lease_may_have_lapsed(lock)) return false;
    tl_path name, flag;
    tl_lease_renew(lock->fd);
    tl_os_revalidate_name(lock_path(path, &name));
    if (check_name(lock->fd, name.text) == ENOENT) {
        tl_log_info("The lease on \"%s\" ran out, and another writer took the lock", name.text);
        return true;
    }
    /* An old flag without its lock file is abandoned, and ours will be alone for a moment. */
    if (lock->has_flag) tl_os_touch_path(lock_path(name.text, &flag));
    return false;
}

/* Under a flag the file is closed first, since a network file system renames an open one rather
 * than remove it. */
void tl_file_unlock_key(const char *path, tl_private_fd *lock)
{
    if (lock->fd < 0) return;
    tl_path name, flag;
    const bool ours = !tl_file_lock_is_lost(path, lock), has_flag = lock->has_flag;
    if (has_flag) tl_file_close_lock(lock);
    if (ours) tl_os_unlink(lock_path(path, &name));
    if (ours && has_flag) tl_os_unlink(lock_path(name.text, &flag));
    tl_file_close_lock(lock);
}

tl_code tl_file_clear_lock(tl_file_kv *kv, const char *path, double *left, tl_error *err)
{
    tl_file_target target;
    tl_file_target_init(&target, kv, &(tl_write_options){0});
    stpcpy(target.path.text, path);
    TL_TRY(tl_file_learn_mount(&target, err));
    tl_path name;
    tl_private_fd lock = {.fd = -1};
    lock_path(path, &name);
    *left = 0;
    if (is_flagged(&target, name.text)) return break_flagged(name.text, left, err);
    if (kv->locking.mode != TL_LOCKING_OS) return TL_OK;
    tl_code rc = TL_OK;
    if (target.mount.shares_locks) {
        const int cause = tl_file_try_lock(name.text, TL_OS_WRITE, &lock);
        if (cause == EACCES) return break_foreign(&target, name.text, left, err);
        if (!cause && take_over(&target, name.text, lock.fd)) tl_file_close_lock(&lock);
    } else if ((*left = lease_of_lock(name.text)) == 0) {
        rc = lock_with_flag(&target, name.text, &lock, err);
    }
    if (lock.fd >= 0 && !lock.has_flag) rc = remove_abandoned(name.text, err);
    if (lock.has_flag) tl_file_unlock_key(path, &lock);
    tl_file_close_lock(&lock);
    return rc == TL_ALREADY_EXISTS ? TL_OK : rc;
}
