/* New archives are written from many threads and read back, and damaged ones are never misread. */
#include "support.h"

#include "array/engine/chunked.h"
#include "kv/archive.h"
#include "spec/spec.h"
#include "spy.h"
#include "stores/zip/zip.h"

static tl_kvstore *open_store(const char *name)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(text("%s/%s", test_folder, name), NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static tl_code put(const tl_kvstore *store, const char *key, const char *data, int64_t size)
{
    return tl_kv_put(store, key, data, (size_t)size, NULL, &(tl_generation){0}, ERR);
}

/* Leaves `out->data` NULL if there is no such key. */
static tl_code get(const tl_kvstore *store, const char *key, tl_room *out)
{
    tl_object *object;
    *out = (tl_room){0};
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, ERR);
    if (object) {
        *out = (tl_room){zeroed(object->size + 1), object->size};
        rc = tl_object_read(object, 0, out->size, out->data, ERR);
    }
    tl_object_release(object);
    return rc;
}

static void expect_stored(const tl_kvstore *store, const char *key, const char *data, int64_t size)
{
    tl_room value;
    OK(get(store, key, &value));
    assert_int_equal(value.data != NULL, data != NULL);
    assert_int_equal(value.size, size);
    if (size) assert_memory_equal(value.data, data, (size_t)size);
}

static tl_code count_key(void *count, const char *key, tl_error *err)
{
    ++*(int64_t *)count;
    return TL_OK;
}

static int64_t count_keys(const tl_kvstore *store, bool shallow)
{
    int64_t count = 0;
    OK(tl_kv_list(store, "", &(tl_lister){count_key, &count, shallow}, ERR));
    return count;
}

static tl_array *open_array(const char *spec_text, unsigned flags)
{
    const tl_json *json;
    tl_spec *spec;
    tl_array *array;
    OK(tl_spec_text(&test_arena, spec_text, &json, ERR));
    OK(tl_spec_parse(&test_arena, json, &spec, ERR));
    OK(tl_spec_open(&test_arena, spec, NULL, flags, &array, ERR));
    return array;
}

/* The variant is the codecs. The first chunk is too large to wait in memory. */
static void an_array_is_created_in_a_new_archive(void)
{
    enum { ROWS = 2100, COLUMNS = 2200 };
    char *values = random_bytes((int64_t)ROWS * COLUMNS);
    char *got = zeroed((int64_t)ROWS * COLUMNS);
    tl_array *array = open_array(
        text("{'driver':'zarr3','kvstore':'%s/new/a.zip|zip:in','create':true,'metadata':{"
             "'shape':[%d,%d],'data_type':'uint8','codecs':%s,'chunk_grid':{'name':'regular',"
             "'configuration':{'chunk_shape':[2080,2080]}}}}",
             test_folder, ROWS, COLUMNS, test_variant),
        TL_READ | TL_WRITE | TL_DEFER_METADATA);
    const tl_kvstore *store = array->driver->kvstore;
    OK(tl_zip_store.archive->begin(store, false, ERR));
    tl_buffer buffer =
        tl_buffer_dense(values, tl_dtype_find("uint8"), 2, (int64_t[]){ROWS, COLUMNS}, TL_ORDER_C);
    OK(tl_array_write(array, &buffer, ERR));
    OK(tl_chunked_publish((tl_chunked *)array->driver, ERR));
    assert_int_equal(count_files(".zip"), 0);
    OK(tl_zip_store.archive->finish(store, TL_OK, ERR));
    assert_int_equal(count_files(""), 1);
    assert_int_equal(count_keys(store, false), 5);
    assert_int_equal(count_keys(store, true), 2);
    tl_array *const handles[] = {array, open_array(text("%s/new/a.zip", test_folder), TL_READ)};
    for (size_t i = 0; i < TL_COUNT(handles); i++) {
        memset(got, 0, (size_t)ROWS * COLUMNS);
        buffer.data = got;
        OK(tl_array_read(handles[i], &buffer, ERR));
        assert_memory_equal(got, values, (size_t)ROWS * COLUMNS);
    }
}

static tl_code put_number(void *store, int64_t number, tl_error *err)
{
    char key[17];
    tl_key_of_bytes(&number, sizeof number, key);
    return tl_kv_put(store, key, key, (size_t)number % 16, NULL, &(tl_generation){0}, err);
}

static void many_threads_write_more_entries_than_16_bits_count(void)
{
    enum { COUNT = 66000 };
    tl_kvstore *store = open_store("a.zip|zip:");
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(tl_parallel_for(COUNT, 0, put_number, store, ERR));
    OK(tl_zip_store.archive->finish(store, TL_OK, ERR));
    let_files_settle();
    assert_int_equal(count_keys(store, false), COUNT);
    for (int64_t number = COUNT - 1; number >= 0; number -= 997) {
        char key[17];
        tl_key_of_bytes(&number, sizeof number, key);
        expect_stored(store, key, key, number % 16);
    }
}

