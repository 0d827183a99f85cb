/* A description of elements in memory. */
#ifndef TENSORLITH_BUFFER_H
#define TENSORLITH_BUFFER_H

#include "tensorlith/dtype.h"

/* The element at (i, j, ...) lies at `data + i * strides[0] + j * strides[1] + ...`. Strides count
 * bytes, and may be negative or zero. No alignment is needed. */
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

#endif
