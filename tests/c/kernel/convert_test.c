/* Compares conversions between every pair of types with arithmetic on single values. */
#include "support.h"

#include <math.h>

#include "kernel/convert.h"

enum { COUNT = 256 };

static long double value_of(const tl_dtype *type, const char *element)
{
    if (type->kind >= TL_KIND_FLOAT) return tl_float_load(tl_dtype_part(type), element);
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)type->size);
    if (type->kind != TL_KIND_INT) return (long double)bits;
    return (long double)((int64_t)(bits << (64 - type->bits)) >> (64 - type->bits));
}

static char *convert(const tl_dtype *to, const tl_dtype *from, const char *values, int64_t step)
{
    tl_conversion conversion;
    tl_conversion_init(&conversion, to, from, NULL);
    char *result = zeroed(COUNT * (int64_t)to->size);
    const tl_walk walk = {1, {{COUNT / step, to->size, from->size * step}}};
    tl_walk_run(&walk, result, values, &conversion.op);
    return result;
}

static char *samples(const tl_dtype *type)
{
    char *values = random_bytes(COUNT * (int64_t)type->size);
    for (int i = 0; type->size == 1 && i < COUNT; i++) values[i] = (char)(i % (1 << type->bits));
    return values;
}

static void check_pair(const tl_dtype *to, const tl_dtype *from, int64_t step)
{
    const char *in = samples(from), *out = convert(to, from, in, step);
    for (int64_t i = 0; i < COUNT / step; i++) {
        const long double given = value_of(from, in + i * step * from->size);
        const long double got = value_of(to, out + i * to->size);
        long double expected;
        if (to->kind == TL_KIND_BOOL) {
            if (from->kind == TL_KIND_COMPLEX) continue;
            expected = given != 0;
        } else if (to->kind < TL_KIND_FLOAT) {
            const long double modulus = ldexpl(1, to->bits);
            const long double lowest = to->kind == TL_KIND_INT ? -modulus / 2 : 0;
            expected = truncl(given);
            if (from->kind < TL_KIND_FLOAT)
                expected -= modulus * floorl((given - lowest) / modulus);
            else if (!(expected >= lowest && expected < lowest + modulus))
                continue; /* C leaves this undefined. */
        } else if (tl_dtype_part(to)->size >= 4) {
            expected = tl_dtype_part(to)->size == 4 ? (float)given : (double)given;
        } else {
            expected =
                tl_minifloat_decode(&to->mini, tl_minifloat_encode(&to->mini, (double)given));
        }
        if (isnan(expected) ? !isnan(got) : got != expected)
            fail_msg("%s %Lg became %s %Lg, not %Lg", from->name, given, to->name, got, expected);
    }
}

static void conversions_follow_c(void)
{
    for (size_t t = 0; number_type_at(t); t++)
        for (size_t f = 0; number_type_at(f); f++)
            for (int step = 1; step <= 3; step += 2)
                check_pair(number_type_at(t), number_type_at(f), step);
}

static void safe_conversions_lose_nothing(void)
{
    const tl_dtype *to, *from;
    for (size_t t = 0; (to = number_type_at(t)); t++) {
        for (size_t f = 0; (from = number_type_at(f)); f++) {
            if (!tl_conversion_is_safe(to, from)) continue;
            const char *in = samples(from), *out = convert(to, from, in, 1);
            for (int64_t i = 0; i < COUNT; i++) {
                const long double given = value_of(from, in + i * from->size);
                const long double got = value_of(to, out + i * to->size);
                if (isnan(given) ? !isnan(got) : got != given)
                    fail_msg("%s %Lg became %s %Lg", from->name, given, to->name, got);
            }
        }
    }
    assert_true(tl_conversion_is_safe(tl_dtype_find("float32"), tl_dtype_find("uint16")));
    assert_false(tl_conversion_is_safe(tl_dtype_find("float64"), tl_dtype_find("complex64")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(conversions_follow_c),
        TEST(safe_conversions_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
