/* A device's streams with their pinned buffers, and the calls of its functions. */
#include "ops/device/device.h"

#include <stdlib.h>

#include "platform/lock.h"
#include "util/options.h"

struct tl_device {
    tl_refs refs;
    tl_device_ops ops;
    void *data;
    unsigned epoch;
    _Atomic uint32_t taken; /* A bit for each stream. */
    tl_device_stream streams[TL_DEVICE_STREAMS];
};

tl_code tl_device_create(const tl_device_ops *ops, void *data, tl_device **out, tl_error *err)
{
    tl_code rc = tl_check_options(0, 1, ops->reserved, err);
    if (!rc && !(ops->open_stream && ops->close_stream && ops->upload && ops->download))
        rc = tl_invalid(err, "A device needs open_stream, close_stream, upload and download");
    *out = rc ? NULL : malloc(sizeof **out);
    if (*out) {
        **out = (tl_device){.refs = 1, .ops = *ops, .data = data, .epoch = tl_process_epoch()};
        return TL_OK;
    }
    if (ops->release) ops->release(data);
    return rc ? rc : tl_no_memory(err);
}

void tl_device_release(tl_device *device)
{
    if (!device || !tl_unref(&device->refs)) return;
    if (device->epoch == tl_process_epoch()) {
        tl_blocking_begin();
        for (const tl_device_stream *s = device->streams; s < device->streams + TL_DEVICE_STREAMS;
             s++)
            if (s->pinned) device->ops.close_stream(device->data, s->handle, s->pinned);
        if (device->ops.release) device->ops.release(device->data);
        tl_blocking_end();
    }
    free(device);
}

static void release_device(void *device)
{
    tl_device_release(device);
}

void tl_device_keep(tl_arena *arena, tl_device *device)
{
    if (!device) return;
    tl_ref(&device->refs);
    tl_arena_adopt(arena, device, release_device, NULL);
}

static tl_code outcome(tl_code code, const tl_error *own, const char *doing, tl_error *err)
{
    if (!code) return TL_OK;
    if (err) *err = *own;
    return tl_wrap(err, code, "Cannot %s the device", doing);
}

static tl_code open_stream(tl_device *device, tl_device_stream *stream, tl_error *err)
{
    tl_error own = {0};
    void *pinned = NULL;
    tl_blocking_begin();
    const tl_code rc =
        device->ops.open_stream(device->data, TL_PINNED_BYTES, &stream->handle, &pinned, &own);
    tl_blocking_end();
    if (!rc) stream->pinned = pinned;
    return outcome(rc, &own, "pin memory for", err);
}

/* The lowest free one is taken, so that no more are opened than are used at once. */
tl_code tl_device_take(tl_device *device, tl_device_stream **out, tl_error *err)
{
    if (device->epoch != tl_process_epoch())
        return tl_fail(err, TL_FAILED_PRECONDITION, "A device cannot be used after fork()");
    for (*out = NULL; !*out;) {
        TL_TRY(tl_work_check(err));
        uint32_t taken = device->taken;
        const int index = __builtin_ctz(~taken);
        if (index == TL_DEVICE_STREAMS)
            tl_wait(&device->taken, taken, 0.05);
        else if (atomic_compare_exchange_strong(&device->taken, &taken, taken | tl_bit(index)))
            *out = &device->streams[index];
    }
    const tl_code rc = (*out)->pinned ? TL_OK : open_stream(device, *out, err);
    if (rc) tl_device_give(device, *out);
    return rc;
}

void tl_device_give(tl_device *device, const tl_device_stream *stream)
{
    device->taken &= ~tl_bit((int)(stream - device->streams));
    tl_wake_all(&device->taken);
}

tl_code tl_device_upload(tl_device *device, const tl_device_stream *stream, void *to, int64_t size,
                         tl_error *err)
{
    tl_error own = {0};
    tl_blocking_begin();
    const tl_code rc =
        device->ops.upload(device->data, stream->handle, to, stream->pinned, (size_t)size, &own);
    tl_blocking_end();
    return outcome(rc, &own, "copy to", err);
}

tl_code tl_device_download(tl_device *device, const tl_device_stream *stream, const void *from,
                           int64_t size, tl_error *err)
{
    tl_error own = {0};
    tl_blocking_begin();
    const tl_code rc = device->ops.download(device->data, stream->handle, stream->pinned, from,
                                            (size_t)size, &own);
    tl_blocking_end();
    return outcome(rc, &own, "copy from", err);
}
