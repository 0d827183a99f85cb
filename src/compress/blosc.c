/* Blosc, through c-blosc 1's calls that share no global state.
 *
 * A frame is a 16-byte header, a 32-bit start for each block, then the blocks in any order.
 */
#include "compress/compress.h"

#include <blosc.h>
#include <inttypes.h>

#include "compress/blosc_planes.h"

enum { FLAGS_AT = 2, TYPE_SIZE_AT = 3, DECODED_AT = 4, BLOCK_AT = 8, STORED_AT = 12 };

static const char *const methods[] = {"blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd", NULL};

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int64_t shuffle = -1, size = self->element_size;
    TL_TRY(tl_json_member_choice(options, "cname", methods, &self->method, err));
    TL_TRY(tl_configure_level(self, options, "clevel", 0, 9, err));
    TL_TRY(tl_json_member_int(options, "blocksize", 0, INT32_MAX, &self->block_size, err));
    if (tl_json_given(tl_json_get(options, "typesize")))
        TL_TRY(tl_json_member_int(options, "typesize", 0, INT32_MAX, &size, err));
    if (size) self->element_size = (int)size;
    if (tl_json_get_str(options, "shuffle"))
        return tl_json_member_choice(options, "shuffle",
                                     TL_NAMES("noshuffle", "shuffle", "bitshuffle"), &self->shuffle,
                                     err);
    TL_TRY(tl_json_member_int(options, "shuffle", -1, 2, &shuffle, err));
    self->shuffle = shuffle >= 0              ? (int)shuffle
                    : self->element_size == 1 ? BLOSC_BITSHUFFLE
                                              : BLOSC_SHUFFLE;
    return TL_OK;
}

static int64_t bound(int64_t size)
{
    return size + BLOSC_MAX_OVERHEAD;
}

/* The library prints some of its complaints, so those cases are caught first. */
static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > BLOSC_MAX_BUFFERSIZE)
        return tl_invalid(err, "A chunk of %" PRId64 " bytes is over blosc's limit of 2 GiB",
                          in.size);
    if (blosc_compname_to_compcode(methods[self->method]) < 0)
        return tl_fail(err, TL_UNIMPLEMENTED, "The installed blosc lacks \"%s\"",
                       methods[self->method]);
    bool done = false;
    if (tl_streq(methods[self->method], "zstd") && self->shuffle == BLOSC_SHUFFLE)
        TL_TRY(tl_blosc_encode_planes(in, self->element_size, out, &done, err));
    if (done) return TL_OK;
    out->size = blosc_compress_ctx(self->level, self->shuffle, (size_t)self->element_size,
                                   (size_t)in.size, in.data, out->data, (size_t)bound(in.size),
                                   methods[self->method], (size_t)self->block_size, 1);
    return out->size > 0 ? TL_OK : tl_fail(err, TL_INTERNAL, "blosc failed (%d)", (int)out->size);
}

static tl_code damaged(tl_error *err)
{
    return tl_undecodable(err, "The blosc data is damaged");
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    /* Some writers pad the frame, so its own length counts. */
    if (in.size < TL_BLOCK_HEADER || tl_load_le32(in.data + STORED_AT) > in.size)
        return tl_undecodable(err, "The blosc data is damaged or cut short");
    size_t size;
    if (blosc_cbuffer_validate(in.data, tl_load_le32(in.data + STORED_AT), &size))
        return damaged(err);
    if (size > (size_t)out->size) return tl_out_of_room("blosc", out, err);
    out->size = (int64_t)size;
    return blosc_decompress_ctx(in.data, out->data, size, 1) == (int)size ? TL_OK : damaged(err);
}

static int64_t block_count(const char *header)
{
    return tl_ceil_div(tl_load_le32(header + DECODED_AT), tl_load_le32(header + BLOCK_AT));
}

/* Anything unusual is left to `decode`, which says what is wrong. */
static bool inspect(const char *header, int64_t stored_size, int64_t decoded_size,
                    int64_t *block_size, int64_t *table_size)
{
    const int64_t type_size = (unsigned char)header[TYPE_SIZE_AT];
    *block_size = tl_load_le32(header + BLOCK_AT);
    if (header[0] != BLOSC_VERSION_FORMAT || header[FLAGS_AT] & BLOSC_MEMCPYED || type_size == 0 ||
        tl_load_le32(header + DECODED_AT) != decoded_size || decoded_size > BLOSC_MAX_BUFFERSIZE ||
        decoded_size % type_size || *block_size == 0 || *block_size % type_size ||
        *block_size > tl_min(decoded_size, BLOSC_MAX_BLOCKSIZE))
        return false;
    *table_size = TL_BLOCK_HEADER + 4 * block_count(header);
    const int64_t frame_size = tl_load_le32(header + STORED_AT);
    return frame_size <= tl_min(stored_size, INT32_MAX) && *table_size < frame_size;
}

static tl_code locate(const char *table, int64_t first, int64_t end, int64_t *offset, int64_t *size,
                      tl_error *err)
{
    const char *starts = table + TL_BLOCK_HEADER;
    const int64_t count = block_count(table);
    int64_t low = INT64_MAX, high = 0, limit = tl_load_le32(table + STORED_AT);
    for (int64_t b = first; b < end; b++) {
        low = tl_min(low, tl_load_le32(starts + 4 * b));
        high = tl_max(high, tl_load_le32(starts + 4 * b));
    }
    if (low < TL_BLOCK_HEADER + 4 * count || high >= limit) return damaged(err);
    for (int64_t b = 0; b < count; b++)
        if (tl_load_le32(starts + 4 * b) > high)
            limit = tl_min(limit, tl_load_le32(starts + 4 * b));
    *offset = low;
    *size = limit - low;
    return TL_OK;
}

static tl_code decode_blocks(const char *stored, int64_t first, int64_t end, char *out,
                             tl_error *err)
{
    const int64_t type_size = (unsigned char)stored[TYPE_SIZE_AT];
    const int64_t block_size = tl_load_le32(stored + BLOCK_AT), from = first * block_size;
    const int64_t size = tl_min(end * block_size, tl_load_le32(stored + DECODED_AT)) - from;
    return blosc_getitem(stored, (int)(from / type_size), (int)(size / type_size), out) == size
               ? TL_OK
               : damaged(err);
}

static const tl_block_ops blocks = {inspect, locate, decode_blocks};

const tl_compressor_ops tl_blosc = {"blosc", configure, bound, encode, decode, &blocks, NULL};
