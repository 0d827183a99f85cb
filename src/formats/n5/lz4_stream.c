/* Java's stream of LZ4 blocks.
 *
 * Each block has a header: a magic word, a byte for the method and the largest size, then the
 * stored size, the decoded size and a checksum. An empty block ends the stream.
 */
#include "formats/n5/lz4_stream.h"

#include <lz4.h>

enum { METHOD_AT = 8, STORED_AT = 9, DECODED_AT = 13, CHECKSUM_AT = 17, HEADER = 21 };
enum { COPIED = 0x10, COMPRESSED = 0x20, METHOD_BITS = 0xf0 };
enum { SMALLEST_BLOCK = 64, USUAL_BLOCK = 1 << 16, LARGEST_BLOCK = 1 << 25 };

static const char magic[METHOD_AT] = {'L', 'Z', '4', 'B', 'l', 'o', 'c', 'k'};

static uint32_t stir(uint32_t x, int rotation, uint32_t factor)
{
    return (x << rotation | x >> (32 - rotation)) * factor;
}

/* The low 28 bits of xxHash32 with Java's seed. liblz4 has this hash, but does not export it. */
static uint32_t checksum(const char *data, int64_t size)
{
    const uint32_t p1 = 2654435761U, p2 = 2246822519U, p3 = 3266489917U, p4 = 668265263U,
                   p5 = 374761393U, seed = 0x9747b28cU;
    const char *end = data + size;
    uint32_t hash = seed + p5;
    if (size >= 16) {
        uint32_t a = seed + p1 + p2, b = seed + p2, c = seed, d = seed - p1;
        for (; end - data >= 16; data += 16) {
            a = stir(a + tl_load_le32(data) * p2, 13, p1);
            b = stir(b + tl_load_le32(data + 4) * p2, 13, p1);
            c = stir(c + tl_load_le32(data + 8) * p2, 13, p1);
            d = stir(d + tl_load_le32(data + 12) * p2, 13, p1);
        }
        hash = stir(a, 1, 1) + stir(b, 7, 1) + stir(c, 12, 1) + stir(d, 18, 1);
    }
    hash += (uint32_t)size;
    for (; end - data >= 4; data += 4) hash = stir(hash + tl_load_le32(data) * p3, 17, p4);
    for (; data < end; data++) hash = stir(hash + (unsigned char)*data * p5, 11, p1);
    hash = (hash ^ hash >> 15) * p2;
    hash = (hash ^ hash >> 13) * p3;
    return (hash ^ hash >> 16) & 0xfffffff;
}

/* z5 keeps a level of compression in this member, so small numbers say nothing about blocks. */
static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    TL_TRY(tl_json_member_int(options, "blockSize", 0, LARGEST_BLOCK, &self->block_size, err));
    if (self->block_size < SMALLEST_BLOCK) self->block_size = USUAL_BLOCK;
    return TL_OK;
}

static int64_t bound(int64_t size)
{
    return size + (size / SMALLEST_BLOCK + 2) * HEADER;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    int size_class = 0;
    while (TL_KIB << size_class < self->block_size) size_class++;
    char *at = out->data;
    int size;
    do {
        size = (int)tl_min(in.size, self->block_size);
        const int packed = size ? LZ4_compress_default(in.data, at + HEADER, size, size - 1) : 0;
        if (!packed) memcpy(at + HEADER, in.data, (size_t)size);
        memcpy(at, magic, sizeof magic);
        at[METHOD_AT] = (char)((packed ? COMPRESSED : COPIED) | size_class);
        tl_store_le32(at + STORED_AT, (uint32_t)(packed ? packed : size));
        tl_store_le32(at + DECODED_AT, (uint32_t)size);
        tl_store_le32(at + CHECKSUM_AT, size ? checksum(in.data, size) : 0);
        at += HEADER + (packed ? packed : size);
        in = (tl_bytes){in.data + size, in.size - size};
    } while (size);
    out->size = at - out->data;
    return TL_OK;
}

static tl_code damaged(tl_error *err)
{
    return tl_undecodable(err, "The lz4 data is damaged or cut short");
}

static bool starts_block(tl_bytes in)
{
    return in.size >= HEADER && memcmp(in.data, magic, sizeof magic) == 0;
}

/* z5 writes one block without any framing. */
static tl_code decode_bare(tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > INT32_MAX) return damaged(err);
    out->size =
        LZ4_decompress_safe(in.data, out->data, (int)in.size, (int)tl_min(out->size, INT32_MAX));
    return out->size < 0 ? damaged(err) : TL_OK;
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    if (!starts_block(in)) return decode_bare(in, out, err);
    int64_t produced = 0;
    while (in.size) {
        if (!starts_block(in)) return damaged(err);
        const int method = in.data[METHOD_AT] & METHOD_BITS;
        const int64_t stored = tl_load_le32(in.data + STORED_AT),
                      size = tl_load_le32(in.data + DECODED_AT);
        const char *from = in.data + HEADER;
        char *to = out->data + produced;
        if (stored > tl_min(in.size - HEADER, INT32_MAX) || size > LARGEST_BLOCK)
            return damaged(err);
        if (size > out->size - produced) return tl_out_of_room("lz4", out, err);
        if (method == COPIED && stored == size)
            memcpy(to, from, (size_t)size);
        else if (method != COMPRESSED ||
                 LZ4_decompress_safe(from, to, (int)stored, (int)size) != size)
            return damaged(err);
        if (size && checksum(to, size) != tl_load_le32(in.data + CHECKSUM_AT))
            return tl_fail(err, TL_DATA_LOSS, "The lz4 data does not match its checksum");
        produced += size;
        in = (tl_bytes){from + stored, in.size - HEADER - stored};
    }
    out->size = produced;
    return TL_OK;
}

const tl_compressor_ops tl_lz4_stream = {.name = "lz4",
                                         .configure = configure,
                                         .bound = bound,
                                         .encode = encode,
                                         .decode = decode,
                                         .self_checking = true,
                                         .best_ratio = 255};
