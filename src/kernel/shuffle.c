/* Byte and bit planes: whole tiles in vector registers, and the rest one by one. */
#include "kernel/shuffle.h"

#include "kernel/plane.h"
#include "kernel/vector.h"

typedef enum job { TO_BYTE_PLANES, FROM_BYTE_PLANES, TO_BIT_PLANES, FROM_BIT_PLANES } job;

bool tl_shuffle_is_fast(int size)
{
    return tl_use_simd && (size == 1 || size == 2 || size == 4 || size == 8);
}

#if TL_HAVE_SIMD
enum { VECTOR = TL_VECTOR_BYTES, BIT_TILE = 8 * VECTOR, WIDEST = 16 };

/* Turns a vector's worth of elements of n bytes into n planes, by parting even bytes from odd ones
 * log2(n) times. */
TL_SIMD TL_INLINE void part(int n, tl_vector *v)
{
    tl_vector next[WIDEST];
#pragma GCC unroll 4
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < n / 2; i++) {
            next[i] = tl_vector_part(false, v[2 * i], v[2 * i + 1]);
            next[i + n / 2] = tl_vector_part(true, v[2 * i], v[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < n; i++) v[i] = next[i];
    }
}

/* Undoes `part`. */
TL_SIMD TL_INLINE void join(int n, tl_vector *v)
{
    tl_vector next[WIDEST];
#pragma GCC unroll 4
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < n; i++)
            next[i] = tl_vector_interleave(i & 1, v[i / 2], v[i / 2 + n / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < n; i++) v[i] = next[i];
    }
}

/* In each byte, swaps bit m of vector k with bit k of vector m. */
TL_SIMD TL_INLINE void transpose_bits(tl_vector v[static 8])
{
#pragma GCC unroll 3
    for (int shift = 1; shift < 8; shift *= 2) {
        const tl_vector mask = tl_vector_of(shift == 1 ? 0x55 : shift == 2 ? 0x33 : 0x0f);
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) {
            if (k & shift) continue;
            const tl_vector differ = (tl_vector_shift(v[k], -shift) ^ v[k + shift]) & mask;
            v[k + shift] ^= differ;
            v[k] ^= tl_vector_shift(differ, shift);
        }
    }
}

TL_SIMD TL_INLINE void load(int n, tl_vector *v, const char *from, int64_t stride)
{
#pragma GCC unroll 16
    for (int i = 0; i < n; i++) v[i] = tl_vector_load(from + i * stride);
}

TL_SIMD TL_INLINE void store(int n, const tl_vector *v, char *to, int64_t stride)
{
#pragma GCC unroll 16
    for (int i = 0; i < n; i++) tl_vector_store(to + i * stride, v[i]);
}

/* Between whole vectors of elements and planes that lie `stride` apart. */
TL_SIMD TL_INLINE void split_bytes(int size, char *to, int64_t stride, const char *from,
                                   int64_t count)
{
    tl_vector v[WIDEST];
    for (int64_t i = 0; i < count; i += VECTOR) {
        load(size, v, from + i * size, VECTOR);
        part(size, v);
        store(size, v, to + i, stride);
    }
}

TL_SIMD TL_INLINE void join_bytes(int size, char *to, const char *from, int64_t stride,
                                  int64_t count)
{
    tl_vector v[WIDEST];
    for (int64_t i = 0; i < count; i += VECTOR) {
        load(size, v, from + i, stride);
        join(size, v);
        store(size, v, to + i * size, VECTOR);
    }
}

TL_SIMD TL_INLINE void split_bits(int size, char *to, int64_t stride, const char *from)
{
    _Alignas(VECTOR) char planes[8 * BIT_TILE];
    tl_vector v[8];
    split_bytes(size, planes, BIT_TILE, from, BIT_TILE);
    for (int b = 0; b < size; b++) {
        load(8, v, planes + b * BIT_TILE, VECTOR);
        part(8, v);
        transpose_bits(v);
        store(8, v, to + 8 * stride * b, stride);
    }
}

TL_SIMD TL_INLINE void join_bits(int size, char *to, const char *from, int64_t stride)
{
    _Alignas(VECTOR) char planes[8 * BIT_TILE];
    tl_vector v[8];
    for (int b = 0; b < size; b++) {
        load(8, v, from + 8 * stride * b, stride);
        transpose_bits(v);
        join(8, v);
        store(8, v, planes + b * BIT_TILE, VECTOR);
    }
    join_bytes(size, to, planes, BIT_TILE, BIT_TILE);
}

