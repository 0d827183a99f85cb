/* Byte and bit planes: whole tiles in AVX2 registers, and the rest one by one. */
#include "kernel/shuffle.h"

#include "kernel/simd.h"

typedef enum job { TO_BYTE_PLANES, TO_BIT_PLANES, FROM_BIT_PLANES } job;

bool tl_shuffle_is_fast(int size)
{
    return TL_HAVE_AVX2 && tl_use_avx2 && (size == 1 || size == 2 || size == 4 || size == 8);
}

#if TL_HAVE_AVX2
#include <immintrin.h>

enum { VECTOR = 32, BIT_TILE = 8 * VECTOR };

/* Turns 32 elements of n bytes into n planes, by parting even bytes from odd ones log2(n) times. */
TL_AVX2 TL_INLINE void part(int n, __m256i *v)
{
    const __m256i low = _mm256_set1_epi16(0xff);
    __m256i next[8];
#pragma GCC unroll 3
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 4
        for (int i = 0; i < n / 2; i++) {
            const __m256i a = v[2 * i], b = v[2 * i + 1];
            next[i] = _mm256_packus_epi16(a & low, b & low);
            next[i + n / 2] = _mm256_packus_epi16(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8));
        }
#pragma GCC unroll 8
        for (int i = 0; i < n; i++) v[i] = _mm256_permute4x64_epi64(next[i], 0xd8);
    }
}

/* Undoes `part`. */
TL_AVX2 TL_INLINE void join(int n, __m256i *v)
{
    __m256i next[8];
#pragma GCC unroll 3
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < n; i++) next[i] = _mm256_permute4x64_epi64(v[i], 0xd8);
#pragma GCC unroll 4
        for (int i = 0; i < n / 2; i++) {
            v[2 * i] = _mm256_unpacklo_epi8(next[i], next[i + n / 2]);
            v[2 * i + 1] = _mm256_unpackhi_epi8(next[i], next[i + n / 2]);
        }
    }
}

/* In each byte, swaps bit m of vector k with bit k of vector m. */
TL_AVX2 TL_INLINE void transpose_bits(__m256i v[static 8])
{
#pragma GCC unroll 3
    for (int shift = 1; shift < 8; shift *= 2) {
        const __m256i mask = _mm256_set1_epi8(shift == 1 ? 0x55 : shift == 2 ? 0x33 : 0x0f);
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) {
            if (k & shift) continue;
            const __m256i differ = (_mm256_srli_epi16(v[k], shift) ^ v[k + shift]) & mask;
            v[k + shift] ^= differ;
            v[k] ^= _mm256_slli_epi16(differ, shift);
        }
    }
}

TL_AVX2 TL_INLINE void load(int n, __m256i *v, const char *from, int64_t stride)
{
#pragma GCC unroll 8
    for (int i = 0; i < n; i++) v[i] = _mm256_loadu_si256((const void *)(from + i * stride));
}

TL_AVX2 TL_INLINE void store(int n, const __m256i *v, char *to, int64_t stride)
{
#pragma GCC unroll 8
    for (int i = 0; i < n; i++) _mm256_storeu_si256((void *)(to + i * stride), v[i]);
}

/* Between `count` elements and planes that lie `stride` apart. */
TL_AVX2 TL_INLINE void split_bytes(int size, char *to, int64_t stride, const char *from,
                                   int64_t count)
{
    __m256i v[8];
    for (int64_t i = 0; i < count; i += VECTOR) {
        load(size, v, from + i * size, VECTOR);
        part(size, v);
        store(size, v, to + i, stride);
    }
}

TL_AVX2 TL_INLINE void split_bits(int size, char *to, int64_t stride, const char *from)
{
    _Alignas(VECTOR) char planes[8 * BIT_TILE];
    __m256i v[8];
    split_bytes(size, planes, BIT_TILE, from, BIT_TILE);
    for (int b = 0; b < size; b++) {
        load(8, v, planes + b * BIT_TILE, VECTOR);
        part(8, v);
        transpose_bits(v);
        store(8, v, to + 8 * stride * b, stride);
    }
}

TL_AVX2 TL_INLINE void join_bits(int size, char *to, const char *from, int64_t stride)
{
    _Alignas(VECTOR) char planes[8 * BIT_TILE];
    __m256i v[8];
    for (int b = 0; b < size; b++) {
        load(8, v, from + 8 * stride * b, stride);
        transpose_bits(v);
        join(8, v);
        store(8, v, planes + b * BIT_TILE, VECTOR);
    }
    for (int i = 0; i < BIT_TILE; i += VECTOR) {
        load(size, v, planes + i, BIT_TILE);
        join(size, v);
        store(size, v, to + i * size, VECTOR);
    }
}

TL_AVX2 TL_INLINE int64_t tiles_of(int size, job what, char *to, const char *from, int64_t count)
{
    const int64_t whole = count - count % (what == TO_BYTE_PLANES ? VECTOR : BIT_TILE);
    if (what == TO_BYTE_PLANES) split_bytes(size, to, count, from, whole);
    for (int64_t i = 0; what == TO_BIT_PLANES && i < whole; i += BIT_TILE)
        split_bits(size, to + i / 8, count / 8, from + i * size);
    for (int64_t i = 0; what == FROM_BIT_PLANES && i < whole; i += BIT_TILE)
        join_bits(size, to + i * size, from + i / 8, count / 8);
    return whole;
}

TL_AVX2 static int64_t tiles_avx2(job what, char *to, const char *from, int64_t count, int size)
{
    switch (size) {
    case 1: return tiles_of(1, what, to, from, count);
    case 2: return tiles_of(2, what, to, from, count);
    case 4: return tiles_of(4, what, to, from, count);
    default: return tiles_of(8, what, to, from, count);
    }
}
#endif

/* Returns how many of the elements it has done. */
static int64_t tiles(job what, char *to, const char *from, int64_t count, int size)
{
#if TL_HAVE_AVX2
    if (tl_shuffle_is_fast(size)) return tiles_avx2(what, to, from, count, size);
#endif
    return 0;
}

void tl_shuffle_bytes(char *to, const char *from, int64_t count, int size)
{
    for (int64_t i = tiles(TO_BYTE_PLANES, to, from, count, size); i < count; i++)
        for (int b = 0; b < size; b++) to[b * count + i] = from[i * size + b];
}

/* Bit m of byte k goes to bit k of byte m. */
static void transpose_square(char *to, int64_t to_stride, const char *from, int64_t from_stride)
{
    uint64_t square = 0;
    for (int k = 0; k < 8; k++) square |= (uint64_t)(unsigned char)from[k * from_stride] << 8 * k;
    /* The product collects one bit of each byte in its highest. */
    for (int m = 0; m < 8; m++)
        to[m * to_stride] = (char)((square >> m & 0x0101010101010101u) * 0x0102040810204080u >> 56);
}

void tl_shuffle_bits(char *to, const char *from, int64_t count, int size)
{
    for (int64_t i = tiles(TO_BIT_PLANES, to, from, count, size); i < count; i += 8)
        for (int b = 0; b < size; b++)
            transpose_square(to + b * count + i / 8, count / 8, from + i * size + b, size);
}

void tl_unshuffle_bits(char *to, const char *from, int64_t count, int size)
{
    for (int64_t i = tiles(FROM_BIT_PLANES, to, from, count, size); i < count; i += 8)
        for (int b = 0; b < size; b++)
            transpose_square(to + i * size + b, size, from + b * count + i / 8, count / 8);
}
