/* Accumulates blocks of elements in cells, and turns those into results. */
#include <math.h>
#include <stdlib.h>

#include "kernel/convert.h"
#include "kernel/plane.h"
#include "ops/stats/stats.h"

enum {
    LANES = 256,          /* Fewer columns than this are summed several rows abreast. */
    RECENTRE_ROWS = 1024, /* A shift that is far from the mean costs about so many roundings. */
    RECENTRE_BLOCKS = 16
};

static bool wants(const tl_reduction *r, tl_measure_kind measure)
{
    return r->options.measures & tl_bit((int)measure);
}

tl_code tl_totals_plan(tl_arena *arena, tl_reduction *r, tl_error *err)
{
    const tl_cf_packing *p = &r->packing;
    const tl_dtype *own = p->dtype, *float64 = tl_dtype_find("float64");
    const bool is_float = own->kind == TL_KIND_FLOAT;
    r->is_plain = tl_cf_is_plain(p, own);
    /* A double holds every value of the other types, and can be NaN where there is none. */
    const bool is_wide = !is_float && own->size == 8 && !p->is_packed;
    r->compared = (r->is_plain && tl_extremes_of(own)) || is_wide ? own : float64;
    r->extreme =
        r->is_plain || is_wide || (is_float && own->size == 4 && !p->is_packed) ? own : float64;
    r->is_counted = r->compared != own || !r->is_plain ||
                    r->options.measures & ~(tl_bit(TL_STAT_MIN) | tl_bit(TL_STAT_MAX));
    r->binning = tl_histogram_of(&r->options, false).binning;
    if (r->extreme->kind == TL_KIND_FLOAT || (r->is_plain && r->elements)) return TL_OK;
    const tl_extremes *ends = tl_extremes_of(own);
    const double least = own->kind == TL_KIND_INT ? -0x1p63 : 0;
    r->no_extreme = r->is_plain                  ? tl_arena_zeroed(arena, sizeof(int64_t))
                    : p->marker_count            ? p->markers
                    : p->stored_range[0] > least ? ends->no_max
                                                 : ends->no_min;
    return tl_arena_check(arena, TL_OK, err);
}

/* ---- Columns: a run of cells, or of lanes ---- */

typedef struct columns {
    char *min, *max;
    tl_moments moments; /* Without data unless the reduction counts. */
} columns;

static columns columns_from(const tl_reduction *r, columns c, int64_t first)
{
    c.min += first * r->compared->size;
    c.max += first * r->compared->size;
    if (r->is_counted) c.moments.data += first;
    return c;
}

static columns columns_of(const tl_totals *t)
{
    return (columns){.min = t->min, .max = t->max, .moments = t->moments};
}

static void clear_columns(const tl_reduction *r, columns c)
{
    const tl_extremes *extremes = tl_extremes_of(r->compared);
    tl_fill(c.min, c.moments.pitch, extremes->no_min, r->compared->size);
    tl_fill(c.max, c.moments.pitch, extremes->no_max, r->compared->size);
    if (r->is_counted)
        memset(c.moments.data, 0, (size_t)c.moments.pitch * TL_MOMENTS * sizeof(double));
}

static void extend(const tl_reduction *r, columns c, const void *lows, const void *highs,
                   int64_t rows, int64_t width, int64_t stride)
{
    tl_extremes_of(r->compared)
        ->extend(&(tl_extension){.min = c.min,
                                 .max = c.max,
                                 .lows = lows,
                                 .highs = highs,
                                 .rows = rows,
                                 .width = width,
                                 .stride = stride});
}

static void merge_columns(const tl_reduction *r, columns to, columns from, int64_t width)
{
    extend(r, to, from.min, from.max, 1, width, 0);
    if (r->is_counted) tl_moments_merge(to.moments, from.moments, width);
}

/* ---- Adding ---- */

/* For integers of 64 bits, some of which are missing. */
static void extend_by_valid(const tl_reduction *r, columns c, const char *elements,
                            const double *values, int64_t rows, int64_t width)
{
    const tl_extremes *extremes = tl_extremes_of(r->compared);
    const int64_t *stored = (const void *)elements, no_min = *(const int64_t *)extremes->no_min,
                  no_max = *(const int64_t *)extremes->no_max;
    int64_t lows[TL_STATS_RUN], highs[TL_STATS_RUN];
    for (int64_t i = 0; i < rows * width; i++) {
        lows[i] = isnan(values[i]) ? no_min : stored[i];
        highs[i] = isnan(values[i]) ? no_max : stored[i];
    }
    extend(r, c, lows, highs, rows, width, width);
}

