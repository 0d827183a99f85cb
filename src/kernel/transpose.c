/* Transposes tiles that are one vector square, in registers. */
#include "kernel/plane.h"

#include "kernel/vector.h"
#include "platform/checked.h"

#if TL_HAVE_SIMD

enum { TILE = TL_VECTOR_BYTES };
enum {
    WIDTH = 4 * TL_CACHE_LINE,
    PITCH = WIDTH + TL_CACHE_LINE,
    MOST_ROWS = 128
}; /* Of the blocks. */

/* Turns n source lines of n elements for each lane into n destination lines. Each lane holds an n
 * by n square, and log2(n) rounds of interleaving its two halves transpose it. */
TL_SIMD TL_INLINE void transpose_lanes(int size, char *to, int64_t to_stride, const char *from,
                                       int64_t from_stride)
{
    const int n = TL_LANE / size;
    tl_vector lines[TL_LANE], mixed[TL_LANE];
#pragma GCC unroll 16
    for (int i = 0; i < n; i++)
        lines[i] = tl_vector_load_lanes(from + i * from_stride, n * from_stride);
#pragma GCC unroll 4
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < n; i++)
            mixed[i] = tl_vector_interleave_lanes(size, i & 1, lines[i / 2], lines[i / 2 + n / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < n; i++) lines[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; i++) tl_vector_store(to + i * to_stride, lines[i]);
}

/* A destination that spans more than any cache would be evicted unread, so whole lines of it are
 * written without first being fetched. */
static bool bypasses_cache(const char *to, tl_line rows, int64_t row_bytes)
{
    return tl_abs(rows.to) * rows.count >= 16 * TL_MIB &&
           ((uintptr_t)to | (uintptr_t)rows.to | (uintptr_t)row_bytes) % TL_CACHE_LINE == 0;
}

TL_SIMD TL_INLINE void store_line(char *to, const char *from, int64_t bytes, bool streams)
{
    for (int64_t at = 0; at < bytes; at += TILE) {
        const tl_vector values = tl_vector_load(from + at);
        if (streams)
            tl_vector_stream(to + at, values);
        else
            tl_vector_store(to + at, values);
    }
}

/* Copies the start of each of `count` source lines, and asks for those that follow. */
TL_SIMD TL_INLINE void stage_lines(char *to, const char *from, const char *next, int64_t stride,
                                   int64_t count, int64_t bytes)
{
    for (int64_t k = 0; k < count; k++)
        for (int64_t at = 0; at < bytes; at += TILE) {
            if (at % TL_CACHE_LINE == 0) __builtin_prefetch(next + k * stride + at, 0, 2);
            tl_vector_store(to + k * WIDTH + at, tl_vector_load(from + k * stride + at));
        }
}

/* Chunk strides are often powers of two, which makes lines compete for one cache set. Going through
 * small dense blocks means that each line of either side is touched once, and whole. */
TL_SIMD TL_INLINE void transpose_of(int size, char *to, const char *from, tl_line rows,
                                    tl_line columns)
{
    _Alignas(TL_CACHE_LINE) char staged[TILE * WIDTH], block[MOST_ROWS * PITCH];
    const int64_t tile = TILE / size, width = WIDTH / size, height = tl_min(width, MOST_ROWS);
    const int64_t row_count = rows.count / tile * tile, column_count = columns.count / tile * tile;
    const bool streams = bypasses_cache(to, rows, column_count * size);
    for (int64_t c = 0; c < column_count; c += width) {
        const int64_t w = tl_min(width, column_count - c);
        for (int64_t r = 0; r < row_count; r += height) {
            const int64_t h = tl_min(height, row_count - r);
            const char *corner = from + r * size + c * columns.from;
            for (int64_t j = 0; j < w; j += tile) {
                const char *next =
                    j + tile < w ? corner + (j + tile) * columns.from : corner + h * size;
                stage_lines(staged, corner + j * columns.from, next, columns.from, tile, h * size);
                for (int64_t i = 0; i < h; i += TL_LANE / size)
                    transpose_lanes(size, block + i * PITCH + j * size, PITCH, staged + i * size,
                                    WIDTH);
            }
            for (int64_t i = 0; i < h; i++)
                store_line(to + (r + i) * rows.to + c * size, block + i * PITCH, w * size, streams);
        }
    }
    if (streams) tl_vector_end_streaming();
}

TL_SIMD static int transpose(char *to, const char *from, tl_line rows, tl_line columns, int size)
{
    switch (size) {
    case 1: transpose_of(1, to, from, rows, columns); break;
    case 2: transpose_of(2, to, from, rows, columns); break;
    case 4: transpose_of(4, to, from, rows, columns); break;
    case 8: transpose_of(8, to, from, rows, columns); break;
    default: return 0;
    }
    return TILE / size;
}

int tl_transpose_tiles(char *to, const char *from, tl_line rows, tl_line columns, int size)
{
    return tl_use_simd ? transpose(to, from, rows, columns, size) : 0;
}

#else

int tl_transpose_tiles(char *to, const char *from, tl_line rows, tl_line columns, int size)
{
    return 0;
}

#endif
