/* The behaviour that every store shares, checked on each of them.
 *
 * Remote stores need servers, so test_remote_conformance.py runs this program with a store's spec.
 * It also registers the store "table". For a store that is read-only, a second spec says how to
 * write what it serves.
 */
#include "support.h"

#include "kv/kv.h"
#include "runtime/future.h"
#include "table_store.h"

static tl_kvstore *store, *writable;
static const char *remote_spec, *writable_spec;

static tl_kvstore *open_below(const char *spec, const char *folder)
{
    tl_kvstore *root, *below;
    OK(tl_kvstore_open(spec, NULL, &root, ERR));
    OK(tl_kvstore_with_path(root, text("%s%s/", root->path, folder), &below, ERR));
    OK(tl_kvstore_keep(&test_arena, below, ERR));
    tl_kvstore_release(below);
    tl_kvstore_release(root);
    return below;
}

/* The variant is "remote", "memory", or a locking mode of the file store. */
static void open_store(void)
{
    static int tests;
    const char *folder = text("root%d", tests++);
    const char *spec =
        tl_streq(test_variant, "memory")
            ? "memory://root/"
            : text("{'driver':'file','path':'%s/root/','file_io_locking':{'mode':'%s'}}",
                   test_folder, test_variant);
    store = open_below(remote_spec ? remote_spec : spec, folder);
    writable = writable_spec ? open_below(writable_spec, folder) : store;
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
        value_of(tl_kvstore_write_async(writable, key, data, data ? strlen(data) : 0, if_equal));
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

static tl_code note_key(void *found, const char *key, tl_error *err)
{
    *(const char **)found = text("%s %s", *(const char **)found, key);
    return TL_OK;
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
    const char *found = "";
    OK(tl_kv_list(store, "b/", &(tl_lister){note_key, &found, true}, ERR));
    assert_true(tl_streq(found, " b/x b/y/") || tl_streq(found, " b/y/ b/x"));
    value_of(tl_kvstore_delete_range_async(writable, "b/", "c"));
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
                                "../x",
                                "a/./b",
                                "",
                                "a//b",
                                "a/",
                                "/a",
                                "a.__lock",
                                "a.__lock/b"};
    /* Only the length limits a key in memory, and only dots are special in a URL. */
    const size_t count = remote_spec ? 3 : tl_streq(test_variant, "memory") ? 1 : TL_COUNT(keys);
    for (size_t i = 0; i < count; i++) {
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_kvstore_write_async(store, keys[i], "x", 1, NULL), ERR));
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_kvstore_read_async(store, keys[i], 0, -1, NULL), ERR));
    }
    assert_int_equal(count_files(""), 0);
}

static void odd_keys(void)
{
    open_store();
    const char *const keys[] = {
        "a b", "a#b", "a%20b", "a&b=<c>", "a+b", "a?b", "\xc3\xa9/\xe6\x97\xa5"};
    for (size_t i = 0; i < TL_COUNT(keys); i++) put(keys[i], keys[i], NULL);
    for (size_t i = 0; i < TL_COUNT(keys); i++) expect_stored(keys[i], 0, -1, keys[i]);
    if (tl_streq(store->kv->ops->name, "http")) return;
    expect_keys("", "", "a b a#b a%20b a&b=<c> a+b a?b \xc3\xa9/\xe6\x97\xa5");
    expect_keys("a+", "a,", "a+b");
}

static void expect_ranges(tl_object *object, const char *data, int count, int64_t longest)
{
    tl_range *ranges = zeroed(count * (int64_t)sizeof *ranges);
    for (tl_range *r = ranges; r < ranges + count; r++) {
        r->offset = random_in(0, object->size);
        r->size = random_in(0, tl_min(longest, object->size - r->offset));
        r->to = zeroed(r->size + 1);
    }
    OK(object->ops->read(object, ranges, count, ERR));
    for (const tl_range *r = ranges; r < ranges + count; r++)
        assert_true(memcmp(r->to, data + r->offset, (size_t)r->size) == 0);
}

static void lists_of_ranges(void)
{
    open_store();
    const int64_t size = 3 * TL_MIB;
    const char *data = random_bytes(size);
    value_of(tl_kvstore_write_async(writable, "k", data, (size_t)size, NULL));
    const tl_access hints[] = {TL_ACCESS_WHOLE,       TL_ACCESS_NOTHING, {-100, 100},
                               {-2 * size, 2 * size}, {1000, TL_MIB},    {size, 5},
                               {size + 9, 5}};
    for (size_t i = 0; i < TL_COUNT(hints); i++) {
        tl_object *object;
        OK(tl_kv_open(store, "k", hints[i], &object, ERR));
        assert_int_equal(object->size, size);
        expect_ranges(object, data, 12, 1000);
        expect_ranges(object, data, 3, size);
        tl_object_release(object);
    }
}

