/* Dimension expressions and virtual views through the C API. */
#include "support.h"

#include <stdatomic.h>

static void release_array(void *array)
{
    tl_array_release(array);
}

static tl_array *kept(tl_code code, tl_array **array)
{
    OK(code);
    OK(tl_arena_adopt(&test_arena, *array, release_array, ERR));
    return *array;
}

static void expect_values(const tl_array *array, const int32_t *expected, size_t size)
{
    const int rank = tl_array_rank(array);
    assert_int_equal(tl_product(rank, tl_array_shape(array), 4), size);
    const tl_buffer target = tl_buffer_dense(zeroed((int64_t)size), tl_dtype_find("int32"), rank,
                                             tl_array_shape(array), TL_ORDER_C);
    OK(tl_array_read(array, &target, ERR));
    assert_memory_equal(target.data, expected, size);
}
#define EXPECT_VALUES(array, ...)                                                                  \
    expect_values(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}))

static tl_array *labelled(void)
{
    tl_array *array;
    return kept(
        tl_array_open(text("{'driver':'array','dtype':'int32','array':[[1,2,3,4],[5,6,7,8]],"
                           "'transform':{'input_shape':[2,4],'input_labels':['y','x']}}"),
                      NULL, &array, ERR),
        &array);
}

static void dimensions_are_selected_by_label(void)
{
    tl_array *view;
    const tl_dim_spec x = tl_dim_named("x"), first = tl_dim_at(0), unknown = tl_dim_named("z");
    const tl_term odd = tl_slice(1, TL_NONE, 2);
    const tl_dim_op ops[] = {{.kind = TL_OP_INDEX, .count = 1, .terms = &odd},
                             {.kind = TL_OP_TRANSPOSE, .count = 1, .targets = &first}};
    EXPECT_VALUES(kept(tl_array_apply(labelled(), &x, 1, ops, 2, &view, ERR), &view), 2, 6, 4, 8);
    EXPECT(TL_INVALID_ARGUMENT, tl_array_apply(labelled(), &unknown, 1, ops, 1, &view, ERR));
    expect_message("\"z\"");
}

static void views_compose(void)
{
    tl_array *view;
    const tl_layer layers[] = {{.array = labelled()}, {.array = labelled()}};
    kept(tl_array_concat(layers, 2, tl_dim_named("x"), NULL, &view, ERR), &view);
    kept(tl_array_cast(view, tl_dtype_find("float64"), &view, ERR), &view);
    kept(tl_array_downsample(view, (int64_t[]){2, 3}, "max", &view, ERR), &view);
    EXPECT_VALUES(kept(tl_array_cast(view, tl_dtype_find("int32"), &view, ERR), &view), 7, 8, 8);
}

static void means_round_half_to_even(void)
{
    for (const char *const *name = TL_NAMES("int8", "uint8", "int16", "uint16"); *name; name++)
        for (int64_t planes = 1; planes <= 2; planes++) {
            const tl_dtype *dtype = tl_dtype_find(*name), *wide = tl_dtype_find("int32");
            const int64_t shape[] = {planes, 2, 200};
            const tl_buffer data = tl_buffer_dense(random_bytes(1600), dtype, 3, shape, TL_ORDER_C);
            const tl_buffer copy = tl_buffer_dense(zeroed(3200), wide, 3, shape, TL_ORDER_C);
            tl_array *array, *view;
            kept(tl_array_from_buffer(&data, TL_READ, NULL, NULL, NULL, &array, ERR), &array);
            OK(tl_array_read(kept(tl_array_cast(array, wide, &view, ERR), &view), &copy, ERR));
            int32_t means[100];
            for (int i = 0; i < 100; i++) {
                double total = 0;
                for (int row = 0; row < 2 * planes; row++)
                    for (int k = 0; k < 2; k++)
                        total += ((int32_t *)copy.data)[200 * row + 2 * i + k];
                means[i] = (int32_t)__builtin_rint(total / (double)(4 * planes));
            }
            kept(tl_array_downsample(array, (int64_t[]){2, 2, 2}, "mean", &view, ERR), &view);
            expect_values(kept(tl_array_cast(view, wide, &view, ERR), &view), means, sizeof means);
        }
}

static tl_future *count_up(void *calls, tl_chunk_call *call)
{
    const int64_t first = tl_transform_dims(call->domain)[0].lower;
    ++*(atomic_int *)calls;
    if (first >= 6) {
        tl_future *promise = tl_promise_create();
        tl_promise_finish(promise, &(tl_error){.code = TL_UNAVAILABLE, .message = "Not yet"});
        return promise;
    }
    for (int64_t i = 0; i < call->buffer.shape[0]; i++)
        ((int32_t *)call->buffer.data)[i] = (int32_t)(first + i);
    return NULL;
}

static void functions_compute_only_the_chunks_that_are_needed(void)
{
    static atomic_int calls;
    tl_array *array, *view;
    const tl_open_options options = {
        .schema = text(
            "{'dtype':'int32','domain':{'shape':[8]},'chunk_layout':{'chunk':{'shape':[2]}}}")};
    kept(tl_array_virtual(&(tl_chunk_functions){.read = count_up, .user = &calls}, &options, &array,
                          ERR),
         &array);
    tl_term term = tl_slice(1, 4, 1);
    EXPECT_VALUES(kept(tl_array_index(array, &term, 1, TL_INDEX_DEFAULT, &view, ERR), &view), 1, 2,
                  3);
    assert_int_equal(calls, 2);
    tl_future *future = tl_array_read_new_async(array, TL_ORDER_C);
    EXPECT(TL_UNAVAILABLE, tl_future_result(future, ERR));
    expect_message("Not yet");
    tl_future_release(future);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(dimensions_are_selected_by_label), TEST(views_compose),
                                       TEST(means_round_half_to_even),
                                       TEST(functions_compute_only_the_chunks_that_are_needed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
