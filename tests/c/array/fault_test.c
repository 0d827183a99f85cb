/* Fails each operation of the store in turn, and checks what is left. */
#include "model.h"
#include "spy.h"

#define PLAIN V3("4,4,4", BYTES "," ZSTD)
#define INDEX_AT_START V3("4,4,4", SHARD("2,2,2", "start", BYTES))
#define INDEX_AT_END V3("4,4,4", SHARD("2,2,2", "end", BYTES "," ZSTD))

static const int64_t shape[] = {8, 7, 4}, chunk[] = {4, 4, 4};

static void sweep_writes(const char *kvstore)
{
    model m = model_create(kvstore, test_variant, shape);
    spy_attach(tl_array_kvstore(m.array));
    const region part = box_region(SHAPE(0, 0, 0), SHAPE(5, 5, 4));
    for (int64_t n = 0;; n++) {
        model_write(&m, whole_region(&m));
        const int32_t *before = model_snapshot(&m);
        const tl_buffer source = model_change(&m, part);
        spy_reset(n);
        const tl_code rc = tl_array_write(region_view(m.array, part), &source, ERR);
        const bool fired = spy.operations > n;
        spy_reset(SPY_NEVER);
        EXPECT(fired ? TL_UNAVAILABLE : TL_OK, rc);
        model_check_old_or_new(&m, before, chunk);
        assert_int_equal(count_files(".__lock"), 0);
        if (fired) continue;
        assert_true(n > 8);
        model_check(&m, whole_region(&m));
        return;
    }
}

static void failed_writes_leave_keys_old_or_new(void)
{
    sweep_writes(IN_MEMORY);
    sweep_writes(on_disk("a"));
}

static void failed_reads_name_the_key(void)
{
    model m = model_create(IN_MEMORY, test_variant, shape);
    model_write(&m, whole_region(&m));
    spy_attach(tl_array_kvstore(m.array));
    const tl_buffer target = region_buffer(whole_region(&m), NULL);
    int64_t n = 0;
    for (spy_reset(n); tl_array_read(m.array, &target, ERR); spy_reset(++n)) {
        assert_int_equal(test_error.code, TL_UNAVAILABLE);
        expect_message(strstr(test_error.message, "zarr.json") ? "\"zarr.json\"" : "\"c/");
    }
    assert_true(n >= 8 && spy.operations <= n);
    assert_memory_equal(target.data, m.values, 4 * (size_t)region_size(whole_region(&m)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(failed_writes_leave_keys_old_or_new, PLAIN),
        TEST_WITH(failed_writes_leave_keys_old_or_new, INDEX_AT_START),
        TEST_WITH(failed_writes_leave_keys_old_or_new, INDEX_AT_END),
        TEST_WITH(failed_reads_name_the_key, PLAIN),
        TEST_WITH(failed_reads_name_the_key, INDEX_AT_END),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
