/* Converts between double and the narrow floating-point formats. */
#include "dtype/minifloat.h"

#include <math.h>
#include <stdbool.h>

double tl_minifloat_decode(const tl_minifloat *format, uint32_t bits)
{
    if (format->style == TL_MINI_POWER_OF_TWO)
        return bits == 0xff ? NAN : ldexp(1, (int)bits - format->bias);
    const int m = format->mantissa_bits;
    const uint32_t sign = 1u << (format->exponent_bits + m), one = 1u << m;
    const uint32_t magnitude = bits & (sign - 1), infinity = sign - one;
    double value;
    if (format->style == TL_MINI_NAN_MINUS_ZERO && bits == sign) return -NAN;
    if (format->style == TL_MINI_IEEE && magnitude >= infinity)
        value = magnitude == infinity ? INFINITY : NAN;
    else if (format->style == TL_MINI_NAN_ALL_ONES && magnitude == sign - 1)
        value = NAN;
    else if (magnitude < one)
        value = ldexp(magnitude, 1 - format->bias - m);
    else
        value = ldexp(one + (magnitude & (one - 1)), (int)(magnitude >> m) - format->bias - m);
    return bits & sign ? -value : value;
}

static uint32_t encode_power_of_two(const tl_minifloat *format, double value)
{
    if (!(value > 0) || isinf(value)) return 0xff;
    int exponent;
    double fraction = frexp(value, &exponent);
    int biased = exponent - (fraction < 0.75) + format->bias;
    return biased < 0 ? 0 : biased > 0xff ? 0xff : (uint32_t)biased;
}

/* The bits of a finite magnitude, as if the exponent had no upper limit. */
static uint32_t round_magnitude(const tl_minifloat *format, double magnitude)
{
    const int lowest = 1 - format->bias;
    int exponent = magnitude == 0 ? lowest : ilogb(magnitude);
    if (exponent < lowest) exponent = lowest;
    double steps = nearbyint(ldexp(magnitude, format->mantissa_bits - exponent));
    return ((uint32_t)(exponent - lowest) << format->mantissa_bits) + (uint32_t)steps;
}

uint32_t tl_minifloat_encode(const tl_minifloat *format, double value)
{
    if (format->style == TL_MINI_POWER_OF_TWO) return encode_power_of_two(format, value);
    const uint32_t one = 1u << format->mantissa_bits, top = one << format->exponent_bits;
    const uint32_t sign = signbit(value) ? top : 0, infinity = top - one;
    const uint32_t bits = isfinite(value) ? round_magnitude(format, fabs(value)) : top;
    const bool nan = isnan(value);
    switch (format->style) {
    case TL_MINI_IEEE:
        return sign | (nan ? infinity | one >> 1 : bits < infinity ? bits : infinity);
    case TL_MINI_NAN_MINUS_ZERO: return bits >= top ? top : bits ? sign | bits : 0;
    default:
        if (nan && format->style == TL_MINI_FINITE) return sign ^ top;
        return sign | (bits < top ? bits : top - 1);
    }
}
