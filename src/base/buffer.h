/* Checking and allocating tl_buffer. */
#ifndef TL_BASE_BUFFER_H
#define TL_BASE_BUFFER_H

#include "base/dtype.h"
#include "tensorlith/buffer.h"

/* Checks a description that a caller made. */
tl_code tl_buffer_check(const tl_buffer *buffer, tl_error *err);

/* Allocates a dense buffer, with its elements unset. */
tl_code tl_buffer_create(const tl_dtype *dtype, int rank, const int64_t *shape, tl_order order,
                         tl_buffer **out, tl_error *err);
void tl_buffer_destroy(void *buffer);

#endif
