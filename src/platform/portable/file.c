/* Stands in for the calls on files that POSIX lacks. Their callers all have a plain way. */
#include "platform/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "platform/pipe.h"

int64_t tl_os_read_resident(int fd, void *data, int64_t size, int64_t offset)
{
    return pread(fd, data, (size_t)size, offset);
}

int64_t tl_os_read_direct(int fd, void *data, int64_t size, int64_t offset)
{
    return 0;
}

int64_t tl_os_write_direct(int fd, const void *data, int64_t size)
{
    return 0;
}

int64_t tl_os_copy_range(int from, int64_t offset, int to, size_t size)
{
    return -1;
}

void tl_os_start_sync(int fd, int64_t offset, int64_t size)
{
}

int tl_os_sync_volume(const char *path)
{
    return ENOTSUP;
}

void tl_os_uncache(int fd)
{
}

int tl_os_exchange(const char *a, const char *b)
{
#ifdef RENAME_SWAP
    if (renamex_np(a, b, RENAME_SWAP) == 0) return 0;
    if (errno != EINVAL && errno != EOPNOTSUPP) return errno;
#endif
    return ENOTSUP;
}

/* A program that another thread starts just now may inherit the pipe. */
int tl_os_pipe(int ends[static 2], bool waits)
{
    if (pipe(ends)) return errno;
    int cause = 0;
    for (int i = 0; i < 2 && !cause; i++) {
        cause = tl_os_close_on_exec(ends[i]);
        if (!cause && !waits && fcntl(ends[i], F_SETFL, O_NONBLOCK)) cause = errno;
    }
    for (int i = 0; i < 2 && cause; i++) close(ends[i]);
    return cause;
}
