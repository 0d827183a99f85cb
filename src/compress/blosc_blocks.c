/* Puts a blosc frame together from blocks that were shuffled here. */
#include "compress/blosc_blocks.h"

#include <blosc.h>

#include "kernel/shuffle.h"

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
    e->disagrees = made > 0 && tl_load_le32(header + TL_BLOSC_BLOCK_AT) != e->unit;
    if (made <= 0 || header[TL_BLOSC_FLAGS_AT] & BLOSC_MEMCPYED || e->disagrees) return false;
    e->frame.size = start + made;
    for (int64_t b = 0; b < count; b++)
        tl_store_le32(e->frame.data + TL_BLOCK_HEADER + 4 * (first + b),
                      (uint32_t)(start + tl_load_le32(header + TL_BLOCK_HEADER + 4 * b)));
    header[TL_BLOSC_FLAGS_AT] |= bits ? BLOSC_DOBITSHUFFLE : BLOSC_DOSHUFFLE;
    memcpy(e->frame.data, header, TL_BLOCK_HEADER);
    return true;
}

tl_code tl_blosc_encode_blocks(const tl_compressor *self, const char *method, tl_bytes in,
                               tl_room *out, bool *done, tl_error *err)
{
    const int size = self->element_size,
              group = self->shuffle == BLOSC_BITSHUFFLE ? 8 * size : size;
    *done = self->level && self->shuffle && !self->block_size && tl_shuffle_is_fast(size) &&
            group > 1 && in.size % group == 0 && in.size / size >= TL_BLOSC_SMALLEST_PLANE;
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
        tl_store_le32(e.frame.data + TL_BLOSC_DECODED_AT, (uint32_t)in.size);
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
