/* Decodes the blocks of a blosc frame.
 *
 * A block is one stream, or one for each byte plane, and each stream has its length before it.
 * c-blosc would allocate for each call, make a zstd context for each stream, and in Debian's build
 * unshuffle without AVX2. So it gets only the streams that no other library here decodes.
 */
#include <blosc.h>
#include <lz4.h>

#include "compress/blosc_blocks.h"
#include "kernel/shuffle.h"

enum { RESERVED_FLAG = 0x08, FORMAT_SHIFT = 5, STREAM_VERSION = 1 };

static int64_t block_count(const char *header)
{
    return tl_ceil_div(tl_load_le32(header + TL_BLOSC_DECODED_AT),
                       tl_load_le32(header + TL_BLOSC_BLOCK_AT));
}

static int64_t block_start(const char *table, int64_t block)
{
    return tl_load_le32(table + TL_BLOCK_HEADER + 4 * block);
}

/* Anything unusual is left to c-blosc, which decodes it whole or says that it is damaged. */
static bool inspect(const char *header, int64_t stored_size, int64_t decoded_size,
                    int64_t *block_size, int64_t *table_size)
{
    const int64_t type_size = (unsigned char)header[TL_BLOSC_TYPE_SIZE_AT];
    *block_size = tl_load_le32(header + TL_BLOSC_BLOCK_AT);
    if (header[0] != BLOSC_VERSION_FORMAT || header[1] != STREAM_VERSION ||
        header[TL_BLOSC_FLAGS_AT] & (BLOSC_MEMCPYED | RESERVED_FLAG) || type_size == 0 ||
        tl_load_le32(header + TL_BLOSC_DECODED_AT) != decoded_size ||
        decoded_size > BLOSC_MAX_BUFFERSIZE || decoded_size % type_size || *block_size == 0 ||
        *block_size % type_size || *block_size > tl_min(decoded_size, BLOSC_MAX_BLOCKSIZE))
        return false;
    *table_size = TL_BLOCK_HEADER + 4 * block_count(header);
    const int64_t frame_size = tl_load_le32(header + TL_BLOSC_STORED_AT);
    return frame_size <= tl_min(stored_size, INT32_MAX) && *table_size < frame_size;
}

static tl_code locate(const char *table, int64_t first, int64_t end, int64_t *offset, int64_t *size,
                      tl_error *err)
{
    const int64_t count = block_count(table);
    int64_t low = INT64_MAX, high = 0, limit = tl_load_le32(table + TL_BLOSC_STORED_AT);
    for (int64_t b = first; b < end; b++) {
        low = tl_min(low, block_start(table, b));
        high = tl_max(high, block_start(table, b));
    }
    if (low < TL_BLOCK_HEADER + 4 * count || high >= limit) return tl_blosc_damaged(err);
    /* Blocks are in order, or nearly so, and any that starts later bounds the range. */
    for (int64_t b = end; b < count; b++) {
        if (block_start(table, b) <= high) continue;
        limit = tl_min(limit, block_start(table, b));
        break;
    }
    *offset = low;
    *size = limit - low;
    return TL_OK;
}

/* c-blosc takes the stream as a frame of one block. */
static tl_code decode_as_frame(int format, tl_bytes stream, tl_room *out, tl_error *err)
{
    enum { START = TL_BLOCK_HEADER + 4, LEAD = START + TL_BLOSC_LENGTH_BYTES };
    tl_scratch frame = {0};
    TL_TRY(tl_scratch_reserve(&frame, LEAD + stream.size, 0, err));
    const unsigned char head[] = {BLOSC_VERSION_FORMAT, STREAM_VERSION,
                                  (unsigned char)(format << FORMAT_SHIFT | TL_BLOSC_NOT_SPLIT), 1};
    const int64_t sizes[] = {out->size, out->size, LEAD + stream.size, START, stream.size};
    memcpy(frame.data, head, sizeof head);
    for (size_t i = 0; i < TL_COUNT(sizes); i++)
        tl_store_le32(frame.data + sizeof head + 4 * i, (uint32_t)sizes[i]);
    memcpy(frame.data + LEAD, stream.data, (size_t)stream.size);
    out->size = blosc_decompress_ctx(frame.data, out->data, (size_t)out->size, 1);
    tl_scratch_release(&frame);
    return TL_OK;
}

