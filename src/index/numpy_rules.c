/* Turns the numbers of a NumPy index into coordinates. */
#include <inttypes.h>

#include "index/terms.h"

tl_code tl_numpy_positions(tl_dim dim, int axis, int64_t *positions, int64_t count, tl_error *err)
{
    const int64_t size = tl_dim_size(dim);
    for (int64_t *at = positions; at < positions + count; at++) {
        if (*at < -size || *at >= size)
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "index %" PRId64 " is out of bounds for axis %d with size %" PRId64, *at,
                           axis, size);
        *at += *at < 0 ? dim.upper : dim.lower;
    }
    return TL_OK;
}

static int64_t clamp_end(int64_t end, int64_t size, bool backwards, bool is_stop)
{
    if (end == TL_NONE) return (is_stop != backwards ? size : 0) - backwards;
    return tl_clamp(end < 0 ? end + size : end, -backwards, size - backwards);
}

int64_t tl_numpy_slice(tl_dim dim, int64_t start, int64_t stop, int64_t step, int64_t *first)
{
    const int64_t size = tl_dim_size(dim), from = clamp_end(start, size, step < 0, false),
                  distance = (clamp_end(stop, size, step < 0, true) - from) * (step < 0 ? -1 : 1);
    *first = dim.lower + from;
    return distance > 0 ? (distance - 1) / tl_abs(step) + 1 : 0;
}