/* Dense rows, whose column i belongs to the cell `first + i % period`. */
typedef struct matrix {
    const char *data;
    int64_t rows, width, first, period;
} matrix;

/* Adds a part that has at most TL_STATS_RUN elements. */
static void add_patch(const tl_reduction *r, tl_totals *t, columns c, const matrix *m, int64_t row,
                      int64_t column, int64_t rows, int64_t width)
{
    _Alignas(TL_CACHE_LINE) double gathered[TL_STATS_RUN], values[TL_STATS_RUN];
    const int size = r->packing.dtype->size;
    const char *elements = m->data + (row * m->width + column) * size;
    if (width < m->width && rows > 1) {
        tl_plane_run((char *)gathered, elements,
                     (tl_line){.count = rows, .to = width * size, .from = m->width * size},
                     (tl_line){.count = width, .to = size, .from = size},
                     &(tl_element_op){.size = size});
        elements = (const char *)gathered;
    }
    tl_cf_unpack(&r->packing, elements, rows * width, values);
    if (r->is_plain && r->compared == r->packing.dtype)
        extend(r, c, elements, elements, rows, width, width);
    else if (r->compared->kind == TL_KIND_FLOAT)
        extend(r, c, values, values, rows, width, width);
    else
        extend_by_valid(r, c, elements, values, rows, width);
    tl_moments_add(c.moments, values, rows, width);
    if (t->histogram.counts)
        tl_histogram_add(&t->histogram, values, rows, width, m->first, column, m->period);
}

/* Goes down one strip of columns after another, so that their totals stay in the cache. */
static void add_matrix(const tl_reduction *r, tl_totals *t, columns all, matrix m)
{
    if (!m.rows || !m.width) return;
    const int64_t height = tl_min(m.rows, tl_max(TL_STATS_RUN / m.width, 4)),
                  strip = r->is_counted ? TL_STATS_RUN / height : TL_STATS_RUN;
    for (int64_t column = 0; column < m.width; column += strip) {
        const columns c = columns_from(r, all, column);
        const int64_t width = tl_min(strip, m.width - column);
        if (!r->is_counted) {
            const char *elements = m.data + column * r->compared->size;
            extend(r, c, elements, elements, m.rows, width, m.width);
            continue;
        }
        for (int64_t row = 0, recentred = 0; row < m.rows; row += height) {
            add_patch(r, t, c, &m, row, column, tl_min(height, m.rows - row), width);
            if (row - recentred < RECENTRE_ROWS) continue;
            tl_moments_merge(c.moments, (tl_moments){0}, width);
            recentred = row;
        }
    }
}

/* Takes several narrow rows for one wide one, and then folds its lanes in halves. */
static void add_abreast(const tl_reduction *r, tl_totals *t, columns c, matrix m, int64_t abreast)
{
    _Alignas(TL_CACHE_LINE) double space[2 + TL_MOMENTS][2 * LANES];
    const int64_t wide = abreast * m.width, rest = m.rows % abreast * m.width;
    const columns lanes = {.min = (char *)space[0],
                           .max = (char *)space[1],
                           .moments = {.data = (double *)space + 4 * LANES, .pitch = wide}};
    clear_columns(r, lanes);
    m.rows /= abreast;
    m.width = wide;
    add_matrix(r, t, lanes, m);
    m.data += m.rows * wide * r->packing.dtype->size;
    m.rows = 1;
    m.width = rest;
    add_matrix(r, t, lanes, m);
    for (int64_t half = wide / 2; half >= m.period; half /= 2)
        merge_columns(r, lanes, columns_from(r, lanes, half), half);
    merge_columns(r, c, lanes, m.period);
}

