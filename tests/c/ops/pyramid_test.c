/* Building pyramids: their values, their metadata, and what they refuse. */
#include "reports.h"

#include <unistd.h>

#include "kv/kv.h"
#include "stores/file/file.h"

static const int64_t shape[] = {13, 37, 50};

static tl_future *start(const char *source, const char *target, const char *options)
{
    const char *unsynced = text("{'file_io_sync':false}");
    tl_context *context;
    OK(tl_context_create(unsynced, NULL, &context, ERR));
    tl_future *future =
        tl_pyramid_async(in_folder(source), in_folder(target), text("%s", options), context);
    tl_context_release(context);
    return future;
}

static const tl_json *build(const char *source, const char *target, const char *options)
{
    return report_of(start(source, target, options));
}

static void expect_refusal(tl_code code, const char *target, const char *options, const char *part)
{
    EXPECT(code, tl_future_consume(start("a", target, options), ERR));
    expect_message(part);
}

/* `schema` has members to add to the shape and the chunks. */
static const tl_array *make_source(const char *driver, const char *labels, const char *schema)
{
    const tl_array *array =
        create_array("a", driver,
                     text("'dtype':'uint32','schema':{'domain':{'shape':[13,37,50],'labels':[%s]},"
                          "'chunk_layout':{'chunk':{'shape':[4,8,8]}}%s}",
                          labels, schema));
    uint32_t *values = zeroed(4 * tl_product(3, shape, 1));
    for (int64_t i = 0; i < tl_product(3, shape, 1); i++)
        values[i] = (uint32_t)random_in(0, 5) * 99;
    write_box(array, SHAPE(0, 0, 0), shape, values);
    return array;
}

static const char *level_spec(const char *target, const tl_json *report, size_t index)
{
    if (tl_streq(tl_json_get_str(report, "format"), "precomputed"))
        return text("{'driver':'neuroglancer_precomputed','kvstore':%s,'scale_index':%zu}",
                    on_disk(target), index);
    return text("'file://%s/%zu'", in_folder(target), index);
}

static void expect_equal(const char *a, const char *b)
{
    expect_json(report_of(tl_diff_async(a, b, NULL, NULL)), "{'equal':true}");
}

/* Each level is the downsampling of the one before. */
static void expect_levels(const char *target, const tl_json *report)
{
    const tl_json *levels = tl_json_get(report, "levels");
    assert_true(levels->length > 2);
    for (size_t i = 1; i < levels->length; i++) {
        int rank = -1;
        int64_t steps[TL_MAX_RANK], before[TL_MAX_RANK];
        OK(tl_json_need_ints(tl_json_get(tl_json_at(levels, i), "factors"), 1, TL_INF, &rank, steps,
                             ERR));
        OK(tl_json_need_ints(tl_json_get(tl_json_at(levels, i - 1), "factors"), 1, TL_INF, &rank,
                             before, ERR));
        for (int d = 0; d < rank; d++) steps[d] /= before[d];
        expect_equal(level_spec(target, report, i),
                     text("{'driver':'downsample','base':%s,'downsample_factors':%s,"
                          "'downsample_method':'%s'}",
                          level_spec(target, report, i - 1),
                          tl_json_show(tl_json_ints(&test_arena, rank, steps)).text,
                          tl_json_get_str(report, "method")));
    }
}

static const tl_json *stored_json(const char *name)
{
    tl_kvstore *store;
    const tl_json *value;
    OK(tl_kvstore_open(in_folder(name), NULL, &store, ERR));
    OK(tl_kv_get_json(&test_arena, store, "", &value, NULL, ERR));
    tl_kvstore_release(store);
    return value;
}

static void values(void)
{
    make_source("zarr3", "'z','y','x'", "");
    const tl_json *report = build("a", "p", test_variant);
    expect_equal(in_folder("a"), level_spec("p", report, 0));
    expect_levels("p", report);
    assert_int_equal(count_files("claim.json"), 0);
}

