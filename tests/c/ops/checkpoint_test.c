/* Saves and loads through the C API, also while allocations fail or names cannot be swapped. */
#include "support.h"

#include "faults.h"
#include "runtime/future.h"

enum { ROWS = 300, COLUMNS = 260 };
static const int64_t shape[] = {ROWS, COLUMNS};

static tl_context *context;

static const char *place(void)
{
    tl_context_release(context);
    OK(tl_context_create("{\"file_io_sync\":false}", NULL, &context, ERR));
    const char *name = strchr(test_variant, ' ') + 1;
    if (tl_starts_with(test_variant, "memory")) return text("memory://%s", name);
    if (tl_starts_with(test_variant, "file")) return text("%s/%s", test_folder, name);
    return text("{'driver':'kvstack','layers':[{'base':'file://%s/bare/'}],'path':'%s'}",
                test_folder, name);
}

static bool is_zarr(void)
{
    return !tl_ends_with(test_variant, ".safetensors");
}

/* The values of version `n` start at `n`. They are stored transposed, and compress well. */
static tl_buffer matrix(int n)
{
    static int32_t values[ROWS * COLUMNS + 8];
    for (int i = 0; i < ROWS * COLUMNS + 8 && !values[ROWS * COLUMNS + 7]; i++) values[i] = i;
    return tl_buffer_dense(values + n, tl_dtype_find("int32"), 2, shape, TL_ORDER_F);
}

static const char *options_of(int n)
{
    return text("{'tree':{'dict':[['a',{'list':['tensor',{'float':'nan'}]}],['v%d','tensor'],"
                "[7,{'value':1}]]},'attrs':{'k':'v'}%s}",
                n,
                n % 2 == 0  ? ""
                : is_zarr() ? ",'compress':true"
                            : ",'max_shard_size':9");
}

static tl_code save(const char *path, int n, const char *options)
{
    const char name[] = {'v', (char)('0' + n), 0};
    const tl_named_tensor tensors[] = {
        {name, tl_buffer_dense("\1\2\3", tl_dtype_find("float4_e2m1fn"), 1, (int64_t[]){2}, 0)},
        {"a.0", matrix(n)}};
    tl_future *copied, *saved = tl_save_async(tensors, 2, path, options, context, &copied);
    const tl_code early = tl_future_consume(copied, NULL), rc = tl_future_consume(saved, ERR);
    assert_true(rc || !early);
    return rc;
}

static int check_matrix(const tl_buffer *buffer)
{
    const int32_t *values = buffer->data;
    assert_memory_equal(buffer->shape, shape, sizeof shape);
    int wrong = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        wrong += values[i] != values[0] + i / COLUMNS + i % COLUMNS * ROWS;
    assert_int_equal(wrong, 0);
    return values[0];
}

static int version_at(const char *path)
{
    tl_future *loading = tl_load_async(path, NULL, context);
    OK(tl_future_result(loading, ERR));
    const tl_checkpoint *loaded = tl_future_value(loading);
    const int n = check_matrix(&loaded->buffers[0]);
    assert_int_equal(loaded->count, 2);
    assert_string_equal(loaded->names[1], text("v%d", n));
    assert_memory_equal(loaded->buffers[1].data, "\1\2", 2);
    assert_non_null(strstr(loaded->attrs, "\"k\":\"v\""));
    tl_future_release(loading);
    return n;
}

static void replacing(void)
{
    const char *path = place();
    EXPECT(TL_NOT_FOUND, tl_future_consume(tl_load_async(path, NULL, context), ERR));
    OK(save(path, 1, options_of(1)));
    tl_future *opening = tl_checkpoint_open_async(path, "{\"keys\":[\"a.0\"]}", context);
    OK(tl_future_result(opening, ERR));
    const tl_checkpoint *opened = tl_future_value(opening);
    assert_string_equal(opened->tree, text("{'dict':[['a',{'dict':[[0,'tensor']]}]]}"));
    const tl_buffer target =
        tl_buffer_dense(zeroed(sizeof(int32_t[ROWS][COLUMNS])), matrix(0).dtype, 2, shape, 0);
    OK(tl_future_consume(tl_checkpoint_read_async(opened, opened->arrays, &target, 1), ERR));
    assert_int_equal(check_matrix(&target), 1);
    const bool bare = tl_starts_with(test_variant, "bare");
    for (const char *n = "3243"; *n; n++) {
        fault_arm((fault){*n == '3' ? 0 : AT_EXCHANGE, 0, true});
        EXPECT(bare ? TL_ALREADY_EXISTS : TL_OK, save(path, *n - '0', options_of(*n - '0')));
        assert_int_equal(version_at(path), bare ? 1 : *n - '0');
    }
    EXPECT(bare ? TL_OK : TL_ABORTED,
           tl_future_consume(tl_checkpoint_read_async(opened, opened->arrays, &target, 1), ERR));
    tl_future_release(opening);
    assert_int_equal(count_files(".__lock"), 0);
}

