/* A commit while it is staged: its edits, and the files that its small chunks share. */
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/icechunk/parts.h"

/* Icechunk's own default. Once a commit holds much, even such chunks go to files. */
enum { LARGEST_INLINE = 512 };
#define MOST_INLINE (64 * TL_MIB)
#define SHARED_FILE_BYTES (8 * TL_MIB)

/* ---- Shared files ---- */

enum { UNSTORED, STORED, KEPT };

/* Called with the lock, and returns without it. Other threads' edits refer to the file too, so a
 * failure is the whole commit's. */
static tl_code store_filled(tl_icechunk_commit *c, tl_error *err)
{
    tl_entry *file = c->filling;
    const tl_builder bytes = c->filled;
    c->filling = NULL;
    c->filled = (tl_builder){0};
    tl_unlock(c);
    tl_error failure;
    const tl_icechunk_path path =
        tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, (tl_icechunk_id *)file->key);
    const tl_code rc =
        bytes.failed
            ? tl_no_memory(&failure)
            : tl_icechunk_store_file(c->db, path.text,
                                     (tl_bytes){bytes.data, (int64_t)bytes.length}, NULL, &failure);
    free(bytes.data);
    if (rc && err) *err = failure;
    tl_lock(c);
    file->cost = STORED;
    if (rc) c->failure = failure;
    c->events++;
    tl_unlock(c);
    tl_wake_all(&c->events);
    return rc;
}

tl_code tl_icechunk_commit_place(tl_icechunk_commit *c, tl_icechunk_ref *ref, tl_error *err)
{
    tl_lock(c);
    const bool stays = !ref->size || (ref->size <= LARGEST_INLINE && c->inline_bytes < MOST_INLINE);
    if (stays) c->inline_bytes += ref->size;
    if (!stays && !c->filling) {
        const tl_icechunk_id id = tl_icechunk_new_id();
        c->filling = tl_table_insert(&c->shared_files, &id, sizeof id);
    }
    if (stays || !c->filling) {
        tl_unlock(c);
        return stays ? TL_OK : tl_no_memory(err);
    }
    const int64_t offset = (int64_t)c->filled.length;
    tl_builder_add(&c->filled, ref->data, (size_t)ref->size);
    *ref = (tl_icechunk_ref){.kind = TL_ICECHUNK_NATIVE, .offset = offset, .size = ref->size};
    memcpy(&ref->file, c->filling->key, sizeof ref->file);
    if (c->filled.failed || offset + ref->size > SHARED_FILE_BYTES - TL_ICECHUNK_MOST_SHARED)
        return store_filled(c, err);
    tl_unlock(c);
    return TL_OK;
}

tl_code tl_icechunk_commit_seal(tl_icechunk_commit *c, const tl_icechunk_id *id, bool keep,
                                tl_error *err)
{
    if (c->epoch != tl_process_epoch())
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The write was begun before the process forked");
    tl_lock(c);
    tl_entry *file = id ? tl_table_find(&c->shared_files, id, sizeof *id) : c->filling;
    while (file && file->cost == UNSTORED) {
        const uint32_t seen = c->events;
        if (file == c->filling) {
            store_filled(c, NULL);
        } else {
            tl_unlock(c);
            tl_wait(&c->events, seen, -1);
        }
        tl_lock(c);
    }
    const tl_code rc = c->failure.code;
    if (rc && err) *err = c->failure;
    if (!rc && file && keep) file->cost = KEPT;
    tl_unlock(c);
    return rc;
}

/* ---- Edits ---- */

/* What a forked child inherits is still the parent's to finish or to discard. */
static void discard_chunks(tl_icechunk_commit *c, const tl_icechunk_id *file)
{
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, file);
    if (c->keeps_files || c->cannot_discard || c->epoch != tl_process_epoch()) return;
    if (!tl_icechunk_discard_file(c->db, path.text)) c->cannot_discard = true;
}

static void free_edit(tl_icechunk_commit *c, tl_icechunk_edit *edit)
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
        if (edit->change) edit->change->staged = edit;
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

static tl_code open_change(tl_commit *base, tl_change *change, tl_object **out, tl_error *err)
{
    tl_icechunk_commit *c = (tl_icechunk_commit *)base;
    const tl_icechunk_ref *ref = &((tl_icechunk_edit *)change->staged)->ref;
    TL_TRY(tl_icechunk_commit_seal(c, &ref->file, false, err));
    return tl_icechunk_value_open(c->db, ref, out, err);
}

tl_code tl_icechunk_commit_adopt(tl_icechunk_commit *c, const tl_icechunk_id *id, tl_error *err)
{
    tl_lock(c);
    bool exists = tl_table_find(&c->shared_files, id, sizeof *id);
    tl_unlock(c);
    if (exists) return TL_OK;
    TL_TRY(tl_kv_exists(c->db->base, tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, id).text, &exists,
                        err));
    if (!exists) return tl_fail(err, TL_NOT_FOUND, "The chunk's file has been deleted");
    tl_lock(c);
    tl_entry *file = tl_table_insert(&c->shared_files, id, sizeof *id);
    if (file) file->cost = KEPT;
    tl_unlock(c);
    return file ? TL_OK : tl_no_memory(err);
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
        TL_TRY(tl_icechunk_commit_seal(c, NULL, false, err));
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
    for (const tl_entry *file = c->shared_files.oldest; file; file = file->newer)
        if (file->cost == STORED) discard_chunks(c, (const tl_icechunk_id *)file->key);
    tl_table_clear(&c->edits, NULL);
    tl_table_clear(&c->shared_files, NULL);
    free(c->filled.data);
    tl_kvstore_release(c->owner);
    free(c);
}

tl_code tl_icechunk_commit_create(tl_kv *kv, tl_commit **out, tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = tl_icechunk_begin_change,
                                      .require = require,
                                      .publish = publish,
                                      .destroy = destroy,
                                      .prepare = tl_icechunk_prepare,
                                      .open = open_change,
                                      .save = tl_icechunk_save_change,
                                      .load = tl_icechunk_load_change};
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
