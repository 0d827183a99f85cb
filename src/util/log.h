/* Writing to the log; see the public header.
 *
 * Arguments are evaluated only if the level is on. Never log under tl_lock. Name a key with
 * tl_kv_show, and pass no URL, header, error message or text from a server: those may hold secrets.
 * Control characters are escaped here, and errno is kept.
 */
#ifndef TL_UTIL_LOG_H
#define TL_UTIL_LOG_H

#include <stdatomic.h>

#include "tensorlith/log.h"
#include "util/error.h"

/* The higher of the variable's level and the callback's. */
extern _Atomic tl_log_level tl_log_threshold;

static inline bool tl_log_is_on(tl_log_level level)
{
    return __builtin_expect(atomic_load_explicit(&tl_log_threshold, memory_order_relaxed) >= level,
                            0);
}

void tl_log_write(tl_log_level level, const char *format, ...) TL_PRINTF(2);

/* `level` is evaluated twice. */
#define tl_log(level, ...) (tl_log_is_on(level) ? tl_log_write(level, __VA_ARGS__) : (void)0)
#define tl_log_info(...) tl_log(TL_LOG_INFO, __VA_ARGS__)
#define tl_log_debug(...) tl_log(TL_LOG_DEBUG, __VA_ARGS__)

/* Zero one, and call tl_log_waiting in each round of a loop that polls. That logs "Waiting for ..."
 * in the first round, and at the level info after 1, 2, 4, ... seconds. */
typedef struct tl_log_wait {
    double began, next_report;
} tl_log_wait;

void tl_log_write_wait(tl_log_wait *wait, const char *format, ...) TL_PRINTF(2);

#define tl_log_waiting(wait, ...)                                                                  \
    (tl_log_is_on(TL_LOG_INFO) ? tl_log_write_wait(wait, __VA_ARGS__) : (void)0)

#endif
