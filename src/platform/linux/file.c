/* The calls on files that are Linux's alone. */
#include "platform/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "platform/pipe.h"
#include "platform/thread.h"

int64_t tl_os_read_resident(int fd, void *data, int64_t size, int64_t offset)
{
    struct iovec part = {.iov_base = data, .iov_len = (size_t)size};
    ssize_t done = preadv2(fd, &part, 1, offset, RWF_NOWAIT);
    if (done < 0 && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL))
        return pread(fd, data, part.iov_len, offset);
    return done;
}

/* The flag belongs to the open file, which other threads may be reading unaligned, so it is opened
 * anew. A fork during the read could send the bytes to the child's copy of the pages. */
int64_t tl_os_read_direct(int fd, void *data, int64_t size, int64_t offset)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int direct = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC, 0);
    if (direct < 0) return 0;
    int64_t done;
    tl_os_fork_barrier_enter();
    tl_os_read(direct, data, size, offset, &done);
    tl_os_fork_barrier_leave();
    close(direct);
    return done;
}

int64_t tl_os_write_direct(int fd, const void *data, int64_t size)
{
    const int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fcntl(fd, F_SETFL, flags | O_DIRECT)) return 0;
    const ssize_t done = write(fd, data, (size_t)size);
    fcntl(fd, F_SETFL, flags);
    return done < 0 ? 0 : done;
}

int64_t tl_os_copy_range(int from, int64_t offset, int to, size_t size)
{
    off_t at = offset;
    return copy_file_range(from, &at, to, NULL, size, 0);
}

void tl_os_start_sync(int fd, int64_t offset, int64_t size)
{
    sync_file_range(fd, offset, size, SYNC_FILE_RANGE_WRITE);
}

/* syncfs reports failed writes since Linux 5.8. */
int tl_os_sync_volume(const char *path)
{
    struct utsname system;
    char *rest;
    if (uname(&system)) return ENOTSUP;
    const long major = strtol(system.release, &rest, 10);
    if (major < 5 || (major == 5 && strtol(rest + (*rest == '.'), NULL, 10) < 8)) return ENOTSUP;
    int fd, cause = tl_os_open(path, TL_OS_READ, &fd);
    if (cause) return cause;
    cause = syncfs(fd) ? errno : tl_os_sync(fd);
    tl_os_close(fd);
    return cause == ENOSYS ? ENOTSUP : cause;
}

int tl_os_exchange(const char *a, const char *b)
{
    if (renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0) return 0;
    return errno == EINVAL || errno == ENOSYS ? ENOTSUP : errno;
}

void tl_os_uncache(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

int tl_os_pipe(int ends[static 2], bool waits)
{
    return pipe2(ends, waits ? O_CLOEXEC : O_CLOEXEC | O_NONBLOCK) ? errno : 0;
}
