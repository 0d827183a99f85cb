/* OCDBT over a store that fails, with records that are bent, and under threads. */
#include "model.h"

#include <pthread.h>

#include "runtime/future.h"
#include "spy.h"
#include "stores/ocdbt/parts.h"

static const int64_t shape[] = {8, 7, 4};
#define LAYOUT V3("4,2,4", BYTES)

/* The variant is the kind of manifest. */
static const char *database(void)
{
    return text("{'driver':'ocdbt','base':%s,'config':{'manifest_kind':'%s','compression':null,"
                "'max_decoded_node_bytes':500,'version_tree_arity_log2':1}}",
                on_disk("db"), test_variant);
}

static void a_failed_write_leaves_all_old_or_all_new(void)
{
    model m = model_create(database(), LAYOUT, shape);
    const region part = box_region(SHAPE(1, 1, 0), SHAPE(6, 5, 4));
    const tl_array *view = region_view(m.array, part);
    spy_attach(tl_kvstore_base(tl_array_kvstore(m.array)));
    int failures = 0;
    for (bool fired = true; fired; failures += fired) {
        model_write(&m, whole_region(&m));
        const int32_t *before = model_snapshot(&m);
        const tl_buffer source = model_change(&m, part);
        spy_reset(failures);
        const tl_code rc = tl_array_write(view, &source, ERR);
        fired = spy.operations > failures;
        spy_reset(SPY_NEVER);
        if (rc) EXPECT(fired ? TL_UNAVAILABLE : TL_OK, rc);
        model_check_old_or_new(&m, rc ? before : m.values, shape);
        assert_int_equal(count_files(".__lock"), 0);
    }
    assert_true(failures > 10);
}

/* A value shows before its commit if it is too large to share a file, or is written in place. */
static void a_write_that_outlasts_the_grace_period_fails(void)
{
    const char *spec = text("{'driver':'ocdbt','manifest':%s,'base':{'driver':'file','path':'%s/db/"
                            "','file_io_locking':{'mode':'%s'}}}",
                            on_disk("db"), test_folder, test_variant);
    const tl_kvstore *store = tl_array_kvstore(model_create(spec, LAYOUT, shape).array);
    const int64_t size = TL_OCDBT_MOST_SHARED + tl_streq(test_variant, "os");
    tl_flush flush = {0};
    tl_writer *writer;
    OK(tl_kv_begin_write(store, "late", (tl_write_options){.flush = &flush}, &writer, ERR));
    OK(writer->ops->append(writer, zeroed(size), size, ERR));
    OK(writer->ops->commit(writer, false, NULL, &(tl_generation){0}, ERR));
    writer->ops->destroy(writer);
    OK(tl_future_consume(tl_ocdbt_gc_async(spec, "{\"keep\":1,\"grace\":0}", NULL), ERR));
    EXPECT(TL_FAILED_PRECONDITION, tl_kv_flush(store, &flush, TL_OK, ERR));
    expect_message("longer grace period");
    bool exists;
    OK(tl_kv_exists(store, "late", &exists, ERR));
    assert_false(exists);
}

static tl_code decode(tl_bytes stored, int kind)
{
    tl_arena arena = {0};
    const tl_ocdbt_location from = {"child/d/file", 6};
    tl_ocdbt_history history;
    const tl_code rc =
        kind == 0 ? tl_ocdbt_decode_manifest(&arena, stored, &(tl_ocdbt_config){0}, &history, ERR)
        : kind == 1
            ? tl_ocdbt_decode_history(&arena, stored, &from, &(int){0}, &(int){0}, &history, ERR)
            : tl_ocdbt_decode_node(&arena, stored, &from, (tl_bytes){"p", 1},
                                   &(tl_ocdbt_entries){0}, &(int64_t){0}, ERR);
    tl_arena_free(&arena);
    return rc;
}

/* Each mutation gets the right length and checksum, so that it reaches the decoder. */
static void bend(tl_builder *record, int kind)
{
    static const char bytes[] = {0, 1, 2, 0x7f, (char)0x80, (char)0xff};
    const int64_t whole = (int64_t)record->length;
    int refused = 0;
    OK(decode((tl_bytes){record->data, whole}, kind));
    for (int round = 0; round < 5000; round++) {
        const int64_t size = round % 8 ? whole : random_in(19, whole);
        char *bent = malloc((size_t)size);
        assert_non_null(bent);
        memcpy(bent, record->data, (size_t)size);
        for (int64_t n = random_in(1, 3); n > 0; n--)
            bent[random_in(12, size - 5)] = bytes[random_in(0, sizeof bytes - 1)];
        memcpy(bent + 4, &size, sizeof size);
        const uint32_t sum = tl_crc32c.checksum((tl_bytes){bent, size - 4});
        memcpy(bent + size - 4, &sum, sizeof sum);
        const tl_code rc = decode((tl_bytes){bent, size}, kind);
        free(bent);
        if (rc && rc != TL_UNIMPLEMENTED) EXPECT(TL_DATA_LOSS, rc);
        refused += rc != TL_OK;
    }
    assert_in_range(refused, 1000, 4900);
    free(record->data);
    *record = (tl_builder){0};
}

