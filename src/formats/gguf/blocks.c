/* The types of GGUF's tensors, and the values that a block of each stands for.
 *
 * A block has small integers, cut into planes of bits, and a scale and perhaps an offset for each
 * group of them. Every product here is exact in float32, so fused arithmetic gives the same values.
 */
#include "formats/gguf/gguf.h"

typedef unsigned char byte;
enum { SHORT_BLOCK = 32, LONG_BLOCK = TL_GGUF_LONGEST_BLOCK };

static float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float half_at(const byte *at)
{
    const uint32_t half = (uint32_t)(at[0] | at[1] << 8), magnitude = half & 0x7fff;
    const float value = magnitude >= 0x7c00  ? float_of_bits(magnitude << 13 | 0x7f800000)
                        : magnitude >= 0x400 ? float_of_bits((magnitude << 13) + (112 << 23))
                                             : (float)magnitude * 0x1p-24f;
    return half >> 15 ? -value : value;
}

/* Adds a plane of `bits` bits to `count` integers, from the bit `shift` up. Each `run` bytes hold
 * the fields of several runs of integers: their lowest bits are those of the first. */
static inline __attribute__((always_inline)) void
add_plane(byte *restrict to, int count, const byte *restrict from, int run, int bits, int shift)
{
    for (const byte *end = to + count; to < end; from += run)
#pragma GCC unroll 8
        for (int low = 0; low < 8; low += bits, to += run)
            for (int i = 0; i < run; i++)
                to[i] |= (byte)((from[i] >> low & ((1 << bits) - 1)) << shift);
}

static inline __attribute__((always_inline)) void scale_group(float *restrict out,
                                                              const byte *restrict integers,
                                                              int count, int zero, float scale,
                                                              float minimum)
{
    for (int i = 0; i < count; i++) out[i] = scale * (float)(integers[i] - zero) - minimum;
}

static inline __attribute__((always_inline)) void look_up_group(float *restrict out,
                                                                const byte *restrict nibbles,
                                                                int count, const int8_t *values,
                                                                float scale)
{
    for (int i = 0; i < count / 2; i++) {
        out[i] = scale * (float)values[nibbles[i] & 15];
        out[count / 2 + i] = scale * (float)values[nibbles[i] >> 4];
    }
}

/* ---- The legacy types: a scale, perhaps an offset, perhaps fifth bits, and four bits each ---- */

static inline __attribute__((always_inline)) void legacy(const byte *block, float *out,
                                                         bool has_offset, bool has_fifth)
{
    const byte *planes = block + (has_offset ? 4 : 2);
    byte q[SHORT_BLOCK] = {0};
    if (has_fifth) add_plane(q, SHORT_BLOCK, planes, 1, 1, 4);
    add_plane(q, SHORT_BLOCK, planes + (has_fifth ? 4 : 0), 16, 4, 0);
    scale_group(out, q, SHORT_BLOCK, has_offset ? 0 : 8 << has_fifth, half_at(block),
                has_offset ? -half_at(block + 2) : 0);
}

static void q4_0(const byte *block, float *out)
{
    legacy(block, out, false, false);
}

static void q4_1(const byte *block, float *out)
{
    legacy(block, out, true, false);
}

static void q5_0(const byte *block, float *out)
{
    legacy(block, out, false, true);
}

static void q5_1(const byte *block, float *out)
{
    legacy(block, out, true, true);
}

static inline __attribute__((always_inline)) void
scale_signed(float *restrict out, const byte *restrict from, int count, float scale)
{
    for (int i = 0; i < count; i++) out[i] = scale * (float)(int8_t)from[i];
}

static void q8_0(const byte *block, float *out)
{
    scale_signed(out, block + 2, SHORT_BLOCK, half_at(block));
}

/* ---- The K types: groups of 16 or 32, whose scales are quantized in turn ---- */

/* 16 bytes of scales and minima, 64 of integers, and the scales of the first two. */
static void q2_k(const byte *block, float *out)
{
    const float scale = half_at(block + 80), minimum = half_at(block + 82);
    byte q[LONG_BLOCK] = {0};
    add_plane(q, LONG_BLOCK, block + 16, 32, 2, 0);
    for (size_t g = 0; g < 16; g++)
        scale_group(out + 16 * g, q + 16 * g, 16, 0, scale * (float)(block[g] & 15),
                    minimum * (float)(block[g] >> 4));
}

/* 32 bytes of third bits, 64 of low bits, 12 of scales, and their scale. */
static void q3_k(const byte *block, float *out)
{
    const float scale = half_at(block + 108);
    byte q[LONG_BLOCK] = {0}, scales[16] = {0};
    add_plane(q, LONG_BLOCK, block, 32, 1, 2);
    add_plane(q, LONG_BLOCK, block + 32, 32, 2, 0);
    add_plane(scales, 16, block + 96, 8, 4, 0);
    add_plane(scales, 16, block + 104, 4, 2, 4);
    for (size_t g = 0; g < 16; g++)
        scale_group(out + 16 * g, q + 16 * g, 16, 4, scale * (float)(scales[g] - 32), 0);
}

/* Two scales, and 12 bytes with six bits of scale and of minimum for each of eight groups. The
 * last four groups keep their highest bits above those of the first four. */
