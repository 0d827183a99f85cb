/* Makes a smaller level of elements of which some may be missing. */
#ifndef TL_ARRAY_IMAGE_REDUCE_H
#define TL_ARRAY_IMAGE_REDUCE_H

#include "array/cf/packing.h"
#include "kernel/reduce.h"

/* As tl_reduce, for factors of 1 or 2 and at most TL_MAX_AXES dimensions, but a window is reduced
 * without its elements that are NaN, or missing by `packing`. One that has no others is missing.
 * With a NULL `packing` this is tl_reduce. */
tl_code tl_reduce_present(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                          const int64_t *factors, const int64_t *skipped,
                          const tl_cf_packing *packing, tl_error *err);

#endif
