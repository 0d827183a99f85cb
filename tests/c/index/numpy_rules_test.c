/* Under NumPy's rules, numbers count from the ends of a domain, wherever that lies. */
#include "support.h"

#include "index/transform.h"

static tl_code select_from(const char *domain, tl_term term, tl_transform **out)
{
    tl_transform *whole;
    OK(tl_transform_keep(&test_arena, tl_domain_parse(domain, &whole, ERR), &whole, ERR));
    return tl_transform_keep(&test_arena,
                             tl_transform_index_numpy(whole, &term, 1, TL_INDEX_DEFAULT, out, ERR),
                             out, ERR);
}

/* Requires the term to select these coordinates of [10, 14). */
static void expect_selected(tl_term term, int64_t count, const int64_t *expected)
{
    tl_transform *t;
    OK(select_from(text("{'inclusive_min':[10],'shape':[4]}"), term, &t));
    assert_int_equal(t->input_rank ? tl_dim_size(t->dims[0]) : 1, count);
    for (int64_t i = 0; i < count; i++) {
        const int64_t input = t->input_rank ? t->dims[0].lower + i : 0;
        int64_t output;
        OK(tl_transform_map(t, &input, &output, ERR));
        assert_int_equal(output, expected[i]);
    }
}

static void numbers_count_from_the_ends(void)
{
    const int64_t two = 2, four = 4, positions[] = {-4, 1};
    expect_selected(tl_index(-1), 1, (int64_t[]){13});
    expect_selected(tl_slice(-2, 99, TL_NONE), 2, (int64_t[]){12, 13});
    expect_selected(tl_slice(TL_NONE, TL_NONE, -3), 2, (int64_t[]){13, 10});
    expect_selected(tl_slice(3, 1, 1), 0, NULL);
    expect_selected((tl_term){.kind = TL_TERM_ARRAY, .rank = 1, .shape = &two, .data = positions},
                    2, (int64_t[]){10, 11});
    expect_selected((tl_term){.kind = TL_TERM_MASK, .rank = 1, .shape = &four, .data = "\0\1\0\1"},
                    2, (int64_t[]){11, 13});
}

static void what_cannot_be_counted_is_refused(void)
{
    tl_transform *t;
    EXPECT(TL_OUT_OF_RANGE, select_from(text("{'shape':[4]}"), tl_index(-5), &t));
    EXPECT(TL_INVALID_ARGUMENT, select_from(text("{'shape':[4]}"), tl_slice(0, 1, 0), &t));
    EXPECT(TL_INVALID_ARGUMENT, select_from(text("{'rank':1}"), tl_index(0), &t));
    expect_message("no start");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(numbers_count_from_the_ends),
        TEST(what_cannot_be_counted_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
