/* The codec for N5's blocks: a header that gives the block's own shape, then a dense chunk. */
#ifndef TL_FORMATS_N5_BLOCK_H
#define TL_FORMATS_N5_BLOCK_H

#include "codec/codec.h"

/* `like` gives the fields up to `order`. Blocks are written whole, and read whole or cropped. */
tl_code tl_n5_block_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                          const tl_codec **out, tl_error *err);

#endif
