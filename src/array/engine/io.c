/* Reads and writes the stored objects of an array, in parallel. */
#include "array/engine/cache.h"
#include "array/engine/write_buffer.h"
#include "codec/dense.h"
#include "kv/read_set.h"
#include "kv/staleness.h"
#include "kv/update.h"
#include "platform/os.h"
#include "util/log.h"

/* A long write looks this often whether its array has been replaced. */
static const double RECHECK_SECONDS = 0.01;

/* Optimistic writes hold a little memory for each share until they are committed. */
enum { SHARES_PER_COMMIT = 65536, OPTIMISTIC_TRIES = 2 };

const char tl_counting_objects;

typedef struct transfer {
    tl_chunked *driver;
    tl_description *description;
    tl_arena arena;
    tl_split split;
    int64_t lanes, lane_length;
    int64_t first, end;      /* The items that are being worked on. */
    char *buffer;            /* The destination of a read. */
    const tl_source *source; /* Only a write has this and `flush`. */
    tl_flush flush;
    atomic_bool met_absent;
    tl_txn_op *op;         /* NULL outside a transaction. */
    tl_cached_read cached; /* Its driver is NULL unless a read goes through the cache. */
} transfer;

/* One grid cell's share of a transfer. */
typedef struct share {
    transfer *transfer;
    int64_t cell[TL_MAX_RANK];
    tl_selection selection;
} share;

/* Threads that work on neighbouring chunks fight over the same pages of the buffer and the same
 * folders. So successive items come from lanes that lie far apart. */
static bool take_share(transfer *t, int64_t item, share *s)
{
    item += t->first;
    const int64_t index = item % t->lanes * t->lane_length + item / t->lanes;
    s->transfer = t;
    if (index < t->split.count) tl_split_piece(&t->split, index, s->cell, &s->selection);
    return index < t->split.count;
}

static tl_code visit_share(share *s, tl_location_visitor visitor, tl_error *err)
{
    const transfer *t = s->transfer;
    visitor.arg = s;
    visitor.cost += t->driver->base.working_set;
    return tl_visit_locations(t->driver->base.kvstore, t->description, s->cell, &s->selection,
                              &visitor, err);
}

static tl_write_buffer_access write_buffer_access(const share *s)
{
    const transfer *t = s->transfer;
    return (tl_write_buffer_access){.op = t->op,
                                    .driver = t->driver,
                                    .description = t->description,
                                    .cell = s->cell,
                                    .selection = &s->selection};
}

/* Takes over the reference to the description. */
static tl_code begin(transfer *t, tl_driver *driver, tl_description *description,
                     const tl_selection *selection, tl_error *err)
{
    t->driver = (tl_chunked *)driver;
    t->description = description;
    t->arena = (tl_arena){0};
    t->met_absent = false;
    t->op = tl_txn_op_over(driver->kvstore);
    t->cached.driver = NULL;
    TL_TRY(tl_split_init(&t->split, selection, &t->description->grid, &t->arena, err));
    t->lanes =
        t->split.count > 2 && tl_work_may_wait() ? tl_min(tl_pool_cores(), t->split.count) : 1;
    t->lane_length = tl_ceil_div(t->split.count, t->lanes);
    t->first = 0;
    t->end = t->lanes * t->lane_length;
    return TL_OK;
}

static tl_code for_each_share(transfer *t, tl_loop_body body, int64_t extra_cost, tl_error *err)
{
    tl_alternatives_scope scope;
    tl_alternatives_enter(&scope, t->description->alternatives,
                          t->source ? INFINITY : t->driver->cache.staleness);
    const tl_code rc =
        tl_parallel_for(t->end - t->first, t->driver->base.working_set + extra_cost, body, t, err);
    tl_alternatives_leave(&scope);
    return rc;
}

static void end(transfer *t)
{
    tl_arena_free(&t->arena);
    tl_description_release(t->description);
}

/* One object's part of a share that is being read. */
typedef struct portion {
    const share *share;
    const tl_location *location;
    bool is_spread, is_buffered;
} portion;

static tl_code read_found(const portion *p, tl_stored stored, tl_error *err)
{
    const share *s = p->share;
    transfer *t = s->transfer;
    const tl_codec *codec = p->location->codec;
    tl_chunk_options options = tl_chunked_options(t->driver, t->description, p->location);
    options.fill_missing |= p->is_buffered;
    if (!stored.object) t->met_absent = true;
    return stored.object || p->is_spread
               ? codec->ops->read(codec, &options, stored, &s->selection, t->buffer, err)
               : tl_codec_read_absent(codec, &options, &s->selection, t->buffer, err);
}

