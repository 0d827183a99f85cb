/* Accelerators, to which checkpoints are loaded and from which they are saved.
 *
 * Bytes pass through up to 8 pinned buffers of 16 MiB, each with a stream of its own. While some
 * are being copied, the others are read or written. They are made on demand, and kept until the
 * device is released. */
#ifndef TENSORLITH_DEVICE_H
#define TENSORLITH_DEVICE_H

#include "tensorlith/error.h"

typedef struct tl_device tl_device;

/* Calls come from any thread, and may block. Those for one stream never overlap. A function that
 * fails fills in `err`, which is never NULL. */
typedef struct tl_device_ops {
    /* Makes a queue of copies, and `size` bytes of pinned host memory for it. */
    tl_code (*open_stream)(void *data, size_t size, void **stream, void **pinned, tl_error *err);
    void (*close_stream)(void *data, void *stream, void *pinned);
    /* These copy to and from the device's memory, and return when the copy is complete. */
    tl_code (*upload)(void *data, void *stream, void *to, const void *pinned, size_t size,
                      tl_error *err);
    tl_code (*download)(void *data, void *stream, void *pinned, const void *from, size_t size,
                        tl_error *err);
    void (*release)(void *data); /* Optional. It is also called if tl_device_create fails. */
    void *reserved[4];           /* Zero. Room for later versions. */
} tl_device_ops;

TL_API tl_code tl_device_create(const tl_device_ops *ops, void *data, tl_device **out,
                                tl_error *err);

/* An NVIDIA GPU, by its number in this process, through the driver's library. Copies use the
 * primary context, and follow the work on the legacy default stream. This has not run on a GPU. */
TL_API tl_code tl_device_open_cuda(int ordinal, tl_device **out, tl_error *err);

/* Work under way holds its own reference. */
TL_API void tl_device_release(tl_device *device);

#endif
