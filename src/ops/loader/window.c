/* Reads the blocks of one window, and moves their samples to their slots in the batches. */
#include <inttypes.h>
#include <stdlib.h>

#include "memory/buffer.h"
#include "ops/loader/loader.h"

typedef struct input {
    tl_txn_op *op;
    tl_transform *transform;
} input;

typedef struct window {
    tl_arena arena;
    tl_loader_pass *pass;
    tl_loader_cursor start;
    int64_t end, first_batch, batch_count;
    tl_loader_batch **batches;
    char **memory; /* For each column, that of each batch. */
    tl_builder pieces;
    input inputs[];
} window;

/* The wanted samples of a piece, as tl_loader_place lists them. */
typedef struct placed {
    int64_t count, *table;
    tl_box corners; /* Holds all of theirs. */
} placed;

tl_loader_pass *tl_loader_pass_create(tl_loader_plan *plan, int64_t wanted)
{
    tl_loader_pass *pass = calloc(1, sizeof *pass + plan->count * sizeof(tl_buffer *));
    if (!pass) return NULL;
    pass->refs = 1;
    pass->plan = plan;
    pass->wanted = wanted;
    tl_ref(&plan->refs);
    return pass;
}

void tl_loader_pass_release(tl_loader_pass *pass)
{
    if (!pass || !tl_unref(&pass->refs)) return;
    for (size_t i = 0; i < pass->plan->count; i++) tl_buffer_destroy(pass->resident[i]);
    tl_loader_plan_release(pass->plan);
    free(pass);
}

static char *address_of(const window *w, size_t column, int64_t slot, int64_t sample_bytes)
{
    const int64_t size = w->pass->plan->batch_size;
    return w->memory[(int64_t)column * w->batch_count + slot / size - w->first_batch] +
           slot % size * sample_bytes;
}

static tl_code read_box(const window *w, size_t index, const tl_box *box, const tl_buffer *to,
                        tl_error *err)
{
    tl_scope scope;
    tl_txn_op_enter(&scope, w->inputs[index].op);
    const tl_code rc =
        tl_driver_read_box(w->pass->plan->sources[index].array->driver, w->inputs[index].transform,
                           box, to->data, to->strides, err);
    tl_scope_leave(&scope);
    return rc;
}

/* `from` starts at the corner `origin`. */
static void scatter(const window *w, size_t index, const placed *samples, const tl_buffer *from,
                    const int64_t *origin)
{
    const tl_loader_source *s = &w->pass->plan->sources[index];
    const tl_buffer to =
        tl_buffer_dense(NULL, from->dtype, from->rank, s->sample.shape, TL_ORDER_C);
    const tl_element_op op = tl_op_copy(from->dtype);
    const bool streams = tl_is_streamed(from->dtype, (w->end - w->start.slot) * s->sample_bytes);
    const int rank = samples->corners.rank;
    tl_walk walk = {0};
    for (int d = 0; d < to.rank; d++)
        tl_walk_add(&walk,
                    (tl_line){.count = to.shape[d], .to = to.strides[d], .from = from->strides[d]});
    tl_walk_simplify(&walk);
    for (int64_t i = 0; i < samples->count; i++) {
        const int64_t *entry = samples->table + i * (1 + rank);
        const char *sample = from->data;
        for (int d = 0; d < rank; d++) sample += (entry[1 + d] - origin[d]) * from->strides[d];
        (streams ? tl_walk_stream : tl_walk_run)(
            &walk, address_of(w, index, entry[0], s->sample_bytes), sample, &op);
    }
}

static tl_code read_samples(const window *w, size_t index, const placed *samples, tl_error *err)
{
    const tl_loader_source *s = &w->pass->plan->sources[index];
    const tl_dtype *dtype = s->array->driver->dtype;
    if (!s->sample_bytes) return TL_OK;
    if (s->is_resident) {
        scatter(w, index, samples, w->pass->resident[index], w->pass->plan->corners.origin);
        return TL_OK;
    }
    tl_box box = s->sample;
    for (int d = 0; d < samples->corners.rank; d++) {
        box.origin[d] += samples->corners.origin[d];
        box.shape[d] += samples->corners.shape[d] - 1;
    }
    if (samples->count == 1) {
        const tl_buffer slot =
            tl_buffer_dense(address_of(w, index, samples->table[0], s->sample_bytes), dtype,
                            box.rank, box.shape, TL_ORDER_C);
        return read_box(w, index, &box, &slot, err);
    }
    tl_temporary block;
    TL_TRY(tl_temporary_create(&block, dtype, box.rank, box.shape, err));
    const tl_code rc = read_box(w, index, &box, &block.buffer, err);
    if (!rc) scatter(w, index, samples, &block.buffer, samples->corners.origin);
    tl_temporary_release(&block);
    return rc;
}

static void bound_corners(placed *samples, int rank)
{
    samples->corners.rank = rank;
    for (int d = 0; d < rank; d++) {
        int64_t low = INT64_MAX, high = 0;
        for (int64_t i = 0; i < samples->count; i++) {
            low = tl_min(low, samples->table[i * (1 + rank) + 1 + d]);
            high = tl_max(high, samples->table[i * (1 + rank) + 1 + d]);
        }
        samples->corners.origin[d] = low;
        samples->corners.shape[d] = high - low + 1;
    }
}

