/* Which blocks of a view may hold anything but the fill value. */
#ifndef TL_OPS_SCAN_STORED_BLOCKS_H
#define TL_OPS_SCAN_STORED_BLOCKS_H

#include "array/driver.h"

/* A box, cut into the cells of a regular grid. Zero the rest; end with tl_blocks_clear. */
typedef struct tl_blocks {
    tl_box domain;
    tl_grid grid;
    const char *background; /* Optional. The only value that blocks which are left out may hold. */
    int64_t most_keys;      /* Optional, as in a tl_region_sink. */
    bool all;               /* Every block is chosen. */
    tl_table cells;         /* Otherwise these are. Under the lock. */
} tl_blocks;

/* Chooses the blocks in which the view has a stored chunk, or all if that cannot be told. The
 * others hold one value throughout. `t` leads
 * from the blocks' positions into the driver, and is resolved. */
tl_code tl_blocks_choose_stored(tl_blocks *blocks, tl_driver *driver, const tl_transform *t,
                                tl_error *err);

/* Chooses those that a box of their positions touches. */
tl_code tl_blocks_choose_box(tl_blocks *blocks, const tl_box *box, tl_error *err);

/* Chooses up to `count` more, the first in C order that are not chosen yet. `*box`, which may be
 * NULL, is the first of them, with rank -1 if there is none. */
tl_code tl_blocks_choose_more(tl_blocks *blocks, int64_t count, tl_box *box, tl_error *err);

/* The elements of the chosen blocks, saturated. */
int64_t tl_blocks_elements(const tl_blocks *blocks);

/* Calls `body` for each chosen block, at `cost` as in tl_parallel_for. */
tl_code tl_blocks_visit(const tl_blocks *blocks, int64_t cost,
                        tl_code (*body)(void *arg, const tl_box *box, tl_error *err), void *arg,
                        tl_error *err);

void tl_blocks_clear(tl_blocks *blocks);

#endif
