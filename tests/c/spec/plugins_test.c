/* Stores and codecs that a program registers: their names, their use, and their mistakes. */
#include "support.h"

#include "../kv/table_store.h"
#include "kv/kv.h"
#include "runtime/future.h"

enum { LENGTH = 1000 };

static const char *mistake;
static atomic_int codec_calls;

static bool makes(const char *name)
{
    return tl_streq(mistake, name);
}

/* The codec "mask" inverts the bits that its option names. */
static tl_code mask_check(void *data, const char *options, tl_error *err)
{
    codec_calls++;
    snprintf(err->message, sizeof err->message, "bad options %s", options);
    return tl_starts_with(options, "{\"bits\":") ? TL_OK : TL_INVALID_ARGUMENT;
}

static size_t mask_bound(void *data, size_t size)
{
    return size;
}

static tl_code mask_run(void *data, const char *options, const void *in, size_t in_size, void *out,
                        size_t *out_size, tl_error *err)
{
    codec_calls++;
    if (in_size > *out_size) return TL_OUT_OF_RANGE;
    const long bits = strtol(strchr(options, ':') + 1, NULL, 10);
    for (size_t i = 0; i < in_size; i++) ((char *)out)[i] = (char)(((const char *)in)[i] ^ bits);
    *out_size = makes("long") ? *out_size + 1 : in_size - makes("short");
    return makes("code") ? (tl_code)31 : TL_OK;
}

static const tl_codec_plugin mask = {.abi = TL_PLUGIN_ABI,
                                     .name = "mask",
                                     .check = mask_check,
                                     .bound = mask_bound,
                                     .encode = mask_run,
                                     .decode = mask_run};

/* The store "faulty" passes no failure on. */
static tl_code faulty_get(void *data, tl_store_get *get, tl_error *err)
{
    if (makes("absent")) return TL_NOT_FOUND;
    if (makes("early")) tl_store_get_append(get, "a", 1, err);
    tl_store_get_found(get, makes("generation") ? "" : "1", makes("size") ? -1 : 3, err);
    if (makes("twice")) tl_store_get_found(get, "2", 3, err);
    tl_store_get_append(get, "abcd", makes("long") ? 4 : makes("short") ? 2 : 3, err);
    return TL_OK;
}

static tl_code faulty_put(void *data, const char *key, const void *value, size_t size,
                          const char *if_generation, tl_store_outcome *outcome, tl_error *err)
{
    outcome->condition_failed = makes("refuses");
    if (makes("unterminated")) memset(outcome->generation, 'g', sizeof outcome->generation);
    return TL_OK;
}

static tl_code faulty_list(void *data, const char *prefix, bool shallow, tl_store_found found,
                           void *arg, tl_error *err)
{
    found(arg, "elsewhere", -1);
    return TL_OK;
}

