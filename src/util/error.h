/* Raising errors and adding context to them. */
#ifndef TL_UTIL_ERROR_H
#define TL_UTIL_ERROR_H

#include "tensorlith/error.h"

#define TL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Returns from the calling function if `call` fails. Only for functions with nothing to release. */
#define TL_TRY(call)                                                                               \
    do {                                                                                           \
        tl_code try_code = (call);                                                                 \
        if (try_code) return try_code;                                                             \
    } while (0)

/* Work that was told not to wait (tl_work.no_wait) would have had to. Never reaches a user. */
#define TL_WOULD_BLOCK ((tl_code)31)

void tl_error_set(tl_error *err, tl_code code, const char *format, ...) TL_PRINTF(3);
void tl_error_prefix(tl_error *err, tl_code code, const char *format, ...) TL_PRINTF(3);
tl_code tl_error_set_os(tl_error *err, int os_error, const char *format, ...) TL_PRINTF(3);

/* Lets the compiler and the analyser see that a failure is never TL_OK. */
static inline tl_code tl_failure(tl_code code)
{
    return code ? code : TL_UNKNOWN;
}

/* tl_fail starts an error where the problem is found. tl_wrap puts "context: " in front of one, and
 * may change its code. Both yield `code`, which must be free of side effects. */
#define tl_fail(err, code, ...) (tl_error_set(err, code, __VA_ARGS__), tl_failure(code))
#define tl_wrap(err, code, ...) (tl_error_prefix(err, code, __VA_ARGS__), tl_failure(code))

/* Fails with the code for an errno value, and appends its description. */
#define tl_fail_os(err, os_error, ...) tl_failure(tl_error_set_os(err, os_error, __VA_ARGS__))

#define tl_invalid(err, ...) tl_fail(err, TL_INVALID_ARGUMENT, __VA_ARGS__)
#define tl_no_memory(err) tl_fail(err, TL_RESOURCE_EXHAUSTED, "Out of memory")

#endif
