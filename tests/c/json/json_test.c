/* Checks that JSON is parsed exactly and within its limits. */
#include "support.h"

static const tl_json *parse(const char *source)
{
    const tl_json *value;
    OK(tl_json_parse(&test_arena, source, strlen(source), &value, ERR));
    return value;
}

static void expect_printed(const char *source, const char *expected)
{
    char *printed;
    OK(tl_json_deliver(&(tl_arena){0}, TL_OK, parse(source), &printed, ERR));
    assert_string_equal(printed, expected);
    tl_free(printed);
}

static void text_and_order_are_kept(void)
{
    const char *compact = text("{'b':[1.50,-0,1e400,18446744073709551615],'a':{'':null},'c':true}");
    expect_printed(compact, compact);
    expect_printed("\xef\xbb\xbf [ NaN ,\n\t-Infinity ] ", "[NaN,-Infinity]");
    expect_printed("\"a\\\\b\\\"\\u0041\"", "\"a\\\\b\\\"A\"");
    assert_string_equal(tl_json_str(parse("\"\\u00e9\\ud83d\\ude00\\n\"")),
                        "\xc3\xa9\xf0\x9f\x98\x80\n");
    assert_null(tl_json_str(parse("\"a\\u0000b\"")));
}

static void strings_hold_any_bytes(void)
{
    static const char *const pairs[][2] = {{"caf\xe9", "\"caf\\udce9\""},
                                           {"\xc3\xa9\xc3", "\"\xc3\xa9\\udcc3\""},
                                           {"\xed\xa0\x80\xff", "\"\\udced\\udca0\\udc80\\udcff\""},
                                           {"\xed\xb3\xa9", "\"\\udced\\udcb3\\udca9\""}};
    for (size_t i = 0; i < TL_COUNT(pairs); i++) {
        const tl_json *string = tl_json_string(&test_arena, pairs[i][0]);
        assert_string_equal(tl_json_spell(&test_arena, string), pairs[i][1]);
        assert_string_equal(tl_json_str(parse(pairs[i][1])), pairs[i][0]);
    }
    const char *lone = text("{'\\ud800':'\\udcc3\\udca9\\\\'}");
    assert_string_equal(tl_json_spell(&test_arena, tl_json_copy(&test_arena, parse(lone), true)),
                        lone);
    expect_printed("\"\\udc80\xff\"", "\"\\udc80\\udcff\"");
    expect_printed("\"\\ud83d\xe4\"", "\"\\udced\\udca0\\udcbd\\udce4\"");
}

static void malformed_text_is_refused(void)
{
    const char *const cases[] = {"",   "[1,]", "{'a'}", "{'a':1,}", "01",      "1.",    "-",
                                 "1e", "tru",  "[1] 2", "'\\x'",    "'\\u12'", "{1:2}", "[1 2]"};
    const tl_json *value;
    for (size_t i = 0; i < TL_COUNT(cases); i++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_json_parse_strict(&test_arena, text("%s", cases[i]), &value, ERR));
    /* Each prefix has an allocation of its own, so that reading past it is caught. */
    const char *whole = text("{'a':[1.5e+3,true,null,-Infinity,'\\ud83d\\ude00']}");
    for (size_t n = 0; n < strlen(whole); n++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_json_parse(&test_arena, memcpy(zeroed((int64_t)n), whole, n), n, &value, ERR));
}

