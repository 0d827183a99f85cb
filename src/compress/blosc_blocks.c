/* Takes blosc frames apart into blocks, and puts them together. */
#include "compress/blosc_blocks.h"

#include <blosc.h>

#include "kernel/shuffle.h"

enum { FLAGS_AT = 2, TYPE_SIZE_AT = 3, DECODED_AT = 4, BLOCK_AT = 8 };
enum { NOT_SPLIT = 0x10, FEWEST_ELEMENTS = 128 };

static int64_t block_count(const char *header)
{
    return tl_ceil_div(tl_load_le32(header + DECODED_AT), tl_load_le32(header + BLOCK_AT));
}

/* Anything unusual is left to be decoded whole, which says what is wrong. */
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
    const int64_t frame_size = tl_load_le32(header + TL_BLOSC_STORED_AT);
    return frame_size <= tl_min(stored_size, INT32_MAX) && *table_size < frame_size;
}

static tl_code locate(const char *table, int64_t first, int64_t end, int64_t *offset, int64_t *size,
                      tl_error *err)
{
    const char *starts = table + TL_BLOCK_HEADER;
    const int64_t count = block_count(table);
    int64_t low = INT64_MAX, high = 0, limit = tl_load_le32(table + TL_BLOSC_STORED_AT);
    for (int64_t b = first; b < end; b++) {
        low = tl_min(low, tl_load_le32(starts + 4 * b));
        high = tl_max(high, tl_load_le32(starts + 4 * b));
    }
    if (low < TL_BLOCK_HEADER + 4 * count || high >= limit) return tl_blosc_damaged(err);
    /* Blocks are in order, or nearly so, and any that starts later bounds the range. */
    for (int64_t b = end; b < count; b++) {
        if (tl_load_le32(starts + 4 * b) <= high) continue;
        limit = tl_min(limit, tl_load_le32(starts + 4 * b));
        break;
    }
    *offset = low;
    *size = limit - low;
    return TL_OK;
}

/* c-blosc leaves a block unshuffled unless it has a multiple of eight elements. */
static bool has_fast_bit_planes(const char *header)
{
    const int size = (unsigned char)header[TYPE_SIZE_AT];
    return (header[FLAGS_AT] & (BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE)) == BLOSC_DOBITSHUFFLE &&
           tl_shuffle_is_fast(size) &&
           tl_load_le32(header + BLOCK_AT) % (8u * (unsigned)size) == 0 &&
           tl_load_le32(header + DECODED_AT) % (8u * (unsigned)size) == 0;
}

static tl_code decode_range(const char *table, int64_t first, int64_t end, int64_t offset,
                            tl_room range, char *out, tl_error *err)
{
    const int64_t unit = tl_load_le32(table + BLOCK_AT), lead = TL_BLOCK_HEADER + 4 * (end - first);
    const int64_t size = tl_min(end * unit, tl_load_le32(table + DECODED_AT)) - first * unit;
    const int type_size = (unsigned char)table[TYPE_SIZE_AT];
    char *frame = memcpy(range.data - lead, table, TL_BLOCK_HEADER);
    tl_store_le32(frame + DECODED_AT, (uint32_t)size);
    tl_store_le32(frame + BLOCK_AT, (uint32_t)tl_min(unit, size));
    tl_store_le32(frame + TL_BLOSC_STORED_AT, (uint32_t)(lead + range.size));
    if (size < unit) frame[FLAGS_AT] |= NOT_SPLIT; /* As a short last block always is. */
    for (int64_t b = first; b < end; b++)
        tl_store_le32(frame + TL_BLOCK_HEADER + 4 * (b - first),
                      (uint32_t)(tl_load_le32(table + TL_BLOCK_HEADER + 4 * b) - offset + lead));
    tl_scratch planes = {0};
    if (has_fast_bit_planes(table)) {
        frame[FLAGS_AT] ^= BLOSC_DOBITSHUFFLE;
        TL_TRY(tl_scratch_reserve(&planes, size, 0, err));
    }
    const bool whole =
        blosc_decompress_ctx(frame, planes.data ? planes.data : out, (size_t)size, 1) == size;
    for (int64_t at = 0; whole && planes.data && at < size; at += unit)
        tl_unshuffle_bits(out + at, planes.data + at, tl_min(unit, size - at) / type_size,
                          type_size);
    tl_scratch_release(&planes);
    return whole ? TL_OK : tl_blosc_damaged(err);
}

const tl_block_ops tl_blosc_blocks = {.inspect = inspect, .locate = locate, .decode = decode_range};

tl_code tl_blosc_decode_blocks(tl_bytes in, tl_room out, bool *done, tl_error *err)
{
    enum { LEAD = TL_BLOCK_HEADER + 4 };
    int64_t unit, table_size, offset, size;
    *done = has_fast_bit_planes(in.data) &&
            inspect(in.data, in.size, out.size, &unit, &table_size) && unit >= 4 * TL_KIB;
    tl_scratch frame = {0};
    tl_code rc = TL_OK;
    for (int64_t b = 0; *done && !rc && b * unit < out.size; b++) {
        rc = locate(in.data, b, b + 1, &offset, &size, err);
        if (rc) break;
        size = tl_min(size, 2 * unit);
        rc = tl_scratch_reserve(&frame, LEAD + size, 0, err);
        if (rc) break;
        const tl_room range = {memcpy(frame.data + LEAD, in.data + offset, (size_t)size), size};
        rc = decode_range(in.data, b, b + 1, offset, range, out.data + b * unit, err);
    }
    tl_scratch_release(&frame);
    return rc;
}

