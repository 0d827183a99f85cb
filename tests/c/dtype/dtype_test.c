/* Checks the types that have parameters: their names, their limits, and their elements as JSON. */
#include "support.h"

#include "dtype/scalar.h"

static void one_type_has_one_pointer(void)
{
    static const struct {
        const char *spelling, *name;
        size_t size;
    } cases[] = {{"S1", "char", 1},
                 {"V007", "V7", 7},
                 {"U3", "U3", 12},
                 {"M8[1ns]", "datetime64[ns]", 8},
                 {"timedelta64[10ms]", "timedelta64[10ms]", 8},
                 {"[['a', 'S1'], ['', [['b', 'U2', [2, 3]]]]]",
                  "[['a','char'],['f1',[['b','U2',[2,3]]]]]", 49}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const tl_dtype *dtype = tl_dtype_find(text("%s", cases[i].spelling));
        assert_non_null(dtype);
        assert_string_equal(tl_dtype_name(dtype), text("%s", cases[i].name));
        assert_ptr_equal(tl_dtype_find(tl_dtype_name(dtype)), dtype);
        assert_int_equal(tl_dtype_size(dtype), cases[i].size);
    }
}

static void wrong_names_are_no_types(void)
{
    const char *deep = "'int8'";
    for (int i = 0; i < 17; i++) deep = text("[['a',%s]]", deep);
    const char *const names[] = {"",
                                 "U",
                                 "S0",
                                 "U5x",
                                 "U99999999999999999999",
                                 "M4[s]",
                                 "M8[",
                                 "M8[s",
                                 "M8[0s]",
                                 "M8[x]",
                                 "datetime64[s]]",
                                 "[",
                                 "[]",
                                 "[[]]",
                                 "[['a']]",
                                 "[['a','ustring']]",
                                 "[['a','int8',[0]]]",
                                 "[['a','int8'],['a','int8']]",
                                 "[['a','V4096',[4096,4096]]]",
                                 deep};
    for (size_t i = 0; i < TL_COUNT(names); i++) assert_null(tl_dtype_find(text("%s", names[i])));
}

static tl_code create(const char *type, const char *json, tl_spelling spelling, char **out)
{
    return tl_scalar_create(&test_arena, tl_dtype_find(text("%s", type)),
                            tl_json_literal(&test_arena, text("%s", json)), spelling, out, ERR);
}

static void elements_keep_their_values_in_both_spellings(void)
{
    static const char *const cases[][3] = {
        {"S4", "'ab'", "'YWI='"},
        {"S4", "{'base64':'/w=='}", "'/w=='"},
        {"V2", "{'base64':'YQA='}", "'YQA='"},
        {"string", "'a\\u0000'", "'YQA='"},
        {"U4", "'a\\u00e9\\u65e5\\ud83d\\ude00'", "'a\\u00e9\\u65e5\\ud83d\\ude00'"},
        {"[['t','M8[s]'],['s','S2']]", "{'t':-5,'s':'a'}", "{'s':'YQ==','t':-5}"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const tl_dtype *dtype = tl_dtype_find(text("%s", cases[i][0]));
        for (tl_spelling from = TL_SPELL_PLAIN; from <= TL_SPELL_BASE64; from++) {
            char *element;
            OK(create(cases[i][0], cases[i][1 + from], from, &element));
            assert_true(
                tl_json_equal(tl_scalar_spell(&test_arena, dtype, element, !from),
                              tl_json_literal(&test_arena, text("%s", cases[i][2 - from]))));
        }
    }
}

static void elements_that_do_not_fit_are_refused(void)
{
    static const char *const cases[][2] = {{"S2", "'YWJj'"},
                                           {"S2", "'a*'"},
                                           {"V2", "'YQ=='"},
                                           {"V2", "[1,256]"},
                                           {"U1", "'ab'"},
                                           {"U1", "3"},
                                           {"M8[s]", "1.5"},
                                           {"ustring", "[]"},
                                           {"[['a','int8']]", "{'b':1}"},
                                           {"[['a','int8']]", "{'a':1,'b':1}"},
                                           {"[['a','int8',[2]]]", "{'a':[1,2,3]}"}};
    char *element;
    for (size_t i = 0; i < TL_COUNT(cases); i++)
        EXPECT(TL_INVALID_ARGUMENT, create(cases[i][0], cases[i][1], TL_SPELL_BASE64, &element));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_type_has_one_pointer),
        TEST(wrong_names_are_no_types),
        TEST(elements_keep_their_values_in_both_spellings),
        TEST(elements_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
