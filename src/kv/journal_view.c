/* Keeps readers to one side of each commit, without making them wait or write.
 *
 * A reader takes a shared lock on one byte of the folder itself. The byte says which commit it
 * reads through, and a commit that has taken effect renames nothing while any other is locked.
 */
#include "kv/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { HURRY_BYTE, FIRST_VIEW_BYTE };
enum { MOST_UNPINNED_ATTEMPTS = 3 };

static const char pin_key;

/* Counts the reads in this process that went through a commit. If it stands still, all that an
 * operation read is from before its pin, even what it read through other futures. */
static _Atomic uint64_t glimpses;

static int64_t view_byte(uint64_t through)
{
    return FIRST_VIEW_BYTE + (through ? 1 + (int64_t)(through >> 2) : 0);
}

/* A mark changes the folder's time as it comes, provided that the clock has ticked. */
static int64_t token_of(const struct stat *status)
{
    const uint64_t revision = (uint64_t)tl_file_revision(status);
    return revision ? (int64_t)(revision ^ status->st_ino * 0x9e3779b97f4a7c15u) : 0;
}

static uint64_t in_effect(tl_journal journal)
{
    return journal.committed ? journal.id : 0;
}

static void enter(tl_pin *pin, const char *folder)
{
    *pin = (tl_pin){.outer = tl_scope_get(&pin_key), .folder = folder, .length = strlen(folder)};
    pin->file.fd = -1;
    tl_scope_enter(&pin->scope, &pin_key, pin);
}

static bool open_folder(tl_private_fd *file, const char *folder)
{
    return tl_private_open(file, folder, O_RDONLY | O_DIRECTORY);
}

/* The mark is read again under the lock. A commit that takes effect later will see the lock. */
static tl_code settle(tl_pin *pin, tl_error *err)
{
    const char *folder = pin->folder;
    struct stat status;
    if (!open_folder(&pin->file, folder) || fstat(pin->file.fd, &status)) {
        if (!tl_is_missing(errno) && errno != EACCES)
            return tl_fail_os(err, errno, "Cannot open \"%s\"", folder);
        return TL_OK;
    }
    /* Elsewhere stat() may answer from a cache, so an unchanged time proves nothing. */
    const int64_t token = tl_os_mount_of(folder, status.st_dev).is_local ? token_of(&status) : 0;
    tl_journal journal;
    TL_TRY(tl_journal_read(folder, &journal, err));
    do {
        pin->through = in_effect(journal);
        if (tl_os_share_byte(pin->file.fd, view_byte(pin->through))) {
            tl_private_close(&pin->file);
            break;
        }
        TL_TRY(tl_journal_read(folder, &journal, err));
        if (in_effect(journal) != pin->through) tl_os_lock(pin->file.fd, TL_LOCK_NONE);
    } while (in_effect(journal) != pin->through);
    pin->token = journal.id ? 0 : token;
    if (pin->through) glimpses++;
    return TL_OK;
}

tl_code tl_pin_put(tl_pin *pin, const char *folder, tl_error *err)
{
    enter(pin, folder);
    const tl_code rc = settle(pin, err);
    if (rc) tl_pin_take_out(pin);
    return rc;
}

void tl_pin_take_out(tl_pin *pin)
{
    tl_scope_leave(&pin->scope);
    tl_file_close_lock(&pin->file);
}

void tl_pins_yield(void)
{
    for (tl_pin *pin = tl_scope_get(&pin_key); pin; pin = pin->outer)
        if (pin->file.fd >= 0 && !atomic_exchange(&pin->lost, true))
            tl_os_lock(pin->file.fd, TL_LOCK_NONE);
}

/* Metadata is checked all the same: an array may have been moved, with its mark, into a group. */
bool tl_pin_covers(const char *path)
{
    const tl_pin *pin = tl_scope_get(&pin_key);
    return pin && pin->is_plain && strncmp(path, pin->folder, pin->length) == 0 &&
           !tl_is_metadata_name(strrchr(path, '/') + 1);
}

tl_code tl_check_absence(const char *path, tl_error *err)
{
    tl_pin *pin = tl_scope_get(&pin_key);
    if (!pin || !pin->is_plain || strncmp(path, pin->folder, pin->length) != 0)
        return tl_path_check_folders(path, 0, err);
    const uint64_t folder = tl_table_hash(path, (size_t)(strrchr(path, '/') - path));
    if (pin->checked != folder) TL_TRY(tl_path_check_folders(path, pin->length, err));
    pin->checked = folder;
    return TL_OK;
}

