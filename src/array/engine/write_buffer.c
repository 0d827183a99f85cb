/* Collects, overlays and stores the write buffers of an array's objects. */
#include "array/engine/write_buffer.h"

#include <stdlib.h>

typedef struct write_buffer {
    tl_mutation base;
    tl_chunked *driver;
    tl_description *description;
    tl_table logs; /* By the chunk's cell within the object's. */
    int64_t cell[];
} write_buffer;

/* ---- Storing ---- */

typedef struct storing {
    tl_source source;
    const write_buffer *buffered;
    const tl_write_log **logs;
    tl_selection selection;
    tl_object *old;
    tl_sink sink;
} storing;

static tl_code write_leaf(const tl_edit *edit, const tl_codec *codec,
                          const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                          tl_error *err)
{
    const storing *s = (const storing *)edit->source;
    return tl_write_log_encode(s->logs[tl_leaf_number(edit->selection)], codec, options, old, sink,
                               err);
}

static tl_code store_at(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    storing *s = arg;
    tl_chunked *driver = s->buffered->driver;
    tl_chunk_options options = tl_chunked_options(driver, s->buffered->description, location);
    /* Where a deletion could undo another writer's update, the chunk stays, full of fill. */
    options.keep_fill |= s->old && tl_kv_erase_may_race(driver->base.kvstore, location->key);
    const tl_stored old = {
        .object = s->old, .offset = 0, .size = s->old ? s->old->size : 0, .data = NULL};
    TL_TRY(tl_codec_write(location->codec, &options, s->old ? &old : NULL,
                          &(tl_edit){.selection = &s->selection, .source = &s->source}, &s->sink,
                          err));
    return tl_sink_flush(&s->sink, err);
}

static tl_code select_logs(storing *s, tl_arena *arena, tl_error *err)
{
    const tl_table *logs = &s->buffered->logs;
    tl_grid grid;
    tl_leaf_grid(s->buffered->description, &grid);
    const size_t rank = (size_t)grid.rank;
    int64_t *rows = tl_arena_array(arena, logs->count, (rank + 1) * sizeof *rows), count = 0;
    s->logs = tl_arena_array(arena, logs->count, sizeof(tl_write_log *));
    if (!rows || !s->logs) return tl_no_memory(err);
    int64_t *row = rows;
    for (const tl_entry *entry = logs->oldest; entry; entry = entry->newer, row += rank + 1) {
        memcpy(row, entry->key, entry->length);
        s->logs[count] = entry->value;
        row[rank] = count++;
    }
    tl_select_leaves(&grid, rows, count, &s->selection);
    return TL_OK;
}

static tl_code apply(tl_mutation *base, tl_object *old, tl_writer *out, bool *erase, tl_error *err)
{
    const write_buffer *self = (write_buffer *)base;
    storing s = {.source = {.write_leaf = write_leaf}, .buffered = self, .old = old, .sink = {out}};
    tl_arena arena = {0};
    tl_code rc = select_logs(&s, &arena, err);
    if (!rc)
        rc = tl_visit_locations(
            self->driver->base.kvstore, self->description, self->cell, &s.selection,
            &(tl_location_visitor){.body = store_at, .arg = &s, .doing = "writing"}, err);
    *erase = !tl_sink_size(&s.sink);
    tl_scratch_release(&s.sink.buffer);
    tl_arena_free(&arena);
    return rc;
}

static void destroy(tl_mutation *base)
{
    write_buffer *self = (write_buffer *)base;
    tl_write_logs_clear(&self->logs);
    tl_description_release(self->description);
    tl_driver_release(&self->driver->base);
    free(self);
}

static const tl_mutation_ops ops = {.apply = apply, .destroy = destroy};

/* Two handles of one array share their write buffers, unless they see it in different ways. */
static bool suits(const tl_mutation *mutation, const tl_write_buffer_access *a)
{
    const write_buffer *d = (const write_buffer *)mutation;
    if (!mutation || mutation->ops != &ops) return false;
    return d->driver == a->driver || (tl_json_equal(d->driver->spec, a->driver->spec) &&
                                      tl_is_same_array(d->description, a->description));
}

/* ---- Writing ---- */

typedef struct recording {
    const tl_write_buffer_access *access;
    const tl_source *source;
    bool afresh;
    tl_grid grid;
    tl_split split;
} recording;

typedef struct addition {
    const recording *recording;
    int64_t chunk[TL_MAX_RANK];
    tl_logged_write *logged;
} addition;

static tl_code add(void *arg, tl_mutation *latest, tl_mutation **added, tl_error *err)
{
    addition *new = arg;
    const tl_write_buffer_access *a = new->recording->access;
    const size_t cell_size = (size_t)a->selection->rank * sizeof *a->cell;
    write_buffer *d = (write_buffer *)latest;
    if (!suits(latest, a)) {
        d = calloc(1, sizeof *d + cell_size);
        if (!d) return tl_no_memory(err);
        *added = &d->base;
        d->base.ops = &ops;
        d->driver = a->driver;
        tl_ref(&a->driver->base.refs);
        memcpy(d->cell, a->cell, cell_size);
    }
    tl_ref(&a->description->refs);
    tl_description_release(d->description);
    d->description = a->description;
    tl_logged_write *logged = new->logged;
    new->logged = NULL;
    return tl_write_logs_add(&d->logs, new->chunk, logged, err);
}