/* What c-blosc 1.21 would choose. Were it to differ, its answers would be refused below. */
static int64_t usual_block_size(const tl_compressor *self, const char *method)
{
    static const int kib[] = {8, 16, 32, 64, 128, 128, 256, 256, 256, 256};
    const bool thorough = tl_name_index(TL_NAMES("lz4hc", "zlib", "zstd"), method) >= 0;
    const int64_t size = kib[self->level] * TL_KIB * (!thorough ? 1 : self->level < 9 ? 2 : 4);
    return tl_streq(method, "zstd")
               ? size
               : tl_clamp(tl_min(size, 256 * TL_KIB) * self->element_size, 64 * TL_KIB, TL_MIB);
}

typedef struct encoder {
    const tl_compressor *options;
    const char *method;
    int64_t unit, limit;
    char *planes;
    tl_room frame;  /* So far. */
    bool disagrees; /* c-blosc chose other blocks, so it has to take the whole input. */
} encoder;

/* Adds a block, and perhaps the short one after it. c-blosc writes them in place, and its header
 * over the bytes before, which are put back. False if they were not added. */
static bool add_blocks(encoder *e, int64_t first, tl_bytes in)
{
    const int size = e->options->element_size;
    const bool bits = e->options->shuffle == BLOSC_BITSHUFFLE;
    for (int64_t at = 0; at < in.size; at += e->unit)
        (bits ? tl_shuffle_bits : tl_shuffle_bytes)(e->planes + at, in.data + at,
                                                    tl_min(e->unit, in.size - at) / size, size);
    char saved[TL_BLOCK_HEADER + 8], header[sizeof saved];
    const int64_t count = tl_ceil_div(in.size, e->unit), lead = TL_BLOCK_HEADER + 4 * count;
    const int64_t start = e->frame.size - lead;
    char *part = e->frame.data + start;
    memcpy(saved, part, (size_t)lead);
    const int made =
        blosc_compress_ctx(e->options->level, BLOSC_NOSHUFFLE, (size_t)size, (size_t)in.size,
                           e->planes, part, (size_t)(e->limit - start), e->method, 0, 1);
    memcpy(header, part, (size_t)lead);
    memcpy(part, saved, (size_t)lead);
    e->disagrees = made > 0 && tl_load_le32(header + BLOCK_AT) != e->unit;
    if (made <= 0 || header[FLAGS_AT] & BLOSC_MEMCPYED || e->disagrees) return false;
    e->frame.size = start + made;
    for (int64_t b = 0; b < count; b++)
        tl_store_le32(e->frame.data + TL_BLOCK_HEADER + 4 * (first + b),
                      (uint32_t)(start + tl_load_le32(header + TL_BLOCK_HEADER + 4 * b)));
    header[FLAGS_AT] |= bits ? BLOSC_DOBITSHUFFLE : BLOSC_DOSHUFFLE;
    memcpy(e->frame.data, header, TL_BLOCK_HEADER);
    return true;
}

tl_code tl_blosc_encode_blocks(const tl_compressor *self, const char *method, tl_bytes in,
                               tl_room *out, bool *done, tl_error *err)
{
    const int size = self->element_size,
              group = self->shuffle == BLOSC_BITSHUFFLE ? 8 * size : size;
    *done = self->level && self->shuffle && !self->block_size && tl_shuffle_is_fast(size) &&
            group > 1 && in.size % group == 0 && in.size / size >= FEWEST_ELEMENTS;
    if (!*done) return TL_OK;
    const int64_t unit = tl_min(usual_block_size(self, method), in.size), last = in.size / unit - 1;
    tl_scratch planes = {0};
    TL_TRY(tl_scratch_reserve(&planes, in.size - last * unit, 0, err));
    encoder e = {.options = self,
                 .method = method,
                 .unit = unit,
                 .limit = in.size + BLOSC_MAX_OVERHEAD,
                 .planes = planes.data,
                 .frame = {out->data, TL_BLOCK_HEADER + 4 * tl_ceil_div(in.size, unit)}};
    int64_t b = 0;
    while (b <= last &&
           add_blocks(&e, b, (tl_bytes){in.data + b * unit, b < last ? unit : in.size - b * unit}))
        b++;
    tl_scratch_release(&planes);
    if (b > last) {
        tl_store_le32(e.frame.data + DECODED_AT, (uint32_t)in.size);
        tl_store_le32(e.frame.data + TL_BLOSC_STORED_AT, (uint32_t)e.frame.size);
    } else if (b == last && e.frame.size > b * unit && !e.disagrees) {
        /* No block has shrunk. Level 0 stores the input, as c-blosc would after trying again. */
        e.frame.size = blosc_compress_ctx(0, self->shuffle, (size_t)size, (size_t)in.size, in.data,
                                          out->data, (size_t)e.limit, method, 0, 1);
    } else {
        e.frame.size = 0;
    }
    *done = e.frame.size > 0;
    if (*done) *out = e.frame;
    return TL_OK;
}
