/* Waiting for thousands of sockets at once. On Linux only those that are ready cost time. */
#ifndef TL_PLATFORM_POLLER_H
#define TL_PLATFORM_POLLER_H

#include "platform/pipe.h"

/* One thread waits. A forked child shares the system's state with its parent, and must not use it.
 */
typedef struct tl_os_poller {
    int fd, doorbell;
    /* Where the system keeps no list. */
    tl_os_watch *watches;
    size_t count, capacity, turn;
} tl_os_poller;

enum { TL_OS_MOST_READY = 128 };

/* Returns 0 or an errno value. */
int tl_os_poller_open(tl_os_poller *poller);
void tl_os_poller_close(tl_os_poller *poller);

/* Changes what is `wanted` of the descriptor from what was wanted `before`. 0 is not to watch it,
 * which must come before it is closed. Returns 0 or an errno value. */
int tl_os_poller_watch(tl_os_poller *poller, int fd, int before, int wanted);

/* Sets `fd` and `seen` for those that are ready, and returns their number. It may give up early. A
 * negative time is no limit. */
int tl_os_poller_wait(tl_os_poller *poller, tl_os_watch ready[static TL_OS_MOST_READY],
                      int milliseconds);

/* Ends the wait, or else the next one. Any thread may call it. */
void tl_os_poller_interrupt(tl_os_poller *poller);

#endif
