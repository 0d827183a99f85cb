/* Copies between formats, and breaks each change to the store in turn. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "array/driver.h"
#include "kernel/convert.h"
#include "ops/target/target.h"
#include "support.h"

/* These two stand in for the C library's, so that the copy stops as if it were killed. */
static _Atomic int64_t changes, first_failure = INT64_MAX;

static bool refused(const char *path)
{
    const bool failing = !tl_ends_with(path, ".__lock") && changes++ >= first_failure;
    if (failing) errno = EIO;
    return failing;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to)
{
    return refused(to) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    return refused(path) ? -1 : unlinkat(AT_FDCWD, path, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static tl_context *unsynced;
static const tl_json *report;

static const char *at(const char *name)
{
    return *name == '{' ? name : text("%s/%s", test_folder, name);
}

static tl_code copy(const char *source, const char *target, const char *options)
{
    tl_future *future = tl_copy_async(at(source), at(target), text("{%s}", options), unsynced);
    const tl_code rc = tl_future_result(future, ERR);
    const char *value = tl_future_value(future);
    if (value) OK(tl_json_parse(&test_arena, value, strlen(value), &report, ERR));
    tl_future_release(future);
    return rc;
}

static int64_t reported(const char *key)
{
    int64_t number;
    assert_true(tl_json_to_int(tl_json_get(report, key), &number));
    return number;
}

static void put(const char *key, const char *value)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(at(""), unsynced, &store, ERR));
    OK(tl_kv_put(store, key, text("%s", value), strlen(value), NULL, &(tl_generation){0}, ERR));
    tl_kvstore_release(store);
}

static tl_array *open_with(const char *name, tl_open_options options)
{
    tl_array *array;
    options.context = unsynced;
    OK(tl_array_keep(&test_arena, tl_array_open(at(name), &options, &array, ERR), &array, ERR));
    return array;
}

/* Small numbers, in every `step`th slice. The rest is absent. */
static void make(const char *name, const char *schema, int rank, const int64_t *shape, int step)
{
    const tl_dtype *dtype = tl_dtype_find("int32");
    const tl_array *array = open_with(name, (tl_open_options){TL_CREATE, NULL, dtype, shape, rank,
                                                              .schema = text("{%s}", schema)});
    const int64_t count = tl_product(rank, shape, 1);
    int32_t *values = zeroed(4 * count);
    for (int64_t i = 0; i < count; i++)
        values[i] = i / (count / shape[0]) % step ? 0 : (int32_t)random_in(1, 100);
    const tl_buffer all = tl_buffer_dense(values, dtype, rank, shape, TL_ORDER_C);
    OK(tl_array_write(array, &all, ERR));
}

static tl_buffer values_of(const char *name)
{
    tl_array *array;
    const tl_dtype *dtype = tl_dtype_find("float32");
    OK(tl_array_keep(&test_arena,
                     tl_array_cast(open_with(name, (tl_open_options){TL_READ}), dtype, &array, ERR),
                     &array, ERR));
    const int rank = tl_array_rank(array);
    const bool is_volume = tl_streq(array->transform->dims[rank - 1].label, "channel");
    const tl_buffer all = tl_buffer_dense(zeroed(tl_product(rank, array->shape, 4)), dtype, rank,
                                          array->shape, is_volume ? TL_ORDER_F : TL_ORDER_C);
    OK(tl_array_read(array, &all, ERR));
    return all;
}

static void expect_same(const char *a, const char *b)
{
    const tl_buffer x = values_of(a), y = values_of(b);
    assert_int_equal(tl_product(x.rank, x.shape, 1), tl_product(y.rank, y.shape, 1));
    assert_int_equal(memcmp(x.data, y.data, (size_t)tl_product(x.rank, x.shape, 4)), 0);
}

#define SLICES(extents) "'chunk_layout':{'chunk':{'shape':[1," extents "]}}"
#define ZYX "'domain':{'labels':['z','y','x']},'dimension_units':['1um','4nm','4nm'],"

static void a_chain_of_formats_keeps_the_values(void)
{
    static const char *const steps[][2] = {
        {"b.n5", "'codec':'gzip:1','chunks':[4,4,4]"},
        {"c.zarr", "'chunks':'z=2','shards':'8'"},
        {"d", ""},
        {"e", "'format':'zarr2','dtype':'uint8','codec':'blosc:lz4:1','shards':'none'"},
        {"f", "'format':'zarr3','codec':'keep'"},
        {"g.zip", "'dtype':'float32','codec':{'codecs':['gzip']}"},
        {"h.precomputed", "'dtype':'uint32','codec':'compressed_segmentation','shards':'-1'"},
        {"i", ""},
    };
    make("a", ZYX SLICES("9,10"), 3, (int64_t[]){20, 9, 10}, 3);
    for (size_t i = 0; i < TL_COUNT(steps); i++) {
        OK(copy(i ? steps[i - 1][0] : "a", steps[i][0], steps[i][1]));
        expect_same("a", steps[i][0]);
        assert_int_equal(reported("bytes_moved") > 0, i == 2 || i == 4 || i == 7);
    }
    for (const char *const *name = TL_NAMES("j.npy", "k.zip"); *name; name++) {
        OK(copy("a", *name, "'select':'z=::-1'"));
        EXPECT(TL_ALREADY_EXISTS, copy("a", *name, ""));
        OK(copy("a", *name, "'overwrite':true,'dtype':'int8'"));
        expect_same("a", *name);
    }
    OK(copy(text("{'driver':'cast','dtype':'int64','base':'%s'}", at("a")), "l",
            "'memory':'1.5GiB'"));
    expect_same("a", "l");
    OK(copy("a", "m", "'select':'-3,::2'"));
    OK(copy("a", "n", "'select':'z=17,y=0:9:2'"));
    expect_same("m", "n");
}

