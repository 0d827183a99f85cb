/* Turns writes to the `icechunk` store into edits.
 *
 * A conditional write must know its outcome, so it is a commit of its own. Other writes, and
 * optimistic ones, are staged in a commit: a transaction's, or their flush's.
 */
#include <stdlib.h>

#include "kv/adapter.h"
#include "stores/icechunk/parts.h"

typedef struct writer {
    tl_writer base;
    tl_icechunk *db;
    tl_flush *flush;
    tl_commit *commit; /* Of the change, if it is one. */
    tl_change *change;
    bool may_stream, is_chunk;
    int64_t size, head_size; /* The second is how much may be patched. */
    /* The value is in one of these three. */
    tl_builder held;
    tl_object *shared;
    tl_writer *stream;
    /* The file of the stream. */
    tl_icechunk_id file;
    tl_flush file_flush;
    bool owns_file;
    char key[];
} writer;

static tl_icechunk_path path_of(const writer *w)
{
    return tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, &w->file);
}

/* TL_ABORTED would say that the commit had met a conflict. */
static tl_code blame_file(const writer *w, tl_code code, tl_error *err)
{
    if (!code) return TL_OK;
    return tl_kv_wrap(w->db->base, path_of(w).text, "writing",
                      code == TL_ABORTED ? TL_UNAVAILABLE : code, err);
}

static tl_code begin_stream(writer *w, tl_error *err)
{
    const tl_write_options options = {
        .flush = &w->file_flush, .may_stream = w->may_stream, .is_unconditional = true};
    w->file = tl_icechunk_new_id();
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_code rc = tl_kv_begin_write(w->db->base, path_of(w).text, options, &w->stream, err);
    tl_scope_switch(scope);
    if (!rc) tl_writer_hold(w->stream, w->head_size);
    if (!rc && w->size) rc = w->stream->ops->append(w->stream, w->held.data, w->size, err);
    free(w->held.data);
    w->held = (tl_builder){0};
    return blame_file(w, rc, err);
}

static tl_code end_stream(writer *w, tl_code code, tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    w->owns_file = !code;
    if (!code) code = w->stream->ops->commit(w->stream, false, NULL, &(tl_generation){0}, err);
    w->stream->ops->destroy(w->stream);
    w->stream = NULL;
    code = tl_kv_flush(w->db->base, &w->file_flush, code, err);
    tl_scope_switch(scope);
    return blame_file(w, code, err);
}

/* Gets ready for `size` more bytes, or for a change to those that are there. */
static tl_code make_room(writer *w, int64_t size, tl_error *err)
{
    tl_object *shared = w->shared;
    w->shared = NULL;
    const tl_code rc =
        shared ? tl_append_by_reading(&w->base, shared, 0, shared->size, err) : TL_OK;
    tl_object_release(shared);
    if (rc || w->stream) return rc;
    if (!w->is_chunk)
        return tl_limit_check(TL_LIMIT_METADATA_BYTES, w->size + size, "Its size", err);
    return w->size + size > TL_ICECHUNK_MOST_SHARED ? begin_stream(w, err) : TL_OK;
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(make_room(w, size, err));
    tl_count(tl_icechunk_store.metrics, TL_BYTES_WRITTEN, size);
    w->size += size;
    if (w->stream) return blame_file(w, w->stream->ops->append(w->stream, data, size, err), err);
    tl_builder_add(&w->held, data, (size_t)size);
    return w->held.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    writer *w = (writer *)base;
    if (!w->is_chunk || w->size || w->shared || size != object->size ||
        !tl_icechunk_shared_ref(w->db, object))
        return tl_append_by_reading(base, object, offset, size, err);
    w->shared = tl_object_retain(object);
    return TL_OK;
}

static void hold(tl_writer *base, int64_t size)
{
    writer *w = (writer *)base;
    if (!w->size) w->head_size = size;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(make_room(w, 0, err));
    if (!w->stream && size) memcpy(w->held.data, data, (size_t)size);
    return w->stream ? blame_file(w, w->stream->ops->patch_start(w->stream, data, size, err), err)
                     : TL_OK;
}