void tl_totals_add(const tl_reduction *r, tl_totals *t, const char *block, int64_t rows,
                   int64_t width)
{
    int64_t abreast = 1;
    while (abreast * width < LANES && 32 * abreast <= rows) abreast *= 2;
    for (int64_t first = 0; first < t->cells; first += width) {
        const columns c = columns_from(r, columns_of(t), first);
        const matrix m = {.data = block + first * rows * r->packing.dtype->size,
                          .rows = rows,
                          .width = width,
                          .first = first,
                          .period = width};
        if (abreast > 1)
            add_abreast(r, t, c, m, abreast);
        else
            add_matrix(r, t, c, m);
    }
    if (r->is_counted && ++t->blocks % RECENTRE_BLOCKS == 0)
        tl_moments_merge(t->moments, (tl_moments){0}, t->cells);
}

void tl_totals_merge(const tl_reduction *r, tl_totals *t, const tl_totals *from)
{
    merge_columns(r, columns_of(t), columns_of(from), t->cells);
    if (t->histogram.counts) tl_histogram_merge(&t->histogram, &from->histogram, t->cells, 1);
}

/* ---- Memory ---- */

static int64_t slots_of(const tl_reduction *r)
{
    return wants(r, TL_STAT_HISTOGRAM) ? (r->options.bins + 1) * (r->options.has_range ? 1 : 2) : 0;
}

int64_t tl_totals_cell_bytes(const tl_reduction *r)
{
    return 8 * ((r->is_counted ? TL_MOMENTS : 0) + slots_of(r)) + 2 * r->compared->size;
}

tl_code tl_totals_create(const tl_reduction *r, int64_t cells, tl_totals **out, tl_error *err)
{
    tl_totals *t = *out = calloc(1, sizeof *t);
    if (!t) return tl_no_memory(err);
    TL_TRY(tl_scratch_reserve(&t->memory, cells * tl_totals_cell_bytes(r), 0, err));
    const int64_t slots = cells * slots_of(r);
    int64_t *counts = memset(t->memory.data, 0, (size_t)slots * sizeof *counts);
    t->cells = cells;
    t->histogram = tl_histogram_of(&r->options, r->packing.dtype->kind != TL_KIND_FLOAT &&
                                                    !r->packing.is_packed);
    t->histogram.counts = slots ? counts : NULL;
    t->moments = (tl_moments){.data = (void *)(counts + slots), .pitch = cells};
    t->min = (char *)(t->moments.data + (r->is_counted ? TL_MOMENTS * cells : 0));
    t->max = t->min + cells * r->compared->size;
    clear_columns(r, columns_of(t));
    return TL_OK;
}

void tl_totals_destroy(tl_totals *list)
{
    for (tl_totals *next; list; list = next) {
        next = list->next;
        tl_scratch_release(&list->memory);
        free(list);
    }
}

/* ---- Results ---- */

static double *moment(const tl_totals *t, int which)
{
    return t->moments.data + which * t->moments.pitch;
}

/* Converts one value for each cell, or for a histogram its slots. */
static void deliver(const tl_buffer *out, const tl_dtype *dtype, const void *data, int64_t slots)
{
    if (!out || !tl_product(out->rank, out->shape, 1)) return;
    tl_buffer from = *out;
    if (slots) from.shape[from.rank - 1] = slots;
    from = tl_buffer_dense((void *)data, dtype, from.rank, from.shape, TL_ORDER_C);
    tl_buffer_convert(out, &from, NULL);
}

/* `space` has room for a number for each cell. */
static tl_code add_background(const tl_reduction *r, tl_totals *t, int64_t weight, char *space,
                              tl_error *err)
{
    tl_totals *one;
    const tl_code rc = tl_totals_create(r, t->cells, &one, err);
    if (!rc) {
        tl_fill(space, t->cells, r->background, r->packing.dtype->size);
        tl_totals_add(r, one, space, 1, t->cells);
        for (int64_t i = 0; r->is_counted && i < t->cells; i++)
            moment(one, TL_MOMENT_COUNT)[i] *= (double)weight;
        merge_columns(r, columns_of(t), columns_of(one), t->cells);
        if (t->histogram.counts)
            tl_histogram_merge(&t->histogram, &one->histogram, t->cells, weight);
    }
    tl_totals_destroy(one);
    return rc;
}

