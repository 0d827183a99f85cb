/* Cores, random numbers and timed waits on Linux. */
#include "platform/os.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "platform/checked.h"
#include "platform/file.h"
#include "platform/linux.h"

bool tl_linux_read_text(const char *path, char *text, size_t size)
{
    int fd;
    int64_t length = 0;
    if (!tl_os_open(path, TL_OS_READ, &fd))
        tl_os_read(fd, text, (int64_t)size - 1, TL_OS_AT_POSITION, &length);
    tl_os_close(fd);
    text[length] = '\0';
    return length > 0;
}

static int64_t limit_by_quota(int64_t cores, int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? tl_min(cores, tl_ceil_div(quota, period)) : cores;
}

static int64_t limit_by_cgroup_v1(int64_t cores)
{
    char quota[32], period[32];
    if (!tl_linux_read_text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, sizeof quota) ||
        !tl_linux_read_text("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, sizeof period))
        return cores;
    return limit_by_quota(cores, strtoll(quota, NULL, 10), strtoll(period, NULL, 10));
}

/* The quota of every group between ours and the root applies. */
static int64_t limit_by_cgroup_v2(int64_t cores)
{
    char groups[2048], path[2100], text[64];
    if (!tl_linux_read_text("/proc/self/cgroup", groups, sizeof groups)) return cores;
    char *group = strstr(groups, "0::/");
    if (!group) return cores;
    group += 3;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
        if (!tl_linux_read_text(path, text, sizeof text)) continue;
        char *rest;
        int64_t quota = strtoll(text, &rest, 10);
        cores = limit_by_quota(cores, quota, strtoll(rest, NULL, 10));
    }
    return cores;
}

int tl_os_core_count(void)
{
    cpu_set_t set;
    int64_t cores =
        sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
    return (int)tl_max(limit_by_cgroup_v1(limit_by_cgroup_v2(cores)), 1);
}

int tl_os_current_core(void)
{
    const int core = sched_getcpu();
    return core < 0 ? 0 : core;
}

int64_t tl_os_memory_size(void)
{
    const long pages = sysconf(_SC_PHYS_PAGES);
    return pages < 0 ? 0 : pages * sysconf(_SC_PAGESIZE);
}

uint64_t tl_os_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value) return value;
    return (uint64_t)(tl_os_time() * 1e9) ^ (uint64_t)syscall(SYS_gettid) << 40;
}

void tl_os_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    struct timespec limit = {0};
    bool limited = seconds >= 0 && seconds < 1e9;
    if (limited) {
        limit.tv_sec = (time_t)seconds;
        limit.tv_nsec = (long)((seconds - (double)limit.tv_sec) * 1e9);
    }
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, limited ? &limit : NULL, NULL, 0);
}

void tl_os_wake_all(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
