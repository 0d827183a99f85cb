/* The behaviour that every store shares, checked on each of them. */
#include "support.h"

#include "base/future.h"
#include "kv/kv.h"

static tl_kvstore *store;

/* The variant is "memory", or a locking mode of the file store. */
static void open_store(void)
{
    const char *spec =
        tl_streq(test_variant, "memory")
            ? "memory://root/"
            : text("{'driver':'file','path':'%s/root/','file_io_locking':{'mode':'%s'}}",
                   test_folder, test_variant);
    OK(tl_kvstore_open(spec, NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
}

static void release_future(void *future)
{
    tl_future_release(future);
}

static const void *value_of(tl_future *future)
{
    OK(tl_arena_adopt(&test_arena, future, release_future, ERR));
    OK(tl_future_result(future, ERR));
    return tl_future_value(future);
}

static const tl_generation *put(const char *key, const char *data, const tl_generation *if_equal)
{
    const tl_value *result =
        value_of(tl_kvstore_write_async(store, key, data, data ? strlen(data) : 0, if_equal));
    assert_int_equal(count_files(".__lock"), 0);
    return &result->generation;
}

static const tl_value *expect_stored(const char *key, int64_t start, int64_t end, const char *data)
{
    const tl_value *value = value_of(tl_kvstore_read_async(store, key, start, end, NULL));
    assert_int_equal(value->state, data ? TL_VALUE_PRESENT : TL_VALUE_MISSING);
    if (data) assert_int_equal(value->size, strlen(data));
    if (data) assert_memory_equal(value->data, data, value->size);
    return value;
}

static void expect_keys(const char *first, const char *end, const char *expected)
{
    const tl_key_list *list = value_of(tl_kvstore_list_async(store, first, end));
    const char *keys = "";
    for (size_t i = 0; i < list->count; i++)
        keys = text("%s%s%s", keys, i ? " " : "", list->keys[i]);
    assert_string_equal(keys, expected);
}

static void ranges(void)
{
    open_store();
    expect_stored("a/b", 0, -1, NULL);
    assert_int_equal(count_files(""), 0);
    put("a/b", "0123456789", NULL);
    put("empty", "", NULL);
    expect_stored("a/b", 0, -1, "0123456789");
    expect_stored("a/b", 2, 5, "234");
    expect_stored("a/b", -3, -1, "789");
    expect_stored("a/b", 10, 10, "");
    expect_stored("empty", 0, -1, "");
    expect_stored("a", 0, -1, NULL);
    expect_stored("a/b/c", 0, -1, NULL);
    EXPECT(TL_OUT_OF_RANGE,
           tl_future_consume(tl_kvstore_read_async(store, "a/b", 5, 11, NULL), ERR));
    EXPECT(TL_OUT_OF_RANGE,
           tl_future_consume(tl_kvstore_read_async(store, "a/b", 11, -1, NULL), ERR));
}

static void conditions(void)
{
    open_store();
    const tl_generation *first = put("k", "one", &tl_no_value);
    assert_true(tl_generation_equal(first, &expect_stored("k", 0, -1, "one")->generation));
    assert_int_equal(put("k", "bad", &tl_no_value)->length, 0);
    const tl_value *unchanged = value_of(tl_kvstore_read_async(store, "k", 0, -1, first));
    assert_int_equal(unchanged->state, TL_VALUE_UNSPECIFIED);
    const tl_generation *latest = first;
    for (int round = 0; round < 5; round++) {
        latest = put("k", "two", latest);
        assert_true(latest->length > 1);
        assert_int_equal(put("k", "bad", first)->length, 0);
    }
    assert_int_equal(put("k", NULL, first)->length, 0);
    expect_stored("k", 0, -1, "two");
    assert_true(tl_generation_equal(put("k", NULL, latest), &tl_no_value));
    assert_int_equal(put("k", "bad", latest)->length, 0);
    assert_true(tl_generation_equal(put("k", NULL, NULL), &tl_no_value));
    expect_stored("k", 0, -1, NULL);
}

static void listing(void)
{
    open_store();
    expect_keys("", "", "");
    const char *const keys[] = {"c", "b/y/z", "a", "b/x", "b.0", ".hidden"};
    for (size_t i = 0; i < TL_COUNT(keys); i++) put(keys[i], "x", NULL);
    expect_keys("", "", ".hidden a b.0 b/x b/y/z c");
    expect_keys("b/", "b0", "b/x b/y/z");
    expect_keys("a", "b/y/z", "a b.0 b/x");
    value_of(tl_kvstore_delete_range_async(store, "b/", "c"));
    expect_keys("", "", ".hidden a b.0 c");
}

static void streams(void)
{
    open_store();
    put("k", "0123456789", NULL);
    tl_object *old;
    OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &old, ERR));
    for (int abandon = 1; abandon >= 0; abandon--) {
        tl_flush flush = {0};
        tl_writer *writer;
        tl_generation result;
        OK(tl_kv_begin_write(store, "k", (tl_write_options){&flush, true}, &writer, ERR));
        OK(writer->ops->append(writer, "___", 3, ERR));
        OK(writer->ops->append_stored(writer, old, 4, 3, ERR));
        OK(writer->ops->patch_start(writer, "ab", 2, ERR));
        OK(writer->ops->append(writer, "z", 1, ERR));
        expect_keys("", "", "k");
        if (!abandon) OK(writer->ops->commit(writer, false, &old->generation, &result, ERR));
        writer->ops->destroy(writer);
        OK(tl_kv_flush(store, &flush, TL_OK, ERR));
        expect_stored("k", 0, -1, abandon ? "0123456789" : "ab_456z");
        assert_int_equal(count_files(".__lock"), 0);
    }
    char pinned[10];
    OK(tl_object_read(old, 0, 10, pinned, ERR));
    assert_memory_equal(pinned, "0123456789", 10);
    tl_object_release(old);
}

