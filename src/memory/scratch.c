/* Working buffers that grow. */
#include "memory/scratch.h"

#include <string.h>

#include "memory/block.h"
#include "platform/checked.h"
#include "platform/memory.h"
#include "platform/sanitizer.h"
#include "util/limits.h"

enum { SMALLEST = 4096 };
/* Enough for the batches and windows that we choose ourselves. */
#define MODEST_BYTES (96 * TL_MIB)

/* Sizes vary from chunk to chunk. With few capacities, one chunk's buffer serves the next. */
static int64_t capacity_for(int64_t size)
{
    if (TL_SANITIZED) return size;
    int64_t power = SMALLEST;
    while (power < size && power < TL_MAX_SCRATCH) power *= 2;
    const int64_t step = tl_max(power / 8, TL_HUGE_PAGE);
    return power <= TL_HUGE_PAGE ? power : tl_ceil_div(size, step) * step;
}

tl_code tl_scratch_reserve(tl_scratch *scratch, int64_t size, int64_t keep, tl_error *err)
{
    if (scratch->data && size <= scratch->capacity) return TL_OK;
    if (size > MODEST_BYTES && (size - MODEST_BYTES) / 2 > tl_limit_value(TL_LIMIT_CHUNK_BYTES))
        return tl_limit_check(TL_LIMIT_CHUNK_BYTES, size, "The memory for one chunk", err);
    const int64_t capacity = capacity_for(keep ? tl_max(size, scratch->capacity * 2) : size);
    char *larger = tl_block_take((size_t)capacity);
    if (!larger) return tl_no_memory(err);
    if (keep && scratch->data) memcpy(larger, scratch->data, (size_t)keep);
    tl_scratch_release(scratch);
    *scratch = (tl_scratch){.data = larger, .capacity = capacity};
    return TL_OK;
}

tl_code tl_scratch_reserve_chunk(tl_scratch *scratch, int64_t size, tl_error *err)
{
    TL_TRY(tl_chunk_check(size, err));
    return tl_scratch_reserve(scratch, size, 0, err);
}

void tl_scratch_release(tl_scratch *scratch)
{
    if (scratch->data) tl_block_give(scratch->data, (size_t)scratch->capacity);
    *scratch = (tl_scratch){0};
}
