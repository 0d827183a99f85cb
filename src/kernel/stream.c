/* Copies rows with non-temporal stores, which write whole cache lines without fetching them. */
#include "kernel/plane.h"

#include "kernel/vector.h"
#include "platform/checked.h"

#if TL_HAVE_AVX2

/* Shorter runs of lines open a page of the memory each, and are slower than through the cache. */
enum { FEWEST_LINES = 4 };

TL_SIMD static void stream_row(char *to, const char *from, int64_t bytes)
{
    const int64_t head = (int64_t)(-(uintptr_t)to % TL_CACHE_LINE),
                  end = bytes - (bytes - head) % TL_CACHE_LINE;
    if (head) memcpy(to, from, (size_t)head);
    for (int64_t at = head; at < end; at += TL_CACHE_LINE)
        for (int k = 0; k < TL_CACHE_LINE; k += TL_VECTOR_BYTES)
            tl_vector_stream(to + at + k, tl_vector_load(from + at + k));
    if (end < bytes) memcpy(to + end, from + end, (size_t)(bytes - end));
}

TL_SIMD static void stream_rows(char *to, const char *from, tl_line rows, int64_t bytes)
{
    for (int64_t r = 0; r < rows.count; r++)
        stream_row(to + r * rows.to, from + r * rows.from, bytes);
}

/* The broken lines at the ends of a row are fetched after all, so such rows must be longer. */
bool tl_stream_rows(char *to, const char *from, tl_line rows, int64_t bytes)
{
    const bool is_aligned =
        ((uintptr_t)to | (uintptr_t)rows.to | (uintptr_t)bytes) % TL_CACHE_LINE == 0;
    if (!tl_use_simd || bytes < (is_aligned ? 1 : 4) * FEWEST_LINES * TL_CACHE_LINE) return false;
    stream_rows(to, from, rows, bytes);
    return true;
}

void tl_stream_end(void)
{
    _mm_sfence();
}

#else

bool tl_stream_rows(char *to, const char *from, tl_line rows, int64_t bytes)
{
    return false;
}

void tl_stream_end(void)
{
}

#endif
