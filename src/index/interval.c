/* Intervals with infinite and implicit bounds. */
#include "index/interval.h"

#include <inttypes.h>
#include <stdio.h>

tl_code tl_dim_check(tl_dim dim, tl_error *err)
{
    if (dim.lower >= TL_NO_LOWER && dim.lower < TL_INF && dim.upper > TL_NO_LOWER + 1 &&
        dim.upper <= TL_NO_UPPER && dim.lower <= dim.upper)
        return TL_OK;
    return tl_invalid(err,
                      "(%" PRId64 ", %" PRId64 ") do not specify a valid half-open index interval",
                      dim.lower, dim.upper);
}

tl_code tl_dim_check_position(tl_dim dim, int64_t position, tl_error *err)
{
    if (tl_dim_has(dim, position)) return TL_OK;
    return tl_fail(err, TL_OUT_OF_RANGE, "Index %" PRId64 " is outside valid range %s", position,
                   tl_show_dim(tl_dim_explicit(dim.lower, dim.upper)).text);
}

tl_dim tl_dim_overlap(tl_dim a, tl_dim b)
{
    a.lower = tl_max(a.lower, b.lower);
    a.upper = tl_max(a.lower, tl_min(a.upper, b.upper));
    return a;
}

static tl_dim mirrored(tl_dim dim)
{
    return (tl_dim){.lower = 1 - dim.upper,
                    .upper = 1 - dim.lower,
                    .implicit_lower = dim.implicit_upper,
                    .implicit_upper = dim.implicit_lower,
                    .label = dim.label};
}

static tl_code overflow(tl_dim dim, int64_t offset, int64_t stride, tl_error *err)
{
    return tl_invalid(err,
                      "Integer overflow mapping %s with offset %" PRId64 " and stride %" PRId64,
                      tl_show_dim(dim).text, offset, stride);
}

tl_code tl_dim_preimage(tl_dim dim, int64_t offset, int64_t stride, tl_dim *out, tl_error *err)
{
    if (stride == INT64_MIN || offset == INT64_MIN) return overflow(dim, offset, stride, err);
    int64_t first = -TL_INF, last = TL_INF, step = tl_abs(stride);
    if (dim.lower != TL_NO_LOWER) {
        if (!tl_add(dim.lower, -offset, &first) || !tl_is_finite(first))
            return overflow(dim, offset, stride, err);
        first = tl_ceil_div(first, step);
    }
    if (dim.upper != TL_NO_UPPER) {
        if (!tl_add(dim.upper - 1, -offset, &last) || !tl_is_finite(last))
            return overflow(dim, offset, stride, err);
        last = tl_floor_div(last, step);
    }
    const bool empty = dim.lower == dim.upper;
    if (empty && stride < 0) first = tl_floor_div(dim.lower - offset, step) + 1;
    dim.lower = first;
    dim.upper = empty ? first : last + 1;
    *out = stride < 0 ? mirrored(dim) : dim;
    return TL_OK;
}

tl_code tl_dim_image(tl_dim dim, int64_t offset, int64_t stride, tl_dim *out, tl_error *err)
{
    if (stride == INT64_MIN) return overflow(dim, offset, stride, err);
    tl_dim image = stride < 0 ? mirrored(dim) : dim;
    int64_t first = image.lower, last = image.upper - 1, step = tl_abs(stride);
    if ((first != -TL_INF || !step) &&
        !(tl_affine(offset, step, first, &first) && tl_is_finite(first)))
        return overflow(dim, offset, stride, err);
    if ((last != TL_INF || !step) && !(tl_affine(offset, step, last, &last) && tl_is_finite(last)))
        return overflow(dim, offset, stride, err);
    image.lower = first;
    image.upper = dim.lower == dim.upper ? first : last + 1;
    *out = image;
    return TL_OK;
}

tl_dim_text tl_show_dim(tl_dim dim)
{
    char label[64] = "", lower[24] = "(-inf", upper[24] = "+inf";
    if (dim.label && *dim.label) snprintf(label, sizeof label, "\"%.56s\": ", dim.label);
    if (dim.lower != TL_NO_LOWER) snprintf(lower, sizeof lower, "[%" PRId64, dim.lower);
    if (dim.upper != TL_NO_UPPER) snprintf(upper, sizeof upper, "%" PRId64, dim.upper);
    tl_dim_text out;
    snprintf(out.text, sizeof out.text, "%s%s%s, %s%s)", label, lower,
             dim.implicit_lower ? "*" : "", upper, dim.implicit_upper ? "*" : "");
    return out;
}
