/* Turns writes to the `icechunk` store into edits.
 *
 * A conditional write must know its outcome, so it is a commit of its own. Other writes, and
 * optimistic ones, are staged in a commit: a transaction's, or their flush's.
 */
#include <stdlib.h>

#include "kv/spilling.h"
#include "stores/icechunk/parts.h"

typedef struct writer {
    tl_spilling_writer value;
    tl_icechunk *db;
    tl_flush *flush;
    tl_commit *commit; /* Of the change, if it is one. */
    tl_change *change;
    bool may_stream, is_chunk;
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
static tl_code blame_file(const tl_spilling_writer *value, tl_code code, tl_error *err)
{
    const writer *w = (const writer *)value;
    if (!code) return TL_OK;
    return tl_kv_wrap(w->db->base, path_of(w).text, "writing",
                      code == TL_ABORTED ? TL_UNAVAILABLE : code, err);
}

static tl_code begin_stream(tl_spilling_writer *value, int64_t size, tl_error *err)
{
    writer *w = (writer *)value;
    if (!w->is_chunk)
        return tl_failure(tl_limit_check(TL_LIMIT_METADATA_BYTES, size, "Its size", err));
    const tl_write_options options = {
        .flush = &w->file_flush, .may_stream = w->may_stream, .is_unconditional = true};
    w->file = tl_icechunk_new_id();
    const tl_scope *scope = tl_scope_switch(NULL);
    const tl_code rc =
        tl_kv_begin_write(w->db->base, path_of(w).text, options, &w->value.stream, err);
    tl_scope_switch(scope);
    return blame_file(value, rc, err);
}

static tl_code end_stream(writer *w, tl_code code, tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    w->owns_file = !code;
    if (!code)
        code = w->value.stream->ops->commit(w->value.stream, false, NULL, &(tl_generation){0}, err);
    w->value.stream->ops->destroy(w->value.stream);
    w->value.stream = NULL;
    code = tl_kv_flush(w->db->base, &w->file_flush, code, err);
    tl_scope_switch(scope);
    return blame_file(&w->value, code, err);
}

static bool can_share(tl_spilling_writer *value, tl_object *object)
{
    const writer *w = (writer *)value;
    return w->is_chunk && tl_icechunk_shared_ref(w->db, object);
}

static tl_code settle(writer *w, tl_icechunk_commit *commit, tl_icechunk_ref *out, tl_error *err)
{
    if (w->value.shared) {
        *out = *tl_icechunk_shared_ref(w->db, w->value.shared);
        return TL_OK;
    }
    if (w->value.stream) {
        *out =
            (tl_icechunk_ref){.kind = TL_ICECHUNK_NATIVE, .file = w->file, .size = w->value.size};
        return end_stream(w, TL_OK, err);
    }
    *out = (tl_icechunk_ref){.kind = TL_ICECHUNK_INLINE,
                             .size = w->value.size,
                             .data = w->value.size ? w->value.held.data : ""};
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
    if (w->value.stream) end_stream(w, TL_CANCELLED, NULL);
    if (w->owns_file) tl_icechunk_discard_file(w->db, path_of(w).text);
    tl_spilling_free(&w->value);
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
    static const tl_writer_ops ops = {TL_SPILLING_OPS, .commit = commit_value, .destroy = destroy};
    static const tl_spilling_ops spilling = {.store = &tl_icechunk_store,
                                             .can_share = can_share,
                                             .begin_stream = begin_stream,
                                             .blame = blame_file};
    const size_t size = strlen(key) + 1;
    tl_icechunk_key parsed;
    TL_TRY(tl_icechunk_check_writable((tl_icechunk *)kv, err));
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    writer *w = calloc(1, sizeof *w + size);
    if (!w) return tl_no_memory(err);
    w->db = (tl_icechunk *)kv;
    w->flush = options->flush;
    w->may_stream = options->may_stream;
    w->is_chunk = tl_icechunk_key_parse(key, &parsed) && parsed.is_chunk;
    w->value =
        (tl_spilling_writer){.base.ops = &ops,
                             .ops = &spilling,
                             .most_held = w->is_chunk ? TL_ICECHUNK_MOST_SHARED
                                                      : tl_limit_value(TL_LIMIT_METADATA_BYTES)};
    memcpy(w->key, key, size);
    *out = &w->value.base;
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
