/* The `virtual_chunked` driver: a user's functions compute or store each chunk. */
#include <stdlib.h>

#include "array/engine/write_log.h"
#include "runtime/latch.h"
#include "runtime/scheduler.h"
#include "view/view.h"

/* More are made at once only while none returns, as when they read this array themselves. */
enum { MOST_CALLS = 32 };

typedef struct virtual_driver {
    tl_driver base;
    tl_chunk_functions functions;
    tl_schema schema;
    tl_semaphore semaphore;
} virtual_driver;

/* What a transaction has written, by chunk. */
typedef struct pending {
    tl_participant base;
    virtual_driver *driver;
    tl_latch latch;
    tl_table logs;
} pending;

typedef struct transfer {
    const virtual_driver *driver;
    char *buffer;
    bool writing;
    pending *pending;
    const tl_write_log *log; /* Written in place of a selection. */
} transfer;

static tl_code invoke(const virtual_driver *self, tl_future *(*function)(void *, tl_chunk_call *),
                      tl_chunk_call *call, tl_error *err)
{
    TL_TRY(tl_work_check(err));
    if (tl_scheduler_buries_a_wait())
        return tl_fail(err, TL_RESOURCE_EXHAUSTED,
                       "The system has no room for the stack of another call of a function");
    tl_keep_thread_begin();
    tl_future *future = function(self->functions.user, call);
    tl_keep_thread_end();
    return future ? tl_future_join(future, err) : TL_OK;
}

/* `part` counts from the start of the call's buffer. */
static tl_code exchange(const transfer *t, const tl_selection *part, tl_chunk_call *call,
                        tl_error *err)
{
    const virtual_driver *self = t->driver;
    const tl_block block = {
        .data = call->buffer.data, .offset = 0, .strides = call->buffer.strides};
    const tl_element_op op = tl_op_copy(self->base.dtype);
    const bool reads = !t->writing || !(part ? tl_selection_covers(part, call->buffer.shape)
                                             : tl_write_log_covers(t->log, call->buffer.shape));
    if (reads && !self->functions.read)
        return tl_invalid(err, "Write-only virtual chunked view requires chunk-aligned writes");
    do {
        call->generation.length = 0;
        call->conflict = false;
        if (reads) TL_TRY(invoke(self, self->functions.read, call, err));
        if (!t->writing) {
            tl_selection_load(part, t->buffer, block, &op);
            return TL_OK;
        }
        if (part)
            tl_selection_store(part, t->buffer, block, &op);
        else
            TL_TRY(tl_write_log_apply(t->log, &call->buffer, err));
        TL_TRY(invoke(self, self->functions.write, call, err));
    } while (call->conflict);
    return TL_OK;
}

/* In a transaction, after a read or in place of a write. */
static tl_code use_pending(const transfer *t, const int64_t *cell, const tl_selection *part,
                           tl_error *err)
{
    const tl_dtype *dtype = t->driver->base.dtype;
    tl_txn_op *op = tl_txn_op_current();
    tl_logged_write *logged;
    TL_TRY(tl_latch_take(&t->pending->latch, err));
    const tl_write_log *log = tl_write_logs_find(&t->pending->logs, part->rank, cell);
    tl_code rc = TL_OK;
    if (t->writing) {
        op->has_written = true;
        rc = tl_logged_write_create(dtype, part, t->buffer, tl_transaction_spool(op->transaction),
                                    &logged, err);
        if (!rc) rc = tl_write_logs_add(&t->pending->logs, cell, logged, err);
    } else if (log) {
        rc = tl_write_log_overlay(log, dtype, part, t->buffer, err);
    }
    tl_latch_give(&t->pending->latch);
    return rc;
}

