/* The one rule for merging ranges: when the bytes between two are cheaper to read than to skip. */
#ifndef TL_KV_RANGES_H
#define TL_KV_RANGES_H

#include "kv/kv.h"

/* What one more range costs. */
typedef enum tl_range_cost {
    TL_COSTS_SYSTEM_CALL,
    TL_COSTS_LIST_ENTRY, /* In a request that names many ranges. */
    TL_COSTS_REQUEST
} tl_range_cost;

static inline tl_range_cost tl_range_cost_of(const tl_object *object)
{
    return !object->is_remote        ? TL_COSTS_SYSTEM_CALL
           : object->takes_one_range ? TL_COSTS_REQUEST
                                     : TL_COSTS_LIST_ENTRY;
}

/* The widest gap that is worth reading, before a range of `size` bytes. In a list it may be as
 * large as the range, because a server's work for each entry is more than the entry's bytes. */
static inline int64_t tl_mergeable_gap(tl_range_cost cost, int64_t size)
{
    return cost == TL_COSTS_SYSTEM_CALL ? 8 * TL_KIB
           : cost == TL_COSTS_REQUEST   ? 64 * TL_KIB
                                        : tl_clamp(size, TL_KIB, 64 * TL_KIB);
}

/* For a read that opens its object anew. Ranges that leave no large gap are all asked for by the
 * request that does so. */
static inline tl_access tl_first_access(const tl_range *ranges, int count)
{
    int64_t first = INT64_MAX, end = 0, total = 0;
    for (const tl_range *r = ranges; r < ranges + count; r++) {
        first = tl_min(first, r->offset);
        end = tl_max(end, r->offset + r->size);
        total += r->size;
    }
    return end - first <= total + tl_mergeable_gap(TL_COSTS_REQUEST, total)
               ? (tl_access){.offset = first, .size = end - first}
               : (tl_access){.offset = ranges->offset, .size = ranges->size};
}

#endif
