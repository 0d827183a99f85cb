/* Streams a level's shards to the store, and shows readers those that are finished.
 *
 * The shape grows only over rows whose objects are all stored, so no reader takes the fill value
 * for a frame. In a store that keeps versions, a row and the shape that shows it are one commit.
 */
#include <stdlib.h>

#include "array/engine/strays.h"
#include "codec/shard/shard.h"
#include "ops/image_writer/parts.h"

typedef struct row {
    int64_t stored; /* Objects. */
    tl_txn_op op;   /* Without a transaction unless the row is one commit. */
} row;

/* A shard that is being written, or a chunk of a level that has none. */
typedef struct object {
    int64_t cell[TL_MAX_AXES];
    row *row;
    tl_location location;
    tl_chunk_options options;
    tl_flush flush;
    tl_sink sink;
    tl_shard_builder *builder; /* NULL if it is written in one piece. */
    _Atomic int64_t missing;   /* Elements. */
} object;

static void end_writing(object *o)
{
    if (o->builder) tl_shard_builder_finish(o->builder, TL_CANCELLED, NULL);
    if (o->sink.writer) o->sink.writer->ops->destroy(o->sink.writer);
    o->builder = NULL;
    o->sink.writer = NULL;
}

static void free_object(void *arg)
{
    object *o = arg;
    if (!o) return;
    end_writing(o);
    tl_scratch_release(&o->sink.buffer);
    tl_arena_free(&o->location.arena);
    free(o);
}

static void free_row(void *arg)
{
    row *r = arg;
    if (r) tl_transaction_release(r->op.transaction);
    free(r);
}

static tl_code open_row(const tl_image_writer *w, tl_writer_level *level, int64_t number, row **out,
                        tl_error *err)
{
    tl_entry *entry = tl_table_insert(&level->rows, &number, sizeof number);
    if (entry && !entry->value) entry->value = calloc(1, sizeof(row));
    if (!entry || !(*out = entry->value)) return tl_no_memory(err);
    const bool is_one_commit = w->grows && !w->stores_ahead;
    return is_one_commit && !(*out)->op.transaction
               ? tl_transaction_create(TL_ATOMIC, &(*out)->op.transaction, err)
               : TL_OK;
}

static void enter_row(tl_scope *scope, row *r)
{
    tl_txn_op_enter(scope, r->op.transaction ? &r->op : NULL);
}

static tl_code begin(const tl_writer_level *level, object *o, tl_error *err)
{
    tl_driver *driver = level->array->driver;
    tl_box box;
    tl_grid_cell_box(&level->description->grid, o->cell, &box);
    o->missing = 1;
    for (int d = 0; d < box.rank; d++)
        o->missing *= tl_min(box.shape[d], level->shape[d] - box.origin[d]);
    TL_TRY(tl_location_of(level->description, o->cell, &o->location, err));
    o->options = tl_chunked_options((tl_chunked *)driver, level->description, &o->location);
    const tl_write_options options = {
        .flush = &o->flush, .may_stream = true, .condition = &tl_no_value};
    tl_scope scope;
    enter_row(&scope, o->row);
    const tl_code rc =
        tl_kv_begin_write(driver->kvstore, o->location.key, options, &o->sink.writer, err);
    tl_scope_leave(&scope);
    TL_TRY(tl_kv_wrap(driver->kvstore, o->location.key, "writing", rc, err));
    return tl_is_built_in_parts(o->location.codec)
               ? tl_shard_builder_create(o->location.codec, &o->options, &o->sink, &o->builder, err)
               : TL_OK;
}

static tl_code open_object(const tl_image_writer *w, tl_writer_level *level, const int64_t *cell,
                           object **out, tl_error *err)
{
    tl_entry *entry = tl_table_insert(&level->objects, TL_CELL_KEY(w, cell));
    if (!entry) return tl_no_memory(err);
    if ((*out = entry->value)) return TL_OK;
    object *o = calloc(1, sizeof *o);
    if (!o) return tl_no_memory(err);
    memcpy(o->cell, TL_CELL_KEY(w, cell));
    tl_code rc = open_row(w, level, cell[tl_first_axis(w)], &o->row, err);
    if (!rc) rc = begin(level, o, err);
    if (rc) free_object(o);
    entry->value = *out = rc ? NULL : o;
    return rc;
}

/* The key must still be free, so that two writers of one image cannot mix their shards unnoticed.
 */
static tl_code publish(const tl_writer_level *level, object *o, tl_error *err)
{
    tl_shard_builder *builder = o->builder;
    tl_generation result;
    o->builder = NULL;
    if (builder) TL_TRY(tl_shard_builder_finish(builder, TL_OK, err));
    TL_TRY(tl_sink_flush(&o->sink, err));
    if (!tl_sink_size(&o->sink)) return TL_OK;
    TL_TRY(tl_recheck_array((tl_chunked *)level->array->driver, NULL, 0, err));
    TL_TRY(o->sink.writer->ops->commit(o->sink.writer, false, &tl_no_value, &result, err));
    return result.length
               ? TL_OK
               : tl_fail(err, TL_ABORTED, "Another writer has stored this part of the image");
}

