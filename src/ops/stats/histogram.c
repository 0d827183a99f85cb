/* Counts values in bins that are given, or that grow to hold them.
 *
 * Bins that grow are as wide as a power of two, and start at its multiples. Doubling them joins
 * whole bins, so one pass gives exact counts, and the same ones in whatever order the values come.
 */
#include <float.h>
#include <math.h>

#include "ops/stats/stats.h"

enum { LEAST_EXPONENT = -1000, MOST_DIGITS = 49, FEW_BINS = 128 };

bool tl_range_is_usable(const tl_stats_options *o)
{
    const double step = (o->range[1] - o->range[0]) / (double)o->bins;
    return isnormal(step) && step > ldexp(fmax(fabs(o->range[0]), fabs(o->range[1])), -MOST_DIGITS);
}

tl_histogram tl_histogram_of(const tl_stats_options *o, bool holds_integers)
{
    if (o->has_range)
        return (tl_histogram){.binning = {.bins = o->bins,
                                          .origin = o->range[0],
                                          .step = (o->range[1] - o->range[0]) / (double)o->bins,
                                          .low = o->range[0],
                                          .high = o->range[1]}};
    return (tl_histogram){.binning = {.bins = o->bins, .step = 1, .low = 1, .high = 0},
                          .adapts = true,
                          .is_empty = true,
                          .exponent = holds_integers ? 0 : LEAST_EXPONENT};
}

static int64_t after_doubling(int64_t bin, int times)
{
    return bin >> tl_min(times, 63);
}

/* The number of the last bin that holds anything. The first always does. */
static int64_t last_used(const tl_histogram *h)
{
    int64_t last = h->binning.bins - 1;
    while (last && !h->counts[last]) last--;
    return h->binning.first + last;
}

static void pour(tl_histogram *h, const tl_histogram *from, int64_t weight)
{
    for (int64_t i = 0; i < from->binning.bins; i++)
        if (from->counts[i])
            h->counts[after_doubling(from->binning.first + i, h->exponent - from->exponent) -
                      h->binning.first] += from->counts[i] * weight;
}

/* Moves and widens the bins no more than it takes to hold those from `low` to `high` of another
 * histogram, which has this exponent. */
static void cover(tl_histogram *h, int exponent, int64_t low, int64_t high)
{
    tl_binning *b = &h->binning;
    tl_histogram old = *h;
    h->exponent = (int)tl_max(exponent, old.exponent);
    low = after_doubling(low, h->exponent - exponent);
    high = after_doubling(high, h->exponent - exponent);
    if (!old.is_empty) {
        low = tl_min(low, after_doubling(b->first, h->exponent - old.exponent));
        high = tl_max(high, after_doubling(last_used(&old), h->exponent - old.exponent));
    }
    for (; high - low >= b->bins; h->exponent++) {
        low >>= 1;
        high >>= 1;
    }
    b->first = low;
    b->step = ldexp(1, h->exponent);
    b->low = fmax(tl_bin_edge(b, 0), -DBL_MAX);
    b->high = nextafter(tl_bin_edge(b, b->bins), -INFINITY);
    h->is_empty = false;
    old.counts = memcpy(h->counts + b->bins + 1, h->counts, (size_t)b->bins * sizeof *h->counts);
    memset(h->counts, 0, (size_t)b->bins * sizeof *h->counts);
    pour(h, &old, 1);
}

/* Scaling may round a small negative value to zero. */
static int64_t bin_of(double value, int exponent)
{
    const int64_t bin = (int64_t)floor(ldexp(value, -exponent));
    return value < 0 && !bin ? -1 : bin;
}

static void cover_values(tl_histogram *h, const double *values, int64_t count)
{
    double low = DBL_MAX, high = -DBL_MAX;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) continue;
        if (values[i] < low) low = values[i];
        if (values[i] > high) high = values[i];
    }
    const double largest = fmax(fmax(-low, high), DBL_MIN);
    const int exponent = (int)tl_max(h->exponent, ilogb(largest) - MOST_DIGITS);
    cover(h, exponent, bin_of(low, exponent), bin_of(high, exponent));
}

/* Neighbours often share a bin, and each addition to one counter would wait for the last. */
static void count_few(int64_t *counts, int64_t bins, const int64_t *found, int64_t count)
{
    uint32_t parts[FEW_BINS + 1][4];
    memset(parts, 0, (size_t)(bins + 1) * sizeof *parts);
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int k = 0; k < 4; k++) parts[found[i + k]][k]++;
    for (; i < count; i++) parts[found[i]][0]++;
    for (int64_t b = 0; b < bins; b++)
        counts[b] += parts[b][0] + parts[b][1] + parts[b][2] + parts[b][3];
}

void tl_histogram_add(tl_histogram *h, const double *values, int64_t rows, int64_t width,
                      int64_t first, int64_t start, int64_t period)
{
    int64_t found[TL_STATS_RUN];
    const int64_t count = rows * width, slots = h->binning.bins + 1;
    if (tl_find_bins(&h->binning, values, count, found) && h->adapts) {
        cover_values(h, values, count);
        tl_find_bins(&h->binning, values, count, found);
    }
    int64_t *counts = h->counts + first * slots;
    if (period == 1 && h->binning.bins <= FEW_BINS) {
        count_few(counts, h->binning.bins, found, count);
        return;
    }
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0, cell = start % period; i < width; i++) {
            counts[cell * slots + found[r * width + i]]++;
            if (++cell == period) cell = 0;
        }
}

void tl_histogram_merge(tl_histogram *h, const tl_histogram *from, int64_t cells, int64_t weight)
{
    if (from->is_empty) return;
    if (h->adapts) {
        cover(h, from->exponent, from->binning.first, last_used(from));
        pour(h, from, weight);
        return;
    }
    for (int64_t i = 0; i < cells * (h->binning.bins + 1); i++)
        h->counts[i] += from->counts[i] * weight;
}
