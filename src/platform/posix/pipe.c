/* Polling, and other libraries' descriptors, on POSIX. */
#include "platform/pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stddef.h>

_Static_assert(sizeof(tl_os_watch) == sizeof(struct pollfd) &&
                   offsetof(tl_os_watch, wanted) == offsetof(struct pollfd, events) &&
                   offsetof(tl_os_watch, seen) == offsetof(struct pollfd, revents) &&
                   TL_OS_READABLE == POLLIN && TL_OS_WRITABLE == POLLOUT,
               "Watches are passed to poll() as they are");

int tl_os_close_on_exec(int fd)
{
    return fcntl(fd, F_SETFD, FD_CLOEXEC) ? errno : 0;
}

bool tl_os_poll(tl_os_watch *watches, size_t count, int milliseconds)
{
    return poll((struct pollfd *)watches, (nfds_t)count, milliseconds) > 0;
}