static tl_code resize(const tl_image_writer *w, tl_writer_level *level, int64_t extent,
                      tl_error *err)
{
    const int first = tl_first_axis(w);
    tl_resize request = {.flags = TL_RESIZE_METADATA_ONLY};
    for (int d = 0; d < w->rank; d++) {
        request.lower[d] = request.expected_lower[d] = TL_NONE;
        request.upper[d] = d == first ? extent : TL_NONE;
        request.expected_upper[d] = d == first ? level->extent : level->shape[d];
    }
    const tl_driver *driver = level->array->driver;
    const tl_code rc = tl_driver_resize(level->array->driver, &request, err);
    if (!rc) level->extent = extent;
    return rc == TL_FAILED_PRECONDITION && !err->os_error
               ? tl_wrap(err, rc, "The array at %s has been changed during the recording",
                         tl_kv_show(driver->kvstore, "").text)
               : rc;
}

/* Takes the rows that can now be shown out of the table, up to the first that is a commit. Returns
 * the last of them, or NULL. */
static row *take_whole_rows(tl_writer_level *level)
{
    row *last = NULL;
    while (!last || !last->op.transaction) {
        tl_entry *entry = tl_table_find(&level->rows, &level->whole_rows, sizeof level->whole_rows);
        row *next = entry ? entry->value : NULL;
        if (!next || next->stored < level->objects_per_row) break;
        tl_table_detach(&level->rows, entry);
        free(entry);
        free_row(last);
        last = next;
        level->whole_rows++;
    }
    return last;
}

static tl_code show_up_to(const tl_image_writer *w, tl_writer_level *level, row *last,
                          tl_error *err)
{
    const int first = tl_first_axis(w);
    const int64_t extent =
        tl_min(tl_grid_cell_start(&level->description->grid.dims[first], level->whole_rows),
               level->shape[first]);
    if (extent <= level->extent) return TL_OK;
    tl_scope scope;
    enter_row(&scope, last);
    const tl_code rc = resize(w, level, extent, err);
    tl_scope_leave(&scope);
    tl_transaction *transaction = last->op.transaction;
    return rc || !transaction ? rc : tl_future_join(tl_transaction_commit_async(transaction), err);
}

/* Whoever finds a resize under way leaves the rest to that caller. */
static tl_code show_whole_rows(const tl_image_writer *w, tl_writer_level *level, tl_error *err)
{
    for (bool has_turn = false;;) {
        TL_TRY(tl_latch_take(&level->latch, err));
        has_turn |= !level->is_resizing;
        row *last = has_turn ? take_whole_rows(level) : NULL;
        if (has_turn) level->is_resizing = last;
        tl_latch_give(&level->latch);
        if (!last) return TL_OK;
        const tl_code rc = show_up_to(w, level, last, err);
        free_row(last);
        if (rc) return rc;
    }
}

static tl_code commit(const tl_image_writer *w, tl_writer_level *level, object *o, tl_error *err)
{
    const tl_kvstore *store = level->array->driver->kvstore;
    tl_code rc = publish(level, o, err);
    end_writing(o);
    rc = tl_kv_flush(store, &o->flush, rc, err);
    TL_TRY(tl_kv_wrap(store, o->location.key, "writing", rc, err));
    TL_TRY(tl_latch_take(&level->latch, err));
    tl_entry *entry = tl_table_find(&level->objects, TL_CELL_KEY(w, o->cell));
    tl_table_detach(&level->objects, entry);
    o->row->stored++;
    tl_latch_give(&level->latch);
    free(entry);
    free_object(o);
    return show_whole_rows(w, level, err);
}

tl_code tl_objects_add(const tl_image_writer *w, tl_writer_level *level, const int64_t *cell,
                       const tl_edit *edit, tl_error *err)
{
    object *o;
    TL_TRY(tl_latch_take(&level->latch, err));
    tl_code rc = open_object(w, level, cell, &o, err);
    tl_latch_give(&level->latch);
    if (rc) return rc;
    rc = o->builder ? tl_shard_builder_add(o->builder, edit, err)
                    : tl_codec_write(o->location.codec, &o->options, NULL, edit, &o->sink, err);
    TL_TRY(tl_kv_wrap(level->array->driver->kvstore, o->location.key, "writing", rc, err));
    const int64_t added = tl_selection_count(edit->selection);
    return atomic_fetch_sub(&o->missing, added) == added ? commit(w, level, o, err) : TL_OK;
}

typedef struct finishing {
    const tl_image_writer *writer;
    tl_writer_level *level;
} finishing;

static tl_code commit_what_came(void *arg, void *open, tl_error *err)
{
    const finishing *f = arg;
    return commit(f->writer, f->level, open, err);
}

tl_code tl_objects_finish(const tl_image_writer *w, tl_writer_level *level, tl_error *err)
{
    const int64_t extent = level->shape[tl_first_axis(w)];
    TL_TRY(tl_for_each_open(&level->objects, 0, commit_what_came,
                            &(finishing){.writer = w, .level = level}, err));
    if (extent != level->extent) TL_TRY(resize(w, level, extent, err));
    return w->stores_ahead ? tl_strays_rule_out((tl_chunked *)level->array->driver, err) : TL_OK;
}

void tl_objects_discard(tl_writer_level *level)
{
    tl_table_clear(&level->objects, free_object);
    tl_table_clear(&level->rows, free_row);
}
