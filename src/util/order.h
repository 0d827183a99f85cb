/* The order of numbers, for qsort and bsearch. */
#ifndef TL_UTIL_ORDER_H
#define TL_UTIL_ORDER_H

#include <stdint.h>

static inline int tl_compare_int64(const void *a, const void *b)
{
    const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

#endif