static tl_code add_at(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    addition *new = arg;
    const recording *r = new->recording;
    return tl_txn_op_update_mutation(r->access->op, r->access->driver->base.kvstore, location->key,
                                     r->afresh, add, arg, err);
}

static tl_code record_piece(void *arg, int64_t index, tl_error *err)
{
    const recording *r = arg;
    const tl_write_buffer_access *a = r->access;
    tl_transaction *transaction = a->op->transaction;
    const tl_dtype *dtype = a->driver->base.dtype;
    const bool borrows = tl_write_buffer_borrows(a->op, r->source);
    addition new = {.recording = r};
    int64_t origin[TL_MAX_RANK];
    tl_selection piece;
    tl_staged staged;
    tl_edit edit = {.selection = &piece, .source = r->source, .origin = origin};
    staged.memory = (tl_scratch){0};
    tl_split_piece(&r->split, index, new.chunk, &piece);
    for (int d = 0; d < piece.rank; d++)
        origin[d] = tl_grid_cell_start(&a->description->grid.dims[d], a->cell[d]) +
                    new.chunk[d] * r->grid.dims[d].extent;
    tl_code rc = r->source->fetch ? tl_edit_stage(&edit, dtype, &staged, err) : TL_OK;
    if (!rc && r->source->fetch) edit = staged.edit;
    if (!rc)
        rc = tl_logged_write_create(dtype, edit.selection, edit.source->data,
                                    borrows ? NULL : tl_transaction_spool(transaction), &new.logged,
                                    err);
    tl_scratch_release(&staged.memory);
    tl_split_part(&r->split, index, new.chunk, &piece);
    if (!rc)
        rc = tl_visit_locations(
            a->driver->base.kvstore, a->description, a->cell, &piece,
            &(tl_location_visitor){.body = add_at, .arg = &new, .doing = "writing"}, err);
    tl_logged_write_destroy(new.logged);
    return rc;
}

static tl_code record_next(void *arg, int64_t index, tl_error *err)
{
    return record_piece(arg, index + 1, err);
}

tl_code tl_write_buffer_add(const tl_write_buffer_access *access, const tl_source *source,
                            bool afresh, tl_error *err)
{
    const tl_codec *leaf = access->description->codec->leaf;
    const int64_t bytes =
        tl_mul_saturated(tl_selection_count(access->selection), leaf->dtype->size);
    recording r = {.access = access, .source = source, .afresh = afresh};
    tl_arena arena = {0};
    tl_leaf_grid(access->description, &r.grid);
    tl_code rc = tl_split_init(&r.split, access->selection, &r.grid, &arena, err);
    if (!rc) rc = record_piece(&r, 0, err);
    r.afresh = false;
    if (!rc)
        rc = tl_parallel_for(r.split.count - 1, bytes < TL_MIB ? TL_ALONE : leaf->bytes,
                             record_next, &r, err);
    tl_arena_free(&arena);
    return rc;
}

/* ---- Reading ---- */

typedef struct reading {
    const tl_write_buffer_access *access;
    char *buffer;
    tl_code (*read_stored)(void *arg, bool is_buffered, tl_error *err);
    void *arg;
} reading;

static bool accepts(void *arg, const tl_mutation *mutation)
{
    /* Whether a chunk is missing is known only once the write buffer is encoded. */
    const tl_write_buffer_access *a = ((reading *)arg)->access;
    return suits(mutation, a) && (a->driver->fill_missing || !a->description->codec->inner);
}

static tl_code read_over(void *arg, tl_mutation *mutation, tl_error *err)
{
    const reading *r = arg;
    const tl_write_buffer_access *a = r->access;
    TL_TRY(r->read_stored(r->arg, mutation, err));
    if (!mutation) return TL_OK;
    tl_grid grid;
    tl_split split;
    tl_arena arena = {0};
    tl_leaf_grid(a->description, &grid);
    tl_code rc = tl_split_init(&split, a->selection, &grid, &arena, err);
    for (int64_t i = 0; !rc && i < split.count; i++) {
        int64_t chunk[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&split, i, chunk, &piece);
        const tl_write_log *log =
            tl_write_logs_find(&((write_buffer *)mutation)->logs, grid.rank, chunk);
        if (log) rc = tl_write_log_overlay(log, a->driver->base.dtype, &piece, r->buffer, err);
    }
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_write_buffer_read(const tl_write_buffer_access *access, const char *key, char *buffer,
                             tl_code (*read_stored)(void *arg, bool is_buffered, tl_error *err),
                             void *arg, tl_error *err)
{
    reading r = {.access = access, .buffer = buffer, .read_stored = read_stored, .arg = arg};
    return tl_txn_op_overlay(access->op, access->driver->base.kvstore, key,
                             &(tl_overlay){.accepts = accepts, .read = read_over, .arg = &r}, err);
}