static void offsets_of_a_volume(void)
{
    const tl_array *array = create_array(
        "a", "neuroglancer_precomputed",
        "'dtype':'uint8','scale_metadata':{'size':[50,37,13],'voxel_offset':[-21,6,8],"
        "'chunk_size':[8,8,4],'resolution':[4,4,4]},'multiscale_metadata':{'num_channels':2}");
    write_box(array, SHAPE(-21, 6, 8, 0), SHAPE(17, 37, 13, 2), random_bytes(16354));
    const tl_json *report =
        build("a", "p.precomputed", text("{'method':'%s','levels':9}", test_variant));
    expect_levels("p.precomputed", report);
    expect_json(tl_json_at(tl_json_get(stored_json("p.precomputed/info"), "scales"), 1),
                text("{'key':'8_8_8','resolution':[8,8,8],'voxel_offset':[%d,3,4]}",
                     tl_streq(test_variant, "stride") ? -10 : -11));
    assert_non_null(strstr(tl_json_at(tl_json_get(report, "warnings"), 0)->text, "too small"));
    expect_json(build("a", "q", "{'levels':2}"),
                "{'axes':['c','z','y','x'],'levels':[{'translation':[0,32,24,-84]},"
                "{'shape':[2,7,19,25],'translation':[0,34,26,-82]}]}");
}

static void anisotropy_and_metadata(void)
{
    make_source("n5", "'x','y','z'", ",'dimension_units':['4nm','4nm','0.02um']");
    const tl_json *report = build("a", "brain.ome.zarr", "{'chunks':'4,8,16','levels':4}");
    expect_json(report, "{'axes':['z','y','x'],'warnings':[],'levels':[{'shape':[50,37,13]},"
                        "{'shape':[50,19,7]},{'factors':[1,4,4]},{'factors':[2,8,8]}]}");
    expect_json(stored_json("brain.ome.zarr/0/zarr.json"),
                "{'dimension_names':['z','y','x'],'chunk_grid':{'configuration':"
                "{'chunk_shape':[16,8,4]}}}");
    expect_json(
        tl_json_get(stored_json("brain.ome.zarr/zarr.json"), "attributes"),
        "{'ome':{'version':'0.5','multiscales':[{'name':'brain','type':'mean','axes':["
        "{'name':'z','type':'space','unit':'micrometer'},{'unit':'nanometer'},{'name':'x'}],"
        "'datasets':[{'path':'0'},{'path':'1'},{'path':'2'},{'coordinateTransformations':["
        "{'type':'scale','scale':[0.04,32,32]},{'translation':[0.01,14,14]}]}]}]}}");
    expect_json(
        build("brain.ome.zarr", "v.precomputed", "{'levels':2}"),
        "{'warnings':[],'levels':[{'path':'4_4_20'},{'path':'8_8_20','shape':[7,19,50,1]}]}");
    expect_equal(in_folder("a"), in_folder("v.precomputed"));
}

static void time_and_channels_stay(void)
{
    make_source("zarr3", "'','',''", "");
    const tl_json *report = build("a", "p", "{'axes':'x,time,Y','voxel_size':'1um,2s,1um'}");
    expect_json(report, "{'units':['second','micrometer','micrometer'],'levels':["
                        "{'shape':[37,50,13]},{'scale':[2,2,2]},{'shape':[37,13,4]},"
                        "{'shape':[37,7,2],'translation':[0,3.5,3.5]}]}");
    expect_levels("p", report);
    expect_json(
        build("a", "q", "{'axes':['c','y','x'],'voxel_size':3,'method':'stride','levels':2}"),
        "{'levels':[{'scale':[1,3,3]},{'shape':[13,19,25],'translation':[0,0,0]}]}");
    expect_json(build("a", "r", "{'levels':1,'format':null}"), "{'axes':['z','y','x']}");
    expect_refusal(TL_INVALID_ARGUMENT, "s.precomputed", "{'axes':'tyx'}", "no axis t");
}

static void labels(void)
{
    make_source("zarr3", "'z','y','x'", "");
    expect_json(build("a", "p", "{'labels':true,'format':'ome-0.4'}"), "{'method':'mode'}");
    expect_json(stored_json("p/.zattrs"),
                "{'multiscales':[{'version':'0.4'}],'image-label':{'version':'0.4'}}");
    expect_json(stored_json("p/1/.zarray"), "{'dimension_separator':'/'}");
    expect_levels("v.precomputed", build("p", "v.precomputed", "{'levels':3}"));
    expect_json(stored_json("v.precomputed/info"),
                "{'type':'segmentation','scales':[{'key':'1_1_1'},{'key':'2_2_2'},"
                "{'encoding':'compressed_segmentation'}]}");
    expect_json(build("v.precomputed", "q", ""), "{'method':'mode'}");
    expect_refusal(TL_INVALID_ARGUMENT, "r", "{'labels':true,'method':'mean'}", "no label");
}

