/* Copies rows with non-temporal stores, which write whole cache lines without fetching them. */
#include "kernel/plane.h"

#include "kernel/vector.h"
#include "platform/checked.h"

#if TL_HAVE_AVX2

/* Shorter runs of lines open a page of the memory each, and are slower than through the cache. */
enum { FEWEST_LINES = 4 };

TL_SIMD static void stream_row(char *to, const char *from, int64_t bytes)
{
    const int64_t head = tl_min((int64_t)(-(uintptr_t)to % TL_CACHE_LINE), bytes),
                  end = bytes - (bytes - head) % TL_CACHE_LINE;
    if (head) memcpy(to, from, (size_t)head);
    for (int64_t at = head; at < end; at += TL_CACHE_LINE)
        for (int k = 0; k < TL_CACHE_LINE; k += TL_VECTOR_BYTES)
            tl_vector_stream(to + at + k, tl_vector_load(from + at + k));
    if (end < bytes) memcpy(to + end, from + end, (size_t)(bytes - end));
}

/* An operation writes into a part of the first-level cache, from which the lines go on. */
TL_SIMD static void stream_results(char *to, const char *from, tl_line line,
                                   const tl_element_op *op)
{
    _Alignas(TL_CACHE_LINE) char staged[4 * TL_KIB];
    const int64_t most = (int64_t)sizeof staged / op->size;
    for (int64_t first = 0, count; first < line.count; first += count) {
        char *next = to + first * op->size;
        count = tl_min(line.count - first,
                       most - (int64_t)((uintptr_t)next % TL_CACHE_LINE) / op->size);
        op->run(op, staged, from + first * line.from,
                (tl_line){.count = count, .to = line.to, .from = line.from});
        stream_row(next, staged, count * op->size);
    }
}

TL_SIMD static void stream_rows(char *to, const char *from, tl_line rows, tl_line columns,
                                const tl_element_op *op)
{
    for (int64_t r = 0; r < rows.count; r++, to += rows.to, from += rows.from)
        if (op->run)
            stream_results(to, from, columns, op);
        else
            stream_row(to, from, columns.count * op->size);
}

/* The broken lines at the ends of a row are fetched after all, so such rows must be longer. */
static bool is_worth_streaming(const char *to, tl_line rows, tl_line columns,
                               const tl_element_op *op)
{
    const int64_t bytes = columns.count * op->size;
    const bool is_aligned =
        ((uintptr_t)to | (uintptr_t)rows.to | (uintptr_t)bytes) % TL_CACHE_LINE == 0;
    const bool is_transposed = rows.from && tl_abs(rows.from) < tl_abs(columns.from);
    return tl_use_simd && columns.to == op->size && op->size <= TL_CACHE_LINE &&
           (op->run ? !is_transposed : columns.from == op->size) &&
           bytes >= (is_aligned ? 1 : 4) * FEWEST_LINES * TL_CACHE_LINE;
}

#endif

void tl_plane_stream(char *to, const char *from, tl_line rows, tl_line columns,
                     const tl_element_op *op)
{
#if TL_HAVE_AVX2
    if (is_worth_streaming(to, rows, columns, op)) {
        stream_rows(to, from, rows, columns, op);
        return;
    }
#endif
    tl_plane_run(to, from, rows, columns, op);
}

void tl_stream_end(void)
{
#if TL_HAVE_AVX2
    _mm_sfence();
#endif
}
