/* Checks that reads of large chunks and of shards fetch what they need and little else. */
#include "model.h"
#include "runtime/future.h"
#include "spy.h"

#define RAW V3("32,96,128", BYTES)
#define SWAPPED V3("32,96,128", TRANSPOSE("2,0,1") "," BIG_ENDIAN_BYTES)
#define BLOCKS V3("32,96,128", BYTES "," BLOSC)
#define TURNED_BLOCKS V3("32,96,128", TRANSPOSE("1,2,0") "," BYTES "," BLOSC)
#define STREAM V3("32,96,128", TRANSPOSE("1,0,2") "," BYTES "," ZSTD)
#define SHARDED_BLOCKS V3("32,96,128", SHARD("16,96,128", "start", BYTES "," BLOSC))

static const int64_t shape[] = {32, 96, 128};
enum { PLANE_BYTES = 96 * 128 * 4 };

static model filled(const char *kvstore, const char *layout)
{
    model m = model_create(kvstore, layout, shape);
    model_write(&m, whole_region(&m));
    return m;
}

static int64_t bytes_for(const model *m, const int64_t *start, const int64_t *count)
{
    spy_reset(SPY_NEVER);
    model_check(m, box_region(start, count));
    return spy.bytes_read;
}

static void parts_of_large_chunks_are_right(void)
{
    model m = filled(on_disk("a"), test_variant);
    let_files_settle();
    for (int round = 0; round < 30; round++) {
        if (round == 15) spy_attach(tl_array_kvstore(m.array));
        model_check(&m, random_region(&m));
    }
    model_write(&m, random_region(&m));
    model_check(&m, whole_region(&m));
}

static void raw_chunks_give_only_the_bytes_asked_for(void)
{
    const model m = filled(IN_MEMORY, RAW);
    spy_attach(tl_array_kvstore(m.array));
    assert_int_equal(bytes_for(&m, SHAPE(5, 6, 7), SHAPE(1, 1, 1)), 4);
    assert_int_equal(bytes_for(&m, SHAPE(9, 0, 0), SHAPE(1, 96, 128)), PLANE_BYTES);
    assert_int_equal(bytes_for(&m, SHAPE(0, 50, 0), SHAPE(32, 1, 128)), 32 * 128 * 4);
}

static void scattered_rows_are_read_without_their_gaps(void)
{
    const model m = filled(IN_MEMORY, RAW);
    const int64_t planes[] = {30, 2, 17}, count = TL_COUNT(planes);
    const tl_term term = {.kind = TL_TERM_ARRAY, .rank = 1, .shape = &count, .data = planes};
    tl_array *view;
    OK(tl_array_index(m.array, &term, 1, TL_INDEX_DEFAULT, &view, ERR));
    spy_attach(tl_array_kvstore(m.array));
    spy_reset(SPY_NEVER);
    OK(tl_future_consume(tl_array_read_new_async(view, TL_ORDER_C), ERR));
    assert_int_equal(spy.bytes_read, count * PLANE_BYTES);
    tl_array_release(view);
}

static void blosc_chunks_give_only_the_blocks_asked_for(void)
{
    const model m = filled(IN_MEMORY, BLOCKS);
    spy_attach(tl_array_kvstore(m.array));
    assert_in_range(bytes_for(&m, SHAPE(9, 0, 0), SHAPE(1, 96, 128)), 1, 3 * PLANE_BYTES);
}

static void checksums_are_never_bypassed(void)
{
    const model m = filled(IN_MEMORY, V3("32,96,128", BYTES "," CRC32C));
    spy_attach(tl_array_kvstore(m.array));
    assert_int_equal(bytes_for(&m, SHAPE(5, 6, 7), SHAPE(1, 1, 1)), 32 * PLANE_BYTES + 4);
}

static void shard_indexes_are_cached_until_they_change(void)
{
    enum { CHUNK_BYTES = 8 * 8 * 8 * 4, INDEX_BYTES = 4 * 12 * 16 * 16 + 4 };
    model m = filled(IN_MEMORY, V3("32,96,128", SHARD("8,8,8", "end", BYTES)));
    spy_attach(tl_array_kvstore(m.array));
    const int64_t chunk[] = {8, 8, 8};
    assert_int_equal(bytes_for(&m, SHAPE(0, 0, 0), chunk), INDEX_BYTES + CHUNK_BYTES);
    assert_int_equal(bytes_for(&m, SHAPE(8, 16, 24), chunk), CHUNK_BYTES);
    assert_int_equal(bytes_for(&m, SHAPE(8, 16, 0), SHAPE(8, 8, 64)), 8 * CHUNK_BYTES);
    assert_int_equal(spy.ranges_read, 1);
    model_write(&m, box_region(SHAPE(8, 16, 24), chunk));
    assert_int_equal(bytes_for(&m, SHAPE(8, 16, 24), chunk), INDEX_BYTES + CHUNK_BYTES);
}

static void truncation_is_an_error_even_outside_the_part_read(void)
{
    const model m = filled(on_disk("a"), test_variant);
    const region corner = box_region(SHAPE(0, 0, 0), SHAPE(1, 1, 4));
    const tl_buffer target = region_buffer(corner, NULL);
    let_files_settle();
    model_check(&m, corner);
    for (int size = 1 << 19; size; size >>= 8) {
        set_file_size("a/c/0/0/0", size);
        const tl_code rc = tl_array_read(region_view(m.array, corner), &target, ERR);
        assert_true(rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION);
        expect_message("c/0/0/0");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(parts_of_large_chunks_are_right, RAW),
        TEST_WITH(parts_of_large_chunks_are_right, SWAPPED),
        TEST_WITH(parts_of_large_chunks_are_right, BLOCKS),
        TEST_WITH(parts_of_large_chunks_are_right, TURNED_BLOCKS),
        TEST_WITH(parts_of_large_chunks_are_right, SHARDED_BLOCKS),
        TEST_WITH(parts_of_large_chunks_are_right, STREAM),
        TEST(scattered_rows_are_read_without_their_gaps),
        TEST(raw_chunks_give_only_the_bytes_asked_for),
        TEST(blosc_chunks_give_only_the_blocks_asked_for),
        TEST(checksums_are_never_bypassed),
        TEST(shard_indexes_are_cached_until_they_change),
        TEST_WITH(truncation_is_an_error_even_outside_the_part_read, RAW),
        TEST_WITH(truncation_is_an_error_even_outside_the_part_read, BLOCKS),
        TEST_WITH(truncation_is_an_error_even_outside_the_part_read, STREAM),
        TEST_WITH(truncation_is_an_error_even_outside_the_part_read, SHARDED_BLOCKS),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
