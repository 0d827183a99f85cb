/* Keeps the disk cache's folder private, and within its limit.
 *
 * All processes add what they write to one total, in the file "usage". It errs on the high side.
 * The process that takes it over the limit counts the files anew, and deletes the oldest.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/file_lock.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/process.h"
#include "stores/remote/cache/parts.h"
#include "stores/remote/stores.h"
#include "util/log.h"

/* A file's time of modification is that of its last use, to within this many seconds. */
static const double TOUCH_SECONDS = 60;

/* Without a pause, each write to a folder that cannot be kept in order would count its files. */
static const double PAUSE_SECONDS = 30;

static const char hex_digits[] = "0123456789abcdef";

static tl_code configure(void *state, const tl_json *value, tl_error *err)
{
    tl_cache_folder *folder = state;
    const char *path = "";
    char current[TL_CACHE_MAX_ROOT] = "";
    folder->limit = 10 * TL_GIB;
    TL_TRY(tl_json_check_members(value, TL_NAMES("path", "total_bytes_limit"), err));
    TL_TRY(tl_json_member_str(value, "path", &path, err));
    TL_TRY(tl_json_member_int(value, "total_bytes_limit", 0, INT64_MAX / 4, &folder->limit, err));
    if (!*path || !folder->limit) return TL_OK;
    if (strstr(path, "://")) return tl_invalid(err, "\"path\" must be a local folder, not a URL");
    const int failure = *path == '/' ? 0 : tl_os_getcwd(current, sizeof current);
    if (failure) return tl_fail_os(err, failure, "Cannot find the current folder");
    const int length =
        snprintf(folder->root, sizeof folder->root, "%s%s%s/tensorlith-" TL_CACHE_VERSION "-%u",
                 current, *current ? "/" : "", path, tl_os_user());
    return length < TL_CACHE_MAX_ROOT ? TL_OK : tl_invalid(err, "\"path\" is too long");
}

const tl_resource_type tl_disk_cache = {.name = "disk_cache",
                                        .defaults =
                                            "{\"path\":\"\",\"total_bytes_limit\":10737418240}",
                                        .state_size = sizeof(tl_cache_folder),
                                        .configure = configure,
                                        .ours = true};

tl_cache_path tl_cache_path_of(const tl_cache_folder *folder, const char *name, int64_t segment)
{
    tl_cache_path path;
    snprintf(path.text, sizeof path.text, "%s/%.2s/%.62s-%" PRId64, folder->root, name, name + 2,
             segment);
    return path;
}

void tl_cache_complain(tl_cache_folder *folder, int os_error)
{
    char space[128];
    if (os_error == ENOSPC || os_error == EDQUOT)
        folder->paused_until = tl_os_monotonic() + PAUSE_SECONDS;
    if (!atomic_exchange(&folder->has_complained, true))
        tl_log_info("The disk cache \"%s\" cannot be written: %s", folder->root,
                    tl_os_describe(os_error, space, sizeof space));
}

/* Whatever another user has put there is neither believed nor changed. */
static bool is_own(const tl_os_status *status, tl_os_kind kind)
{
    return status->kind == kind && status->owner == tl_os_user();
}

static bool is_own_folder(const char *path)
{
    tl_os_status status;
    return !tl_os_lstat(path, &status) && is_own(&status, TL_OS_FOLDER);
}

/* Makes the folders that lead to a file. Those from the root on are private. */
static void make_folders(const tl_cache_folder *folder, tl_cache_path path)
{
    const char *root_end = path.text + strlen(folder->root);
    for (char *slash = path.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (!tl_os_mkdir(path.text) && slash >= root_end) tl_os_chmod(path.text, 0700);
        if (slash >= root_end && !is_own_folder(path.text)) return;
    }
}

static int open_for_writing(const tl_cache_folder *folder, const tl_cache_path *path, int *fd)
{
    const int flags = TL_OS_WRITE | TL_OS_UNTRUSTED, creating = TL_OS_CREATE | TL_OS_OWNER_ONLY;
    int failure =
        is_own_folder(folder->root) ? tl_os_open(path->text, flags | creating, fd) : ENOENT;
    if (failure == ENOENT) {
        make_folders(folder, *path);
        failure =
            is_own_folder(folder->root) ? tl_os_open(path->text, flags | creating, fd) : EACCES;
    }
    return failure == EEXIST ? tl_os_open(path->text, flags, fd) : failure;
}

int tl_cache_open_file(tl_cache_folder *folder, const char *name, int64_t segment, bool writing)
{
    if (writing && tl_os_monotonic() < folder->paused_until) return -1;
    if (writing && folder->unreported > folder->limit / 16) tl_cache_charge(folder, 0);
    if (writing && folder->unreported > folder->limit / 16) return -1;
    const tl_cache_path path = tl_cache_path_of(folder, name, segment);
    tl_os_status status = {0};
    int fd = -1;
    tl_disk_wait_begin();
    const int failure = writing ? open_for_writing(folder, &path, &fd)
                                : tl_os_open(path.text, TL_OS_READ | TL_OS_UNTRUSTED, &fd);
    tl_disk_wait_end();
    if (failure && writing) tl_cache_complain(folder, failure);
    if (failure || tl_os_fstat(fd, &status) || !is_own(&status, TL_OS_REGULAR)) {
        tl_os_close(fd);
        return -1;
    }
    if (!writing && tl_os_time() - 1e-9 * (double)status.modified > TOUCH_SECONDS) tl_os_touch(fd);
    return fd;
}

