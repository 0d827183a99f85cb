/* Summarises columns side by side, so that no sum has to be reordered to fill a vector. */
#include "kernel/summary.h"

#include <math.h>

#include "kernel/simd.h"
#include "platform/checked.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */

/* Takes four rows at a time. The last may be taken more than once, which changes no extreme. */
#define DEFINE_EXTREMES(name, type, least, greatest)                                               \
    TL_INLINE void name##_rows(bool raises, type *restrict to, const type *restrict from,          \
                               int64_t stride, int64_t last, int64_t width)                        \
    {                                                                                              \
        for (int64_t i = 0; i < width; i++) {                                                      \
            type best = to[i];                                                                     \
            _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++)                                    \
            {                                                                                      \
                const type x = from[tl_min(r, last) * stride + i];                                 \
                best = (raises ? x > best : x < best) ? x : best;                                  \
            }                                                                                      \
            to[i] = best;                                                                          \
        }                                                                                          \
    }                                                                                              \
    TL_INLINE void name##_extend_body(const tl_extension *e)                                       \
    {                                                                                              \
        const type *lows = (const void *)e->lows, *highs = (const void *)e->highs;                 \
        for (int64_t r = 0; r < e->rows; r += 4) {                                                 \
            const int64_t at = r * e->stride, last = e->rows - 1 - r;                              \
            name##_rows(false, (void *)e->min, lows + at, e->stride, last, e->width);              \
            name##_rows(true, (void *)e->max, highs + at, e->stride, last, e->width);              \
        }                                                                                          \
    }                                                                                              \
    TL_VECTORISED(name##_extend, (const tl_extension *e), (e))                                     \
    static const type name##_limits[] = {greatest, least};                                         \
    static const tl_extremes name = {                                                              \
        .extend = name##_extend, .no_min = name##_limits, .no_max = name##_limits + 1};

DEFINE_EXTREMES(of_i8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_EXTREMES(of_i16, int16_t, INT16_MIN, INT16_MAX)
DEFINE_EXTREMES(of_i32, int32_t, INT32_MIN, INT32_MAX)
DEFINE_EXTREMES(of_i64, int64_t, INT64_MIN, INT64_MAX)
DEFINE_EXTREMES(of_u8, uint8_t, 0, UINT8_MAX)
DEFINE_EXTREMES(of_u16, uint16_t, 0, UINT16_MAX)
DEFINE_EXTREMES(of_u32, uint32_t, 0, UINT32_MAX)
DEFINE_EXTREMES(of_u64, uint64_t, 0, UINT64_MAX)
DEFINE_EXTREMES(of_f32, float, -INFINITY, INFINITY)
DEFINE_EXTREMES(of_f64, double, -INFINITY, INFINITY)

/* NOLINTEND(bugprone-macro-parentheses) */

const tl_extremes *tl_extremes_of(const tl_dtype *dtype)
{
    static const tl_extremes *const of_kind[][4] = {
        [TL_KIND_BOOL] = {&of_u8},
        [TL_KIND_INT] = {&of_i8, &of_i16, &of_i32, &of_i64},
        [TL_KIND_UINT] = {&of_u8, &of_u16, &of_u32, &of_u64},
        [TL_KIND_FLOAT] = {NULL, NULL, &of_f32, &of_f64}};
    if (dtype->kind > TL_KIND_FLOAT || (dtype->kind != TL_KIND_BOOL && dtype->bits < 8))
        return NULL;
    return of_kind[dtype->kind][__builtin_ctz((unsigned)dtype->size)];
}

/* Compilers leave conditions on floats unvectorised, since those might trap, so the loops below
 * spell their vectors out. Helpers are macros, because passing a vector depends on the target. */
typedef double reals __attribute__((vector_size(TL_VECTOR_BYTES)));
typedef int64_t masks __attribute__((vector_size(TL_VECTOR_BYTES)));
enum { LANES = sizeof(reals) / sizeof(double) };

#define WHERE(mask, v) ((reals)((masks)(mask) & (masks)(v)))
#define EITHER(mask, a, b) ((reals)(((masks)(mask) & (masks)(a)) | (~(masks)(mask) & (masks)(b))))

/* Calls `step(..., i, lanes)` for each vector of `count` columns. The last may have fewer lanes. */
#define FOR_VECTORS(count, step, ...)                                                              \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= (count); i += LANES) step(__VA_ARGS__, i, LANES);                      \
        if (i < (count)) step(__VA_ARGS__, i, (int)((count) - i));                                 \
    } while (0)

TL_INLINE void load(reals *to, const double *from, int lanes)
{
    typedef reals unaligned __attribute__((aligned(8), may_alias));
    if (lanes == LANES) {
        *to = *(const unaligned *)from;
        return;
    }
    reals v = {0};
    for (int k = 0; k < LANES - 1; k++) v[k] = from[tl_min(k, lanes - 1)];
    v[LANES - 1] = from[0];
    *to = v;
}

TL_INLINE void store(void *to, const reals *from, int lanes)
{
    typedef reals unaligned __attribute__((aligned(8), may_alias));
    const reals v = *from;
    if (lanes == LANES) *(unaligned *)to = v;
    for (int k = 0; lanes < LANES && k < lanes; k++) memcpy((char *)to + 8 * k, &(double){v[k]}, 8);
}

typedef struct columns {
    reals count, shift, sum, squares;
} columns;

TL_INLINE void load_columns(columns *c, tl_moments m, int64_t i, int lanes)
{
    load(&c->count, m.data + TL_MOMENT_COUNT * m.pitch + i, lanes);
    load(&c->shift, m.data + TL_MOMENT_SHIFT * m.pitch + i, lanes);
    load(&c->sum, m.data + TL_MOMENT_SUM * m.pitch + i, lanes);
    load(&c->squares, m.data + TL_MOMENT_SQUARES * m.pitch + i, lanes);
}

TL_INLINE void store_columns(const columns *c, tl_moments m, int64_t i, int lanes)
{
    store(m.data + TL_MOMENT_COUNT * m.pitch + i, &c->count, lanes);
    store(m.data + TL_MOMENT_SHIFT * m.pitch + i, &c->shift, lanes);
    store(m.data + TL_MOMENT_SUM * m.pitch + i, &c->sum, lanes);
    store(m.data + TL_MOMENT_SQUARES * m.pitch + i, &c->squares, lanes);
}

TL_INLINE void add_step(tl_moments to, const double *values, int64_t rows, int64_t width, int64_t i,
                        int lanes)
{
    const reals zero = {0}, one = zero + 1;
    columns c;
    reals x;
    load_columns(&c, to, i, lanes);
    for (int64_t r = 0; r < rows; r++) {
        load(&x, values + r * width + i, lanes);
        const masks is_number = x == x; /* NOLINT(misc-redundant-expression) */
        c.shift = EITHER(c.count == zero, x, c.shift);
        const reals difference = WHERE(is_number, x - c.shift);
        c.count += WHERE(is_number, one);
        c.sum += difference;
        c.squares += difference * difference;
    }
    store_columns(&c, to, i, lanes);
}

TL_INLINE void add_body(tl_moments to, const double *values, int64_t rows, int64_t width)
{
    FOR_VECTORS(width, add_step, to, values, rows, width);
}
TL_VECTORISED(add, (tl_moments to, const double *values, int64_t rows, int64_t width),
              (to, values, rows, width))

void tl_moments_add(tl_moments to, const double *values, int64_t rows, int64_t width)
{
    add(to, values, rows, width);
}

TL_INLINE void move_shift(columns *c, const reals *shift)
{
    const reals by = WHERE(c->count != (reals){0}, *shift - c->shift), sum = c->sum - c->count * by;
    c->squares -= by * (c->sum + sum);
    c->sum = sum;
    c->shift = *shift;
}

TL_INLINE void merge_step(tl_moments to, tl_moments from, int64_t i, int lanes)
{
    const reals zero = {0};
    columns a, b = {.count = zero};
    load_columns(&a, to, i, lanes);
    if (from.data) load_columns(&b, from, i, lanes);
    const reals count = a.count + b.count, base = EITHER(a.count == zero, b.shift, a.shift);
    const reals apart = WHERE(b.count != zero, b.shift - base);
    const reals mean =
        base + (a.sum + b.sum + b.count * apart) / EITHER(count == zero, zero + 1, count);
    move_shift(&a, &mean);
    move_shift(&b, &mean);
    a.count = count;
    a.sum += b.sum;
    a.squares += b.squares;
    store_columns(&a, to, i, lanes);
}

TL_INLINE void merge_body(tl_moments to, tl_moments from, int64_t width)
{
    FOR_VECTORS(width, merge_step, to, from);
}
TL_VECTORISED(merge, (tl_moments to, tl_moments from, int64_t width), (to, from, width))

void tl_moments_merge(tl_moments to, tl_moments from, int64_t width)
{
    merge(to, from, width);
}

/* Finds the nearest edge, and then on which side of it the value lies. */
TL_INLINE void bin_step(tl_binning b, double inverse, const double *values, int64_t *out,
                        masks *missed, int64_t i, int lanes)
{
    /* Adding this rounds to an integer, and leaves that in the lowest bits. */
    const reals zero = {0}, rounder = zero + 0x1.8p52;
    reals x;
    load(&x, values + i, lanes);
    const masks inside = (x >= zero + b.low) & (x <= zero + b.high);
    const reals nearest = WHERE(inside, (x - b.origin) * inverse) + rounder;
    masks bin = (masks)nearest - (masks)rounder - b.first;
    bin += x < (nearest - rounder) * b.step + b.origin;
    bin += bin == b.bins;
    const reals bits = EITHER(inside, bin, (masks){0} + b.bins);
    store(out + i, &bits, lanes);
    *missed |= ~inside & (x * zero == zero);
}

TL_INLINE void find_bins_body(tl_binning b, const double *values, int64_t count, int64_t *out,
                              bool *any_missed)
{
    const double inverse = 1 / b.step;
    masks missed = {0};
    FOR_VECTORS(count, bin_step, b, inverse, values, out, &missed);
    for (int k = 0; k < LANES; k++) *any_missed |= missed[k] != 0;
}
TL_VECTORISED(find_bins,
              (tl_binning b, const double *values, int64_t count, int64_t *out, bool *any_missed),
              (b, values, count, out, any_missed))

bool tl_find_bins(const tl_binning *binning, const double *values, int64_t count, int64_t *out)
{
    bool any_missed = false;
    find_bins(*binning, values, count, out, &any_missed);
    return any_missed;
}
