/* Files and folders.
 *
 * A result of type int is 0 or an errno value, unless its comment says otherwise. No descriptor
 * passes to a program that the process starts.
 */
#ifndef TL_PLATFORM_FILE_H
#define TL_PLATFORM_FILE_H

#include <errno.h>

#include "tensorlith/common.h"

enum { TL_OS_MAX_PATH = 4096 };

/* ---- Status ---- */

typedef enum tl_os_kind {
    TL_OS_UNKNOWN,
    TL_OS_REGULAR,
    TL_OS_FOLDER,
    TL_OS_LINK,
    TL_OS_SPECIAL /* A device, a pipe or a socket. */
} tl_os_kind;

enum { TL_OS_STICKY = 01000 };

typedef struct tl_os_status {
    tl_os_kind kind;
    unsigned mode; /* The twelve bits that chmod sets. */
    uint32_t owner, group;
    uint64_t device, inode;
    int64_t size, allocated;   /* The second is the room that it takes on its disk. */
    int64_t modified, changed; /* Of the bytes, and of anything. Nanoseconds since 1970. */
} tl_os_status;

/* After a failure `*out` is all zeros. Only the first follows a final link. */
int tl_os_stat(const char *path, tl_os_status *out);
int tl_os_lstat(const char *path, tl_os_status *out);
int tl_os_fstat(int fd, tl_os_status *out);

static inline bool tl_os_is_same_file(const tl_os_status *a, const tl_os_status *b)
{
    return a->inode == b->inode && a->device == b->device;
}

int tl_os_check_exists(const char *path);

/* Whether the process may write to `path`, and with `and_enter` also look up names in it. */
int tl_os_check_writable(const char *path, bool and_enter);

int tl_os_chmod(const char *path, unsigned mode);
int tl_os_fchmod(int fd, unsigned mode);
int tl_os_set_owner(int fd, uint32_t owner);
int tl_os_set_group(int fd, uint32_t group);

/* Gives `to` the access control list of `from`, and with it the mode, but the owning group no more
 * than the three bits `most_for_group`. Returns 0; ENODATA if the mode is still to be set, as when
 * `from` has no list, and then `to` has none either; or another errno value. */
int tl_os_copy_acl(const char *from, int to, unsigned most_for_group);

/* Set the time of modification: to nanoseconds since 1970, or to the file system's present. */
int tl_os_set_modified(int fd, int64_t time);
int tl_os_set_modified_path(const char *path, int64_t time);
int tl_os_touch(int fd);
int tl_os_touch_path(const char *path);

/* ---- Open files ---- */

enum {
    TL_OS_READ = 1,
    TL_OS_WRITE = 2,
    TL_OS_CREATE = 4,     /* For writing. EEXIST if the name is taken, even by a link. */
    TL_OS_OWNER_ONLY = 8, /* With TL_OS_CREATE. */
    TL_OS_FOLDER_ONLY = 16,
    TL_OS_NO_FOLLOW = 32, /* ELOOP if the name is a link. */
    TL_OS_NO_WAIT = 64,   /* A named pipe does not stall the call. */
    /* For a name under which anyone may have put anything. */
    TL_OS_UNTRUSTED = TL_OS_NO_FOLLOW | TL_OS_NO_WAIT
};

/* After a failure `*fd` is -1. */
int tl_os_open(const char *path, int flags, int *fd);

/* Makes a file in `folder`, for reading and writing, and removes its name, which ends in `suffix`.
 */
int tl_os_open_temporary(const char *folder, const char *suffix, int *fd);

/* Does nothing for a negative `fd`. */
int tl_os_close(int fd);

/* In place of an offset: the descriptor's own position, which then moves. */
enum { TL_OS_AT_POSITION = -1 };

/* The descriptor's position, or -1. */
int64_t tl_os_position(int fd);

/* The first reads what one call gives, and the second until it has `size` bytes. `*done` is 0, or
 * less than `size` for the second, at the end of the file. */
int tl_os_read(int fd, void *data, int64_t size, int64_t offset, int64_t *done);
int tl_os_read_all(int fd, void *data, int64_t size, int64_t offset, int64_t *done);

/* Reads what needs no wait for a disk, where the system can tell. Returns how many bytes, or -1. */
int64_t tl_os_read_resident(int fd, void *data, int64_t size, int64_t offset);

/* Reads from the disk straight into memory, past the system's cache. The address, the size and the
 * offset must be multiples of TL_OS_DIRECT_UNIT. Returns how many bytes, which is 0 after any
 * failure, and where the system has no such read. */
enum { TL_OS_DIRECT_UNIT = 4096 };
int64_t tl_os_read_direct(int fd, void *data, int64_t size, int64_t offset);

int tl_os_write_all(int fd, const void *data, int64_t size, int64_t offset);

/* The same as tl_os_read_direct, for writing at the position of a descriptor that no other thread
 * uses. */
int64_t tl_os_write_direct(int fd, const void *data, int64_t size);

/* Appends bytes of one file to another inside the kernel. Returns how many, or -1. */
int64_t tl_os_copy_range(int from, int64_t offset, int to, size_t size);

/* Starts writing a range of a file to the disk, so that a later fsync has less to wait for. */
void tl_os_start_sync(int fd, int64_t offset, int64_t size);

/* Makes all of the file system that has this path durable. ENOTSUP where the system has no such
 * call, or one that would not report a failed write. */
int tl_os_sync_volume(const char *path);

/* Succeeds, too, on a file system that cannot sync. */
int tl_os_sync(int fd);

/* Gives the failed writes that a network file system reports only at a close, but keeps the file
 * open, and so locked. `is_local` is that of its mount. */
int tl_os_check_written(int fd, bool is_local);

/* Lets the system drop the file's clean pages from its cache. */
void tl_os_uncache(int fd);

/* ---- Names ---- */

int tl_os_mkdir(const char *path);
int tl_os_rmdir(const char *path);
int tl_os_link(const char *from, const char *to);
int tl_os_unlink(const char *path);
int tl_os_rename(const char *from, const char *to);

/* For a file or an empty folder. */
int tl_os_remove(const char *path);

/* Swaps two names atomically. ENOTSUP where that cannot be done. */
int tl_os_exchange(const char *a, const char *b);

/* The text of a link, cut to fit and ended by a zero. EINVAL if `path` is no link. */
int tl_os_readlink(const char *path, char *target, size_t size);

int tl_os_realpath(const char *path, char resolved[static TL_OS_MAX_PATH]);
int tl_os_getcwd(char *path, size_t size);
int tl_os_chdir(const char *path);

/* ---- Reading a folder ---- */

typedef struct tl_os_folder tl_os_folder;

/* After a failure `*out` is NULL. */
int tl_os_folder_open(const char *path, tl_os_folder **out);
int tl_os_folder_stat(tl_os_folder *folder, tl_os_status *out);

/* Leaves out "." and "..". `*name` lasts until the next call, and is NULL at the end, which a
 * removed folder has reached. Where `*kind` is TL_OS_UNKNOWN, tl_os_folder_kind_of can find it. */
int tl_os_folder_next(tl_os_folder *folder, const char **name, tl_os_kind *kind);
tl_os_kind tl_os_folder_kind_of(tl_os_folder *folder, const char *name);

void tl_os_folder_rewind(tl_os_folder *folder);

/* NULL is fine. */
void tl_os_folder_close(tl_os_folder *folder);

#endif
