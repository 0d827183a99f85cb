/* Cuts each axis of a selection into parts that stay within one cell. */
#include "index/split.h"

void tl_grid_regular(tl_grid *grid, int rank, const int64_t *extents)
{
    grid->rank = rank;
    for (int d = 0; d < rank; d++) grid->dims[d] = (tl_grid_dim){.extent = extents[d]};
}

int64_t tl_grid_cell_of(const tl_grid_dim *dim, int64_t position)
{
    if (!dim->edges) return dim->extent ? tl_floor_div(position - dim->origin, dim->extent) : 0;
    int64_t low = 0, high = dim->cell_count;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(dim->edges[middle] <= position ? &low : &high) = middle;
    }
    return low;
}

int64_t tl_grid_cell_start(const tl_grid_dim *dim, int64_t cell)
{
    return dim->edges ? dim->edges[cell] : dim->extent ? dim->origin + cell * dim->extent : 0;
}

/* The first entry of an evenly spaced axis that lies in `cell` or after it. */
static int64_t first_entry(const tl_axis *axis, int64_t start, const tl_grid_dim *dim, int64_t cell)
{
    return tl_clamp(tl_ceil_div(tl_grid_cell_start(dim, cell) - start, axis->step), 0, axis->count);
}

static tl_code cut_spaced(tl_split *split, int a, tl_arena *arena, tl_error *err)
{
    const tl_axis *axis = &split->whole.axes[a];
    const tl_grid_dim *dim = &split->grid->dims[tl_axis_dim(axis)];
    const int64_t start = split->whole.start[tl_axis_dim(axis)];
    const int64_t cells = tl_grid_cell_of(dim, start + (axis->count - 1) * axis->step) -
                          tl_grid_cell_of(dim, start) + 1;
    split->parts[a].count = tl_min(cells, axis->count);
    if (!dim->edges) return TL_OK;
    int64_t *firsts = tl_arena_array(arena, (size_t)split->parts[a].count + 1, sizeof *firsts),
            n = 0;
    if (!firsts) return tl_no_memory(err);
    for (firsts[0] = 0; firsts[n] < axis->count; n++)
        firsts[n + 1] =
            first_entry(axis, start, dim, tl_grid_cell_of(dim, start + firsts[n] * axis->step) + 1);
    split->parts[a].count = n;
    split->parts[a].firsts = firsts;
    return TL_OK;
}

/* Points on their way into the order of their cells. */
typedef struct sorting {
    int64_t count, *keys, *order, *spare;
    int64_t range; /* The keys are below this. */
} sorting;

/* One stable counting pass for each digit of the keys, which then start again from zero. */
static void sort_by_keys(sorting *s)
{
    enum { BITS = 10, DIGITS = 1 << BITS };
    for (int shift = 0; shift < 63 && (s->range - 1) >> shift; shift += BITS) {
        int64_t next[DIGITS + 1], *from = s->order, *to = s->spare;
        const int64_t digits = tl_min(((s->range - 1) >> shift) + 1, DIGITS), count = s->count;
        memset(next, 0, (size_t)(digits + 1) * sizeof *next);
        for (int64_t i = 0; i < count; i++) next[(s->keys[i] >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 1; digit < digits; digit++) next[digit] += next[digit - 1];
        for (int64_t i = 0; i < count; i++)
            to[next[s->keys[from[i]] >> shift & (DIGITS - 1)]++] = from[i];
        s->order = to;
        s->spare = from;
    }
    memset(s->keys, 0, (size_t)s->count * sizeof *s->keys);
    s->range = 1;
}

/* Makes a dimension's cell the highest part of the keys. `column` has a point's offset from `start`
 * every `pitch` elements, and the points lie in `reach`. */
static void add_to_keys(sorting *s, const tl_grid_dim *dim, const int64_t *column, int64_t pitch,
                        int64_t start, tl_dim reach)
{
    const int64_t first = tl_grid_cell_of(dim, reach.lower);
    const int64_t cells = tl_grid_cell_of(dim, reach.upper - 1) - first + 1;
    if (cells == 1) return;
    if (tl_mul_saturated(s->range, cells) == INT64_MAX) sort_by_keys(s);
    const int64_t count = s->count, range = s->range, extent = dim->edges ? 0 : dim->extent;
    const int shift = extent && !(extent & (extent - 1)) ? __builtin_ctzll((uint64_t)extent) : -1;
    for (int64_t i = 0, origin = dim->origin; i < count; i++) {
        const int64_t at = start + column[i * pitch];
        s->keys[i] +=
            ((shift < 0 ? tl_grid_cell_of(dim, at) : (at - origin) >> shift) - first) * range;
    }
    s->range *= cells;
}

/* Notes where each run of sorted points in one cell starts, and returns the number of runs. */
static int64_t find_runs(const tl_split *split, const tl_axis *axis, int64_t *firsts)
{
    const int width = tl_axis_width(axis);
    int64_t low[TL_MAX_RANK] = {0}, end[TL_MAX_RANK] = {0}, runs = 0;
    for (int64_t i = 0; i < axis->count; i++) {
        const int64_t *point = axis->points + i * (width + 1);
        int k = 0;
        while (k < width && point[k] >= low[k] && point[k] < end[k]) k++;
        if (k == width) continue;
        firsts[runs++] = i;
        k = 0;
        for (uint32_t dims = axis->dims; dims; dims &= dims - 1, k++) {
            const tl_grid_dim *dim = &split->grid->dims[__builtin_ctz(dims)];
            const int64_t start = split->whole.start[__builtin_ctz(dims)];
            const int64_t cell = tl_grid_cell_of(dim, start + point[k]);
            const bool is_first = dim->edges ? cell == 0 : !dim->extent;
            const bool is_last = dim->edges ? cell + 1 >= dim->cell_count : !dim->extent;
            low[k] = is_first ? INT64_MIN : tl_grid_cell_start(dim, cell) - start;
            end[k] = is_last      ? INT64_MAX
                     : dim->edges ? dim->edges[cell + 1] - start
                                  : tl_add_saturated(low[k], dim->extent);
        }
    }
    firsts[runs] = axis->count;
    return runs;
}

/* Sorts the points by cell. Their order within a cell stays, so that the last write still wins. */
static tl_code cut_points(tl_split *split, int a, tl_arena *arena, tl_error *err)
{
    tl_axis *axis = &split->whole.axes[a];
    const int64_t count = axis->count, pitch = tl_axis_width(axis) + 1;
    int64_t *sorted = tl_arena_array(arena, (size_t)count, sizeof *sorted * (size_t)pitch);
    int64_t *keys = tl_arena_array(arena, (size_t)count + 1, sizeof *keys);
    int64_t *order = tl_arena_array(arena, (size_t)count, sizeof *order);
    if (!sorted || !keys || !order) return tl_no_memory(err);
    sorting s = {.count = count,
                 .keys = memset(keys, 0, (size_t)count * sizeof *keys),
                 .order = order,
                 .spare = sorted,
                 .range = 1};
    for (int64_t i = 0; i < count; i++) order[i] = i;
    tl_box reach;
    tl_selection_bounds(&split->whole, &reach);
    const int64_t *column = axis->points + pitch - 1;
    for (int d = split->whole.rank; d-- > 0;)
        if (axis->dims & tl_bit(d))
            add_to_keys(&s, &split->grid->dims[d], --column, pitch, split->whole.start[d],
                        tl_dim_explicit(reach.origin[d], reach.origin[d] + reach.shape[d]));
    sort_by_keys(&s);
    if (s.order != order) memcpy(order, s.order, (size_t)count * sizeof *order);
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = 0; k < pitch; k++)
            sorted[i * pitch + k] = axis->points[order[i] * pitch + k];
    axis->points = sorted;
    split->parts[a].count = find_runs(split, axis, keys);
    split->parts[a].firsts = keys;
    return TL_OK;
}