static tl_code visit_chunk(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const transfer *t = arg;
    const virtual_driver *self = t->driver;
    const int rank = self->base.rank;
    tl_dim dims[TL_MAX_RANK];
    int64_t shape[TL_MAX_RANK];
    tl_selection local;
    if (part) tl_selection_copy(&local, part);
    for (int d = 0; d < rank; d++) {
        const tl_grid_dim *grid = &self->base.read_grid.dims[d];
        const int64_t start = tl_grid_cell_start(grid, cell[d]);
        dims[d] =
            tl_dim_overlap(self->schema.domain[d], tl_dim_explicit(start, start + grid->extent));
        dims[d].implicit_lower = dims[d].implicit_upper = false;
        shape[d] = tl_dim_size(dims[d]);
        if (part) local.start[d] -= dims[d].lower;
    }
    if (t->pending && t->writing) return use_pending(t, cell, &local, err);
    tl_temporary chunk;
    tl_transform *domain = NULL;
    TL_TRY(tl_temporary_create(&chunk, self->base.dtype, rank, shape, err));
    int64_t stride = self->base.dtype->size;
    for (int i = rank; i-- > 0; stride *= shape[self->schema.layout.order.integers[i]])
        chunk.buffer.strides[self->schema.layout.order.integers[i]] = stride;
    memset(chunk.buffer.data, 0, (size_t)stride);
    tl_code rc = tl_transform_build(rank, dims, rank, NULL, &domain, err);
    if (!rc)
        rc = exchange(t, part ? &local : NULL,
                      &(tl_chunk_call){.domain = domain, .buffer = chunk.buffer}, err);
    tl_transform_release(domain);
    tl_temporary_release(&chunk);
    return rc || !t->pending ? rc : use_pending(t, cell, &local, err);
}

static tl_code store_pending(tl_participant *participant, tl_error *err)
{
    const pending *self = (pending *)participant;
    for (const tl_entry *entry = self->logs.oldest; entry; entry = entry->newer) {
        int64_t cell[TL_MAX_RANK];
        memcpy(cell, entry->key, entry->length);
        TL_TRY(visit_chunk(&(transfer){.driver = self->driver,
                                       .buffer = NULL,
                                       .writing = true,
                                       .pending = NULL,
                                       .log = entry->value},
                           cell, NULL, err));
    }
    return TL_OK;
}

static void destroy_pending(tl_participant *participant)
{
    pending *self = (pending *)participant;
    tl_write_logs_clear(&self->logs);
    tl_driver_release(&self->driver->base);
    free(self);
}

static tl_code move(tl_driver *driver, const tl_selection *selection, char *buffer, bool writing,
                    tl_error *err)
{
    static const tl_participant_ops participant_ops = {.store = store_pending,
                                                       .destroy = destroy_pending};
    tl_transaction *transaction = tl_txn_op_current() ? tl_txn_op_current()->transaction : NULL;
    if (writing && transaction && (tl_transaction_flags(transaction) & TL_ATOMIC))
        return tl_invalid(err,
                          "A virtual_chunked array cannot be written in an atomic transaction");
    if (writing && transaction) {
        pending *added = calloc(1, sizeof *added);
        if (!added) return tl_no_memory(err);
        added->base.ops = &participant_ops;
        added->driver = (virtual_driver *)driver;
        tl_ref(&driver->refs);
        TL_TRY(tl_transaction_register(transaction, driver, &added->base, err));
    }
    transfer t = {
        .driver = (virtual_driver *)driver,
        .buffer = buffer,
        .writing = writing,
        .pending = transaction ? (pending *)tl_transaction_participant(transaction, driver) : NULL};
    return tl_for_each_part(selection, &driver->read_grid, driver->working_set, visit_chunk, &t,
                            err);
}

static tl_code read_virtual(tl_driver *driver, const tl_selection *selection, char *buffer,
                            tl_error *err)
{
    return move(driver, selection, buffer, false, err);
}

static tl_code write_virtual(tl_driver *driver, const tl_selection *selection,
                             const tl_source *source, tl_error *err)
{
    return move(driver, selection, (char *)source->data, true, err);
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    memcpy(dims, ((virtual_driver *)driver)->schema.domain, (size_t)driver->rank * sizeof *dims);
    return TL_OK;
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    *out = ((virtual_driver *)driver)->schema;
    return TL_OK;
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "JSON representation not supported: the array is made of functions");
}

static const tl_driver_ops ops = {.bounds = get_bounds,
                                  .read = read_virtual,
                                  .write = write_virtual,
                                  .schema = get_schema,
                                  .spec = get_spec};

