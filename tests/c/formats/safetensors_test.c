/* Safetensors models through the C API: as groups, as virtual Zarr, and damaged. */
#include "formats/safetensors/safetensors.h"

#include "array/driver.h"
#include "weights.h"

static void release_future(void *future)
{
    tl_future_release(future);
}

static tl_code outcome(tl_future *future)
{
    OK(tl_arena_adopt(&test_arena, future, release_future, ERR));
    return tl_future_result(future, ERR);
}

static void *value_of(tl_future *future)
{
    OK(outcome(future));
    return tl_future_value(future);
}

static tl_array *member(const tl_group *group, const char *name)
{
    return ((tl_member *)value_of(tl_group_find_async(group, name)))->array;
}

static void expect_values(const tl_array *array, const char *bytes)
{
    const tl_buffer *all = value_of(tl_array_read_new_async(array, TL_ORDER_C));
    assert_memory_equal(all->data, bytes, strlen(bytes));
}

static void expect_names(const tl_key_list *names, const char *expected)
{
    const char *joined = "";
    for (size_t i = 0; i < names->count; i++) joined = text("%s%s;", joined, names->keys[i]);
    assert_string_equal(joined, expected);
}

static void a_sharded_model_is_a_group(void)
{
    write_sharded_model();
    const tl_group *model = value_of(tl_group_open_async(test_folder, NULL));
    assert_string_equal(tl_group_driver(model), "safetensors");
    assert_int_equal(tl_group_flags(model), TL_READ);
    expect_names(value_of(tl_group_list_async(model)), "a/b;z\xc0\x80;");
    assert_string_equal(value_of(tl_group_attributes_async(model, "")),
                        text("{'format':'c','total_size':6}"));
    assert_string_equal(value_of(tl_group_attributes_async(model, "a/b")), "{}");
    expect_values(member(model, "a/b"), "\1\2\3\4");
    expect_values(member(model, "z\xc0\x80"), "\1\2\3\4");
    assert_null(member(model, "a"));
    expect_values(
        value_of(tl_array_open_async(text("%s|safetensors:z%%C0%%80", test_folder), NULL)),
        "\1\2\3\4");

    EXPECT(TL_FAILED_PRECONDITION, outcome(tl_array_open_async(test_folder, NULL)));
    expect_message("\"a/b\", \"z\\u0000\"");
    EXPECT(TL_NOT_FOUND,
           outcome(tl_array_open_async(text("%s|safetensors:a/c", test_folder), NULL)));
    expect_message("Did you mean \"a/b\"?");
    EXPECT(TL_INVALID_ARGUMENT,
           outcome(tl_group_open_async(test_folder, &(tl_open_options){TL_WRITE})));
}

static void parts_of_a_model_go_missing(void)
{
    write_sharded_model();
    const tl_group *model = value_of(tl_group_open_async(test_folder, NULL));
    remove_files("two.safetensors");
    EXPECT(TL_NOT_FOUND, outcome(tl_group_find_async(model, "z\xc0\x80")));
    write_file("two.safetensors", weights_bytes("{}", "", 0));
    EXPECT(TL_FAILED_PRECONDITION, outcome(tl_group_find_async(model, "z\xc0\x80")));
    expect_message("lacks the tensor");
    remove_files("x.safetensors.index.json");
    EXPECT(TL_FAILED_PRECONDITION, outcome(tl_group_find_async(model, "a/b")));
    expect_message("has changed");
    EXPECT(TL_FAILED_PRECONDITION, outcome(tl_group_open_async(test_folder, NULL)));
    expect_message("holds 2 models");
    EXPECT(TL_NOT_FOUND,
           outcome(tl_group_open_async(text("%s/no|safetensors", test_folder), NULL)));
}

static void a_replaced_file_is_followed_on_request(void)
{
    write_sharded_model();
    const tl_array *array = value_of(tl_array_open_async(
        text(
            "{'driver':'safetensors','kvstore':'%s','tensor':'a/b','recheck_cached_metadata':true}",
            test_folder),
        NULL));
    write_file(
        "one.safetensors",
        weights_bytes("{'a/b':{'dtype':'U8','shape':[2,2],'data_offsets':[0,4]}}", "5678", 4));
    expect_values(array, "5678");
    write_file("one.safetensors", weights_bytes("{}", "", 0));
    EXPECT(TL_NOT_FOUND, outcome(tl_array_read_new_async(array, TL_ORDER_C)));
}

