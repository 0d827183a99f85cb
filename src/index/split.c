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

/* One stable counting pass for each byte in which the keys differ. Swaps `*order` and `*spare`. */
static void sort_by(const int64_t *keys, int64_t count, int64_t **order, int64_t **spare)
{
    int64_t low = keys[0], high = keys[0];
    for (int64_t i = 1; i < count; i++) {
        low = tl_min(low, keys[i]);
        high = tl_max(high, keys[i]);
    }
    for (int shift = 0; shift < 64 && (high - low) >> shift; shift += 8) {
        int64_t next[257] = {0}, *from = *order, *to = *spare;
        for (int64_t i = 0; i < count; i++) next[((keys[i] - low) >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) next[digit] += next[digit - 1];
        for (int64_t i = 0; i < count; i++)
            to[next[(keys[from[i]] - low) >> shift & 255]++] = from[i];
        *order = to;
        *spare = from;
    }
}

/* Sorts the points by cell. Their order within a cell stays, so that the last write still wins. */
static tl_code cut_points(tl_split *split, int a, tl_arena *arena, tl_error *err)
{
    tl_axis *axis = &split->whole.axes[a];
    const int64_t count = axis->count, width = tl_axis_width(axis);
    const size_t row_bytes = sizeof(int64_t) * (size_t)(width + 1);
    int64_t *sorted = tl_arena_array(arena, (size_t)count, row_bytes);
    int64_t *cells = tl_arena_array(arena, (size_t)count, sizeof(int64_t) * (size_t)width);
    int64_t *order = tl_arena_array(arena, (size_t)count + 1, sizeof *order);
    int64_t *firsts = tl_arena_array(arena, (size_t)count + 1, sizeof *firsts);
    if (!sorted || !cells || !order || !firsts) return tl_no_memory(err);
    for (int64_t i = 0; i < count; i++) order[i] = i;
    int64_t column = width;
    for (int d = split->whole.rank; d-- > 0;) {
        if (!(axis->dims & tl_bit(d))) continue;
        int64_t *keys = cells + --column * count;
        for (int64_t i = 0; i < count; i++)
            keys[i] =
                tl_grid_cell_of(&split->grid->dims[d],
                                split->whole.start[d] + axis->points[i * (width + 1) + column]);
        sort_by(keys, count, &order, &firsts);
    }
    int64_t parts = 0;
    for (int64_t i = 0; i < count; i++) {
        memcpy(sorted + i * (width + 1), tl_axis_point(axis, order[i]), row_bytes);
        bool same = i > 0;
        for (int64_t k = 0; same && k < width; k++)
            same = cells[k * count + order[i]] == cells[k * count + order[i - 1]];
        if (!same) firsts[parts++] = i;
    }
    firsts[parts] = count;
    axis->points = sorted;
    split->parts[a].count = parts;
    split->parts[a].firsts = firsts;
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
