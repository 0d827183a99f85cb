/* Loops that summarise the columns of a matrix: extremes, moments and bins. NaN is left out. */
#ifndef TL_KERNEL_SUMMARY_H
#define TL_KERNEL_SUMMARY_H

#include "dtype/dtype.h"

/* ---- Extremes, in the elements' own type ---- */

/* `lows` and `highs` have `rows` rows of `width` elements, `stride` elements apart. */
typedef struct tl_extension {
    char *min, *max;
    const char *lows, *highs;
    int64_t rows, width, stride;
} tl_extension;

typedef struct tl_extremes {
    /* Lowers each `min` to its column of `lows`, and raises each `max` to that of `highs`. */
    void (*extend)(const tl_extension *e);
    const void *no_min, *no_max; /* What an empty column has. */
} tl_extremes;

/* NULL unless C has the type. */
const tl_extremes *tl_extremes_of(const tl_dtype *dtype);

/* ---- Moments ---- */

/* Each column has a count, and the sums of its values' differences from a shift and of their
 * squares. With the shift near the mean, nothing cancels. All zero is an empty column. */
enum { TL_MOMENT_COUNT, TL_MOMENT_SHIFT, TL_MOMENT_SUM, TL_MOMENT_SQUARES, TL_MOMENTS };
typedef struct tl_moments {
    double *data; /* Moment k of column i is at `k * pitch + i`. */
    int64_t pitch;
} tl_moments;

/* Adds dense rows. The first value of a column becomes its shift. */
void tl_moments_add(tl_moments to, const double *values, int64_t rows, int64_t width);

/* Adds `from` unless it has no data, and moves each shift to the mean. */
void tl_moments_merge(tl_moments to, tl_moments from, int64_t width);

/* ---- Bins ---- */

/* Bin i starts at `(first + i) * step + origin`. The bins hold the values from `low` to `high`. */
typedef struct tl_binning {
    int64_t bins, first;
    double origin, step, low, high;
} tl_binning;

static inline double tl_bin_edge(const tl_binning *b, int64_t bin)
{
    return (double)(b->first + bin) * b->step + b->origin;
}

/* Gives each value its bin, or `bins` if it has none. Returns whether that befell a finite one.
 * The numbers `first + i` must lie within 2^51 of 0. */
bool tl_find_bins(const tl_binning *binning, const double *values, int64_t count, int64_t *out);

#endif
