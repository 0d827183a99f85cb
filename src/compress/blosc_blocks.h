/* Blosc frames, block by block.
 *
 * A frame is a 16-byte header, a 32-bit start for each block, then the blocks in any order. Each
 * decodes by itself, which gives partial and parallel reads. A few blocks behind a header of their
 * own are again a frame, which c-blosc encodes. That lets us shuffle: Debian's c-blosc does it
 * without AVX2, in a quarter of the time that it takes to write.
 */
#ifndef TL_COMPRESS_BLOSC_BLOCKS_H
#define TL_COMPRESS_BLOSC_BLOCKS_H

#include "compress/compress.h"

/* The fields of the header. */
enum { TL_BLOSC_FLAGS_AT = 2, TL_BLOSC_TYPE_SIZE_AT = 3, TL_BLOSC_DECODED_AT = 4 };
enum { TL_BLOSC_BLOCK_AT = 8, TL_BLOSC_STORED_AT = 12 };

/* A whole block has a stream for each byte plane, unless it has this flag or is outside the limits.
 */
enum { TL_BLOSC_NOT_SPLIT = 0x10, TL_BLOSC_MOST_PLANES = 16, TL_BLOSC_SMALLEST_PLANE = 128 };
enum { TL_BLOSC_LENGTH_BYTES = 4 }; /* Before each stream. */

extern const tl_block_ops tl_blosc_blocks;

#define tl_blosc_damaged(err) tl_undecodable(err, "The blosc data is damaged")

/* These set `*done` unless c-blosc has to take the whole frame. `out` has room for blosc's bound,
 * or for exactly the decoded bytes. */
tl_code tl_blosc_encode_blocks(const tl_compressor *self, const char *method, tl_bytes in,
                               tl_room *out, bool *done, tl_error *err);
tl_code tl_blosc_decode_blocks(tl_bytes in, tl_room out, bool *done, tl_error *err);

/* Encodes with zstd at level 1, and the byte shuffle where it pays (blosc_planes.c). Leaves `*done`
 * false for input that c-blosc has to take. `out` has room for blosc's bound. */
tl_code tl_blosc_encode_planes(tl_bytes in, int element_size, tl_room *out, bool *done,
                               tl_error *err);

#endif
