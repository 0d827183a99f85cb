/* NVIDIA's GPUs as devices. The driver's library is loaded on demand, so no toolkit is needed. */
#include <stdlib.h>

#include "platform/checked.h"
#include "platform/library.h"
#include "tensorlith/device.h"
#include "util/error.h"

enum { OUT_OF_MEMORY = 2 };

/* Each function of the driver returns 0 or the number of an error. */
typedef struct gpu {
    int (*init)(unsigned flags);
    int (*describe_error)(int error, const char **text);
    int (*get_device)(int *device, int ordinal);
    int (*retain_context)(void **context, int device);
    int (*release_context)(int device);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*pin)(void **memory, size_t size, unsigned flags);
    int (*unpin)(void *memory);
    int (*create_stream)(void **stream, unsigned flags);
    int (*destroy_stream)(void *stream);
    int (*upload)(uint64_t to, const void *from, size_t size, void *stream);
    int (*download)(void *to, uint64_t from, size_t size, void *stream);
    int (*synchronize)(void *stream);
    int device;
    void *context;
} gpu;

static tl_code check(const gpu *g, int error, tl_error *err)
{
    const char *text = NULL;
    if (!error) return TL_OK;
    g->describe_error(error, &text);
    const tl_code code = error == OUT_OF_MEMORY ? TL_RESOURCE_EXHAUSTED : TL_FAILED_PRECONDITION;
    return tl_fail(err, code, "CUDA error %d: %s", error, text ? text : "unknown");
}

/* Ends the calls that push_context began, and reports their outcome. */
static tl_code leave(const gpu *g, int error, tl_error *err)
{
    void *context;
    g->pop_context(&context);
    return check(g, error, err);
}

/* Without flags a stream waits for the legacy default stream, on which frameworks compute. */
static tl_code open_stream(void *data, size_t size, void **stream, void **pinned, tl_error *err)
{
    const gpu *g = data;
    TL_TRY(check(g, g->push_context(g->context), err));
    int error = g->create_stream(stream, 0);
    if (!error) {
        error = g->pin(pinned, size, 0);
        if (error) g->destroy_stream(*stream);
    }
    return leave(g, error, err);
}

static void close_stream(void *data, void *stream, void *pinned)
{
    const gpu *g = data;
    if (g->push_context(g->context)) return;
    g->destroy_stream(stream);
    leave(g, g->unpin(pinned), NULL);
}

static tl_code upload(void *data, void *stream, void *to, const void *pinned, size_t size,
                      tl_error *err)
{
    const gpu *g = data;
    TL_TRY(check(g, g->push_context(g->context), err));
    const int error = g->upload((uintptr_t)to, pinned, size, stream);
    return leave(g, error ? error : g->synchronize(stream), err);
}

static tl_code download(void *data, void *stream, void *pinned, const void *from, size_t size,
                        tl_error *err)
{
    const gpu *g = data;
    TL_TRY(check(g, g->push_context(g->context), err));
    const int error = g->download(pinned, (uintptr_t)from, size, stream);
    return leave(g, error ? error : g->synchronize(stream), err);
}

static void release(void *data)
{
    gpu *g = data;
    g->release_context(g->device);
    free(g);
}

static tl_code find_functions(gpu *g, tl_error *err)
{
    const tl_os_symbol functions[] = {{"cuInit", &g->init},
                                      {"cuGetErrorString", &g->describe_error},
                                      {"cuDeviceGet", &g->get_device},
                                      {"cuDevicePrimaryCtxRetain", &g->retain_context},
                                      {"cuDevicePrimaryCtxRelease_v2", &g->release_context},
                                      {"cuCtxPushCurrent_v2", &g->push_context},
                                      {"cuCtxPopCurrent_v2", &g->pop_context},
                                      {"cuMemHostAlloc", &g->pin},
                                      {"cuMemFreeHost", &g->unpin},
                                      {"cuStreamCreate", &g->create_stream},
                                      {"cuStreamDestroy_v2", &g->destroy_stream},
                                      {"cuMemcpyHtoDAsync_v2", &g->upload},
                                      {"cuMemcpyDtoHAsync_v2", &g->download},
                                      {"cuStreamSynchronize", &g->synchronize}};
    const char *reason =
        tl_os_library_load(TL_OS_LIBRARY_NAME("cuda", "1"), functions, TL_COUNT(functions));
    return reason ? tl_fail(err, TL_FAILED_PRECONDITION, "%s", reason) : TL_OK;
}

tl_code tl_device_open_cuda(int ordinal, tl_device **out, tl_error *err)
{
    static const tl_device_ops ops = {.open_stream = open_stream,
                                      .close_stream = close_stream,
                                      .upload = upload,
                                      .download = download,
                                      .release = release};
    gpu *g = calloc(1, sizeof *g);
    *out = NULL;
    if (!g) return tl_no_memory(err);
    tl_code rc = find_functions(g, err);
    if (!rc) rc = check(g, g->init(0), err);
    if (!rc) rc = check(g, g->get_device(&g->device, ordinal), err);
    if (!rc) rc = check(g, g->retain_context(&g->context, g->device), err);
    if (!rc) return tl_device_create(&ops, g, out, err);
    free(g);
    return tl_wrap(err, rc, "Cannot open GPU %d", ordinal);
}
