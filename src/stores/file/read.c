/* Opens files for reading, and reads them through a descriptor. Readers take no lock. */
#include "stores/file/journal/journal.h"

#include <stdlib.h>

#include "kv/bulk.h"
#include "platform/memory.h"
#include "runtime/guard.h"

#define SMALLEST_DIRECT (256 * TL_KIB)

typedef struct file_object {
    tl_object base;
    tl_file_kv *kv;
    int fd;
    bool is_slow; /* As its file system was when it was opened. */
} file_object;

tl_code tl_file_shrank(tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS,
                   "The file was cut short, or its disk failed, while it was being read");
}

/* A server keeps no file for the sake of a reader on another host. Reads then start again. */
static tl_code replaced(tl_error *err)
{
    return tl_fail(err, TL_ABORTED, "Another host replaced the file while it was being read");
}

static tl_code read_cached(int fd, tl_range range, bool cold, tl_error *err)
{
    while (range.size) {
        const int64_t size = tl_min(range.size, TL_GIB);
        int64_t done;
        int cause = 0;
        if (cold) {
            tl_disk_wait_begin();
            cause = tl_os_read(fd, range.to, size, range.offset, &done);
            tl_disk_wait_end();
        } else {
            done = tl_os_read_resident(fd, range.to, size, range.offset);
        }
        if (done > 0) {
            range = (tl_range){
                .offset = range.offset + done, .size = range.size - done, .to = range.to + done};
        } else if (!cold) {
            if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
            cold = true;
        } else if (cause == ESTALE) {
            return replaced(err);
        } else {
            return cause ? tl_fail_os(err, cause, "Cannot read") : tl_file_shrank(err);
        }
    }
    return TL_OK;
}

static void read_ahead(const file_object *file, tl_range range)
{
    if (file->is_slow || file->kv->reads_directly || file->base.size < TL_HUGE_PAGE ||
        !tl_scope_get(&tl_bulk_reads_key) || !tl_work_may_wait() ||
        !tl_os_is_uncached(file->fd, range.offset, range.size))
        return;
    tl_disk_wait_begin();
    tl_os_cache_huge(file->fd, range.offset, range.size);
    tl_disk_wait_end();
}

/* A direct read saves the copy out of the system's cache, and so pays only where it needs none of
 * its own: where memory and file are aligned alike. The ends, and any failure, go the usual way. */
static tl_code read_range(const file_object *file, tl_range range, tl_error *err)
{
    tl_count_range(tl_file_store.metrics, range.size);
    read_ahead(file, range);
    if (!file->kv->reads_directly || range.size < SMALLEST_DIRECT ||
        ((uintptr_t)range.to - (uintptr_t)range.offset) % TL_OS_DIRECT_UNIT)
        return read_cached(file->fd, range, file->is_slow, err);
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    const int64_t head = (int64_t)(-(uintptr_t)range.offset % TL_OS_DIRECT_UNIT),
                  middle = (range.size - head) / TL_OS_DIRECT_UNIT * TL_OS_DIRECT_UNIT;
    tl_disk_wait_begin();
    const int64_t end =
        head + tl_os_read_direct(file->fd, range.to + head, middle, range.offset + head);
    tl_disk_wait_end();
    TL_TRY(read_cached(file->fd, (tl_range){.offset = range.offset, .size = head, .to = range.to},
                       true, err));
    return read_cached(
        file->fd,
        (tl_range){.offset = range.offset + end, .size = range.size - end, .to = range.to + end},
        true, err);
}

static tl_code read_ranges(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    const file_object *file = (file_object *)base;
    if (file->is_slow && !tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_file_io_begin(file->kv, err));
    if (file->is_slow) tl_blocking_begin();
    tl_code rc = TL_OK;
    for (int i = 0; i < count && !rc; i++) rc = read_range(file, ranges[i], err);
    if (file->is_slow) tl_blocking_end();
    tl_file_io_end(file->kv);
    return rc;
}

