/* Publishes a stage in one atomic commit.
 *
 * A private stage is the commit itself, to which values stream as they are written. A claimed one
 * is a folder of ordinary keys, which the commit moves. Its fence is that the same commit deletes
 * the claim, on the condition of its generation.
 */
#include <stdlib.h>

#include "kv/commit.h"
#include "ops/output/output.h"
#include "platform/lock.h"

/* A store that seems empty, and whose writes become the changes of the commit. */
typedef struct pending {
    tl_kv base;
    const tl_output *output;
    const tl_kvstore *store;
    tl_commit *commit;
    tl_table changes; /* By key, with the path. Under the lock. */
} pending;

typedef struct writer {
    tl_wrapping_writer wrap;
    const tl_generation *if_equal;
} writer;

/* The caller's condition is about the empty store, and so holds. */
static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    const writer *self = (writer *)base;
    return self->wrap.inner->ops->commit(self->wrap.inner, erase, self->if_equal, result, err);
}

static tl_change *change_of(pending *self, const char *key)
{
    tl_lock(self);
    tl_entry *entry = tl_table_insert(&self->changes, key, strlen(key));
    if (entry && !entry->value && (entry->value = malloc(sizeof(tl_change))))
        *(tl_change *)entry->value = (tl_change){.store = self->output->target, .key = entry->key};
    tl_change *change = entry ? entry->value : NULL;
    tl_unlock(self);
    return change;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {TL_WRAPPING_OPS, .commit = commit};
    pending *self = (pending *)kv;
    const tl_output *o = self->output;
    tl_change *change = change_of(self, key);
    writer *made = change ? calloc(1, sizeof *made) : NULL;
    *out = NULL;
    if (!made) return tl_no_memory(err);
    made->wrap.base.ops = &ops;
    const char *name = key + strlen(o->target->path);
    if (tl_streq(name, o->root)) made->if_equal = o->if_equal;
    if (tl_streq(name, o->rival)) made->if_equal = o->rival_if_equal;
    if (tl_streq(name, TL_CLAIM_KEY) && o->role == TL_OWNER) made->if_equal = &o->claim.generation;
    const tl_code rc = self->commit->ops->begin_write(self->commit, change, &made->wrap.inner, err);
    if (rc)
        free(made);
    else
        *out = &made->wrap.base;
    return rc;
}

