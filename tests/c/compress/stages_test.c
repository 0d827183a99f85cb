/* Checks the stages that few formats have on good and damaged input, in buffers of exactly the
 * promised size. */
#include "support.h"

#include "compress/stages.h"
#include "formats/hdf5/filters.h"

enum { COUNT = 70 };

/* Chunks of the numbers i / 9 * 3 + 1, from h5py with hdf5plugin, and from pcodec. */
static const struct sample {
    const char *dtype, *base64;
    int filter, value_count; /* pcodec has no filter. */
    uint32_t values[10];
} samples[] = {
    /* szip */
    {"uint16", "jAAAAAAADGH8cD8eB8fA8fgcfwMf4EE=", 4, 4, {169, 8, 16, 70}},
    /* szip of planes */
    {"float32",
     "GAEAAAAAgABCAbgAfgAAAAF4AD4AHgABPADwAAAJ8ADgAAAP8ADAAB/wAIAABA/iDwjBwCA=",
     4,
     4,
     {169, 8, 32, 70}},
    /* scale-offset */
    {"int16",
     "BQAAAAgBAAAAAAAAAAAAAAAAAAAAAAAAAAAAxjGMYxjMYxjGMYyUpSlKUpYxjGMYxj3ve973vlKUpSlKVa1rWtQ=",
     6,
     10,
     {2, 0, 70, 0, 2, 1, 0, 1, 0, 0}},
    /* scale-offset of floats */
    {"float64",
     "BQAAAAgAAAAAAADwPwAAAAAAAAAAAAAAAAAAxjGMYxjMYxjGMYyUpSlKUpYxjGMYxj3ve973vlKUpSlKVa1rWtQ=",
     6,
     10,
     {0, 0, 70, 1, 8, 0, 0, 1, 0, 0}},
    /* lzf */
    {"uint16",
     "AgEAAeAGAQAE4AgBAAfgCAEACuAIAQAN4AgBABDgCAEAE+AIAQAW4AIBARYA",
     32000,
     3,
     {4, 261, 140}},
    /* lz4 */
    {"uint16",
     "AAAAAAAAAIwAAACAAAAAIywBAAIAHQQCAB0HAgAdCgIAHQ0CAB0QAgAaEwIAUAATABYAAAAADBYAFgAWABYAFgAW"
     "AA==",
     32004,
     1,
     {128}},
    /* bitshuffle */
    {"uint8",
     "/wH8AAD8AP7/AAAAAAAAAAAAAAAAAAAAB/Af/w8AB/Af+P8fAADgAAAAAAAAAAAAwH/A/wCAAAD//wAAAAAAABYW"
     "FhYWFg==",
     32008,
     5,
     {0, 4, 1, 24, 0}},
    /* bitshuffle with lz4 */
    {"uint16",
     "AAAAAAAAAIwAAABQAAAAHtD/AfwH8AAA/P8PAP7/CgBPAPj/AAEAI1AAAAAAAAAAABv/AR/AfwDA/x8AgB8AAOD/"
     "/wABAAhQAAAAAAAWABYAFgAWABYAFgA=",
     32008,
     5,
     {0, 4, 2, 40, 2}},
    /* bitshuffle with zstd */
    {"uint16",
     "AAAAAAAAAIwAACAAAAAANSi1L/0ggGUBADQC/wH8B/AfwH8AAPz/DwDA/wD+/wfwHwCAAAAA+P8fAOD//wACAAQm"
     "eQBOFgAWABYAFgAWABYA",
     32008,
     6,
     {0, 4, 2, 0, 3, 3}},
    /* zfp */
    {"float32",
     "AQorQGElSDSvT1BYCZLoQkqQGNRgsSSzQWJVg8SqBosVNVisKEJjua+PUFgRGhsmpAiNVRShsSYhIyxWFWGxKg==",
     32013,
     4,
     {269504785, 91252346, 1106, 2281701376}},
    /* n-bit */
    {"uint16",
     "CEIQhCEJCEIQhCEOc5znOc6lKUpSlKa1rWta1sIQhCEIQnOc5znOdrWta1g=",
     5,
     8,
     {8, 0, 70, 1, 2, 0, 5, 0}},
    /* pcodec multiples */
    {"uint16", "cGNvIQMAhhEEAQdFAAAxABByAwDG/x8oAwACRgAggABAAAAAAAAAANCUxwvdf+fP7n0HGwA="},
    /* pcodec convolution */
    {"int32",
     "cGNvIQMAhhEEAQNFAAAwXvBFyLPaOAcwnKR2HLoku+GeAAAOAAAACDgCAAAABQEAAIABAACAcnU3ADKJ3v5VVQAA"},
    /* pcodec float multiples */
    {"float32",
     "cGNvIQMAhhEEAQVFAAACAADwCxAAEAAAADQgAAAAAAAIAAAAAAAAAIBhGIZhGIbBMAzDMAzDSJIkSZIkSRiGYRiG"
     "YZjneZ7neZ5HkiRJkiRJqqqqqqoKAA=="},
    /* pcodec lookback */
    {"float32",
     "cGNvIQMAhhEEAQVFAACTIAZAACAAAAAAOAGAHAAAABBgADAAAD4QAAAAAAAAAADAXwCLAjsJWhdsWgA6AAmAAsAA"
     "YAAAAAAA"},
    /* pcodec dictionary */
    {"float64",
     "cGNvIQMAhhEEAQZFAACEAAAAAAAAAAAAHMAAAAAAAAAzwAAAAAAAADDAAAAAAAAAJMAAAAAAAAAqwAAAAAAAAPC/"
     "AAAAAAAAEMAAAAAAAAA2wAABAAAAAIABbdu2tW3bNgAAALZt20aSJElJkiQlSZLk//8DAA=="},
};

