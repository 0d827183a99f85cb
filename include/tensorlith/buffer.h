/* A description of elements in memory. */
#ifndef TENSORLITH_BUFFER_H
#define TENSORLITH_BUFFER_H

#include "tensorlith/dtype.h"
#include "tensorlith/error.h"

/* The element at (i, j, ...) lies at `data + i * strides[0] + j * strides[1] + ...`. Strides count
 * bytes, and may be negative or zero. Only strings need alignment. */
typedef struct tl_buffer {
    void *data;
    const tl_dtype *dtype;
    int rank;
    int64_t shape[TL_MAX_RANK];
    int64_t strides[TL_MAX_RANK];
} tl_buffer;

typedef enum tl_order {
    TL_ORDER_C, /* The last index varies fastest. */
    TL_ORDER_F  /* The first index varies fastest. */
} tl_order;

/* Describes `data` as elements without gaps. Calls that take the result check it. */
TL_API tl_buffer tl_buffer_dense(void *data, const tl_dtype *dtype, int rank, const int64_t *shape,
                                 tl_order order);

/* Allocates a dense buffer, on huge pages if it is large. Numbers are unset, and strings empty. */
TL_API tl_code tl_buffer_create(const tl_dtype *dtype, int rank, const int64_t *shape,
                                tl_order order, tl_buffer **out, tl_error *err);

/* Frees a buffer from tl_buffer_create, and its strings. It takes `void *` so as to serve as a
 * release callback. */
TL_API void tl_buffer_destroy(void *buffer);

#endif