/* ---- Eviction ---- */

typedef struct file_use {
    int64_t time, bytes;
} file_use;

/* The first pass over the files collects their uses, so that it needs no memory for their names.
 * The second deletes files up to the time `newest`, until `excess` is gone. */
typedef struct sweep {
    bool deletes;
    tl_builder uses;
    int64_t total, excess, newest;
} sweep;

static bool is_segment_name(const char *name)
{
    const char *dash = name + strspn(name, hex_digits);
    return dash - name == TL_CACHE_NAME_DIGITS - 2 && *dash == '-' && dash[1] &&
           !dash[1 + strspn(dash + 1, "0123456789")];
}

static void visit_file(sweep *s, const char *path)
{
    tl_os_status status;
    if (tl_os_lstat(path, &status) || !is_own(&status, TL_OS_REGULAR)) return;
    const file_use use = {.time = status.modified, .bytes = tl_max(status.allocated, 4 * TL_KIB)};
    if (!s->deletes) {
        tl_builder_add(&s->uses, &use, sizeof use);
        s->total += use.bytes;
    } else if (s->excess > 0 && use.time <= s->newest && !tl_os_unlink(path)) {
        s->excess -= use.bytes;
        s->total -= use.bytes;
    }
}

static void visit_files(const tl_cache_folder *folder, sweep *s)
{
    char path[TL_OS_MAX_PATH];
    for (unsigned i = 0; i < 256 && !tl_work_check(NULL); i++) {
        const int length = snprintf(path, sizeof path, "%s/%02x", folder->root, i);
        tl_os_folder *listing;
        const char *name;
        tl_os_kind kind;
        if (!is_own_folder(path) || tl_os_folder_open(path, &listing)) continue;
        while (!tl_os_folder_next(listing, &name, &kind) && name) {
            if (!is_segment_name(name)) continue;
            snprintf(path + length, sizeof path - (size_t)length, "/%s", name);
            visit_file(s, path);
        }
        tl_os_folder_close(listing);
    }
}

static int by_time(const void *a, const void *b)
{
    const int64_t x = ((const file_use *)a)->time, y = ((const file_use *)b)->time;
    return (x > y) - (x < y);
}

/* Leaves an eighth of the limit free. Returns the new total, or -1 if it was cut short. */
static int64_t evict(const tl_cache_folder *folder)
{
    sweep s = {0};
    visit_files(folder, &s);
    s.excess = s.total - (folder->limit - folder->limit / 8);
    if (s.excess > 0 && !s.uses.failed) {
        file_use *uses = (void *)s.uses.data;
        const size_t count = s.uses.length / sizeof *uses;
        qsort(uses, count, sizeof *uses, by_time);
        int64_t chosen = 0;
        for (size_t i = 0; i < count && chosen < s.excess; chosen += uses[i++].bytes)
            s.newest = uses[i].time;
        s.deletes = true;
        visit_files(folder, &s);
    }
    free(s.uses.data);
    return tl_work_check(NULL) ? -1 : s.total;
}

/* The file has the total, and then its complement. Anything else leads to a new count. */
static void report(tl_cache_folder *folder, int fd)
{
    int64_t stored[2] = {0}, done;
    const bool is_known = !tl_os_read_all(fd, stored, sizeof stored, 0, &done) &&
                          stored[0] == ~stored[1] && stored[0] >= 0;
    int64_t total = tl_add_saturated(stored[0], atomic_exchange(&folder->unreported, 0));
    if (!is_known || total > folder->limit) {
        tl_blocking_begin();
        total = evict(folder);
        tl_blocking_end();
    }
    if (tl_os_write_all(fd, (int64_t[]){total, ~total}, sizeof stored, 0) || total > folder->limit)
        folder->paused_until = tl_os_monotonic() + PAUSE_SECONDS;
}

/* Nobody waits for the lock. What is unreported meanwhile goes with a later charge. */
void tl_cache_charge(tl_cache_folder *folder, int64_t bytes)
{
    const int flags = TL_OS_READ | TL_OS_WRITE | TL_OS_UNTRUSTED;
    tl_cache_path path;
    tl_private_fd file;
    tl_os_status status;
    folder->unreported += bytes;
    snprintf(path.text, sizeof path.text, "%s/usage", folder->root);
    int failure = tl_private_open(&file, path.text, flags);
    if (failure == ENOENT) {
        make_folders(folder, path);
        failure = tl_private_open(&file, path.text, flags | TL_OS_CREATE | TL_OS_OWNER_ONLY);
    }
    if (failure) {
        if (failure != EEXIST) tl_cache_complain(folder, failure);
        return;
    }
    /* Where there are no locks, some charges are lost until the next count. */
    if (!tl_os_fstat(file.fd, &status) && is_own(&status, TL_OS_REGULAR) &&
        tl_os_lock(file.fd, TL_LOCK_EXCLUSIVE) != EAGAIN)
        report(folder, file.fd);
    tl_private_close(&file);
}
