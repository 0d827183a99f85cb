/* Keeps readers to one side of each commit, without making them wait or write.
 *
 * A reader takes a shared lock on one byte of the folder itself. The byte says which commit it
 * reads through, and a commit that has taken effect renames nothing while any other is locked.
 */
#include "stores/file/journal/journal.h"

#include <stdlib.h>

#include "kv/isolation.h"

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
static int64_t token_of(const tl_os_status *status)
{
    const uint64_t revision = (uint64_t)tl_file_revision(status);
    return revision ? (int64_t)(revision ^ status->inode * 0x9e3779b97f4a7c15u) : 0;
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

static int open_folder(tl_private_fd *file, const char *folder)
{
    return tl_private_open(file, folder, TL_OS_READ | TL_OS_FOLDER_ONLY);
}

/* The mark is read again under the lock. A commit that takes effect later will see the lock. */
static tl_code settle(tl_pin *pin, tl_error *err)
{
    const char *folder = pin->folder;
    tl_os_status status;
    pin->glimpsed = glimpses;
    int cause = open_folder(&pin->file, folder);
    const bool opened = !cause;
    if (opened)
        cause = tl_os_fstat(pin->file.fd, &status);
    else if (cause == EACCES)
        cause = tl_os_stat(folder, &status);
    if (tl_is_missing(cause) || cause == EACCES) return TL_OK;
    if (cause) return tl_fail_os(err, cause, "Cannot open \"%s\"", folder);
    pin->inode = status.inode;
    pin->changed = status.changed;
    pin->is_remote = !tl_os_mount_of(folder, status.device).is_local;
    /* On a remote mount stat() may answer from a cache, so an unchanged time proves nothing. */
    const int64_t token = pin->is_remote || !opened ? 0 : token_of(&status);
    tl_journal journal;
    TL_TRY(tl_journal_read(folder, &journal, err));
    do {
        pin->through = in_effect(journal);
        if (!opened) break;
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

static void yield_pin(tl_pin *pin)
{
    if (pin->file.fd >= 0 && !atomic_exchange(&pin->lost, true))
        tl_os_lock(pin->file.fd, TL_LOCK_NONE);
}

void tl_pins_yield(void)
{
    for (tl_pin *pin = tl_scope_get(&pin_key); pin; pin = pin->outer) yield_pin(pin);
    tl_isolation_yield();
}

/* Whether the path leads to the same folder, or with `untouched` to one that has not changed. */
static bool is_still(const tl_pin *pin, bool untouched)
{
    tl_os_status now;
    if (pin->is_remote && pin->file.fd >= 0) tl_os_revalidate_file(pin->file.fd);
    if (tl_os_stat(pin->folder, &now)) return !pin->inode;
    return now.inode == pin->inode && (!untouched || now.changed == pin->changed);
}

/* Clears `*intact` if a commit has come between the reads under the pin.
 *
 * A commit that the pin did not hold up may have come and gone, and then only the folder's time
 * tells. Other writes move that too, so it spoils only a few attempts, and none on a remote mount
 * where chunks lie in the folder itself. */
static tl_code check_pin(const tl_pin *pin, int attempt, bool *intact, tl_error *err)
{
    const bool locked = pin->file.fd >= 0, holds_up = locked && !pin->is_remote;
    if (locked && pin->is_remote && !pin->lost && pin->values_read < 2) return TL_OK;
    if (!holds_up && attempt >= TL_MAX_RESTARTS)
        return tl_fail(err, TL_ABORTED, "Commits kept changing \"%s\" while it was being read",
                       pin->folder);
    const bool by_time = !holds_up && attempt < MOST_UNPINNED_ATTEMPTS && !(locked && pin->is_flat);
    if (pin->lost || ((by_time || (locked && pin->through)) && !is_still(pin, by_time)))
        *intact = false;
    if (!*intact || (holds_up && glimpses == pin->glimpsed)) return TL_OK;
    tl_journal journal;
    TL_TRY(tl_journal_read(pin->folder, &journal, err));
    *intact = !journal.committed || journal.id == pin->through;
    return TL_OK;
}

/* ---- Pins that last as long as a read of several arrays ---- */

typedef struct held_pin {
    tl_hold base;
    tl_pin pin;
    int attempt;
    char folder[];
} held_pin;

static _Atomic int64_t pins_held; /* Those with a descriptor. */

static tl_code end_hold(tl_hold *base, bool *intact, tl_error *err)
{
    held_pin *self = (held_pin *)base;
    const tl_code rc = *intact ? check_pin(&self->pin, self->attempt, intact, err) : TL_OK;
    pins_held -= self->pin.file.fd >= 0;
    tl_file_close_lock(&self->pin.file);
    free(self);
    return rc;
}

static void yield_hold(tl_hold *base)
{
    yield_pin(&((held_pin *)base)->pin);
}

static tl_code hold_folder(tl_isolation *isolation, const char *folder, tl_pin **out, tl_error *err)
{
    enum { ALWAYS_AFFORDABLE = 16 };
    tl_hold *hold = tl_isolation_find(isolation, folder);
    if (!hold) {
        held_pin *self = malloc(sizeof *self + strlen(folder) + 1);
        if (!self) return tl_no_memory(err);
        self->base = (tl_hold){.end = end_hold, .yield = yield_hold};
        self->attempt = tl_isolation_attempt(isolation);
        stpcpy(self->folder, folder);
        tl_pin *pin = &self->pin;
        const tl_code rc = tl_pin_put(pin, self->folder, err);
        if (rc) {
            free(self);
            return rc;
        }
        tl_scope_leave(&pin->scope);
        pin->is_plain = pin->file.fd >= 0 && !pin->through;
        pin->values_read = 2; /* Other folders' count too. */
        if (pins_held >= ALWAYS_AFFORDABLE && pins_held >= tl_file_most_locks())
            tl_file_close_lock(&pin->file);
        if (pin->file.fd >= 0 && self->attempt) tl_os_share_byte(pin->file.fd, HURRY_BYTE);
        pins_held += pin->file.fd >= 0;
        hold = &self->base;
        TL_TRY(tl_isolation_add(isolation, folder, &hold, err));
    }
    *out = &((held_pin *)hold)->pin;
    return TL_OK;
}

static tl_code read_held(tl_isolation *isolation, const char *folder, tl_step reads, void *arg,
                         tl_error *err)
{
    tl_pin *held, pin;
    TL_TRY(hold_folder(isolation, folder, &held, err));
    enter(&pin, folder);
    pin.is_plain = held->is_plain;
    pin.is_remote = held->is_remote;
    const tl_code rc = reads(arg, err);
    if (pin.is_flat) held->is_flat = true;
    tl_pin_take_out(&pin);
    return rc;
}

/* ---- Reading under a pin ---- */

/* Metadata is checked all the same: an array may have been moved, with its mark, into a group. */
tl_code tl_pin_cover(const char *path, bool *plain, tl_error *err)
{
    tl_pin *pin = tl_scope_get(&pin_key);
    const char *name = strrchr(path, '/') + 1;
    const bool is_metadata = tl_is_metadata_name(name);
    *plain = false;
    if (pin && strncmp(path, pin->folder, pin->length) == 0) {
        *plain = pin->is_plain && !is_metadata;
        if (pin->is_remote && pin->values_read < 2) pin->values_read++;
        if (pin->is_remote && !is_metadata && name == path + pin->length) pin->is_flat = true;
        return TL_OK;
    }
    tl_isolation *isolation = tl_isolation_current();
    if (!isolation) return TL_OK;
    tl_path folder;
    TL_TRY(hold_folder(isolation, tl_path_beside(path, "", &folder), &pin, err));
    if (!is_metadata) pin->is_flat = true;
    return TL_OK;
}

tl_code tl_check_absence(const char *path, tl_error *err)
{
    tl_pin *pin = tl_scope_get(&pin_key);
    if (!pin || !pin->is_plain || strncmp(path, pin->folder, pin->length) != 0)
        return tl_path_check_folders(path, 0, err);
    const uint64_t folder = tl_table_hash(path, (size_t)(strrchr(path, '/') - path));
    _Atomic uint64_t *slot = &pin->checked[folder % TL_COUNT(pin->checked)];
    if (*slot == folder) return TL_OK;
    TL_TRY(tl_path_check_folders(path, pin->length, err));
    *slot = folder;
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
    tl_os_status status;
    return *outcome == TL_WOULD_BLOCK ||
           (!tl_os_stat(folder, &status) && token_of(&status) == token);
}

static tl_code read_pinned(const tl_file_kv *kv, const char *folder, int attempt,
                           _Atomic int64_t *seen, tl_step reads, void *arg, bool *holds,
                           tl_error *err)
{
    tl_pin pin;
    *holds = true;
    bool is_slow = tl_file_calls_begin(kv);
    const tl_code put = tl_pin_put(&pin, folder, err);
    tl_file_calls_end(is_slow);
    if (put) return put;
    *seen = pin.token;
    pin.is_plain = pin.file.fd >= 0 && !pin.through;
    const tl_code rc = reads(arg, err);
    is_slow = tl_file_calls_begin(kv);
    const tl_code checked = check_pin(&pin, attempt, holds, err);
    tl_pin_take_out(&pin);
    tl_file_calls_end(is_slow);
    return checked ? checked : rc;
}

tl_code tl_file_isolate(tl_kv *kv, const char *prefix, _Atomic int64_t *seen, tl_step reads,
                        void *arg, tl_error *err)
{
    tl_path folder;
    TL_TRY(tl_file_check_inline((tl_file_kv *)kv));
    TL_TRY(tl_file_path((tl_file_kv *)kv, prefix, &folder, err));
    /* An array that is one file is replaced in one step, and opening it looks for a mark. */
    if (!tl_ends_with(folder.text, "/")) return reads(arg, err);
    tl_isolation *isolation = tl_isolation_current();
    if (isolation) return read_held(isolation, folder.text, reads, arg, err);
    tl_code rc;
    const int64_t token = *seen;
    if (token && !tl_work_may_wait() && read_unpinned(folder.text, token, reads, arg, &rc, err))
        return rc;
    tl_private_fd hurry = {.fd = -1};
    for (int attempt = 0;; attempt += attempt < TL_MAX_RESTARTS) {
        bool holds;
        rc = read_pinned((tl_file_kv *)kv, folder.text, attempt, seen, reads, arg, &holds, err);
        if (holds || rc == TL_WOULD_BLOCK || rc == TL_CANCELLED) break;
        /* No commit starts here from now on, so only those under way can spoil another attempt. */
        if (hurry.fd < 0 && !open_folder(&hurry, folder.text))
            tl_os_share_byte(hurry.fd, HURRY_BYTE);
    }
    tl_file_close_lock(&hurry);
    return rc;
}

/* Waits until no byte is locked from `first` up to `end`, nor with `beyond` any after that. */
static tl_code await_readers(const char *folder, int64_t first, int64_t end, bool beyond,
                             tl_error *err)
{
    int fd;
    const int cause = tl_os_open(folder, TL_OS_READ | TL_OS_FOLDER_ONLY, &fd);
    if (cause)
        return tl_is_missing(cause) || cause == EACCES
                   ? TL_OK
                   : tl_fail_os(err, cause, "Cannot open \"%s\"", folder);
    tl_code rc = TL_OK;
    tl_file_wait wait = {.what = "the readers of", .path = folder};
    while (!rc && (tl_os_probe_lock(fd, first, end - first) == EAGAIN ||
                   (beyond && tl_os_probe_lock(fd, end + 1, 0) == EAGAIN)))
        rc = tl_file_pause(&wait, err);
    tl_os_close(fd);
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
