/* Windows and OS/2 bitmaps. One with a palette gives its indices. */
#include "compress/images/image.h"

#ifdef TL_WITH_IMAGES

enum { FILE_HEADER = 14, CORE_HEADER = 12, INFO_HEADER = 40, OS2_HEADER = 64, MASKS_AT = 54 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, MASKED, MASKED_WITH_ALPHA = 6 };

typedef struct bitmap {
    tl_picture picture;
    int64_t start; /* Of the pixels. */
    bool top_down;
    int bits;
    uint32_t method, masks[4];
} bitmap;

/* Bytes beyond the end count as zero. */
static uint32_t number_at(tl_bytes in, int64_t offset, int size)
{
    uint32_t value = 0;
    if (offset < in.size) memcpy(&value, in.data + offset, (size_t)tl_min(size, in.size - offset));
    return value;
}

static tl_code cut_short(tl_error *err)
{
    return tl_undecodable(err, "The BMP data is cut short");
}

static tl_code find_masks(tl_bytes in, int64_t header, bitmap *b, tl_error *err)
{
    static const uint32_t of_16[] = {0x7c00, 0x3e0, 0x1f, 0},
                          of_32[] = {0xff0000, 0xff00, 0xff, 0xff000000};
    const int given = b->method == MASKED_WITH_ALPHA || header >= INFO_HEADER + 16 ? 4 : 3;
    memcpy(b->masks, b->bits == 16 ? of_16 : of_32, sizeof b->masks);
    if (b->method != PLAIN && in.size < MASKS_AT + 4 * given) return cut_short(err);
    for (int c = 0; c < 4 && b->method != PLAIN; c++)
        b->masks[c] = c < given ? number_at(in, MASKS_AT + 4 * c, 4) : 0;
    /* 32 bits are four channels, as in TensorStore, even if the fourth has no meaning. */
    b->picture.channels = b->bits == 32 || (b->bits == 16 && b->masks[3]) ? 4 : 3;
    if (!b->masks[3] && (b->masks[0] | b->masks[1] | b->masks[2]) == 0xffffff)
        b->masks[3] = of_32[3];
    return TL_OK;
}

static bool is_supported(const bitmap *b, int64_t header)
{
    if (b->method == RUNS_OF_8 || b->method == RUNS_OF_4)
        return b->bits == (b->method == RUNS_OF_8 ? 8 : 4);
    if (b->method == MASKED || b->method == MASKED_WITH_ALPHA)
        return (b->bits == 16 || b->bits == 32) && header != OS2_HEADER;
    return b->method == PLAIN && b->bits && b->bits <= 32 && (b->bits == 24 || 32 % b->bits == 0);
}

static tl_code parse(tl_bytes in, bitmap *b, tl_error *err)
{
    const int64_t header = number_at(in, FILE_HEADER, 4);
    const bool core = header == CORE_HEADER;
    if (number_at(in, 0, 2) != ('B' | 'M' << 8) || (!core && header < INFO_HEADER))
        return tl_undecodable(err, "It is not a BMP");
    const int64_t palette = FILE_HEADER + header;
    const int64_t width = (int32_t)number_at(in, 18, core ? 2 : 4);
    const int64_t height = (int32_t)(core ? number_at(in, 20, 2) : number_at(in, 22, 4));
    *b = (bitmap){
        .picture = {.height = tl_abs(height), .width = width, .channels = 1, .sample_size = 1},
        .start = number_at(in, 10, 4),
        .top_down = height < 0,
        .bits = (int)number_at(in, core ? 24 : 28, 2),
        .method = core ? PLAIN : number_at(in, 30, 4)};
    if (in.size < palette) return cut_short(err);
    if (width <= 0 || !height || b->start < palette)
        return tl_undecodable(err, "The BMP header is damaged");
    if (!is_supported(b, header))
        return tl_undecodable(err, "A BMP of %d bits with compression %u is not supported", b->bits,
                              b->method);
    b->picture.is_bilevel = b->bits == 1 && !number_at(in, palette, 3) &&
                            number_at(in, palette + (core ? 3 : 4), 3) == 0xffffff;
    return b->bits > 8 ? find_masks(in, header, b, err) : TL_OK;
}

