/* Writes .npy files and reads them back, whole and damaged. */
#include "formats/npy/npy.h"

#include <stdio.h>

#include "array/driver.h"
#include "support.h"
#include "tensorlith/operand.h"

static tl_code open_npy(const char *name, tl_array **out)
{
    const char *url = text("file://%s/%s|npy", test_folder, name);
    return tl_array_keep(&test_arena, tl_array_open(url, NULL, out, ERR), out, ERR);
}

/* Under the source's budget. */
static tl_code write_npy(const tl_array *source, const char *name)
{
    const char *url = text("file://%s/%s|npy", test_folder, name);
    return tl_future_consume(tl_copy_from_async(&(tl_operand){.array = source}, url, NULL, NULL),
                             ERR);
}

static tl_buffer read_all(const tl_array *array)
{
    const int rank = tl_array_rank(array);
    const tl_dtype *dtype = tl_array_dtype(array);
    const tl_buffer all = tl_buffer_dense(zeroed(tl_product(rank, array->shape, dtype->size) + 1),
                                          dtype, rank, array->shape, TL_ORDER_C);
    OK(tl_array_read(array, &all, ERR));
    return all;
}

static tl_array *random_array(const char *dtype, int rank, const int64_t *shape, int64_t budget)
{
    const tl_open_options options = {
        TL_CREATE, .dtype = tl_dtype_find(dtype), .shape = shape, .rank = rank,
        .schema = text("{'chunk_layout':{'chunk':{'elements':%d}}}", (int)random_in(20, 400))};
    const char *spec = text("{'driver':'zarr3','kvstore':'memory://','memory_limit':"
                            "{'total_bytes_limit':%d}}",
                            (int)budget);
    tl_array *array;
    OK(tl_array_keep(&test_arena, tl_array_open(spec, &options, &array, ERR), &array, ERR));
    const tl_buffer data =
        tl_buffer_dense(random_bytes(tl_product(rank, shape, options.dtype->size) + 1),
                        options.dtype, rank, shape, TL_ORDER_C);
    OK(tl_array_write(array, &data, ERR));
    return array;
}

/* Shifted, and with each dimension perhaps reversed or thinned. */
static tl_array *random_view(const tl_array *array)
{
    const int rank = tl_array_rank(array);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        const int64_t step = random_in(0, 2) ? random_in(1, 2) : -1, origin = random_in(-9, 9);
        const int input = rank - 1 - d;
        dims[input] = tl_dim_explicit(origin, origin + array->shape[d] / tl_abs(step));
        maps[d] = tl_map_strided(input, (step < 0 ? array->shape[d] - 1 : 0) - origin * step, step);
    }
    tl_transform *t;
    tl_array *view;
    OK(tl_transform_keep(&test_arena, tl_transform_build(rank, dims, rank, maps, &t, ERR), &t,
                         ERR));
    OK(tl_array_keep(&test_arena, tl_array_with_transform(array, t, &view, ERR), &view, ERR));
    return view;
}

static void views_come_back(void)
{
    static const char *const types[] = {"uint8", "int16", "float16", "float64", "complex64"};
    for (int round = 0; round < 60; round++) {
        const int rank = round % 4;
        int64_t shape[3];
        for (int d = 0; d < rank; d++) shape[d] = random_in(1, 30);
        const tl_array *view =
            random_view(random_array(types[round % 5], rank, shape, 1 << random_in(6, 16)));
        const char *name = text("%d.npy", round);
        tl_array *back;
        OK(write_npy(view, name));
        OK(open_npy(name, &back));
        assert_ptr_equal(tl_array_dtype(back), tl_array_dtype(view));
        assert_int_equal(tl_array_rank(back), rank);
        assert_memory_equal(back->shape, view->shape, (size_t)rank * sizeof *shape);
        assert_memory_equal(read_all(back).data, read_all(view).data,
                            (size_t)tl_product(rank, view->shape, tl_array_dtype(view)->size));
    }
}

static void a_failed_write_leaves_things_as_they_were(void)
{
    const int64_t shape[] = {40, 40};
    tl_array *array = random_array("int32", 2, shape, 1024), *back;
    OK(write_npy(array, "a.npy"));
    EXPECT(TL_ALREADY_EXISTS, write_npy(random_array("int32", 2, shape, 1024), "a.npy"));
    OK(open_npy("a.npy", &back));
    assert_memory_equal(read_all(back).data, read_all(array).data, 40 * 40 * 4);

    EXPECT(TL_INVALID_ARGUMENT, write_npy(array, "folder/"));
    EXPECT(TL_INVALID_ARGUMENT, write_npy(random_array("bfloat16", 2, shape, 1024), "b.npy"));
    expect_message("cannot hold bfloat16");
    OK(tl_kv_put(tl_array_kvstore(array), "c/1/1", "", 0, NULL, &(tl_generation){0}, ERR));
    EXPECT(TL_FAILED_PRECONDITION, write_npy(array, "c.npy"));
    assert_int_equal(count_files(""), 1);
}

static tl_code open_with_header(const char *header, size_t length, tl_array **out)
{
    char *file = zeroed(12 + (int64_t)length + 24);
    *stpcpy(file, TL_NPY_MAGIC) = 2;
    tl_store_le32(file + 8, (uint32_t)length);
    memcpy(file + 12, header, length);
    FILE *stream = fopen(text("%s/a.npy", test_folder), "w");
    assert_int_equal(fwrite(file, 12 + length + 24, 1, stream), 1);
    fclose(stream);
    return open_npy("a.npy", out);
}

static void damaged_headers_are_refused(void)
{
    char header[] = "{u'd\\x65scr': \">i4\", 'fortran_order': True, 'shape': (2L, 3,), '\xe9': []}";
    tl_array *array;
    OK(open_with_header(header, strlen(header), &array));
    assert_int_equal(array->shape[1], 3);
    for (size_t i = 0; i < sizeof header - 1; i++) {
        EXPECT(TL_FAILED_PRECONDITION, open_with_header(header, i, &array));
        const char kept = header[i];
        for (const char *c = "\\'([9,"; *c; c++) {
            header[i] = *c;
            if (!open_with_header(header, sizeof header - 1, &array)) read_all(array);
        }
        header[i] = kept;
    }
    static const char *const cases[][3] = {{"'|O'", "()", "pickled"},
                                           {"'<f8'", "(4,)", "truncated"},
                                           {"'<f8'", "(4294967296, 4294967296)", "truncated"},
                                           {"'<f8'", "(-1,)", "literals"},
                                           {"'<f8'", "(99999999999999999999,)", "literals"},
                                           {"open('x')", "()", "literals"},
                                           {"'<f16'", "()", "f16"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const char *bad =
            tl_arena_printf(&test_arena, "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                            cases[i][0], cases[i][1]);
        EXPECT(TL_FAILED_PRECONDITION, open_with_header(bad, strlen(bad), &array));
        expect_message(cases[i][2]);
    }
    EXPECT(TL_FAILED_PRECONDITION,
           open_with_header(memset(zeroed(100000), '[', 100000), 100000, &array));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(views_come_back),
                                       TEST(a_failed_write_leaves_things_as_they_were),
                                       TEST(damaged_headers_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
