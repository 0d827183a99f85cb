/* faults.h. CMakeLists.txt lists the same names. */
#include "faults.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "util/arena.h"

static fault plan;
static atomic_uint armed_sites;
static _Atomic int64_t calls;

void fault_arm(fault next)
{
    plan = next;
    calls = 0;
    armed_sites = next.sites;
}

bool fault_disarm(void)
{
    armed_sites = 0;
    return calls > plan.after;
}

static bool fails(fault_site site, int cause)
{
    if (!(armed_sites & site)) return false;
    const int64_t call = calls++;
    if (call < plan.after || (call > plan.after && !plan.for_good)) return false;
    if (plan.instead)
        plan.instead();
    else
        errno = cause;
    return !plan.instead;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, arguments, condition, failure)                                \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return condition ? failure : __real_##name arguments;                                      \
    }

#define NO_MEMORY fails(AT_ALLOCATION, ENOMEM)
WRAP(void *, malloc, (size_t size), (size), NO_MEMORY, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NO_MEMORY, NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NO_MEMORY, NULL)

/* Any request to an arena can be the one that needs a new block, so each is an allocation too. */
#define NO_BLOCK (NO_MEMORY && (arena->failed = true))
WRAP(void *, tl_arena_array, (tl_arena * arena, size_t count, size_t size), (arena, count, size),
     NO_BLOCK, NULL)
WRAP(void *, tl_arena_zeroed, (tl_arena * arena, size_t size), (arena, size), NO_BLOCK, NULL)
WRAP(const char *, tl_arena_text, (tl_arena * arena, const char *from, size_t length),
     (arena, from, length), NO_BLOCK, "")
WRAP(const char *, tl_arena_copy, (tl_arena * arena, const char *from), (arena, from), NO_BLOCK, "")

#define BROKEN fails(AT_FILE_CALL, EIO)
#define FULL fails(AT_FILE_CALL, ENOSPC)
WRAP(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode), BROKEN, -1)
WRAP(DIR *, opendir, (const char *path), (path), BROKEN, NULL)
WRAP(struct dirent *, readdir, (DIR * folder), (folder), BROKEN, NULL)
WRAP(int, stat, (const char *path, struct stat *out), (path, out), BROKEN, -1)
WRAP(int, lstat, (const char *path, struct stat *out), (path, out), BROKEN, -1)
WRAP(int, fstat, (int fd, struct stat *out), (fd, out), BROKEN, -1)
WRAP(ssize_t, read, (int fd, void *to, size_t size), (fd, to, size), BROKEN, -1)
WRAP(ssize_t, pread, (int fd, void *to, size_t size, off_t at), (fd, to, size, at), BROKEN, -1)
WRAP(ssize_t, preadv2, (int fd, const struct iovec *to, int count, off_t at, int flags),
     (fd, to, count, at, flags), BROKEN, -1)
WRAP(ssize_t, write, (int fd, const void *from, size_t size), (fd, from, size), FULL, -1)
WRAP(ssize_t, pwrite, (int fd, const void *from, size_t size, off_t at), (fd, from, size, at), FULL,
     -1)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), FULL, -1)
WRAP(int, link, (const char *from, const char *to), (from, to), FULL, -1)
WRAP(int, rename, (const char *from, const char *to), (from, to), FULL, -1)
WRAP(int, unlink, (const char *path), (path), BROKEN, -1)
WRAP(int, rmdir, (const char *path), (path), BROKEN, -1)
/* No test that uses this cuts the power, so the disk need not be waited for. */
int __wrap_fsync(int fd);
int __wrap_fsync(int fd)
{
    return BROKEN ? -1 : 0;
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *arg),
     (thread, attributes, run, arg), fails(AT_THREAD_START, EAGAIN), EAGAIN)
WRAP(int, tl_os_exchange, (const char *a, const char *b), (a, b), fails(AT_EXCHANGE, ENOTSUP),
     ENOTSUP)
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
