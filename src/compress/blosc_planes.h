/* Blosc frames for model weights. */
#ifndef TL_COMPRESS_BLOSC_PLANES_H
#define TL_COMPRESS_BLOSC_PLANES_H

#include "compress/compress.h"

/* The key of a scope in which the data is known to have skewed bytes but hardly any repeats. */
extern const char tl_compressing_weights;

/* In that scope, encodes for blosc with zstd and the byte shuffle. Leaves `*done` false for input
 * that c-blosc has to take. `out` has room for blosc's bound. */
tl_code tl_blosc_encode_planes(tl_bytes in, int element_size, tl_room *out, bool *done,
                               tl_error *err);

#endif
