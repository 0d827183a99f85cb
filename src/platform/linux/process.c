/* Identifies and observes processes through Linux's /proc. */
#include "platform/process.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/linux/linux.h"
#include "platform/os.h"
#include "platform/posix/posix.h"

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

typedef struct process_status {
    int64_t id, start;
    char state;
} process_status;

/* The command's name, in parentheses, may hold any character. */
static bool read_status(const char *path, process_status *out)
{
    enum { STATE_FIELD = 3, START_FIELD = 22 };
    char text[1024];
    const char *at = tl_linux_read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!at || at[1] != ' ') return false;
    *out = (process_status){.id = strtoll(text, NULL, 10), .state = at[2]};
    for (int field = STATE_FIELD; at && field <= START_FIELD; field++) at = strchr(at + 1, ' ');
    if (at) out->start = strtoll(at, NULL, 10);
    return at;
}

/* A /proc that was mounted in another namespace shows other ids, and so tells nothing. */
void tl_os_this_process(tl_os_process *out)
{
    char boot[40];
    struct stat namespace;
    process_status status;
    *out = (tl_os_process){.id = getpid()};
    if (!read_status("/proc/self/stat", &status) || status.id != out->id ||
        !tl_linux_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot) ||
        stat("/proc/self/ns/pid", &namespace))
        return;
    out->start = status.start;
    boot[strcspn(boot, "\n")] = '\0';
    snprintf(out->space, sizeof out->space, "%s/%ju", boot, (uintmax_t) namespace.st_ino);
}

double tl_os_process_start_time(void)
{
    process_status status;
    struct timespec up;
    if (!read_status("/proc/self/stat", &status) || clock_gettime(CLOCK_BOOTTIME, &up)) return 0;
    return tl_os_time() - (double)up.tv_sec - 1e-9 * (double)up.tv_nsec +
           (double)status.start / (double)sysconf(_SC_CLK_TCK);
}

bool tl_system_examine_process(int64_t id, tl_system_process *out)
{
    process_status status;
    char path[48];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", id);
    if (!read_status(path, &status)) return false;
    *out = (tl_system_process){.start = status.start,
                               .has_ended = strchr("ZX", status.state),
                               .is_stopped = strchr("Tt", status.state)};
    return true;
}

int64_t tl_os_address_space_used(void)
{
    char text[32];
    tl_linux_read_text("/proc/self/statm", text, sizeof text);
    return strtoll(text, NULL, 10) * sysconf(_SC_PAGESIZE);
}
