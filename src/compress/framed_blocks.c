/* Decodes the frame that HDF5's LZ4 and bitshuffle plug-ins share.
 *
 * It has the decoded size in 64 bits and that of a block in 32, and then each block after its
 * stored size in 32 bits. All are big-endian.
 */
#include <lz4.h>

#include "compress/bit_stream.h"
#include "compress/stages.h"
#include "kernel/shuffle.h"

/* bitshuffle works on groups of elements, and without a block size takes about USUAL_BLOCK bytes.
 */
enum { GROUP = 8, USUAL_BLOCK = 8192, LEAST_ELEMENTS = 128 };

static tl_code open_frame(const char *name, tl_bit_stream *frame, tl_room *out, int64_t *block,
                          tl_error *err)
{
    const uint64_t size = tl_bits_take_high_first(frame, 64);
    *block = (int64_t)tl_bits_take_high_first(frame, 32);
    if (tl_bits_overran(frame)) return tl_stage_damaged(name, err);
    if (size > (uint64_t)out->size) return tl_out_of_room(name, out, err);
    out->size = (int64_t)size;
    return TL_OK;
}

/* `data` is NULL if there are too few. */
static tl_bytes take_bytes(tl_bit_stream *frame, int64_t size)
{
    const int64_t at = frame->position / 8;
    frame->position += 8 * size;
    return (tl_bytes){.data = tl_bits_overran(frame) ? NULL : frame->bytes.data + at, .size = size};
}

static tl_bytes take_block(tl_bit_stream *frame)
{
    return take_bytes(frame, (int64_t)tl_bits_take_high_first(frame, 32));
}

static bool expand_lz4(tl_bytes in, char *to, int64_t size)
{
    return in.size <= INT32_MAX && size <= INT32_MAX &&
           LZ4_decompress_safe(in.data, to, (int)in.size, (int)size) == size;
}

/* A block that did not shrink is stored as it is. */
static tl_code decode_lz4(tl_bytes in, tl_room *out, tl_error *err)
{
    tl_bit_stream frame = {.bytes = in};
    int64_t block;
    TL_TRY(open_frame("lz4", &frame, out, &block, err));
    for (int64_t at = 0; at < out->size; at += block) {
        const int64_t size = tl_min(block, out->size - at);
        const tl_bytes stored = take_block(&frame);
        if (stored.data && size && stored.size == size)
            memcpy(out->data + at, stored.data, (size_t)size);
        else if (!stored.data || !size || !expand_lz4(stored, out->data + at, size))
            return tl_stage_damaged("lz4", err);
    }
    return TL_OK;
}

static tl_code configure_bitshuffle(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int64_t size = 1;
    TL_TRY(tl_json_member_int(options, "itemsize", 1, INT32_MAX, &size, err));
    self->element_size = (int)size;
    return tl_json_member_int(options, "blocksize", 0, INT32_MAX, &self->block_size, err);
}

/* Points `*planes` at the next `size` shuffled bytes. */
static tl_code next_planes(int method, tl_bit_stream *frame, int64_t size, tl_scratch *space,
                           const char **planes, tl_error *err)
{
    const tl_bytes stored = method ? take_block(frame) : take_bytes(frame, size);
    if (!(*planes = stored.data)) return tl_stage_damaged("bitshuffle", err);
    if (!method) return TL_OK;
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    tl_room room = {.data = space->data, .size = size};
    *planes = room.data;
    if (method == TL_BITSHUFFLE_ZSTD) TL_TRY(tl_zstd.decode(stored, &room, err));
    return (method == TL_BITSHUFFLE_ZSTD ? room.size == size : expand_lz4(stored, room.data, size))
               ? TL_OK
               : tl_stage_damaged("bitshuffle", err);
}

/* Without compression there is no frame. What is left after the last group is stored as it is. */
static tl_code decode_bitshuffle(const tl_compressor *self, tl_bytes in, tl_room *out,
                                 tl_error *err)
{
    const int size = self->element_size;
    tl_bit_stream frame = {.bytes = in};
    int64_t block = self->block_size * size;
    if (self->method)
        TL_TRY(open_frame("bitshuffle", &frame, out, &block, err));
    else if (in.size > out->size)
        return tl_out_of_room("bitshuffle", out, err);
    else
        out->size = in.size;
    if (!block) block = tl_max(USUAL_BLOCK / size & -GROUP, LEAST_ELEMENTS) * size;
    const int64_t group = (int64_t)GROUP * size, grouped = out->size - out->size % group;
    if (block % group) return tl_stage_damaged("bitshuffle", err);

    tl_scratch space = {0};
    tl_code rc = TL_OK;
    for (int64_t at = 0; at < grouped && !rc; at += block) {
        const int64_t bytes = tl_min(block, grouped - at);
        const char *planes;
        rc = next_planes(self->method, &frame, bytes, &space, &planes, err);
        if (!rc) tl_unshuffle_bits(out->data + at, planes, bytes / size, size);
    }
    tl_scratch_release(&space);
    if (rc) return rc;
    const tl_bytes rest = take_bytes(&frame, out->size - grouped);
    if (tl_bits_overran(&frame)) return tl_stage_damaged("bitshuffle", err);
    if (rest.size) memcpy(out->data + grouped, rest.data, (size_t)rest.size);
    return TL_OK;
}

/* Each block has its size before it, and the smallest are of 8 bytes. */
static int64_t bound(int64_t size)
{
    return 2 * size + 16;
}

const tl_compressor_ops tl_blocked_lz4 = {
    .name = "lz4 blocks", .bound = bound, .decode = decode_lz4, .best_ratio = 255};
const tl_compressor_ops tl_bitshuffle = {.name = "bitshuffle",
                                         .configure = configure_bitshuffle,
                                         .bound = bound,
                                         .decode_for = decode_bitshuffle,
                                         .best_ratio = 1 << 15};
