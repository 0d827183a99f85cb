/* Turns writes to the `ocdbt` store into edits, and decides when those are committed.
 *
 * A conditional write must know its outcome, so it commits at once, with whoever else is waiting.
 * Other writes, and optimistic ones, are staged in a commit: a transaction's, or their flush's.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "kv/spilling.h"
#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

/* Once a commit holds this much, small values go to data files too. */
#define MOST_INLINE (64 * TL_MIB)
/* The commit of a flush that is not optimistic is published early once it holds this much. */
#define MOST_STAGED (32 * TL_MIB)

typedef struct commit {
    tl_commit base;
    tl_kvstore *owner;
    /* Under the lock. */
    tl_ocdbt_edit *first, **end;
    int64_t bytes;
    tl_table keys; /* Of the edits of an optimistic flush. */
    bool has_lost;
    tl_table loaded; /* The files of changes that were saved elsewhere, by path. */
} commit;

typedef struct writer {
    tl_spilling_writer value;
    tl_ocdbt *db;
    tl_flush *flush;
    commit *commit; /* NULL until it is known that the edit is staged. */
    tl_change *change;
    bool may_stream;
    tl_ocdbt_file *file;
    tl_ocdbt_location location; /* Of a shared value, and of any once it is settled. */
    tl_arena arena;
    char key[];
} writer;

static tl_code submit_and_free(tl_ocdbt *db, tl_ocdbt_edit *edits, bool *done, tl_error *err)
{
    const tl_code rc = edits ? tl_ocdbt_submit(db, edits, done, err) : TL_OK;
    tl_ocdbt_edits_free(edits);
    return rc;
}

/* ---- Staging ---- */

static tl_code begin_commit(tl_kv *kv, tl_commit **out, tl_error *err);

static tl_code join_flush(writer *w, tl_error *err)
{
    tl_commit *joined;
    TL_TRY(tl_flush_join(w->flush, &w->db->kv, begin_commit, &joined, err));
    w->commit = (commit *)joined;
    return TL_OK;
}

/* Called with the lock. */
static void add_edit(commit *c, tl_change *change, tl_ocdbt_edit *edit)
{
    const tl_ocdbt_entry *entry = &edit->entry;
    *c->end = edit;
    c->end = &edit->next;
    c->bytes +=
        (int64_t)sizeof *edit + entry->key.size + (entry->location.path ? 0 : entry->location.size);
    edit->change = change;
    if (change) change->staged = edit;
}

static tl_code stage(const writer *w, tl_ocdbt_edit *edit, tl_error *err)
{
    commit *c = w->commit;
    const bool is_optimistic = w->flush && w->flush->is_optimistic;
    tl_ocdbt_edit *due = NULL;
    tl_lock(c);
    const size_t known = c->keys.count;
    const bool failed = is_optimistic && !tl_table_insert(&c->keys, w->key, strlen(w->key));
    if (is_optimistic && edit->is_conditional) {
        w->flush->has_assumed_conditions = true;
        /* A condition that was read before an earlier edit of the key is out of date. */
        c->has_lost |= c->keys.count == known;
    }
    add_edit(c, w->change, edit);
    /* An optimistic flush that loses is repeated, which must not undo what others wrote after it.
     */
    if (w->flush && !is_optimistic && c->bytes > MOST_STAGED) {
        due = c->first;
        c->first = NULL;
        c->end = &c->first;
        c->bytes = 0;
    }
    tl_unlock(c);
    return failed ? tl_no_memory(err) : submit_and_free(w->db, due, &(bool){0}, err);
}

/* ---- Writers ---- */

static tl_code blame_file(const tl_spilling_writer *value, tl_code code, tl_error *err)
{
    const writer *w = (const writer *)value;
    return tl_kv_wrap(w->db->data, w->db->prefixes[TL_OCDBT_VALUES], "writing a data file in", code,
                      err);
}

static tl_code begin_stream(tl_spilling_writer *value, int64_t size, tl_error *err)
{
    writer *w = (writer *)value;
    return tl_ocdbt_file_begin(w->db, w->may_stream, &w->file, &value->stream, err);
}

static bool can_share(tl_spilling_writer *value, tl_object *object)
{
    writer *w = (writer *)value;
    return tl_ocdbt_can_share(w->db, object, &w->arena, &w->location);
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
    if (!w->commit) return true;
    tl_lock(w->commit);
    const bool has_room = w->commit->bytes + w->location.size <= MOST_INLINE;
    tl_unlock(w->commit);
    return has_room;
}

