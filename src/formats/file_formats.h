/* The formats whose arrays are single files. */
#ifndef TL_FORMATS_FILE_FORMATS_H
#define TL_FORMATS_FILE_FORMATS_H

#include "array/engine/format.h"
#include "tensorlith/array.h"

extern const tl_format tl_npy_format;

/* These exist only where TL_WITH_IMAGES is defined. */
extern const tl_format tl_bmp_format, tl_jpeg_format, tl_png_format, tl_tiff_format, tl_webp_format;

/* Streams a view into a .npy file at the store's path, within the current operation's budget. The
 * file appears whole or not at all, and is durable on return. Without `replace` it is
 * TL_ALREADY_EXISTS if there is one. `check(arg)` has the last word before it appears. */
tl_code tl_npy_write(const tl_array *source, const tl_kvstore *target, bool replace, tl_step check,
                     void *arg, tl_error *err);

#endif