static void scale_eight_groups(const byte *block, const byte *q, float *out)
{
    const float scale = half_at(block), minimum = half_at(block + 2);
    const byte *packed = block + 4;
    for (size_t g = 0; g < 8; g++) {
        const int own_scale =
                      g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4,
                  own_minimum =
                      g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
        scale_group(out + 32 * g, q + 32 * g, 32, 0, scale * (float)own_scale,
                    minimum * (float)own_minimum);
    }
}

static void q4_k(const byte *block, float *out)
{
    byte q[LONG_BLOCK] = {0};
    add_plane(q, LONG_BLOCK, block + 16, 32, 4, 0);
    scale_eight_groups(block, q, out);
}

static void q5_k(const byte *block, float *out)
{
    byte q[LONG_BLOCK] = {0};
    add_plane(q, LONG_BLOCK, block + 16, 32, 1, 4);
    add_plane(q, LONG_BLOCK, block + 48, 32, 4, 0);
    scale_eight_groups(block, q, out);
}

/* 128 bytes of low bits, 64 of high bits, 16 scales, and their scale. */
static void q6_k(const byte *block, float *out)
{
    const float scale = half_at(block + 208);
    byte q[LONG_BLOCK] = {0};
    add_plane(q, LONG_BLOCK, block, 64, 4, 0);
    add_plane(q, LONG_BLOCK, block + 128, 32, 2, 4);
    for (size_t g = 0; g < 16; g++)
        scale_group(out + 16 * g, q + 16 * g, 16, 32, scale * (float)(int8_t)block[192 + g], 0);
}

static void q8_k(const byte *block, float *out)
{
    scale_signed(out, block + 4, LONG_BLOCK, float_of_bits(tl_load_le32(block)));
}

/* ---- Types whose four bits choose one of 16 values ---- */

/* An exponent, and floats with two bits of exponent and one of mantissa. Those are doubled here, so
 * the scale is 2 to the power of the exponent less 128. */
static void mxfp4(const byte *block, float *out)
{
    static const int8_t doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    const uint32_t exponent = *block;
    look_up_group(out, block + 1, SHORT_BLOCK, doubled,
                  float_of_bits(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23));
}

static const int8_t nonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

static void iq4_nl(const byte *block, float *out)
{
    look_up_group(out, block + 2, SHORT_BLOCK, nonlinear, half_at(block));
}

/* A scale, the high and the low bits of eight scales, and the groups. */
static void iq4_xs(const byte *block, float *out)
{
    const float scale = half_at(block);
    byte scales[8] = {0};
    add_plane(scales, 8, block + 2, 1, 2, 4);
    add_plane(scales, 8, block + 4, 1, 4, 0);
    for (size_t g = 0; g < 8; g++)
        look_up_group(out + 32 * g, block + 8 + 16 * g, 32, nonlinear,
                      scale * (float)(scales[g] - 32));
}

#define PLAIN(type, size, as) {.name = (type), .elements = 1, .bytes = (size), .dtype = (as)}
#define BLOCKS(type, count, size, function)                                                        \
    {.name = (type), .elements = (count), .bytes = (size), .dequantize = (function)}

const tl_gguf_type *tl_gguf_type_of(uint64_t number)
{
    static const tl_gguf_type types[] = {
        [0] = PLAIN("F32", 4, "float32"),          [1] = PLAIN("F16", 2, "float16"),
        [2] = BLOCKS("Q4_0", 32, 18, q4_0),        [3] = BLOCKS("Q4_1", 32, 20, q4_1),
        [6] = BLOCKS("Q5_0", 32, 22, q5_0),        [7] = BLOCKS("Q5_1", 32, 24, q5_1),
        [8] = BLOCKS("Q8_0", 32, 34, q8_0),        [10] = BLOCKS("Q2_K", 256, 84, q2_k),
        [11] = BLOCKS("Q3_K", 256, 110, q3_k),     [12] = BLOCKS("Q4_K", 256, 144, q4_k),
        [13] = BLOCKS("Q5_K", 256, 176, q5_k),     [14] = BLOCKS("Q6_K", 256, 210, q6_k),
        [15] = BLOCKS("Q8_K", 256, 292, q8_k),     [16] = BLOCKS("IQ2_XXS", 256, 66, NULL),
        [17] = BLOCKS("IQ2_XS", 256, 74, NULL),    [18] = BLOCKS("IQ3_XXS", 256, 98, NULL),
        [19] = BLOCKS("IQ1_S", 256, 50, NULL),     [20] = BLOCKS("IQ4_NL", 32, 18, iq4_nl),
        [21] = BLOCKS("IQ3_S", 256, 110, NULL),    [22] = BLOCKS("IQ2_S", 256, 82, NULL),
        [23] = BLOCKS("IQ4_XS", 256, 136, iq4_xs), [24] = PLAIN("I8", 1, "int8"),
        [25] = PLAIN("I16", 2, "int16"),           [26] = PLAIN("I32", 4, "int32"),
        [27] = PLAIN("I64", 8, "int64"),           [28] = PLAIN("F64", 8, "float64"),
        [29] = BLOCKS("IQ1_M", 256, 56, NULL),     [30] = PLAIN("BF16", 2, "bfloat16"),
        [34] = BLOCKS("TQ1_0", 256, 54, NULL),     [35] = BLOCKS("TQ2_0", 256, 66, NULL),
        [39] = BLOCKS("MXFP4", 32, 17, mxfp4),     [40] = BLOCKS("NVFP4", 64, 36, NULL),
        [41] = BLOCKS("Q1_0", 128, 18, NULL),
    };
    return number < TL_COUNT(types) && types[number].name ? &types[number] : NULL;
}
