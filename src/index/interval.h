/* Arithmetic on the bounds of one dimension. */
#ifndef TL_INDEX_INTERVAL_H
#define TL_INDEX_INTERVAL_H

#include "platform/checked.h"
#include "tensorlith/index.h"
#include "util/text.h"

#define TL_NO_LOWER (-TL_INF)
#define TL_NO_UPPER (TL_INF + 1)

static inline bool tl_is_finite(int64_t position)
{
    return position > -TL_INF && position < TL_INF;
}

static inline tl_dim tl_dim_explicit(int64_t lower, int64_t upper)
{
    return (tl_dim){.lower = lower,
                    .upper = upper,
                    .implicit_lower = false,
                    .implicit_upper = false,
                    .label = ""};
}

/* A dimension about which nothing is known. */
static inline tl_dim tl_dim_unknown(void)
{
    return (tl_dim){.lower = TL_NO_LOWER,
                    .upper = TL_NO_UPPER,
                    .implicit_lower = true,
                    .implicit_upper = true,
                    .label = ""};
}

static inline int64_t tl_dim_size(tl_dim dim)
{
    return dim.upper - dim.lower;
}

static inline bool tl_dim_is_finite(tl_dim dim)
{
    return dim.lower != TL_NO_LOWER && dim.upper != TL_NO_UPPER;
}

/* The bounds that indexing must respect: implicit ones become infinite. */
static inline tl_dim tl_dim_effective(tl_dim dim)
{
    if (dim.implicit_lower) dim.lower = TL_NO_LOWER;
    if (dim.implicit_upper) dim.upper = TL_NO_UPPER;
    return dim;
}

static inline bool tl_dim_has(tl_dim dim, int64_t position)
{
    return tl_is_finite(position) && position >= dim.lower && position < dim.upper;
}

static inline bool tl_dim_contains(tl_dim outer, tl_dim inner)
{
    return inner.lower == inner.upper || (inner.lower >= outer.lower && inner.upper <= outer.upper);
}

tl_code tl_dim_check(tl_dim dim, tl_error *err);

/* Fails with TL_OUT_OF_RANGE unless tl_dim_has. */
tl_code tl_dim_check_position(tl_dim dim, int64_t position, tl_error *err);

/* The positions in both. Keeps the flags and the label of `a`. */
tl_dim tl_dim_overlap(tl_dim a, tl_dim b);

/* The positions i for which `offset + stride * i` lies in `dim`, with flags to match. */
tl_code tl_dim_preimage(tl_dim dim, int64_t offset, int64_t stride, tl_dim *out, tl_error *err);

/* The smallest interval that holds `offset + stride * i` for every i in `dim`. */
tl_code tl_dim_image(tl_dim dim, int64_t offset, int64_t stride, tl_dim *out, tl_error *err);

/* `"x": [0, 10*)`, for messages. */
typedef struct tl_dim_text {
    char text[128];
} tl_dim_text;
tl_dim_text tl_show_dim(tl_dim dim);

#endif
