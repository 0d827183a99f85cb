/* The size of the machine, random numbers and timed waits on Linux. */
#include "platform/os.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "platform/affinity.h"
#include "platform/checked.h"
#include "platform/linux/linux.h"
#include "platform/posix/posix.h"

int tl_os_core_count(void)
{
    cpu_set_t set;
    int64_t cores =
        sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
    return (int)tl_max(tl_min(cores, tl_linux_cgroup_cores("")), 1);
}

int tl_os_current_core(void)
{
    const int core = sched_getcpu();
    return core < 0 ? 0 : core;
}

void tl_os_move_to_core(bool (*is_vacant)(int core))
{
    cpu_set_t allowed, vacant;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    CPU_ZERO(&vacant);
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && is_vacant((int)core)) CPU_SET(core, &vacant);
    if (CPU_COUNT(&vacant) && !sched_setaffinity(0, sizeof vacant, &vacant))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

int64_t tl_os_memory_size(void)
{
    const long pages = sysconf(_SC_PHYS_PAGES);
    return tl_min(pages < 0 ? INT64_MAX : pages * sysconf(_SC_PAGESIZE),
                  tl_linux_cgroup_memory(""));
}

uint64_t tl_os_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value) return value;
    return (uint64_t)(tl_os_time() * 1e9) ^ (uint64_t)syscall(SYS_gettid) << 40;
}

void tl_os_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    struct timespec limit;
    const bool limited = tl_posix_span(seconds, &limit);
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, limited ? &limit : NULL, NULL, 0);
}

void tl_os_wake_all(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
