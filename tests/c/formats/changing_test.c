/* Cuts short or replaces an array's files at every moment of opening and reading it. The read may
 * fail, but never gives a value that was not stored. */
#include "support.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "faults.h"
#include "runtime/future.h"

enum { SIDE = 96, COUNT = SIDE * SIDE, OLD = 1 << 20, NEW = 2 << 20 };
static const int64_t shape[] = {SIDE, SIDE};

/* The variant is a name, and options for the copy that makes it. */
static const char *name_in(const char *folder)
{
    return text("%s/%s/%.*s", test_folder, folder, (int)strcspn(test_variant, " "), test_variant);
}

static void store(const char *folder, uint32_t base, tl_context *context)
{
    uint32_t *data = zeroed(sizeof(uint32_t[COUNT]));
    for (uint32_t i = 0; i < COUNT; i++) data[i] = base + i;
    const tl_buffer values = tl_buffer_dense(data, tl_dtype_find("uint32"), 2, shape, TL_ORDER_C);
    const tl_open_options options = {TL_CREATE | TL_DELETE_EXISTING, context, values.dtype, shape,
                                     2};
    tl_array *source;
    OK(tl_array_open("memory://", &options, &source, ERR));
    OK(tl_array_write(source, &values, ERR));
    tl_array_release(source);
    remove_files(folder);
    OK(tl_future_consume(
        tl_copy_async("memory://", name_in(folder), text("%s", strchr(test_variant, ' ')), context),
        ERR));
}

static int cut_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return kind == FTW_F ? truncate(path, status->st_size / 2) : 0;
}

static int replace_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    char other[PATH_MAX];
    snprintf(other, sizeof other, "%s", path);
    other[strlen(test_folder) + 1] = 'b';
    return kind == FTW_F ? rename(other, path) : 0;
}

static const char *live_folder;
static bool replacing;

static void change_files(void)
{
    nftw(live_folder, replacing ? replace_one : cut_one, 8, FTW_PHYS);
}

/* Every other row, so that ranges of the files are read one by one. */
static tl_code read_rows(const char *url, uint32_t *data)
{
    const tl_term rows = tl_slice(0, SIDE, 2);
    const tl_buffer target =
        tl_buffer_dense(data, tl_dtype_find("uint32"), 2, (int64_t[]){SIDE / 2, SIDE}, TL_ORDER_C);
    tl_array *array, *view;
    TL_TRY(tl_array_open(url, NULL, &array, ERR));
    tl_code rc = tl_array_index(array, &rows, 1, TL_INDEX_DEFAULT, &view, ERR);
    if (!rc) rc = tl_array_read(view, &target, ERR);
    tl_array_release(view);
    tl_array_release(array);
    return rc;
}

static void sweep(tl_context *context)
{
    const char *url =
        text("%s%s", name_in("a"), strstr(test_variant, "safetensors") ? "|safetensors:data" : "");
    int failures = 0;
    for (int64_t moment = 0, came = true; came; moment++) {
        uint32_t *data = zeroed(sizeof(uint32_t[COUNT]));
        store("a", OLD, context);
        if (replacing) store("b", NEW, context);
        fault_arm((fault){AT_FILE_CALL, moment, .instead = change_files});
        const tl_code rc = read_rows(url, data);
        came = fault_disarm();
        failures += rc != TL_OK;
        if (!came) OK(rc);
        if (rc) expect_message(live_folder);
        for (uint32_t i = 0; !rc && i < COUNT / 2; i++) {
            const uint32_t base = data[i] - (i + i / SIDE * SIDE);
            assert_true(base == OLD || (replacing && base == NEW));
        }
    }
    assert_true(replacing || failures > 0);
}

static void changing(void)
{
    tl_context *context;
    OK(tl_context_create(NULL, NULL, &context, ERR));
    live_folder = text("%s/a", test_folder);
    for (int round = 0; round < 2; round++) {
        replacing = round;
        sweep(context);
    }
    tl_context_release(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(changing, "x.zarr {'chunks':48,'codec':'none'}"),
        TEST_WITH(changing, "x.zarr {'chunks':24,'shards':96}"),
        TEST_WITH(changing, "x.n5 {'chunks':48,'codec':'gzip'}"),
        TEST_WITH(changing, "x.zip {'chunks':48}"),
        TEST_WITH(changing, "x.npy {}"),
        TEST_WITH(changing, "x.safetensors {}"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
