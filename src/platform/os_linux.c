/* platform/os.h on Linux. */
#include "platform/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "platform/checked.h"

static bool read_small_file(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[tl_max(length, 0)] = '\0';
    return length > 0;
}

static int64_t limit_by_quota(int64_t cores, int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? tl_min(cores, tl_ceil_div(quota, period)) : cores;
}

static int64_t limit_by_cgroup_v1(int64_t cores)
{
    char quota[32], period[32];
    if (!read_small_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, sizeof quota) ||
        !read_small_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, sizeof period))
        return cores;
    return limit_by_quota(cores, strtoll(quota, NULL, 10), strtoll(period, NULL, 10));
}

/* The quota of every group between ours and the root applies. */
static int64_t limit_by_cgroup_v2(int64_t cores)
{
    char groups[2048], path[2100], text[64];
    if (!read_small_file("/proc/self/cgroup", groups, sizeof groups)) return cores;
    char *group = strstr(groups, "0::/");
    if (!group) return cores;
    group += 3;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
        if (!read_small_file(path, text, sizeof text)) continue;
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

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double tl_os_monotonic(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

double tl_os_time(void)
{
    return seconds_on(CLOCK_REALTIME);
}

uint64_t tl_os_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value) return value;
    return (uint64_t)(tl_os_time() * 1e9) ^ (uint64_t)syscall(SYS_gettid) << 40;
}

const char *tl_os_describe(int os_error, char *space, size_t size)
{
#ifdef __GLIBC__
    return strerror_r(os_error, space, size);
#else
    return strerror_r(os_error, space, size) ? "Unknown error" : space;
#endif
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

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)getpagesize();
    return (size + page - 1) / page * page;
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

void *tl_os_map(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *tl_os_map_huge(size_t size)
{
    if (size > (size_t)1 << 62) return NULL;
    size = whole_pages(size);
    char *raw = tl_os_map(size + TL_HUGE_PAGE);
    if (!raw) return NULL;
    size_t lead = -(uintptr_t)raw % TL_HUGE_PAGE;
    if (lead) munmap(raw, lead);
    munmap(raw + lead + size, TL_HUGE_PAGE - lead);
    madvise(raw + lead, size, MADV_HUGEPAGE);
    return raw + lead;
}

void tl_os_unmap(void *memory, size_t size)
{
    munmap(memory, whole_pages(size));
}

bool tl_os_abandon(void *memory, size_t size)
{
    return madvise(memory, size, MADV_FREE) == 0;
}

ssize_t tl_os_read_resident(int fd, void *data, size_t size, int64_t offset)
{
    struct iovec part = {data, size};
    ssize_t done = preadv2(fd, &part, 1, offset, RWF_NOWAIT);
    if (done < 0 && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL))
        return pread(fd, data, size, offset);
    return done;
}

bool tl_os_is_resident(const void *memory, size_t size)
{
    unsigned char resident[1024];
    size_t page = (size_t)getpagesize(), lead = (uintptr_t)memory % page;
    char *at = (char *)memory - lead;
    for (size_t pages = (lead + size + page - 1) / page, n; pages; pages -= n, at += n * page) {
        n = pages < sizeof resident ? pages : sizeof resident;
        if (mincore(at, n * page, resident)) return false;
        for (size_t i = 0; i < n; i++)
            if (!(resident[i] & 1)) return false;
    }
    return true;
}

ssize_t tl_os_copy_range(int from, int64_t offset, int to, size_t size)
{
    off_t at = offset;
    return copy_file_range(from, &at, to, NULL, size, 0);
}

void tl_os_start_sync(int fd)
{
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int tl_os_exchange(const char *a, const char *b)
{
    if (renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0) return 0;
    return errno == EINVAL || errno == ENOSYS ? ENOTSUP : errno;
}

/* flock() and fcntl() locks do not exclude each other, so this makes TensorStore's choice. */
int tl_os_lock(int fd, tl_lock_kind kind)
{
    static const short types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    static const int operations[] = {LOCK_SH | LOCK_NB, LOCK_EX | LOCK_NB, LOCK_UN};
    struct flock lock = {.l_type = types[kind], .l_whence = SEEK_SET};
    if (fcntl(fd, F_OFD_SETLK, &lock) == 0) return 0;
    if (errno == EACCES || errno == EINTR) return EAGAIN;
    if (errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) return errno;
    return flock(fd, operations[kind]) ? errno : 0;
}

int tl_os_share_byte(int fd, int64_t offset)
{
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) ? errno : 0;
}

int tl_os_probe_lock(int fd, int64_t offset, int64_t length)
{
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = length};
    if (fcntl(fd, F_OFD_GETLK, &lock)) return errno;
    return lock.l_type == F_UNLCK ? 0 : EAGAIN;
}

int tl_os_volume_of(const char *path, tl_os_volume *out)
{
#ifdef STATX_MNT_ID
    struct statx facts;
    if (statx(AT_FDCWD, path, 0, STATX_MNT_ID, &facts) == 0) {
        *out = (tl_os_volume){makedev(facts.stx_dev_major, facts.stx_dev_minor),
                              facts.stx_mask & STATX_MNT_ID ? facts.stx_mnt_id : 0};
        return 0;
    }
    if (errno != ENOSYS && errno != EPERM) return errno;
#endif
    struct stat status;
    if (stat(path, &status)) return errno;
    *out = (tl_os_volume){status.st_dev, 0};
    return 0;
}
