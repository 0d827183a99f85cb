/* Checking and allocating tl_buffer. */
#ifndef TL_MEMORY_BUFFER_H
#define TL_MEMORY_BUFFER_H

#include "dtype/dtype.h"
#include "memory/scratch.h"
#include "platform/checked.h"
#include "tensorlith/buffer.h"

/* Checks a description that a caller made. */
tl_code tl_buffer_check(const tl_buffer *buffer, tl_error *err);

/* A buffer in C order in scratch memory. Numbers are unset, and strings empty. */
typedef struct tl_temporary {
    tl_buffer buffer;
    tl_scratch space;
} tl_temporary;

tl_code tl_temporary_create(tl_temporary *out, const tl_dtype *dtype, int rank,
                            const int64_t *shape, tl_error *err);
void tl_temporary_release(tl_temporary *temporary);

/* Of its elements, if they are dense. Saturated. */
static inline int64_t tl_buffer_bytes(const tl_buffer *buffer)
{
    return tl_product(buffer->rank, buffer->shape, buffer->dtype->size);
}

#endif
