/* The codec for chunks that are one block of elements, perhaps compressed. */
#ifndef TL_CODEC_DENSE_H
#define TL_CODEC_DENSE_H

#include "codec/codec.h"

/* Work goes in parts of this size where it can, so that each stays in the processor's cache. */
#define TL_WINDOW_BYTES (256 * TL_KIB)
/* The read of a chunk that spans several of these is shared among the cores. */
#define TL_PART_BYTES (4 * TL_MIB)

typedef struct tl_dense {
    tl_codec base;
    int64_t strides[TL_MAX_RANK];
    tl_element_op op; /* Between memory and storage, either way. */
    tl_pipeline pipeline;
    /* Of the stored elements, of which the codec's own may be a part, at `offset`. */
    const char *stored_fill;
    int stored_size, stored_rank, offset;
    tl_byte_order byte_order;
} tl_dense;

/* NULL for a codec of another kind. */
const tl_dense *tl_dense_of(const tl_codec *codec);

/* Whether the codec is dense, and stores the selected part of a buffer byte for byte. */
bool tl_dense_is_stored_as_is(const tl_codec *codec, const tl_selection *selection);

/* Checks that the stored length is possible. */
tl_code tl_dense_check_size(const tl_dense *codec, int64_t size, tl_error *err);

/* The bytes from a selection's first element to its last, in a block with these strides. */
tl_range tl_dense_span(const tl_selection *selection, const int64_t *strides, int element_size);

/* The number of runs of adjacent elements that it has there. */
int64_t tl_dense_run_count(const tl_selection *selection, const int64_t *strides, int element_size);

/* Reads uncompressed elements with these strides, from bytes that are in memory or can be visited.
 */
tl_code tl_dense_read_in_place(const tl_dense *codec, const int64_t *strides, tl_stored stored,
                               const tl_selection *selection, char *buffer, tl_error *err);

/* Reads the selection from only the bytes or blocks that hold it. Sets `*done` unless this chunk
 * has to be decoded whole. */
tl_code tl_dense_read_partly(const tl_dense *codec, tl_stored stored, const tl_selection *selection,
                             char *buffer, bool *done, tl_error *err);

#endif
