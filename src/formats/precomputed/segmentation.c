/* Decodes compressed_segmentation straight into strided memory, and only the blocks needed. */
#include "formats/precomputed/segmentation.h"

#include <inttypes.h>

#include "kernel/simd.h"

#define LARGEST_BLOCK ((int64_t)1 << 27)

static void settle(tl_segmentation_blocks *b)
{
    b->header = b->first_index = b->offset = 0;
    for (int i = 0; i < TL_SPACE; i++) {
        const int64_t start = b->cell[i] * b->extent[i], first = tl_max(start, b->low[i]);
        b->shape[i] = tl_min(start + b->extent[i], b->high[i]) - first;
        b->header += b->cell[i] * b->header_steps[i];
        b->first_index += (first - start) * b->index_steps[i];
        b->offset += (first - b->low[i]) * b->strides[i];
    }
}

static int64_t distance(const tl_voxels *box, int d)
{
    return box->shape[d] > 1 ? tl_abs(box->strides[d]) : INT64_MAX;
}

void tl_blocks_start(tl_segmentation_blocks *b, const tl_voxel_codec *codec, const tl_voxels *box)
{
    b->count = b->volume = 1;
    for (int d = 0; d < TL_SPACE; d++) {
        int i = 0;
        for (int other = 0; other < TL_SPACE; other++)
            i += distance(box, other) < distance(box, d) ||
                 (other < d && distance(box, other) == distance(box, d));
        b->extent[i] = codec->encoding.block[d];
        b->low[i] = box->origin[d];
        b->high[i] = box->origin[d] + box->shape[d];
        b->strides[i] = box->strides[d];
        b->index_steps[i] = b->volume;
        b->header_steps[i] = b->count;
        b->cell[i] = b->low[i] / b->extent[i];
        b->volume *= b->extent[i];
        b->count *= tl_ceil_div(codec->base.shape[d], b->extent[i]);
    }
    settle(b);
}

bool tl_blocks_next(tl_segmentation_blocks *b)
{
    int i = 0;
    for (; i < TL_SPACE && ++b->cell[i] * b->extent[i] >= b->high[i]; i++)
        b->cell[i] = b->low[i] / b->extent[i];
    settle(b);
    return i < TL_SPACE;
}

typedef struct packed_block {
    const char *labels, *indices;
    int64_t label_count, bits;
} packed_block;

/* False if an index lies beyond the chunk's end. */
TL_INLINE bool unpack_rows(size_t size, int64_t length, int64_t stride,
                           const tl_segmentation_blocks *b, packed_block p, char *out)
{
    const uint32_t mask = (uint32_t)(((uint64_t)1 << p.bits) - 1);
    const int64_t rows = b->shape[1], row_stride = b->strides[1];
    const int64_t step = b->index_steps[0] * p.bits, row_step = b->index_steps[1] * p.bits;
    uint64_t only = 0;
    memcpy(&only, p.labels, size);
    for (int64_t plane = 0; plane < b->shape[2]; plane++) {
        char *to = out + plane * b->strides[2];
        int64_t first = (b->first_index + plane * b->index_steps[2]) * p.bits;
        for (int64_t row = 0; row < rows; row++, to += row_stride, first += row_step) {
            if (!mask) {
                for (int64_t i = 0; i < length; i++) memcpy(to + i * stride, &only, size);
                continue;
            }
            for (int64_t i = 0, bit = first; i < length; i++, bit += step) {
                const uint32_t index =
                    tl_load_le32(p.indices + (bit >> 5) * TL_WORD) >> (bit & 31) & mask;
                if (index >= p.label_count) return false;
                memcpy(to + i * stride, p.labels + index * size, size);
            }
        }
    }
    return true;
}

/* Nearly all volumes have blocks of 8 a side. */
TL_INLINE bool unpack_as(size_t size, const tl_segmentation_blocks *b, packed_block p, char *out)
{
    return b->shape[0] == 8 && b->strides[0] == (int64_t)size
               ? unpack_rows(size, 8, (int64_t)size, b, p, out)
               : unpack_rows(size, b->shape[0], b->strides[0], b, p, out);
}

static bool unpack(int size, const tl_segmentation_blocks *b, const char *channel, int64_t words,
                   char *out)
{
    const uint32_t first = tl_load_le32(channel + b->header * 2 * TL_WORD);
    const int64_t indices = tl_load_le32(channel + (b->header * 2 + 1) * TL_WORD);
    const int64_t bits = first >> TL_TABLE_OFFSET_BITS,
                  labels = first & (tl_bit(TL_TABLE_OFFSET_BITS) - 1);
    const int64_t label_count = (words - labels) / (size / TL_WORD);
    if (bits > 32 || (bits & (bits - 1)) || label_count < 1 ||
        (bits && indices + tl_ceil_div(bits * b->volume, 32) > words))
        return false;
    const packed_block p = {.labels = channel + labels * TL_WORD,
                            .indices = channel + (bits ? indices * TL_WORD : 0),
                            .label_count = label_count,
                            .bits = bits};
    return size == 4 ? unpack_as(4, b, p, out) : unpack_as(8, b, p, out);
}

static tl_code decode(const tl_voxel_codec *codec, tl_bytes in, const tl_voxels *out, tl_error *err)
{
    const int64_t words = in.size / TL_WORD, channels = codec->base.shape[TL_CHANNEL];
    tl_segmentation_blocks blocks;
    tl_blocks_start(&blocks, codec, out);
    bool valid = in.size % TL_WORD == 0 && words >= channels;
    for (int64_t c = 0; valid && c < out->shape[TL_CHANNEL]; c++) {
        const int64_t start = tl_load_le32(in.data + (out->origin[TL_CHANNEL] + c) * TL_WORD);
        char *to = out->data + c * out->strides[TL_CHANNEL];
        valid = start >= channels && 2 * blocks.count <= words - start;
        for (bool more = valid; more; more = valid && tl_blocks_next(&blocks))
            valid = unpack(codec->base.dtype->size, &blocks, in.data + start * TL_WORD,
                           words - start, to + blocks.offset);
    }
    return valid ? TL_OK
                 : tl_undecodable(err, "The compressed_segmentation data is damaged or cut short");
}

static tl_code prepare(const tl_voxel_codec *codec, int64_t *limit, tl_error *err)
{
    const tl_codec *base = &codec->base;
    const int64_t *block = codec->encoding.block, volume = tl_product(TL_SPACE, block, 1);
    if (base->dtype->kind != TL_KIND_UINT || base->dtype->size < 4)
        return tl_invalid(err,
                          "\"compressed_segmentation\" encoding needs uint32 or uint64, not %s",
                          base->dtype->name);
    if (volume > LARGEST_BLOCK)
        return tl_invalid(err, "A block of shape %s is over the limit of %" PRId64 " elements",
                          tl_show_shape(TL_SPACE, block).text, LARGEST_BLOCK);
    *limit = (volume * (TL_WORD + base->dtype->size) + 16) * base->shape[TL_CHANNEL];
    for (int d = 0; d < TL_SPACE; d++)
        *limit = tl_mul_saturated(*limit, tl_ceil_div(base->shape[d], block[d]));
    *limit = tl_add_saturated(*limit, TL_MIB);
    return TL_OK;
}

const tl_encoding_ops tl_segmentation_encoding = {
    .prepare = prepare, .decode = decode, .encode = tl_segmentation_encode};
