/* Sharing an array among tasks. */
#ifndef TENSORLITH_BLOCKS_H
#define TENSORLITH_BLOCKS_H

#include "tensorlith/index.h"

/* Chooses blocks of whole chunks for an array of this shape. `chunk` has the extents of a chunk,
 * and `before` how much of the first one lies before the array's start. `block` gets extents with
 * about the chunk's proportions and at most `bytes`, unless one chunk has more. */
TL_API tl_code tl_plan_blocks(int rank, const int64_t *shape, const int64_t *chunk,
                              const int64_t *before, int64_t element_size, int64_t bytes,
                              int64_t *block, tl_error *err);

#endif
