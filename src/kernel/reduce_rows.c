/* The typed loops of each reduction. */
#include <math.h>
#include <stdlib.h>

#include "kernel/reduce.h"
#include "kernel/simd.h"

/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse) */

__extension__ typedef __int128 int128;

#define ADD(total, x) ((total) + (x))
#define LESSER(total, x) ((x) < (total) ? (x) : (total))
#define GREATER(total, x) ((x) > (total) ? (x) : (total))

/* Folds every row into one total per window, in the order of the elements. Whole windows of the
 * usual widths get loops of their own, which the compiler vectorises. */
#define DEFINE_FOLD(name, type, total_type, initial, step)                                         \
    TL_INLINE void name##_windows(total_type *restrict totals, const type *restrict in,            \
                                  int64_t count, int64_t factor)                                   \
    {                                                                                              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            total_type total = totals[i];                                                          \
            for (int64_t k = 0; k < factor; k++)                                                   \
                total = (total_type)step(total, in[i * factor + k]);                               \
            totals[i] = total;                                                                     \
        }                                                                                          \
    }                                                                                              \
    TL_INLINE void name(const tl_window_rows *w, total_type *totals)                               \
    {                                                                                              \
        int64_t first, head = 0;                                                                   \
        if (w->skipped) tl_window_span(0, w->factor, w->skipped, w->width, &first, &head);         \
        const int64_t whole = (w->width - head) / w->factor, tail = (w->width - head) % w->factor; \
        total_type *middle = totals + (head > 0);                                                  \
        for (int64_t i = 0; i < w->count; i++) totals[i] = initial;                                \
        for (int64_t r = 0; r < w->row_count; r++) {                                               \
            const type *in = (const type *)(const void *)w->rows[r];                               \
            if (head) name##_windows(totals, in, 1, head);                                         \
            if (tail) name##_windows(middle + whole, in + w->width - tail, 1, tail);               \
            switch (w->factor) {                                                                   \
            case 1: name##_windows(middle, in + head, whole, 1); break;                            \
            case 2: name##_windows(middle, in + head, whole, 2); break;                            \
            case 4: name##_windows(middle, in + head, whole, 4); break;                            \
            default: name##_windows(middle, in + head, whole, w->factor);                          \
            }                                                                                      \
        }                                                                                          \
    }

#define DEFINE_REDUCER(name) TL_VECTORISED(name, (const tl_window_rows *w), (w))

