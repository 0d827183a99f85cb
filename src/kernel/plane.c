/* Copies one plane of elements. */
#include "kernel/plane.h"

#include "kernel/simd.h"
#include "platform/checked.h"

enum { BLOCK = 32, SHORT_ROW = 1024, PREFETCH_BYTES = 3072 };

TL_INLINE void copy_line_of(size_t size, char *restrict to, const char *restrict from, tl_line line)
{
    const int64_t step = (int64_t)size;
    if (line.to == step && line.from == 2 * step)
        for (int64_t i = 0; i < line.count; i++) memcpy(to + i * step, from + i * 2 * step, size);
    else if (line.to == step && line.from == 3 * step)
        for (int64_t i = 0; i < line.count; i++) memcpy(to + i * step, from + i * 3 * step, size);
    else if (line.to == step && line.from == 4 * step)
        for (int64_t i = 0; i < line.count; i++) memcpy(to + i * step, from + i * 4 * step, size);
    else if (line.to == step && line.from == -step)
        for (int64_t i = 0; i < line.count; i++) memcpy(to + i * step, from - i * step, size);
    else
        for (int64_t i = 0; i < line.count; i++)
            memcpy(to + i * line.to, from + i * line.from, size);
}

TL_INLINE void copy_elements_body(char *to, const char *from, tl_line rows, tl_line line, int size)
{
    for (int64_t r = 0; r < rows.count; r++, to += rows.to, from += rows.from) {
        switch (size) {
        case 1: copy_line_of(1, to, from, line); break;
        case 2: copy_line_of(2, to, from, line); break;
        case 4: copy_line_of(4, to, from, line); break;
        case 8: copy_line_of(8, to, from, line); break;
        case 16: copy_line_of(16, to, from, line); break;
        default: copy_line_of((size_t)size, to, from, line);
        }
    }
}
TL_VECTORISED(copy_elements, (char *to, const char *from, tl_line rows, tl_line line, int size),
              (to, from, rows, line, size))

TL_INLINE void prefetch_row(const char *to, const char *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += TL_CACHE_LINE) {
        __builtin_prefetch(to + at, 1);
        __builtin_prefetch(from + at);
    }
    __builtin_prefetch(to + bytes - 1, 1);
    __builtin_prefetch(from + bytes - 1);
}

/* The compiler would split a plain copy of 32 bytes in two, even with AVX2. */
TL_INLINE void copy_unit(size_t unit, char *to, const char *from)
{
    typedef char vector __attribute__((vector_size(TL_VECTOR_BYTES), aligned(1), may_alias));
    if (unit < sizeof(vector)) memcpy(to, from, unit);
    for (size_t i = 0; i < unit / sizeof(vector); i++)
        ((vector *)to)[i] = ((const vector *)from)[i];
}

/* Rows of at least `unit` bytes. They are too short for the processor to learn their pattern, so
 * later ones are asked for ahead. The last move overlaps the one before rather than loop on a tail.
 */
TL_INLINE void copy_rows_by(size_t unit, char *to, const char *from, tl_line rows, size_t bytes)
{
    const int64_t ahead = tl_min(rows.count, 2 + PREFETCH_BYTES / (int64_t)(bytes + TL_CACHE_LINE));
    for (int64_t r = 1; r < ahead; r++) prefetch_row(to + r * rows.to, from + r * rows.from, bytes);
    for (int64_t r = 0; r < rows.count; r++, to += rows.to, from += rows.from) {
        if (r + ahead < rows.count)
            prefetch_row(to + ahead * rows.to, from + ahead * rows.from, bytes);
        for (size_t at = 0; at + unit < bytes; at += unit) {
            copy_unit(unit, to + at, from + at);
            __asm__(""); /* Or the compiler turns the loop back into a call. */
        }
        copy_unit(unit, to + bytes - unit, from + bytes - unit);
    }
}

TL_INLINE void copy_rows_body(char *to, const char *from, tl_line rows, size_t bytes)
{
    if (bytes > SHORT_ROW)
        for (int64_t r = 0; r < rows.count; r++)
            memcpy(to + r * rows.to, from + r * rows.from, bytes);
    else if (bytes >= 64)
        copy_rows_by(64, to, from, rows, bytes);
    else if (bytes >= 32)
        copy_rows_by(32, to, from, rows, bytes);
    else if (bytes >= 8)
        copy_rows_by(8, to, from, rows, bytes);
    else if (bytes >= 2)
        copy_rows_by(2, to, from, rows, bytes);
    else
        copy_rows_by(1, to, from, rows, bytes);
}
TL_VECTORISED(copy_rows, (char *to, const char *from, tl_line rows, size_t bytes),
              (to, from, rows, bytes))

static void run_rows(char *to, const char *from, tl_line rows, tl_line columns,
                     const tl_element_op *op)
{
    if (op->run)
        for (int64_t r = 0; r < rows.count; r++)
            op->run(op, to + r * rows.to, from + r * rows.from, columns);
    else if (columns.to == op->size && columns.from == op->size)
        copy_rows(to, from, rows, (size_t)(columns.count * op->size));
    else if (columns.to == op->size && columns.from == 0)
        for (int64_t r = 0; r < rows.count; r++)
            tl_fill(to + r * rows.to, columns.count, from + r * rows.from, op->size);
    else
        copy_elements(to, from, rows, columns, op->size);
}

/* For a plane that the two sides store in opposite orders: each block stays in the cache. */
static void run_blocks(char *to, const char *from, tl_line rows, tl_line columns,
                       const tl_element_op *op)
{
    int64_t width = tl_max(BLOCK, BLOCK * BLOCK / tl_max(rows.count, 1));
    for (int64_t r = 0; r < rows.count; r += BLOCK)
        for (int64_t c = 0; c < columns.count; c += width)
            run_rows(
                to + r * rows.to + c * columns.to, from + r * rows.from + c * columns.from,
                (tl_line){.count = tl_min(BLOCK, rows.count - r), .to = rows.to, .from = rows.from},
                (tl_line){.count = tl_min(width, columns.count - c),
                          .to = columns.to,
                          .from = columns.from},
                op);
}

void tl_plane_run(char *to, const char *from, tl_line rows, tl_line columns,
                  const tl_element_op *op)
{
    if (rows.from == 0 || tl_abs(rows.from) >= tl_abs(columns.from)) {
        run_rows(to, from, rows, columns, op);
        return;
    }
    const bool transposes =
        !op->run && columns.to == op->size && rows.from == op->size && rows.to != 0;
    if (transposes && tl_transpose_channels(to, from, rows, columns, op->size)) return;
    const int tile = transposes ? tl_transpose_tiles(to, from, rows, columns, op->size) : 0;
    int64_t rows_done = tile ? rows.count / tile * tile : 0;
    int64_t columns_done = tile ? columns.count / tile * tile : 0;
    run_blocks(
        to + columns_done * columns.to, from + columns_done * columns.from,
        (tl_line){.count = rows_done, .to = rows.to, .from = rows.from},
        (tl_line){.count = columns.count - columns_done, .to = columns.to, .from = columns.from},
        op);
    rows.count -= rows_done;
    run_blocks(to + rows_done * rows.to, from + rows_done * rows.from, rows, columns, op);
}