static void make_image(void)
{
    put("a/.zgroup", "{'zarr_format':2}");
    put("a/.zattrs",
        "{'multiscales':[{'version':'0.4','axes':[{'name':'y','unit':'nanometer'},{'name':'x'}],"
        "'datasets':[{'path':'0'},{'path':'1','coordinateTransformations':[{'scale':[2,2]}]}]}]}");
    put("a/.zmetadata", "{'zarr_consolidated_format':1,'metadata':{}}");
    put("a/notes.txt", "mine");
    make("a/0|zarr2", SLICES("6"), 2, (int64_t[]){4, 6}, 2);
    make("a/1|zarr2", SLICES("3") ",'fill_value':0", 2, (int64_t[]){2, 3}, 1);
}

static void groups_become_volumes_and_tensors(void)
{
    make_image();
    OK(copy("a", "b", "'format':'zarr3'"));
    assert_int_equal(tl_json_count(tl_json_get(report, "warnings")), 1);
    OK(copy("b", "c", "'format':'zarr2'"));
    OK(copy("c", "d.precomputed", ""));
    expect_same("a/0", "d.precomputed");
    OK(copy("d.precomputed", "e.n5", ""));
    assert_int_equal(tl_json_count(tl_json_get(report, "arrays")), 2);
    OK(copy("c", "f.safetensors", ""));
    OK(copy("f.safetensors", "g", ""));
    expect_same("a/1", "g/1");
    EXPECT(TL_INVALID_ARGUMENT, copy("g", "h.precomputed", ""));
    EXPECT(TL_INVALID_ARGUMENT, copy("g", "h.npy", ""));
    EXPECT(TL_INVALID_ARGUMENT, copy("a", "h", "'select':'x=1'"));
}

static void variables_keep_their_marks(void)
{
    put("a/.zgroup", "{'zarr_format':2}");
    make("a/x|zarr2", "'fill_value':-1", 1, (int64_t[]){4}, 1);
    make("a/v|zarr2", "'fill_value':-1", 1, (int64_t[]){4}, 1);
    put("a/x/.zattrs", "{'_ARRAY_DIMENSIONS':['x']}");
    put("a/v/.zattrs", "{'_ARRAY_DIMENSIONS':['x']}");
    OK(copy("a", "b", "'format':'zarr3','dtype':'float32'"));
    OK(copy("b", "c", "'format':'zarr2','select':'x=1'"));
    const tl_json *metadata =
        tl_json_get(tl_json_get(tl_json_at(tl_json_get(report, "arrays"), 0), "spec"), "metadata");
    assert_string_equal(tl_json_get_str(metadata, "dtype"), "<f4");
    assert_true(tl_json_equal(tl_json_get(metadata, "fill_value"), tl_json_int(&test_arena, -1)));
}

/* After a failure at any change, there is the old array, none, or the new one; and the same call
 * again finishes. */
static void every_interruption_can_be_resumed(void)
{
    const bool grouped = tl_streq(test_variant, "group");
    const char *options = grouped
                              ? "'overwrite':true,'format':'zarr3'"
                              : "'overwrite':true,'chunks':'-1,1024','memory':'1M','codec':'none'";
    const char *from = grouped ? "a/0" : "a", *to = grouped ? "b/0" : "b";
    if (grouped)
        make_image();
    else
        make("a", SLICES("16384") ",'codec':{'driver':'zarr3','codecs':['crc32c']}", 2,
             (int64_t[]){16, 16384}, tl_streq(test_variant, "sparse") ? 5 : 1);
    make("old", SLICES("2"), 2, (int64_t[]){2, 2}, 1);
    OK(copy("a", "b", options));
    const int files = count_files("");
    int64_t resumed = 0;
    for (int64_t n = 0, failed = true; failed; n += grouped ? 1 : random_in(1, 9)) {
        tl_array *array;
        remove_files("b");
        OK(copy("old", "b", ""));
        changes = 0;
        first_failure = n;
        failed = copy("a", "b", options) != TL_OK;
        first_failure = INT64_MAX;
        assert_true(failed || n > 10);
        if (!tl_array_open(at("b"), NULL, &array, ERR))
            expect_same(array->shape[0] == 2 ? "old" : "a", "b");
        tl_array_release(array);
        OK(copy("a", "b", options));
        resumed += reported("bytes_resumed");
        expect_same(from, to);
        assert_int_equal(count_files(""), files);
    }
    assert_true(resumed > 0);
}