static tl_code settle(writer *w, tl_icechunk_commit *commit, tl_icechunk_ref *out, tl_error *err)
{
    if (w->shared) {
        *out = *tl_icechunk_shared_ref(w->db, w->shared);
        return TL_OK;
    }
    if (w->stream) {
        *out = (tl_icechunk_ref){.kind = TL_ICECHUNK_NATIVE, .file = w->file, .size = w->size};
        return end_stream(w, TL_OK, err);
    }
    *out = (tl_icechunk_ref){
        .kind = TL_ICECHUNK_INLINE, .size = w->size, .data = w->size ? w->held.data : ""};
    return w->is_chunk ? tl_icechunk_commit_place(commit, out, err) : TL_OK;
}

static tl_code stage(writer *w, tl_commit *commit, tl_flush *flush, tl_icechunk_edit *edit,
                     bool erase, tl_error *err)
{
    tl_icechunk_commit *c = (tl_icechunk_commit *)commit;
    if (!erase) {
        TL_TRY(tl_icechunk_key_check(w->key, err));
        TL_TRY(settle(w, c, &edit->ref, err));
    }
    edit->owns_file = w->owns_file;
    TL_TRY(tl_icechunk_commit_stage(c, edit, flush, err));
    w->owns_file = false;
    return TL_OK;
}

static tl_code commit_value(tl_writer *base, bool erase, const tl_generation *if_equal,
                            tl_generation *result, tl_error *err)
{
    writer *w = (writer *)base;
    tl_icechunk_edit edit = {.key = w->key, .is_written = true, .change = w->change};
    tl_flush *flush = w->flush && (!if_equal || w->flush->is_optimistic) ? w->flush : NULL;
    tl_commit *commit = w->commit;
    bool done = true;
    if (if_equal) edit.condition = *if_equal;
    result->length = 0;
    TL_TRY(tl_work_check(err));
    if (!commit)
        TL_TRY(flush ? tl_flush_join(flush, &w->db->kv, tl_icechunk_commit_create, &commit, err)
                     : tl_icechunk_commit_create(&w->db->kv, &commit, err));
    tl_code rc = stage(w, commit, flush, &edit, erase, err);
    if (!w->commit && !flush) {
        if (!rc) rc = commit->ops->publish(commit, &done, err);
        commit->ops->destroy(commit);
    }
    if (!rc && done) *result = tl_icechunk_generation(&edit.ref);
    return rc;
}

static void destroy(tl_writer *base)
{
    writer *w = (writer *)base;
    if (w->stream) end_stream(w, TL_CANCELLED, NULL);
    if (w->owns_file) tl_icechunk_discard_file(w->db, path_of(w).text);
    tl_object_release(w->shared);
    free(w->held.data);
    free(w);
}

tl_code tl_icechunk_check_writable(const tl_icechunk *db, tl_error *err)
{
    if (db->label && db->label_kind == TL_ICECHUNK_BRANCH) return TL_OK;
    return tl_invalid(err, "An Icechunk %s cannot be changed; write to a branch",
                      db->label ? "tag" : "snapshot");
}

tl_code tl_icechunk_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = append,
                                      .append_stored = append_stored,
                                      .hold = hold,
                                      .patch_start = patch_start,
                                      .commit = commit_value,
                                      .destroy = destroy};
    const size_t size = strlen(key) + 1;
    tl_icechunk_key parsed;
    TL_TRY(tl_icechunk_check_writable((tl_icechunk *)kv, err));
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    writer *w = calloc(1, sizeof *w + size);
    if (!w) return tl_no_memory(err);
    w->base.ops = &ops;
    w->db = (tl_icechunk *)kv;
    w->flush = options->flush;
    w->may_stream = options->may_stream;
    w->is_chunk = tl_icechunk_key_parse(key, &parsed) && parsed.is_chunk;
    memcpy(w->key, key, size);
    *out = &w->base;
    return TL_OK;
}

tl_code tl_icechunk_begin_change(tl_commit *commit, tl_change *change, tl_writer **out,
                                 tl_error *err)
{
    TL_TRY(tl_icechunk_begin_write(change->store->kv, change->key,
                                   &(tl_write_options){.may_stream = true}, out, err));
    writer *w = (writer *)*out;
    w->commit = commit;
    w->change = change;
    tl_count(tl_icechunk_store.metrics, TL_WRITES, 1);
    return TL_OK;
}
