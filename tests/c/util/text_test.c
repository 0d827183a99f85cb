/* Compares the spelling of floats with the C library's. */
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/text.h"

static void expect_as_printf(double value)
{
    char ours[32], theirs[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(theirs, sizeof theirs, "%.*g", digits, value);
        if (strtod(theirs, NULL) == value) break;
    }
    tl_format_double(value, ours);
    assert_string_equal(ours, theirs);
    const int count = (int)random_in(1, 15);
    snprintf(theirs, sizeof theirs, "%.*g", count, value);
    assert_true(isnan(value) || tl_round_to_digits(value, count) == strtod(theirs, NULL));
}

static void expect_with_neighbours(double value)
{
    expect_as_printf(value);
    expect_as_printf(nextafter(value, 0));
    expect_as_printf(-nextafter(value, INFINITY));
}

static void floats_are_spelled_as_by_printf(void)
{
    const double special[] = {0, -0.0, INFINITY, NAN};
    for (size_t i = 0; i < TL_COUNT(special); i++) expect_with_neighbours(special[i]);
    for (int power = -20; power < 60; power++) {
        expect_with_neighbours(ldexp(1, power));
        expect_with_neighbours(strtod(text("1e%d", power), NULL));
    }
    for (int round = 0; round < 10000; round++) {
        /* Few bits make ties, and few digits make short spellings. */
        const double whole = (double)random_in(1, (int64_t)1 << random_in(1, 53));
        expect_with_neighbours(ldexp(whole, (int)random_in(-66, 4)));
        expect_with_neighbours(whole / pow(10, (double)random_in(0, 18)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(floats_are_spelled_as_by_printf)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
