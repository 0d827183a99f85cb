/* Turns writes to the `ocdbt` store into edits, and decides when those are committed.
 *
 * A conditional write must know its outcome, so it commits at once, with whoever else is waiting.
 * Other writes, and optimistic ones, wait for their flush or for the atomic commit that they are
 * in.
 */
#include <stdlib.h>

#include "kv/adapter.h"
#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

/* Once an atomic commit or an optimistic flush holds this much, small values go to data files too.
 */
#define MOST_INLINE (64 * TL_MIB)
/* Any other flush that has gathered edits of this size commits them. */
#define MOST_DEFERRED (32 * TL_MIB)

typedef struct atomic_commit {
    tl_commit base;
    tl_ocdbt *db;
    _Atomic int64_t inline_bytes;
    tl_builder changes; /* Under the lock: pointers to those that have been staged. */
} atomic_commit;

typedef struct writer {
    tl_writer base;
    tl_ocdbt *db;
    tl_flush *flush;
    atomic_commit *commit; /* With `change`, in place of `flush`. */
    tl_change *change;
    /* The value is in one of these three. */
    tl_builder held;
    tl_object *shared;
    tl_ocdbt_file *file;
    tl_writer *stream; /* To the file. */
    tl_ocdbt_location location;
    tl_arena arena;
    char key[];
} writer;

/* ---- Edits that wait for a flush ---- */

typedef struct deferral {
    tl_deferred base;
    tl_kvstore *owner;
    tl_ocdbt_edit *first, **end; /* Under the flush's lock, as is the rest. */
    int64_t bytes;
    tl_table keys; /* Of those edits, if the flush is optimistic. */
    bool has_lost;
} deferral;

static tl_code submit_and_free(tl_ocdbt *db, tl_ocdbt_edit *edits, bool *done, tl_error *err)
{
    const tl_code rc = edits ? tl_ocdbt_submit(db, edits, done, err) : TL_OK;
    tl_ocdbt_edits_free(edits);
    return rc;
}

static tl_code finish_deferral(tl_deferred *base, tl_code code, tl_error *err)
{
    deferral *d = (deferral *)base;
    bool done = !d->has_lost;
    if (code || !done)
        tl_ocdbt_edits_free(d->first);
    else
        code = submit_and_free((tl_ocdbt *)d->owner->kv, d->first, &done, err);
    if (!code && !done) code = tl_fail(err, TL_ABORTED, "Another writer came between");
    tl_table_clear(&d->keys, NULL);
    tl_kvstore_release(d->owner);
    free(d);
    return code;
}

/* Called with the flush's lock. */
static deferral *deferral_for(tl_flush *flush, tl_ocdbt *db)
{
    for (tl_deferred *d = flush->deferred; d; d = d->next)
        if (d->finish == finish_deferral && ((deferral *)d)->owner->kv == &db->kv)
            return (deferral *)d;
    deferral *d = malloc(sizeof *d);
    if (d) *d = (deferral){{flush->deferred, finish_deferral}, .end = &d->first};
    if (!d || tl_kv_handle(&db->kv, "", &d->owner, NULL)) {
        free(d);
        return NULL;
    }
    flush->deferred = &d->base;
    return d;
}

static tl_code defer(const writer *w, tl_ocdbt_edit *edit, tl_error *err)
{
    const tl_ocdbt_entry *entry = &edit->entry;
    tl_ocdbt_edit *due = NULL;
    tl_lock(w->flush);
    deferral *d = deferral_for(w->flush, w->db);
    if (d && w->flush->is_optimistic) {
        /* A condition that was read before an earlier edit of the key is out of date. */
        const size_t count = d->keys.count;
        if (!tl_table_insert(&d->keys, w->key, strlen(w->key)))
            d = NULL;
        else if (edit->is_conditional && d->keys.count == count)
            d->has_lost = true;
        if (edit->is_conditional) w->flush->has_assumed_conditions = true;
    }
    if (d) {
        *d->end = edit;
        d->end = &edit->next;
        d->bytes += (int64_t)sizeof *edit + entry->key.size +
                    (entry->location.path ? 0 : entry->location.size);
    }
    /* An optimistic flush that loses is repeated, which must not undo what others wrote after it.
     */
    if (d && d->bytes > MOST_DEFERRED && !w->flush->is_optimistic) {
        due = d->first;
        d->first = NULL;
        d->end = &d->first;
        d->bytes = 0;
    }
    tl_unlock(w->flush);
    if (d) return submit_and_free(w->db, due, &(bool){0}, err);
    tl_ocdbt_edits_free(edit);
    return tl_no_memory(err);
}

/* ---- Edits of an atomic commit ---- */

