/* Loads to and saves from a stand-in device, at whose addresses the host would crash. */
#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include "faults.h"
#include "ops/device/device.h"

enum { ROWS = 2500, COLUMNS = 1100, BYTES = ROWS * COLUMNS * 4 };

static struct {
    char *addresses, *memory;
    atomic_int streams, copies, copying, misuses;
    atomic_bool has_overlapped, is_released;
    bool awaits_overlap;
    int failing_copy; /* From 1. */
} gpu;

static tl_code open_stream(void *data, size_t size, void **stream, void **pinned, tl_error *err)
{
    *stream = *pinned = malloc(size);
    if (!*pinned) return tl_no_memory(err);
    gpu.misuses += ++gpu.streams > TL_DEVICE_STREAMS;
    return TL_OK;
}

static void close_stream(void *data, void *stream, void *pinned)
{
    gpu.streams--;
    free(pinned);
}

/* The first copy lasts until another block has been read and its copy has begun. */
static tl_code copy(void *to, const void *from, size_t size, bool is_pinned, tl_error *err)
{
    const int number = ++gpu.copies;
    gpu.misuses += !is_pinned || size > TL_PINNED_BYTES;
    if (++gpu.copying > 1) gpu.has_overlapped = true;
    for (int i = 0; gpu.awaits_overlap && number == 1 && !gpu.has_overlapped && i < 20000; i++)
        usleep(1000);
    memcpy(to, from, size);
    gpu.copying--;
    return number == gpu.failing_copy ? tl_fail(err, TL_UNAVAILABLE, "It fell off the bus") : TL_OK;
}

static tl_code upload(void *data, void *stream, void *to, const void *pinned, size_t size,
                      tl_error *err)
{
    return copy(gpu.memory + ((char *)to - gpu.addresses), pinned, size, pinned == stream, err);
}

static tl_code download(void *data, void *stream, void *pinned, const void *from, size_t size,
                        tl_error *err)
{
    return copy(pinned, gpu.memory + ((const char *)from - gpu.addresses), size, pinned == stream,
                err);
}

static void release(void *data)
{
    gpu.is_released = true;
}

static tl_device *device;
static tl_context *context;

static void expect_copies(int failing, bool awaits_overlap)
{
    gpu.copies = 0;
    gpu.has_overlapped = false;
    gpu.failing_copy = failing;
    gpu.awaits_overlap = awaits_overlap;
}

static tl_buffer on_device(int64_t rows, int64_t columns, tl_order order)
{
    return tl_buffer_dense(gpu.addresses, tl_dtype_find("int32"), 2, (int64_t[]){rows, columns},
                           order);
}

static const char *start(void)
{
    expect_copies(0, false);
    for (int i = 0; i < ROWS * COLUMNS; i++) ((int32_t *)(void *)gpu.memory)[i] = i;
    return text("%s/%s", test_folder, test_variant);
}

static tl_code save(const char *path, tl_buffer buffer, bool snapshot)
{
    const tl_named_tensor tensor = {.name = "w", .buffer = buffer, .device = device};
    tl_future *copied, *saved = (snapshot ? tl_save_snapshot_async : tl_save_async)(
                           &tensor, 1, path, NULL, context, &copied);
    tl_future_release(copied);
    return tl_future_consume(saved, ERR);
}

static tl_code load(const char *path, tl_buffer target)
{
    tl_future *opening = tl_checkpoint_open_async(path, NULL, context);
    const tl_checkpoint *opened = tl_future_checkpoint(opening, ERR);
    const tl_code rc = opened ? tl_future_consume(tl_checkpoint_read_to_devices_async(
                                                      opened, opened->arrays, &target, &device, 1),
                                                  ERR)
                              : test_error.code;
    tl_future_release(opening);
    return rc;
}

/* Requires the matrix that this buffer had in the memory as `start` left it. */
static void expect_matrix(const void *found, tl_buffer saved)
{
    int wrong = 0;
    for (int64_t y = 0, i = 0; y < saved.shape[0]; y++)
        for (int64_t x = 0; x < saved.shape[1]; x++)
            wrong +=
                ((const int32_t *)found)[i++] * 4 != y * saved.strides[0] + x * saved.strides[1];
    assert_int_equal(wrong + gpu.misuses, 0);
}

