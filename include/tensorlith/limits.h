/* Limits on what a file or a server can ask of this process. docs/reference/limits.md lists them.
 *
 * They hold for the whole process. Each starts at its default, or at the value of an environment
 * variable: TENSORLITH_MAX_CHUNK_BYTES for "chunk_bytes", and so on. Past one, a call fails with
 * TL_RESOURCE_EXHAUSTED and names it.
 */
#ifndef TENSORLITH_LIMITS_H
#define TENSORLITH_LIMITS_H

#include "tensorlith/error.h"

/* The names in turn, then NULL. */
TL_API const char *tl_limit_name_at(size_t index);

/* The value in force. An unknown name is TL_INVALID_ARGUMENT, and so is a variable that is not a
 * number, for as long as tl_limit_set has not replaced it. */
TL_API tl_code tl_limit_get(const char *name, int64_t *out, tl_error *err);

/* How much of the address space that the system allows the process, as by `ulimit -v`, is in use:
 * from 0 to 1. It is 0 where there is no limit. */
TL_API double tl_address_space_share(void);

/* Changes a limit for all later work. `value` is from 0 to 2^40. */
TL_API tl_code tl_limit_set(const char *name, int64_t value, tl_error *err);

#endif
