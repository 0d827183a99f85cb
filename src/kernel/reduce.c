/* Walks the rows of windows, and brings every data type to one that has loops of its own. */
#include "kernel/reduce.h"

#include <stdlib.h>

#include "kernel/convert.h"
#include "memory/buffer.h"
#include "platform/checked.h"

bool tl_reduction_exists(tl_reduction reduction, const tl_dtype *dtype)
{
    if (reduction == TL_REDUCE_MODE || dtype->kind < TL_KIND_COMPLEX) return true;
    return reduction == TL_REDUCE_MEAN && dtype->kind == TL_KIND_COMPLEX;
}

/* A block with at least one dimension, and with room for one more. */
typedef struct block {
    int rank;
    int64_t shape[TL_MAX_RANK + 1], windows[TL_MAX_RANK + 1], factors[TL_MAX_RANK + 1],
        skipped[TL_MAX_RANK + 1];
    const tl_dtype *dtype;
} block;

static void add_plain_dim(block *b, int64_t extent)
{
    b->shape[b->rank] = b->windows[b->rank] = extent;
    b->factors[b->rank] = 1;
    b->skipped[b->rank++] = 0;
}

/* Lists, in C order, the input rows that the row of windows at `index` spans. */
static int64_t list_rows(const block *b, const int64_t *index, const char *from, const char **rows)
{
    int64_t count = 1, stride = b->shape[b->rank - 1] * b->dtype->size;
    rows[0] = from;
    for (int d = b->rank - 1; d-- > 0; stride *= b->shape[d]) {
        int64_t first, end;
        tl_window_span(index[d], b->factors[d], b->skipped[d], b->shape[d], &first, &end);
        for (int64_t k = end - first; k-- > 0;)
            for (int64_t r = 0; r < count; r++)
                rows[k * count + r] = rows[r] + (first + k) * stride;
        count *= end - first;
    }
    return count;
}

/* The mode of elements that are not real numbers. */
typedef struct any_rows {
    tl_window_rows base;
    const tl_dtype *dtype;
} any_rows;

typedef struct candidate {
    const char *element;
    const tl_dtype *dtype;
} candidate;

static int compare_candidates(const void *a, const void *b)
{
    const char *x = ((const candidate *)a)->element, *y = ((const candidate *)b)->element;
    const tl_dtype *dtype = ((const candidate *)a)->dtype, *part = tl_dtype_part(dtype);
    if (dtype->kind == TL_KIND_TIME) {
        int64_t s, t;
        memcpy(&s, x, sizeof s);
        memcpy(&t, y, sizeof t);
        return (s > t) - (s < t);
    }
    if (tl_dtype_is_plain_bytes(dtype)) return memcmp(x, y, (size_t)dtype->size);
    if (tl_dtype_is_text(dtype)) {
        const tl_string *s = *(tl_string *const *)(const void *)x,
                        *t = *(tl_string *const *)(const void *)y;
        const size_t m = tl_string_size(s), n = tl_string_size(t);
        const int order = memcmp(tl_string_data(s), tl_string_data(t), m < n ? m : n);
        return order ? order : (m > n) - (m < n);
    }
    for (int at = 0; at < dtype->size; at += part->size) {
        const double u = tl_float_load(part, x + at), v = tl_float_load(part, y + at);
        if (u != v && (u == u || v == v)) return u < v || v != v ? -1 : 1;
    }
    return 0;
}

static void mode_of_any(const tl_window_rows *w)
{
    const tl_dtype *dtype = ((const any_rows *)w)->dtype;
    const tl_element_op copy = tl_op_copy(dtype);
    candidate *values = w->space;
    for (int64_t i = 0; i < w->count; i++) {
        int64_t first, end, n = 0, winner = 0;
        tl_window_span(i, w->factor, w->skipped, w->width, &first, &end);
        for (int64_t r = 0; r < w->row_count; r++)
            for (int64_t k = first; k < end; k++)
                values[n++] = (candidate){w->rows[r] + k * dtype->size, dtype};
        qsort(values, (size_t)n, sizeof *values, compare_candidates);
        for (int64_t k = 0, run = 0, best = 0; k < n; k++) {
            run = k && !compare_candidates(&values[k - 1], &values[k]) ? run + 1 : 1;
            if (run > best) winner = k;
            best = tl_max(best, run);
        }
        tl_walk_run(&(tl_walk){0}, w->out + i * dtype->size, values[winner].element, &copy);
    }
}