#define DEFINE_TOTAL(name, type, total_type, initial, step)                                        \
    DEFINE_FOLD(name##_fold, type, total_type, initial, step)                                      \
    TL_INLINE void name##_body(const tl_window_rows *w)                                            \
    {                                                                                              \
        name##_fold(w, (total_type *)(void *)w->out);                                              \
    }                                                                                              \
    DEFINE_REDUCER(name)

TL_INLINE int64_t window_size(const tl_window_rows *w, int64_t index)
{
    int64_t first, end;
    tl_window_span(index, w->factor, w->skipped, w->width, &first, &end);
    return (end - first) * w->row_count;
}

/* Only the windows at the two ends can be short. */
#define DEFINE_MEAN(name, type, total_type, divide)                                                \
    DEFINE_FOLD(name##_fold, type, total_type, 0, ADD)                                             \
    TL_INLINE void name##_divide(type *restrict out, const total_type *restrict totals,            \
                                 int64_t count, int64_t size)                                      \
    {                                                                                              \
        divide(type, total_type);                                                                  \
    }                                                                                              \
    TL_INLINE void name##_body(const tl_window_rows *w)                                            \
    {                                                                                              \
        total_type *totals = w->space;                                                             \
        type *out = (type *)(void *)w->out;                                                        \
        const int64_t last = w->count - 1, usual = window_size(w, last / 2);                       \
        name##_fold(w, totals);                                                                    \
        name##_divide(out, totals, w->count, usual);                                               \
        if (window_size(w, 0) != usual) name##_divide(out, totals, 1, window_size(w, 0));          \
        if (window_size(w, last) != usual)                                                         \
            name##_divide(out + last, totals + last, 1, window_size(w, last));                     \
    }                                                                                              \
    DEFINE_REDUCER(name)

#define DIVIDE_FLOATS(type, total_type)                                                            \
    for (int64_t i = 0; i < count; i++) out[i] = totals[i] / (type)size

#define DIVIDE_INTEGERS(type, total_type)                                                          \
    const total_type n = (total_type)size;                                                         \
    const int shift = __builtin_ctzll((uint64_t)size);                                             \
    if (size > 1 && size >> shift == 1)                                                            \
        for (int64_t i = 0; i < count; i++)                                                        \
            out[i] = (type)((totals[i] + n / 2 - 1 + (totals[i] >> shift & 1)) >> shift);          \
    else                                                                                           \
        for (int64_t i = 0; i < count; i++) out[i] = (type)TL_ROUNDED_QUOTIENT(totals[i], n)

/* Sorts each window in `space`. NaN goes last, to keep the order total. */
#define DEFINE_SORTING(suffix, type, is_nan)                                                       \
    static int compare_##suffix(const void *a, const void *b)                                      \
    {                                                                                              \
        const type x = *(const type *)a, y = *(const type *)b;                                     \
        return is_nan(x) || is_nan(y) ? !!is_nan(x) - !!is_nan(y) : (x > y) - (x < y);             \
    }                                                                                              \
    static int64_t sort_##suffix(const tl_window_rows *w, int64_t index)                           \
    {                                                                                              \
        type *values = w->space;                                                                   \
        int64_t first, end, n = 0;                                                                 \
        tl_window_span(index, w->factor, w->skipped, w->width, &first, &end);                      \
        const bool few = (end - first) * w->row_count <= 64;                                       \
        for (int64_t r = 0; r < w->row_count; r++)                                                 \
            for (int64_t k = first; k < end; k++) {                                                \
                const type value = ((const type *)(const void *)w->rows[r])[k];                    \
                int64_t at = n++;                                                                  \
                for (; few && at && compare_##suffix(&values[at - 1], &value) > 0; at--)           \
                    values[at] = values[at - 1];                                                   \
                values[at] = value;                                                                \
            }                                                                                      \
        if (!few) qsort(values, (size_t)n, sizeof *values, compare_##suffix);                      \
        return n;                                                                                  \
    }                                                                                              \
    static type median_of_##suffix(const tl_window_rows *w, int64_t index)                         \
    {                                                                                              \
        return ((type *)w->space)[(sort_##suffix(w, index) - 1) / 2];                              \
    }                                                                                              \
    static type mode_of_##suffix(const tl_window_rows *w, int64_t index)                           \
    {                                                                                              \
        const type *values = w->space;                                                             \
        int64_t winner = 0;                                                                        \
        for (int64_t n = sort_##suffix(w, index), k = 0, run = 0, best = 0; k < n; k++) {          \
            run = k && values[k] == values[k - 1] ? run + 1 : 1;                                   \
            winner = run > best ? k : winner;                                                      \
            best = run > best ? run : best;                                                        \
        }                                                                                          \
        return values[winner];                                                                     \
    }                                                                                              \
    /* Keeps the least value, or takes the greatest, if that fills half the window. */             \
    TL_INLINE bool has_majority_##suffix(const tl_window_rows *w, int64_t index, type *least,      \
                                         type greatest)                                            \
    {                                                                                              \
        int64_t first, end, lows = 0, highs = 0;                                                   \
        tl_window_span(index, w->factor, w->skipped, w->width, &first, &end);                      \
        for (int64_t r = 0; r < w->row_count; r++)                                                 \
            for (int64_t k = first; k < end; k++) {                                                \
                const type value = ((const type *)(const void *)w->rows[r])[k];                    \
                lows += value == *least;                                                           \
                highs += value == greatest;                                                        \
            }                                                                                      \
        const int64_t n = (end - first) * w->row_count;                                            \
        if (2 * highs > n) *least = greatest;                                                      \
        return 2 * highs > n || 2 * lows >= n;                                                     \
    }                                                                                              \
    DEFINE_CHOICE(median, suffix, type)                                                            \
    DEFINE_CHOICE(mode, suffix, type)

/* Among labels most windows hold one value or two. The vectorised extremes find those, so that only
 * the others are sorted. They pass over NaN, and so cannot tell for floats. */
#define DEFINE_CHOICE(name, suffix, type)                                                          \
    static void name##_##suffix(const tl_window_rows *w)                                           \
    {                                                                                              \
        const bool is_integer = (type)0.5 == 0;                                                    \
        type *out = (type *)(void *)w->out, *greatest = w->space;                                  \
        tl_window_rows other = *w;                                                                 \
        other.out = w->space;                                                                      \
        other.space = greatest + w->count;                                                         \
        if (is_integer) min_##suffix(w);                                                           \
        if (is_integer) max_##suffix(&other);                                                      \
        for (int64_t i = 0; i < w->count; i++)                                                     \
            if (!is_integer ||                                                                     \
                (out[i] != greatest[i] && !has_majority_##suffix(w, i, &out[i], greatest[i])))     \
                out[i] = name##_of_##suffix(&other, i);                                            \
    }

/* Reduces this piece of each window to a `part_type`, and merges that with the window's total. */
#define DEFINE_RUNNING(name, part_type, step)                                                      \
    static void running_##name(const tl_window_rows *w)                                            \
    {                                                                                              \
        const part_type *parts = w->space;                                                         \
        tl_total *totals = (tl_total *)(void *)w->out;                                             \
        tl_window_rows piece = *w;                                                                 \
        piece.out = w->space;                                                                      \
        name(&piece);                                                                              \
        for (int64_t i = 0; i < w->count; i++)                                                     \
            if ((part_type)0.5 == 0)                                                               \
                totals[i].whole = step(totals[i].whole, (int128)parts[i]);                         \
            else                                                                                   \
                totals[i].real = step(totals[i].real, (double)parts[i]);                           \
    }

#define NEVER(x) false

#define DEFINE_TYPE(suffix, type, total_type, sum_type, divide, lowest, highest, is_nan)           \
    DEFINE_MEAN(mean_##suffix, type, total_type, divide)                                           \
    DEFINE_TOTAL(sum_##suffix, type, sum_type, 0, ADD)                                             \
    DEFINE_TOTAL(min_##suffix, type, type, highest, LESSER)                                        \
    DEFINE_TOTAL(max_##suffix, type, type, lowest, GREATER)                                        \
    DEFINE_RUNNING(sum_##suffix, sum_type, ADD)                                                    \
    DEFINE_RUNNING(min_##suffix, type, LESSER)                                                     \
    DEFINE_RUNNING(max_##suffix, type, GREATER)                                                    \
    DEFINE_SORTING(suffix, type, is_nan)

DEFINE_TYPE(i8, int8_t, int64_t, int64_t, DIVIDE_INTEGERS, INT8_MIN, INT8_MAX, NEVER)
DEFINE_TYPE(i16, int16_t, int64_t, int64_t, DIVIDE_INTEGERS, INT16_MIN, INT16_MAX, NEVER)
DEFINE_TYPE(i32, int32_t, int128, int128, DIVIDE_INTEGERS, INT32_MIN, INT32_MAX, NEVER)
DEFINE_TYPE(i64, int64_t, int128, int128, DIVIDE_INTEGERS, INT64_MIN, INT64_MAX, NEVER)
DEFINE_TYPE(u8, uint8_t, int64_t, int64_t, DIVIDE_INTEGERS, 0, UINT8_MAX, NEVER)
DEFINE_TYPE(u16, uint16_t, int64_t, int64_t, DIVIDE_INTEGERS, 0, UINT16_MAX, NEVER)
DEFINE_TYPE(u32, uint32_t, int128, int128, DIVIDE_INTEGERS, 0, UINT32_MAX, NEVER)
DEFINE_TYPE(u64, uint64_t, int128, int128, DIVIDE_INTEGERS, 0, UINT64_MAX, NEVER)
DEFINE_TYPE(f32, float, float, double, DIVIDE_FLOATS, -INFINITY, INFINITY, isnan)
DEFINE_TYPE(f64, double, double, double, DIVIDE_FLOATS, -INFINITY, INFINITY, isnan)

/* The sum of two neighbours of 8 or 16 bits, taken apart by shifts, which need no shuffle. */
TL_INLINE int32_t pair_sum(const char *row, int64_t index, int size, bool is_signed)
{
    uint32_t pair;
    if (size == 1) {
        uint16_t small;
        memcpy(&small, row + 2 * index, 2);
        pair = (uint32_t)small << 16;
    } else {
        memcpy(&pair, row + 4 * index, 4);
    }
    const int bits = 8 * size;
    return is_signed ? ((int32_t)(pair << bits) >> (32 - bits)) + ((int32_t)pair >> (32 - bits))
                     : (int32_t)((pair << bits >> (32 - bits)) + (pair >> (32 - bits)));
}

/* Halving, the usual step of a pyramid, needs no totals in memory. `count` is 2 or 4. */
#define DEFINE_HALVING(suffix, type)                                                               \
    TL_INLINE void halve_rows_##suffix(type *restrict out, const tl_window_rows *w, int count)     \
    {                                                                                              \
        const char *rows[4];                                                                       \
        for (int r = 0; r < count; r++) rows[r] = w->rows[r];                                      \
        const int shift = 1 + count / 2;                                                           \
        for (int64_t i = 0, windows = w->count; i < windows; i++) {                                \
            int32_t total = 0;                                                                     \
            for (int r = 0; r < count; r++)                                                        \
                total += pair_sum(rows[r], i, sizeof(type), (type) - 1 < 1);                       \
            out[i] = (type)((total + count - 1 + (total >> shift & 1)) >> shift);                  \
        }                                                                                          \
    }                                                                                              \
    TL_INLINE void halve_##suffix##_body(const tl_window_rows *w)                                  \
    {                                                                                              \
        if (w->row_count == 2)                                                                     \
            halve_rows_##suffix((type *)(void *)w->out, w, 2);                                     \
        else                                                                                       \
            halve_rows_##suffix((type *)(void *)w->out, w, 4);                                     \
    }                                                                                              \
    DEFINE_REDUCER(halve_##suffix)                                                                 \
    static void short_mean_##suffix(const tl_window_rows *w)                                       \
    {                                                                                              \
        const bool halves = w->factor == 2 && w->width == 2 * w->count && !w->skipped &&           \
                            (w->row_count == 2 || w->row_count == 4);                              \
        (halves ? halve_##suffix : any_mean_##suffix)(w);                                          \
    }

/* Windows of up to 2^14 elements cannot overflow these narrower, faster totals. */
#define DEFINE_SMALL_MEAN(suffix, type, total_type)                                                \
    DEFINE_MEAN(small_mean_##suffix, type, total_type, DIVIDE_INTEGERS)                            \
    static void any_mean_##suffix(const tl_window_rows *w)                                         \
    {                                                                                              \
        (w->factor <= (1 << 14) / w->row_count ? small_mean_##suffix : mean_##suffix)(w);          \
    }

DEFINE_SMALL_MEAN(i8, int8_t, int32_t)
DEFINE_SMALL_MEAN(i16, int16_t, int32_t)
DEFINE_SMALL_MEAN(i32, int32_t, int64_t)
DEFINE_SMALL_MEAN(u8, uint8_t, int32_t)
DEFINE_SMALL_MEAN(u16, uint16_t, int32_t)
DEFINE_SMALL_MEAN(u32, uint32_t, int64_t)

DEFINE_HALVING(i8, int8_t)
DEFINE_HALVING(i16, int16_t)
DEFINE_HALVING(u8, uint8_t)
DEFINE_HALVING(u16, uint16_t)

/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse) */

#define ROW(mean, suffix)                                                                          \
    {mean##_##suffix, min_##suffix,         max_##suffix,         median_##suffix,                 \
     mode_##suffix,   running_sum_##suffix, running_min_##suffix, running_max_##suffix}

tl_row_reducer tl_row_reducer_for(tl_reduction reduction, const tl_dtype *dtype, bool is_running)
{
    enum { RUNNING = TL_REDUCE_MODE + 1 };
    static const tl_row_reducer reducers[][RUNNING + 3] = {
        ROW(short_mean, i8), ROW(short_mean, i16), ROW(any_mean, i32), ROW(mean, i64),
        ROW(short_mean, u8), ROW(short_mean, u16), ROW(any_mean, u32), ROW(mean, u64),
        ROW(mean, f32),      ROW(mean, f64)};
    const int first = dtype->kind == TL_KIND_INT ? 0 : dtype->kind == TL_KIND_UINT ? 4 : 6;
    return reducers[first + __builtin_ctz((unsigned)dtype->size)][reduction + is_running * RUNNING];
}
