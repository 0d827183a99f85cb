/* Listings in pages, with sizes. */
#include "support.h"

#include "faults.h"
#include "kv/kv.h"

enum { COUNT = 25, PAGE = 4 };

/* Key number n is "d<n % 2>/<n>", and its value has 40 n bytes. */
typedef struct tally {
    int pages, entries, oversized, folders;
    int seen[COUNT];
    int64_t sizes[COUNT];
    const tl_kvstore *erase_from;
} tally;

static tl_code count_page(void *user, const tl_list_entry *entries, size_t count, tl_error *err)
{
    tally *t = user;
    t->pages++;
    t->oversized += count == 0 || count > PAGE;
    for (size_t i = 0; i < count; i++, t->entries++) {
        const char *key = entries[i].key;
        if (!key[3]) {
            t->folders += entries[i].size == -1;
            continue;
        }
        const long n = strtol(key + 3, NULL, 10);
        t->seen[n]++;
        t->sizes[n] = entries[i].size;
        if (t->erase_from) TL_TRY(tl_kvstore_write(t->erase_from, key, NULL, 0, NULL, NULL, err));
    }
    return TL_OK;
}

static tl_kvstore *open_store(const char *spec)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(spec, NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static tl_kvstore *filled(const char *kind)
{
    const char *folder = text("file://%s/s/", test_folder);
    tl_kvstore *store = open_store(
        tl_streq(kind, "file")      ? folder
        : tl_streq(kind, "ocdbt")   ? "memory://db/|ocdbt:"
        : tl_streq(kind, "kvstack") ? text("{'driver':'kvstack','layers':[{'base':'memory://a/'},"
                                           "{'base':'memory://b/','prefix':'d1/'}]}")
                                    : "memory://");
    for (int n = 0; n < COUNT; n++)
        OK(tl_kvstore_write(store, text("d%d/%d", n % 2, n), zeroed(1000), 40 * (size_t)n, NULL,
                            NULL, ERR));
    return store;
}

static tally list(const tl_kvstore *store, unsigned flags, const char *prefix)
{
    tally t = {0};
    const tl_list_options options = {.flags = flags, .prefix = prefix, .page_size = PAGE};
    OK(tl_kvstore_list_pages(store, &options, count_page, &t, ERR));
    assert_int_equal(t.oversized, 0);
    assert_int_equal(t.pages, (t.entries + PAGE - 1) / PAGE);
    return t;
}

static int64_t reads_of(const tl_kvstore *store)
{
    return tl_metric_total(store->kv->ops->metrics, TL_READS);
}

static void sizes_cost_no_read(void)
{
    const tl_kvstore *store = filled(test_variant);
    const int64_t before = reads_of(store);
    const tally t = list(store, 0, NULL);
    assert_int_equal(reads_of(store), before);
    for (int n = 0; n < COUNT; n++) assert_true(t.seen[n] == 1 && t.sizes[n] == 40 * n);
}

static void options_narrow_the_listing(void)
{
    const tl_kvstore *store = filled(test_variant);
    assert_int_equal(list(store, 0, "absent").pages, 0);
    tally t = list(store, TL_LIST_SHALLOW, "");
    assert_true(t.entries == 2 && t.folders == 2);
    t = list(store, TL_LIST_SHALLOW, "d1/");
    for (int n = 0; n < COUNT; n++) assert_true(t.seen[n] == n % 2 && t.sizes[n] == n % 2 * 40 * n);
    t = list(store, TL_LIST_KEYS_ONLY, "d");
    for (int n = 0; n < COUNT; n++) assert_true(t.seen[n] == 1 && t.sizes[n] == -1);
}

typedef struct sizes {
    const tl_kvstore *store;
    int right, wrong;
} sizes;

static tl_code compare_with_reads(void *user, const tl_list_entry *entries, size_t count,
                                  tl_error *err)
{
    sizes *s = user;
    for (size_t i = 0; i < count; i++) {
        tl_value *value;
        TL_TRY(tl_kvstore_read(s->store, entries[i].key, 0, -1, NULL, &value, err));
        ++*((int64_t)value->size == entries[i].size ? &s->right : &s->wrong);
        tl_value_release(value);
    }
    return TL_OK;
}

static void expect_sizes_of_reads(const tl_kvstore *store, int count)
{
    sizes s = {.store = store};
    OK(tl_kvstore_list_pages(store, NULL, compare_with_reads, &s, ERR));
    assert_int_equal(s.wrong, 0);
    assert_int_equal(s.right, count);
}

static void an_archive_gives_the_sizes_of_its_entries(void)
{
    const char *target = text("%s/a.zip", test_folder);
    const char *source = text("{'driver':'array','dtype':'int8','array':[1,2,3]}");
    OK(tl_await(tl_copy_async(source, target, NULL, NULL), ERR));
    expect_sizes_of_reads(open_store(text("%s|zip:", target)), 2);
}

/* A shard's index has the sizes, unless its values are compressed. */
static void a_shard_gives_the_sizes_of_decoded_values(void)
{
    const tl_kvstore *store = open_store(
        tl_streq(test_variant, "zarr")
            ? text("{'driver':'zarr3_sharding_indexed','base':'memory://s','grid_shape':[4,4],"
                   "'index_codecs':[{'name':'bytes','configuration':{'endian':'little'}}]}")
            : text("{'driver':'neuroglancer_uint64_sharded','base':'memory://s/','metadata':{"
                   "'@type':'neuroglancer_uint64_sharded_v1','hash':'identity','preshift_bits':0,"
                   "'minishard_bits':1,'shard_bits':1,'data_encoding':'%s'}}",
                   test_variant));
    for (size_t n = 1; n <= 3; n++)
        OK(tl_kvstore_write(store, text("%016zu", n), zeroed(900), 300 * n, NULL, NULL, ERR));
    expect_sizes_of_reads(store, 3);
}

static void a_transaction_shows_its_own_changes(void)
{
    tl_transaction *transaction;
    tl_kvstore *store = filled("file"), *bound;
    OK(tl_transaction_create(TL_ATOMIC, &transaction, ERR));
    OK(tl_kvstore_with_transaction(store, transaction, &bound, ERR));
    OK(tl_kvstore_write(bound, "d1/1", "abc", 3, NULL, NULL, ERR));
    OK(tl_kvstore_write(bound, "d0/2", NULL, 0, NULL, NULL, ERR));
    const int64_t before = reads_of(store);
    tally t = list(bound, 0, "");
    assert_in_range(reads_of(store) - before, 0, 1);
    for (int n = 0; n < COUNT; n++) {
        assert_int_equal(t.seen[n], n != 2);
        assert_int_equal(t.sizes[n], n == 1 ? 3 : n == 2 ? 0 : 40 * n);
    }
    t = (tally){.erase_from = bound};
    OK(tl_kvstore_list_pages(bound, &(tl_list_options){.page_size = PAGE}, count_page, &t, ERR));
    assert_int_equal(list(bound, 0, "").entries, 0);
    assert_int_equal(list(store, 0, "").entries, COUNT);
    tl_kvstore_release(bound);
    tl_transaction_release(transaction);
}

static void the_sink_may_delete_what_it_is_given(void)
{
    const tl_kvstore *store = filled(test_variant);
    tally t = {.erase_from = store};
    OK(tl_kvstore_list_pages(store, &(tl_list_options){.page_size = PAGE}, count_page, &t, ERR));
    assert_int_equal(t.entries, COUNT);
    assert_int_equal(list(store, 0, "").entries, 0);
}

/* Removes the folder that has not been listed yet. */
static tl_code erase_the_rest(void *user, const tl_list_entry *entries, size_t count, tl_error *err)
{
    tally *t = user;
    const bool is_odd = entries[0].key[1] == '1';
    t->entries += (int)count;
    if (t->pages++) return TL_OK;
    t->folders = is_odd ? COUNT / 2 : COUNT - COUNT / 2;
    return tl_kvstore_delete_range(t->erase_from, is_odd ? "d0" : "d1", is_odd ? "d1" : "d2", err);
}

static void a_page_is_given_before_the_rest_is_read(void)
{
    tally t = {.erase_from = filled("file")};
    OK(tl_kvstore_list_pages(t.erase_from, &(tl_list_options){.page_size = PAGE}, erase_the_rest,
                             &t, ERR));
    assert_int_equal(t.entries, t.folders);
}

typedef struct committing {
    tl_transaction *transaction;
    int entries;
} committing;

static tl_code commit_once(void *user, const tl_list_entry *entries, size_t count, tl_error *err)
{
    committing *c = user;
    c->entries += (int)count;
    return c->entries == (int)count ? tl_transaction_commit(c->transaction, err) : TL_OK;
}

/* The commit is to the listed folder, and is that of the listing's own transaction or of another.
 */
static void the_sink_may_wait_for_a_commit(void)
{
    tl_kvstore *store = filled("file"), *bound;
    committing c = {0};
    OK(tl_transaction_create(TL_ATOMIC, &c.transaction, ERR));
    OK(tl_kvstore_with_transaction(store, c.transaction, &bound, ERR));
    OK(tl_kvstore_write(bound, "d0/0", "abc", 3, NULL, NULL, ERR));
    OK(tl_kvstore_write(bound, "d1/1", "abc", 3, NULL, NULL, ERR));
    OK(tl_kvstore_list_pages(tl_streq(test_variant, "own") ? bound : store,
                             &(tl_list_options){.page_size = PAGE}, commit_once, &c, ERR));
    assert_int_equal(c.entries, COUNT);
    const tally t = list(store, 0, "");
    assert_true(t.sizes[0] == 3 && t.sizes[1] == 3);
    tl_kvstore_release(bound);
    tl_transaction_release(c.transaction);
}

static tl_code refuse_page(void *calls, const tl_list_entry *entries, size_t count, tl_error *err)
{
    ++*(int *)calls;
    *err = (tl_error){.tag = 42, .message = "Enough"};
    return TL_OUT_OF_RANGE;
}

static void the_failure_of_a_sink_is_the_outcome(void)
{
    const tl_kvstore *store = filled("memory");
    for (size_t page_size = 0; page_size < 2; page_size++) {
        int calls = 0;
        const tl_list_options options = {.page_size = page_size};
        EXPECT(TL_OUT_OF_RANGE, tl_kvstore_list_pages(store, &options, refuse_page, &calls, ERR));
        assert_true(calls == 1 && test_error.tag == 42);
        assert_string_equal(test_error.message, "Enough");
    }
}

static void bad_arguments_are_refused(void)
{
    const tl_kvstore *store = filled("memory");
    tally t = {0};
    EXPECT(TL_INVALID_ARGUMENT, tl_kvstore_list_pages(store, NULL, NULL, NULL, ERR));
    const tl_list_options later[] = {{.flags = 1u << 31}, {.reserved[3] = &t}};
    for (int i = 0; i < 2; i++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_await(tl_kvstore_list_pages_async(store, &later[i], count_page, &t), ERR));
    assert_int_equal(t.pages, 0);
}

static void no_failed_call_shortens_a_listing(void)
{
    const tl_kvstore *store = filled(test_variant);
    bool came = true;
    for (int64_t moment = 0; came; moment++) {
        tally t = {0};
        tl_key_list *keys = NULL;
        fault_arm((fault){.sites = AT_ALLOCATION | AT_FILE_CALL, .after = moment});
        tl_code rc = tl_kvstore_list_pages(store, &(tl_list_options){.page_size = PAGE}, count_page,
                                           &t, ERR);
        if (!rc) rc = tl_kvstore_list(store, "", "", &keys, ERR);
        came = fault_disarm();
        assert_true(came || !rc);
        for (int n = 0; !rc && n < COUNT; n++) assert_true(t.seen[n] == 1 && t.sizes[n] == 40 * n);
        if (!rc) assert_int_equal(keys->count, COUNT);
        tl_key_list_release(keys);
    }
}

#define WITH_EACH_STORE(test)                                                                      \
    TEST_WITH(test, "memory"), TEST_WITH(test, "file"), TEST_WITH(test, "ocdbt"),                  \
        TEST_WITH(test, "kvstack")

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EACH_STORE(sizes_cost_no_read),
        WITH_EACH_STORE(options_narrow_the_listing),
        WITH_EACH_STORE(the_sink_may_delete_what_it_is_given),
        WITH_EACH_STORE(no_failed_call_shortens_a_listing),
        TEST(an_archive_gives_the_sizes_of_its_entries),
        TEST_WITH(a_shard_gives_the_sizes_of_decoded_values, "zarr"),
        TEST_WITH(a_shard_gives_the_sizes_of_decoded_values, "raw"),
        TEST_WITH(a_shard_gives_the_sizes_of_decoded_values, "gzip"),
        TEST(a_transaction_shows_its_own_changes),
        TEST(a_page_is_given_before_the_rest_is_read),
        TEST_WITH(the_sink_may_wait_for_a_commit, "own"),
        TEST_WITH(the_sink_may_wait_for_a_commit, "another"),
        TEST(the_failure_of_a_sink_is_the_outcome),
        TEST(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
