/* Conversions between data types that fail rather than change a value. */
#ifndef TENSORLITH_CAST_H
#define TENSORLITH_CAST_H

#include "tensorlith/array.h"

typedef enum tl_cast_rule {
    TL_CAST_EXACT,
    /* A floating-point number may round to the nearest of another floating-point type, but not
     * overflow. All other conversions are exact. */
    TL_CAST_ROUND_FLOATS
} tl_cast_rule;

/* Converts `count` consecutive elements. The two ranges must not overlap.
 *
 * Returns TL_OUT_OF_RANGE, naming the first value that `to` cannot hold, or TL_INVALID_ARGUMENT if
 * the types do not convert. After a failure `converted` may be partly written. */
TL_API tl_code tl_cast_checked(const tl_dtype *to, void *converted, const tl_dtype *from,
                               const void *elements, int64_t count, tl_cast_rule rule,
                               tl_error *err);

/* A read-only view whose reads convert as tl_cast_checked does. Their errors call the array `name`,
 * which may be NULL. The view has no spec. */
TL_API tl_code tl_array_cast_checked(const tl_array *base, const tl_dtype *dtype, tl_cast_rule rule,
                                     const char *name, tl_array **out, tl_error *err);

#endif
