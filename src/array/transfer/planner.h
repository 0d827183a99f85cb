/* Cuts a box into blocks of whole chunks that keep within a budget. */
#ifndef TL_ARRAY_TRANSFER_PLANNER_H
#define TL_ARRAY_TRANSFER_PLANNER_H

#include "array/driver.h"

/* A driver's grid as it appears in the domain of `t`. Dimensions that it says nothing about get an
 * extent of 1. */
void tl_grid_in_view(const tl_grid *grid, const tl_transform *t, tl_grid *out);

typedef struct tl_planner {
    tl_box domain;
    /* The memory that one position takes: an element, a window of them, or in a sparse selection a
     * fraction of one. */
    double position_bytes;
    int64_t usual, limit; /* The bytes to which a block is grown, and that it may have at most. */
    bool grows_evenly;    /* Blocks grow along all dimensions in turn, and not the last first. */
} tl_planner;

/* The bytes of the largest block, saturated. */
int64_t tl_block_bytes(const tl_planner *planner, const tl_grid *blocks);

/* Blocks of whole `units` that hold whole `reads`, which may be NULL, as far as the limit allows. A
 * single unit may exceed it. */
void tl_plan_grid(const tl_planner *planner, const tl_grid *units, const tl_grid *reads,
                  tl_grid *blocks);

/* Halves the dimension that has the most `units`, which are elements if NULL, until a block fits
 * the limit or is a single unit. */
void tl_plan_shrink(const tl_planner *planner, const tl_grid *units, tl_grid *blocks);

/* For a stream in C order: the block that follows the first `done` positions. It ends where one of
 * `reads` does if the limit allows, so that each of those is decoded once. */
void tl_plan_next_in_order(const tl_planner *planner, const tl_grid *reads, int64_t done,
                           tl_box *block);

#endif
