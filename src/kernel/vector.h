/* The few operations on vectors of bytes that differ between AVX2 and NEON.
 *
 * A vector is one or two lanes of 16 bytes. The operators &, | and ^ work on it too. Use these only
 * in TL_SIMD functions, and only if `tl_use_simd` is set.
 */
#ifndef TL_KERNEL_VECTOR_H
#define TL_KERNEL_VECTOR_H

#include <stdint.h>

#include "kernel/simd.h"

enum { TL_LANE = 16 };

#if TL_HAVE_AVX2
#include <immintrin.h>

typedef __m256i tl_vector;

TL_SIMD TL_INLINE tl_vector tl_vector_of(char byte)
{
    return _mm256_set1_epi8(byte);
}

TL_SIMD TL_INLINE tl_vector tl_vector_load(const char *from)
{
    return _mm256_loadu_si256((const void *)from);
}

/* Loads lanes that lie `stride` bytes apart. */
TL_SIMD TL_INLINE tl_vector tl_vector_load_lanes(const char *from, int64_t stride)
{
    return _mm256_loadu2_m128i((const void *)(from + stride), (const void *)from);
}

TL_SIMD TL_INLINE void tl_vector_store(char *to, tl_vector v)
{
    _mm256_storeu_si256((void *)to, v);
}

/* An aligned store that may bypass the cache. End a series with tl_vector_end_streaming. */
TL_SIMD TL_INLINE void tl_vector_stream(char *to, tl_vector v)
{
    _mm256_stream_si256((void *)to, v);
}

TL_SIMD TL_INLINE void tl_vector_end_streaming(void)
{
    _mm_sfence();
}

/* Shifts each pair of bytes to the left, or for negative `bits` to the right. */
TL_SIMD TL_INLINE tl_vector tl_vector_shift(tl_vector v, int bits)
{
    return bits < 0 ? _mm256_srli_epi16(v, -bits) : _mm256_slli_epi16(v, bits);
}

/* In each lane, alternates the elements of `size` bytes from the low or high halves. */
TL_SIMD TL_INLINE tl_vector tl_vector_interleave_lanes(int size, bool high, tl_vector a,
                                                       tl_vector b)
{
    switch (size) {
    case 1: return high ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
    case 2: return high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
    case 4: return high ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b);
    default: return high ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b);
    }
}

/* Alternates the bytes from the low or high halves of two whole vectors. */
TL_SIMD TL_INLINE tl_vector tl_vector_interleave(bool high, tl_vector a, tl_vector b)
{
    return tl_vector_interleave_lanes(1, high, _mm256_permute4x64_epi64(a, 0xd8),
                                      _mm256_permute4x64_epi64(b, 0xd8));
}

/* The even or odd bytes of `a`, and then those of `b`. */
TL_SIMD TL_INLINE tl_vector tl_vector_part(bool odd, tl_vector a, tl_vector b)
{
    const tl_vector low = _mm256_set1_epi16(0xff);
    if (odd) {
        a = tl_vector_shift(a, -8);
        b = tl_vector_shift(b, -8);
    } else {
        a &= low;
        b &= low;
    }
    return _mm256_permute4x64_epi64(_mm256_packus_epi16(a, b), 0xd8);
}

#elif TL_HAVE_NEON
#include <arm_neon.h>

typedef uint8x16_t tl_vector;

TL_INLINE tl_vector tl_vector_of(char byte)
{
    return vdupq_n_u8((uint8_t)byte);
}

TL_INLINE tl_vector tl_vector_load(const char *from)
{
    return vld1q_u8((const uint8_t *)from);
}

TL_INLINE tl_vector tl_vector_load_lanes(const char *from, int64_t stride)
{
    return tl_vector_load(from);
}

TL_INLINE void tl_vector_store(char *to, tl_vector v)
{
    vst1q_u8((uint8_t *)to, v);
}

/* Arm's cores notice by themselves that whole lines are being written. */
TL_INLINE void tl_vector_stream(char *to, tl_vector v)
{
    tl_vector_store(to, v);
}

TL_INLINE void tl_vector_end_streaming(void)
{
}

TL_INLINE tl_vector tl_vector_shift(tl_vector v, int bits)
{
    return (tl_vector)vshlq_u16((uint16x8_t)v, vdupq_n_s16((int16_t)bits));
}

#define TL_INTERLEAVE(suffix, type)                                                                \
    (high ? (tl_vector)vzip2q_##suffix((type)a, (type)b)                                           \
          : (tl_vector)vzip1q_##suffix((type)a, (type)b))

TL_INLINE tl_vector tl_vector_interleave_lanes(int size, bool high, tl_vector a, tl_vector b)
{
    switch (size) {
    case 1: return TL_INTERLEAVE(u8, uint8x16_t);
    case 2: return TL_INTERLEAVE(u16, uint16x8_t);
    case 4: return TL_INTERLEAVE(u32, uint32x4_t);
    default: return TL_INTERLEAVE(u64, uint64x2_t);
    }
}

TL_INLINE tl_vector tl_vector_interleave(bool high, tl_vector a, tl_vector b)
{
    return tl_vector_interleave_lanes(1, high, a, b);
}

TL_INLINE tl_vector tl_vector_part(bool odd, tl_vector a, tl_vector b)
{
    return odd ? vuzp2q_u8(a, b) : vuzp1q_u8(a, b);
}
#endif

#endif