const tl_chunk_functions *tl_array_functions(const tl_array *array)
{
    return array->driver->ops == &ops ? &((virtual_driver *)array->driver)->functions : NULL;
}

static tl_code choose_layout(virtual_driver *self, tl_error *err)
{
    tl_schema *schema = &self->schema;
    tl_layout *layout = &schema->layout;
    const int rank = schema->rank;
    int64_t extents[TL_MAX_RANK] = {0}, chunk[TL_MAX_RANK], origin[TL_MAX_RANK];
    int order[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        const tl_dim dim = schema->domain[d];
        extents[d] = tl_min(tl_dim_size(dim), TL_INF - 1);
        order[d] = layout->order.set ? (int)layout->order.integers[d] : d;
    }
    TL_TRY(tl_layout_choose(layout, rank, extents, chunk, err));
    tl_grid_regular(&self->base.read_grid, rank, chunk);
    for (int d = 0; d < rank; d++) {
        const int64_t lower = schema->domain[d].lower;
        origin[d] = layout->origin.set & tl_bit(d) ? layout->origin.integers[d]
                    : lower == TL_NO_LOWER         ? 0
                                           : lower - tl_floor_div(lower, chunk[d]) * chunk[d];
        self->base.read_grid.dims[d].origin = origin[d] % chunk[d];
    }
    self->base.write_grid = self->base.read_grid;
    self->base.working_set = tl_min(tl_product(rank, chunk, schema->dtype->size), TL_MAX_SCRATCH);
    *layout = (tl_layout){.rank = rank,
                          .origin = tl_constraints_hard(rank, origin),
                          .order = tl_constraints_order(rank, order)};
    layout->chunks[TL_READ_CHUNK].shape = layout->chunks[TL_WRITE_CHUNK].shape =
        tl_constraints_hard(rank, chunk);
    return TL_OK;
}

static tl_code set_up(virtual_driver *self, tl_error *err)
{
    tl_driver *driver = &self->base;
    tl_schema *schema = &self->schema;
    if (self->functions.release)
        TL_TRY(tl_arena_adopt(&driver->arena, self->functions.user, self->functions.release, err));
    if (!self->functions.read && !self->functions.write)
        return tl_invalid(err, "Neither reading nor writing is supported");
    if (!schema->dtype) return tl_invalid(err, "dtype must be specified");
    if (schema->rank < 0) return tl_invalid(err, "rank must be specified");
    if (schema->codec || schema->fill)
        return tl_invalid(err, "A codec and a fill value are not supported by virtual_chunked");
    for (int d = 0; d < schema->rank; d++) {
        const tl_dim dim = schema->has_domain ? schema->domain[d] : tl_dim_unknown();
        schema->domain[d] = (tl_dim){.lower = dim.lower,
                                     .upper = dim.upper,
                                     .implicit_lower = false,
                                     .implicit_upper = false,
                                     .label = tl_arena_copy(&driver->arena, dim.label)};
    }
    schema->has_domain = true;
    driver->dtype = schema->dtype;
    driver->rank = schema->rank;
    tl_view_keep_units(driver, schema->units, schema->units);
    TL_TRY(choose_layout(self, err));
    self->semaphore.limit =
        tl_min(tl_pool_budget(), MOST_CALLS * (driver->working_set + TL_MIB / 2));
    driver->limits.memory = &self->semaphore;
    driver->calls_out = driver->is_transient = true;
    return TL_OK;
}

tl_code tl_virtual_create(const tl_chunk_functions *functions, const tl_schema *schema,
                          tl_array **out, tl_error *err)
{

    *out = NULL;
    virtual_driver *self = tl_driver_create(&ops, "virtual_chunked", sizeof *self);
    if (!self) {
        if (functions->release) functions->release(functions->user);
        return tl_no_memory(err);
    }
    self->functions = *functions;
    self->schema = *schema;
    const unsigned mode = (functions->read ? TL_READ : 0u) | (functions->write ? TL_WRITE : 0u);
    return tl_view_finish(&self->base, set_up(self, err), self->schema.domain, mode, out, err);
}
