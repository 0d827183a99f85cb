/* Comparing the values of arrays and groups. */
#include "reports.h"

#include <math.h>

static const tl_json *diff_specs(const char *a, const char *b, const char *options)
{
    return report_of(tl_diff_async(a, b, text("%s", options), NULL));
}

static const tl_json *only_pair(const tl_json *report)
{
    const tl_json *pair = tl_json_at(tl_json_get(report, "arrays"), 0);
    assert_true(tl_json_equal(tl_json_get(pair, "equal"), tl_json_get(report, "equal")));
    return pair;
}

static const tl_json *diff(const char *a, const char *b, const char *options)
{
    return only_pair(diff_specs(in_folder(a), in_folder(b), options));
}

static const char *literal(const char *dtype, const char *values)
{
    return text("{'driver':'array','dtype':'%s','array':%s}", dtype, values);
}

static void expect_values(const char *a, const char *b, const char *options, const char *wanted)
{
    expect_json(only_pair(diff_specs(a, b, options)), wanted);
}

static void numbers_compare_exactly(void)
{
    expect_values(literal("int64", "[9007199254740993,5,-1]"),
                  literal("float64", "[9007199254740992,5,-1]"), "",
                  "{'different':1,'largest':{'position':[0],'difference':1}}");
    expect_values(literal("int64", "[-1,9223372036854775807]"),
                  literal("uint64", "[18446744073709551615,9223372036854775807]"), "",
                  "{'different':1,'first':[{'position':[0],'a':-1,'b':18446744073709551615}]}");
    expect_values(literal("uint64", "[18446744073709551615]"), literal("uint8", "[0]"), "",
                  "{'largest':{'difference':18446744073709551615}}");
    expect_values(literal("float32", "[0.5,0.1,-0.0,'NaN','Infinity']"),
                  literal("float64", "[0.5,0.1,0.0,'NaN','Infinity']"), "",
                  "{'different':1,'first':[{'position':[1]}],'dtypes':['float32','float64']}");
    expect_values(literal("float32", "['0x7fc00001',1]"), literal("float32", "['NaN','NaN']"), "",
                  "{'different':1,'first':[{'a':1,'b':'NaN'}],'largest':null}");
    expect_values(literal("int4", "[-8,7,1]"), literal("uint64", "[8,7,1]"), "",
                  "{'different':1,'largest':{'difference':16}}");
    expect_values(literal("bool", "[true,false]"), literal("bfloat16", "[1,0]"), "",
                  "{'equal':true}");
    expect_values(literal("complex64", "[[1,0],[3,4]]"), literal("int64", "[1,0]"), "",
                  "{'different':1,'largest':{'position':[1],'difference':5}}");
    expect_values(literal("int8", "3"), literal("int8", "4"), "",
                  "{'elements':1,'first':[{'position':[],'a':3,'b':4}]}");
}

static void tolerances(void)
{
    const char *a = literal("float64", "[1.5,110,1,'NaN']"),
               *b = literal("float64", "[1,100,'Infinity',1]");
    expect_values(a, b, "", "{'different':4,'largest':{'difference':'Infinity'}}");
    expect_values(a, b, "{'atol':0.5}", "{'different':3}");
    expect_values(a, b, "{'rtol':0.1,'limit':1}", "{'different':3,'first':[{'position':[0]}]}");
    expect_values(a, b, "{'rtol':0.095,'atol':null}", "{'different':4}");
    expect_values(a, b, "{'atol':1e300,'limit':0}", "{'different':2,'first':[]}");
    for (const char *const *bad = TL_NAMES("{'atol':-1}", "{'rtol':'1'}", "{'limit':-1}"); *bad;
         bad++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_diff_async(a, b, text("%s", *bad), NULL), ERR));
}