static int64_t bytes_read(void)
{
    return tl_metric_total(tl_file_store.metrics, TL_BYTES_READ);
}

/* The target is in memory, so every byte read from a file is the source's. */
static void the_source_is_read_once(void)
{
    const int64_t large[] = {48, 120, 160}, bytes = tl_product(3, large, 4);
    model m = model_create(on_disk("a"), V3("6,40,32", BYTES "," CRC32C), large);
    model_write(&m, whole_region(&m));
    const int64_t before = bytes_read();
    report_of(tl_pyramid_async(in_folder("a"), "memory://", text("%s", test_variant), NULL));
    assert_in_range(bytes_read() - before, bytes, bytes + 4000);
}

static void slices_go_through_a_temporary_array(void)
{
    model m = model_create(on_disk("a"), V3("1,150,160", BYTES "," ZSTD), SHAPE(45, 150, 160));
    model_write(&m, box_region(SHAPE(0, 0, 0), SHAPE(9, 150, 160)));
    model_write(&m, box_region(SHAPE(41, 3, 5), SHAPE(3, 70, 9)));
    const char *view =
        text("{'driver':'zarr3','kvstore':%s,'transform':{'input_inclusive_min':[1,2,3],"
             "'input_exclusive_max':[44,150,159],'input_labels':['z','y','x']}}",
             on_disk("a"));
    const tl_json *report = report_of(
        tl_pyramid_async(view, in_folder(test_variant), text("{'memory':'1M','chunks':40}"), NULL));
    expect_equal(view, level_spec(test_variant, report, 0));
    expect_levels(test_variant, report);
    assert_int_equal(count_files("claim.json"), 0);
}

static void vacant_regions_cost_nothing(void)
{
    const tl_array *array = create_array(
        "a", "zarr3",
        "'dtype':'uint8','schema':{'domain':{'shape':[10000000,10000000]},'fill_value':9,"
        "'chunk_layout':{'chunk':{'shape':[64,64]}}}");
    write_box(array, SHAPE(9000000, 77), SHAPE(1, 1), "\x63");
    const tl_json *report = build("a", "p", "{'method':'max','memory':'2M'}");
    assert_int_equal(tl_json_count(tl_json_get(report, "levels")), 19);
    expect_json(report_of(tl_verify_async(in_folder("p"), NULL, NULL)), "{'ok':true,'chunks':19}");
    expect_json(
        report_of(tl_diff_async(in_folder("p/18"),
                                text("{'driver':'zarr3','kvstore':'memory://','dtype':'int8',"
                                     "'open':true,'assume_metadata':true,'schema':{'domain':"
                                     "{'shape':[39,39]},'fill_value':9}}"),
                                NULL, NULL)),
        "{'arrays':[{'first':[{'position':[34,0],'a':99}]}]}");
}

static void another_fill_value_is_written_out(void)
{
    create_array("a", "zarr3",
                 "'dtype':'uint8','schema':{'domain':{'shape':[600,600,20]},'fill_value':9,"
                 "'chunk_layout':{'chunk':{'shape':[100,100,20]}}}");
    expect_levels("v.precomputed", build("a", "v.precomputed", "{'axes':'xyz','memory':'1M'}"));
    expect_equal(in_folder("a"), in_folder("v.precomputed"));
}

static void destinations(void)
{
    make_source("zarr3", "'z','y','x'", "");
    build("a", "p", "");
    expect_refusal(TL_ALREADY_EXISTS, "p", "", "overwrite");
    build("a", "p", "{'overwrite':true,'levels':1,'format':'ome-0.4'}");
    assert_int_equal(count_files("zarr.json"), 1);
    assert_int_equal(count_files(".zarray"), 1);
    for (const char *const *target = TL_NAMES("a", "a/p", ".", "p/../a"); *target; target++)
        expect_refusal(TL_INVALID_ARGUMENT, *target, "{'overwrite':true}", "overlaps");
    const char *stack =
        text("{'driver':'stack','layers':[{'driver':'zarr3','kvstore':%s,'dtype':'uint32',"
             "'schema':{'domain':{'shape':[13,37,50]}}}]}",
             on_disk("a"));
    EXPECT(TL_INVALID_ARGUMENT,
           tl_future_consume(
               tl_pyramid_async(stack, in_folder("a"), text("{'overwrite':true}"), NULL), ERR));
    expect_message("overlaps");
    assert_int_equal(symlink("../a", in_folder("p/1")), 0);
    expect_refusal(TL_INVALID_ARGUMENT, "p", "{'overwrite':true}", "overlaps");
    expect_refusal(TL_INVALID_ARGUMENT, "p.npy", "", "ome-0.5, ome-0.4, n5 or precomputed");
}