/* Large enough to go up in parts and come down side by side. */
static void large_values(void)
{
    open_store();
    const int64_t size = 17 * TL_MIB + 3;
    char *data = random_bytes(size), *copy = zeroed(size);
    const tl_generation *stale = put("k", "older", NULL), *current = put("k", "old", NULL);
    for (int attempt = 0; attempt < 2; attempt++) {
        tl_flush flush = {0};
        tl_writer *writer;
        tl_generation result;
        OK(tl_kv_begin_write(writable, "k", (tl_write_options){&flush}, &writer, ERR));
        OK(writer->ops->append(writer, copy, 100, ERR));
        OK(writer->ops->append(writer, data + 100, size - 100, ERR));
        OK(writer->ops->patch_start(writer, data, 100, ERR));
        OK(writer->ops->commit(writer, false, attempt ? current : stale, &result, ERR));
        writer->ops->destroy(writer);
        OK(tl_kv_flush(writable, &flush, TL_OK, ERR));
        assert_int_equal(result.length > 1, attempt);
    }
    tl_object *object;
    OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &object, ERR));
    assert_int_equal(object->size, size);
    OK(tl_object_read(object, 0, size, copy, ERR));
    assert_true(memcmp(copy, data, (size_t)size) == 0);
    tl_object_release(object);
}

/* A read gives the generation that was opened, or fails: it never mixes in another. */
static void objects_are_pinned(void)
{
    open_store();
    const char *const later[] = {"abcdefghijk", "ab", NULL};
    for (size_t i = 0; i < TL_COUNT(later); i++) {
        put("k", "0123456789", NULL);
        tl_object *object, *assumed;
        char part[3];
        OK(tl_kv_open(store, "k", TL_ACCESS_NOTHING, &object, ERR));
        OK(store->kv->ops->assume(store->kv, text("%sk", store->path), &object->generation,
                                  object->size, object->revision, &assumed, ERR));
        OK(tl_object_read(assumed, 5, 3, part, ERR));
        assert_memory_equal(part, "567", 3);
        put("k", later[i], NULL);
        memset(part, 0, sizeof part);
        /* A server may have sent all of a small value at once. */
        EXPECT(object->data ? TL_OK : TL_ABORTED, tl_object_read(object, 5, 3, part, ERR));
        if (object->data) assert_memory_equal(part, "567", 3);
        EXPECT(TL_ABORTED, tl_object_read(assumed, 5, 3, part, ERR));
        tl_object_release(assumed);
        tl_object_release(object);
    }
}

static int test_remote(void)
{
    const struct CMUnitTest reading[] = {TEST_WITH(ranges, "remote"),
                                         TEST_WITH(odd_keys, "remote"),
                                         TEST_WITH(lists_of_ranges, "remote"),
                                         TEST_WITH(large_values, "remote"),
                                         TEST_WITH(objects_are_pinned, "remote"),
                                         TEST_WITH(bad_keys, "remote")};
    const struct CMUnitTest lists[] = {TEST_WITH(listing, "remote")};
    const struct CMUnitTest writing[] = {TEST_WITH(conditions, "remote"),
                                         TEST_WITH(streams, "remote"),
                                         TEST_WITH(one_racing_writer_wins, "remote")};
    int failures = cmocka_run_group_tests(reading, NULL, NULL);
    if (!tl_starts_with(remote_spec, "http")) failures += cmocka_run_group_tests(lists, NULL, NULL);
    return failures + (writable_spec ? 0 : cmocka_run_group_tests(writing, NULL, NULL));
}

#define SUITE(kind)                                                                                \
    TEST_WITH(ranges, kind), TEST_WITH(conditions, kind), TEST_WITH(listing, kind),                \
        TEST_WITH(streams, kind), TEST_WITH(bad_keys, kind), TEST_WITH(odd_keys, kind),            \
        TEST_WITH(lists_of_ranges, kind)

int main(int argc, char **argv)
{
    remote_spec = argc > 1 ? argv[1] : NULL;
    writable_spec = argc > 2 ? argv[2] : NULL;
    if (tl_register_store(&table_store, NULL)) return 1;
    if (remote_spec) return test_remote();
    const struct CMUnitTest tests[] = {
        SUITE("memory"),
        TEST_WITH(large_values, "memory"),
        TEST_WITH(large_values, "os"),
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
