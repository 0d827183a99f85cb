/* Describing, listing, printing and drawing arrays, and reading the reports. */
#include <math.h>
#include <stdio.h>

#include "support.h"

#define SHAPE(...) (int)TL_COUNT(((int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})

static const char *at(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static void put_file(const char *name, const char *content)
{
    FILE *file = fopen(at(name), "w");
    assert_non_null(file);
    fputs(text("%s", content), file);
    fclose(file);
}

/* `data` may be NULL. `more` has further members of the spec. */
static void store(const char *name, const char *more, const char *type, int rank,
                  const int64_t *shape, const void *data)
{
    const tl_dtype *dtype = tl_dtype_find(text("%s", type));
    tl_array *array;
    OK(tl_array_open(text("{'kvstore': 'file://%s/', 'context': {'file_io_sync': false}, %s}",
                          at(name), more ? more : "'driver': 'zarr3'"),
                     &(tl_open_options){TL_CREATE, .dtype = dtype, .shape = shape, .rank = rank},
                     &array, ERR));
    const tl_buffer values = tl_buffer_dense((void *)data, dtype, rank, shape, TL_ORDER_C);
    if (data) OK(tl_array_write(array, &values, ERR));
    tl_array_release(array);
}

static void release_report(void *report)
{
    tl_report_release(report);
}

static tl_code outcome(tl_future *job)
{
    const tl_code rc = tl_future_result(job, ERR);
    tl_future_release(job);
    return rc;
}

static const tl_report *report_of(tl_future *job)
{
    tl_report *report;
    OK(tl_future_result(job, ERR));
    OK(tl_report_parse(tl_future_value(job), &report, ERR));
    tl_future_release(job);
    OK(tl_arena_adopt(&test_arena, report, release_report, ERR));
    return report;
}

#define HAS(report, name, expected)                                                                \
    assert_string_equal(text_or_null(tl_report_get(report, name)), expected)

static const char *text_or_null(const tl_report *value)
{
    return tl_report_text(value) ? tl_report_text(value) : "null";
}

static void reports_can_be_walked(void)
{
    tl_report *report;
    EXPECT(TL_INVALID_ARGUMENT, tl_report_parse("{", &report, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_report_parse(NULL, &report, ERR));
    assert_null(report);
    OK(tl_report_parse(text("{'a': [1.50, null, true], 'b': 'x'}"), &report, ERR));
    const tl_report *list = tl_report_get(report, "a");
    assert_int_equal(tl_report_count(list), 3);
    assert_string_equal(tl_report_text(tl_report_at(list, 0)), "1.50");
    assert_string_equal(tl_report_text(tl_report_at(list, 2)), "true");
    assert_string_equal(tl_report_name(report, 1), "b");
    assert_true(!tl_report_at(list, 1) && !tl_report_at(list, 3) && !tl_report_text(list));
    assert_true(!tl_report_name(list, 0) && !tl_report_name(report, 2));
    assert_null(tl_report_get(tl_report_get(report, "c"), "d"));
    tl_report_release(report);
}

static void sizes_count_what_is_stored(void)
{
    static const char raw[] = "'driver': 'zarr', 'metadata': {'chunks': [1], 'compressor': null, "
                              "'fill_value': 0, 'filters': [{'id': 'delta', 'dtype': '<u2'}]}";
    uint16_t *values = zeroed(2 * 9);
    values[1] = values[8] = 1;
    store("a", raw, "uint16", SHAPE(9), values);
    put_file("a/notes.txt", "no chunk");
    put_file("a/99", "past the end");
    const tl_report *facts = report_of(tl_info_async(at("a"), NULL, NULL));
    HAS(facts, "bytes", "18");
    HAS(facts, "stored_bytes", "16");
    HAS(facts, "stored_objects", "3");
    HAS(facts, "ratio", "0.25");
    HAS(facts, "encoding", "delta(dtype=<u2)");
    HAS(report_of(tl_info_async(at("a"), text("{'stored': false}"), NULL)), "ratio", "null");
    OK(outcome(tl_copy_async(at("a"), at("b.npy"), NULL, NULL)));
    HAS(report_of(tl_info_async(at("b.npy"), NULL, NULL)), "stored_bytes", "18");
    store("huge", NULL, "uint8", SHAPE(1LL << 40, 1LL << 40), NULL);
    HAS(report_of(tl_info_async(at("huge"), NULL, NULL)), "bytes", "1.2089258196146292e+24");
    EXPECT(TL_INVALID_ARGUMENT, outcome(tl_info_async(at("a"), text("{'sored': true}"), NULL)));
    EXPECT(TL_INVALID_ARGUMENT, outcome(tl_info_async(NULL, NULL, NULL)));
}

static const char group[] = "{'zarr_format': 3, 'node_type': 'group'}";

static void groups_have_totals(void)
{
    store("g/sub/x", NULL, "uint8", SHAPE(3), "abc");
    store("g/y", NULL, "uint8", SHAPE(2, 2), NULL);
    store("g/z", NULL, "uint8", SHAPE(1), NULL);
    put_file("g/zarr.json", group);
    put_file("g/sub/zarr.json", group);
    put_file("g/z/zarr.json", "{'zarr_format': 3, 'node_type': 'array'}");
    const tl_report *members =
        tl_report_get(report_of(tl_ls_async(at("g"), text("{'stored': true}"), NULL)), "members");
    assert_int_equal(tl_report_count(members), 5);
    HAS(tl_report_at(members, 1), "bytes", "3");
    HAS(tl_report_at(members, 2), "name", "sub/x");
    HAS(tl_report_at(members, 3), "stored_objects", "0");
    HAS(tl_report_at(members, 4), "kind", "unreadable");
    const tl_report *facts = report_of(tl_info_async(at("g"), NULL, NULL));
    HAS(facts, "bytes", "7");
    HAS(facts, "groups", "1");
    HAS(facts, "stored_objects", "1");
    members = tl_report_get(report_of(tl_ls_async(at("g"), text("{'depth': 1}"), NULL)), "members");
    assert_int_equal(tl_report_count(members), 4);
    HAS(tl_report_at(members, 0), "bytes", "null");
}

static tl_code collect(void *builder, const char *piece, tl_error *err)
{
    if (!builder) return tl_fail(err, TL_ABORTED, "Enough");
    tl_builder_put(builder, piece);
    return TL_OK;
}

static const char *printed(const char *name, const char *options)
{
    tl_builder all = {0};
    OK(outcome(tl_cat_async(at(name), text("%s", options), collect, &all, NULL)));
    return tl_builder_keep(&all, &test_arena);
}

static void values_are_laid_out(void)
{
    store("a", "'driver': 'zarr3', 'metadata': {'dimension_names': ['time', null, 'x']}", "int8",
          SHAPE(2, 2, 2), (int8_t[]){0, 1, 2, 3, 4, 5, 6, -128});
    assert_string_equal(printed("a", "{'separator': ','}"),
                        "# [0, :, :]\n0,1\n2,3\n\n# [1, :, :]\n4,5\n6,-128\n");
    assert_string_equal(printed("a", "{'json': true, 'limit': 5}"), "[[[0,1],\n[2,3]],\n[[4]]]\n");
    assert_string_equal(printed("a", "{'json': true, 'limit': 0}"), "[]\n");
    assert_string_equal(printed("a", "{'select': 'x=0,time=-1'}"), "4\n6\n");
    assert_string_equal(printed("a", "{'select': '1,0,1', 'json': true}"), "5\n");
    EXPECT(TL_INVALID_ARGUMENT,
           outcome(tl_cat_async(at("a"), text("{'select': 'tme=0'}"), collect, NULL, NULL)));
    expect_message("Did you mean \"time\"");
    EXPECT(TL_INVALID_ARGUMENT,
           outcome(tl_cat_async(at("a"), text("{'select': '0,0,0,0'}"), collect, NULL, NULL)));
    EXPECT(TL_ABORTED, outcome(tl_cat_async(at("a"), NULL, collect, NULL, NULL)));
    EXPECT(TL_INVALID_ARGUMENT, outcome(tl_cat_async(at("a"), NULL, NULL, NULL, NULL)));
}

/* Blocks grow, so they end in the middle of a row, of a plane and of the array. */
static void values_keep_their_order_across_blocks(void)
{
    enum { COUNT = 3 * 3 * 40001 };
    int64_t *values = zeroed(8 * COUNT);
    for (int64_t i = 0; i < COUNT; i++) values[i] = i;
    store("a", NULL, "int64", SHAPE(3, 3, 40001), values);
    char *next = (char *)printed("a", "{'json': true}");
    for (int64_t i = 0; i < COUNT; i++)
        assert_int_equal(strtoll(next + strspn(next, "[],\n"), &next, 10), i);
    assert_string_equal(next, "]]]\n");
}

static void each_type_has_a_spelling(void)
{
    const struct {
        const char *type;
        const void *two;
        const char *plain, *json;
    } cases[] = {
        {"bool", "\1\0", "true\nfalse\n", "[true,false]\n"},
        {"int4", "\x0f\x07", "-1\n7\n", "[-1,7]\n"},
        {"float32", (float[]){0.1F, NAN}, "0.1\nnan\n", "[0.1,'NaN']\n"},
        {"float64", (double[]){INFINITY, -INFINITY}, "inf\n-inf\n", "['Infinity','-Infinity']\n"},
        {"complex64", (float[]){1, -2, 0, 16777215}, "1.0-2.0j\n0.0+16777215.0j\n",
         "[[1.0,-2.0],[0.0,16777215.0]]\n"},
        {"datetime64[ms]", (int64_t[]){-1, INT64_MIN}, "1969-12-31T23:59:59.999\nNaT\n",
         "['1969-12-31T23:59:59.999','NaT']\n"},
        {"datetime64[M]", (int64_t[]){-1, 14}, "1969-12\n1971-03\n", "['1969-12','1971-03']\n"},
        {"datetime64[D]", (int64_t[]){INT64_MAX, 1LL << 45},
         "9223372036854775807\n35184372088832\n", "[9223372036854775807,35184372088832]\n"},
        {"S2", "a\0\xff\xff", "'a'\n{'base64':'//8='}\n", "['a',{'base64':'//8='}]\n"},
        {"[['n','int8',[2]]]", "\1\2\3\4", "{'n':[1,2]}\n{'n':[3,4]}\n",
         "[{'n':[1,2]},{'n':[3,4]}]\n"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const char *name = text("%zu", i);
        store(name, *cases[i].type == '[' ? "'driver': 'zarr'" : NULL, cases[i].type, SHAPE(2),
              cases[i].two);
        assert_string_equal(printed(name, ""), text("%s", cases[i].plain));
        assert_string_equal(printed(name, "{'json': true}"), text("%s", cases[i].json));
    }
}

static tl_future *show(const char *name, const char *options)
{
    return tl_show_async(at(name), at("out.png"), text("%s", options), NULL);
}

#ifdef TL_WITH_IMAGES

static void expect_pixels(const char *expected)
{
    assert_string_equal(printed("out.png", "{'json': true}"), expected);
}

static void planes_become_pixels(void)
{
    store("gray", NULL, "float32", SHAPE(1, 4), (float[]){-1, 1, NAN, 0});
    HAS(report_of(show("gray", "")), "mode", "gray");
    expect_pixels("[[[0,255],\n[255,255],\n[0,0],\n[128,255]]]\n");
    HAS(report_of(show("gray", "{'range': [0, -1], 'size': 2}")), "step", "2");
    expect_pixels("[[[255,255],\n[0,0]]]\n");
    store("flat", NULL, "complex64", SHAPE(1), (float[]){3, 4});
    OK(outcome(show("flat", "")));
    expect_pixels("[[[255]]]\n");
    store("rgba", "'driver': 'zarr3', 'metadata': {'dimension_names': ['c', 'x', 'y']}", "uint8",
          SHAPE(4, 2, 1), "\1\2\3\4\5\6\7\10");
    HAS(report_of(show("rgba", "")), "mode", "rgb");
    expect_pixels("[[[1,3,5,7],\n[2,4,6,8]]]\n");
    store("signed", NULL, "int16", SHAPE(3, 2, 2), (int16_t[12]){[4] = -4, 4, 4, 0});
    OK(outcome(show("signed", "{'range': '-4:4'}")));
    expect_pixels("[[[0],\n[255]],\n[[255],\n[128]]]\n");
    HAS(report_of(show("signed", "")), "mode", "gray");
    store("ids", NULL, "int16", SHAPE(2, 3), (int16_t[]){7, 7, 0, 7, 7, 0});
    HAS(report_of(show("ids", "")), "mode", "labels");
    assert_string_equal(printed("out.png", "{'select': '0,2'}"), "0\n0\n0\n");
    assert_string_not_equal(printed("out.png", "{'select': '0,0'}"), "0\n0\n0\n");
}

static void a_sparse_plane_shows_its_few_chunks(void)
{
    store("a",
          "'driver': 'zarr3', 'metadata': {'fill_value': 7, 'chunk_grid': {'name': 'regular', "
          "'configuration': {'chunk_shape': [1, 1]}}}",
          "uint8", SHAPE(40, 40), NULL);
    tl_kvstore *folder;
    OK(tl_kvstore_open(at("a/"), NULL, &folder, ERR));
    OK(outcome(tl_kvstore_write_async(folder, "c/4/6", "\t", 1, NULL)));
    tl_kvstore_release(folder);
    OK(outcome(show("a", "{'range': '0:255', 'size': 20}")));
    assert_string_equal(printed("out.png", "{'select': '2,2:5,0'}"), "7\n9\n7\n");
}

static void images_give_the_level_that_fits(void)
{
    store("g/0", NULL, "uint8", SHAPE(8, 8), NULL);
    store("g/1", NULL, "uint8", SHAPE(4, 4), NULL);
    put_file("g/zarr.json", group);
    EXPECT(TL_FAILED_PRECONDITION, outcome(show("g", "")));
    put_file("g/zarr.json", "{'zarr_format': 3, 'node_type': 'group', 'attributes': {'ome': {"
                            "'image-label': {}, 'multiscales': [{'datasets': [{'path': '0'}, "
                            "{'path': '1'}, {}]}]}}}");
    HAS(report_of(show("g", "")), "array", "0");
    const tl_report *report = report_of(show("g", "{'size': 2}"));
    HAS(report, "array", "1");
    HAS(report, "mode", "labels");
}

static void bad_pictures_are_refused(void)
{
    store("a", NULL, "uint8", SHAPE(2, 2), NULL);
    store("empty", NULL, "uint8", SHAPE(0, 2), NULL);
    store("text", NULL, "S2", SHAPE(2), NULL);
    const char *const mistakes[][3] = {{"a", "{'range': '1'}", "range"},
                                       {"a", "{'range': [1, 1]}", "range"},
                                       {"a", "{'mode': 'rgb'}", "3 or 4"},
                                       {"empty", "", "nothing to show"},
                                       {"text", "", "Only numbers"}};
    for (size_t i = 0; i < TL_COUNT(mistakes); i++) {
        EXPECT(TL_INVALID_ARGUMENT, outcome(show(mistakes[i][0], mistakes[i][1])));
        expect_message(mistakes[i][2]);
    }
    assert_int_equal(count_files(".png"), 0);
    OK(outcome(show("a", "")));
    EXPECT(TL_INVALID_ARGUMENT, outcome(show("out.png", "")));
    EXPECT(TL_INVALID_ARGUMENT, outcome(tl_show_async(at("a"), at("folder/"), NULL, NULL)));
    EXPECT(TL_ALREADY_EXISTS, outcome(tl_show_async(at("a"), at("empty/zarr.json"), NULL, NULL)));
}

#else

static void pictures_need_image_support(void)
{
    EXPECT(TL_UNIMPLEMENTED, outcome(show("a", "")));
    expect_message("TENSORLITH_IMAGES");
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reports_can_be_walked),
        TEST(sizes_count_what_is_stored),
        TEST(groups_have_totals),
        TEST(values_are_laid_out),
        TEST(values_keep_their_order_across_blocks),
        TEST(each_type_has_a_spelling),
#ifdef TL_WITH_IMAGES
        TEST(planes_become_pixels),
        TEST(a_sparse_plane_shows_its_few_chunks),
        TEST(images_give_the_level_that_fits),
        TEST(bad_pictures_are_refused),
#else
        TEST(pictures_need_image_support),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
