/* Conversions that fail rather than change a value. */
#include <math.h>

#include "support.h"

static tl_code from_double(const char *type, double value, tl_cast_rule rule, double *back)
{
    _Alignas(16) char converted[16];
    const tl_dtype *to = tl_dtype_find(type), *wide = tl_dtype_find("float64");
    const tl_code rc = tl_cast_checked(to, converted, wide, &value, 1, rule, ERR);
    if (!rc) OK(tl_cast_checked(wide, back, to, converted, 1, TL_CAST_EXACT, ERR));
    return rc;
}

static void floats_round_but_do_not_overflow(void)
{
    const struct {
        const char *type;
        double rounds, result, overflows;
    } cases[] = {
        {"float32", 0x1.fffffe8p127, 0x1.fffffep127, 0x1.ffffffp127},
        {"complex64", 0.1, 0.1f, -1e39},
        {"float16", -65519, -65504, -65520},
        {"bfloat16", 257, 256, 3.4e38},
        {"float8_e4m3fn", 460, 448, 470},
        {"float8_e4m3fnuz", -245, -240, -250},
        {"float8_e8m0fnu", 5, 4, 0},
        {"float4_e2m1fn", 6.9, 6, 7.1},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        double back = 0;
        const char *type = cases[i].type;
        EXPECT(TL_OUT_OF_RANGE, from_double(type, cases[i].rounds, TL_CAST_EXACT, &back));
        OK(from_double(type, cases[i].rounds, TL_CAST_ROUND_FLOATS, &back));
        assert_true(back == cases[i].result);
        EXPECT(TL_OUT_OF_RANGE, from_double(type, cases[i].overflows, TL_CAST_ROUND_FLOATS, &back));
    }
    double back = 0;
    OK(from_double("float16", -INFINITY, TL_CAST_ROUND_FLOATS, &back));
    assert_true(back == -INFINITY);
    EXPECT(TL_OUT_OF_RANGE, from_double("float4_e2m1fn", NAN, TL_CAST_ROUND_FLOATS, &back));
    EXPECT(TL_OUT_OF_RANGE, from_double("int32", 0.5, TL_CAST_ROUND_FLOATS, &back));
}

static void a_view_names_the_value_that_it_cannot_convert(void)
{
    int32_t values[] = {1, 2, 300};
    uint8_t read[3];
    const int64_t count = 3;
    const tl_dtype *narrow = tl_dtype_find("uint8");
    const tl_buffer source = tl_buffer_dense(values, tl_dtype_find("int32"), 1, &count, TL_ORDER_C),
                    target = tl_buffer_dense(read, narrow, 1, &count, TL_ORDER_C);
    tl_array *base, *view;
    OK(tl_array_from_buffer(&source, TL_READ, NULL, NULL, NULL, &base, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_array_cast_checked(base, NULL, TL_CAST_EXACT, NULL, &view, ERR));
    OK(tl_array_cast_checked(base, narrow, TL_CAST_EXACT, "The image", &view, ERR));
    tl_array_release(base);
    EXPECT(TL_OUT_OF_RANGE, tl_array_read(view, &target, ERR));
    expect_message("The image has the value 300, which uint8 cannot hold");
    values[2] = 255;
    OK(tl_array_read(view, &target, ERR));
    assert_memory_equal(read, ((uint8_t[]){1, 2, 255}), 3);
    tl_array_release(view);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(floats_round_but_do_not_overflow),
        TEST(a_view_names_the_value_that_it_cannot_convert),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
