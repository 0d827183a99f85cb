/* Pipes, and waiting for pipes and sockets. platform/file.h reads, writes and closes them. */
#ifndef TL_PLATFORM_PIPE_H
#define TL_PLATFORM_PIPE_H

#include "tensorlith/common.h"

/* `ends[0]` is for reading. Unless `waits`, what would wait fails with EAGAIN. Returns 0 or an
 * errno value. */
int tl_os_pipe(int ends[static 2], bool waits);

/* Keeps a descriptor that another library opened from programs that the process starts. Returns 0
 * or an errno value. */
int tl_os_close_on_exec(int fd);

enum { TL_OS_READABLE = 1, TL_OS_WRITABLE = 4 };

typedef struct tl_os_watch {
    int fd;
    short wanted;
    short seen; /* Any other bit is a failure or a hang-up, which a read reports. */
} tl_os_watch;

/* Returns whether it has set any `seen`. It may give up early. */
bool tl_os_poll(tl_os_watch *watches, size_t count, int milliseconds);

#endif
