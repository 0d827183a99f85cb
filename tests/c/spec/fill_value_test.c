/* Fill values pass between JSON text and buffers. */
#include "support.h"

static tl_code respell(const char *dtype, const char *json, char **out)
{
    tl_buffer *values;
    *out = NULL;
    TL_TRY(tl_fill_value_parse(json, tl_dtype_find(dtype), &values, ERR));
    const tl_code rc = tl_fill_value_json(values, out, ERR);
    tl_buffer_destroy(values);
    return rc;
}

static void values_get_one_spelling(void)
{
    static const char *const cases[][3] = {
        {"int8", "[[[1],[2.0]]]", "[[1],[2]]"},
        {"float32", "['NaN','0x7fc00001','-Infinity']", "[NaN,'0x7fc00001',-Infinity]"},
        {"complex64", "[1,'Infinity']", "[1.0,Infinity]"},
        {"string", "[{'base64':'/w=='},'a',0]", "[{'base64':'/w=='},'a','']"},
        {"U2", "'ab'", "'ab'"},
        {"json", "{'a':[1]}", "{'a':[1]}"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *given = text(cases[i][1], NULL), *expected = text(cases[i][2], NULL);
        char *spelled;
        OK(respell(cases[i][0], given, &spelled));
        assert_string_equal(spelled, expected);
        tl_free(spelled);
    }
}

static void other_values_are_refused(void)
{
    char *spelled;
    EXPECT(TL_INVALID_ARGUMENT, respell("uint8", "[1,256]", &spelled));
    expect_message("Invalid fill_value");
    EXPECT(TL_INVALID_ARGUMENT, respell("uint8", "[1,[2]]", &spelled));
    EXPECT(TL_INVALID_ARGUMENT, respell("no such type", "1", &spelled));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(values_get_one_spelling),
        TEST(other_values_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