static void an_interrupted_pyramid_is_none(void)
{
    make_source("zarr3", "'z','y','x'", "");
    set_file_size("a/c/3/4/6", 3);
    expect_refusal(TL_FAILED_PRECONDITION, test_variant, "{'memory':'1M','levels':1}", "c/3/4/6");
    assert_int_equal(count_files("claim.json"), 0);
    assert_int_equal(count_files("zarr.json") + count_files("info"), 1);
    EXPECT(TL_FAILED_PRECONDITION,
           tl_future_consume(tl_verify_async(in_folder(test_variant), NULL, NULL), ERR));
    remove_files("a/c");
    build("a", test_variant, "{'levels':1}");
    expect_json(report_of(tl_verify_async(in_folder(test_variant), NULL, NULL)), "{'chunks':0}");
}

static void bad_requests(void)
{
    make_source("zarr3", "'depth','y','x'", "");
    static const char *const cases[][2] = {
        {"", "\"depth\""},
        {"{'axes':'yx'}", "source has 3"},
        {"{'axes':'qyx'}", "t, c, z, y or x"},
        {"{'axes':'xyx'}", "both the axis x"},
        {"{'axes':'tcx'}", "at least two"},
        {"{'axes':true}", "a list"},
        {"{'axes':'zyx','voxel_size':'1nm,2nm'}", "2 sizes"},
        {"{'axes':'zyx','voxel_size':'1nm,2nm,3 s'}", "no unit for the axis x"},
        {"{'axes':'zyx','voxel_size':[1,0,1]}", "step of 0"},
        {"{'axes':'zyx','chunks':'1,2'}", "2 dimensions"},
        {"{'axes':'zyx','chunks':'q=2'}", "source lacks"},
        {"{'axes':'zyx','method':'cubic'}", "cubic"},
        {"{'levels':0}", "levels"},
        {"{'format':'ome'}", "ome-0.4"},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++)
        expect_refusal(TL_INVALID_ARGUMENT, "p", cases[i][0], cases[i][1]);
    static const char *const sources[][3] = {{"uint8", "5", "2 to 5"},
                                             {"uint8", "5,0", "no elements"},
                                             {"string", "5,5", "has numbers"},
                                             {"complex64", "5,5", "does not support"}};
    for (size_t i = 0; i < TL_COUNT(sources); i++) {
        remove_files("a");
        create_array(
            "a", "zarr3",
            text("'dtype':'%s','schema':{'domain':{'shape':[%s]}}", sources[i][0], sources[i][1]));
        expect_refusal(TL_INVALID_ARGUMENT, "p", "{'method':'max'}", sources[i][2]);
    }
    assert_int_equal(count_files(""), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(values, ""),
        TEST_WITH(values, "{'method':'median','format':'ome-0.4','chunks':'3,5,7'}"),
        TEST_WITH(values, "{'method':'stride','shards':'z=8,y=16,x=24','voxel_size':'3,1,1'}"),
        TEST_WITH(values, "{'method':'min','format':'precomputed','chunks':8,'shards':16,"
                          "'codec':'gzip','levels':5}"),
        TEST_WITH(offsets_of_a_volume, "mean"),
        TEST_WITH(offsets_of_a_volume, "stride"),
        TEST(anisotropy_and_metadata),
        TEST(time_and_channels_stay),
        TEST(labels),
        TEST_WITH(the_source_is_read_once, ""),
        TEST_WITH(the_source_is_read_once, "{'memory':'1M','chunks':16}"),
        TEST_WITH(the_source_is_read_once, "{'memory':'1M','shards':-1}"),
        TEST_WITH(the_source_is_read_once, "{'memory':'1M','chunks':'7,33,35'}"),
        TEST_WITH(the_source_is_read_once, "{'memory':'1M','chunks':16,'shards':64}"),
        TEST_WITH(slices_go_through_a_temporary_array, "p"),
        TEST_WITH(slices_go_through_a_temporary_array, "p.precomputed"),
        TEST(vacant_regions_cost_nothing),
        TEST(another_fill_value_is_written_out),
        TEST(destinations),
        TEST_WITH(an_interrupted_pyramid_is_none, "p"),
        TEST_WITH(an_interrupted_pyramid_is_none, "p.precomputed"),
        TEST(bad_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