static const char *numbers(const tl_dtype *dtype)
{
    char *data = zeroed((int64_t)COUNT * dtype->size);
    for (int64_t i = 0; i < COUNT; i++)
        tl_convert_numbers(dtype, data + i * dtype->size, tl_dtype_find("int64"),
                           &(int64_t){i / 9 * 3 + 1}, 1);
    return data;
}

/* Whether it decodes to `size` bytes that are `expected`, which may be NULL for any. */
static bool decodes(const tl_pipeline *pipeline, tl_bytes in, int64_t size, const char *expected)
{
    char *own = malloc((size_t)tl_max(in.size, 1)), *out = malloc((size_t)size);
    const char *result;
    assert_true(own && out);
    in.data = memcpy(own, in.data, (size_t)in.size);
    const tl_code rc = tl_pipeline_decode(pipeline, in, out, size, &result, ERR);
    if (rc && rc != TL_DATA_LOSS) EXPECT(TL_FAILED_PRECONDITION, rc);
    if (!rc && expected) assert_memory_equal(result, expected, (size_t)size);
    free(own);
    free(out);
    return !rc;
}

/* Only padding may be cut off unnoticed. A flipped bit may give other numbers. */
static void check(const tl_pipeline *pipeline, tl_room stored, const tl_dtype *dtype)
{
    const int64_t size = (int64_t)COUNT * dtype->size;
    const char *expected = numbers(dtype);
    const tl_bytes whole = {stored.data, stored.size};
    assert_true(decodes(pipeline, whole, size, expected));
    assert_false(decodes(pipeline, whole, size - 1, NULL));
    assert_false(decodes(pipeline, whole, size + 1, NULL));
    for (int64_t cut = 0; cut < stored.size; cut++)
        if (decodes(pipeline, (tl_bytes){stored.data, cut}, size, expected))
            assert_true(stored.size - cut < 8);
    for (int64_t bit = 0; bit < 8 * stored.size; bit++) {
        const char before = stored.data[bit / 8];
        stored.data[bit / 8] = (char)(before ^ 1 << bit % 8);
        decodes(pipeline, whole, size, NULL);
        stored.data[bit / 8] = before;
    }
}

static tl_room stored_of(const struct sample *s)
{
    const int64_t size = (int64_t)strcspn(s->base64, "=") * 3 / 4;
    const tl_room stored = {zeroed(size), size};
    assert_true(tl_base64_decode(s->base64, stored.data, (size_t)size));
    return stored;
}

static tl_code pipeline_of(const struct sample *s, tl_pipeline *out)
{
    const tl_hdf5_filter filter = {
        .id = s->filter, .value_count = s->value_count, .values = s->values};
    const tl_hdf5_filters filters = {
        .count = 1, .list = &filter, .element_size = tl_dtype_find(s->dtype)->size};
    *out = (tl_pipeline){.count = 1, .stages = {{.ops = &tl_pcodec}}};
    return s->filter ? tl_hdf5_pipeline(&test_arena, &filters, 0, out, ERR) : TL_OK;
}

