/* Checks single elements, over every bit pattern of the narrow types. */
#include "support.h"

#include <math.h>

#include "dtype/scalar.h"

static bool is_minifloat(const tl_dtype *type)
{
    return type->kind == TL_KIND_FLOAT && type->size <= 2;
}

static void minifloats_round_to_nearest_even(void)
{
    const tl_dtype *type;
    for (size_t t = 0; (type = number_type_at(t)); t++) {
        for (uint32_t bits = 0; is_minifloat(type) && bits < 1u << type->bits; bits++) {
            const tl_minifloat *f = &type->mini;
            const double value = tl_minifloat_decode(f, bits);
            if (isnan(value)) {
                assert_true(isnan(tl_minifloat_decode(f, tl_minifloat_encode(f, value))));
                continue;
            }
            assert_int_equal(tl_minifloat_encode(f, value), bits);
            if (bits + 1 == 1u << type->bits) continue;
            const double next = tl_minifloat_decode(f, bits + 1), middle = (value + next) / 2;
            if (!isfinite(next) || fabs(next) <= fabs(value)) continue;
            assert_int_equal(tl_minifloat_encode(f, nextafter(middle, value)), bits);
            assert_int_equal(tl_minifloat_encode(f, nextafter(middle, next)), bits + 1);
            if (f->mantissa_bits) assert_int_equal(tl_minifloat_encode(f, middle), bits + bits % 2);
        }
    }
}

static void minifloats_have_their_published_values(void)
{
    static const struct {
        const char *type;
        uint16_t bits;
        double value;
    } known[] = {{"float16", 0x7bff, 65504},       {"float16", 1, 0x1p-24},
                 {"float8_e4m3fn", 0x7e, 448},     {"float8_e5m2", 0x7b, 57344},
                 {"float8_e4m3fnuz", 0x7f, 240},   {"float8_e5m2fnuz", 0x7f, 57344},
                 {"float8_e4m3b11fnuz", 0x7f, 30}, {"float8_e3m4", 0x6f, 15.5},
                 {"float4_e2m1fn", 0xf, -6},       {"float8_e8m0fnu", 0, 0x1p-127}};
    for (size_t i = 0; i < TL_COUNT(known); i++)
        assert_true(tl_float_load(tl_dtype_find(known[i].type), &known[i].bits) == known[i].value);
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const union {
            uint32_t bits;
            float value;
        } wide = {bits << 16};
        const double value = tl_minifloat_decode(&tl_dtype_find("bfloat16")->mini, bits);
        assert_true(isnan(wide.value) ? isnan(value) : value == wide.value);
    }
}

static void fill_values_lose_no_bit(void)
{
    const tl_dtype *type;
    for (size_t t = 0; (type = number_type_at(t)); t++) {
        for (uint64_t n = 0; n < (type->size <= 2 ? 1u << type->bits : 2000); n++) {
            const void *element = type->size <= 2 ? &n : random_bytes(type->size);
            char back[TL_MAX_SCALAR];
            tl_arena arena = {0};
            OK(tl_scalar_from_json(type, tl_scalar_to_json(&arena, type, element), back, ERR));
            tl_arena_free(&arena);
            assert_memory_equal(back, element, (size_t)type->size);
        }
    }
}

static void values_that_do_not_fit_are_refused(void)
{
    const char *const cases[][2] = {
        {"int8", "128"},          {"int4", "-9"},     {"uint16", "-1"},
        {"int32", "0.5"},         {"int32", "'NaN'"}, {"bool", "2"},
        {"float16", "'0x12345'"}, {"float32", "'x'"}, {"complex64", "[1,2,3]"}};
    char element[TL_MAX_SCALAR];
    for (size_t i = 0; i < TL_COUNT(cases); i++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_scalar_from_json(tl_dtype_find(cases[i][0]),
                                   tl_json_literal(&test_arena, text("%s", cases[i][1])), element,
                                   ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(minifloats_round_to_nearest_even),
        TEST(minifloats_have_their_published_values),
        TEST(fill_values_lose_no_bit),
        TEST(values_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
