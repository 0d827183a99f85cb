/* The memory of a loader's batches. A window takes more at once than the allocator caches, so the
 * loader keeps what comes back. Each buffer returns by itself, so kept labels hold no images. */
#include <stdlib.h>

#include "ops/loader/loader.h"
#include "platform/lock.h"

typedef struct pooled {
    tl_buffer buffer; /* The last batch of an epoch shows only part of `memory`. */
    tl_buffer *memory;
    tl_batch_pool *pool;
    size_t column;
    struct pooled *next;
} pooled;

struct tl_batch_pool {
    tl_refs refs;
    size_t width;
    int64_t most; /* The buffers that a column keeps. Under the lock. */
    struct column {
        tl_buffer form;
        /* Under the lock. */
        pooled *kept;
        int64_t count;
    } columns[];
};

tl_code tl_batch_pool_create(const tl_loader_plan *plan, tl_batch_pool **out, tl_error *err)
{
    const size_t width = plan->count + plan->has_indices;
    tl_batch_pool *pool = *out = calloc(1, sizeof *pool + width * sizeof *pool->columns);
    if (!pool) return tl_no_memory(err);
    pool->refs = 1;
    pool->width = width;
    pool->most = 2 * (plan->capacity / plan->batch_size + 1);
    const int dropped = !plan->has_crops; /* A row lacks the first dimension. */
    for (size_t i = 0; i < width; i++) {
        const bool is_array = i < plan->count;
        const tl_box sample =
            is_array ? plan->sources[i].sample : (tl_box){.rank = 1, .shape = {plan->corners.rank}};
        tl_buffer *form = &pool->columns[i].form;
        form->dtype = is_array ? plan->sources[i].array->driver->dtype : tl_dtype_find("int64");
        form->shape[form->rank++] = plan->batch_size;
        for (int d = dropped; d < sample.rank; d++) form->shape[form->rank++] = sample.shape[d];
    }
    return TL_OK;
}

static void discard(pooled *self)
{
    tl_batch_pool *pool = self->pool;
    tl_buffer_destroy(self->memory);
    free(self);
    if (tl_unref(&pool->refs)) free(pool);
}

static pooled *take_kept(tl_batch_pool *pool, size_t index)
{
    struct column *column = &pool->columns[index];
    tl_lock(pool);
    pooled *self = column->kept;
    if (self) column->kept = self->next;
    if (self) column->count--;
    tl_unlock(pool);
    return self;
}

void tl_batch_pool_close(tl_batch_pool *pool)
{
    if (!pool) return;
    tl_lock(pool);
    pool->most = 0;
    tl_unlock(pool);
    for (size_t i = 0; i < pool->width; i++)
        for (pooled *self; (self = take_kept(pool, i));) discard(self);
    if (tl_unref(&pool->refs)) free(pool);
}

void tl_loader_recycle(void *buffer)
{
    pooled *self = buffer;
    if (!self) return;
    tl_batch_pool *pool = self->pool;
    struct column *column = &pool->columns[self->column];
    tl_lock(pool);
    const bool is_kept = column->count < pool->most;
    if (is_kept) {
        self->next = column->kept;
        column->kept = self;
        column->count++;
    }
    tl_unlock(pool);
    if (!is_kept) discard(self);
}

static tl_code take_buffer(tl_batch_pool *pool, size_t index, int64_t size, tl_buffer **out,
                           tl_error *err)
{
    pooled *self = take_kept(pool, index);
    if (!self) {
        const tl_buffer *form = &pool->columns[index].form;
        self = malloc(sizeof *self);
        if (!self) return tl_no_memory(err);
        *self = (pooled){.pool = pool, .column = index};
        const tl_code rc =
            tl_buffer_create(form->dtype, form->rank, form->shape, TL_ORDER_C, &self->memory, err);
        if (rc) {
            free(self);
            return rc;
        }
        tl_ref(&pool->refs);
    }
    self->buffer = *self->memory;
    self->buffer.shape[0] = size;
    *out = &self->buffer;
    return TL_OK;
}

tl_code tl_loader_batch_create(tl_batch_pool *pool, int64_t size, tl_loader_batch **out,
                               tl_error *err)
{
    tl_loader_batch *batch = calloc(1, sizeof *batch + pool->width * sizeof(tl_buffer *));
    *out = NULL;
    if (!batch) return tl_no_memory(err);
    batch->refs = 1;
    batch->width = pool->width;
    tl_code rc = TL_OK;
    for (size_t i = 0; i < pool->width && !rc; i++)
        rc = take_buffer(pool, i, size, &batch->buffers[i], err);
    if (rc)
        tl_loader_batch_release(batch);
    else
        *out = batch;
    return rc;
}

void tl_loader_batch_release(tl_loader_batch *batch)
{
    if (!batch || !tl_unref(&batch->refs)) return;
    for (size_t i = 0; i < batch->width; i++) tl_loader_recycle(batch->buffers[i]);
    free(batch);
}
