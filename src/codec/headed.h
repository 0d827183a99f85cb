/* The codec for chunks whose header gives their own shape, as N5's blocks do. */
#ifndef TL_CODEC_HEADED_H
#define TL_CODEC_HEADED_H

#include "codec/codec.h"

/* The header, and then a dense chunk of big-endian elements. `like` gives the fields up to `order`.
 * Blocks are written whole, and read whole or cropped. */
tl_code tl_headed_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                        const tl_codec **out, tl_error *err);

#endif