static tl_code inspect(tl_bytes in, tl_picture *out, tl_error *err)
{
    bitmap b;
    TL_TRY(parse(in, &b, err));
    *out = b.picture;
    return TL_OK;
}

static unsigned char *row_of(const bitmap *b, char *pixels, int64_t stored_row)
{
    const tl_picture *p = &b->picture;
    return (unsigned char *)pixels +
           (b->top_down ? stored_row : p->height - 1 - stored_row) * p->width * p->channels;
}

static unsigned char index_at(const unsigned char *from, int64_t x, int bits)
{
    return (unsigned char)(from[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1));
}

/* Stretches the masked bits to eight. */
static unsigned char sample_of(uint32_t pixel, uint32_t mask)
{
    if (!mask) return 255;
    const int shift = __builtin_ctz(mask);
    const uint64_t value = (pixel & mask) >> shift, most = mask >> shift;
    return (unsigned char)(most == 255 ? value : value * 255 / most);
}

static void decode_row(const bitmap *b, const unsigned char *from, unsigned char *to)
{
    const int size = b->bits / 8;
    for (int64_t x = 0; x < b->picture.width; x++, from += size > 1 ? size : 0) {
        if (size <= 1) {
            *to++ = index_at(from, x, b->bits);
        } else if (size == 3) {
            for (int c = 3; c-- > 0;) *to++ = from[c];
        } else {
            const uint32_t pixel =
                size == 4 ? tl_load_le32(from) : from[0] | (uint32_t)from[1] << 8;
            for (int c = 0; c < b->picture.channels; c++) *to++ = sample_of(pixel, b->masks[c]);
        }
    }
}

/* Pixels that the runs pass over are 0, and those beyond a row's end are padding. */
static tl_code decode_runs(const bitmap *b, tl_bytes in, char *pixels, tl_error *err)
{
    enum { END_OF_ROW, END_OF_PICTURE, JUMP };
    const int64_t width = b->picture.width, height = b->picture.height;
    memset(pixels, 0, (size_t)(width * height));
    for (int64_t at = b->start, x = 0, y = 0; y < height;) {
        if (at + 2 > in.size) return cut_short(err);
        const unsigned char *code = (const unsigned char *)in.data + at;
        const bool literal = !code[0] && code[1] > JUMP;
        const int count = literal ? code[1] : code[0];
        at += literal                     ? 2 + tl_ceil_div(count * b->bits, 16) * 2
              : !count && code[1] == JUMP ? 4
                                          : 2;
        if (at > in.size) return cut_short(err);
        for (int i = 0; i < count && x + i < width; i++)
            row_of(b, pixels, y)[x + i] = literal ? index_at(code + 2, i, b->bits)
                                                  : index_at(code + 1, i % (8 / b->bits), b->bits);
        x += count;
        if (count) continue;
        if (code[1] == END_OF_PICTURE) break;
        x = code[1] == END_OF_ROW ? 0 : x + code[2];
        y += code[1] == END_OF_ROW ? 1 : code[3];
    }
    return TL_OK;
}

static tl_code decode(tl_bytes in, const tl_picture *expected, char *pixels, tl_error *err)
{
    bitmap b;
    TL_TRY(parse(in, &b, err));
    TL_TRY(tl_picture_expect("BMP", &b.picture, expected, err));
    if (b.method == RUNS_OF_8 || b.method == RUNS_OF_4) return decode_runs(&b, in, pixels, err);
    const int64_t row_bits = b.picture.width * b.bits, stride = tl_ceil_div(row_bits, 32) * 4;
    if (tl_mul_saturated(stride, b.picture.height - 1) >
        in.size - b.start - tl_ceil_div(row_bits, 8))
        return cut_short(err);
    for (int64_t y = 0; y < b.picture.height; y++)
        decode_row(&b, (const unsigned char *)in.data + b.start + y * stride,
                   row_of(&b, pixels, y));
    return TL_OK;
}

const tl_picture_ops tl_bmp_pictures = {
    .name = "bmp", .inspect = inspect, .decode = decode, .encode = NULL};

#endif
