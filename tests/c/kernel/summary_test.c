/* Checks the summaries of columns at every width of a last vector. */
#include "support.h"

#include <math.h>

#include "kernel/summary.h"

enum { ROWS = 7, WIDEST = 21 };

static void columns_are_summarised_without_nan(void)
{
    const tl_extremes *extremes = tl_extremes_of(tl_dtype_find("float64"));
    for (int width = 1; width <= WIDEST; width++) {
        double values[ROWS * WIDEST], min[WIDEST], max[WIDEST];
        const tl_moments a = {.data = zeroed(8 * TL_MOMENTS * width), .pitch = width},
                         b = {.data = zeroed(8 * TL_MOMENTS * width), .pitch = width};
        for (int i = 0; i < ROWS * width; i++)
            values[i] = i / width == 5 || random_in(0, 2) ? (double)random_in(-50, 50) : NAN;
        for (int i = 0; i < width; i++) max[i] = -(min[i] = INFINITY);
        extremes->extend(&(tl_extension){.min = (char *)min,
                                         .max = (char *)max,
                                         .lows = (char *)values,
                                         .highs = (char *)values,
                                         .rows = ROWS,
                                         .width = width,
                                         .stride = width});
        tl_moments_add(a, values, 2, width);
        tl_moments_add(b, values + 2 * width, ROWS - 2, width);
        tl_moments_merge(a, b, width);
        for (int i = 0; i < width; i++) {
            double count = 0, sum = 0, squares = 0, least = INFINITY, most = -INFINITY;
            for (const double *x = values + i; x < values + ROWS * width; x += width) {
                if (isnan(*x)) continue;
                count++;
                sum += *x;
                squares += *x * *x;
                least = fmin(least, *x);
                most = fmax(most, *x);
            }
            assert_true(min[i] == least && max[i] == most && a.data[i] == count);
            assert_true(fabs(a.data[TL_MOMENT_SHIFT * width + i] - sum / count) < 1e-12);
            assert_true(fabs(a.data[TL_MOMENT_SQUARES * width + i] - squares + sum * sum / count) <
                        1e-9);
        }
    }
}

static void values_find_their_bins(void)
{
    const tl_binning binning = {.bins = 4, .first = -1, .step = 0.5, .low = -0.5, .high = 1.5};
    const double values[] = {-0.5, -1e-300, 0, 0.49, 0.5, 1.5, NAN, INFINITY, -0.6};
    const int64_t expected[] = {0, 0, 1, 1, 2, 3, 4, 4, 4};
    for (size_t count = 1; count <= TL_COUNT(values); count++) {
        int64_t *found = zeroed(8 * (int64_t)count);
        assert_int_equal(tl_find_bins(&binning, values, (int64_t)count, found),
                         count == TL_COUNT(values));
        assert_memory_equal(found, expected, 8 * count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(columns_are_summarised_without_nan),
        TEST(values_find_their_bins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