static void chunks_of_other_writers(void)
{
    for (const struct sample *s = samples; s < samples + TL_COUNT(samples); s++) {
        tl_pipeline pipeline;
        OK(pipeline_of(s, &pipeline));
        check(&pipeline, stored_of(s), tl_dtype_find(s->dtype));
    }
}

static void damaged_parameters_stay_in_bounds(void)
{
    for (const struct sample *s = samples; s < samples + TL_COUNT(samples); s++) {
        const tl_room stored = stored_of(s);
        for (int bit = 0; bit < 33 * s->value_count; bit++) {
            struct sample changed = *s;
            tl_pipeline pipeline;
            if (bit % 33 < 32)
                changed.values[bit / 33] ^= tl_bit(bit % 33);
            else
                changed.value_count = bit / 33;
            if (!pipeline_of(&changed, &pipeline))
                decodes(&pipeline, (tl_bytes){stored.data, stored.size},
                        (int64_t)COUNT * tl_dtype_find(s->dtype)->size, NULL);
        }
    }
}

static void only_filters_that_a_chunk_passed_must_be_known(void)
{
    const tl_hdf5_filter list[] = {{.id = 2}, {.id = 999, .name = "odd\033"}, {.id = 6}};
    const tl_hdf5_filters filters = {.count = 3, .list = list, .element_size = 4};
    tl_pipeline pipeline;
    const tl_json *json;
    EXPECT(TL_UNIMPLEMENTED, tl_hdf5_pipeline(&test_arena, &filters, 0, &pipeline, ERR));
    expect_message("999 (\"odd\\u001b\")");
    OK(tl_hdf5_pipeline(&test_arena, &filters, 2, &pipeline, ERR));
    assert_int_equal(pipeline.count, 2);
    EXPECT(TL_UNIMPLEMENTED, tl_hdf5_filters_to_numcodecs(&test_arena, &filters, 2, &json, ERR));
    expect_message("scale-offset");
    OK(tl_hdf5_filters_to_numcodecs(&test_arena, &filters, 6, &json, ERR));
    assert_string_equal(tl_json_spell(&test_arena, json),
                        text("[{'id':'shuffle','elementsize':4}]"));
}

static void round_trip(const tl_pipeline *pipeline, const tl_dtype *dtype)
{
    const int64_t size = (int64_t)COUNT * dtype->size, bound = tl_pipeline_bound(pipeline, size);
    tl_room room = {zeroed(bound), bound};
    OK(tl_pipeline_encode(pipeline, (tl_bytes){numbers(dtype), size}, &room, ERR));
    check(pipeline, room, dtype);
}

static void stages_that_also_encode(void)
{
    static const struct {
        tl_stage_maker *make;
        const char *dtype, *options;
    } cases[] = {{tl_make_zfp, "uint8", "{'mode':'reversible'}"},
                 {tl_make_zfp, "float16", "{'mode':'fixed_accuracy','tolerance':1e-5}"},
                 {tl_make_zfp, "uint64", "{'mode':'reversible'}"},
                 {tl_make_zfpy, "float64", "{}"},
                 {tl_make_zfpy, "int32", "{}"},
                 {tl_make_packed_bits, "int64", "{'last_bit':60,'padding_encoding':'first_byte'}"},
                 {tl_make_packed_bits, "uint8", "{'last_bit':4}"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        tl_chunk_form form = {
            .type.dtype = tl_dtype_find(cases[i].dtype), .rank = 3, .shape = {2, 5, 7}};
        tl_pipeline inner = {.count = 2}, outer = {.count = 1};
        OK(tl_make_transpose(&test_arena, &form, (int[]){2, 0, 1}, &inner.stages[0], ERR));
        OK(cases[i].make(&test_arena, &form,
                         tl_json_literal(&test_arena, text("%s", cases[i].options)),
                         &inner.stages[1], ERR));
        round_trip(&inner, form.type.dtype);
        OK(tl_pipeline_add(&inner, &tl_crc32c, NULL, 1, ERR));
        OK(tl_make_conditional(&test_arena, &inner, 2, &outer.stages[0], ERR));
        round_trip(&outer, form.type.dtype);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(chunks_of_other_writers),
        TEST(damaged_parameters_stay_in_bounds),
        TEST(only_filters_that_a_chunk_passed_must_be_known),
        TEST(stages_that_also_encode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