static tl_code read_piece(void *arg, int64_t index, tl_error *err)
{
    const window *w = arg;
    const tl_loader_plan *p = w->pass->plan;
    const tl_loader_piece *piece = (const tl_loader_piece *)(void *)w->pieces.data + index;
    const int rank = p->corners.rank;
    const int64_t corner_bytes = rank * (int64_t)sizeof(int64_t);
    tl_scratch space = {0};
    TL_TRY(tl_scratch_reserve(&space, piece->count * (8 + corner_bytes), 0, err));
    placed samples = {.table = (void *)space.data};
    samples.count = tl_loader_place(p, &w->start, w->end, piece, w->pass->wanted, samples.table);
    if (samples.count) bound_corners(&samples, rank);
    tl_code rc = TL_OK;
    for (size_t i = 0; samples.count && i < p->count && !rc; i++) {
        rc = read_samples(w, i, &samples, err);
        if (rc) rc = tl_wrap(err, rc, "Array %zu", i);
    }
    for (int64_t i = 0; p->has_indices && i < samples.count; i++) {
        const int64_t *entry = samples.table + i * (1 + rank);
        memcpy(address_of(w, p->count, entry[0], corner_bytes), entry + 1, (size_t)corner_bytes);
    }
    tl_scratch_release(&space);
    return rc;
}

/* An array may have grown since the loader was made, which does not change its samples. */
static tl_code prepare_input(window *w, size_t index, tl_error *err)
{
    const tl_loader_source *s = &w->pass->plan->sources[index];
    tl_buffer **resident = &w->pass->resident[index];
    tl_box then, now;
    tl_scope scope;
    tl_txn_op_enter(&scope, w->inputs[index].op);
    const tl_code rc =
        tl_array_resolve_for_io(s->array, &w->arena, &w->inputs[index].transform, err);
    tl_scope_leave(&scope);
    if (rc) return rc;
    tl_box_of_domain(s->array->transform, &then);
    tl_box_of_domain(w->inputs[index].transform, &now);
    for (int d = 0; d < then.rank; d++)
        if (now.origin[d] > then.origin[d] ||
            now.origin[d] + now.shape[d] < then.origin[d] + then.shape[d])
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "Dimension %d has shrunk from %" PRId64 " to %" PRId64, d, then.shape[d],
                           now.shape[d]);
    if (!s->is_resident || !s->sample_bytes || *resident) return TL_OK;
    TL_TRY(tl_buffer_create(s->array->driver->dtype, then.rank, then.shape, TL_ORDER_C, resident,
                            err));
    return read_box(w, index, &then, *resident, err);
}

static tl_code run_fill(void *arg, tl_future *future, tl_error *err)
{
    window *w = arg;
    const tl_loader_plan *p = w->pass->plan;
    for (size_t i = 0; i < p->count; i++) {
        const tl_code rc = tl_arena_check(&w->arena, prepare_input(w, i, err), err);
        if (rc) return tl_wrap(err, rc, "Array %zu", i);
    }
    tl_loader_cursor cursor = w->start;
    for (tl_loader_piece piece; tl_loader_next_piece(p, &cursor, w->start.slot, &piece);)
        tl_builder_add(&w->pieces, &piece, sizeof piece);
    if (w->pieces.failed) return tl_no_memory(err);
    return tl_parallel_for((int64_t)(w->pieces.length / sizeof(tl_loader_piece)), p->cost,
                           read_piece, w, err);
}

static void free_window(void *arg)
{
    window *w = arg;
    for (int64_t i = 0; i < w->batch_count; i++) tl_loader_batch_release(w->batches[i]);
    tl_arena_free(&w->arena);
    tl_loader_pass_release(w->pass);
    free(w->pieces.data);
    free(w);
}

static bool hold_batches(window *w, tl_loader_batch *batch)
{
    const int64_t size = w->pass->plan->batch_size;
    w->first_batch = tl_max(w->start.slot, w->pass->wanted) / size;
    const size_t count = (size_t)(tl_ceil_div(w->end, size) - w->first_batch);
    w->batches = tl_arena_array(&w->arena, count, sizeof(tl_loader_batch *));
    w->memory = tl_arena_array(&w->arena, count * batch->width, sizeof *w->memory);
    if (!w->batches || !w->memory) return false;
    for (size_t i = 0; i < count; i++, batch = batch->next) {
        tl_ref(&batch->refs);
        w->batches[w->batch_count++] = batch;
        for (size_t column = 0; column < batch->width; column++)
            w->memory[column * count + i] = batch->buffers[column]->data;
    }
    return true;
}

tl_future *tl_loader_fill(tl_loader_pass *pass, const tl_loader_cursor *start, int64_t end,
                          tl_loader_batch *batches)
{
    const tl_loader_plan *p = pass->plan;
    window *w = calloc(1, sizeof *w + p->count * sizeof *w->inputs);
    if (!w) return tl_future_no_memory();
    tl_ref(&pass->refs);
    w->pass = pass;
    w->start = *start;
    w->end = end;
    if (!hold_batches(w, batches)) {
        free_window(w);
        return tl_future_no_memory();
    }
    tl_future *future = tl_future_create(run_fill, free_window, w);
    tl_task *task = tl_future_task(future);
    if (task) {
        task->work.limits = p->limits;
        task->cost = p->cost;
        for (size_t i = 0; i < p->count; i++)
            w->inputs[i].op = tl_transaction_admit(p->sources[i].array->transaction, future);
    }
    return tl_future_start(future);
}
