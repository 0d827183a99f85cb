/* Locks that belong to a descriptor, made from POSIX's, which belong to the process.
 *
 * The system's lock on a file is the union of what our descriptors hold, and a table keeps those
 * apart. Closing any descriptor of a file drops the system's lock, so while a file is locked its
 * descriptors are parked instead. A folder may be locked for hours by readers that overlap, so a
 * parked descriptor serves the next open, and there are never more than were in use at once.
 *
 * These locks and those of open file descriptions exclude each other.
 */
#include "platform/file_lock.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/checked.h"
#include "platform/file.h"
#include "platform/posix/posix.h"

enum { BUCKETS = 256, RECORDS = 1024 };
#define NO_END INT64_MAX

typedef struct identity {
    dev_t device;
    ino_t inode;
} identity;

typedef struct hold {
    struct hold *next, *next_by_fd;
    identity file;
    int fd;
    tl_lock_kind kind;
    int64_t start, end;
} hold;

typedef struct parked {
    struct parked *next;
    identity file;
    int fd;
    int access;   /* O_RDONLY, O_WRONLY or O_RDWR. */
    DIR *listing; /* That owns `fd`, or NULL. */
} parked;

/* The mutex is held during the system's call too, so no close comes between it and the table. */
typedef struct bucket {
    pthread_mutex_t mutex;
    hold *holds;
    parked *parked;
} bucket;

static bucket by_file[BUCKETS];
/* The same holds again, since a mount may number a file anew. Its mutexes are taken second. */
static bucket by_fd[BUCKETS];
static atomic_int parked_count;

/* A writer that cannot lock the file it has made must leave it behind, so a descriptor's first
 * record needs no allocation. */
typedef union record {
    hold hold;
    parked parked;
} record;
static record records[RECORDS];
static atomic_bool is_in_use[RECORDS];

static void *new_record(int fd)
{
    const unsigned at = (unsigned)fd % RECORDS;
    return atomic_exchange(&is_in_use[at], true) ? malloc(sizeof(record)) : &records[at];
}

static void free_record(void *gone)
{
    const uintptr_t at = ((uintptr_t)gone - (uintptr_t)records) / sizeof(record);
    if (at < RECORDS)
        is_in_use[at] = false;
    else
        free(gone); /* NOLINT(*-unix.Malloc) */
}

/* A forked child has none of its parent's locks. */
static void reset(void)
{
    for (int i = 0; i < BUCKETS; i++)
        by_file[i] = by_fd[i] = (bucket){.mutex = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0; i < RECORDS; i++) is_in_use[i] = false;
    parked_count = 0;
}

