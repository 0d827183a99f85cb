/* What POSIX does not offer. Each system implements this in its own os_*.c. */
#ifndef TL_PLATFORM_OS_H
#define TL_PLATFORM_OS_H

#include <stdatomic.h>
#include <sys/types.h>

#include "tensorlith/common.h"

/* Cores that the process may use, given its affinity and its cgroup's quota. */
int tl_os_core_count(void);

/* The one that the calling thread was on just now. 0 if it is not known. */
int tl_os_current_core(void);

/* Of the machine, in bytes. 0 if it is not known. */
int64_t tl_os_memory_size(void);

/* Seconds on a clock that never steps back, and since 1970. */
double tl_os_monotonic(void);
double tl_os_time(void);

uint64_t tl_os_random(void);

/* The text for an errno value, in `space` or in static memory. */
const char *tl_os_describe(int os_error, char *space, size_t size);

/* Sleeps while `*word == expected`, for at most `seconds` (negative: no limit). May wake early. */
void tl_os_wait(_Atomic uint32_t *word, uint32_t expected, double seconds);
void tl_os_wake_all(_Atomic uint32_t *word);

/* Zeroed pages, or NULL. The second aligns them for huge pages, and asks for those. */
enum { TL_HUGE_PAGE = 2 << 20 };
void *tl_os_map(size_t size);
void *tl_os_map_huge(size_t size);
void tl_os_unmap(void *memory, size_t size);

/* Lets the system reclaim such memory until it is next written. False if it cannot. */
bool tl_os_abandon(void *memory, size_t size);

/* Like pread, but fails with EAGAIN rather than wait for a disk, where the system can tell. */
ssize_t tl_os_read_resident(int fd, void *data, size_t size, int64_t offset);

/* Whether touching this part of a file mapping would not wait for a disk. */
bool tl_os_is_resident(const void *memory, size_t size);

/* Appends bytes of one file to another inside the kernel. Returns how many, or -1. */
ssize_t tl_os_copy_range(int from, int64_t offset, int to, size_t size);

/* Starts writing a file's changes to the disk, so that a later fsync has less to wait for. */
void tl_os_start_sync(int fd);

/* Swaps two names atomically. Returns 0, ENOTSUP where that cannot be done, or another errno value.
 */
int tl_os_exchange(const char *a, const char *b);

typedef enum tl_lock_kind { TL_LOCK_SHARED, TL_LOCK_EXCLUSIVE, TL_LOCK_NONE } tl_lock_kind;

/* Sets the whole-file lock that belongs to this open file, without waiting. Returns 0, EAGAIN if
 * someone else holds it, or another errno value. */
int tl_os_lock(int fd, tl_lock_kind kind);

/* Takes a shared lock on one byte of a file or a folder. TL_LOCK_NONE gives it back. Returns 0 or
 * an errno value. */
int tl_os_share_byte(int fd, int64_t offset);

/* Whether another open file has any lock on these bytes, where a length of 0 is all that follow. It
 * needs no permission to write. Returns EAGAIN if so, 0 if not, or another errno value. */
int tl_os_probe_lock(int fd, int64_t offset, int64_t length);

/* What links and renames cannot cross. */
typedef struct tl_os_volume {
    uint64_t device, mount;
} tl_os_volume;

/* Returns 0 or an errno value. */
int tl_os_volume_of(const char *path, tl_os_volume *out);

/* What a mounted file system promises. One that is not known promises nothing. */
typedef struct tl_os_mount {
    bool is_local;     /* Only this kernel changes it, so stat() and mappings are never stale. */
    bool shares_locks; /* A lock on a file shows wherever the file does. */
    bool revalidates;  /* fstat() after open() shows what other hosts had written by then. */
} tl_os_mount;

/* For a path that exists, and whose st_dev is `device`. It seldom needs a system call. */
tl_os_mount tl_os_mount_of(const char *path, uint64_t device);

/* For a type as statfs gives it, and options between commas, or NULL if those are not known. */
tl_os_mount tl_os_classify_mount(uint32_t type, const char *options);

/* Bring up to date what a network file system has cached: an open file's attributes, or which file
 * a name leads to and its attributes. */
void tl_os_revalidate_file(int fd);
void tl_os_revalidate_name(const char *path);

/* Gives `to` the access control list of `from`, and with it the mode, but the owning group no more
 * than the three bits `most_for_group`. Returns 0; ENODATA if `from` has no list, and then `to` has
 * none either; or another errno value. */
int tl_os_copy_acl(const char *from, int to, unsigned most_for_group);

#endif