static void one_racing_writer_wins(void)
{
    enum { WRITERS = 8 };
    open_store();
    for (int round = 0; round < 5; round++) {
        const tl_generation *start = put("k", "start", NULL);
        tl_future *futures[WRITERS];
        for (int i = 0; i < WRITERS; i++)
            futures[i] = tl_kvstore_write_async(store, "k", text("%d", i), 1, start);
        const char *winners = "";
        for (int i = 0; i < WRITERS; i++)
            if (((const tl_value *)value_of(futures[i]))->generation.length)
                winners = text("%s%d", winners, i);
        expect_stored("k", 0, -1, winners);
    }
}

static void bad_keys(void)
{
    open_store();
    const char *const keys[] = {memset(zeroed(TL_MAX_KEY + 1), 'k', TL_MAX_KEY),
                                "",
                                "../x",
                                "a/./b",
                                "a//b",
                                "a/",
                                "/a",
                                "a.__lock",
                                "a.__lock/b"};
    /* Only the length limits a key in memory. */
    for (size_t i = 0; i < (tl_streq(test_variant, "memory") ? 1 : TL_COUNT(keys)); i++) {
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_kvstore_write_async(store, keys[i], "x", 1, NULL), ERR));
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_kvstore_read_async(store, keys[i], 0, -1, NULL), ERR));
    }
    assert_int_equal(count_files(""), 0);
}

#define SUITE(kind)                                                                                \
    TEST_WITH(ranges, kind), TEST_WITH(conditions, kind), TEST_WITH(listing, kind),                \
        TEST_WITH(streams, kind), TEST_WITH(bad_keys, kind)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SUITE("memory"),
        SUITE("os"),
        SUITE("lockfile"),
        SUITE("none"),
        SUITE("non_atomic"),
        TEST_WITH(one_racing_writer_wins, "memory"),
        TEST_WITH(one_racing_writer_wins, "os"),
        TEST_WITH(one_racing_writer_wins, "lockfile"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