tl_code tl_journal_look(const char *path, const tl_pin *pin, uint64_t *id, tl_error *err)
{
    tl_journal journal;
    TL_TRY(tl_journal_read(path, &journal, err));
    *id = in_effect(journal);
    if (*id && pin && *id != pin->through && pin->file.fd >= 0 && !pin->lost) {
        TL_TRY(tl_journal_read(pin->folder, &journal, err));
        if (journal.id == *id) *id = 0;
    }
    if (*id) glimpses++;
    return TL_OK;
}

/* For a small read, a lock would cost more than reading again now and then. */
static bool read_unpinned(const char *folder, int64_t token, tl_step reads, void *arg,
                          tl_code *outcome, tl_error *err)
{
    tl_pin pin;
    enter(&pin, folder);
    pin.is_plain = true;
    *outcome = reads(arg, err);
    tl_pin_take_out(&pin);
    struct stat status;
    return *outcome == TL_WOULD_BLOCK || (!stat(folder, &status) && token_of(&status) == token);
}

/* Whether the path leads to the same folder, or with `untouched` to one that has not changed. */
static bool is_still(const char *folder, const struct stat *before, bool untouched)
{
    struct stat now;
    if (stat(folder, &now)) return !before->st_ino;
    return now.st_ino == before->st_ino &&
           (!untouched || tl_nanoseconds(now.st_ctim) == tl_nanoseconds(before->st_ctim));
}

static tl_code read_pinned(const char *folder, int attempt, _Atomic int64_t *seen, tl_step reads,
                           void *arg, bool *holds, tl_error *err)
{
    tl_pin pin;
    *holds = true;
    TL_TRY(tl_pin_put(&pin, folder, err));
    const bool locked = pin.file.fd >= 0;
    const uint64_t glimpsed = glimpses;
    *seen = pin.token;
    pin.is_plain = locked && !pin.through;
    struct stat before = {0};
    if (!pin.is_plain && (locked ? fstat(pin.file.fd, &before) : stat(folder, &before)))
        before.st_ino = 0;
    tl_code rc = reads(arg, err);
    if (!locked) {
        *holds = attempt >= MOST_UNPINNED_ATTEMPTS || is_still(folder, &before, true);
    } else if (pin.lost || (pin.through && !is_still(folder, &before, false))) {
        *holds = false;
    } else if (glimpses != glimpsed) {
        tl_journal journal;
        const tl_code found = tl_journal_read(folder, &journal, err);
        rc = found ? found : rc;
        *holds = found || !journal.committed || journal.id == pin.through;
    }
    tl_pin_take_out(&pin);
    return rc;
}

tl_code tl_file_isolate(tl_kv *kv, const char *prefix, _Atomic int64_t *seen, tl_step reads,
                        void *arg, tl_error *err)
{
    tl_path folder;
    TL_TRY(tl_file_path((tl_file_kv *)kv, prefix, &folder, err));
    /* An array that is one file is replaced in one step, and opening it looks for a mark. */
    if (!tl_ends_with(folder.text, "/")) return reads(arg, err);
    tl_code rc;
    const int64_t token = *seen;
    if (token && !tl_work_may_wait() && read_unpinned(folder.text, token, reads, arg, &rc, err))
        return rc;
    tl_private_fd hurry = {.fd = -1};
    for (int attempt = 0;; attempt += attempt < MOST_UNPINNED_ATTEMPTS) {
        bool holds;
        rc = read_pinned(folder.text, attempt, seen, reads, arg, &holds, err);
        if (holds || rc == TL_WOULD_BLOCK || rc == TL_CANCELLED) break;
        /* No commit starts here from now on, so only those under way can spoil another attempt. */
        if (hurry.fd < 0 && open_folder(&hurry, folder.text))
            tl_os_share_byte(hurry.fd, HURRY_BYTE);
    }
    tl_file_close_lock(&hurry);
    return rc;
}

/* Waits until no byte is locked from `first` up to `end`, nor with `beyond` any after that. */
static tl_code await_readers(const char *folder, int64_t first, int64_t end, bool beyond,
                             tl_error *err)
{
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return tl_is_missing(errno) || errno == EACCES
                   ? TL_OK
                   : tl_fail_os(err, errno, "Cannot open \"%s\"", folder);
    tl_code rc = TL_OK;
    for (int waits = 0; !rc && (tl_os_probe_lock(fd, first, end - first) == EAGAIN ||
                                (beyond && tl_os_probe_lock(fd, end + 1, 0) == EAGAIN));)
        rc = tl_file_pause(&waits, err);
    close(fd);
    return rc;
}

tl_code tl_await_hurried_readers(const char *folder, tl_error *err)
{
    return await_readers(folder, HURRY_BYTE, FIRST_VIEW_BYTE, false, err);
}

tl_code tl_await_earlier_readers(const char *folder, uint64_t id, tl_error *err)
{
    return await_readers(folder, FIRST_VIEW_BYTE, view_byte(id), true, err);
}
