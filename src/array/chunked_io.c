/* Reads and writes the stored objects of an array, in parallel. */
#include "array/chunked.h"

typedef struct transfer {
    tl_chunked *driver;
    tl_description *description;
    tl_arena arena;
    tl_split split;
    int64_t lanes, lane_length;
    char *buffer;            /* Of a read. */
    const tl_source *source; /* Of a write, as is `flush`. */
    tl_flush flush;
} transfer;

/* One stored object's share of a transfer. */
typedef struct share {
    int64_t cell[TL_MAX_RANK];
    tl_selection selection;
    tl_place place;
    tl_chunk_options options;
} share;

typedef tl_code (*share_body)(transfer *t, const share *s, tl_error *err);

/* Threads that work on neighbouring chunks fight over the same pages of the buffer and the same
 * folders. So successive items come from lanes that lie far apart. */
static tl_code with_share(transfer *t, int64_t item, share_body body, const char *doing,
                          tl_error *err)
{
    const int64_t index = item % t->lanes * t->lane_length + item / t->lanes;
    if (index >= t->split.count) return TL_OK;
    tl_chunked *driver = t->driver;
    share s;
    tl_split_piece(&t->split, index, s.cell, &s.selection);
    s.options =
        (tl_chunk_options){s.place.key, &driver->index_cache,
                           driver->keep_fill || t->description->keep_fill, driver->fill_missing};
    tl_code rc = tl_place_of(t->description, s.cell, &s.place, err);
    if (!rc) rc = body(t, &s, err);
    tl_arena_free(&s.place.arena);
    return tl_kv_wrap(driver->base.kvstore, s.place.key, doing, rc, err);
}

static tl_code begin(transfer *t, tl_driver *driver, const tl_selection *selection, tl_error *err)
{
    t->driver = (tl_chunked *)driver;
    t->description = tl_chunked_current(t->driver);
    t->arena = (tl_arena){0};
    TL_TRY(tl_split_init(&t->split, selection, &t->description->grid, &t->arena, err));
    t->lanes =
        t->split.count > 2 && tl_work_may_wait() ? tl_min(tl_pool_cores(), t->split.count) : 1;
    t->lane_length = tl_ceil_div(t->split.count, t->lanes);
    return TL_OK;
}

static tl_code for_each_share(transfer *t, tl_loop_body body, int64_t extra_cost, tl_error *err)
{
    return tl_parallel_for(t->lanes * t->lane_length, t->driver->base.working_set + extra_cost,
                           body, t, err);
}

static void end(transfer *t)
{
    tl_arena_free(&t->arena);
    tl_description_release(t->description);
}

static tl_code locate(const transfer *t, const tl_place *place, tl_object *object, tl_stored *out,
                      tl_error *err)
{
    *out = (tl_stored){object, 0, object ? object->size : 0, NULL};
    if (!place->is_range) return TL_OK;
    if (!object || !tl_generation_equal(&object->generation, &t->description->generation))
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "It has changed since it was opened; open it again");
    if (place->offset > object->size || place->size > object->size - place->offset)
        return tl_undecodable(err, "It is truncated");
    *out = (tl_stored){place->size ? object : NULL, place->offset, place->size, NULL};
    return TL_OK;
}

static tl_code read_placed(transfer *t, const share *s, tl_error *err)
{
    const tl_codec *codec = s->place.codec;
    const bool little = tl_selection_count(&s->selection) < codec->bytes / codec->dtype->size / 2;
    tl_access access =
        s->place.is_range ? (tl_access){s->place.offset, s->place.size} : TL_ACCESS_WHOLE;
    /* A mapping pays off for small reads, which tend to return to the same files. */
    access.scattered = codec->addressable && little && !tl_work_may_wait();
    tl_object *object;
    tl_stored stored;
    TL_TRY(tl_kv_open(t->driver->base.kvstore, s->place.key, access, &object, err));
    tl_code rc = locate(t, &s->place, object, &stored, err);
    if (!rc && stored.object)
        rc = codec->ops->read(codec, &s->options, stored, &s->selection, t->buffer, err);
    else if (!rc)
        rc = tl_codec_read_absent(codec, &s->options, &s->selection, t->buffer, err);
    tl_object_release(object);
    return rc;
}

