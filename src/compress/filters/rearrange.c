/* Stages that only move bytes or bits about: shuffle and packbits. */
#include <inttypes.h>

#include "compress/compress.h"
#include "kernel/shuffle.h"

static tl_code configure_shuffle(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int64_t size = self->element_size;
    TL_TRY(tl_json_member_int(options, "elementsize", INT32_MIN, INT32_MAX, &size, err));
    self->element_size = (int)tl_max(size, 1);
    return TL_OK;
}

static int64_t same_size(int64_t size)
{
    return size;
}

/* Copies what follows the last whole element, and returns the number of those. */
static int64_t copy_tail(tl_bytes in, tl_room *out, int element_size)
{
    const int64_t whole = in.size - in.size % element_size;
    out->size = in.size;
    if (whole < in.size) memcpy(out->data + whole, in.data + whole, (size_t)(in.size - whole));
    return whole / element_size;
}

static tl_code shuffle(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size % self->element_size && !self->keeps_tail)
        return tl_invalid(err, "Cannot shuffle %" PRId64 " bytes as elements of %d", in.size,
                          self->element_size);
    const int64_t count = copy_tail(in, out, self->element_size);
    if (count) tl_shuffle_bytes(out->data, in.data, count, self->element_size);
    return TL_OK;
}

static tl_code unshuffle(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > out->size) return tl_out_of_room("shuffle", out, err);
    if (in.size % self->element_size && !self->keeps_tail)
        return tl_undecodable(err, "The shuffled data is cut short");
    const int64_t count = copy_tail(in, out, self->element_size);
    if (count) tl_unshuffle_bytes(out->data, in.data, count, self->element_size);
    return TL_OK;
}

/* A byte that counts the unused bits at the end, then the bits, the highest of each byte first. */
static int64_t packed_size(int64_t size)
{
    return 1 + tl_ceil_div(size, 8);
}

static tl_code pack(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    out->size = packed_size(in.size);
    out->data[0] = (char)(-in.size & 7);
    for (int64_t at = 0; at < in.size; at += 8) {
        unsigned byte = 0;
        for (int i = 0; i < 8; i++) byte = byte << 1 | (at + i < in.size && in.data[at + i]);
        out->data[1 + at / 8] = (char)byte;
    }
    return TL_OK;
}

static tl_code unpack(tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size < 2 || in.data[0] & ~7)
        return tl_undecodable(err, "The packbits data is damaged or cut short");
    const int64_t count = 8 * (in.size - 1) - in.data[0];
    if (count > out->size) return tl_out_of_room("packbits", out, err);
    for (int64_t i = 0; i < count; i++)
        out->data[i] = (char)((unsigned char)in.data[1 + i / 8] >> (7 - i % 8) & 1);
    out->size = count;
    return TL_OK;
}

const tl_compressor_ops tl_shuffle = {.name = "shuffle",
                                      .configure = configure_shuffle,
                                      .bound = same_size,
                                      .encode = shuffle,
                                      .decode_for = unshuffle,
                                      .decoder_option = "elementsize"};
const tl_compressor_ops tl_packbits = {.name = "packbits",
                                       .configure = NULL,
                                       .bound = packed_size,
                                       .encode = pack,
                                       .decode = unpack,
                                       .best_ratio = 8};