static void a_draft_is_a_store(void)
{
    tl_kvstore *store = open_store("a.zip|zip:");
    tl_generation result;
    EXPECT(TL_UNIMPLEMENTED, put(store, "k", "x", 1));
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(put(store, "json", "{ }", 3));
    OK(put(store, "json", "{}", 2));
    OK(tl_kv_put(store, "json", "no", 2, &tl_no_value, &result, ERR));
    assert_int_equal(result.length, 0);
    expect_stored(store, "json", "{}", 2);
    OK(put(store, "chunk", "abc", 3));
    EXPECT(TL_UNIMPLEMENTED, get(store, "chunk", &(tl_room){0}));
    OK(put(store, "gone", "abc", 3));
    OK(put(store, "gone", NULL, 0));
    for (const char *const *key = TL_NAMES("../x", "/x", "a/../../x", "..\\x", "a/", ""); *key;
         key++)
        EXPECT(TL_INVALID_ARGUMENT, put(store, *key, "x", 1));
    OK(tl_zip_store.archive->finish(store, TL_OK, ERR));
    assert_int_equal(count_keys(store, false), 2);
    expect_stored(store, "json", "{}", 2);
    expect_stored(store, "chunk", "abc", 3);
}

static void an_old_archive_goes_only_when_it_is_replaced(void)
{
    tl_kvstore *store = open_store("a.zip|zip:"), *rival = open_store("a.zip|zip:");
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(tl_zip_store.archive->begin(rival, false, ERR));
    OK(put(store, "k", "old", 3));
    OK(tl_zip_store.archive->finish(store, TL_OK, ERR));
    EXPECT(TL_ALREADY_EXISTS, tl_zip_store.archive->finish(rival, TL_OK, ERR));
    EXPECT(TL_ALREADY_EXISTS, tl_zip_store.archive->begin(rival, false, ERR));
    let_files_settle();
    for (int fail = 1; fail >= 0; fail--) {
        expect_stored(store, "k", "old", 3);
        OK(tl_zip_store.archive->begin(rival, true, ERR));
        OK(put(rival, "k", "newer", 5));
        const tl_code outcome = fail ? TL_CANCELLED : TL_OK;
        assert_int_equal(tl_zip_store.archive->finish(rival, outcome, ERR), outcome);
        assert_int_equal(count_files(""), 1);
    }
    expect_stored(store, "k", "newer", 5);
}

static void a_failed_write_leaves_no_archive(void)
{
    tl_kvstore *store = open_store("a.zip|zip:");
    spy_attach(tl_kvstore_base(store));
    for (int64_t n = 0; !count_files(""); n++) {
        spy_reset(n);
        tl_code rc = tl_zip_store.archive->begin(store, false, ERR);
        if (!rc) rc = put(store, "k", "value", 5);
        rc = tl_zip_store.archive->finish(store, rc, ERR);
        if (!rc) assert_int_equal(count_files(".zip"), 1);
        assert_int_equal(count_files(".__lock"), 0);
    }
    spy_reset(SPY_NEVER);
    expect_stored(store, "k", "value", 5);
}

/* Any of the threads that share an archive may be the first to report. */
static void later_writes_fail_with_the_first_cause(void)
{
    tl_kvstore *store = open_store("a.zip|zip:");
    spy_attach(tl_kvstore_base(store));
    spy_reset(SPY_NEVER);
    OK(tl_zip_store.archive->begin(store, false, ERR));
    spy_reset(0);
    EXPECT(TL_UNAVAILABLE, put(store, "k", "value", 5));
    const char *cause = text("%s", strrchr(test_error.message, ':'));
    spy_reset(SPY_NEVER);
    EXPECT(TL_UNAVAILABLE, put(store, "other", "value", 5));
    assert_string_equal(strrchr(test_error.message, ':'), cause);
    EXPECT(TL_UNAVAILABLE, tl_zip_store.archive->finish(store, TL_OK, ERR));
    assert_string_equal(strrchr(test_error.message, ':'), cause);
    assert_int_equal(count_files(""), 0);
}

static void part_of_a_stored_entry_is_read_alone(void)
{
    tl_kvstore *store = open_store("a.zip|zip:");
    const char *data = random_bytes(TL_MIB);
    char part[100];
    tl_object *object;
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(tl_zip_store.archive->finish(store, put(store, "k", data, TL_MIB), ERR));
    let_files_settle();
    expect_stored(store, "k", data, TL_MIB);
    spy_attach(tl_kvstore_base(store));
    spy_reset(SPY_NEVER);
    OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &object, ERR));
    OK(tl_object_read(object, 5000, sizeof part, part, ERR));
    tl_object_release(object);
    assert_memory_equal(part, data + 5000, sizeof part);
    assert_int_equal(spy.bytes_read, sizeof part);
}