static tl_code try_visit(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                         void *arg, bool *done, tl_error *err)
{
    const file_object *file = (file_object *)base;
    *done = false;
    if (file->is_slow || file->kv->reads_directly || !tl_work_may_wait()) return TL_OK;
    const tl_range range = {.offset = offset, .size = size};
    TL_TRY(tl_file_io_begin(file->kv, err));
    read_ahead(file, range);
    const tl_code rc = tl_file_try_visit(file->kv, file->fd, range, visitor, arg, done, err);
    tl_file_io_end(file->kv);
    return rc;
}

static void destroy(tl_object *base)
{
    file_object *file = (file_object *)base;
    if (file->is_slow) tl_blocking_begin();
    tl_os_close(file->fd);
    if (file->is_slow) tl_blocking_end();
    free(file);
}

static int descriptor(const tl_object *object)
{
    return ((const file_object *)object)->fd;
}

static const tl_object_ops descriptor_ops = {
    .read = read_ranges, .destroy = destroy, .descriptor = descriptor, .try_visit = try_visit};

/* Inodes are reused and file times are coarse, so a file that changed within the last tick could
 * change again and look the same. Once the tick is over, any change moves the change time. */
int64_t tl_file_revision(const tl_os_status *status)
{
    const int64_t changed = status->changed;
    const double tick = changed % 1000000000 ? 0.025 : 2.025;
    return (double)changed * 1e-9 + tick < tl_os_time() ? changed : 0;
}

/* A link that leads nowhere is a value that cannot be had, as with annexed files that were not
 * fetched. It must not be read as an absent chunk. */
static tl_code dangling(tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "It is a symbolic link to a file that does not exist");
}

enum { READING = TL_OS_READ | TL_OS_NO_WAIT };

typedef struct opened {
    const char *path;
    int fd;
    tl_os_status status;
    tl_os_mount mount;
} opened;

static bool is_same_version(const tl_os_status *a, const tl_os_status *b)
{
    return a->inode == b->inode && a->size == b->size && a->modified == b->modified;
}

/* Caches and conditions go by the status, so it must be that of the bytes that a read gives. FUSE
 * may answer from a cache, or for whichever file has the name by then. There a status counts only
 * if it is fresh, and was the same before the file was opened. Returns 0 or an errno value. */
static int open_file(tl_file_kv *kv, const char *path, int flags, opened *out)
{
    tl_os_status before;
    out->path = path;
    bool has_before = kv->has_met_stale_mount && !tl_os_stat(path, &before);
    for (int attempt = 0; attempt < TL_MAX_RESTARTS; attempt++) {
        int cause = tl_file_open_timed(kv, path, flags, &out->fd);
        if (cause) return cause;
        cause = tl_os_fstat(out->fd, &out->status);
        if (!cause) out->mount = tl_os_mount_of(path, out->status.device);
        if (!cause && !out->mount.is_local) kv->has_met_network = true;
        if (!cause && out->mount.revalidates) return 0;
        if (!cause) {
            kv->has_met_stale_mount = true;
            tl_os_revalidate_file(out->fd);
            cause = tl_os_fstat(out->fd, &out->status);
        }
        if (!cause && has_before && is_same_version(&before, &out->status)) return 0;
        tl_os_close(out->fd);
        if (cause && cause != ESTALE) return cause;
        has_before = !cause;
        before = out->status;
    }
    return ESTALE;
}

/* Takes over the descriptor. With `mapped_as`, it tries to map the file under that path. A kept
 * mapping is checked with stat() alone, which is enough only on a local file system. */
static tl_code make_object(tl_file_kv *kv, const opened *from, const char *mapped_as,
                           tl_object **out, tl_error *err)
{
    const tl_os_status status = from->status;
    const int fd = from->fd;
    tl_code rc = TL_OK;
    file_object *file = NULL;
    if (tl_file_goes_by_digest(from->mount, &status)) {
        rc = tl_file_digest(fd, &status, out, err);
    } else if (status.kind == TL_OS_REGULAR) {
        file = malloc(sizeof *file);
        if (!file) rc = tl_no_memory(err);
    } else if (status.kind != TL_OS_FOLDER) {
        rc = tl_fail(err, TL_FAILED_PRECONDITION, "It is not a regular file");
    }
    if (!file) {
        tl_os_close(fd);
        return rc;
    }
    *file = (file_object){.base = {.refs = 1,
                                   .ops = &descriptor_ops,
                                   .size = status.size,
                                   .generation = tl_file_generation(from->path, &status),
                                   .revision = tl_file_has_doubtful_time(from->mount, &status)
                                                   ? 0
                                                   : tl_file_revision(&status),
                                   .modified = 1e-9 * (double)status.modified},
                          .kv = kv,
                          .fd = fd,
                          .is_slow = !from->mount.is_local || kv->speed == TL_SLOW};
    if (mapped_as && from->mount.is_local) *out = tl_file_map(kv, mapped_as, fd, &file->base);
    if (*out)
        destroy(&file->base);
    else
        *out = &file->base;
    return TL_OK;
}

