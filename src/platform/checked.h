/* Integer arithmetic that cannot wrap unnoticed, and small helpers on integers. */
#ifndef TL_PLATFORM_CHECKED_H
#define TL_PLATFORM_CHECKED_H

#include "tensorlith/common.h"

#define TL_COUNT(array) (sizeof(array) / sizeof *(array))
enum { TL_CACHE_LINE = 64 };

#define TL_KIB ((int64_t)1 << 10)
#define TL_MIB ((int64_t)1 << 20)
#define TL_GIB ((int64_t)1 << 30)

/* These three return false on overflow. */
static inline bool tl_add(int64_t a, int64_t b, int64_t *out)
{
    return !__builtin_add_overflow(a, b, out);
}

static inline bool tl_mul(int64_t a, int64_t b, int64_t *out)
{
    return !__builtin_mul_overflow(a, b, out);
}

static inline bool tl_affine(int64_t offset, int64_t stride, int64_t x, int64_t *out)
{
    return tl_mul(stride, x, out) && tl_add(offset, *out, out);
}

/* For sizes that are only compared with a limit: INT64_MAX stands for "too large". */
static inline int64_t tl_mul_saturated(int64_t a, int64_t b)
{
    int64_t product;
    return tl_mul(a, b, &product) ? product : INT64_MAX;
}

static inline int64_t tl_add_saturated(int64_t a, int64_t b)
{
    int64_t sum;
    return tl_add(a, b, &sum) ? sum : INT64_MAX;
}

/* `factor` times every extent of `shape`, saturated. */
static inline int64_t tl_product(int rank, const int64_t *shape, int64_t factor)
{
    for (int d = 0; d < rank; d++) factor = tl_mul_saturated(factor, shape[d]);
    return factor;
}

static inline int64_t tl_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t tl_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t tl_clamp(int64_t x, int64_t low, int64_t high)
{
    return tl_min(tl_max(x, low), high);
}

static inline int64_t tl_abs(int64_t x)
{
    return x < 0 ? -x : x;
}

static inline int64_t tl_floor_div(int64_t a, int64_t b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t tl_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0 && (a < 0) == (b < 0));
}

static inline int64_t tl_common_divisor(int64_t a, int64_t b)
{
    return b ? tl_common_divisor(b, a % b) : a;
}

static inline uint32_t tl_bit(int index)
{
    return (uint32_t)1 << index;
}

static inline uint32_t tl_load_le32(const void *from)
{
    const unsigned char *p = from;
    return p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}

static inline void tl_store_le32(void *to, uint32_t value)
{
    for (int i = 0; i < 4; i++) ((unsigned char *)to)[i] = (unsigned char)(value >> 8 * i);
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "tensorlith needs a 64-bit little-endian machine");

#endif
