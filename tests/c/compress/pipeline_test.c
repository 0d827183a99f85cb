/* Checks every compressor on good and damaged input, in buffers of exactly the promised size. */
#include "support.h"

#include "compress/compress.h"

/* A stage for each compressor that the variant names. */
static tl_pipeline pipeline_of_variant(void)
{
    const tl_compressor_ops *const all[] = {&tl_shuffle, &tl_blosc,  &tl_bzip2,   &tl_gzip,
                                            &tl_zlib,    &tl_zstd,   &tl_xz,      &tl_sized_lz4,
                                            &tl_lzma,    &tl_crc32c, &tl_adler32, &tl_fletcher32};
    const tl_json *options = tl_json_literal(
        &test_arena, text("{'level':1,'clevel':5,'cname':'lz4','preset':0,'elementsize':1}"));
    tl_pipeline pipeline = {0};
    for (size_t i = 0; i < TL_COUNT(all); i++)
        if (strstr(test_variant, all[i]->name))
            OK(tl_pipeline_add(&pipeline, all[i], options, 4, ERR));
    assert_true(pipeline.count > 0);
    return pipeline;
}

static char *compressible(int64_t size)
{
    char *data = random_bytes(size);
    for (int64_t i = 0; i < size; i++) data[i] &= 3;
    return data;
}

static tl_room encode(const char *data, int64_t size)
{
    const tl_pipeline pipeline = pipeline_of_variant();
    const int64_t bound = tl_pipeline_bound(&pipeline, size);
    tl_room room = {zeroed(bound), bound};
    OK(tl_pipeline_encode(&pipeline, (tl_bytes){data, size}, &room, ERR));
    assert_in_range(room.size, 1, bound);
    return room;
}

/* The decoded bytes, or NULL if the input is reported as damaged. */
static const char *decode(const char *stored, int64_t stored_size, int64_t size)
{
    const tl_pipeline pipeline = pipeline_of_variant();
    const tl_bytes in = {memcpy(zeroed(stored_size), stored, (size_t)stored_size), stored_size};
    const char *result;
    const tl_code rc = tl_pipeline_decode(&pipeline, in, zeroed(size), size, &result, ERR);
    if (rc && rc != TL_DATA_LOSS) EXPECT(TL_FAILED_PRECONDITION, rc);
    return rc ? NULL : result;
}

static void round_trips(void)
{
    for (int64_t size = 1; size < 500000; size = 5 * size + 2) {
        for (int noisy = 0; noisy < 2; noisy++) {
            const char *data = noisy ? random_bytes(size) : compressible(size);
            const tl_room stored = encode(data, size);
            const char *result = decode(stored.data, stored.size, size);
            assert_true(result && memcmp(result, data, (size_t)size) == 0);
        }
    }
}

static void unknown_sizes_are_found_up_to_a_limit(void)
{
    enum { SIZE = 300000 };
    const tl_pipeline pipeline = pipeline_of_variant();
    const tl_room stored = encode(zeroed(SIZE), SIZE);
    const tl_bytes in = {stored.data, stored.size};
    tl_scratch space = {0};
    tl_bytes result;
    OK(tl_pipeline_decode_any(&pipeline, in, TL_GIB, TL_LIMIT_CHUNK_BYTES, &space, &result, ERR));
    assert_int_equal(result.size, SIZE);
    assert_memory_equal(result.data, zeroed(SIZE), SIZE);
    if (!tl_pipeline_is_fixed(&pipeline))
        EXPECT(TL_FAILED_PRECONDITION,
               tl_pipeline_decode_any(&pipeline, in, SIZE - 1, TL_LIMIT_CHUNK_BYTES, &space,
                                      &result, ERR));
    tl_scratch_release(&space);
}

static void wrong_lengths_are_refused(void)
{
    enum { SIZE = 1000, BOMB = 4 << 20 };
    const tl_room stored = encode(compressible(SIZE), SIZE), bomb = encode(zeroed(BOMB), BOMB);
    for (int64_t size = 0; size < stored.size; size++) assert_null(decode(stored.data, size, SIZE));
    assert_null(decode(stored.data, stored.size, SIZE - 1));
    assert_null(decode(stored.data, stored.size, SIZE + 1));
    assert_null(decode(bomb.data, bomb.size, SIZE));
}

