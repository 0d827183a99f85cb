/* Conventions and constants that every other header relies on.
 *
 * Ownership: a handle that you receive through `out`, or as a returned tl_future, is yours to
 * release once. Everything else is borrowed: arguments for the call, a getter's result for as long
 * as its handle lives. Releasing NULL does nothing. On failure `*out` is NULL.
 *
 * Threads: handles are immutable or lock internally, so any thread may use one at any time.
 *
 * Waiting: a function that returns a future does not wait, and copies its arguments, except for
 * the memory of buffers. The same name without "_async" waits for that future. No other function
 * touches a store.
 *
 * Options: start a struct of options from `{0}`. Later versions give its reserved members a meaning
 * and keep its size. A flag or a member that this library does not know is TL_INVALID_ARGUMENT.
 */
#ifndef TENSORLITH_COMMON_H
#define TENSORLITH_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TL_API extern "C" __attribute__((visibility("default")))
#else
#define TL_API extern __attribute__((visibility("default")))
#endif

#define TL_VERSION "0.1.0"

/* The most dimensions that an array or an index space can have. */
#define TL_MAX_RANK 32

/* The version of the library that is running, which may be later than TL_VERSION. */
TL_API const char *tl_version(void);

/* Frees text that the library returned through a `char **out`. */
TL_API void tl_free(char *text);

#endif
