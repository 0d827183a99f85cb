/* A commit while it is staged: its edits, and the files that its small chunks share. */
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/icechunk/parts.h"

/* Icechunk's own default. Once a commit holds much, even such chunks go to files. */
enum { LARGEST_INLINE = 512 };
#define MOST_INLINE (64 * TL_MIB)
#define SHARED_FILE_BYTES (8 * TL_MIB)

/* ---- Shared files ---- */

/* Other threads' edits refer to the file too, so a failure is the whole commit's. */
static tl_code store_shared(tl_icechunk_commit *c, tl_builder file, tl_icechunk_id id,
                            tl_error *err)
{
    tl_error failure;
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, &id);
    const tl_code rc =
        file.failed
            ? tl_no_memory(&failure)
            : tl_icechunk_store_file(c->db, path.text, (tl_bytes){file.data, (int64_t)file.length},
                                     NULL, &failure);
    free(file.data);
    if (!rc) return TL_OK;
    if (err) *err = failure;
    tl_lock(c);
    c->failure = failure;
    tl_unlock(c);
    return rc;
}

tl_code tl_icechunk_commit_place(tl_icechunk_commit *c, tl_icechunk_ref *ref, tl_error *err)
{
    tl_builder full = {0};
    tl_lock(c);
    if (!ref->size || (ref->size <= LARGEST_INLINE && c->inline_bytes < MOST_INLINE)) {
        c->inline_bytes += ref->size;
        tl_unlock(c);
        return TL_OK;
    }
    if (!c->shared_file.length) {
        c->shared_id = tl_icechunk_new_id();
        tl_builder_add(&c->shared_ids, &c->shared_id, sizeof c->shared_id);
    }
    const tl_icechunk_ref placed = {.kind = TL_ICECHUNK_NATIVE,
                                    .file = c->shared_id,
                                    .offset = (int64_t)c->shared_file.length,
                                    .size = ref->size};
    tl_builder_add(&c->shared_file, ref->data, (size_t)ref->size);
    if (c->shared_file.failed ||
        placed.offset + placed.size > SHARED_FILE_BYTES - TL_ICECHUNK_MOST_SHARED) {
        full = c->shared_file;
        c->shared_file = (tl_builder){0};
    }
    tl_unlock(c);
    *ref = placed;
    return full.data || full.failed ? store_shared(c, full, placed.file, err) : TL_OK;
}

tl_code tl_icechunk_commit_seal(tl_icechunk_commit *c, tl_error *err)
{
    if (c->epoch != tl_process_epoch())
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The write was begun before the process forked");
    if (c->failure.code && err) *err = c->failure;
    TL_TRY(c->failure.code);
    const tl_builder file = c->shared_file;
    c->shared_file = (tl_builder){0};
    return file.data ? store_shared(c, file, c->shared_id, err) : TL_OK;
}

/* ---- Edits ---- */

/* What a forked child inherits is still the parent's to finish or to discard. */
static void discard_chunks(const tl_icechunk_commit *c, const tl_icechunk_id *file)
{
    if (!c->keeps_files && c->epoch == tl_process_epoch())
        tl_icechunk_discard_file(c->db, tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, file).text);
}

static void free_edit(const tl_icechunk_commit *c, tl_icechunk_edit *edit)
{
    if (edit && edit->owns_file) discard_chunks(c, &edit->ref.file);
    free(edit);
}

/* A key that no repository can hold is absent, and can only be required to stay so. */
static tl_icechunk_edit *copy_edit(const tl_icechunk_edit *from)
{
    tl_icechunk_key key;
    if (!tl_icechunk_key_parse(from->key, &key)) key = (tl_icechunk_key){0};
    const size_t index_size = (size_t)key.rank * sizeof *key.index;
    tl_icechunk_edit *edit = malloc(sizeof *edit + index_size + tl_icechunk_ref_room(&from->ref));
    if (!edit) return NULL;
    *edit = *from;
    edit->path_length = key.path_length;
    edit->is_chunk = key.is_chunk;
    edit->rank = key.rank;
    edit->index = memcpy(edit + 1, key.index, index_size);
    tl_icechunk_ref_move(&edit->ref, (char *)(edit + 1) + index_size);
    return edit;
}

