/* What the code that all Unix systems share and the code of one system need of each other. */
#ifndef TL_PLATFORM_POSIX_POSIX_H
#define TL_PLATFORM_POSIX_POSIX_H

#include <sys/types.h>
#include <time.h>

#include "platform/mount.h"

/* ---- Shared ---- */

/* macOS has 32 bits for a device, and a sign. */
static inline uint64_t tl_posix_device(dev_t device)
{
    return sizeof device == sizeof(uint32_t) ? (uint32_t)device : (uint64_t)device;
}

/* tl_os_open, with no regard to locks. */
int tl_posix_open(const char *path, int flags, int *fd);

/* Zeroed pages that start at a multiple of TL_HUGE_PAGE, or NULL. */
void *tl_posix_map_aligned(size_t size);

/* False if tl_os_wait is to take that many seconds for no limit. */
static inline bool tl_posix_span(double seconds, struct timespec *out)
{
    if (!(seconds >= 0 && seconds < 1e9)) return false;
    out->tv_sec = (time_t)seconds;
    out->tv_nsec = (long)((seconds - (double)out->tv_sec) * 1e9);
    return true;
}

/* ---- From each system ---- */

/* Makes the lowest `guard` bytes of a fresh stack's mapping fault. */
bool tl_system_guard_stack(void *mapping, size_t size, size_t guard);

/* Asks what tl_os_mount_of keeps. Returns 0 or an errno value, and sets `*out` either way. */
int tl_system_examine_mount(const char *path, uint64_t device, tl_os_mount *out);

typedef struct tl_system_process {
    int64_t start; /* As in tl_os_process. */
    bool has_ended, is_stopped;
} tl_system_process;

/* False if there is no such process, or it is hidden. */
bool tl_system_examine_process(int64_t id, tl_system_process *out);

#endif