static tl_code stage(atomic_commit *c, tl_change *change, tl_ocdbt_edit *edit, tl_error *err)
{
    bool noted = edit;
    if (noted && !change->staged) {
        tl_lock(c);
        tl_builder_add(&c->changes, &change, sizeof(void *));
        noted = !c->changes.failed;
        tl_unlock(c);
    }
    tl_ocdbt_edits_free(noted ? change->staged : edit);
    if (!noted) return tl_no_memory(err);
    change->staged = edit;
    return TL_OK;
}

/* ---- Writers ---- */

static tl_code blame_file(const writer *w, tl_code code, tl_error *err)
{
    return tl_kv_wrap(w->db->data, w->db->prefixes[TL_OCDBT_VALUES], "writing a data file in", code,
                      err);
}

/* Gets ready for `size` more bytes, or for a change to those that are there. */
static tl_code make_room(writer *w, int64_t size, tl_error *err)
{
    if (w->shared) {
        tl_object *object = w->shared;
        w->shared = NULL;
        w->location = (tl_ocdbt_location){0};
        const tl_code rc = tl_append_by_reading(&w->base, object, 0, object->size, err);
        tl_object_release(object);
        if (rc) return rc;
    }
    if (w->stream || size <= TL_OCDBT_MOST_SHARED - w->location.size) return TL_OK;
    TL_TRY(tl_ocdbt_file_begin(w->db, &w->file, &w->stream, err));
    const tl_code rc = w->held.length
                           ? w->stream->ops->append(w->stream, w->held.data, w->location.size, err)
                           : TL_OK;
    free(w->held.data);
    w->held = (tl_builder){0};
    return blame_file(w, rc, err);
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(make_room(w, size, err));
    tl_count(tl_ocdbt_store.metrics, TL_BYTES_WRITTEN, size);
    w->location.size += size;
    if (w->stream) return blame_file(w, w->stream->ops->append(w->stream, data, size, err), err);
    tl_builder_add(&w->held, data, (size_t)size);
    return w->held.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    writer *w = (writer *)base;
    tl_ocdbt_location location;
    if (w->location.size || w->shared || size != object->size ||
        !tl_ocdbt_can_share(w->db, object, &w->arena, &location))
        return tl_append_by_reading(base, object, offset, size, err);
    tl_ref(&object->refs);
    w->shared = object;
    w->location = location;
    return TL_OK;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(make_room(w, 0, err));
    if (w->stream)
        return blame_file(w, w->stream->ops->patch_start(w->stream, data, size, err), err);
    if (size) memcpy(w->held.data, data, (size_t)size);
    return TL_OK;
}

/* Until there is a manifest, the config is the one that we would give it. */
static tl_code inline_limit(tl_ocdbt *db, int64_t *out, tl_error *err)
{
    tl_ocdbt_manifest *manifest = NULL;
    tl_lock(db);
    const bool must_look = !db->knows_config && !db->has_looked && !db->assumes_config;
    tl_unlock(db);
    if (must_look) TL_TRY(tl_ocdbt_manifest_load(db, &manifest, NULL, err));
    tl_ocdbt_manifest_release(manifest);
    tl_lock(db);
    db->has_looked = true;
    *out = (db->knows_config ? db->config : db->if_new).max_inline;
    tl_unlock(db);
    return TL_OK;
}

static bool may_hold(const writer *w)
{
    const int64_t size = w->location.size;
    if (w->commit) return atomic_fetch_add(&w->commit->inline_bytes, size) + size <= MOST_INLINE;
    if (!w->flush || !w->flush->is_optimistic) return true;
    tl_lock(w->flush);
    const deferral *d = deferral_for(w->flush, w->db);
    const bool has_room = d && d->bytes + size <= MOST_INLINE;
    tl_unlock(w->flush);
    return has_room;
}

/* Gives the value its location, unless it is to lie in its leaf. */
static tl_code settle(writer *w, tl_error *err)
{
    const int64_t size = w->location.size;
    int64_t limit;
    if (w->shared || !size) return TL_OK;
    if (w->stream) return tl_ocdbt_file_finish(w->file, &w->location, err);
    TL_TRY(inline_limit(w->db, &limit, err));
    if (size <= limit && may_hold(w)) return TL_OK;
    return tl_ocdbt_file_append(w->db, TL_OCDBT_VALUES, (tl_bytes){w->held.data, size}, &w->file,
                                &w->location, err);
}