__attribute__((constructor)) static void prepare_table(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static identity identity_in(const struct stat *status)
{
    return (identity){.device = status->st_dev, .inode = status->st_ino};
}

static bool is_same(identity a, identity b)
{
    return a.inode == b.inode && a.device == b.device;
}

static bucket *enter(bucket *b)
{
    pthread_mutex_lock(&b->mutex);
    return b;
}

static void leave(bucket *b)
{
    pthread_mutex_unlock(&b->mutex);
}

static bucket *enter_file(identity file)
{
    return enter(&by_file[(file.inode * UINT64_C(0x9e3779b97f4a7c15) >> 32) % BUCKETS]);
}

static bucket *enter_fd(int fd)
{
    return enter(&by_fd[(unsigned)fd % BUCKETS]);
}

/* Returns 0 or an errno value. */
static int identify(int fd, identity *out)
{
    bucket *b = enter_fd(fd);
    const hold *h = b->holds;
    while (h && h->fd != fd) h = h->next_by_fd;
    *out = h ? h->file : (identity){0};
    leave(b);
    if (h) return 0;
    struct stat status;
    if (fstat(fd, &status)) return errno;
    *out = identity_in(&status);
    return 0;
}

/* The hold that starts first, of those that other descriptors have on any of these bytes. */
static const hold *first_other(const bucket *b, const hold *own)
{
    const hold *first = NULL;
    for (const hold *h = b->holds; h; h = h->next)
        if (is_same(h->file, own->file) && h->fd != own->fd && h->start < own->end &&
            own->start < h->end && (!first || h->start < first->start))
            first = h;
    return first;
}

/* Sets the type of `*lock` if the command asks for that. Returns 0 or an errno value. */
static int call_system(int command, const hold *wanted, struct flock *lock)
{
    static const short types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    *lock = (struct flock){.l_type = types[wanted->kind],
                           .l_whence = SEEK_SET,
                           .l_start = wanted->start,
                           .l_len = wanted->end == NO_END ? 0 : wanted->end - wanted->start};
    if (fcntl(wanted->fd, command, lock) == 0) return 0;
    if (errno == EACCES || errno == EINTR) return EAGAIN;
    return errno == EINVAL || errno == EOPNOTSUPP ? ENOTSUP : errno;
}

static int close_now(int fd, DIR *listing)
{
    return (listing ? closedir(listing) : close(fd)) ? errno : 0;
}

/* Unlocks the bytes of a hold that no other descriptor has. */
static void unlock_own_bytes(const bucket *b, hold rest)
{
    rest.kind = TL_LOCK_NONE;
    while (rest.start < rest.end) {
        const hold *other = first_other(b, &rest);
        hold gap = rest;
        if (other) gap.end = other->start;
        if (gap.start < gap.end) call_system(F_SETLK, &gap, &(struct flock){0});
        rest.start = other ? other->end : rest.end;
    }
}

static void forget(hold *gone)
{
    bucket *b = enter_fd(gone->fd);
    hold **link = &b->holds;
    while (*link != gone) link = &(*link)->next_by_fd;
    *link = gone->next_by_fd;
    leave(b);
    free_record(gone);
}

/* Gives up all that the descriptor holds. Returns whether the file is still locked. */
static bool release(bucket *b, identity file, int fd)
{
    bool is_locked = false;
    for (hold **link = &b->holds, *h; (h = *link);) {
        if (h->fd == fd) {
            *link = h->next;
            unlock_own_bytes(b, *h);
            forget(h);
        } else {
            is_locked |= is_same(h->file, file);
            link = &h->next;
        }
    }
    for (parked **link = &b->parked, *p; !is_locked && (p = *link);) {
        if (is_same(p->file, file)) {
            *link = p->next;
            parked_count--;
            close_now(p->fd, p->listing);
            free_record(p);
        } else {
            link = &p->next;
        }
    }
    return is_locked;
}

/* An exclusive hold is on the whole file, so it is the only one that another can meet. */
static int acquire(bucket *b, const hold *wanted)
{
    const hold *other = first_other(b, wanted);
    if (other && (other->kind == TL_LOCK_EXCLUSIVE || wanted->kind == TL_LOCK_EXCLUSIVE))
        return EAGAIN;
    hold *own = b->holds;
    while (own && (own->fd != wanted->fd || own->start != wanted->start || own->end != wanted->end))
        own = own->next;
    hold *added = own ? NULL : new_record(wanted->fd);
    const int cause = own || added ? call_system(F_SETLK, wanted, &(struct flock){0}) : ENOMEM;
    if (!cause && own) own->kind = wanted->kind;
    if (cause || own) {
        free_record(added);
        return cause;
    }
    bucket *index = enter_fd(wanted->fd);
    *added = *wanted;
    added->next = b->holds;
    added->next_by_fd = index->holds;
    b->holds = index->holds = added;
    leave(index);
    return 0;
}

static int set_hold(hold wanted)
{
    int cause = identify(wanted.fd, &wanted.file);
    if (cause) return cause;
    bucket *b = enter_file(wanted.file);
    if (wanted.kind == TL_LOCK_NONE)
        release(b, wanted.file, wanted.fd);
    else
        cause = acquire(b, &wanted);
    leave(b);
    return cause;
}

int tl_os_lock(int fd, tl_lock_kind kind)
{
    return set_hold((hold){.fd = fd, .kind = kind, .end = NO_END});
}

int tl_os_share_byte(int fd, int64_t offset)
{
    return set_hold((hold){.fd = fd, .kind = TL_LOCK_SHARED, .start = offset, .end = offset + 1});
}

int tl_os_probe_lock(int fd, int64_t offset, int64_t length)
{
    hold wanted = {.fd = fd,
                   .kind = TL_LOCK_EXCLUSIVE,
                   .start = offset,
                   .end = length ? tl_add_saturated(offset, length) : NO_END};
    int cause = identify(fd, &wanted.file);
    if (cause) return cause;
    bucket *b = enter_file(wanted.file);
    const bool is_held_here = first_other(b, &wanted);
    leave(b);
    if (is_held_here) return EAGAIN;
    struct flock lock;
    cause = call_system(F_GETLK, &wanted, &lock);
    return cause || lock.l_type == F_UNLCK ? cause : EAGAIN;
}

/* ---- Opening and closing ---- */

/* Without memory the descriptor stays open for good, which is better than a lock that is lost. */
static int close_or_park(int fd, DIR *listing)
{
    identity file;
    if (identify(fd, &file)) return close_now(fd, listing);
    bucket *b = enter_file(file);
    const bool is_locked = release(b, file, fd);
    const int cause = is_locked ? 0 : close_now(fd, listing);
    parked *p = is_locked ? new_record(fd) : NULL;
    if (p) {
        *p = (parked){.next = b->parked,
                      .file = file,
                      .fd = fd,
                      .access = fcntl(fd, F_GETFL) & O_ACCMODE,
                      .listing = listing};
        b->parked = p;
        parked_count++;
    }
    leave(b);
    return cause;
}

static bool identify_path(const char *path, int flags, identity *out)
{
    struct stat status;
    if (flags & TL_OS_NO_FOLLOW ? lstat(path, &status) : stat(path, &status)) return false;
    *out = identity_in(&status);
    return S_ISDIR(status.st_mode) || !(flags & TL_OS_FOLDER_ONLY);
}

/* Takes a parked descriptor that opening the path would match. Inode numbers are given out again,
 * so the path counts only as it is once the descriptor is ours. */
static bool unpark(const char *path, int flags, bool for_listing, parked *out)
{
    const int access = !(flags & TL_OS_WRITE) ? O_RDONLY : flags & TL_OS_READ ? O_RDWR : O_WRONLY;
    identity file;
    if (!parked_count || flags & TL_OS_CREATE || !identify_path(path, flags, &file)) return false;
    bucket *b = enter_file(file);
    parked **link = &b->parked, *p;
    while ((p = *link) &&
           !(is_same(p->file, file) && p->access == access && for_listing == (p->listing != NULL)))
        link = &p->next;
    if (p) *link = p->next;
    leave(b);
    if (!p) return false;
    parked_count--;
    *out = *p;
    free_record(p);
    if (identify_path(path, flags, &file) && is_same(file, out->file)) return true;
    close_or_park(out->fd, out->listing);
    return false;
}

int tl_os_open(const char *path, int flags, int *fd)
{
    parked found;
    if (!unpark(path, flags, false, &found)) return tl_posix_open(path, flags, fd);
    *fd = found.fd;
    lseek(*fd, 0, SEEK_SET);
    return 0;
}

int tl_os_close(int fd)
{
    return fd < 0 ? 0 : close_or_park(fd, NULL);
}

/* Closing a copy of the descriptor would drop its lock. A sync reports the same failures. */
int tl_os_check_written(int fd, bool is_local)
{
    return is_local ? 0 : tl_os_sync(fd);
}

int tl_os_folder_open(const char *path, tl_os_folder **out)
{
    parked found;
    if (unpark(path, TL_OS_READ | TL_OS_FOLDER_ONLY, true, &found))
        rewinddir(found.listing);
    else
        found.listing = opendir(path);
    *out = (tl_os_folder *)found.listing;
    return *out ? 0 : errno;
}

void tl_os_folder_close(tl_os_folder *folder)
{
    if (folder) close_or_park(dirfd((DIR *)folder), (DIR *)folder);
}
