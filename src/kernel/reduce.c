/* Walks the rows of windows, and brings every data type to one that has loops of its own. */
#include "kernel/reduce.h"

#include <math.h>
#include <stdlib.h>

#include "kernel/convert.h"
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
        skipped[TL_MAX_RANK + 1], out_strides[TL_MAX_RANK + 1];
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

int tl_element_order(const tl_dtype *dtype, const char *x, const char *y)
{
    const tl_dtype *part = tl_dtype_part(dtype);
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

static int compare_candidates(const void *a, const void *b)
{
    const candidate *x = a, *y = b;
    return tl_element_order(x->dtype, x->element, y->element);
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

static tl_code reduce_block(const block *b, tl_reduction reduction, bool is_running, char *to,
                            const char *from, tl_error *err)
{
    const int last = b->rank - 1;
    const bool is_real = b->dtype->kind < TL_KIND_COMPLEX;
    const tl_row_reducer reducer =
        is_real ? tl_row_reducer_for(reduction, b->dtype, is_running) : mode_of_any;
    int64_t most_rows = 1, index[TL_MAX_RANK + 1] = {0};
    for (int d = 0; d < last; d++) most_rows *= tl_min(b->factors[d], b->shape[d]);
    const int64_t sorted = reduction <= TL_REDUCE_MAX
                               ? 0
                               : most_rows * tl_min(b->factors[last], b->shape[last]),
                  space_bytes =
                      16 * (b->windows[last] +
                            (is_real ? tl_ceil_div(sorted * b->dtype->size, 16) : sorted));
    tl_scratch memory = {0};
    TL_TRY(tl_scratch_reserve(&memory, space_bytes + most_rows * (int64_t)sizeof(char *), 0, err));
    const char **rows = (const char **)(void *)(memory.data + space_bytes);
    any_rows w = {.base = {.rows = rows,
                           .width = b->shape[last],
                           .factor = b->factors[last],
                           .skipped = b->skipped[last],
                           .count = b->windows[last],
                           .out = to,
                           .space = memory.data},
                  .dtype = b->dtype};
    for (int d = 0; d >= 0;) {
        w.base.row_count = list_rows(b, index, from, rows);
        prefetch_after(&w.base, b->shape[last] * b->dtype->size);
        reducer(&w.base);
        for (d = last - 1; d >= 0 && ++index[d] == b->windows[d]; d--) {
            w.base.out -= (index[d] - 1) * b->out_strides[d];
            index[d] = 0;
        }
        if (d >= 0) w.base.out += b->out_strides[d];
    }
    tl_scratch_release(&memory);
    return TL_OK;
}

/* The type whose loops serve this one. */
static const tl_dtype *carrier_of(const tl_dtype *dtype)
{
    if (dtype->kind == TL_KIND_FLOAT) return dtype->size < 4 ? tl_dtype_find("float32") : dtype;
    return dtype->bits < 8 ? tl_dtype_find("int8") : dtype;
}

/* `to` has the carrier's type, or with `is_running` totals. Only its last dimension is dense. */
static tl_code reduce(tl_reduction reduction, bool is_running, const tl_buffer *to,
                      const tl_buffer *from, const int64_t *factors, const int64_t *skipped,
                      tl_error *err)
{
    block b = {.rank = from->rank, .dtype = carrier_of(from->dtype)};
    if (b.dtype != from->dtype) {
        tl_temporary in;
        TL_TRY(tl_temporary_create(&in, b.dtype, from->rank, from->shape, err));
        tl_code rc = tl_buffer_convert(&in.buffer, from, err);
        if (!rc) rc = reduce(reduction, is_running, to, &in.buffer, factors, skipped, err);
        tl_temporary_release(&in);
        return rc;
    }
    for (int d = 0; d < b.rank; d++) {
        b.shape[d] = from->shape[d];
        b.windows[d] = to->shape[d];
        b.factors[d] = factors[d];
        b.skipped[d] = skipped[d];
        b.out_strides[d] = to->strides[d];
    }
    if (b.dtype->kind == TL_KIND_COMPLEX && reduction == TL_REDUCE_MEAN) {
        b.dtype = tl_dtype_part(b.dtype);
        add_plain_dim(&b, 2);
    }
    if (b.rank == 0) add_plain_dim(&b, 1);
    return reduce_block(&b, reduction, is_running, to->data, from->data, err);
}

/* Whether the last dimension is a few channels, each of which is reduced by itself. */
static bool has_short_rows(const tl_buffer *from, const int64_t *factors)
{
    enum { SHORT_ROW = 8 };
    const int last = from->rank - 1;
    return last > 0 && factors[last] == 1 && from->shape[last] <= SHORT_ROW &&
           from->shape[last - 1] > SHORT_ROW;
}

static void swap_last_two(int64_t *values, int rank)
{
    const int64_t last = values[rank - 1];
    values[rank - 1] = values[rank - 2];
    values[rank - 2] = last;
}

static tl_buffer with_last_two_swapped(tl_buffer buffer)
{
    swap_last_two(buffer.shape, buffer.rank);
    swap_last_two(buffer.strides, buffer.rank);
    return buffer;
}

/* Gives each channel rows of its own, which are long enough for vectors. The order of the elements
 * within a window stays. */
static tl_code reduce_by_channel(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                                 const int64_t *factors, const int64_t *skipped, tl_error *err)
{
    const int rank = from->rank;
    const tl_buffer source = with_last_two_swapped(*from), target = with_last_two_swapped(*to);
    int64_t new_factors[TL_MAX_RANK], new_skipped[TL_MAX_RANK];
    swap_last_two(memcpy(new_factors, factors, (size_t)rank * sizeof *factors), rank);
    swap_last_two(memcpy(new_skipped, skipped, (size_t)rank * sizeof *skipped), rank);
    tl_temporary in = {0}, out = {0};
    tl_code rc = tl_temporary_create(&in, from->dtype, rank, source.shape, err);
    if (!rc) rc = tl_temporary_create(&out, from->dtype, rank, target.shape, err);
    if (!rc) rc = tl_buffer_convert(&in.buffer, &source, err);
    if (!rc) rc = tl_reduce(reduction, &out.buffer, &in.buffer, new_factors, new_skipped, err);
    if (!rc) rc = tl_buffer_convert(&target, &out.buffer, err);
    tl_temporary_release(&in);
    tl_temporary_release(&out);
    return rc;
}

tl_code tl_reduce(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                  const int64_t *factors, const int64_t *skipped, tl_error *err)
{
    if (has_short_rows(from, factors))
        return reduce_by_channel(reduction, to, from, factors, skipped, err);
    const tl_dtype *carrier = carrier_of(from->dtype);
    if (carrier == from->dtype) return reduce(reduction, false, to, from, factors, skipped, err);
    tl_temporary out;
    TL_TRY(tl_temporary_create(&out, carrier, to->rank, to->shape, err));
    tl_code rc = reduce(reduction, false, &out.buffer, from, factors, skipped, err);
    if (!rc) rc = tl_buffer_convert(to, &out.buffer, err);
    tl_temporary_release(&out);
    return rc;
}

static int64_t totals_per_window(const tl_running_reduction *r)
{
    return r->to->dtype->kind == TL_KIND_COMPLEX ? 2 : 1;
}

tl_code tl_running_begin(tl_running_reduction *r, tl_error *err)
{
    const int64_t count = tl_product(r->to->rank, r->to->shape, totals_per_window(r));
    const int sign = (r->reduction == TL_REDUCE_MIN) - (r->reduction == TL_REDUCE_MAX);
    tl_total initial = {.whole = UINT64_MAX};
    initial.whole *= sign;
    if (r->to->dtype->kind >= TL_KIND_FLOAT) initial.real = sign ? sign * (double)INFINITY : 0;
    TL_TRY(tl_scratch_reserve(&r->totals, count * (int64_t)sizeof initial, 0, err));
    for (int64_t i = 0; i < count; i++) ((tl_total *)(void *)r->totals.data)[i] = initial;
    return TL_OK;
}

tl_code tl_running_add(const tl_running_reduction *r, const tl_buffer *piece, const int64_t *origin,
                       tl_error *err)
{
    tl_buffer totals = {.data = r->totals.data, .rank = piece->rank};
    int64_t skipped[TL_MAX_RANK], stride = totals_per_window(r) * (int64_t)sizeof(tl_total);
    for (int d = piece->rank; d-- > 0; stride *= r->to->shape[d]) {
        const int64_t start = r->skipped[d] + origin[d];
        skipped[d] = start % r->factors[d];
        totals.shape[d] = tl_ceil_div(skipped[d] + piece->shape[d], r->factors[d]);
        totals.strides[d] = stride;
        totals.data = (char *)totals.data + start / r->factors[d] * stride;
    }
    return reduce(r->reduction, true, &totals, piece, r->factors, skipped, err);
}

/* The elements of the window at this place in C order. */
static int64_t window_size(const tl_running_reduction *r, int64_t index)
{
    int64_t size = 1, first, end;
    for (int d = r->to->rank; d-- > 0; index /= r->to->shape[d]) {
        tl_window_span(index % r->to->shape[d], r->factors[d], r->skipped[d], r->shape[d], &first,
                       &end);
        size = tl_mul_saturated(size, end - first);
    }
    return size;
}

/* The results take the place of the totals, as numbers of 64 bits. */
static tl_code finish_totals(const tl_running_reduction *r, tl_error *err)
{
    const tl_buffer *to = r->to;
    const int kind = (int)to->dtype->kind;
    const int64_t each = totals_per_window(r), count = tl_product(to->rank, to->shape, each);
    for (int64_t i = 0; i < count; i++) {
        const tl_total total = ((tl_total *)(void *)r->totals.data)[i];
        const int64_t n = r->reduction == TL_REDUCE_MEAN ? window_size(r, i / each) : 1;
        char *result = r->totals.data + 8 * i;
        if (kind >= TL_KIND_FLOAT)
            memcpy(result, &(double){total.real / (double)n}, 8);
        else
            memcpy(result, &(uint64_t){(uint64_t)TL_ROUNDED_QUOTIENT(total.whole, n)}, 8);
    }
    const char *type = kind == TL_KIND_COMPLEX ? "complex128"
                       : kind == TL_KIND_FLOAT ? "float64"
                       : kind == TL_KIND_UINT  ? "uint64"
                                               : "int64";
    const tl_buffer results =
        tl_buffer_dense(r->totals.data, tl_dtype_find(type), to->rank, to->shape, TL_ORDER_C);
    return tl_buffer_convert(to, &results, err);
}

tl_code tl_running_end(tl_running_reduction *r, tl_code code, tl_error *err)
{
    if (!code) code = finish_totals(r, err);
    tl_scratch_release(&r->totals);
    return code;
}