static void depth_and_size_are_limited(void)
{
    char nested[2 * TL_JSON_MAX_DEPTH + 2];
    memset(nested, '[', sizeof nested / 2);
    memset(nested + sizeof nested / 2, ']', sizeof nested / 2);
    const tl_json *value;
    OK(tl_json_parse(&test_arena, nested + 1, sizeof nested - 2, &value, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_json_parse(&test_arena, nested, sizeof nested, &value, ERR));
    expect_message("limit");

    /* Room for 64 bytes, or two values besides the outermost. */
    int64_t usual;
    OK(tl_limit_get("metadata_bytes", &usual, ERR));
    OK(tl_limit_set("metadata_bytes", 64, ERR));
    OK(tl_json_parse_strict(&test_arena, "[1, \",,[{\\\",,\"]", &value, ERR));
    EXPECT(TL_RESOURCE_EXHAUSTED, tl_json_parse_strict(&test_arena, "[1,2,3]", &value, ERR));
    EXPECT(TL_RESOURCE_EXHAUSTED, tl_json_parse(&test_arena, zeroed(65), 65, &value, ERR));
    expect_message("metadata_bytes");
    OK(tl_limit_set("metadata_bytes", usual, ERR));
}

static void integers_are_exact(void)
{
    assert_string_equal(tl_json_int(&test_arena, 0)->text, "0");
    assert_string_equal(tl_json_int(&test_arena, INT64_MIN)->text, "-9223372036854775808");
    assert_string_equal(tl_json_uint(&test_arena, UINT64_MAX)->text, "18446744073709551615");
    int64_t number;
    uint64_t big;
    assert_true(tl_json_to_int(parse("-9223372036854775808"), &number) && number == INT64_MIN);
    assert_true(tl_json_to_int(parse("9007199254740993"), &number) && number == 9007199254740993);
    assert_true(tl_json_to_int(parse("1e3"), &number) && number == 1000);
    assert_true(tl_json_to_uint(parse("18446744073709551615"), &big) && big == UINT64_MAX);
    assert_false(tl_json_to_int(parse("9223372036854775808"), &number));
    assert_false(tl_json_to_int(parse("-9223372036854775809"), &number));
    assert_false(tl_json_to_int(parse("1.5"), &number));
    assert_false(tl_json_to_int(parse("NaN"), &number));
    assert_false(tl_json_to_uint(parse("18446744073709551616"), &big));
    assert_false(tl_json_to_uint(parse("-1"), &big));
}

static void objects_are_compared_and_checked(void)
{
    assert_true(tl_json_equal(parse(text("{'a':1.0,'b':[2]}")), parse(text("{'b':[2e0],'a':1}"))));
    assert_false(tl_json_equal(parse("9007199254740993"), parse("9007199254740992")));
    const tl_json *repeated = parse(text("{'inner':{'k':1,'k':2}}"));
    EXPECT(TL_INVALID_ARGUMENT, tl_json_reject_duplicates(repeated, NULL, ERR));
    OK(tl_json_reject_duplicates(repeated, "inner", ERR));
    EXPECT(TL_INVALID_ARGUMENT,
           tl_json_check_members(parse(text("{'shap':1}")), TL_NAMES("dtype", "shape"), ERR));
    expect_message("\"shape\"");
}

static void an_index_follows_an_object_that_grows(void)
{
    tl_json *object = tl_json_object(&test_arena), *names = tl_json_array(&test_arena);
    tl_json_index members = {.of = object}, listed = {.of = names};
    for (int i = 0; i < 200; i++) {
        /* The names differ only after a zero byte, and each comes twice. The last counts. */
        const tl_json *name = tl_json_scalar(&test_arena, TL_JSON_STRING,
                                             (char[]){0, (char)(i % 100)}, 2),
                      *value = tl_json_int(&test_arena, i);
        assert_int_equal(!tl_json_lookup(&members, name), i < 100);
        assert_int_equal(!tl_json_lookup(&listed, name), i < 100);
        tl_json_append(&test_arena, object, name, value);
        tl_json_push(&test_arena, names, name);
        assert_ptr_equal(tl_json_lookup(&members, name), value);
    }
    tl_json_index_clear(&members);
    tl_json_index_clear(&listed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_index_follows_an_object_that_grows),
        TEST(text_and_order_are_kept),
        TEST(malformed_text_is_refused),
        TEST(depth_and_size_are_limited),
        TEST(integers_are_exact),
        TEST(objects_are_compared_and_checked),
        TEST(strings_hold_any_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
