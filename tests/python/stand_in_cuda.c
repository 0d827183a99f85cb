/* A stand-in for NVIDIA's driver. Its "device" memory is the host's with every bit flipped, so
 * whatever bypasses it gets wrong values. A copy happens only when its stream is synchronised. */
#include <stdlib.h>

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_CONTEXT = 201 };

typedef struct stream {
    unsigned char *to;
    const unsigned char *from;
    size_t size;
} stream;

static _Thread_local int contexts;
static void *pinned[64];
static _Atomic int pinned_count;

static int check_context(void)
{
    return contexts == 1 ? 0 : INVALID_CONTEXT;
}

static int enqueue(stream *s, stream copy, const void *host)
{
    int is_pinned = 0;
    for (int i = 0; i < pinned_count; i++) is_pinned |= pinned[i] == host;
    if (!is_pinned || s->size) return INVALID_VALUE;
    *s = copy;
    return check_context();
}

int cuInit(unsigned flags)
{
    return flags ? INVALID_VALUE : 0;
}

int cuGetErrorString(int error, const char **text)
{
    *text = error == INVALID_DEVICE ? "invalid device ordinal" : "misuse";
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ordinal < 2 ? 0 : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = pinned + device;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    contexts++;
    return context ? 0 : INVALID_CONTEXT;
}

int cuCtxPopCurrent_v2(void **context)
{
    contexts--;
    return 0;
}

int cuMemHostAlloc(void **memory, size_t size, unsigned flags)
{
    pinned[pinned_count++] = *memory = malloc(size);
    return check_context();
}

int cuMemFreeHost(void *memory)
{
    free(memory);
    return check_context();
}

int cuStreamCreate(stream **out, unsigned flags)
{
    *out = calloc(1, sizeof **out);
    return flags ? INVALID_VALUE : check_context();
}

int cuStreamDestroy_v2(stream *s)
{
    free(s);
    return check_context();
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, stream *s)
{
    return enqueue(s, (stream){to, from, size}, from);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, stream *s)
{
    return enqueue(s, (stream){to, from, size}, to);
}

int cuStreamSynchronize(stream *s)
{
    for (size_t i = 0; i < s->size; i++) s->to[i] = (unsigned char)~s->from[i];
    s->size = 0;
    return check_context();
}