static tl_code commit_value(tl_writer *base, bool erase, const tl_generation *if_equal,
                            tl_generation *result, tl_error *err)
{
    writer *w = (writer *)base;
    tl_ocdbt_entry entry = {{w->key, (int64_t)strlen(w->key)}};
    result->length = 0;
    TL_TRY(tl_work_check(err));
    if (!erase) {
        TL_TRY(settle(w, err));
        entry.location = w->location;
        entry.data = w->held.data;
    }
    tl_ocdbt_edit *edit =
        tl_ocdbt_edit_create(erase ? TL_OCDBT_ERASE : TL_OCDBT_PUT, &entry, if_equal);
    if (!edit) return tl_no_memory(err);
    if (!erase) {
        edit->file = w->file;
        w->file = NULL;
    }
    const tl_generation generation = tl_ocdbt_generation(erase ? NULL : &edit->entry);
    const bool can_wait = w->flush && (!if_equal || w->flush->is_optimistic);
    bool done = true;
    TL_TRY(w->commit  ? stage(w->commit, w->change, edit, err)
           : can_wait ? defer(w, edit, err)
                      : submit_and_free(w->db, edit, &done, err));
    if (done) *result = generation;
    return TL_OK;
}

static void destroy_writer(tl_writer *base)
{
    writer *w = (writer *)base;
    tl_ocdbt_file_release(w->file);
    tl_object_release(w->shared);
    tl_arena_free(&w->arena);
    free(w->held.data);
    free(w);
}

tl_code tl_ocdbt_check_writable(const tl_ocdbt *db, tl_error *err)
{
    const tl_json *version = tl_json_get(db->kv.spec, "version");
    if (version)
        return tl_invalid(err, "Writing is not supported with version=%s%s specified",
                          tl_json_str(version) ? "" : "v", version->text);
    if (!db->is_coordinated) return TL_OK;
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "The OCDBT coordinator is not supported. Leave out its \"address\": concurrent "
                   "writers are safe without it");
}

tl_code tl_ocdbt_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                             tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = append,
                                      .append_stored = append_stored,
                                      .patch_start = patch_start,
                                      .commit = commit_value,
                                      .destroy = destroy_writer};
    TL_TRY(tl_ocdbt_check_writable((tl_ocdbt *)kv, err));
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    writer *w = malloc(sizeof *w + strlen(key) + 1);
    if (!w) return tl_no_memory(err);
    *w = (writer){{&ops}, (tl_ocdbt *)kv, options->flush};
    memcpy(w->key, key, strlen(key) + 1);
    *out = &w->base;
    return TL_OK;
}

/* ---- Atomic commits ---- */

static tl_code begin_change(tl_commit *commit, tl_change *change, tl_writer **out, tl_error *err)
{
    TL_TRY(tl_ocdbt_begin_write(change->store->kv, change->key, &(tl_write_options){0}, out, err));
    tl_count(tl_ocdbt_store.metrics, TL_WRITES, 1);
    ((writer *)*out)->commit = (atomic_commit *)commit;
    ((writer *)*out)->change = change;
    return TL_OK;
}

/* An old version cannot change, so there is nothing to require of it. */
static tl_code require(tl_commit *commit, tl_change *change, const tl_generation *generation,
                       tl_error *err)
{
    const tl_ocdbt_entry entry = {{change->key, (int64_t)strlen(change->key)}};
    const bool is_old = ((tl_ocdbt *)change->store->kv)->is_old;
    return stage((atomic_commit *)commit, change,
                 tl_ocdbt_edit_create(TL_OCDBT_REQUIRE, &entry, is_old ? NULL : generation), err);
}

static tl_code publish(tl_commit *commit, bool *done, tl_error *err)
{
    const atomic_commit *c = (atomic_commit *)commit;
    tl_change *const *changes = (void *)c->changes.data;
    const size_t count = c->changes.length / sizeof(void *);
    tl_ocdbt_edit *edits = NULL;
    for (size_t i = count; i-- > 0; edits = changes[i]->staged)
        ((tl_ocdbt_edit *)changes[i]->staged)->next = edits;
    *done = true;
    const tl_code rc = edits ? tl_ocdbt_submit(c->db, edits, done, err) : TL_OK;
    for (size_t i = 0; i < count; i++) {
        tl_ocdbt_edit *edit = changes[i]->staged;
        edit->next = NULL;
        changes[i]->conflicted = edit->conflicted;
    }
    return rc;
}

static void destroy_commit(tl_commit *commit)
{
    atomic_commit *c = (atomic_commit *)commit;
    tl_change *const *changes = (void *)c->changes.data;
    for (size_t i = 0; i < c->changes.length / sizeof(void *); i++) {
        tl_ocdbt_edits_free(changes[i]->staged);
        changes[i]->staged = NULL;
    }
    free(c->changes.data);
    free(c);
}

tl_code tl_ocdbt_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                              tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = begin_change,
                                      .require = require,
                                      .publish = publish,
                                      .destroy = destroy_commit};
    atomic_commit *c = calloc(1, sizeof *c);
    *out = (tl_commit *)c;
    if (!c) return tl_no_memory(err);
    c->base.ops = &ops;
    c->db = (tl_ocdbt *)stores[0]->kv;
    return TL_OK;
}