/* zlib's checksum, which is weak enough to miss some damage to data as uniform as ours. */
static uint32_t adler32(const char *data, int size)
{
    uint32_t low = 1, high = 0;
    for (int i = 0; i < size; i++) {
        low = (low + (uint8_t)data[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

static void flipped_bits_never_pass_a_checksum(void)
{
    enum { SIZE = 1000 };
    const char *data = compressible(SIZE);
    const tl_room stored = encode(data, SIZE);
    const bool unchecked = tl_streq(test_variant, "blosc") || tl_streq(test_variant, "zstd") ||
                           tl_streq(test_variant, "lz4");
    int refused = 0;
    for (int64_t i = 0; i < stored.size; i++) {
        const char intact = stored.data[i];
        stored.data[i] = (char)(intact ^ 1 << random_in(0, 7));
        const char *result = decode(stored.data, stored.size, SIZE);
        if (result && tl_streq(test_variant, "zlib"))
            assert_int_equal(adler32(result, SIZE), adler32(data, SIZE));
        else if (result && !unchecked)
            assert_memory_equal(result, data, SIZE);
        refused += !result;
        stored.data[i] = intact;
    }
    assert_true(refused > 0);
}

static void crc32c_follows_its_definition(void)
{
    assert_int_equal(tl_crc32c.checksum((tl_bytes){"123456789", 9}), 0xe3069283);
    const char *data = random_bytes(3000);
    uint32_t state = UINT32_MAX;
    for (int size = 0; size < 3000; size++) {
        assert_int_equal(tl_crc32c.checksum((tl_bytes){data, size}), ~state);
        state ^= (uint8_t)data[size];
        for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
    }
}

static void zstd_stops_early_only_where_nothing_goes_unchecked(void)
{
    const int64_t size = 700000;
    const char *data = compressible(size);
    const tl_room stored = encode(data, size);
    const tl_bytes in = {stored.data, stored.size};
    for (int64_t needed = 1; needed < 512 * TL_KIB; needed = 2 * needed + needed % 2) {
        const tl_room start = {zeroed(needed), needed};
        assert_true(tl_zstd.decode_start(in, size, start));
        assert_true(memcmp(start.data, data, (size_t)needed) == 0);
    }
    const tl_room start = {zeroed(size), 10};
    assert_false(tl_zstd.decode_start(in, size + 1, start));
    assert_false(tl_zstd.decode_start((tl_bytes){in.data, in.size - 1}, size, start));
    assert_false(tl_zstd.decode_start(in, size, (tl_room){start.data, size - 1}));
    tl_room checked = {zeroed(tl_zstd.bound(size)), tl_zstd.bound(size)};
    OK(tl_zstd.encode(&(tl_compressor){.with_checksum = true}, (tl_bytes){data, size}, &checked,
                      ERR));
    assert_false(tl_zstd.decode_start((tl_bytes){checked.data, checked.size}, size, start));
    assert_true(memcmp(decode(in.data, in.size, size), data, (size_t)size) == 0);
}

#define STAGES(names)                                                                              \
    TEST_WITH(round_trips, names), TEST_WITH(wrong_lengths_are_refused, names),                    \
        TEST_WITH(flipped_bits_never_pass_a_checksum, names),                                      \
        TEST_WITH(unknown_sizes_are_found_up_to_a_limit, names)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STAGES("blosc"),
        STAGES("bzip2"),
        STAGES("gzip"),
        STAGES("zlib"),
        STAGES("zstd"),
        STAGES("xz"),
        STAGES("lz4"),
        STAGES("crc32c"),
        STAGES("adler32"),
        STAGES("shuffle+lzma+fletcher32"),
        STAGES("blosc+gzip+zstd"),
        STAGES("zstd+crc32c"),
        TEST_WITH(zstd_stops_early_only_where_nothing_goes_unchecked, "zstd"),
        TEST(crc32c_follows_its_definition),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