static void bent_records_are_refused_or_decoded(void)
{
    const tl_ocdbt_config config = {.arity = 1};
    const tl_ocdbt_location one = {"d/one", 0, 5, 300}, two = {"sub/d/two", 4, 1000, 20};
    tl_ocdbt_version spans[] = {{4, 10, 2, one, .count = 4}, {6, 20, 1, two, .count = 2}},
                     versions[] = {{7, 30}, {8, 40, 1, one, {3, 2, 1}}};
    const tl_ocdbt_history history = {spans, versions, 2, 2};
    const tl_ocdbt_entry values[] = {{{"ab", 2}, one},
                                     {{"abc", 3}, {.size = 4}, .data = "here"},
                                     {{"b", 1}, two}},
                         children[] = {{{"ab", 2}, one, .prefix_length = 1},
                                       {{"acd", 3}, two, .prefix_length = 3}};
    tl_builder record = {0};
    OK(tl_ocdbt_encode_manifest(&config, &history, &record, ERR));
    bend(&record, 0);
    for (int height = 0; height < 2; height++) {
        OK(tl_ocdbt_encode_history(&config, height, &history, &record, ERR));
        bend(&record, 1);
        const tl_ocdbt_entries node = {height, height ? 2 : 3, height ? children : values};
        OK(tl_ocdbt_encode_node(&config, node, 0, &record, ERR));
        bend(&record, 2);
    }
}

typedef struct scribe {
    pthread_t thread;
    const tl_array *view;
    tl_buffer source;
    tl_code code;
} scribe;

static void *write_often(void *arg)
{
    scribe *s = arg;
    int32_t *values = s->source.data;
    for (int round = 0; round < 10 && !s->code; round++) {
        for (int64_t i = 0; i < shape[0] * shape[1]; i++) values[i]++;
        s->code = tl_array_write(s->view, &s->source, NULL);
    }
    return NULL;
}

/* Each thread has its own handle, and a plane that crosses every chunk. */
static void threads_and_gc_lose_nothing(void)
{
    model m = model_create(database(), LAYOUT, shape);
    scribe scribes[4] = {0};
    for (int i = 0; i < 4; i++) {
        const region plane = box_region(SHAPE(0, 0, i), SHAPE(8, 7, 1));
        const model own = model_from_spec(array_spec(database(), LAYOUT, shape), shape);
        scribes[i].view = region_view(own.array, plane);
        scribes[i].source = region_buffer(plane, zeroed(4 * region_size(plane)));
        for (int64_t k = 0; k < region_size(plane); k++) *model_at(&m, plane, k) = 10;
    }
    for (scribe *s = scribes; s < scribes + 4; s++)
        assert_int_equal(pthread_create(&s->thread, NULL, write_often, s), 0);
    const tl_code meanwhile =
        tl_future_consume(tl_ocdbt_gc_async(database(), "{\"keep\":1}", NULL), ERR);
    for (scribe *s = scribes; s < scribes + 4; s++) pthread_join(s->thread, NULL);
    OK(meanwhile);
    for (scribe *s = scribes; s < scribes + 4; s++) OK(s->code);
    const int files = count_files("");
    OK(tl_future_consume(tl_ocdbt_gc_async(database(), "{\"keep\":1,\"grace\":0}", NULL), ERR));
    assert_true(count_files("") < files);
    model_check(&m, whole_region(&m));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(a_failed_write_leaves_all_old_or_all_new, "single"),
        TEST_WITH(a_failed_write_leaves_all_old_or_all_new, "numbered"),
        TEST_WITH(a_write_that_outlasts_the_grace_period_fails, "os"),
        TEST_WITH(a_write_that_outlasts_the_grace_period_fails, "non_atomic"),
        TEST(bent_records_are_refused_or_decoded),
        TEST_WITH(threads_and_gc_lose_nothing, "single"),
        TEST_WITH(threads_and_gc_lose_nothing, "numbered"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