static void mapping(void)
{
    const char *path = place();
    OK(save(path, 2, options_of(2)));
    tl_future *opening = tl_checkpoint_open_async(path, NULL, context), *mapping = NULL;
    const tl_checkpoint *opened = tl_future_checkpoint(opening, ERR);
    tl_array *const views[] = {opened->arrays[0], opened->arrays[0]};
    EXPECT(TL_FAILED_PRECONDITION,
           tl_future_consume(tl_checkpoint_map_async(opened, opened->arrays, 2), ERR));
    expect_message("packed");
    for (int64_t after = 0, fired = true; fired; after++) {
        tl_future_release(mapping);
        fault_arm((fault){.sites = AT_ALLOCATION, .after = after});
        mapping = tl_checkpoint_map_async(opened, views, 2);
        const tl_code rc = tl_future_result(mapping, ERR);
        fired = fault_disarm();
        if (rc || !fired) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
    }
    OK(save(path, 4, options_of(4)));
    assert_int_not_equal(tl_future_consume(tl_checkpoint_map_async(opened, views, 2), ERR), TL_OK);
    tl_future_release(opening);
    const tl_buffer *buffers = tl_future_buffer(mapping, ERR);
    assert_ptr_equal(buffers[0].data, buffers[1].data);
    assert_int_equal(check_matrix(&buffers[1]), 2);
    tl_future_release(mapping);
}

static void other_files(void)
{
    const char *path = place();
    OK(save(path, 1, options_of(1)));
    set_file_size("m/v1/notes.txt", 1);
    OK(save(path, 2, options_of(2)));
    assert_int_equal(count_files("notes.txt"), 1);
    set_file_size("m/v1/zarr.json", 1);
    EXPECT(TL_ALREADY_EXISTS, save(path, 1, options_of(1)));
    EXPECT(TL_ALREADY_EXISTS, save(text("%s/v1/notes.txt", path), 1, options_of(1)));
    EXPECT(TL_ALREADY_EXISTS, save(test_folder, 1, options_of(1)));
    assert_int_equal(version_at(path), 2);
}

static void bad_arguments(void)
{
    const char *path = place();
    for (const char *const *options = TL_NAMES(
             "{'tree':'tensor'}", "{'tree':{'list':['tensor']}}", "{'tree':{'dict':[1]}}",
             "{'tree':{'list':['tensor','tensor']}}", "{'tree':{'dict':[[null,'tensor']]}}",
             "{'tree':{'list':[{'value':[]}]}}", "{'tree':{'dict':[[1,'tensor'],['1','tensor']]}}",
             "{'attrs':[]}", "{'part':0}", "{'staging':'s','part':1,'parts':1}", "{'other':1}");
         *options; options++)
        EXPECT(TL_INVALID_ARGUMENT, save(path, 1, text("%s", *options)));
    const tl_named_tensor bad[] = {
        {"\xff", matrix(0)}, {"a"}, {"a", matrix(0), shape}, {"a", matrix(0), shape, shape}};
    for (size_t i = 0; i < TL_COUNT(bad); i++)
        EXPECT(
            TL_INVALID_ARGUMENT,
            tl_future_consume(tl_save_async(&bad[i], 1, path,
                                            text("{'staging':'s','part':0,'parts':1}"), NULL, NULL),
                              ERR));
    assert_int_equal(count_files(""), 0);
}

