/* Working buffers. They are blocks, which are reused, so that a chunk costs no page faults. */
#ifndef TL_MEMORY_SCRATCH_H
#define TL_MEMORY_SCRATCH_H

#include "util/error.h"

/* A zeroed one holds nothing. */
typedef struct tl_scratch {
    char *data;
    int64_t capacity;
} tl_scratch;

/* A bound that keeps sums of sizes from overflowing. What a file may claim is in util/limits.h. */
#define TL_MAX_SCRATCH ((int64_t)1 << 40)

/* Makes room for `size` bytes, keeping the first `keep` of those already there. Far more than the
 * limit on a chunk is refused, whatever it is for. */
tl_code tl_scratch_reserve(tl_scratch *scratch, int64_t size, int64_t keep, tl_error *err);

/* The same for a decoded chunk, whose size is held to its limit exactly. */
tl_code tl_scratch_reserve_chunk(tl_scratch *scratch, int64_t size, tl_error *err);

/* Leaves it empty. Any thread may release it. */
void tl_scratch_release(tl_scratch *scratch);

#endif