static tl_code read_share(void *arg, int64_t item, tl_error *err)
{
    return with_share(arg, item, read_placed, "reading", err);
}

/* If the count of commits is what it was before this read began, none overlapped the read. */
tl_code tl_chunked_read(tl_driver *driver, const tl_selection *selection, char *buffer,
                        tl_error *err)
{
    transfer t;
    t.buffer = buffer;
    tl_code rc = begin(&t, driver, selection, err);
    for (int64_t before = t.driver->commit_count, after; !rc; before = after) {
        const tl_code outcome = for_each_share(&t, read_share, 0, err);
        rc = tl_kv_commit_count(driver->kvstore, &after, err);
        if (!rc && after == before) rc = outcome;
        if (rc || after == before) break;
        t.driver->commit_count = after;
    }
    end(&t);
    return rc;
}

/* One attempt. With `merge` it reads the old object, keeps it open so that its generation cannot
 * recur, and commits only if that is still the one stored. */
static tl_code try_write(transfer *t, const share *s, const tl_edit *edit, bool merge,
                         bool exclusive, bool *committed, tl_error *err)
{
    const tl_kvstore *store = t->driver->base.kvstore;
    const tl_codec *codec = s->place.codec;
    tl_sink sink = {0};
    tl_object *old = NULL;
    tl_generation result = {0};
    tl_code rc = tl_kv_begin_write(
        store, s->place.key, (tl_write_options){&t->flush, exclusive, false, 0}, &sink.writer, err);
    if (!rc && merge) rc = tl_kv_open(store, s->place.key, TL_ACCESS_WHOLE, &old, err);
    if (!rc)
        rc =
            codec->ops->write(codec, &s->options,
                              old ? &(tl_stored){old, 0, old->size, NULL} : NULL, edit, &sink, err);
    if (!rc) rc = tl_sink_flush(&sink, err);
    tl_scratch_release(&sink.buffer);
    const tl_generation *expected = !merge ? NULL : old ? &old->generation : &tl_no_value;
    if (!rc)
        rc =
            sink.writer->ops->commit(sink.writer, tl_sink_size(&sink) == 0, expected, &result, err);
    if (sink.writer) sink.writer->ops->destroy(sink.writer);
    tl_object_release(old);
    *committed = result.length;
    return rc;
}

static tl_code write_placed(transfer *t, const share *s, tl_error *err)
{
    int64_t origin[TL_MAX_RANK], in_bounds[TL_MAX_RANK];
    for (int d = 0; d < s->selection.rank; d++) {
        origin[d] = tl_grid_cell_start(&t->description->grid.dims[d], s->cell[d]);
        in_bounds[d] =
            tl_min(s->place.codec->shape[d], t->description->schema.domain[d].upper - origin[d]);
    }
    const tl_edit edit = {&s->selection, t->source, origin};
    /* An edge chunk is merged even if all of it that is in bounds is given, because another process
     * may have grown the array. Only if it is damaged is it simply replaced. */
    bool merge = !tl_selection_covers(&s->selection, s->place.codec->shape), committed = false;
    tl_code rc = TL_OK;
    for (bool retry = false; !rc && !committed; retry = true) {
        rc = try_write(t, s, &edit, merge, retry, &committed, err);
        const bool damaged = (rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION) && !err->os_error;
        if (!damaged || !merge || t->source->fetch ||
            !tl_selection_covers(&s->selection, in_bounds))
            continue;
        merge = false;
        rc = TL_OK;
    }
    return rc;
}

static tl_code write_share(void *arg, int64_t item, tl_error *err)
{
    return with_share(arg, item, write_placed, "writing", err);
}

tl_code tl_chunked_write(tl_driver *driver, const tl_selection *selection, const tl_source *source,
                         tl_error *err)
{
    transfer t;
    t.source = source;
    t.flush = (tl_flush){0};
    int64_t commits;
    tl_code rc = begin(&t, driver, selection, err);
    if (!rc) rc = tl_kv_commit_count(driver->kvstore, &commits, err);
    if (!rc) rc = for_each_share(&t, write_share, source->fetch_bytes, err);
    if (!rc && source->copied) tl_promise_finish(source->copied, NULL);
    rc = tl_kv_flush(driver->kvstore, &t.flush, rc, err);
    end(&t);
    return rc;
}
