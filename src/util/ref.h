/* Reference counts. */
#ifndef TL_UTIL_REF_H
#define TL_UTIL_REF_H

#include <stdatomic.h>
#include <stdbool.h>

typedef atomic_long tl_refs;

static inline void tl_ref(tl_refs *refs)
{
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* True if that was the last reference. */
static inline bool tl_unref(tl_refs *refs)
{
    return atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

#endif
