/* The size of the machine, and random numbers. */
#include "platform/os.h"

#include <sys/random.h>
#include <unistd.h>

#include "platform/affinity.h"
#include "platform/checked.h"

int tl_os_core_count(void)
{
    return (int)tl_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

/* Callers only want threads that run side by side to differ. */
int tl_os_current_core(void)
{
    static atomic_uint threads;
    static _Thread_local int own = -1;
    if (own < 0) own = (int)(threads++ % (1 << 16));
    return own;
}

void tl_os_move_to_core(bool (*is_vacant)(int core))
{
}

int64_t tl_os_memory_size(void)
{
    const long pages = sysconf(_SC_PHYS_PAGES);
    return pages < 0 ? INT64_MAX : pages * sysconf(_SC_PAGESIZE);
}

uint64_t tl_os_random(void)
{
    uint64_t value;
    if (getentropy(&value, sizeof value) == 0) return value;
    return (uint64_t)(tl_os_time() * 1e9) ^ (uint64_t)getpid() << 40 ^ (uintptr_t)&value;
}
