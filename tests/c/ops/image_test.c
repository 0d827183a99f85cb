/* Fails each allocation in turn while an image with labels is cropped and converted. */
#include "support.h"

#include <stdio.h>

#include "array/image/reduce.h"
#include "faults.h"
#include "kv/kv.h"
#include "runtime/future.h"

static const char *at(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static void put(const char *name, const char *content)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(text("file://%s/", test_folder), NULL, &store, ERR));
    const char *value = text("%s", content);
    OK(tl_kv_put(store, name, value, strlen(value), NULL, &(tl_generation){0}, ERR));
    tl_kvstore_release(store);
}

static void expect_in(const char *name, const char *part)
{
    char *content = zeroed(8192);
    FILE *file = fopen(at(name), "r");
    assert_non_null(file);
    assert_true(fread(content, 1, 8191, file));
    fclose(file);
    if (!strstr(content, text("%s", part))) fail_msg("%s lacks %s", content, part);
}

static const char *array_of(const char *shape)
{
    return text("{'zarr_format':2,'shape':%s,'chunks':%s,'dtype':'<u2','order':'C',"
                "'fill_value':3,'compressor':null,'filters':null}",
                shape, shape);
}

static void make_image(void)
{
    put("a/.zgroup", "{'zarr_format':2}");
    put("a/.zattrs",
        "{'omero':{'channels':[{'label':'r'},{'label':'g'}]},'multiscales':[{'version':'0.4',"
        "'axes':[{'name':'c','type':'channel'},{'name':'y','unit':'nanometer'},"
        "{'name':'x','unit':'nanometer'}],'datasets':["
        "{'path':'0','coordinateTransformations':[{'type':'scale','scale':[1,2,2]},"
        "{'type':'translation','translation':[0,100,0]}]},"
        "{'path':'1','coordinateTransformations':[{'type':'scale','scale':[1,4,4]},"
        "{'type':'translation','translation':[0,101,1]}]}]}]}");
    put("a/0/.zarray", array_of("[2,8,8]"));
    put("a/1/.zarray", array_of("[2,4,4]"));
    put("l/.zarray", array_of("[8,8]"));
    OK(tl_future_consume(tl_pyramid_async(at("l"), at("a/labels/cells"), NULL, NULL), ERR));
    expect_in("a/labels/.zattrs", "'labels':['cells']");
}

static void sweep(tl_future *(*job)(const char *, const char *, const char *, tl_context *),
                  const char *target, const char *key, const char *expected)
{
    const int64_t longest_step = getenv("TENSORLITH_THOROUGH") ? 1 : 300;
    const char *from = at("a"), *to = at(target), *options = text("{'select':'c=1,y=4:'}");
    make_image();
    bool came = true;
    for (int64_t moment = 0; came; moment += random_in(1, longest_step)) {
        remove_files(target);
        fault_arm((fault){.sites = AT_ALLOCATION, .after = moment});
        const tl_code outcome = tl_future_consume(job(from, to, options, NULL), ERR);
        came = fault_disarm();
        EXPECT(came && outcome ? TL_RESOURCE_EXHAUSTED : TL_OK, outcome);
        if (!outcome) expect_in(text("%s/%s", target, key), expected);
    }
}

static void a_pyramid_crops_the_labels(void)
{
    sweep(tl_pyramid_async, "b", "labels/cells/zarr.json", "'translation':[108.0,0.0]");
    expect_in("b/zarr.json", "'channels':[{'label':'g',");
    EXPECT(TL_ALREADY_EXISTS,
           tl_future_consume(tl_pyramid_async(at("l"), at("b"), text("{'overwrite':true}"), NULL),
                             ERR));
}

static void a_copy_crops_each_level(void)
{
    sweep(tl_copy_async, "b", "labels/cells/.zattrs", "'translation':[109.0,1.0]");
}

static void a_pyramid_goes_into_an_archive(void)
{
    tl_array *level;
    make_image();
    OK(tl_future_consume(tl_pyramid_async(at("a"), at("b.ozx"), NULL, NULL), ERR));
    OK(tl_array_open(at("b.ozx|zip:labels/cells/0"), NULL, &level, ERR));
    assert_int_equal(tl_array_shape(level)[1], 8);
    tl_array_release(level);
    EXPECT(TL_ALREADY_EXISTS,
           tl_future_consume(
               tl_pyramid_async(at("l"), at("b.ozx"), text("{'overwrite':true}"), NULL), ERR));
    expect_message("would be deleted");
}

static void labels_lie_over_the_level_that_they_fit(void)
{
    make_image();
    put("half/.zarray", array_of("[4,4]"));
    OK(tl_future_consume(tl_pyramid_async(at("half"), at("a/labels/half"), NULL, NULL), ERR));
    expect_in("a/labels/half/.zattrs", "'translation':[101.0,1.0]");
    OK(tl_future_consume(tl_pyramid_async(at("a"), at("b"), text("{'voxel_size':'6nm'}"), NULL),
                         ERR));
    expect_in("b/labels/half/zarr.json", "'scale':[12.0,12.0]");
    put("odd/.zarray", array_of("[4,8]"));
    EXPECT(TL_INVALID_ARGUMENT,
           tl_future_consume(tl_pyramid_async(at("odd"), at("a/labels/odd"), NULL, NULL), ERR));
}

static void a_copy_becomes_n5(void)
{
    sweep(tl_copy_async, "b.n5", "s1/attributes.json", "'translate':[109.0,1.0]");
}

static void missing_values_are_left_out(void)
{
    tl_arena arena = {0};
    tl_cf_packing packing;
    const tl_dtype *type = tl_dtype_find("int16");
    int16_t in[] = {0, 0, 8, 0, -1, 1, 5, 0, 0, 0, 4, 1, -1, 0}, out[4];
    const tl_buffer to = tl_buffer_dense(out, type, 2, (int64_t[]){1, 4}, TL_ORDER_C),
                    from = tl_buffer_dense(in, type, 2, (int64_t[]){2, 7}, TL_ORDER_C);
    OK(tl_cf_packing_read(&arena, type, tl_json_literal(&arena, text("{'_FillValue':0}")), NULL,
                          &packing, ERR));
    OK(tl_reduce_present(TL_REDUCE_MEAN, &to, &from, (int64_t[]){2, 2}, (int64_t[]){0, 0}, &packing,
                         ERR));
    /* The third mean would be the marker. */
    assert_memory_equal(out, ((int16_t[]){0, 6, -1, 5}), sizeof out);
    tl_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_pyramid_crops_the_labels),  TEST(a_copy_crops_each_level),
        TEST(a_copy_becomes_n5),           TEST(a_pyramid_goes_into_an_archive),
        TEST(missing_values_are_left_out), TEST(labels_lie_over_the_level_that_they_fit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
