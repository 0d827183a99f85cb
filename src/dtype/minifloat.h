/* Floating-point formats narrower than float32. */
#ifndef TL_DTYPE_MINIFLOAT_H
#define TL_DTYPE_MINIFLOAT_H

#include <stdint.h>

/* How a format spends its special bit patterns. */
typedef enum tl_minifloat_style {
    TL_MINI_IEEE,           /* Infinities and NaNs at the top exponent. */
    TL_MINI_NAN_ALL_ONES,   /* No infinity. */
    TL_MINI_NAN_MINUS_ZERO, /* No infinity and no negative zero. */
    TL_MINI_FINITE,         /* Numbers only; too large a value saturates. */
    TL_MINI_POWER_OF_TWO    /* An exponent alone: no sign, no zero, and all ones is NaN. */
} tl_minifloat_style;

typedef struct tl_minifloat {
    int exponent_bits, mantissa_bits, bias;
    tl_minifloat_style style;
} tl_minifloat;

double tl_minifloat_decode(const tl_minifloat *format, uint32_t bits);

/* Rounds to nearest, ties to even. Overflow gives infinity, or NaN where there is none. */
uint32_t tl_minifloat_encode(const tl_minifloat *format, double value);

#endif