static void other_types(void)
{
    const char *words = literal("ustring", "['a','bc']");
    expect_values(words, literal("ustring", "['a','bd']"), "",
                  "{'first':[{'position':[1],'a':'bc','b':'bd'}],'largest':null}");
    expect_values(words, literal("U3", "['a','bc']"), "", "{'equal':true}");
    expect_values(words, literal("int8", "[1,2]"), "", "{'equal':false,'mismatch':'dtype'}");
    expect_values(literal("datetime64[s]", "[1,2]"), literal("datetime64[ms]", "[1000,2001]"), "",
                  "{'different':1}");
    const char *pairs =
        "'dtype':[['x','float32'],['y','float32']],'schema':{'domain':{'shape':[2]}}";
    write_box(create_array("a", "zarr3", pairs), SHAPE(0), SHAPE(2), (float[]){NAN, 0, 1, 2});
    write_box(create_array("b", "zarr3", pairs), SHAPE(0), SHAPE(2), (float[]){-NAN, -0.0F, 1, 3});
    expect_json(diff("a", "b", ""), "{'first':[{'position':[1],'b':{'x':1,'y':3}}]}");
}

static void pairing_of_dimensions(void)
{
    const char *row = literal("int8", "[1,2]");
    expect_values(row, literal("int8", "[1,2,3]"), "",
                  "{'equal':false,'mismatch':'shape','shapes':[[2],[3]],'elements':0}");
    expect_values(row, literal("int8", "[[1],[2]]"), "", "{'mismatch':'shape'}");
    expect_values(literal("int8", "[]"), literal("uint8", "[]"), "", "{'equal':true,'elements':0}");
    write_box(
        create_array("a", "zarr3",
                     "'dtype':'uint8','schema':{'domain':{'shape':[2,3],'labels':['y','x']}}"),
        SHAPE(0, 0), SHAPE(2, 3), "abcdef");
    write_box(create_array("v", "neuroglancer_precomputed",
                           "'dtype':'uint8','schema':{'domain':{'inclusive_min':[10,-5,0,0],"
                           "'shape':[3,2,1,1]}}"),
              SHAPE(10, -5, 0, 0), SHAPE(3, 2, 1, 1), "adbeCf");
    expect_json(diff("a", "v", ""), "{'different':1,'first':[{'position':[0,2]}]}");
    expect_json(diff("v", "a", ""), "{'different':1,'first':[{'position':[12,-5,0,0]}]}");
}

static void agrees_with_a_plain_loop(void)
{
    const int64_t shape[] = {40, 130, 130};
    model a = model_create(on_disk("a"), V3("8,64,64", SHARD("4,32,16", "end", BYTES)), shape);
    model b = model_create(on_disk("b"), V2("3,50,130", "'dtype':'>i4','compressor':null"), shape);
    for (int round = 0; round < 6; round++) {
        const int64_t start[] = {random_in(0, 35), random_in(0, 120), random_in(0, 120)};
        model_write(round % 2 ? &a : &b, box_region(start, SHAPE(5, 2, 1 + round)));
        int64_t different = 0, largest = 0, at = 0;
        const char *first = "";
        for (int64_t i = 0; i < shape[0] * 130 * 130; i++) {
            const int64_t gap = tl_abs((int64_t)a.values[i] - b.values[i]);
            if (gap && different++ < 12)
                first = text("%s%s{'position':[%ld,%ld,%ld],'a':%d}", first, *first ? "," : "",
                             i / 16900, i / 130 % 130, i % 130, a.values[i]);
            if (gap > largest) at = i;
            largest = tl_max(largest, gap);
        }
        expect_json(diff("a", "b", "{'limit':12}"),
                    text("{'different':%ld,'first':[%s],'largest':{'difference':%ld,'b':%d}}",
                         different, first, largest, b.values[at]));
    }
}

static const tl_array *vast(const char *name, int fill, int chunk)
{
    return create_array(name, "zarr3",
                        text("'dtype':'uint8','schema':{'domain':{'shape':[1000000000,1000000000]},"
                             "'fill_value':%d,'chunk_layout':{'read_chunk':{'shape':[%d,%d]},"
                             "'write_chunk':{'shape':[4096,4096]}}}",
                             fill, chunk, chunk));
}

