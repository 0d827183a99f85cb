/* The log: requests, retries, lost races, waits for locks, and fallbacks.
 *
 * It is off unless the variable TENSORLITH_LOG is "info" or "debug" when the library is loaded,
 * which prints it to standard error, or a callback is set. The two are independent.
 */
#ifndef TENSORLITH_LOG_H
#define TENSORLITH_LOG_H

#include "tensorlith/common.h"

/* Each level includes those before it. */
typedef enum tl_log_level {
    TL_LOG_OFF,
    TL_LOG_INFO, /* Retries, long waits, takeovers, fallbacks, and the source of credentials. */
    TL_LOG_DEBUG /* Every request, lost race and wait. */
} tl_log_level;

/* Later versions may add members at the end. */
typedef struct tl_log_record {
    tl_log_level level;
    double time; /* Seconds since 1970. */
    /* One line of UTF-8, without control characters or secrets. Its wording may change. */
    const char *message;
} tl_log_record;

/* Runs on the thread that does the work, on several at once, and holds that work up. It must not
 * wait for an operation of the library. The record lasts for the call. */
typedef void (*tl_log_callback)(const tl_log_record *record, void *user);

/* Sends the records up to `level` to `callback`, in place of the process's previous one. NULL sends
 * them nowhere. A forked child inherits the callback.
 *
 * Waits until no call of the previous callback is under way, so that its `user` may be freed.
 * Called from within a callback, it does not wait. */
TL_API void tl_log_set_callback(tl_log_level level, tl_log_callback callback, void *user);

#endif