/* Reads through a cached index without opening the object. That counts only if some chunk was
 * fetched, since nothing else shows that the index is current. */
static tl_code read_warm(const portion *p, bool *done, tl_error *err)
{
    tl_assumed object;
    TL_TRY(tl_chunked_assume(p->share->transfer->driver, p->location->key, &object, err));
    if (!object.inner) return TL_OK;
    const tl_code rc = read_found(
        p, (tl_stored){.object = &object.base, .offset = 0, .size = object.base.size}, err);
    tl_object_release(object.inner);
    *done = !rc && object.confirmed;
    const bool may_be_stale = rc == TL_ABORTED || rc == TL_NOT_FOUND;
    return may_be_stale ? TL_OK : rc;
}

/* Reads from an object that the description knows, without opening it. If it has changed, `*done`
 * stays false. */
static tl_code read_known(const portion *p, bool *done, tl_error *err)
{
    const transfer *t = p->share->transfer;
    const tl_location *location = p->location;
    const tl_object like = {.size = location->object_size,
                            .generation = *tl_location_generation(location, t->description)};
    tl_object *object;
    *done = !location->size;
    if (*done) return read_found(p, (tl_stored){0}, err);
    TL_TRY(tl_kv_assume(tl_location_store(location, t->driver->base.kvstore), location->key, &like,
                        &object, err));
    const tl_code rc = read_found(
        p, (tl_stored){.object = object, .offset = location->offset, .size = location->size}, err);
    tl_object_release(object);
    *done = !rc;
    return rc == TL_ABORTED ? TL_OK : rc;
}

static tl_code read_stored(void *arg, bool is_buffered, tl_error *err)
{
    portion *p = arg;
    const transfer *t = p->share->transfer;
    const tl_kvstore *store = tl_location_store(p->location, t->driver->base.kvstore);
    const tl_codec *codec = p->location->codec;
    const bool little =
        tl_selection_count(&p->share->selection) < codec->bytes / codec->dtype->size / 2;
    const bool may_assume = tl_kv_is_service(store) && !tl_txn_op_current();
    const bool remembers = may_assume && tl_location_by_index(p->location, little);
    tl_access access = tl_location_access(p->location, little);
    /* A mapping pays off for small reads, which tend to return to the same files. */
    access.scattered = codec->addressable && little && !tl_work_may_wait();
    if (codec->ops->is_scattered)
        access = (tl_access){.scattered = codec->ops->is_scattered(codec, &p->share->selection)};
    p->is_buffered = is_buffered;
    bool done = false;
    const bool alone = !(tl_work_current() && tl_work_current()->batch);
    if (remembers && alone) TL_TRY(read_warm(p, &done, err));
    if (may_assume && p->location->object_size && alone) TL_TRY(read_known(p, &done, err));
    if (may_assume && alone && tl_dense_is_stored_as_is(codec, &p->share->selection)) {
        access.into = t->buffer + p->share->selection.offset;
        access.room = codec->bytes;
    }
    tl_code rc = done ? TL_OK : TL_ABORTED;
    for (int tries = 0; rc == TL_ABORTED && tries <= TL_MAX_RESTARTS; tries++) {
        if (tries)
            tl_log_debug("%s changed while it was read, and is read again",
                         tl_kv_show(store, p->location->key).text);
        tl_found f = {0};
        rc = tl_location_find(store, t->description, p->location, access, NULL, &f, err);
        if (!rc) rc = read_found(p, f.stored, err);
        if (!rc && remembers) tl_chunked_remember(t->driver, p->location->key, f.object);
        tl_found_release(&f);
    }
    return rc;
}

static tl_code read_placed(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    const share *s = arg;
    portion p = {.share = s, .location = location, .is_spread = is_spread, .is_buffered = false};
    if (!s->transfer->op) return read_stored(&p, false, err);
    const tl_write_buffer_access access = write_buffer_access(s);
    return tl_write_buffer_read(&access, location->key, s->transfer->buffer, read_stored, &p, err);
}

static tl_code read_share(void *arg, int64_t item, tl_error *err)
{
    transfer *t = arg;
    share s;
    bool done = !take_share(t, item, &s);
    if (!done && t->cached.driver)
        TL_TRY(tl_cache_read(&t->cached, s.cell, &s.selection, &done, err));
    return done ? TL_OK
                : visit_share(&s, (tl_location_visitor){.body = read_placed, .doing = "reading"},
                              err);
}

