/* Compares the frames that are made and read block by block with c-blosc's own. */
#include "support.h"

#include <blosc.h>

#include "compress/blosc_blocks.h"
#include "kernel/shuffle.h"

static tl_compressor random_options(void)
{
    tl_compressor options = {.ops = &tl_blosc, .element_size = 1 << random_in(0, 3)};
    const int level = (int)(tl_streq(test_variant, "zstd") ? random_in(2, 4) : random_in(1, 9));
    const char *json =
        text("{'cname':'%s','clevel':%d,'shuffle':%d}", test_variant, level, (int)random_in(1, 2));
    OK(tl_blosc.configure(&options, tl_json_literal(&test_arena, json), ERR));
    return options;
}

/* Slopes, after `noise` bytes that do not shrink. */
static tl_bytes sample(int element_size, int64_t size, int64_t noise)
{
    char *data = zeroed(size);
    memcpy(data, random_bytes(noise), (size_t)noise);
    for (int64_t i = noise; i < size; i++)
        data[i] = (char)(i / element_size >> 4 * (i % element_size % 16));
    return (tl_bytes){data, size};
}

static tl_room their_frame(const tl_compressor *options, tl_bytes in)
{
    tl_room out = {zeroed(tl_blosc.bound(in.size)), tl_blosc.bound(in.size)};
    out.size = blosc_compress_ctx(options->level, options->shuffle, (size_t)options->element_size,
                                  (size_t)in.size, in.data, out.data, (size_t)out.size,
                                  test_variant, 0, 1);
    return out;
}

static void expect_blocks(tl_room frame, tl_bytes decoded)
{
    int64_t unit, table_size, offset, size;
    if (!tl_blosc_blocks.inspect(frame.data, frame.size, decoded.size, &unit, &table_size)) return;
    const int64_t count = tl_ceil_div(decoded.size, unit), first = random_in(0, count - 1);
    const int64_t end = random_in(first + 1, count),
                  bytes = tl_min(end * unit, decoded.size) - first * unit;
    OK(tl_blosc_blocks.locate(frame.data, first, end, &offset, &size, ERR));
    char *out = zeroed(bytes);
    const tl_bytes range = {memcpy(zeroed(size), frame.data + offset, (size_t)size), size};
    OK(tl_blosc_blocks.decode(frame.data, first, end, offset, range, out, ERR));
    assert_true(memcmp(out, decoded.data + first * unit, (size_t)bytes) == 0);
}

static void frames_pass_both_ways(void)
{
    int own = 0;
    for (int round = 0; round < 40; round++) {
        const tl_compressor options = random_options();
        const int64_t size = random_in(1, round % 2 ? 9000 : 1200000) & -(round % 5 ? 64 : 1);
        const int64_t noise = round % 4 == 3 ? tl_min(size, random_in(0, 2 * size)) : 0;
        const tl_bytes in = sample(options.element_size, size, noise);
        const tl_room theirs = their_frame(&options, in);
        tl_room ours = {zeroed(tl_blosc.bound(size)), tl_blosc.bound(size)},
                back = {zeroed(size), size};
        bool done;
        OK(tl_blosc_encode_blocks(&options, test_variant, in, &ours, &done, ERR));
        own += done;
        if (!done) OK(tl_blosc.encode(&options, in, &ours, ERR));
        assert_int_equal(ours.size, theirs.size);
        assert_int_equal(blosc_decompress_ctx(ours.data, back.data, (size_t)size, 1), size);
        assert_true(memcmp(back.data, in.data, (size_t)size) == 0);
        memset(back.data, 0, (size_t)size);
        OK(tl_blosc.decode((tl_bytes){theirs.data, theirs.size}, &back, ERR));
        assert_true(memcmp(back.data, in.data, (size_t)size) == 0);
        expect_blocks(theirs, in);
    }
    assert_true(own >= 20 || !tl_shuffle_is_fast(2));
}

/* Every shuffle, odd sizes of elements and blocks, and damage, with c-blosc as the judge. */
static void any_frame_decodes_as_in_c_blosc(void)
{
    int damaged = 0;
    for (int round = 0; round < 300; round++) {
        const int element = (int)random_in(1, 18);
        const int64_t size = element * random_in(1, 1500);
        const tl_bytes in = sample(element, size, random_in(0, size / 2));
        char *frame = zeroed(tl_blosc.bound(size)), *theirs = zeroed(size);
        const int stored = blosc_compress_ctx(
            1, (int)random_in(0, 2), (size_t)element, (size_t)size, in.data, frame,
            (size_t)tl_blosc.bound(size), test_variant, (size_t)random_in(0, size), 1);
        if (round % 2) frame[random_in(TL_BLOCK_HEADER, tl_min(stored - 1, 60))] ^= 0x21;
        const bool is_sound = blosc_decompress_ctx(frame, theirs, (size_t)size, 1) == size;
        tl_room ours = {zeroed(size), size};
        const tl_code rc = tl_blosc.decode((tl_bytes){frame, stored}, &ours, NULL);
        damaged += !is_sound;
        if (!is_sound || round % 2 == 0)
            assert_int_equal(rc, is_sound ? TL_OK : TL_FAILED_PRECONDITION);
        if (!rc) assert_true(memcmp(ours.data, theirs, (size_t)size) == 0);
    }
    assert_true(damaged > 10);
}

