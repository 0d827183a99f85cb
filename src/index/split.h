/* Splits a selection over the cells of a grid. */
#ifndef TL_INDEX_SPLIT_H
#define TL_INDEX_SPLIT_H

#include "index/selection.h"

/* Along each dimension cell c starts at `origin + c * extent`. An extent of 0 makes the dimension
 * one cell that starts at 0. With `edges` instead, cell c spans [edges[c], edges[c + 1]), and they
 * must enclose the selection. */
typedef struct tl_grid_dim {
    int64_t origin, extent;
    const int64_t *edges;
    int64_t cell_count; /* With `edges`. */
} tl_grid_dim;

typedef struct tl_grid {
    int rank;
    tl_grid_dim dims[TL_MAX_RANK];
} tl_grid;

/* A regular grid with its origin at 0. */
void tl_grid_regular(tl_grid *grid, int rank, const int64_t *extents);

int64_t tl_grid_cell_of(const tl_grid_dim *dim, int64_t position);
int64_t tl_grid_cell_start(const tl_grid_dim *dim, int64_t cell);
void tl_grid_cell_box(const tl_grid *grid, const int64_t *cell, tl_box *box);

/* The cells that a selection touches, each once. Any can be had at any time, from any thread, so
 * evenly spaced axes take no memory however many cells they cross. */
typedef struct tl_split {
    int64_t count;
    const tl_grid *grid;
    tl_selection whole;
    struct {
        int64_t count;
        const int64_t *firsts; /* The entry at which each part starts, or NULL to compute it. */
    } parts[TL_MAX_RANK];
} tl_split;

/* Borrows the grid. Sorted point lists go to the arena. */
tl_code tl_split_init(tl_split *split, const tl_selection *s, const tl_grid *grid, tl_arena *arena,
                      tl_error *err);

/* The cell with this index, and its share of the selection, counted from the cell's start. */
void tl_split_piece(const tl_split *split, int64_t index, int64_t *cell, tl_selection *piece);

/* The same with the positions left as they were. */
void tl_split_part(const tl_split *split, int64_t index, int64_t *cell, tl_selection *piece);

#endif