static void vacant_regions_cost_nothing(void)
{
    const tl_array *a = vast("a", 0, 64), *b = vast("b", 0, 256), *c = vast("c", 1, 64);
    write_box(a, SHAPE(5, 999999999), SHAPE(1, 1), "\2");
    write_box(b, SHAPE(900000000, 7), SHAPE(1, 1), "\3");
    write_box(c, SHAPE(0, 1), SHAPE(1, 1), "\0");
    expect_json(diff("a", "b", ""), "{'elements':1000000000000000000,'different':2,'first':"
                                    "[{'position':[5,999999999]},{'position':[900000000,7]}]}");
    expect_json(diff("a", "c", "{'limit':2}"),
                "{'different':999999999999999999,'first':[{'position':[0,0]},{'position':[0,2]}]}");
    const char *turned = text(
        "{'driver':'zarr3','kvstore':%s,'transform':{'input_shape':[500000000,1000000000],"
        "'output':[{'input_dimension':1},{'input_dimension':0,'offset':999999999,'stride':-2}]}}",
        on_disk("a"));
    const char *half = text("{'driver':'zarr3','kvstore':%s,'transform':{'input_shape':[500000000,"
                            "1000000000]}}",
                            on_disk("b"));
    expect_values(turned, half, "", "{'different':1,'first':[{'position':[0,5],'a':2}]}");
}

static void add_member(const char *group_name, const char *name, int8_t value)
{
    tl_group *group;
    OK(tl_group_open(text("{'driver':'%s','kvstore':%s}", *group_name == 'a' ? "zarr3" : "n5",
                          on_disk(group_name)),
                     &(tl_open_options){.flags = TL_CREATE}, &group, ERR));
    const tl_open_options options = {.dtype = tl_dtype_find("int8"), .shape = SHAPE(1), .rank = 1};
    tl_future *made = tl_group_create_array_async(group, name, NULL, &options);
    OK(tl_future_result(made, ERR));
    write_box(((tl_member *)tl_future_value(made))->array, SHAPE(0), SHAPE(1), &value);
    tl_future_release(made);
    tl_group_release(group);
}

static void groups(void)
{
    const char *a = in_folder("a"), *b = in_folder("b");
    for (int i = 0; i < 35; i++)
        for (int side = 0; side < 2; side++)
            add_member(side ? "b" : "a", text("m/%d", i), (int8_t)i);
    const tl_json *report = diff_specs(a, b, "");
    expect_json(report, "{'equal':true,'only_in_a':[],'only_in_b':[]}");
    assert_int_equal(tl_json_count(tl_json_get(report, "arrays")), 35);
    remove_files("a/m");
    remove_files("b/m");
    add_member("a", "p/q", 1);
    add_member("b", "p/q", 1);
    add_member("b", "r/s", 1);
    expect_json(diff_specs(a, b, ""),
                "{'equal':false,'only_in_b':['r/s'],'arrays':[{'equal':true}]}");
    add_member("a", "r", 1);
    add_member("a", "t", 1);
    add_member("b", "t", 2);
    expect_json(diff_specs(a, b, ""), "{'only_in_a':['r'],'arrays':[{'name':'p/q','equal':true},"
                                      "{'name':'t','equal':false}]}");
    EXPECT(TL_INVALID_ARGUMENT,
           tl_future_consume(tl_diff_async(a, in_folder("b/t"), "", NULL), ERR));
    set_file_size("b/t/0", 2);
    EXPECT(TL_FAILED_PRECONDITION, tl_future_consume(tl_diff_async(a, b, "", NULL), ERR));
    expect_message("comparing \"t\"");
    set_file_size("a/r/zarr.json", 2);
    EXPECT(TL_DATA_LOSS, tl_future_consume(tl_diff_async(a, b, "", NULL), ERR));
    expect_message("member \"r\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(numbers_compare_exactly),
        TEST(tolerances),
        TEST(other_types),
        TEST(pairing_of_dimensions),
        TEST(agrees_with_a_plain_loop),
        TEST(vacant_regions_cost_nothing),
        TEST(groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