static tl_code check_store(const transfer *t, tl_error *err)
{
    if (!t->driver->needs_check) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(t->driver->format->check_store(t->description, t->driver->base.kvstore, err));
    t->driver->needs_check = false;
    return TL_OK;
}

static tl_code read_shares(void *arg, tl_error *err)
{
    transfer *t = arg;
    const tl_kv *kv = t->driver->base.kvstore->kv;
    if (!kv->has_disk_cache || t->op || tl_read_set_of(kv))
        return for_each_share(t, read_share, 0, err);
    tl_staleness staleness = {.since =
                                  t->driver->cache.staleness - tl_os_monotonic() + tl_os_time(),
                              .layout = t->driver->cache.layout};
    tl_scope scope;
    tl_scope_enter(&scope, &tl_staleness_key, &staleness);
    const tl_code rc = for_each_share(t, read_share, 0, err);
    tl_scope_leave(&scope);
    return rc;
}

tl_code tl_chunked_read(tl_driver *driver, const tl_selection *selection, char *buffer,
                        tl_error *err)
{
    transfer t;
    t.buffer = buffer;
    t.source = NULL;
    tl_code rc = begin(&t, driver, tl_chunked_current((tl_chunked *)driver), selection, err);
    if (!rc) rc = tl_cache_begin(t.driver, t.description, buffer, &t.met_absent, &t.cached, err);
    /* What is all cached, and recent enough, asks nothing of the store. */
    bool done = false;
    if (!rc && t.cached.driver && t.cached.only_cached) {
        done = !read_shares(&t, err);
        t.cached.only_cached = false;
    }
    if (!rc && !done) rc = tl_recheck_reads(t.driver, selection, read_shares, &t, err);
    if (!rc && t.met_absent) rc = check_store(&t, err);
    end(&t);
    return rc;
}

/* How one object is written. */
typedef struct attempt {
    const tl_location *location;
    tl_chunk_options options;
    tl_edit edit;
    tl_write_options write;
    tl_generation condition; /* Of length 0 if the commit has none. */
    const transfer *transfer;
    const int64_t *in_bounds; /* The shape of the part that lies within the array. */
    bool merge;
} attempt;

/* A store that cannot keep a condition refuses a merge. An edge chunk that gets all of its values
 * goes there without one, like any whole chunk. */
static tl_code choose_condition(const tl_kvstore *store, const attempt *a, bool exists,
                                bool *is_conditional, tl_error *err)
{
    *is_conditional = a->merge;
    if (!a->merge || !store->kv->ops->check_conditions) return TL_OK;
    const bool is_whole =
        !a->location->codec->is_field && tl_selection_covers(a->edit.selection, a->in_bounds);
    if (is_whole && !exists) return TL_OK;
    const tl_code rc = tl_kv_check_conditions(store, a->location->key, err);
    *is_conditional = !rc;
    return is_whole && rc == TL_FAILED_PRECONDITION ? TL_OK : rc;
}

/* With `merge` it reads the old object, keeps it open so that its generation cannot recur, and
 * commits only if that is still the one stored. */
static tl_code encode_and_commit(attempt *a, tl_update *update, tl_error *err)
{
    const transfer *t = a->transfer;
    const tl_codec *codec = a->location->codec;
    tl_sink sink = {0};
    tl_found old = {0};
    const tl_kvstore *store = update->store;
    tl_code rc = tl_update_writer(update, &sink.writer, err);
    if (!rc && a->merge)
        rc = tl_location_find(store, t->description, a->location, TL_ACCESS_WHOLE, NULL, &old, err);
    bool is_conditional = false;
    if (!rc) rc = choose_condition(store, a, old.object, &is_conditional, err);
    a->condition = old.object && !old.alternative ? old.object->generation : tl_no_value;
    if (!is_conditional) a->condition.length = 0;
    if (!rc)
        rc = codec->ops->write(codec, &a->options, old.object ? &old.stored : NULL, &a->edit, &sink,
                               err);
    if (!rc) rc = tl_sink_flush(&sink, err);
    tl_scratch_release(&sink.buffer);
    /* Where a deletion could undo another writer's update, a chunk that exists stays, full of fill.
     */
    const bool risky = !rc && !tl_sink_size(&sink) && (old.object || !a->merge) &&
                       !a->options.keep_fill && tl_kv_erase_may_race(store, a->location->key);
    if (risky && !a->merge)
        rc = tl_kv_open(store, a->location->key, TL_ACCESS_NOTHING, &old.object, err);
    if (risky && old.object) update->again = a->options.keep_fill = true;
    if (!rc && !risky)
        rc = tl_update_commit(update, !tl_sink_size(&sink), is_conditional ? &a->condition : NULL,
                              err);
    tl_found_release(&old);
    _Atomic int64_t *count = tl_scope_get(&tl_counting_objects);
    if (count && update->result.length && tl_sink_size(&sink)) ++*count;
    return rc;
}

