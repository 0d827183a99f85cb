/* The tensors of a checkpoint as views of its files. */
#include <stddef.h>
#include <stdlib.h>

#include "array/engine/mapped.h"
#include "ops/checkpoint/checkpoint.h"

typedef struct mapped {
    tl_arena copies;
    tl_mapped_files files;
    tl_buffer buffers[];
} mapped;

static mapped *owner_of(void *buffers)
{
    return (mapped *)(void *)((char *)buffers - offsetof(mapped, buffers));
}

tl_buffer *tl_mapped_create(size_t count)
{
    mapped *self = calloc(1, sizeof *self + count * sizeof *self->buffers);
    return self ? self->buffers : NULL;
}

void tl_mapped_finish(tl_buffer *buffers)
{
    tl_mapped_files_close(&owner_of(buffers)->files);
}

void tl_mapped_release(void *buffers)
{
    mapped *self = owner_of(buffers);
    tl_unmap_files(&self->files);
    tl_arena_free(&self->copies);
    free(self);
}

/* Frameworks take every element to be aligned, and older files do not align theirs. */
tl_code tl_mapped_set(tl_buffer *buffers, size_t index, const tl_array *view, bool *is_unread,
                      tl_error *err)
{
    mapped *self = owner_of(buffers);
    tl_buffer *out = &buffers[index], *copy;
    TL_TRY(tl_array_map_among(view, &self->files, out, err));
    *is_unread = (uintptr_t)out->data % (uintptr_t)tl_common_divisor(out->dtype->size, 16);
    if (!*is_unread) return TL_OK;
    TL_TRY(tl_buffer_create(out->dtype, out->rank, out->shape, TL_ORDER_C, &copy, err));
    *out = *copy;
    return tl_arena_adopt(&self->copies, copy, tl_buffer_destroy, err);
}