/* Gives the value its location, unless it is to lie in its leaf. */
static tl_code settle(writer *w, tl_error *err)
{
    const int64_t size = w->value.size;
    int64_t limit;
    if (w->value.shared) return TL_OK;
    w->location = (tl_ocdbt_location){.size = size};
    if (!size) return TL_OK;
    if (w->value.stream) return tl_ocdbt_file_finish(w->file, &w->location, err);
    TL_TRY(inline_limit(w->db, &limit, err));
    if (size <= limit && may_hold(w)) return TL_OK;
    return tl_ocdbt_file_append(w->db, TL_OCDBT_VALUES, (tl_bytes){w->value.held.data, size},
                                &w->file, &w->location, err);
}

static tl_code commit_value(tl_writer *base, bool erase, const tl_generation *if_equal,
                            tl_generation *result, tl_error *err)
{
    writer *w = (writer *)base;
    tl_ocdbt_entry entry = {{w->key, (int64_t)strlen(w->key)}};
    result->length = 0;
    TL_TRY(tl_work_check(err));
    if (w->flush && (!if_equal || w->flush->is_optimistic)) TL_TRY(join_flush(w, err));
    if (!erase) {
        TL_TRY(settle(w, err));
        entry.location = w->location;
        entry.data = w->value.held.data;
    }
    tl_ocdbt_edit *edit =
        tl_ocdbt_edit_create(erase ? TL_OCDBT_ERASE : TL_OCDBT_PUT, &entry, if_equal);
    if (!edit) return tl_no_memory(err);
    if (!erase) {
        edit->file = w->file;
        w->file = NULL;
    }
    const tl_generation generation = tl_ocdbt_generation(erase ? NULL : &edit->entry);
    bool done = true;
    TL_TRY(w->commit ? stage(w, edit, err) : submit_and_free(w->db, edit, &done, err));
    if (done) *result = generation;
    return TL_OK;
}

static void destroy_writer(tl_writer *base)
{
    writer *w = (writer *)base;
    tl_ocdbt_file_release(w->file);
    tl_arena_free(&w->arena);
    tl_spilling_free(&w->value);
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
    static const tl_writer_ops ops = {TL_SPILLING_OPS, .commit = commit_value,
                                      .destroy = destroy_writer};
    static const tl_spilling_ops spilling = {.store = &tl_ocdbt_store,
                                             .can_share = can_share,
                                             .begin_stream = begin_stream,
                                             .blame = blame_file};
    TL_TRY(tl_ocdbt_check_writable((tl_ocdbt *)kv, err));
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    writer *w = malloc(sizeof *w + strlen(key) + 1);
    if (!w) return tl_no_memory(err);
    *w = (writer){.value = {.base.ops = &ops, .ops = &spilling, .most_held = TL_OCDBT_MOST_SHARED},
                  .db = (tl_ocdbt *)kv,
                  .flush = options->flush,
                  .may_stream = options->may_stream};
    memcpy(w->key, key, strlen(key) + 1);
    *out = &w->value.base;
    return TL_OK;
}

/* ---- Commits ---- */

static tl_code begin_change(tl_commit *base, tl_change *change, tl_writer **out, tl_error *err)
{
    const tl_write_options options = {.may_stream = true};
    TL_TRY(tl_ocdbt_begin_write(change->store->kv, change->key, &options, out, err));
    tl_count(tl_ocdbt_store.metrics, TL_WRITES, 1);
    ((writer *)*out)->commit = (commit *)base;
    ((writer *)*out)->change = change;
    return TL_OK;
}

/* An old version cannot change, so there is nothing to require of it. */
static tl_code require(tl_commit *base, tl_change *change, const tl_generation *generation,
                       tl_error *err)
{
    const tl_ocdbt_entry entry = {.key = {change->key, (int64_t)strlen(change->key)}};
    const bool is_old = ((tl_ocdbt *)change->store->kv)->is_old;
    tl_ocdbt_edit *edit =
        tl_ocdbt_edit_create(TL_OCDBT_REQUIRE, &entry, is_old ? NULL : generation);
    if (!edit) return tl_no_memory(err);
    tl_lock(base);
    add_edit((commit *)base, change, edit);
    tl_unlock(base);
    return TL_OK;
}

static tl_ocdbt *database_of(const tl_commit *base)
{
    return (tl_ocdbt *)((const commit *)base)->owner->kv;
}

static tl_code open_change(tl_commit *base, tl_change *change, tl_object **out, tl_error *err)
{
    const tl_ocdbt_edit *edit = change->staged;
    if (edit->file) TL_TRY(tl_ocdbt_file_seal(edit->file, err));
    return tl_ocdbt_value_open(database_of(base), &edit->entry, out, err);
}