tl_code tl_split_init(tl_split *split, const tl_selection *s, const tl_grid *grid, tl_arena *arena,
                      tl_error *err)
{
    split->grid = grid;
    split->count = 1;
    tl_selection_copy(&split->whole, s);
    for (int a = 0; a < s->axis_count; a++) {
        split->parts[a].count = 1;
        split->parts[a].firsts = NULL;
        if (!s->axes[a].dims) continue;
        TL_TRY((s->axes[a].points ? cut_points : cut_spaced)(split, a, arena, err));
        if (!tl_mul(split->count, split->parts[a].count, &split->count))
            return tl_invalid(err, "The region has more than 2^63 chunks");
    }
    return TL_OK;
}

static void take_part(const tl_split *split, int a, int64_t part, tl_selection *piece)
{
    const tl_axis *axis = &split->whole.axes[a];
    const int64_t *firsts = split->parts[a].firsts;
    int64_t first = part, end = part + 1;
    if (firsts) {
        first = firsts[part];
        end = firsts[part + 1];
    } else if (split->parts[a].count < axis->count) {
        const tl_grid_dim *dim = &split->grid->dims[tl_axis_dim(axis)];
        const int64_t start = split->whole.start[tl_axis_dim(axis)];
        const int64_t cell = tl_grid_cell_of(dim, start) + part;
        first = first_entry(axis, start, dim, cell);
        end = first_entry(axis, start, dim, cell + 1);
    }
    tl_selection_narrow(piece, a, first, end - first);
}

void tl_split_part(const tl_split *split, int64_t index, int64_t *cell, tl_selection *piece)
{
    tl_selection_copy(piece, &split->whole);
    for (int a = piece->axis_count; a-- > 0;) {
        const int64_t parts = split->parts[a].count;
        if (parts == 1) continue;
        take_part(split, a, index % parts, piece);
        index /= parts;
    }
    memcpy(cell, piece->start, (size_t)piece->rank * sizeof *cell);
    for (const tl_axis *axis = piece->axes; axis < piece->axes + piece->axis_count; axis++) {
        const int64_t *point = axis->points;
        for (uint32_t dims = axis->dims; point && dims; dims &= dims - 1)
            cell[__builtin_ctz(dims)] += *point++;
    }
    for (int d = 0; d < piece->rank; d++) cell[d] = tl_grid_cell_of(&split->grid->dims[d], cell[d]);
}

void tl_split_piece(const tl_split *split, int64_t index, int64_t *cell, tl_selection *piece)
{
    tl_split_part(split, index, cell, piece);
    for (int d = 0; d < piece->rank; d++)
        piece->start[d] -= tl_grid_cell_start(&split->grid->dims[d], cell[d]);
}

void tl_grid_cell_box(const tl_grid *grid, const int64_t *cell, tl_box *box)
{
    box->rank = grid->rank;
    for (int d = 0; d < grid->rank; d++) {
        box->origin[d] = tl_grid_cell_start(&grid->dims[d], cell[d]);
        box->shape[d] = tl_grid_cell_start(&grid->dims[d], cell[d] + 1) - box->origin[d];
    }
}
