/* Decodes szip through libaec.
 *
 * Its own wrapper for szip is not used, because that takes a truncated stream for a whole one.
 */
#include <libaec.h>
#include <stdlib.h>

#include "compress/stages.h"

enum { HIGH_BYTE_FIRST = 16, NEAREST_NEIGHBOUR = 32 }; /* Bits of the mask of options. */
enum { HEADER = 4, MAX_BLOCK = 64, MAX_BLOCKS_IN_LINE = 128, MAX_LINE = 4096 };

typedef struct szip {
    int64_t mask, block, bits, line; /* A block and a line count pixels. */
} szip;

static bool read_exactly(struct aec_stream *stream, void *to, int64_t size)
{
    stream->next_out = to;
    stream->avail_out = (size_t)size;
    return !size || (aec_decode(stream, AEC_FLUSH) == AEC_OK && !stream->avail_out);
}

/* Each line is padded to whole blocks. */
static tl_code decode_lines(const szip *s, int bits, tl_bytes in, tl_room out, tl_error *err)
{
    const int pixel = bits > 16 ? 4 : bits > 8 ? 2 : 1;
    const int64_t padding = (s->block - s->line % s->block) % s->block * pixel;
    const int64_t run = padding ? s->line * pixel : out.size;
    struct aec_stream stream = {.next_in = (const unsigned char *)in.data,
                                .avail_in = (size_t)in.size,
                                .bits_per_sample = (unsigned)bits,
                                .block_size = (unsigned)s->block,
                                .rsi = (unsigned)tl_ceil_div(s->line, s->block),
                                .flags = (s->mask & HIGH_BYTE_FIRST ? AEC_DATA_MSB : 0u) |
                                         (s->mask & NEAREST_NEIGHBOUR ? AEC_DATA_PREPROCESS : 0u)};
    if (aec_decode_init(&stream) != AEC_OK) return tl_no_memory(err);
    char unused[4 * MAX_BLOCK];
    bool whole = out.size % pixel == 0;
    for (int64_t at = 0; whole && at < out.size; at += run)
        whole = read_exactly(&stream, unused, at ? padding : 0) &&
                read_exactly(&stream, out.data + at, tl_min(run, out.size - at));
    aec_decode_end(&stream);
    return whole ? TL_OK : tl_stage_damaged("szip", err);
}

/* Pixels of 32 and 64 bits are shuffled, and coded as bytes. */
static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const szip *s = self->detail;
    if (in.size < HEADER) return tl_stage_damaged("szip", err);
    if (tl_load_le32(in.data) > out->size) return tl_out_of_room("szip", out, err);
    out->size = tl_load_le32(in.data);
    in = (tl_bytes){.data = in.data + HEADER, .size = in.size - HEADER};
    if (s->bits < 32) return decode_lines(s, (int)s->bits, in, *out, err);
    const tl_compressor shuffle = {.ops = &tl_shuffle, .element_size = (int)s->bits / 8};
    tl_scratch planes = {0};
    tl_code rc = tl_scratch_reserve(&planes, out->size, 0, err);
    if (!rc) rc = decode_lines(s, 8, in, (tl_room){.data = planes.data, .size = out->size}, err);
    if (!rc)
        rc = tl_shuffle.decode_for(&shuffle, (tl_bytes){.data = planes.data, .size = out->size},
                                   out, err);
    tl_scratch_release(&planes);
    return rc;
}

/* Padding may nearly double a line. */
static int64_t bound(int64_t size)
{
    return 2 * size + HEADER;
}

static tl_code make(tl_arena *arena, szip settings, tl_compressor *out, tl_error *err)
{
    static const tl_compressor_ops ops = {
        .name = "szip", .bound = bound, .decode_for = decode, .best_ratio = 1 << 15};
    if (settings.block < 2 || settings.block > MAX_BLOCK || settings.block % 2)
        return tl_invalid(err, "The pixels of a block must be an even number up to %d", MAX_BLOCK);
    if (settings.bits > 32 && settings.bits != 64)
        return tl_invalid(err, "A pixel must have 64 bits, or at most 32");
    szip *s = tl_arena_zeroed(arena, sizeof *s);
    if (!s) return tl_no_memory(err);
    *s = settings;
    *out = (tl_compressor){.ops = &ops, .detail = s};
    return TL_OK;
}

tl_code tl_make_szip(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                     tl_compressor *out, tl_error *err)
{
    szip s = {0};
    const char *const *keys =
        TL_NAMES("options_mask", "pixels_per_block", "bits_per_pixel", "pixels_per_scanline");
    TL_TRY(tl_json_require(options, keys, err));
    TL_TRY(tl_json_member_int(options, keys[0], 0, UINT32_MAX, &s.mask, err));
    TL_TRY(tl_json_member_int(options, keys[1], 2, MAX_BLOCK, &s.block, err));
    TL_TRY(tl_json_member_int(options, keys[2], 1, 64, &s.bits, err));
    TL_TRY(tl_json_member_int(options, keys[3], 1, MAX_LINE, &s.line, err));
    if (tl_json_is_false(tl_json_get(options, "header")))
        return tl_invalid(err, "szip without its \"header\" is not supported");
    return make(arena, s, out, err);
}

/* netCDF-C 4.9 stores numbers as text. */
static tl_code read_number(const tl_json *options, const char *key, int64_t *out, tl_error *err)
{
    const char *text = tl_json_get_str(options, key);
    if (text) *out = strtoll(text, NULL, 10);
    TL_TRY(tl_json_require(options, TL_NAMES(key), err));
    return text ? TL_OK : tl_json_member_int(options, key, 0, UINT32_MAX, out, err);
}

/* netCDF-C stores two options, and works out the rest from the array. */
tl_code tl_make_netcdf_szip(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                            tl_compressor *out, tl_error *err)
{
    szip s = {.bits = 8 * (int64_t)form->type.dtype->size};
    TL_TRY(read_number(options, "mask", &s.mask, err));
    TL_TRY(read_number(options, "pixels-per-block", &s.block, err));
    s.mask = (s.mask & ~HIGH_BYTE_FIRST) | (form->type.big_endian ? HIGH_BYTE_FIRST : 0);
    s.line = tl_min(form->array_width < s.block ? tl_product(form->rank, form->shape, 1)
                                                : form->array_width,
                    tl_clamp(s.block, 1, MAX_BLOCK) * MAX_BLOCKS_IN_LINE);
    return make(arena, s, out, err);
}
