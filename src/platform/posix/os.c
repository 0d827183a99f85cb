/* Clocks, secrets and the texts of errors on POSIX. */
#include "platform/os.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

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

int tl_os_secret(void *bytes, size_t size)
{
    return getentropy(bytes, size) ? errno : 0;
}

const char *tl_os_describe(int os_error, char *space, size_t size)
{
#ifdef __GLIBC__
    return strerror_r(os_error, space, size);
#else
    return strerror_r(os_error, space, size) ? "Unknown error" : space;
#endif
}
