/* The blocks in which one array is streamed into another. */
#ifndef TL_ARRAY_TRANSFER_BLOCKING_H
#define TL_ARRAY_TRANSFER_BLOCKING_H

#include "array/driver.h"

/* A driver's grid as it appears in the domain of `t`. Dimensions that it says nothing about get an
 * extent of 1. */
void tl_grid_in_view(const tl_grid *grid, const tl_transform *t, tl_grid *out);

typedef struct tl_blocking {
    tl_box domain;
    int element_size;
    int64_t usual, limit; /* The bytes to which a block is grown, and that it may have at most. */
} tl_blocking;

int64_t tl_block_bytes(const tl_blocking *blocking, const tl_grid *blocks);

/* Halves the dimension that has the most `units`, which are elements if NULL, until a block fits
 * the limit or is a single unit. */
void tl_blocks_shrink(const tl_blocking *blocking, const tl_grid *units, int64_t limit,
                      tl_grid *blocks);

/* Blocks of whole `units` that hold whole `reads`, as far as the limit allows. */
void tl_blocks_plan(const tl_blocking *blocking, const tl_grid *units, const tl_grid *reads,
                    tl_grid *blocks);

#endif