/* A stream that is as long as its room was not compressed. */
static tl_code decode_stream(int format, tl_bytes stream, tl_room room, tl_error *err)
{
    tl_room made = room;
    tl_code rc = TL_OK;
    if (stream.size == room.size)
        memcpy(room.data, stream.data, (size_t)room.size);
    else if (format == BLOSC_LZ4_FORMAT)
        made.size = LZ4_decompress_safe(stream.data, room.data, (int)stream.size, (int)room.size);
    else if (format == BLOSC_ZSTD_FORMAT || format == BLOSC_ZLIB_FORMAT)
        rc = (format == BLOSC_ZSTD_FORMAT ? &tl_zstd : &tl_zlib)->decode(stream, &made, err);
    else
        rc = decode_as_frame(format, stream, &made, err);
    if (rc == TL_RESOURCE_EXHAUSTED) return rc;
    return rc || made.size != room.size ? tl_blosc_damaged(err) : TL_OK;
}

/* `in` starts with the block, and may go on beyond it. */
static tl_code decode_streams(const char *header, tl_bytes in, tl_room out, tl_error *err)
{
    const int flags = (unsigned char)header[TL_BLOSC_FLAGS_AT],
              type_size = (unsigned char)header[TL_BLOSC_TYPE_SIZE_AT];
    const bool is_split = !(flags & TL_BLOSC_NOT_SPLIT) && type_size <= TL_BLOSC_MOST_PLANES &&
                          out.size / type_size >= TL_BLOSC_SMALLEST_PLANE &&
                          out.size == tl_load_le32(header + TL_BLOSC_BLOCK_AT);
    const int64_t size = is_split ? out.size / type_size : out.size;
    for (int64_t at = 0; at < out.size; at += size) {
        const int64_t rest = in.size - TL_BLOSC_LENGTH_BYTES;
        if (rest < 0 || tl_load_le32(in.data) > rest) return tl_blosc_damaged(err);
        const tl_bytes stream = {in.data + TL_BLOSC_LENGTH_BYTES, tl_load_le32(in.data)};
        TL_TRY(decode_stream(flags >> FORMAT_SHIFT, stream, (tl_room){out.data + at, size}, err));
        in = (tl_bytes){stream.data + stream.size, rest - stream.size};
    }
    return TL_OK;
}

/* The bit shuffle leaves a block alone unless it has a multiple of eight elements. */
static tl_code decode_block(const char *header, tl_bytes in, tl_room out, tl_scratch *planes,
                            tl_error *err)
{
    const int type_size = (unsigned char)header[TL_BLOSC_TYPE_SIZE_AT];
    const int64_t count = out.size / type_size;
    const bool bytes = header[TL_BLOSC_FLAGS_AT] & BLOSC_DOSHUFFLE && type_size > 1,
               bits = header[TL_BLOSC_FLAGS_AT] & BLOSC_DOBITSHUFFLE && count % 8 == 0;
    if (!bytes && !bits) return decode_streams(header, in, out, err);
    TL_TRY(tl_scratch_reserve(planes, out.size, 0, err));
    TL_TRY(decode_streams(header, in, (tl_room){planes->data, out.size}, err));
    (bytes ? tl_unshuffle_bytes : tl_unshuffle_bits)(out.data, planes->data, count, type_size);
    return TL_OK;
}

static tl_code decode_range(const char *table, int64_t first, int64_t end, int64_t offset,
                            tl_bytes range, char *out, tl_error *err)
{
    const int64_t unit = tl_load_le32(table + TL_BLOSC_BLOCK_AT),
                  total = tl_load_le32(table + TL_BLOSC_DECODED_AT);
    tl_scratch planes = {0};
    tl_code rc = TL_OK;
    for (int64_t b = first; b < end && !rc; b++) {
        const int64_t start = block_start(table, b) - offset;
        rc = decode_block(table, (tl_bytes){range.data + start, range.size - start},
                          (tl_room){out + (b - first) * unit, tl_min(unit, total - b * unit)},
                          &planes, err);
    }
    tl_scratch_release(&planes);
    return rc;
}

const tl_block_ops tl_blosc_blocks = {.inspect = inspect, .locate = locate, .decode = decode_range};

tl_code tl_blosc_decode_blocks(tl_bytes in, tl_room out, bool *done, tl_error *err)
{
    int64_t unit, table_size, offset, size;
    *done = inspect(in.data, in.size, out.size, &unit, &table_size);
    if (!*done) return TL_OK;
    const int64_t count = block_count(in.data);
    TL_TRY(locate(in.data, 0, count, &offset, &size, err));
    return decode_range(in.data, 0, count, offset, (tl_bytes){in.data + offset, size}, out.data,
                        err);
}
