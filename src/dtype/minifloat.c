/* Converts between double and the narrow floating-point formats. */
#include "dtype/minifloat.h"

#include <math.h>

double tl_minifloat_decode(const tl_minifloat *format, uint32_t bits)
{
    if (format->style == TL_MINI_POWER_OF_TWO)
        return bits == 0xff ? NAN : ldexp(1, (int)bits - format->bias);
    return tl_minifloat_widen(*format, bits);
}

static uint32_t encode_power_of_two(const tl_minifloat *format, double value)
{
    if (!(value > 0) || isinf(value)) return 0xff;
    int exponent;
    double fraction = frexp(value, &exponent);
    int biased = exponent - (fraction < 0.75) + format->bias;
    return biased < 0 ? 0 : biased > 0xff ? 0xff : (uint32_t)biased;
}

uint32_t tl_minifloat_encode(const tl_minifloat *format, double value)
{
    if (format->style == TL_MINI_POWER_OF_TWO) return encode_power_of_two(format, value);
    return (uint32_t)tl_minifloat_narrow(*format, value);
}
