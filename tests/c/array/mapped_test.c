/* Views of mapped files hold what a read gives. */
#include "model.h"
#include "weights.h"

static const int64_t shape[] = {8, 6, 10};

static void expect_mapped(const model *m, region r)
{
    tl_future *future = tl_array_map_async(region_view(m->array, r));
    OK(tl_future_result(future, ERR));
    const tl_buffer *view = tl_future_value(future);
    for (int64_t i = 0; i < region_size(r); i++) {
        const char *at = view->data;
        for (int64_t d = 3, rest = i; d-- > 0; rest /= r.count[d])
            at += rest % r.count[d] * view->strides[d];
        assert_memory_equal(at, model_at(m, r, i), sizeof(int32_t));
    }
    tl_future_release(future);
}

static void expect_refusal(const tl_array *array, const char *why)
{
    tl_future *future = tl_array_map_async(array);
    EXPECT(TL_FAILED_PRECONDITION, tl_future_result(future, ERR));
    expect_message(why);
    tl_future_release(future);
}

static void inside_one_chunk(void)
{
    model m = model_create(on_disk("a"), test_variant, shape);
    const region inside = {{7, 3, 5}, {4, 2, 3}, {-1, 2, 2}};
    expect_refusal(region_view(m.array, inside), "not stored");
    model_write(&m, box_region(SHAPE(0, 0, 0), SHAPE(1, 1, 1)));
    expect_refusal(region_view(m.array, inside), "not stored");
    model_write(&m, whole_region(&m));
    expect_mapped(&m, inside);
    expect_refusal(m.array, "several chunks");
}

static void anywhere_in_a_tensor(void)
{
    const int64_t size = tl_product(3, shape, 4);
    model m = {.shape = {8, 6, 10}, .values = random_bytes(size)};
    const char *header = "{'w':{'dtype':'I32','shape':[8,6,10],'data_offsets':[0,1920]}}";
    const char *path = write_file("m.safetensors", weights_bytes(header, m.values, size));
    OK(tl_array_open(text("%s|safetensors:w", path), NULL, &m.array, ERR));
    keep_array(m.array);
    for (int round = 0; round < 50; round++) expect_mapped(&m, random_region(&m));
    remove_files("m.safetensors");
    expect_refusal(m.array, "has changed");
}

static void elsewhere_it_says_why(void)
{
    static const char *const cases[][2] = {
        {V3("8,6,10", BYTES "," ZSTD), "compressed"},
        {V3("8,6,10", BYTES "," CRC32C), "checksum"},
        {V3("8,6,10", BIG_ENDIAN_BYTES), "big-endian"},
        {V3("8,6,10", BYTES), "not a local file"},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        model m = model_create(IN_MEMORY, cases[i][0], shape);
        model_write(&m, whole_region(&m));
        expect_refusal(m.array, cases[i][1]);
    }
}

#define PLAIN V3("4,3,5", TRANSPOSE("2,0,1") "," BYTES)
#define SHARDED V3("8,6,10", SHARD("4,3,5", "start", BYTES))

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(inside_one_chunk, PLAIN),
        TEST_WITH(inside_one_chunk, SHARDED),
        TEST(anywhere_in_a_tensor),
        TEST(elsewhere_it_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