/* Short rows that are read side by side hide from the processor that the block is read in order. */
static void prefetch_after(const tl_window_rows *w, int64_t row_bytes)
{
    enum { SHORT_ROW = 1024, DISTANCE = 4096 };
    for (int64_t r = 0; row_bytes <= SHORT_ROW && r < w->row_count; r++)
        for (int64_t at = 0; at < row_bytes; at += TL_CACHE_LINE)
            __builtin_prefetch(w->rows[r] + DISTANCE + at);
}

static tl_code reduce_block(const block *b, tl_row_reducer reducer, char *to, const char *from,
                            tl_error *err)
{
    const int last = b->rank - 1;
    int64_t most_rows = 1, index[TL_MAX_RANK + 1] = {0};
    for (int d = 0; d < last; d++) most_rows *= tl_min(b->factors[d], b->shape[d]);
    const int64_t space_bytes =
        16 * tl_max(b->windows[last], most_rows * tl_min(b->factors[last], b->shape[last]));
    tl_scratch memory = {0};
    TL_TRY(tl_scratch_reserve(&memory, space_bytes + most_rows * (int64_t)sizeof(char *), 0, err));
    const char **rows = (const char **)(void *)(memory.data + space_bytes);
    any_rows w = {{.rows = rows,
                   .row_count = 0,
                   .width = b->shape[last],
                   .factor = b->factors[last],
                   .skipped = b->skipped[last],
                   .count = b->windows[last],
                   .out = to,
                   .space = memory.data},
                  b->dtype};
    for (int d = 0; d >= 0; w.base.out += w.base.count * b->dtype->size) {
        w.base.row_count = list_rows(b, index, from, rows);
        prefetch_after(&w.base, b->shape[last] * b->dtype->size);
        reducer(&w.base);
        for (d = last - 1; d >= 0 && ++index[d] == b->windows[d]; d--) index[d] = 0;
    }
    tl_scratch_release(&memory);
    return TL_OK;
}

static tl_code reduce_converted(tl_reduction reduction, const tl_dtype *carrier,
                                const tl_buffer *to, const tl_buffer *from, const int64_t *factors,
                                const int64_t *skipped, tl_error *err)
{
    tl_temporary in, out = {0};
    TL_TRY(tl_temporary_create(&in, carrier, from->rank, from->shape, err));
    tl_code rc = tl_temporary_create(&out, carrier, to->rank, to->shape, err);
    if (!rc) rc = tl_buffer_convert(&in.buffer, from, err);
    if (!rc) rc = tl_reduce(reduction, &out.buffer, &in.buffer, factors, skipped, err);
    if (!rc) rc = tl_buffer_convert(to, &out.buffer, err);
    tl_temporary_release(&in);
    tl_temporary_release(&out);
    return rc;
}

tl_code tl_reduce(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                  const int64_t *factors, const int64_t *skipped, tl_error *err)
{
    const tl_dtype *dtype = from->dtype;
    if (dtype->kind == TL_KIND_FLOAT ? dtype->size < 4 : dtype->bits < 8)
        return reduce_converted(reduction,
                                tl_dtype_find(dtype->kind == TL_KIND_FLOAT ? "float32" : "int8"),
                                to, from, factors, skipped, err);
    block b = {.rank = from->rank, .dtype = dtype};
    for (int d = 0; d < b.rank; d++) {
        b.shape[d] = from->shape[d];
        b.windows[d] = to->shape[d];
        b.factors[d] = factors[d];
        b.skipped[d] = skipped[d];
    }
    if (dtype->kind == TL_KIND_COMPLEX && reduction == TL_REDUCE_MEAN) {
        b.dtype = tl_dtype_part(dtype);
        add_plain_dim(&b, 2);
    }
    if (b.rank == 0) add_plain_dim(&b, 1);
    return reduce_block(
        &b, b.dtype->kind < TL_KIND_COMPLEX ? tl_row_reducer_for(reduction, b.dtype) : mode_of_any,
        to->data, from->data, err);
}
