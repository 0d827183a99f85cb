/* Describes, checks and allocates buffers. */
#include "memory/buffer.h"

#include <stdlib.h>

#include "memory/block.h"
#include "platform/checked.h"

typedef struct owned {
    tl_buffer buffer;
    size_t size;
} owned;

tl_buffer tl_buffer_dense(void *data, const tl_dtype *dtype, int rank, const int64_t *shape,
                          tl_order order)
{
    tl_buffer buffer = {.data = data, .dtype = dtype, .rank = rank};
    if (!dtype || rank > TL_MAX_RANK) return buffer;
    int64_t stride = dtype->size;
    for (int i = 0; i < rank; i++) {
        int d = order == TL_ORDER_C ? rank - 1 - i : i;
        buffer.shape[d] = shape[d];
        buffer.strides[d] = stride;
        stride = tl_mul_saturated(stride, tl_max(shape[d], 1));
    }
    return buffer;
}

tl_code tl_buffer_check(const tl_buffer *buffer, tl_error *err)
{
    if (!buffer || !buffer->dtype) return tl_invalid(err, "The buffer has no data type");
    if (buffer->rank < 0 || buffer->rank > TL_MAX_RANK)
        return tl_invalid(err, "Rank %d is outside valid range [0, %d]", buffer->rank, TL_MAX_RANK);
    for (int d = 0; d < buffer->rank; d++)
        if (buffer->shape[d] < 0 || buffer->shape[d] > INT64_MAX / 2)
            return tl_invalid(err, "The buffer's shape %s is not valid",
                              tl_show_shape(buffer->rank, buffer->shape).text);
    if (!buffer->data && tl_product(buffer->rank, buffer->shape, 1))
        return tl_invalid(err, "The buffer has no memory");
    return TL_OK;
}

tl_code tl_buffer_create(const tl_dtype *dtype, int rank, const int64_t *shape, tl_order order,
                         tl_buffer **out, tl_error *err)
{
    *out = NULL;
    const tl_buffer wanted = tl_buffer_dense(out, dtype, rank, shape, order);
    TL_TRY(tl_buffer_check(&wanted, err));
    int64_t bytes = tl_product(rank, shape, dtype->size);
    owned *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    self->size = (size_t)bytes;
    void *data = tl_block_take(self->size);
    if (!data) {
        free(self);
        return tl_fail(err, TL_RESOURCE_EXHAUSTED,
                       "Not enough memory for %s values of shape %s; read a smaller region",
                       dtype->name, tl_show_shape(rank, shape).text);
    }
    self->buffer = tl_buffer_dense(data, dtype, rank, shape, order);
    if (tl_dtype_is_text(dtype)) memset(data, 0, (size_t)bytes);
    *out = &self->buffer;
    return TL_OK;
}

static void release_strings(const tl_buffer *dense)
{
    if (!tl_dtype_is_text(dense->dtype)) return;
    for (int64_t i = tl_product(dense->rank, dense->shape, 1); i-- > 0;)
        tl_string_release(((tl_string **)dense->data)[i]);
}

tl_code tl_temporary_create(tl_temporary *out, const tl_dtype *dtype, int rank,
                            const int64_t *shape, tl_error *err)
{
    const int64_t bytes = tl_product(rank, shape, dtype->size);
    out->space = (tl_scratch){0};
    TL_TRY(tl_scratch_reserve(&out->space, bytes, 0, err));
    out->buffer = tl_buffer_dense(out->space.data, dtype, rank, shape, TL_ORDER_C);
    if (tl_dtype_is_text(dtype)) memset(out->space.data, 0, (size_t)bytes);
    return TL_OK;
}

void tl_temporary_release(tl_temporary *temporary)
{
    if (temporary->space.data) release_strings(&temporary->buffer);
    tl_scratch_release(&temporary->space);
}

void tl_buffer_destroy(void *buffer)
{
    owned *self = buffer;
    if (self) release_strings(&self->buffer);
    if (self) tl_block_give(self->buffer.data, self->size);
    free(self);
}
