/* Moving elements to and from a device. A buffer on a device has addresses that only the device's
 * own functions may touch. */
#ifndef TL_OPS_DEVICE_DEVICE_H
#define TL_OPS_DEVICE_DEVICE_H

#include "array/driver.h"
#include "tensorlith/device.h"

enum { TL_DEVICE_STREAMS = 8, TL_PINNED_BYTES = 16 << 20 };

/* ---- device.c: the streams ---- */

typedef struct tl_device_stream {
    void *handle;
    char *pinned; /* NULL until it is opened. */
} tl_device_stream;

/* Has the arena hold a reference. Does nothing for NULL. */
void tl_device_keep(tl_arena *arena, tl_device *device);

/* Waits for a free stream. Its holder must not wait for another. */
tl_code tl_device_take(tl_device *device, tl_device_stream **out, tl_error *err);
void tl_device_give(tl_device *device, const tl_device_stream *stream);

/* Copy from and to the start of the pinned buffer. Meanwhile other work gets the CPU slot. */
tl_code tl_device_upload(tl_device *device, const tl_device_stream *stream, void *to, int64_t size,
                         tl_error *err);
tl_code tl_device_download(tl_device *device, const tl_device_stream *stream, const void *from,
                           int64_t size, tl_error *err);

/* ---- transfer.c: the pipelines ---- */

/* Reads all of the domain of `t`, which is resolved and not empty, to a buffer on the device. That
 * must be dense, in C order. */
tl_code tl_device_read(tl_device *device, tl_driver *driver, const tl_transform *t,
                       const tl_buffer *target, tl_error *err);

/* Copies a buffer on the device, which is not empty, to one of its shape and type on the host. */
tl_code tl_device_fetch(tl_device *device, const tl_buffer *to, const tl_buffer *from,
                        tl_error *err);

/* Writes such a buffer to a box of the driver, an object at a time. */
tl_code tl_device_write(tl_device *device, tl_driver *driver, const tl_box *box,
                        const tl_buffer *source, tl_error *err);

/* Gives `take` the parts of such a buffer in C order, on the host, while it fetches the next. */
typedef tl_code (*tl_part_taker)(void *arg, const tl_buffer *part, tl_error *err);
tl_code tl_device_stream_out(tl_device *device, const tl_buffer *source, tl_part_taker take,
                             void *arg, tl_error *err);

#endif
