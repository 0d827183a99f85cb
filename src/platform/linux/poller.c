/* The poller, on epoll. */
#include "platform/poller.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "platform/file.h"

_Static_assert((int)TL_OS_READABLE == EPOLLIN && (int)TL_OS_WRITABLE == EPOLLOUT,
               "Events are passed to epoll as they are");

int tl_os_poller_open(tl_os_poller *poller)
{
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    poller->doorbell = poller->fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* Each write is then an event, so the doorbell is never read. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = poller->doorbell};
    if (poller->doorbell >= 0 && !epoll_ctl(poller->fd, EPOLL_CTL_ADD, poller->doorbell, &event))
        return 0;
    const int cause = errno;
    tl_os_poller_close(poller);
    return cause;
}

void tl_os_poller_close(tl_os_poller *poller)
{
    tl_os_close(poller->doorbell);
    tl_os_close(poller->fd);
}

int tl_os_poller_watch(tl_os_poller *poller, int fd, int before, int wanted)
{
    if (before == wanted) return 0;
    const int change = !before ? EPOLL_CTL_ADD : wanted ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
    struct epoll_event event = {.events = (uint32_t)wanted, .data.fd = fd};
    return epoll_ctl(poller->fd, change, fd, &event) ? errno : 0;
}

int tl_os_poller_wait(tl_os_poller *poller, tl_os_watch ready[static TL_OS_MOST_READY],
                      int milliseconds)
{
    struct epoll_event events[TL_OS_MOST_READY];
    const int count = epoll_wait(poller->fd, events, TL_OS_MOST_READY, milliseconds);
    int sockets = 0;
    for (int i = 0; i < count; i++)
        if (events[i].data.fd != poller->doorbell)
            ready[sockets++] =
                (tl_os_watch){.fd = events[i].data.fd, .seen = (short)events[i].events};
    return sockets;
}

void tl_os_poller_interrupt(tl_os_poller *poller)
{
    eventfd_write(poller->doorbell, 1);
}