TL_SIMD TL_INLINE int64_t tiles_of(int size, job what, char *to, const char *from, int64_t stride,
                                   int64_t count)
{
    /* For bytes, a last step overlaps the one before. */
    for (int64_t i = 0, n = count - count % VECTOR; what < TO_BIT_PLANES; n = VECTOR) {
        if (what == TO_BYTE_PLANES) split_bytes(size, to + i, stride, from + i * size, n);
        if (what == FROM_BYTE_PLANES) join_bytes(size, to + i * size, from + i, stride, n);
        if (i + n == count) return count;
        i = count - VECTOR;
    }
    const int64_t whole = size > 8 ? 0 : count - count % BIT_TILE;
    for (int64_t i = 0; what == TO_BIT_PLANES && i < whole; i += BIT_TILE)
        split_bits(size, to + i / 8, stride, from + i * size);
    for (int64_t i = 0; what == FROM_BIT_PLANES && i < whole; i += BIT_TILE)
        join_bits(size, to + i * size, from + i / 8, stride);
    return whole;
}

TL_SIMD static int64_t vector_tiles(job what, char *to, const char *from, int64_t stride,
                                    int64_t count, int size)
{
    switch (size) {
    case 1: return tiles_of(1, what, to, from, stride, count);
    case 2: return tiles_of(2, what, to, from, stride, count);
    case 4: return tiles_of(4, what, to, from, stride, count);
    case 8: return tiles_of(8, what, to, from, stride, count);
    case 16: return tiles_of(16, what, to, from, stride, count);
    default: return 0;
    }
}
#endif

/* Returns how many of the elements it has done. The planes lie `stride` apart. */
static int64_t tiles(job what, char *to, const char *from, int64_t stride, int64_t count, int size)
{
#if TL_HAVE_SIMD
    if (tl_use_simd && count >= VECTOR) return vector_tiles(what, to, from, stride, count, size);
#endif
    return 0;
}

void tl_shuffle_bytes(char *to, const char *from, int64_t count, int size)
{
    if (tiles(TO_BYTE_PLANES, to, from, count, count, size) == count) return;
    tl_plane_run(to, from, (tl_line){.count = size, .to = count, .from = 1},
                 (tl_line){.count = count, .to = 1, .from = size}, &(tl_element_op){.size = 1});
}

TL_INLINE void gather_of(int size, char *restrict to, const char *restrict from, int64_t stride,
                         tl_line line)
{
    for (int64_t i = 0; i < line.count; i++)
        for (int b = 0; b < size; b++) to[i * line.to + b] = from[i * line.from + b * stride];
}

static void gather(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    const tl_unshuffling *u = (const tl_unshuffling *)op;
    from += u->first;
    if (line.to == op->size && line.from == 1 &&
        tiles(FROM_BYTE_PLANES, to, from, u->stride, line.count, op->size))
        return;
    switch (op->size) {
    case 2: gather_of(2, to, from, u->stride, line); break;
    case 4: gather_of(4, to, from, u->stride, line); break;
    case 8: gather_of(8, to, from, u->stride, line); break;
    default: gather_of(op->size, to, from, u->stride, line);
    }
}

tl_unshuffling tl_op_unshuffle(int64_t count, int size, bool swap)
{
    return (tl_unshuffling){.op = {.run = gather, .size = size},
                            .first = swap ? (size - 1) * count : 0,
                            .stride = swap ? -count : count};
}

void tl_unshuffle_bytes(char *to, const char *from, int64_t count, int size)
{
    const tl_line line = {.count = count, .to = size, .from = 1};
    const tl_unshuffling planes = tl_op_unshuffle(count, size, false);
    if (size < 32)
        gather(&planes.op, to, from, line);
    else
        tl_plane_run(to, from, line, (tl_line){.count = size, .to = 1, .from = count},
                     &(tl_element_op){.size = 1});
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
    for (int64_t i = tiles(TO_BIT_PLANES, to, from, count / 8, count, size); i < count; i += 8)
        for (int b = 0; b < size; b++)
            transpose_square(to + b * count + i / 8, count / 8, from + i * size + b, size);
}

void tl_unshuffle_bits(char *to, const char *from, int64_t count, int size)
{
    for (int64_t i = tiles(FROM_BIT_PLANES, to, from, count / 8, count, size); i < count; i += 8)
        for (int b = 0; b < size; b++)
            transpose_square(to + i * size + b, size, from + b * count + i / 8, count / 8);
}