static void steps_and_changes(void)
{
    make("a", SLICES("4"), 2, (int64_t[]){40, 4}, 4);
    EXPECT(TL_FAILED_PRECONDITION, copy("a", "b", "'step':'finish'"));
    OK(copy("a", "b", "'step':'begin'"));
    const tl_json *parts = tl_json_get(report, "parts");
    assert_int_equal(tl_json_count(parts), 10);
    const char *part = text("'step':'part','part':%s", tl_json_show(tl_json_at(parts, 3)).text);
    OK(copy("a", "b", part));
    EXPECT(TL_INVALID_ARGUMENT, copy("a", "b", "'step':'part'"));
    EXPECT(TL_INVALID_ARGUMENT, copy("a", "b", "'step':'part','part':{'array':''}"));
    EXPECT(TL_FAILED_PRECONDITION, copy("a", "b", "'chunks':2"));
    OK(copy("a", "b", "'step':'finish','lossy':true"));
    assert_int_equal(reported("bytes_resumed"), 16);
    assert_int_equal(reported("bytes_absent"), 30 * 16);
    OK(copy("a", "b", part));
    expect_same("a", "b");

    OK(copy("a", "c", "'step':'begin'"));
    remove_files("a/c/4");
    EXPECT(TL_FAILED_PRECONDITION, copy("a", "c", ""));
    expect_message("other chunks");
    put("c/" TL_CLAIM_KEY, "{'version':1,'work':{'id':'../..'}}");
    EXPECT(TL_DATA_LOSS, copy("a", "c", ""));
    OK(copy("a", "c", "'overwrite':true"));
    expect_same("a", "c");
}

static void bad_arguments_write_nothing(void)
{
    make("a", ZYX SLICES("2,2"), 3, (int64_t[]){2, 2, 2}, 1);
    put("folder/mine", "");
    const int files = count_files("");
    for (const char *const *options = TL_NAMES(
             "'chunk':1", "'format':'zarr'", "'chunks':'1,x'", "'chunks':'q=1'", "'chunks':[1,1]",
             "'chunks':2,'shards':[3,3,3]", "'codec':'lz4:1'", "'codec':'jpeg'", "'codec':7",
             "'select':'::0'", "'select':'x=1,2'", "'memory':'much'", "'lossy':1", "'dtype':'int7'",
             "'format':'npy','chunks':1", "'format':'precomputed','codec':'zstd'");
         *options; options++)
        EXPECT(TL_INVALID_ARGUMENT, copy("a", "b", *options));
    EXPECT(TL_OUT_OF_RANGE, copy("a", "b", "'select':'x=2'"));
    EXPECT(TL_OUT_OF_RANGE, copy("a", "b.npy", "'dtype':'bool'"));
    for (const char *const *target = TL_NAMES("a", "a/c/b", "", "b/../a", "a/b.zip"); *target;
         target++)
        EXPECT(TL_INVALID_ARGUMENT, copy("a", *target, "'overwrite':true"));
    for (const char *const *target = TL_NAMES("folder", "folder/mine", "folder|npy"); *target;
         target++)
        EXPECT(TL_ALREADY_EXISTS, copy("a", *target, "'overwrite':true"));
    assert_int_equal(count_files(""), files);
}

/* Every type holds 1. What else it holds must come back the same. */
static void exact_conversions_can_be_undone(void)
{
    const double samples[] = {1,   -1,    0.5,      3,       127,    255,
                              257, 65504, 16777217, -0x1p63, 0x1p63, 1e300};
    const tl_dtype *wide = tl_dtype_find("float64"), *from, *to;
    for (size_t i = 0; (from = number_type_at(i)); i++)
        for (size_t j = 0; (to = number_type_at(j)); j++)
            for (size_t k = 0; k < TL_COUNT(samples); k++) {
                _Alignas(16) char a[TL_MAX_SCALAR], b[TL_MAX_SCALAR], direct[TL_MAX_SCALAR];
                double back = 0;
                if (!tl_conversion_exists(to, from) ||
                    (!tl_convert_exactly(from, a, wide, &samples[k]) && k))
                    continue;
                const bool fits = tl_convert_exactly(to, b, from, a);
                assert_int_equal(fits, !k || tl_convert_exactly(to, direct, wide, &samples[k]));
                if (fits) assert_true(tl_convert_exactly(wide, &back, to, b) && back == samples[k]);
            }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_chain_of_formats_keeps_the_values),
        TEST(groups_become_volumes_and_tensors),
        TEST(variables_keep_their_marks),
        TEST_WITH(every_interruption_can_be_resumed, "group"),
        TEST_WITH(every_interruption_can_be_resumed, "dense"),
        TEST_WITH(every_interruption_can_be_resumed, "sparse"),
        TEST(steps_and_changes),
        TEST(bad_arguments_write_nothing),
        TEST(exact_conversions_can_be_undone),
    };
    if (tl_context_create("{\"file_io_sync\":false}", NULL, &unsynced, NULL)) return 1;
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tl_context_release(unsynced);
    return failed;
}
