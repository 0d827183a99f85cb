/* Fails each allocation in turn while NCZarr's records, OME's axes and markers follow the data. */
#include "support.h"

#include <stdio.h>
#include <sys/stat.h>

#include "faults.h"
#include "runtime/future.h"

static void put(const char *name, const char *content)
{
    FILE *file = fopen(text("%s/%s", test_folder, name), "w");
    assert_non_null(file);
    fputs(text("%s", content), file);
    fclose(file);
}

static void expect_in(const char *name, const char *part)
{
    char *content = zeroed(4096);
    FILE *file = fopen(text("%s/%s", test_folder, name), "r");
    assert_non_null(file);
    assert_true(fread(content, 1, 4095, file));
    fclose(file);
    if (!strstr(content, text("%s", part))) fail_msg("%s lacks %s", content, part);
}

/* One group that is both an NCZarr dataset and an OME-Zarr image. */
static void make_source(void)
{
    remove_files("a");
    remove_files("b");
    mkdir(text("%s/a", test_folder), 0700);
    mkdir(text("%s/a/v", test_folder), 0700);
    put("a/.zgroup", "{'zarr_format':2}");
    put("a/.zattrs",
        "{'_nczarr_superblock':{},'_nczarr_group':{'dimensions':{'c':2,'y':{'size':3},'x':3},"
        "'arrays':['v'],'groups':[]},'omero':{'channels':[{'label':'r'},{'label':'g'}]},"
        "'multiscales':[{'version':'0.4','axes':[{'name':'c','type':'channel'},{'name':'y'},"
        "{'name':'x'}],'datasets':[{'path':'v','coordinateTransformations':[{'type':'scale',"
        "'scale':[1,2,2]}]}]}]}");
    put("a/v/.zarray",
        "{'zarr_format':2,'shape':[2,3,3],'chunks':[2,3,3],'dtype':'<f4','order':'C',"
        "'fill_value':1e20,'dimension_separator':'/',"
        "'compressor':{'id':'zlib','level':'4'}}");
    put("a/v/.zattrs", "{'_nczarr_array':{'dimension_references':['/c','/y','/x']},"
                       "'missing_value':[-1],'valid_min':-5,"
                       "'_nczarr_attr':{'types':{'missing_value':'<f4'}}}");
}

static struct {
    const char *group, *array, *target, *options;
} place;

static tl_code copy(void)
{
    return tl_future_consume(tl_copy_async(place.group, place.target, place.options, NULL), ERR);
}

static void check_copy(void)
{
    const bool is_zarr2 = strstr(place.options, "zarr2");
    const char *group = is_zarr2 ? "b/.zattrs" : "b/zarr.json";
    expect_in(group, "'channels':[{'label':'g'}]");
    expect_in(group, "'translation':[2.0,0.0]");
    expect_in(is_zarr2 ? "b/v/.zattrs" : "b/v/zarr.json", "'missing_value':[255],'valid_min':0");
    if (is_zarr2) expect_in(group, "'dimensions':{'y':{'size':2},'x':3}");
}

static tl_code resize(void)
{
    tl_array *array;
    TL_TRY(tl_array_open(place.array, NULL, &array, ERR));
    const tl_code rc = tl_future_consume(
        tl_array_resize_async(array, NULL, (int64_t[]){3, TL_NONE, TL_NONE}, 0), ERR);
    tl_array_release(array);
    return rc;
}

static void check_resize(void)
{
    expect_in("a/.zattrs", "'dimensions':{'c':3,");
    expect_in("a/.zattrs", "{'label':'g'},{'color':'FFFFFF'}]");
}

/* TENSORLITH_THOROUGH=1 takes every moment, and otherwise there is a seeded share of them. */
static void sweep(tl_code (*run)(void), void (*check)(void))
{
    const int64_t longest_step = getenv("TENSORLITH_THOROUGH") ? 1 : 40;
    place.group = text("%s/a", test_folder);
    place.array = text("%s/a/v", test_folder);
    place.target = text("%s/b", test_folder);
    bool came = true;
    for (int64_t moment = 0; came; moment += random_in(1, longest_step)) {
        make_source();
        fault_arm((fault){.sites = AT_ALLOCATION, .after = moment});
        const tl_code outcome = run();
        came = fault_disarm();
        EXPECT(came && outcome ? TL_RESOURCE_EXHAUSTED : TL_OK, outcome);
        if (!outcome) check();
    }
}

static void copying(void)
{
    place.options =
        text("{'select':'c=1,y=1:','dtype':'uint8','lossy':true,'format':'%s'}", test_variant);
    sweep(copy, check_copy);
}

static void resizing(void)
{
    sweep(resize, check_resize);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST_WITH(copying, "zarr2"), TEST_WITH(copying, "zarr3"),
                                       TEST(resizing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