/* A saved value is "=" and its bytes, or else "BASE_LENGTH OFFSET SIZE PATH". */
static tl_code save_change(tl_commit *base, tl_change *change, tl_builder *out, tl_error *err)
{
    const tl_ocdbt_edit *edit = change->staged;
    const tl_ocdbt_location *at = &edit->entry.location;
    if (edit->file) TL_TRY(tl_ocdbt_file_save(edit->file, err));
    if (at->path)
        tl_builder_printf(out, "%" PRId64 " %" PRId64 " %" PRId64 " %s", at->base_length,
                          at->offset, at->size, at->path);
    else
        tl_builder_put(out, "=");
    if (!at->path) tl_builder_add(out, edit->entry.data, (size_t)at->size);
    return TL_OK;
}

/* `text` is terminated. */
static bool parse_saved(tl_bytes text, tl_ocdbt_entry *out)
{
    tl_ocdbt_location *at = &out->location;
    if (*text.data == '=') {
        out->data = text.data + 1;
        return (at->size = text.size - 1) <= TL_OCDBT_MAX_INLINE;
    }
    int64_t *const numbers[] = {&at->base_length, &at->offset, &at->size};
    at->path = text.data;
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        char *end;
        *numbers[i] = strtoll(at->path, &end, 10);
        if (*end != ' ' || *numbers[i] < 0 || *numbers[i] > INT64_MAX / 2) return false;
        at->path = end + 1;
    }
    return *at->path && at->base_length <= (int64_t)strlen(at->path) &&
           !tl_ocdbt_leaves_folder(at->path);
}

static tl_code load_change(tl_commit *base, tl_change *change, tl_bytes saved, tl_error *err)
{
    commit *c = (commit *)base;
    tl_ocdbt_entry entry = {.key = {change->key, (int64_t)strlen(change->key)}};
    if (!parse_saved(saved, &entry)) return tl_ocdbt_damaged(err, "A saved change is damaged");
    const char *path = entry.location.path;
    tl_entry *file = path ? tl_table_insert(&c->loaded, path, strlen(path)) : NULL;
    if (path && !file) return tl_no_memory(err);
    if (file && !file->value) {
        tl_ocdbt_file *adopted;
        TL_TRY(tl_ocdbt_file_adopt(database_of(base), path, &adopted, err));
        file->value = adopted;
    }
    tl_ocdbt_edit *edit = tl_ocdbt_edit_create(TL_OCDBT_PUT, &entry, NULL);
    if (!edit) return tl_no_memory(err);
    if (file) tl_ocdbt_file_retain(edit->file = file->value);
    tl_lock(c);
    add_edit(c, change, edit);
    tl_unlock(c);
    return TL_OK;
}

static void release_file(void *file)
{
    tl_ocdbt_file_release(file);
}

/* Drops the edits of changes that have been staged anew. */
static void drop_superseded(commit *c)
{
    c->end = &c->first;
    for (tl_ocdbt_edit *edit; (edit = *c->end);) {
        if (!edit->change || edit->change->staged == edit) {
            c->end = &edit->next;
            continue;
        }
        *c->end = edit->next;
        edit->next = NULL;
        tl_ocdbt_edits_free(edit);
    }
}

static tl_code publish(tl_commit *base, bool *done, tl_error *err)
{
    commit *c = (commit *)base;
    drop_superseded(c);
    *done = !c->has_lost;
    if (*done && c->first)
        TL_TRY(tl_ocdbt_submit_guarded(database_of(base), c->first, base, done, err));
    for (const tl_ocdbt_edit *edit = c->first; edit; edit = edit->next)
        if (edit->change) edit->change->conflicted = edit->conflicted;
    return TL_OK;
}

static void destroy_commit(tl_commit *base)
{
    commit *c = (commit *)base;
    for (const tl_ocdbt_edit *edit = c->first; edit; edit = edit->next)
        if (edit->change) edit->change->staged = NULL;
    tl_ocdbt_edits_free(c->first);
    tl_table_clear(&c->keys, NULL);
    tl_table_clear(&c->loaded, release_file);
    tl_kvstore_release(c->owner);
    free(c);
}

static tl_code begin_commit(tl_kv *kv, tl_commit **out, tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = begin_change,
                                      .require = require,
                                      .publish = publish,
                                      .destroy = destroy_commit,
                                      .open = open_change,
                                      .save = save_change,
                                      .load = load_change};
    commit *c = malloc(sizeof *c);
    *out = NULL;
    if (c) *c = (commit){.base = {.ops = &ops}, .end = &c->first};
    if (!c || tl_kv_handle(kv, "", &c->owner, NULL)) {
        free(c);
        return tl_no_memory(err);
    }
    *out = &c->base;
    return TL_OK;
}

tl_code tl_ocdbt_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                              tl_error *err)
{
    return begin_commit(stores[0]->kv, out, err);
}