static tl_kvstore *store_at(const char *url)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(url, NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

/* Writes the data if it creates the array, and otherwise reads it. */
static tl_code transfer(const char *spec, unsigned flags, char *data)
{
    const int64_t shape[] = {LENGTH};
    const tl_dtype *uint8 = tl_dtype_find("uint8");
    const tl_buffer buffer = tl_buffer_dense(data, uint8, 1, shape, TL_ORDER_C);
    const tl_open_options options = {.flags = flags, .dtype = uint8, .rank = 1, .shape = shape};
    tl_array *array;
    TL_TRY(tl_array_open(spec, &options, &array, ERR));
    const tl_code rc = flags & TL_CREATE ? tl_array_write(array, &buffer, ERR)
                                         : tl_array_read(array, &buffer, ERR);
    tl_array_release(array);
    return rc;
}

static void expect_data(const char *spec, const char *data)
{
    char *read = zeroed(LENGTH);
    OK(transfer(spec, TL_READ, read));
    assert_memory_equal(read, data, LENGTH);
}

static const char *masked(const char *url, const char *options)
{
    return tl_streq(test_variant, "zarr")
               ? text("{'driver':'zarr','kvstore':'%s','metadata':{'compressor':{'id':'mask',%s}}}",
                      url, options)
               : text("{'driver':'zarr3','kvstore':'%s','metadata':{'codecs':[{'name':'mask',"
                      "'configuration':{%s}}]}}",
                      url, options);
}

static void taken_and_bad_names_are_refused(void)
{
    tl_store_plugin store = table_store;
    tl_codec_plugin codec = mask;
    for (const char *const *name = TL_NAMES("table", "file", "zip", "ocdbt"); *name; name++) {
        store.name = *name;
        EXPECT(TL_ALREADY_EXISTS, tl_register_store(&store, ERR));
    }
    for (const char *const *name =
             TL_NAMES("mask", "zstd", "zlib", "bytes", "raw", "vlen-utf8", "numcodecs.new");
         *name; name++) {
        codec.name = *name;
        EXPECT(TL_ALREADY_EXISTS, tl_register_codec(&codec, ERR));
    }
    for (const char *const *name = TL_NAMES("", "a/b", "Upper", "9", memset(zeroed(65), 'a', 64));
         *name; name++) {
        store.name = *name;
        EXPECT(TL_INVALID_ARGUMENT, tl_register_store(&store, ERR));
    }
    codec.name = store.name = "free";
    codec.abi++;
    store.erase = NULL;
    EXPECT(TL_INVALID_ARGUMENT, tl_register_codec(&codec, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_register_store(&store, ERR));
}

static void *register_many(void *wins)
{
    for (int i = 0; i < 50; i++) {
        char name[32];
        tl_store_plugin store = table_store;
        snprintf(name, sizeof name, "racer%d", i);
        store.name = name;
        *(atomic_int *)wins += !tl_register_store(&store, NULL);
    }
    return NULL;
}

static void one_thread_wins_each_name(void)
{
    pthread_t threads[4];
    atomic_int wins = 0;
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, register_many, &wins), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    assert_int_equal(wins, 50);
    store_at("racer49://");
}

static void codec_gets_its_options(void)
{
    const char *url = text("table://%s/", test_variant);
    char *data = random_bytes(LENGTH), first;
    EXPECT(TL_INVALID_ARGUMENT, transfer(masked(url, "'bit':5"), TL_CREATE, data));
    expect_message("bad options {\"bit\":5}");
    OK(transfer(masked(url, "'bits':5"), TL_CREATE, data));
    expect_data(url, data);
    tl_object *chunk;
    OK(tl_kv_open(store_at(url), tl_streq(test_variant, "zarr") ? "0" : "c/0", TL_ACCESS_NOTHING,
                  &chunk, ERR));
    OK(tl_object_read(chunk, 0, 1, &first, ERR));
    tl_object_release(chunk);
    assert_int_equal(first, *data ^ 5);
}

static void codec_mistakes_are_errors(void)
{
    char *data = random_bytes(LENGTH);
    OK(transfer(masked(test_folder, "'bits':1"), TL_CREATE, data));
    mistake = "long";
    EXPECT(TL_INTERNAL, transfer(test_folder, TL_READ, data));
    EXPECT(TL_INTERNAL, transfer(masked("memory://", "'bits':1"), TL_CREATE, data));
    mistake = "short";
    EXPECT(TL_FAILED_PRECONDITION, transfer(test_folder, TL_READ, data));
    mistake = "code";
    EXPECT(TL_UNKNOWN, transfer(test_folder, TL_READ, data));
    mistake = NULL;
}

static void store_mistakes_are_errors(void)
{
    const tl_kvstore *store = store_at("faulty://root/");
    for (const char *const *name =
             TL_NAMES("early", "generation", "size", "twice", "long", "short", "absent");
         (mistake = *name); name++)
        EXPECT(makes("absent") ? TL_UNKNOWN : TL_INTERNAL,
               tl_future_consume(tl_kvstore_read_async(store, "k", 0, -1, NULL), ERR));
    OK(tl_future_consume(tl_kvstore_read_async(store, "k", 0, -1, NULL), ERR));
    for (const char *const *name = TL_NAMES("refuses", "unterminated", "no generation");
         (mistake = *name); name++)
        EXPECT(TL_INTERNAL,
               tl_future_consume(tl_kvstore_write_async(store, "k", "x", 1, NULL), ERR));
    EXPECT(TL_INTERNAL, tl_future_consume(tl_kvstore_list_async(store, "", ""), ERR));
    expect_message("The \"faulty\" store listed a key outside the prefix");
}

/* The store "later" has the one bucket "b", and answers from other threads. */
static atomic_int open_buckets;

typedef struct deferred_get {
    void *data;
    tl_store_get *get;
    tl_future *promise;
} deferred_get;

static void *answer_later(void *arg)
{
    const deferred_get d = *(deferred_get *)arg;
    free(arg);
    tl_error failure = {.code = TL_UNAVAILABLE, .message = "too late"};
    const bool fails = strstr(d.get->key, "failing") || table_get(d.data, d.get, &failure);
    tl_promise_finish(d.promise, fails ? &failure : NULL);
    tl_future_release(d.promise);
    return NULL;
}

static tl_code later_get(void *data, tl_store_get *get, tl_error *err)
{
    pthread_t thread;
    deferred_get *d = malloc(sizeof *d);
    if (!d) return TL_RESOURCE_EXHAUSTED;
    *d = (deferred_get){.data = data, .get = get, .promise = tl_store_defer(err)};
    if (pthread_create(&thread, NULL, answer_later, d))
        answer_later(d);
    else
        pthread_detach(thread);
    return TL_OK;
}

static tl_code later_open(void *data, const char *bucket, void **opened, tl_error *err)
{
    if (!tl_streq(bucket, "b")) return TL_FAILED_PRECONDITION;
    *opened = &table_values;
    open_buckets++;
    return TL_OK;
}

static void later_close(void *opened)
{
    open_buckets--;
}

static void a_store_may_have_buckets_and_answer_later(void)
{
    tl_store_plugin later = {.abi = TL_PLUGIN_ABI,
                             .name = "later",
                             .get = later_get,
                             .open = later_open,
                             .never_blocks = true};
    tl_kvstore *store;
    assert_int_equal(tl_register_store(&later, NULL), TL_INVALID_ARGUMENT);
    later.close = later_close;
    assert_int_equal(tl_register_store(&later, NULL), TL_OK);
    assert_int_equal(tl_kvstore_open("later://c/", NULL, &store, NULL), TL_FAILED_PRECONDITION);
    assert_int_equal(tl_kvstore_open("later://b/", NULL, &store, NULL), TL_OK);
    assert_int_equal(open_buckets, 1);
    tl_kvstore_release(store);
    assert_int_equal(open_buckets, 0);
    char *data = random_bytes(LENGTH);
    OK(transfer("table://deferred", TL_CREATE, data));
    expect_data("later://b/deferred", data);
    EXPECT(TL_UNAVAILABLE, transfer("later://b/failing", TL_OPEN, data));
    expect_message("too late");
}

static void a_store_may_only_be_read(void)
{
    char *data = random_bytes(LENGTH);
    OK(transfer("table://served", TL_CREATE, data));
    expect_data("reader://served", data);
    EXPECT(TL_UNIMPLEMENTED, transfer("reader://new", TL_CREATE, data));
    expect_message("read-only");
}

static void copies_go_both_ways(void)
{
    char *data = random_bytes(LENGTH);
    const char *back = text("%s/back", test_folder);
    OK(transfer(masked("table://source", "'bits':9"), TL_CREATE, data));
    for (int i = 0; i < 2; i++)
        OK(tl_future_consume(
            tl_copy_async("table://source", "table://copy", text("{'overwrite':true}"), NULL),
            ERR));
    OK(tl_future_consume(tl_copy_async("table://copy", back, NULL, NULL), ERR));
    expect_data(back, data);
}

/* The variant is a spec. Each write merges its part into the same object. */
static void concurrent_partial_writes_lose_nothing(void)
{
    enum { WRITERS = 8, PART = LENGTH / WRITERS };
    const char *spec = text("%s", test_variant);
    char *data = random_bytes(LENGTH);
    tl_future *futures[WRITERS];
    OK(transfer(spec, TL_CREATE, random_bytes(LENGTH)));
    for (int64_t i = 0; i < WRITERS; i++) {
        const tl_term term = tl_slice(i * PART, (i + 1) * PART, 1);
        const tl_buffer buffer = tl_buffer_dense(data + i * PART, tl_dtype_find("uint8"), 1,
                                                 (int64_t[]){PART}, TL_ORDER_C);
        tl_array *array, *part;
        OK(tl_array_open(spec, NULL, &array, ERR));
        OK(tl_array_index(array, &term, 1, TL_INDEX_DEFAULT, &part, ERR));
        futures[i] = tl_array_write_async(part, &buffer, NULL);
        tl_array_release(part);
        tl_array_release(array);
    }
    for (int i = 0; i < WRITERS; i++) OK(tl_future_consume(futures[i], ERR));
    expect_data(spec, data);
}

#define PARTIAL_WRITES(name, spec)                                                                 \
    NAMED_TEST("partial writes " name, concurrent_partial_writes_lose_nothing, spec)

static void safe_mode_runs_no_plugin(void)
{
    char *data = random_bytes(LENGTH);
    OK(transfer(masked(test_folder, "'bits':1"), TL_CREATE, data));
    codec_calls = 0;
    EXPECT(TL_PERMISSION_DENIED, transfer(test_folder, TL_SAFE, data));
    expect_message("mask");
    assert_int_equal(codec_calls, 0);
    EXPECT(TL_PERMISSION_DENIED, transfer("table://anything", TL_SAFE, data));
    expect_message("plug-in");
}

int main(void)
{
    tl_store_plugin faulty = table_store;
    faulty.name = "faulty";
    faulty.get = faulty_get;
    faulty.put = faulty_put;
    faulty.list = faulty_list;
    const tl_store_plugin reader = {
        .abi = TL_PLUGIN_ABI, .name = "reader", .data = &table_values, .get = table_get};
    if (tl_register_store(&table_store, NULL) || tl_register_store(&faulty, NULL) ||
        tl_register_store(&reader, NULL) || tl_register_codec(&mask, NULL))
        return 1;
    const struct CMUnitTest tests[] = {
        TEST(taken_and_bad_names_are_refused),
        TEST(one_thread_wins_each_name),
        TEST_WITH(codec_gets_its_options, "zarr"),
        TEST_WITH(codec_gets_its_options, "zarr3"),
        TEST(codec_mistakes_are_errors),
        TEST(store_mistakes_are_errors),
        TEST(a_store_may_have_buckets_and_answer_later),
        TEST(a_store_may_only_be_read),
        TEST(copies_go_both_ways),
        PARTIAL_WRITES("to a shard",
                       "{'driver':'zarr3','kvstore':'table://shard','metadata':{'codecs':["
                       "{'name':'sharding_indexed','configuration':{'chunk_shape':[100],'codecs':["
                       "{'name':'numcodecs.mask','configuration':{'bits':3}},'zstd']}}]}}"),
        PARTIAL_WRITES("through a filter", "{'driver':'zarr','kvstore':'table://filter',"
                                           "'metadata':{'filters':[{'id':'mask','bits':3}]}}"),
        PARTIAL_WRITES("to a database", "table://database/|ocdbt:|zarr3"),
        TEST_WITH(safe_mode_runs_no_plugin, "zarr"),
        TEST_WITH(safe_mode_runs_no_plugin, "zarr3"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
