/* Clocks, timed waits, random numbers and the size of the machine. */
#ifndef TL_PLATFORM_OS_H
#define TL_PLATFORM_OS_H

#include <stdatomic.h>

#include "tensorlith/common.h"

/* Cores that the process may use, given its affinity and its cgroup's quota. */
int tl_os_core_count(void);

/* The one that the calling thread was on just now, or else a number of the thread's own. */
int tl_os_current_core(void);

/* The bytes of memory that the process may use, given the machine and its cgroup's limit. */
int64_t tl_os_memory_size(void);

/* The bytes that count against tl_os_address_space_limit now. 0 if that is not known. */
int64_t tl_os_address_space_used(void);

/* Seconds on a clock that never steps back, and since 1970. */
double tl_os_monotonic(void);
double tl_os_time(void);

uint64_t tl_os_random(void);

/* At most 256 bytes that nobody can guess. Returns 0 or an errno value. */
int tl_os_secret(void *bytes, size_t size);

/* The text for an errno value, in `space` or in static memory. */
const char *tl_os_describe(int os_error, char *space, size_t size);

/* Sleeps while `*word == expected`, for at most `seconds` (negative: no limit). May wake early. */
void tl_os_wait(_Atomic uint32_t *word, uint32_t expected, double seconds);
void tl_os_wake_all(_Atomic uint32_t *word);

#endif
