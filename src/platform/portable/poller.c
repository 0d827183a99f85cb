/* The poller, on poll(). The first watch is `fd`, the far end of the doorbell's pipe. */
#include "platform/poller.h"

#include <stdlib.h>
#include <unistd.h>

#include "platform/file.h"

int tl_os_poller_open(tl_os_poller *poller)
{
    int ends[2];
    int cause = tl_os_pipe(ends, false);
    if (cause) return cause;
    *poller = (tl_os_poller){.fd = ends[0], .doorbell = ends[1]};
    cause = tl_os_poller_watch(poller, poller->fd, 0, TL_OS_READABLE);
    if (cause) tl_os_poller_close(poller);
    return cause;
}

void tl_os_poller_close(tl_os_poller *poller)
{
    close(poller->doorbell);
    close(poller->fd);
    free(poller->watches);
}

static bool make_room(tl_os_poller *poller)
{
    if (poller->count < poller->capacity) return true;
    const size_t capacity = 2 * poller->capacity + 16;
    tl_os_watch *watches = realloc(poller->watches, capacity * sizeof *watches);
    if (!watches) return false;
    poller->watches = watches;
    poller->capacity = capacity;
    return true;
}

int tl_os_poller_watch(tl_os_poller *poller, int fd, int before, int wanted)
{
    if (before == wanted) return 0;
    size_t at = before ? 1 : poller->count;
    while (at < poller->count && poller->watches[at].fd != fd) at++;
    if (at == poller->count) {
        if (before) return ENOENT;
        if (!make_room(poller)) return ENOMEM;
        poller->count++;
    }
    poller->watches[at] = wanted ? (tl_os_watch){.fd = fd, .wanted = (short)wanted}
                                 : poller->watches[--poller->count];
    return 0;
}

/* Each call goes on where the last stopped, so busy sockets starve no other. */
int tl_os_poller_wait(tl_os_poller *poller, tl_os_watch ready[static TL_OS_MOST_READY],
                      int milliseconds)
{
    if (!tl_os_poll(poller->watches, poller->count, milliseconds)) return 0;
    char rings[256];
    while (poller->watches->seen && read(poller->fd, rings, sizeof rings) == sizeof rings) continue;
    int found = 0;
    for (size_t left = poller->count - 1; left && found < TL_OS_MOST_READY; left--) {
        if (++poller->turn >= poller->count) poller->turn = 1;
        if (poller->watches[poller->turn].seen) ready[found++] = poller->watches[poller->turn];
    }
    return found;
}

/* A pipe that is full has been rung already. */
void tl_os_poller_interrupt(tl_os_poller *poller)
{
    tl_os_write_all(poller->doorbell, "", 1, TL_OS_AT_POSITION);
}
