/* Stores made of stores, opened through their specs, and the search for the folder of a path. */
#include "support.h"

#include "group/group.h"
#include "kv/archive.h"
#include "spec/spec.h"
#include "spy.h"
#include "stores/zip/zip.h"

static const tl_json *normal(const char *spec)
{
    tl_json *json;
    OK(tl_spec_normal_form(&test_arena, spec, true, &json, ERR));
    return json;
}

static tl_kvstore *open_store(const char *spec)
{
    tl_kvstore *store;
    OK(tl_kv_spec_open(&test_arena, normal(spec), NULL, &store, ERR));
    return store;
}

static tl_code put(const tl_kvstore *store, const char *key, const char *data)
{
    return tl_kv_put(store, key, data, data ? strlen(data) : 0, NULL, &(tl_generation){0}, ERR);
}

static tl_code add_key(void *keys, const char *key, tl_error *err)
{
    *(const char **)keys = text("%s %s", *(const char **)keys, key);
    return TL_OK;
}

static const char *keys_of(const tl_kvstore *store, const char *prefix, bool shallow)
{
    const char *keys = "";
    OK(tl_kv_list(store, prefix, &(tl_lister){add_key, &keys, shallow}, ERR));
    return keys;
}

static void binary_keys_have_one_spelling(void)
{
    char key[7], bytes[3];
    tl_key_of_bytes("\0\xff\x1a", 3, key);
    assert_string_equal(key, "00ff1a");
    assert_true(tl_key_to_bytes(key, bytes, 3));
    assert_memory_equal(bytes, "\0\xff\x1a", 3);
    for (const char *const *bad = TL_NAMES("", "00ff1", "00ff1a0", "00FF1A", "00ff1g"); *bad; bad++)
        assert_false(tl_key_to_bytes(*bad, bytes, 3));
}

static void later_layers_hide_earlier_ones(void)
{
    const tl_kvstore *store = open_store(
        text("{'driver':'kvstack','layers':[{'base':'memory://all/'},{'base':'memory://p/',"
             "'prefix':'d/p'},{'base':'memory://e','exact':'f/e'},{'base':'memory://r/',"
             "'inclusive_min':'x\\u0000','exclusive_max':'z'}]}"));
    tl_kvstore *below;
    OK(tl_kvstore_with_path(store->kv->bases[0], "", &below, ERR));
    OK(put(below, "all/f/e", "hidden"));
    for (const char *const *key = TL_NAMES("d/a", "d/p1", "x", "x1"); *key; key++)
        OK(put(store, *key, "1"));
    assert_string_equal(keys_of(below, "", false), " all/f/e all/d/a p/1 all/x r/x1");
    assert_string_equal(keys_of(store, "", true), " d/ x x1");
    assert_string_equal(keys_of(store, "d/", false), " d/a d/p1");
    tl_kvstore_release(below);
}

/* The variant is where the index is. */
static void a_failed_write_leaves_a_shard_whole(void)
{
    const tl_kvstore *store =
        open_store(text("{'driver':'zarr3_sharding_indexed','base':'%s/s','grid_shape':[300],"
                        "'index_codecs':['crc32c'],'index_location':'%s'}",
                        test_folder, test_variant));
    OK(put(store, "00000100", "[256]"));
    OK(put(store, "00000002", "[2]"));
    spy_attach(tl_kvstore_base(store));
    tl_code rc = TL_UNKNOWN;
    for (int64_t n = 0; rc; n++) {
        const tl_json *value;
        spy_reset(n);
        rc = put(store, "00000002", NULL);
        spy_reset(SPY_NEVER);
        OK(tl_kv_get_json(&test_arena, store, "00000100", &value, NULL, ERR));
        assert_string_equal(tl_json_show(value).text, "[256]");
        assert_int_equal(count_files(""), 1);
    }
    assert_string_equal(keys_of(store, "", false), " 00000100");
    set_file_size("s", 4000);
    EXPECT(TL_DATA_LOSS, put(store, "00000001", "1"));
}

static void make_archive(const char *name, const char *key, const char *value)
{
    const tl_kvstore *store = open_store(text("%s/%s|zip:", test_folder, name));
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(tl_zip_store.archive->finish(store, put(store, key, value), ERR));
}

static void expect_folder(const char *path, const char *expected)
{
    tl_kvstore *folder;
    char *url;
    OK(tl_detect_group(&test_arena, normal(text("%s/%s", test_folder, path)), NULL, true, &folder,
                       &(const tl_format *){NULL}, &(const char *){NULL}, ERR));
    OK(tl_kvstore_url(folder, &url, ERR));
    assert_string_equal(url, text("file://%s/%s", test_folder, expected));
    tl_free(url);
}

static void a_path_stands_for_a_folder(void)
{
    make_archive("root", ".zgroup", "{}");
    make_archive("top.zip", "a/b/.zgroup", "{}");
    make_archive("none.zip", "a/file", "\x93NUMPY\x01 and so on");
    expect_folder("nothing", "nothing/");
    expect_folder("nothing.zip/a", "nothing.zip/a/");
    expect_folder("root", "root|zip:");
    expect_folder("top.zip", "top.zip|zip:a/b/");
    expect_folder("top.zip/a", "top.zip|zip:a/");
    expect_folder("top.zip/a/b/.zgroup", "top.zip|zip:a/b/");
    expect_folder("none.zip", "none.zip|zip:");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(binary_keys_have_one_spelling),
        TEST(later_layers_hide_earlier_ones),
        TEST_WITH(a_failed_write_leaves_a_shard_whole, "start"),
        TEST_WITH(a_failed_write_leaves_a_shard_whole, "end"),
        TEST(a_path_stands_for_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
