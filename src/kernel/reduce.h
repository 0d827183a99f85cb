/* Reduces the windows of a block to one element each. */
#ifndef TL_KERNEL_REDUCE_H
#define TL_KERNEL_REDUCE_H

#include "dtype/dtype.h"
#include "memory/buffer.h"

typedef enum tl_reduction {
    TL_REDUCE_MEAN,
    TL_REDUCE_MIN,
    TL_REDUCE_MAX,
    TL_REDUCE_MEDIAN,
    TL_REDUCE_MODE
} tl_reduction;

bool tl_reduction_exists(tl_reduction reduction, const tl_dtype *dtype);

/* Both buffers are dense and in C order. Along dimension d a window has `factors[d]` elements,
 * except that the first lacks `skipped[d]` and the last ends with `from`.
 *
 * Integer means round half to even. Minimum and maximum pass over NaN. The median is the lower of
 * two, and of equally frequent values the mode is the smallest. */
tl_code tl_reduce(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                  const int64_t *factors, const int64_t *skipped, tl_error *err);

/* The same for an input that comes in pieces, by the mean, the minimum or the maximum. Floats are
 * added as doubles. Set all but `totals`. */
typedef struct tl_running_reduction {
    tl_reduction reduction;
    const tl_buffer *to;
    const int64_t *shape, *factors, *skipped; /* Of the whole input. */
    tl_scratch totals;                        /* A tl_total for each real number of `to`. */
} tl_running_reduction;

typedef union tl_total {
    __extension__ __int128 whole;
    double real;
} tl_total;

tl_code tl_running_begin(tl_running_reduction *running, tl_error *err);

/* The piece is dense, in C order, and starts at `origin` in the input. */
tl_code tl_running_add(const tl_running_reduction *running, const tl_buffer *piece,
                       const int64_t *origin, tl_error *err);

/* Fills `to` unless `code` is a failure, which it returns. It frees the totals in any case. */
tl_code tl_running_end(tl_running_reduction *running, tl_code code, tl_error *err);

/* The median or the mode of one window of `size` elements, which `reader` goes through once for
 * each pass. It gives each dense piece to tl_counts_add, and stops if that fails. The counts take
 * about `bytes`, which must be at least TL_LEAST_COUNT_BYTES.
 *
 * A median takes at most one pass for each 16 bits of the type, or two for float16. A mode takes
 * one if the distinct values fit, and otherwise more in proportion. TL_ABORTED if the passes
 * contradict each other. */
enum { TL_LEAST_COUNT_BYTES = 2 << 20 };
typedef struct tl_counts tl_counts;
typedef tl_code (*tl_window_reader)(void *arg, tl_counts *counts, tl_error *err);
tl_code tl_reduce_in_passes(tl_reduction reduction, const tl_buffer *to, int64_t size,
                            int64_t bytes, tl_window_reader reader, void *arg, tl_error *err);
tl_code tl_counts_add(tl_counts *counts, const tl_buffer *piece, tl_error *err);

/* ---- Between reduce.c, reduce_rows.c and reduce_counts.c ---- */

/* Compares two elements that are not real numbers, as memcmp does. */
int tl_element_order(const tl_dtype *dtype, const char *x, const char *y);

/* One row of windows, and the rows of the input that they span. */
typedef struct tl_window_rows {
    const char *const *rows;
    int64_t row_count;
    int64_t width, factor, skipped; /* Along the rows. */
    int64_t count;                  /* Of windows. */
    char *out;
    /* 16 bytes for each window. For the median and the mode, also a window's elements, or if they
     * are not real numbers, 16 bytes for each. */
    void *space;
} tl_window_rows;

typedef void (*tl_row_reducer)(const tl_window_rows *rows);

/* For the integers of 8 to 64 bits, float32 and float64. With `is_running` it updates a tl_total in
 * `out` for each window. */
tl_row_reducer tl_row_reducer_for(tl_reduction reduction, const tl_dtype *dtype, bool is_running);

/* Divides an integer of any width by a positive one, and rounds half to even. */
#define TL_ROUNDED_QUOTIENT(total, n)                                                              \
    __extension__({                                                                                \
        const __typeof__(total) lower = (total) / (n) - ((total) % (n) < 0);                       \
        lower + (2 * ((total) - lower * (n)) + (lower & 1) > (n));                                 \
    })

/* The part of a row that window `index` takes. */
static inline void tl_window_span(int64_t index, int64_t factor, int64_t skipped, int64_t width,
                                  int64_t *first, int64_t *end)
{
    *first = index ? index * factor - skipped : 0;
    *end = width - *first <= factor - (index ? 0 : skipped)
               ? width
               : *first + factor - (index ? 0 : skipped);
}

#endif