/* The variant says whether one bit of the value is changed. */
static void pieces_in_any_order_are_checked(void)
{
    enum { SIZE = 100000, MOST = 3000 };
    const bool damaged = tl_streq(test_variant, "damaged");
    const char *data = random_bytes(SIZE);
    char part[MOST];
    tl_room file;
    tl_kvstore *store;
    OK(tl_kvstore_open(text("{'driver':'zip','base':'memory://a','check_partial_reads':false}"),
                       NULL, &store, ERR));
    OK(tl_zip_store.archive->begin(store, false, ERR));
    OK(tl_zip_store.archive->finish(store, put(store, "k", data, SIZE), ERR));
    OK(get(tl_kvstore_base(store), "", &file));
    if (damaged) file.data[SIZE / 2] ^= 4;
    OK(put(tl_kvstore_base(store), "", file.data, file.size));
    for (int64_t total = 0; total < 2 * (int64_t)SIZE;) {
        const int64_t size = random_in(1, MOST), offset = random_in(0, SIZE - size);
        tl_object *object;
        total += size;
        OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &object, ERR));
        EXPECT(damaged && total >= SIZE - SIZE / 16 ? TL_DATA_LOSS : TL_OK,
               tl_object_read(object, offset, size, part, ERR));
        if (!damaged) assert_memory_equal(part, data + offset, (size_t)size);
        tl_object_release(object);
    }
    tl_kvstore_release(store);
}

static void damage_is_never_misread(void)
{
    /* From Python's zipfile, with zip64 records: stored, deflate, bzip2 and LZMA. */
    static const char archive[] =
        "UEsDBC0AAAAAAAAAIQCB/LFI//////////8BABQAcwEAEAAeAAAAAAAAAB4AAAAAAAAAYWJjYWJjYWJjYWJjYWJj"
        "YWJjYWJjYWJjYWJjYWJjUEsDBC0AAAAIAAAAIQCB/LFI//////////8BABQAZAEAEAAeAAAAAAAAAAcAAAAAAAAA"
        "S0xKTsSNAFBLAwQuAAAADAAAACEAgfyxSP//////////AQAUAGIBABAAHgAAAAAAAAApAAAAAAAAAEJaaDkxQVkm"
        "U1nb2znWAAAEgQA4ACAAIKU0GYycmTxdyRThQkNvbOdYUEsDBD8AAgAOAAAAIQCB/LFI//////////8BABQAbAEA"
        "EAAeAAAAAAAAABgAAAAAAAAACQQFAF0AAIAAADCYiKr8C30e///9rBAAUEsBAi0DLQAAAAAAAAAhAIH8sUj/////"
        "/////wEAFAAAAAAAAAAAAIABAAAAAHMBABAAHgAAAAAAAAAeAAAAAAAAAFBLAQItAy0AAAAIAAAAIQCB/LFI////"
        "//////8BABwAAAAAAAAAAACAAf////9kAQAYAB4AAAAAAAAABwAAAAAAAABRAAAAAAAAAFBLAQIuAy4AAAAMAAAA"
        "IQCB/LFI//////////8BABwAAAAAAAAAAACAAf////9iAQAYAB4AAAAAAAAAKQAAAAAAAACLAAAAAAAAAFBLAQI/"
        "Az8AAgAOAAAAIQCB/LFI//////////8BABwAAAAAAAAAAACAAf////9sAQAYAB4AAAAAAAAAGAAAAAAAAADnAAAA"
        "AAAAAFBLBgYsAAAAAAAAAC0ALQAAAAAAAAAAAAQAAAAAAAAABAAAAAAAAAAkAQAAAAAAADIBAAAAAAAAUEsGBwAA"
        "AABWAgAAAAAAAAEAAABQSwUGAAAAAAQABAAkAQAAMgEAAAAA";
    const char *value = "abcabcabcabcabcabcabcabcabcabc";
    char bytes[sizeof archive];
    const int size = sizeof archive / 4 * 3;
    tl_kvstore *store;
    OK(tl_kvstore_open("memory://a|zip:", NULL, &store, ERR));
    assert_true(tl_base64_decode(archive, bytes, (size_t)size));
    for (int round = 0; round < 4 * size; round++) {
        const int at = round / 4, how = round % 4;
        const char before = bytes[at];
        bytes[at] = (char)(how == 0   ? before
                           : how == 1 ? before ^ 1
                           : how == 2 ? 0xff
                                      : before + 8);
        OK(put(tl_kvstore_base(store), "", bytes, round && !how ? at : size));
        for (const char *const *key = TL_NAMES("s", "d", "b", "l"); *key; key++) {
            tl_room got;
            if (!round) expect_stored(store, *key, value, (int64_t)strlen(value));
            if (!get(store, *key, &got) && got.data) assert_string_equal(got.data, value);
        }
        bytes[at] = before;
    }
    tl_kvstore_release(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(an_array_is_created_in_a_new_archive, "['bytes']"),
        TEST_WITH(an_array_is_created_in_a_new_archive,
                  "[{'name':'sharding_indexed','configuration':{'chunk_shape':[208,208],"
                  "'index_location':'start'}}]"),
        TEST(many_threads_write_more_entries_than_16_bits_count),
        TEST(a_draft_is_a_store),
        TEST(an_old_archive_goes_only_when_it_is_replaced),
        TEST(a_failed_write_leaves_no_archive),
        TEST(later_writes_fail_with_the_first_cause),
        TEST(part_of_a_stored_entry_is_read_alone),
        TEST_WITH(pieces_in_any_order_are_checked, "sound"),
        TEST_WITH(pieces_in_any_order_are_checked, "damaged"),
        TEST(damage_is_never_misread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