/* open_file, for a name that a key gave. `*cause` is ELOOP for a link. */
static tl_code open_spelt(tl_file_kv *kv, const char *path, opened *out, int *cause, tl_error *err)
{
    *cause = open_file(kv, path, READING | TL_OS_NO_FOLLOW, out);
    if (*cause ? *cause != ELOOP : out->status.kind == TL_OS_FOLDER) return TL_OK;
    bool is_absent = false;
    const tl_code rc = tl_file_check_spelling(kv, path, &is_absent, err);
    if (!*cause && (rc || is_absent)) tl_os_close(out->fd);
    if (is_absent) *cause = ENOENT;
    return rc;
}

/* Sets `*found` if a commit has changed the key, and has not yet moved the file. Staged files are
 * looked at first, since they go last. */
static tl_code open_staged(tl_file_kv *kv, const char *path, bool *found, tl_object **out,
                           tl_error *err)
{
    uint64_t id;
    tl_fate fate = TL_KEPT;
    TL_TRY(tl_journal_look(path, NULL, &id, err));
    if (id) TL_TRY(tl_staged_find(path, id, &fate, err));
    *found = fate;
    if (fate != TL_REPLACED) return TL_OK;
    tl_path staged;
    opened file;
    int cause;
    TL_TRY(open_spelt(kv, tl_staged_path(path, id, fate, &staged), &file, &cause, err));
    *found = !cause;
    if (*found) return make_object(kv, &file, NULL, out, err);
    return cause == ENOENT ? TL_OK : tl_fail_os(err, cause, "Cannot open \"%s\"", staged.text);
}

static tl_code open_key(tl_file_kv *kv, const char *key, tl_access access, tl_object **out,
                        tl_error *err)
{
    tl_path path;
    TL_TRY(tl_file_path(kv, key, &path, err));
    bool plain;
    TL_TRY(tl_pin_cover(path.text, &plain, err));
    const bool map = access.scattered && tl_guard_ready();
    /* A link is followed by hand, since a commit may be changing the file that it leads to. */
    for (int links = 0;; links++) {
        bool found = false;
        if (!plain) TL_TRY(open_staged(kv, path.text, &found, out, err));
        if (found) return *out || !links ? TL_OK : dangling(err);
        *out = map && !links && kv->speed != TL_SLOW ? tl_file_find_mapping(path.text) : NULL;
        if (*out) return TL_OK;
        opened file;
        int cause = links ? open_file(kv, path.text, READING | TL_OS_NO_FOLLOW, &file) : 0;
        if (!links) TL_TRY(open_spelt(kv, path.text, &file, &cause, err));
        const bool is_link = cause == ELOOP;
        if (is_link && plain) cause = open_file(kv, path.text, READING, &file);
        if (!cause) return make_object(kv, &file, map && !links ? path.text : NULL, out, err);
        if (cause == ESTALE) return replaced(err);
        if (cause == ENOENT || cause == ENOTDIR)
            return links || is_link ? dangling(err) : tl_check_absence(path.text, err);
        if (cause != ELOOP || plain || links == TL_MAX_LINKS || !tl_path_follow(&path))
            return tl_fail_os(err, cause, "Cannot open");
    }
}

tl_code tl_file_open(tl_kv *base, const char *key, tl_access access, tl_object **out, tl_error *err)
{
    tl_file_kv *kv = (tl_file_kv *)base;
    *out = NULL;
    TL_TRY(tl_file_check_inline(kv));
    const bool is_slow = tl_file_calls_begin(kv);
    const tl_code rc = open_key(kv, key, access, out, err);
    tl_file_calls_end(is_slow);
    return rc;
}