tl_code tl_icechunk_commit_stage(tl_icechunk_commit *c, const tl_icechunk_edit *given,
                                 tl_flush *flush, tl_error *err)
{
    tl_icechunk_edit *edit = copy_edit(given), *former = NULL;
    if (!edit) return tl_no_memory(err);
    tl_lock(c);
    tl_entry *entry = tl_table_insert(&c->edits, given->key, strlen(given->key));
    if (entry) {
        former = entry->value;
        entry->value = edit;
        edit->key = entry->key;
    }
    if (flush && edit->condition.length) {
        flush->has_assumed_conditions = true;
        /* A condition that was read before an earlier edit of the key is out of date. */
        c->has_lost |= former != NULL;
    }
    tl_unlock(c);
    free_edit(c, former);
    if (!entry) free(edit);
    return entry ? TL_OK : tl_no_memory(err);
}

static tl_code require(tl_commit *base, tl_change *change, const tl_generation *generation,
                       tl_error *err)
{
    const tl_icechunk_edit edit = {.key = change->key, .condition = *generation, .change = change};
    return tl_icechunk_commit_stage((tl_icechunk_commit *)base, &edit, NULL, err);
}

/* ---- Publishing ---- */

typedef struct publishing {
    const tl_icechunk_commit *commit;
    bool holds;
} publishing;

static tl_code propose(void *arg, tl_icechunk_proposal *proposal, tl_error *err)
{
    publishing *p = arg;
    const tl_commit *base = &p->commit->base;
    p->holds = !base->guard || base->guard(base->guard_arg);
    if (!p->holds) return TL_OK;
    return tl_icechunk_apply(proposal, &p->commit->edits, p->commit->base.message, &p->holds, err);
}

static tl_code publish(tl_commit *base, bool *done, tl_error *err)
{
    tl_icechunk_commit *c = (tl_icechunk_commit *)base;
    publishing p = {.commit = c, .holds = !c->has_lost};
    *done = false;
    if (p.holds && c->edits.count) {
        TL_TRY(tl_icechunk_commit_seal(c, err));
        TL_TRY(tl_icechunk_update(c->db, propose, &p, &c->keeps_files, err));
    }
    for (const tl_entry *entry = c->edits.oldest; entry; entry = entry->newer) {
        const tl_icechunk_edit *edit = entry->value;
        if (edit->change) edit->change->conflicted = edit->conflicted;
    }
    *done = p.holds;
    return TL_OK;
}

static void destroy(tl_commit *base)
{
    tl_icechunk_commit *c = (tl_icechunk_commit *)base;
    for (const tl_entry *entry = c->edits.oldest; entry; entry = entry->newer)
        free_edit(c, entry->value);
    for (size_t at = 0; at < c->shared_ids.length; at += sizeof c->shared_id)
        discard_chunks(c, (tl_icechunk_id *)(c->shared_ids.data + at));
    tl_table_clear(&c->edits, NULL);
    free(c->shared_file.data);
    free(c->shared_ids.data);
    tl_kvstore_release(c->owner);
    free(c);
}

tl_code tl_icechunk_commit_create(tl_kv *kv, tl_commit **out, tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = tl_icechunk_begin_change,
                                      .require = require,
                                      .publish = publish,
                                      .destroy = destroy,
                                      .prepare = tl_icechunk_prepare};
    tl_icechunk_commit *c = calloc(1, sizeof *c);
    *out = NULL;
    if (!c || tl_kv_handle(kv, "", &c->owner, NULL)) {
        free(c);
        return tl_no_memory(err);
    }
    c->base.ops = &ops;
    c->db = (tl_icechunk *)kv;
    c->epoch = tl_process_epoch();
    *out = &c->base;
    return TL_OK;
}

tl_code tl_icechunk_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                                 tl_error *err)
{
    *out = NULL;
    TL_TRY(tl_icechunk_check_writable((tl_icechunk *)stores[0]->kv, err));
    return tl_icechunk_commit_create(stores[0]->kv, out, err);
}