/* An edge chunk is merged even if all of it that is in bounds is given, because another process may
 * have grown the array. Only if it is damaged is it simply replaced. */
static tl_code try_write(void *arg, tl_update *update, tl_error *err)
{
    attempt *a = arg;
    const tl_code rc = encode_and_commit(a, update, err);
    const bool damaged = (rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION) && !err->os_error;
    if (!damaged || !a->merge || a->edit.source->fetch || a->location->codec->is_field ||
        !tl_selection_covers(a->edit.selection, a->in_bounds))
        return rc;
    a->merge = false;
    update->again = true;
    return TL_OK;
}

/* What a remote store can be promised about the write. */
static void promise(attempt *a)
{
    a->write.is_unconditional = !a->merge;
    a->write.may_stream = true;
    a->write.condition = &a->condition;
    if (a->edit.source->data && tl_dense_is_stored_as_is(a->location->codec, a->edit.selection))
        a->write.lent = a->edit.source->data + a->edit.selection->offset;
}

/* Where the share's chunk starts, and the shape of its part that lies within the array. */
static void place_chunk(const share *s, const tl_codec *codec, tl_box *out)
{
    const tl_description *description = s->transfer->description;
    out->rank = s->selection.rank;
    for (int d = 0; d < out->rank; d++) {
        out->origin[d] = tl_grid_cell_start(&description->grid.dims[d], s->cell[d]);
        out->shape[d] =
            tl_min(codec->shape[d], description->schema.domain[d].upper - out->origin[d]);
    }
}

static bool replaces_chunk(const share *s, const tl_codec *codec)
{
    if (!s->transfer->driver->replaces_edges) return tl_codec_is_replaced(codec, &s->selection);
    tl_box in_bounds;
    place_chunk(s, codec, &in_bounds);
    return !codec->is_field && tl_selection_covers(&s->selection, in_bounds.shape);
}

static tl_code write_object(const share *s, attempt *a, tl_error *err)
{
    const transfer *t = s->transfer;
    tl_box in_bounds;
    place_chunk(s, a->location->codec, &in_bounds);
    a->edit =
        (tl_edit){.selection = &s->selection, .source = t->source, .origin = in_bounds.origin};
    a->in_bounds = in_bounds.shape;
    a->transfer = t;
    a->merge = !replaces_chunk(s, a->location->codec);
    if (tl_kv_reaches_remote(t->driver->base.kvstore->kv)) promise(a);
    tl_update update = {.store = t->driver->base.kvstore,
                        .key = a->location->key,
                        .options = a->write,
                        .is_repeatable = true,
                        .is_named_by_caller = true};
    const tl_code rc = tl_kv_update(&update, try_write, a, err);
    a->edit.origin = a->in_bounds = NULL;
    return rc;
}

/* The plain chunk hides the alternative. So it is stored even if it is all fill, and is durable
 * before the other goes. */
static tl_code replace_alternative(const share *s, attempt a, const tl_alternative *alternative,
                                   tl_error *err)
{
    const tl_kvstore *store = s->transfer->driver->base.kvstore;
    tl_flush flush = {0};
    tl_generation result;
    a.options.keep_fill = true;
    a.write = (tl_write_options){.flush = &flush, .exclusive = true};
    TL_TRY(tl_kv_flush(store, &flush, write_object(s, &a, err), err));
    return tl_kv_put(store, tl_alternative_key_of(a.location, alternative).text, NULL, 0, NULL,
                     &result, err);
}

static tl_code write_at(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    const share *s = arg;
    transfer *t = s->transfer;
    attempt a = {.location = location,
                 .options = tl_chunked_options(t->driver, t->description, location),
                 .write = {.flush = &t->flush}};
    const tl_alternative *alternative;
    TL_TRY(tl_alternative_to_replace(t->driver->base.kvstore, location, &alternative, err));
    return alternative ? replace_alternative(s, a, alternative, err) : write_object(s, &a, err);
}

typedef struct choice {
    const share *share;
    bool direct, afresh;
} choice;

