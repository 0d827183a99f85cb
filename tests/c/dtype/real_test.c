/* Exact real numbers, against integers of 128 bits. */
#include "support.h"

#include "dtype/real.h"

/* Near a power of two, where doubles leave gaps. */
static __int128 draw(tl_real *out)
{
    const uint64_t bits = (UINT64_C(2) << random_in(50, 63)) + (uint64_t)random_in(-3000, 3000);
    const bool is_signed = random_in(0, 1);
    *out = tl_real_load(tl_dtype_find(is_signed ? "int64" : "uint64"), &bits);
    return is_signed ? (__int128)(int64_t)bits : (__int128)bits;
}

static __int128 whole(tl_real x)
{
    return (__int128)x.nearest + (__int128)x.rest;
}

static void long_integers_keep_their_order_and_distance(void)
{
    for (int i = 0; i < 100000; i++) {
        tl_real x, y;
        const __int128 a = draw(&x), b = draw(&y);
        assert_true(whole(x) == a && x.nearest == (double)a && tl_real_bits(x) == (uint64_t)a);
        assert_int_equal(tl_real_less(x, y), a < b);
        assert_int_equal(tl_real_equal(x, y), a == b);
        assert_true(whole(tl_real_distance(x, y)) == (a < b ? b - a : a - b));
        assert_true(whole(tl_real_clamp(tl_dtype_find("int64"), x)) ==
                    (a > INT64_MAX ? INT64_MAX : a));
        assert_true(whole(tl_real_clamp(tl_dtype_find("uint64"), x)) == (a < 0 ? 0 : a));
    }
}

static void floats_beyond_a_type_are_held_at_its_ends(void)
{
    const tl_dtype *int64 = tl_dtype_find("int64"), *uint64 = tl_dtype_find("uint64");
    assert_int_equal(tl_real_bits(tl_real_clamp(int64, tl_real_of(0x1p63))), INT64_MAX);
    assert_int_equal(tl_real_bits(tl_real_clamp(int64, tl_real_of(-INFINITY))), INT64_MIN);
    assert_int_equal(tl_real_bits(tl_real_clamp(uint64, tl_real_of(0x1p64))), UINT64_MAX);
    assert_int_equal(tl_real_bits(tl_real_clamp(uint64, tl_real_of(2.5))), 2);
    assert_true(isinf(tl_real_distance(tl_real_of(INFINITY), tl_real_of_int(INT64_MAX)).nearest));
    assert_true(tl_real_same(tl_real_of(NAN), tl_real_of(NAN)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(long_integers_keep_their_order_and_distance),
        TEST(floats_beyond_a_type_are_held_at_its_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