static tl_code open_nothing(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                            tl_error *err)
{
    *out = NULL;
    return TL_OK;
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return NULL;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

static tl_code begin_commit(tl_output *o, tl_error *err)
{
    static tl_kv_metrics metrics;
    static const tl_kv_ops ops = {.name = "pending",
                                  .noun = "the new ",
                                  .size = sizeof(pending),
                                  .metrics = &metrics,
                                  .init = init,
                                  .identify = identify,
                                  .open = open_nothing,
                                  .begin_write = begin_write};
    const tl_kv *kv = o->target->kv;
    tl_kvstore *store;
    TL_TRY(tl_kvstore_create(&ops, NULL, kv->context, &store, err));
    pending *self = (pending *)store->kv;
    const tl_code rc = tl_subfolder(o->arena, store, o->target->path, &self->store, err);
    tl_kvstore_release(store);
    if (rc) return rc;
    o->own = self;
    self->output = o;
    return kv->ops->begin_commit(&o->target, 1, &self->commit, err);
}

static tl_code begin_streaming(tl_output *o, bool resumes, tl_error *err)
{
    TL_TRY(begin_commit(o, err));
    o->store = ((pending *)o->own)->store;
    return TL_OK;
}

/* Without a `value` it deletes. */
static tl_code add_change(const tl_output *o, const char *key, tl_object *value, tl_error *err)
{
    tl_writer *w;
    tl_generation result;
    TL_TRY(tl_kv_begin_write(((pending *)o->own)->store, key, (tl_write_options){0}, &w, err));
    tl_code rc = value ? w->ops->append_stored(w, value, 0, value->size, err) : TL_OK;
    if (!rc) rc = w->ops->commit(w, !value, NULL, &result, err);
    w->ops->destroy(w);
    return rc;
}

/* Gives the key `to` the value of the key `from`, which OCDBT does without copying it. */
static tl_code add_move(const tl_output *o, const char *from, const char *to, tl_error *err)
{
    tl_object *value;
    TL_TRY(tl_kv_open(o->target, from, TL_ACCESS_NOTHING, &value, err));
    const tl_code rc = value
                           ? add_change(o, to, value, err)
                           : tl_fail(err, TL_ABORTED, "Another job has discarded the staged data");
    tl_object_release(value);
    return rc;
}

typedef struct adoption {
    tl_output *output;
    const char *folder; /* In the target. */
    tl_key_test keeps;  /* NULL for all. */
    const void *arg;
} adoption;

static tl_code adopt_keys(void *arg, tl_error *err)
{
    const adoption *a = arg;
    tl_table keys = {0};
    tl_code rc = tl_list_into(a->output->target, a->folder, false, &keys, err);
    for (const tl_entry *key = keys.oldest; key && !rc; key = key->newer) {
        const char *name = key->key + strlen(a->folder);
        if (!a->keeps || a->keeps(a->arg, name)) rc = add_move(a->output, key->key, name, err);
        if (!rc) rc = add_change(a->output, key->key, NULL, err);
    }
    tl_table_clear(&keys, NULL);
    return rc;
}

static tl_code adopt(tl_output *o, const char *folder, tl_key_test keeps, const void *arg,
                     const tl_kvstore **rest, tl_error *err)
{
    adoption a = {.output = o,
                  .folder = tl_arena_printf(o->arena, TL_SIDE_FOLDER "%s" TL_DATA_FOLDER, folder),
                  .keeps = keeps,
                  .arg = arg};
    TL_TRY(tl_subfolder(o->arena, o->side, folder, rest, err));
    if (!tl_table_insert(&o->stale, folder, strlen(folder))) return tl_no_memory(err);
    _Atomic int64_t seen = 0;
    return tl_kv_isolate(o->target, &seen, adopt_keys, &a, err);
}

static bool is_stale(const tl_output *o, const char *key)
{
    for (const tl_entry *folder = o->stale.oldest; folder; folder = folder->newer)
        if (tl_starts_with(key, TL_SIDE_FOLDER) &&
            tl_starts_with(key + strlen(TL_SIDE_FOLDER), folder->key))
            return true;
    return false;
}

static tl_code retire(tl_output *o, const char *key, tl_error *err)
{
    const pending *self = o->own;
    const char *full = tl_arena_printf(o->arena, "%s%s", o->target->path, key);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    const bool goes = o->was_own(o->old, key) || is_stale(o, key);
    if (tl_table_find(&self->changes, full, strlen(full)))
        return goes ? TL_OK : tl_output_fail_in_the_way(o, key, err);
    return goes ? add_change(o, key, NULL, err) : TL_OK;
}

static tl_code publish_stream(tl_output *o, tl_error *err)
{
    const pending *self = o->own;
    tl_table keys = {0};
    bool done = false;
    tl_object *root = NULL;
    tl_code rc = tl_list_into(o->target, "", o->file, &keys, err);
    /* The keys of a save that came between would be taken for someone else's. */
    if (!rc) rc = tl_kv_open(o->target, o->root, TL_ACCESS_NOTHING, &root, err);
    const bool current = !o->if_equal || tl_generation_equal(tl_generation_in(root), o->if_equal);
    tl_object_release(root);
    for (const tl_entry *key = keys.oldest; key && current && !rc; key = key->newer)
        rc = retire(o, key->key, err);
    tl_table_clear(&keys, NULL);
    if (current && !rc) rc = self->commit->ops->publish(self->commit, &done, err);
    return rc || done ? rc
                      : tl_fail(err, TL_ABORTED, "Another save replaced it meanwhile, and stays");
}

static tl_code delete_keys(void *output, tl_node_keys batch, tl_error *err)
{
    for (int64_t i = 0; i < batch.count; i++) TL_TRY(add_change(output, batch.keys[i], NULL, err));
    return TL_OK;
}

/* A later change to a key takes the place of an earlier one. */
static tl_code gather_changes(void *arg, tl_error *err)
{
    tl_output *o = arg;
    TL_TRY(tl_nodes_visit_all(o->target, o->old_nodes, delete_keys, o, err));
    TL_TRY(adopt_keys(&(adoption){.output = o, .folder = o->stage}, err));
    return add_change(o, TL_CLAIM_KEY, NULL, err);
}

static tl_code publish_folder(tl_output *o, tl_error *err)
{
    bool done = false;
    _Atomic int64_t seen = 0;
    TL_TRY(begin_commit(o, err));
    TL_TRY(tl_kv_isolate(o->target, &seen, gather_changes, o, err));
    tl_commit *all = ((pending *)o->own)->commit;
    TL_TRY(all->ops->publish(all, &done, err));
    if (!done)
        return tl_fail(err, TL_ABORTED, "Another writer has changed %s meanwhile",
                       tl_kv_show(o->target, o->root).text);
    o->claim = (tl_claim){.generation = tl_no_value};
    return TL_OK;
}

static void end(tl_output *o)
{
    pending *self = o->own;
    if (self && self->commit) self->commit->ops->destroy(self->commit);
    if (self) tl_table_clear(&self->changes, free);
}

const tl_output_ops tl_committing_output = {.publish = publish_folder, .end = end};
const tl_output_ops tl_streaming_output = {
    .begin = begin_streaming, .adopt = adopt, .publish = publish_stream, .end = end};