static void impostors_are_named(void)
{
    static const char *const cases[][3] = {
        {"a.safetensors", "version https://git-lfs.github.com/spec/v1", "Git LFS"},
        {"a.safetensors.index.json", "version https://git-lfs.github.com/spec/v1", "Git LFS"},
        {"a.safetensors.index.json", "{'weight_map':{'w':'../a'}}", "no name inside"},
        {"a.safetensors.index.json", "{'weight_map':[]}", "no index"},
        {"a.safetensors", "any other text", "100 MB"},
        {"a.safetensors", "1", "incomplete download"},
        {"a.bin", "\x80\x02}q", "pickle"},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const char *path = write_text(cases[i][0], cases[i][1]);
        assert_true(outcome(tl_group_open_async(path, NULL)));
        expect_message(cases[i][2]);
        assert_true(outcome(tl_array_open_async(path, NULL)));
        expect_message(cases[i][2]);
    }
}

/* Whatever is accepted accounts for every byte of the file, and can be read. */
static void headers_are_damaged_at_random(void)
{
    const tl_bytes good = weights_bytes(
        "{'__metadata__':{'k':'v'},'a':{'dtype':'F6_E2M3','shape':[2,2],'data_offsets':[0,3]},"
        "'b':{'dtype':'I16','shape':[1,3],'data_offsets':[3,9]},"
        "'c':{'dtype':'F32','shape':[0],'data_offsets':[9,9]}}",
        "123456789", 9);
    static const char likely[] = "0123456789-.,[]{}\"abc";
    int accepted = 0;
    for (int round = 0; round < 1000; round++) {
        char *bytes = memcpy(zeroed(good.size), good.data, (size_t)good.size);
        bytes[random_in(0, good.size - 1)] = likely[random_in(0, sizeof likely - 1)];
        tl_group *model;
        const char *path = write_file("m.safetensors", (tl_bytes){bytes, good.size});
        const tl_code rc = tl_group_open(path, NULL, &model, ERR);
        if (rc) EXPECT(rc == TL_DATA_LOSS ? rc : TL_FAILED_PRECONDITION, rc);
        if (rc) continue;
        const tl_key_list *names = value_of(tl_group_list_async(model));
        int64_t bits = 0;
        for (size_t i = 0; i < names->count; i++) {
            const tl_buffer *all =
                value_of(tl_array_read_new_async(member(model, names->keys[i]), TL_ORDER_C));
            bits += tl_product(all->rank, all->shape, tl_tensor_type_of(all->dtype)->bits);
        }
        assert_int_equal(bits, 72);
        accepted++;
        tl_group_release(model);
    }
    assert_in_range(accepted, 1, 500);
}

static void a_model_shows_as_zarr(void)
{
    write_sharded_model();
    const tl_group *root =
        value_of(tl_group_open_async(text("%s|virtual_zarr:", test_folder), NULL));
    expect_names(value_of(tl_group_list_async(root)), "a%2Fb;z%00;");
    expect_names(value_of(tl_kvstore_list_async(tl_group_kvstore(root), NULL, NULL)),
                 "a%2Fb/c/0/0;a%2Fb/zarr.json;z%00/c/0;z%00/zarr.json;zarr.json;");
    expect_values(member(root, "a%2Fb"), "\1\2\3\4");
    expect_values(member(root, "z%00"), "\x21\x43");
    assert_null(member(root, "a%2fb"));
    EXPECT(TL_UNIMPLEMENTED, outcome(tl_group_create_group_async(root, "new")));
}

static void references_name_the_ranges(void)
{
    const char *header = "{'w w':{'dtype':'U8','shape':[3,3000000],'data_offsets':[0,9000000]}}";
    const int64_t start = 8 + (int64_t)strlen(header);
    const char *path = write_file("a b.safetensors", weights_bytes(header, "", 0));
    set_file_size("a b.safetensors", start + 9000000);
    const char *const cases[][2] = {
        {NULL, text("file://%s", path)},
        {text("{'url':'https://h/m'}"), "https://h/m/a%20b.safetensors"},
        {text("{'url':'s3://b/'}"), "s3://b/a b.safetensors"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const char *report = value_of(tl_refs_async(path, cases[i][0], NULL));
        assert_non_null(strstr(
            report, text("'w w/c/2/0':['%s',%d,3000000]}}", cases[i][1], (int)start + 6000000)));
    }
    const char *stacked = text("{'driver':'kvstack','layers':[{'base':'%s/'}]}", test_folder);
    EXPECT(TL_INVALID_ARGUMENT, outcome(tl_refs_async(stacked, NULL, NULL)));
    expect_message("\"url\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_sharded_model_is_a_group),
        TEST(parts_of_a_model_go_missing),
        TEST(a_replaced_file_is_followed_on_request),
        TEST(impostors_are_named),
        TEST(headers_are_damaged_at_random),
        TEST(a_model_shows_as_zarr),
        TEST(references_name_the_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