/* A double cannot count all that a sparse array lacks, so that is added here. */
static void deliver_count(const tl_reduction *r, const tl_totals *t, int64_t vacant,
                          const tl_buffer *out, int64_t *space)
{
    double background = NAN;
    if (vacant) tl_cf_unpack(&r->packing, r->background, 1, &background);
    for (int64_t i = 0; i < t->cells; i++)
        space[i] = (int64_t)moment(t, TL_MOMENT_COUNT)[i] + (isnan(background) ? 0 : vacant);
    deliver(out, out->dtype, space, 0);
}

static double real_at(const tl_dtype *dtype, const char *data, int64_t i)
{
    const void *reals = data;
    return dtype->size == 4 ? ((const float *)reals)[i] : ((const double *)reals)[i];
}

/* Leaves the mean in place of the shift, and the deviation in place of the squares. Sums that
 * have met an infinity are of no use, but the extremes tell. */
static void finish_moments(const tl_reduction *r, const tl_totals *t)
{
    const double *counts = moment(t, TL_MOMENT_COUNT), *sums = moment(t, TL_MOMENT_SUM);
    double *shifts = moment(t, TL_MOMENT_SHIFT), *squares = moment(t, TL_MOMENT_SQUARES);
    const bool is_float = r->compared->kind == TL_KIND_FLOAT;
    for (int64_t i = 0; i < t->cells; i++) {
        const double low = is_float ? real_at(r->compared, t->min, i) : 0,
                     high = is_float ? real_at(r->compared, t->max, i) : 0;
        if (counts[i] == 0 || isinf(low) || isinf(high)) {
            shifts[i] = counts[i] == 0 || low == -high ? NAN : low + high;
            squares[i] = NAN;
            continue;
        }
        const double offset = sums[i] / counts[i], spread = squares[i] - sums[i] * offset;
        shifts[i] += offset;
        squares[i] = spread > 0 ? sqrt(spread / counts[i]) : isfinite(spread) ? 0 : INFINITY;
    }
}

static void mark_empty_cells(const tl_reduction *r, tl_totals *t)
{
    const tl_dtype *dtype = r->compared;
    const bool is_float = dtype->kind == TL_KIND_FLOAT;
    const size_t size = (size_t)dtype->size;
    char nan[sizeof(double)];
    if (is_float) tl_float_store(dtype, NAN, nan);
    const char *none = is_float ? nan : r->no_extreme;
    for (int64_t i = 0; none && i < t->cells; i++) {
        if (is_float ? real_at(dtype, t->min, i) <= real_at(dtype, t->max, i)
                     : r->is_counted && moment(t, TL_MOMENT_COUNT)[i] > 0)
            continue;
        memcpy(t->min + (size_t)i * size, none, size);
        memcpy(t->max + (size_t)i * size, none, size);
    }
}

tl_code tl_totals_finish(tl_reduction *r, tl_totals *t, int64_t vacant,
                         const tl_buffer *const out[static TL_STATS], tl_error *err)
{
    tl_scratch space = {0};
    tl_code rc = tl_scratch_reserve(&space, 8 * t->cells, 0, err);
    if (!rc && out[TL_STAT_COUNT])
        deliver_count(r, t, vacant, out[TL_STAT_COUNT], (void *)space.data);
    if (!rc && vacant) rc = add_background(r, t, vacant, space.data, err);
    tl_scratch_release(&space);
    if (rc) return rc;
    if (out[TL_STAT_MEAN] || out[TL_STAT_STD]) {
        finish_moments(r, t);
        deliver(out[TL_STAT_MEAN], tl_dtype_find("float64"), moment(t, TL_MOMENT_SHIFT), 0);
        deliver(out[TL_STAT_STD], tl_dtype_find("float64"), moment(t, TL_MOMENT_SQUARES), 0);
    }
    mark_empty_cells(r, t);
    deliver(out[TL_STAT_MIN], r->compared, t->min, 0);
    deliver(out[TL_STAT_MAX], r->compared, t->max, 0);
    deliver(out[TL_STAT_HISTOGRAM], tl_dtype_find("int64"), t->histogram.counts,
            r->options.bins + 1);
    if (t->histogram.adapts && t->histogram.counts) r->binning = t->histogram.binning;
    return TL_OK;
}
