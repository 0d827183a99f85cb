/* Finds the elements in which two blocks differ, whatever their types. */
#ifndef TL_KERNEL_COMPARE_H
#define TL_KERNEL_COMPARE_H

#include "dtype/real.h"
#include "tensorlith/buffer.h"

/* Any two numbers can be compared, and other types if one holds all values of the other. */
bool tl_comparison_exists(const tl_dtype *a, const tl_dtype *b);

/* Elements are numbered in C order. */
typedef struct tl_comparison {
    double atol, rtol; /* Numbers are also equal if |a - b| <= atol + rtol * |b|. */
    int64_t *first;    /* Gets the first `room` elements that differ. */
    int64_t room;
    /* The outcome. */
    int64_t different;
    tl_real largest; /* |a - b| of those, at its first place. 0 if there is no such number. */
    int64_t largest_at;
} tl_comparison;

/* Both are dense, in C order and of one shape that is not empty. Numbers compare exactly, and NaN
 * equals NaN. */
tl_code tl_compare(const tl_buffer *a, const tl_buffer *b, tl_comparison *comparison,
                   tl_error *err);

#endif
