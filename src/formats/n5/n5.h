/* What the parts of the N5 format share. */
#ifndef TL_FORMATS_N5_N5_H
#define TL_FORMATS_N5_N5_H

#include "array/engine/format.h"

extern const tl_format tl_n5;

/* The codec of blocks: a header that gives the block's own shape, then a dense chunk. `like` gives
 * the fields up to `order`. Blocks are written whole, and read whole or cropped. */
tl_code tl_n5_block_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                          const tl_codec **out, tl_error *err);

#endif