/* Rows from `first` on, and for part 0 only up to 100. */
static tl_code save_part(const char *path, const char *options, int first)
{
    tl_named_tensor tensors[] = {
        {"a.0", matrix(5), shape, (int64_t[]){first, 0}},
        {"v5", tl_buffer_dense("\1\2", tl_dtype_find("uint8"), 1, (int64_t[]){2}, 0)}};
    tensors[0].buffer.data = (int32_t *)tensors[0].buffer.data + first;
    tensors[0].buffer.shape[0] = first ? ROWS - first : 100;
    return tl_future_consume(tl_save_async(tensors, 2, path, options, context, NULL), ERR);
}

static const char *part_options(const char *staging, int part)
{
    return text(
        "{'staging':'%s','part':%d,'parts':2,'attrs':{'k':'v'},'tree':{'dict':[['a',{'list':"
        "['tensor']}],['v5','tensor'],[%d,{'value':1}]]}}",
        staging, part, part);
}

static tl_code finalize(const char *path)
{
    return tl_future_consume(tl_finalize_async(path, "{\"staging\":\"s\"}", context), ERR);
}

static void in_parts(void)
{
    const char *path = place();
    EXPECT(TL_FAILED_PRECONDITION, finalize(path));
    if (!tl_starts_with(test_variant, "bare")) OK(save_part(path, part_options("old", 0), 0));
    OK(save_part(path, part_options("s", 0), 0));
    EXPECT(TL_FAILED_PRECONDITION, finalize(path));
    expect_message("Part 1 has not been saved");
    for (const int *first = (const int[]){99, 101, 100, 0}; *first; first++) {
        OK(save_part(path, part_options("s", 1), *first));
        EXPECT(*first == 100 ? TL_OK : TL_FAILED_PRECONDITION, finalize(path));
    }
    assert_int_equal(version_at(path), 5);
    assert_int_equal(count_files("claim"), 0);
}

static bool disarm(tl_code rc)
{
    const bool fired = fault_disarm();
    if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
    return fired;
}

static void arm(int round)
{
    fault_arm((fault){AT_ALLOCATION, round});
}

/* There are thousands of allocations, so this takes a seeded share of them. */
static int next_round(int round)
{
    return round + (int)random_in(1, getenv("TENSORLITH_THOROUGH") ? 4 : 60);
}

static void without_memory(void)
{
    const char *path = place(), *options[] = {options_of(0), options_of(1)};
    const char *parts[] = {part_options("s", 0), part_options("s", 1)};

    OK(save(path, 0, options[0]));
    for (int round = 0, fired = true, n = 0; fired; round = next_round(round)) {
        arm(round);
        tl_code rc = save(path, n != 1, options[n != 1]);
        if (!rc) rc = tl_future_consume(tl_load_async(path, "{\"keys\":[\"a\"]}", context), ERR);
        for (int part = 0; part < 2 && !rc && is_zarr(); part++)
            rc = save_part(path, parts[part], 100 * part);
        if (!rc && is_zarr()) rc = finalize(path);
        fired = disarm(rc);
        n = version_at(path);
    }
}

/* A save that fails among its tensors frees the place again. */
static void giving_up(void)
{
    const char *path = place(), *options = options_of(1);
    int freed = 0;
    for (int round = 0, fired = true; fired; round = next_round(round)) {
        remove_files("bare");
        arm(round);
        const tl_code rc = save(path, 1, options);
        fired = disarm(rc);
        if (!rc) assert_int_equal(version_at(path), 1);
        if (!rc || !strstr(test_error.message, "In tensor")) continue;
        assert_int_equal(count_files(".json") + count_files("claim"), 0);
        freed++;
    }
    assert_true(freed > 0 || !is_zarr());
}

#define STORE(f, store) TEST_WITH(f, store " m"), TEST_WITH(f, store " m.safetensors")

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE(replacing, "file"),           STORE(replacing, "memory"),
        STORE(replacing, "bare"),           TEST_WITH(other_files, "file m"),
        TEST_WITH(bad_arguments, "file m"), TEST_WITH(in_parts, "file m"),
        TEST_WITH(in_parts, "memory m"),    TEST_WITH(in_parts, "bare m"),
        STORE(giving_up, "bare"),           STORE(without_memory, "file"),
        STORE(without_memory, "memory"),    TEST_WITH(mapping, "file m.safetensors"),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tl_context_release(context);
    return failed;
}