/* Encodes as the default codec does, and has both c-blosc and our own decoders read that. */
static tl_room expect_planes(int element_size, tl_bytes in)
{
    tl_compressor options = {.ops = &tl_blosc, .element_size = element_size};
    const char *json = text("{'cname':'zstd','clevel':1,'shuffle':1}");
    OK(tl_blosc.configure(&options, tl_json_literal(&test_arena, json), ERR));
    tl_room frame = {zeroed(tl_blosc.bound(in.size)), tl_blosc.bound(in.size)},
            back = {zeroed(in.size), in.size};
    OK(tl_blosc.encode(&options, in, &frame, ERR));
    assert_true(frame.size <= tl_blosc.bound(in.size));
    assert_int_equal(blosc_decompress_ctx(frame.data, back.data, (size_t)in.size, 1), in.size);
    assert_true(memcmp(back.data, in.data, (size_t)in.size) == 0);
    memset(back.data, 0, (size_t)in.size);
    OK(tl_blosc.decode((tl_bytes){frame.data, frame.size}, &back, ERR));
    assert_true(memcmp(back.data, in.data, (size_t)in.size) == 0);
    expect_blocks(frame, in);
    return frame;
}

static void planes_of_any_size_are_read_by_c_blosc(void)
{
    for (int round = 0; round < 72; round++) {
        const int element_size = 1 + round % 18;
        const int64_t most = round % 5 ? random_in(1, 3000) : 1300000 / element_size,
                      size = random_in(most / 2 + 1, most) * element_size + (round % 7 == 0);
        /* Nearly all noise puts the frame's size around its limit. */
        const int64_t noise[] = {0, size, random_in(0, size), tl_max(size - random_in(0, 200), 0)};
        expect_planes(element_size, sample(element_size, size, noise[random_in(0, 3)]));
    }
}

static void only_measurements_are_shuffled(void)
{
    enum { COUNT = 300001 };
    const int64_t size = COUNT * (int64_t)sizeof(uint32_t);
    uint32_t *labels = zeroed(size), *measured = zeroed(size), label = 0;
    const unsigned char *noise = (const unsigned char *)random_bytes(COUNT);
    /* Most of the labels are background, which a sample must look past. */
    for (int i = 0; i < COUNT; i++) {
        if (i % 40 == 0) label = (noise[i] % 8 + 1u) * 0x9e3779b9;
        labels[i] = i < COUNT / 10 ? label : 0;
        measured[i] = (uint32_t)i / 1000 << 8 | noise[i];
    }
    const tl_room of_labels = expect_planes(4, (tl_bytes){(char *)labels, size}),
                  of_measured = expect_planes(4, (tl_bytes){(char *)measured, size});
    assert_false(of_labels.data[TL_BLOSC_FLAGS_AT] & BLOSC_DOSHUFFLE);
    assert_true(of_labels.size < 5000);
    assert_true(of_measured.data[TL_BLOSC_FLAGS_AT] & BLOSC_DOSHUFFLE);
    assert_true(of_measured.size < COUNT + 5000);
    for (int64_t small = 256; small <= 65536; small *= 16) {
        const char *a = expect_planes(4, (tl_bytes){(char *)labels, small}).data,
                   *b = expect_planes(4, (tl_bytes){(char *)measured, small}).data;
        assert_false(a[TL_BLOSC_FLAGS_AT] & BLOSC_DOSHUFFLE);
        assert_true(b[TL_BLOSC_FLAGS_AT] & BLOSC_DOSHUFFLE);
    }
    assert_true(expect_planes(4, (tl_bytes){zeroed(size), size}).size < 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(frames_pass_both_ways, "lz4"),
        TEST_WITH(frames_pass_both_ways, "blosclz"),
        TEST_WITH(frames_pass_both_ways, "zstd"),
        TEST_WITH(any_frame_decodes_as_in_c_blosc, "lz4"),
        TEST_WITH(any_frame_decodes_as_in_c_blosc, "blosclz"),
        TEST_WITH(any_frame_decodes_as_in_c_blosc, "zlib"),
        TEST_WITH(any_frame_decodes_as_in_c_blosc, "zstd"),
        TEST(planes_of_any_size_are_read_by_c_blosc),
        TEST(only_measurements_are_shuffled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
