/* Neuroglancer's compressed_segmentation.
 *
 * All is counted in 32-bit words. A chunk starts with the offset of each channel. A channel starts
 * with two words for each of its blocks: the offset of a table of labels (24 bits) with the width
 * of an index into it (8 bits), and the offset of the block's packed indices, x fastest.
 */
#ifndef TL_FORMATS_PRECOMPUTED_SEGMENTATION_H
#define TL_FORMATS_PRECOMPUTED_SEGMENTATION_H

#include "formats/precomputed/voxels.h"

enum { TL_WORD = 4, TL_TABLE_OFFSET_BITS = 24 };

/* The blocks that a box touches, in the order of the box's memory. Each array is in that order too:
 * entry 0 is the dimension with the smallest stride. */
typedef struct tl_segmentation_blocks {
    int64_t count;                                            /* In a whole channel. */
    int64_t volume;                                           /* Elements of a block. */
    int64_t extent[TL_SPACE];                                 /* Of a block. */
    int64_t low[TL_SPACE], high[TL_SPACE], strides[TL_SPACE]; /* Of the box. */
    int64_t index_steps[TL_SPACE];                            /* Between a block's indices. */
    int64_t header_steps[TL_SPACE];                           /* Between blocks. */
    int64_t cell[TL_SPACE];
    /* The part of the current block that is in the box. */
    int64_t header, first_index, offset, shape[TL_SPACE];
} tl_segmentation_blocks;

/* Starts at the first block. After the last, `next` starts over and returns false. */
void tl_blocks_start(tl_segmentation_blocks *blocks, const tl_voxel_codec *codec,
                     const tl_voxels *box);
bool tl_blocks_next(tl_segmentation_blocks *blocks);

tl_code tl_segmentation_encode(const tl_voxel_codec *codec, const tl_voxels *in, tl_sink *sink,
                               tl_error *err);

#endif
