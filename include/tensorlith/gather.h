/* Reading many views at once, such as a batch of crops for training. */
#ifndef TENSORLITH_GATHER_H
#define TENSORLITH_GATHER_H

#include "tensorlith/array.h"

/* Reads `views[i]` into position `i` of the first dimension of `target`. The views may be of
 * different arrays, but have one data type and one shape. They are read in parallel, each in the
 * transaction that it is bound to, and share their requests to remote stores as a batch does.
 *
 * The memory of `target` is borrowed until the future is done, and may be partly written after a
 * failure. If `target` is NULL, the future's value is a new tl_buffer in C order. */
TL_API tl_future *tl_array_read_many_async(const tl_array *const *views, size_t count,
                                           const tl_buffer *target);

/* Waits for that. Here `target` is required. */
TL_API tl_code tl_array_read_many(const tl_array *const *views, size_t count,
                                  const tl_buffer *target, tl_error *err);

#endif