static tl_code choose_for(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    choice *c = arg;
    const transfer *t = c->share->transfer;
    c->afresh = !is_spread && replaces_chunk(c->share, location->codec);
    const tl_alternative *alternative;
    TL_TRY(tl_alternative_to_replace(t->driver->base.kvstore, location, &alternative, err));
    if (alternative) c->direct = true;
    return TL_OK;
}

/* A transaction encodes a whole object at once, since that is smaller and will not be merged.
 * Resetting elements, and replacing an alternative, cannot be expressed in a write buffer. */
static tl_code write_share(void *arg, int64_t item, tl_error *err)
{
    transfer *t = arg;
    share s;
    if (!take_share(t, item, &s)) return TL_OK;
    TL_TRY(tl_recheck_array(t->driver, NULL, RECHECK_SECONDS, err));
    choice c = {.share = &s,
                .direct = !t->op || t->source->data == t->description->codec->fill,
                .afresh = false};
    if (!c.direct)
        TL_TRY(tl_visit_locations(
            t->driver->base.kvstore, t->description, s.cell, &s.selection,
            &(tl_location_visitor){
                .body = choose_for, .arg = &c, .doing = "writing", .cost = TL_ALONE},
            err));
    if (c.direct || (c.afresh && !tl_write_buffer_borrows(t->op, t->source)))
        return visit_share(
            &s,
            (tl_location_visitor){
                .body = write_at, .arg = NULL, .doing = "writing", .cost = t->source->fetch_bytes},
            err);
    const tl_write_buffer_access access = write_buffer_access(&s);
    return tl_write_buffer_add(&access, t->source, c.afresh, err);
}

static tl_code write_shares(void *arg, tl_error *err)
{
    transfer *t = arg;
    return for_each_share(t, write_share, t->source->fetch_bytes, err);
}

/* An optimistic write merges with one version, and commits all or nothing. If another writer came
 * between it starts again, so it may need its source until it has committed. */
static tl_code write_and_flush(transfer *t, int optimistic_tries, tl_error *err)
{
    const tl_kvstore *store = t->driver->base.kvstore;
    t->flush = (tl_flush){.is_optimistic = optimistic_tries > 0};
    _Atomic int64_t seen = 0;
    tl_code rc =
        optimistic_tries ? tl_kv_isolate(store, &seen, write_shares, t, err) : write_shares(t, err);
    const bool may_lose = !rc && t->flush.has_assumed_conditions,
               is_last = t->end == t->lanes * t->lane_length;
    if (!rc && !may_lose && is_last && t->source->copied)
        tl_promise_finish(t->source->copied, NULL);
    rc = tl_kv_flush(store, &t->flush, rc, err);
    return may_lose && rc == TL_ABORTED ? write_and_flush(t, optimistic_tries - 1, err) : rc;
}

static tl_code write_all(transfer *t, tl_error *err)
{
    if (!t->driver->base.kvstore->kv->ops->prefers_commits || t->op || t->split.count < 2)
        return write_and_flush(t, 0, err);
    for (const int64_t items = t->end; t->first < items; t->first = t->end) {
        t->end = t->first + tl_min(items - t->first, SHARES_PER_COMMIT);
        TL_TRY(write_and_flush(t, OPTIMISTIC_TRIES, err));
    }
    return TL_OK;
}

/* `bounded` is the selection, or NULL if it may leave the array. The array is rechecked beforehand
 * to spare its successor, and afterwards so that a write which was overtaken does not succeed. */
static tl_code write_checked(tl_chunked *driver, tl_description *description,
                             const tl_selection *selection, const tl_selection *bounded,
                             const tl_source *source, tl_error *err)
{
    transfer t;
    t.source = source;
    tl_code rc = begin(&t, &driver->base, description, selection, err);
    if (!rc) rc = tl_recheck_array(driver, bounded, 0, err);
    if (!rc) rc = tl_chunked_join(driver, true, err);
    if (!rc) rc = check_store(&t, err);
    if (!rc) {
        rc = write_all(&t, err);
        tl_chunked_note_write(driver, &t.split);
    }
    if (!rc && !t.op) rc = tl_recheck_array(driver, NULL, 0, err);
    end(&t);
    return rc;
}

tl_code tl_chunked_write(tl_driver *base, const tl_selection *selection, const tl_source *source,
                         tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)base;
    return write_checked(driver, tl_chunked_current(driver), selection, selection, source, err);
}

tl_code tl_chunked_reset(tl_chunked *driver, tl_description *description,
                         const tl_selection *selection, tl_error *err)
{
    tl_ref(&description->refs);
    return write_checked(driver, description, selection, NULL,
                         &(tl_source){.data = description->codec->fill}, err);
}
