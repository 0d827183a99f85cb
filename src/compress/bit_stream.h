/* Reads fields of up to 64 bits from bytes. Past their end it reads zeros, and a caller asks
 * afterwards whether it got there. */
#ifndef TL_COMPRESS_BIT_STREAM_H
#define TL_COMPRESS_BIT_STREAM_H

#include "compress/compress.h"

typedef struct tl_bit_stream {
    tl_bytes bytes;
    int64_t position; /* In bits. */
} tl_bit_stream;

/* A word holds this many bits wherever in a byte they start. */
enum { TL_BITS_AT_ONCE = 56 };

static inline uint64_t tl_low_bits(int count)
{
    return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}

static inline bool tl_bits_overran(const tl_bit_stream *s)
{
    return s->position > 8 * s->bytes.size;
}

static inline void tl_bits_align(tl_bit_stream *s)
{
    s->position = (s->position + 7) & ~(int64_t)7;
}

static inline uint64_t tl_bits_word(const tl_bit_stream *s)
{
    const int64_t at = s->position >> 3;
    uint64_t word = 0;
    if (__builtin_expect(at + 8 <= s->bytes.size, 1)) {
        memcpy(&word, s->bytes.data + at, 8);
        return word;
    }
    for (int64_t i = s->bytes.size; i-- > at;) word = word << 8 | (unsigned char)s->bytes.data[i];
    return word;
}

static inline uint64_t tl_bits_take_few(tl_bit_stream *s, int count)
{
    const uint64_t word = tl_bits_word(s) >> (s->position & 7);
    s->position += count;
    return word & (((uint64_t)1 << count) - 1);
}

/* From the lowest bit of each byte up, to the lowest bit of the field up. */
static inline uint64_t tl_bits_take(tl_bit_stream *s, int count)
{
    if (count <= TL_BITS_AT_ONCE) return tl_bits_take_few(s, count);
    const uint64_t low = tl_bits_take_few(s, 32);
    return low | tl_bits_take_few(s, count - 32) << 32;
}

/* From the highest bit of each byte down, to the highest bit of the field down. */
static inline uint64_t tl_bits_take_high_first(tl_bit_stream *s, int count)
{
    uint64_t value = 0;
    while (count) {
        const int step = (int)tl_min(count, TL_BITS_AT_ONCE);
        const uint64_t word = __builtin_bswap64(tl_bits_word(s)) << (s->position & 7);
        value = value << step | word >> (64 - step);
        s->position += step;
        count -= step;
    }
    return value;
}

#endif
