/* The codec for chunks of a volume that have an encoding of their own, rather than a compressor.
 * Their dimensions are x, y, z and the channel. */
#ifndef TL_FORMATS_PRECOMPUTED_VOXELS_H
#define TL_FORMATS_PRECOMPUTED_VOXELS_H

#include "codec/codec.h"

enum { TL_SPACE = 3, TL_CHANNEL = 3, TL_VOXEL_RANK = 4 };

/* Part of a chunk in memory. `data` is the element at the box's origin. */
typedef struct tl_voxels {
    char *data;
    int64_t origin[TL_VOXEL_RANK], shape[TL_VOXEL_RANK], strides[TL_VOXEL_RANK];
} tl_voxels;

typedef struct tl_voxel_codec tl_voxel_codec;

typedef struct tl_encoding_ops {
    /* Checks the codec's type and shape, and gives the most bytes that a chunk plausibly takes. */
    tl_code (*prepare)(const tl_voxel_codec *codec, int64_t *limit, tl_error *err);
    tl_code (*decode)(const tl_voxel_codec *codec, tl_bytes in, const tl_voxels *out,
                      tl_error *err);
    /* `in` is the whole chunk. */
    tl_code (*encode)(const tl_voxel_codec *codec, const tl_voxels *in, tl_sink *sink,
                      tl_error *err);
} tl_encoding_ops;

extern const tl_encoding_ops tl_jpeg_encoding, tl_png_encoding, tl_segmentation_encoding;

typedef struct tl_encoding {
    const tl_encoding_ops *ops;
    int level;               /* For pictures. */
    int64_t block[TL_SPACE]; /* For a segmentation. */
    bool is_gzipped;         /* Afterwards, as the chunks in a shard may be. */
} tl_encoding;

struct tl_voxel_codec {
    tl_codec base;
    tl_encoding encoding;
    int64_t limit;
};

/* `like` gives the fields up to `order`, and its fill value is zero. */
tl_code tl_voxel_codec_create(tl_arena *arena, const tl_codec *like, const tl_encoding *encoding,
                              const tl_voxel_codec **out, tl_error *err);

#endif