static void expect_saved(const char *path, tl_buffer saved)
{
    tl_future *loading = tl_load_async(path, NULL, context);
    OK(tl_future_result(loading, ERR));
    expect_matrix(tl_future_checkpoint(loading, ERR)->buffers[0].data, saved);
    tl_future_release(loading);
}

static void there_and_back_with_overlap(void)
{
    const char *path = start();
    const tl_buffer matrix = on_device(ROWS, COLUMNS, TL_ORDER_C);
    expect_copies(0, true);
    OK(save(path, matrix, false));
    assert_true(gpu.has_overlapped);
    expect_saved(path, matrix);
    memset(gpu.memory, 0, BYTES);
    expect_copies(0, true);
    OK(load(path, matrix));
    assert_true(gpu.has_overlapped);
    expect_matrix(gpu.memory, matrix);
}

static void strides_and_snapshots(void)
{
    const char *path = start();
    tl_buffer columns = on_device(COLUMNS, ROWS, TL_ORDER_F);
    columns.shape[0] = 70;
    for (int snapshot = 0; snapshot < 2; snapshot++, columns.shape[0]++) {
        OK(save(path, columns, snapshot));
        expect_saved(path, columns);
    }
    EXPECT(TL_INVALID_ARGUMENT, load(path, on_device(71, ROWS, TL_ORDER_F)));
    expect_message("must be dense");
    columns.strides[0] = -4;
    EXPECT(TL_INVALID_ARGUMENT, save(path, columns, true));
    OK(save(path, on_device(0, 3, TL_ORDER_C), true));
    OK(load(path, on_device(0, 3, TL_ORDER_C)));
}

static void a_failed_copy_keeps_the_old_checkpoint(void)
{
    const char *path = start();
    const tl_buffer old = on_device(3, 4, TL_ORDER_F);
    OK(save(path, old, false));
    expect_copies(2, false);
    EXPECT(TL_UNAVAILABLE, save(path, on_device(ROWS, COLUMNS, TL_ORDER_C), false));
    expect_message("Cannot copy from the device: It fell off the bus");
    expect_saved(path, old);
    for (int i = 0; i < 2 * TL_DEVICE_STREAMS; i++) {
        expect_copies(1, false);
        EXPECT(TL_UNAVAILABLE, load(path, on_device(3, 4, TL_ORDER_C)));
    }
}

static void without_memory(void)
{
    const char *path = start();
    const tl_buffer matrix = on_device(3, 4, TL_ORDER_C);
    bool fired = true;
    for (int64_t after = 0; fired; after += 1 + after / 20) {
        fault_arm((fault){.sites = AT_ALLOCATION, .after = after});
        tl_code rc = save(path, matrix, after % 2);
        if (!rc) rc = load(path, matrix);
        fired = fault_disarm();
        if (rc) EXPECT(TL_RESOURCE_EXHAUSTED, rc);
        expect_matrix(gpu.memory, matrix);
    }
}

static void releasing_closes_the_streams(void)
{
    tl_device_release(device);
    assert_true(gpu.is_released);
    assert_int_equal(gpu.streams, 0);
    EXPECT(TL_INVALID_ARGUMENT, tl_device_create(&(tl_device_ops){0}, NULL, &device, ERR));
    EXPECT(TL_FAILED_PRECONDITION, tl_device_open_cuda(1 << 20, &device, ERR));
}

#define LAYOUTS(f) TEST_WITH(f, "m"), TEST_WITH(f, "m.safetensors")

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAYOUTS(there_and_back_with_overlap),
        LAYOUTS(strides_and_snapshots),
        LAYOUTS(a_failed_copy_keeps_the_old_checkpoint),
        LAYOUTS(without_memory),
        TEST(releasing_closes_the_streams),
    };
    const tl_device_ops ops = {open_stream, close_stream, upload, download, release, {0}};
    gpu.addresses = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    gpu.memory = malloc(BYTES);
    if (tl_device_create(&ops, NULL, &device, NULL) ||
        tl_context_create("{\"file_io_sync\":false}", NULL, &context, NULL))
        return 1;
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tl_context_release(context);
    return failed;
}
