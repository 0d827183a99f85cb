/* The codec for a whole array that lies uncompressed in one range of a file. It only reads. */
#ifndef TL_CODEC_FLAT_H
#define TL_CODEC_FLAT_H

#include "codec/dense.h"

/* Uncompressed data is read in pieces of about this size, which threads take in turn. */
#define TL_SLAB_BYTES (4 * TL_MIB)

/* Its one chunk may have any size. The leaf is a slab of it: the unit of parallel work. */
typedef struct tl_flat {
    tl_codec base;
    const tl_dense *slab;
    int64_t strides[TL_MAX_RANK]; /* As if no element were packed. */
    int64_t gap;                  /* Foreign bytes after each slice of the first dimension. */
    int bits;                     /* Of a packed element, or else 0. */
    bool is_irregular;            /* The strides are not those of any order of the dimensions. */
} tl_flat;

/* `like` gives the fields up to `order`, but no fill value. Its extents may be 0. A `record_size`
 * that is not 0 is the stride of the first dimension, in C order, and may leave gaps. */
tl_code tl_flat_codec(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                      int packed_bits, int64_t record_size, const tl_codec **out, tl_error *err);

/* The same for elements with any strides that are not negative, in bytes. The order is ignored. */
tl_code tl_strided_codec(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                         const int64_t *strides, const tl_codec **out, tl_error *err);

/* NULL for a codec of another kind. */
const tl_flat *tl_flat_of(const tl_codec *codec);

/* ---- dense_window.c ---- */

/* Whether the buffer wants exactly the bytes of tl_dense_span, of `span_size` bytes. */
bool tl_dense_is_run(const tl_selection *selection, const int64_t *strides, const tl_element_op *op,
                     int64_t span_size);

/* ---- flat_remote.c ---- */

/* Reads from a remote object, by asking for many runs of bytes at once. Any strides will do. */
tl_code tl_flat_read_remote(const tl_flat *codec, tl_stored stored, const tl_selection *selection,
                            char *buffer, tl_error *err);

#endif
