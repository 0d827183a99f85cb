/* Turns the writes of a job into the changes of one commit. */
#include "ops/output/changeset.h"

#include <stdlib.h>

#include "kv/adapter.h"
#include "platform/lock.h"

typedef struct writer {
    tl_wrapping_writer wrap;
    tl_changeset *changeset;
    tl_changeset_key *key;
} writer;

tl_changeset_key *tl_changeset_find(tl_changeset *self, const char *key)
{
    tl_lock(self);
    tl_entry *entry = tl_table_insert(&self->keys, key, strlen(key));
    if (entry && !entry->value && (entry->value = calloc(1, sizeof(tl_changeset_key))))
        ((tl_changeset_key *)entry->value)->change =
            (tl_change){.store = self->output->target, .key = entry->key};
    tl_changeset_key *found = entry ? entry->value : NULL;
    tl_unlock(self);
    return found;
}

void tl_changeset_note_unsaved(tl_changeset *self, tl_changeset_key *key)
{
    tl_lock(self);
    if (!key->is_unsaved) {
        key->is_unsaved = true;
        key->next_unsaved = self->unsaved;
        self->unsaved = key;
    }
    tl_unlock(self);
}

static tl_generation generation_of(const tl_changeset *self, const tl_changeset_key *key)
{
    return key->state == TL_STORED ? tl_generation_of((uint64_t[]){(uintptr_t)self, key->serial}, 2)
                                   : tl_no_value;
}

/* What the key must have in the store when the commit is published, or NULL. */
static const tl_generation *condition_of(const tl_output *o, const tl_changeset_key *key)
{
    if (!tl_starts_with(key->change.key, o->target->path)) return key->condition;
    const char *name = key->change.key + strlen(o->target->path);
    return tl_streq(name, TL_CLAIM_KEY) && o->role == TL_OWNER ? &o->claim.generation
           : tl_streq(name, o->rival)                          ? o->rival_if_equal
           : tl_streq(name, o->root)                           ? o->if_equal
                                                               : key->condition;
}

/* Called with the key's latch. */
static tl_code stage(const writer *w, bool erase, const tl_generation *if_equal,
                     tl_generation *result, tl_error *err)
{
    tl_changeset *self = w->changeset;
    tl_changeset_key *key = w->key;
    const tl_generation now = generation_of(self, key);
    if (if_equal && self->view == TL_SHOWS_RESULT && key->state == TL_UNCHANGED) {
        if (!key->condition && !(key->condition = malloc(sizeof *if_equal)))
            return tl_no_memory(err);
        *key->condition = *if_equal;
    } else if (if_equal && self->view != TL_SHOWS_NOTHING && !tl_generation_equal(if_equal, &now)) {
        return TL_OK;
    }
    tl_writer *inner = w->wrap.inner;
    TL_TRY(inner->ops->commit(inner, erase, condition_of(self->output, key), result, err));
    key->state = erase ? TL_ERASED : TL_STORED;
    key->serial = ++self->serial;
    *result = generation_of(self, key);
    tl_changeset_note_unsaved(self, key);
    return TL_OK;
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    const writer *w = (writer *)base;
    result->length = 0;
    TL_TRY(tl_latch_take(&w->key->latch, err));
    const tl_code rc = stage(w, erase, if_equal, result, err);
    tl_latch_give(&w->key->latch);
    return rc;
}

static tl_code begin_write(tl_kv *kv, const char *name, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {TL_WRAPPING_OPS, .commit = commit};
    tl_changeset *self = (tl_changeset *)kv;
    tl_changeset_key *key = tl_changeset_find(self, name);
    writer *made = key ? malloc(sizeof *made) : NULL;
    *out = NULL;
    if (!made) return tl_no_memory(err);
    *made = (writer){.wrap.base.ops = &ops, .changeset = self, .key = key};
    const tl_code rc =
        self->commit->ops->begin_write(self->commit, &key->change, &made->wrap.inner, err);
    if (rc)
        free(made);
    else
        *out = &made->wrap.base;
    return rc;
}

/* Called with the key's latch. */
static tl_code open_staged(tl_changeset *self, tl_changeset_key *key, tl_object **out,
                           tl_error *err)
{
    tl_object *value;
    TL_TRY(self->commit->ops->open(self->commit, &key->change, &value, err));
    const tl_code rc = tl_object_slice(value, 0, value->size, out, err);
    tl_object_release(value);
    if (!rc) (*out)->generation = generation_of(self, key);
    return rc;
}

static tl_code open_value(tl_kv *kv, const char *name, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_changeset *self = (tl_changeset *)kv;
    tl_kv *behind = self->output->target->kv;
    *out = NULL;
    if (self->view == TL_SHOWS_NOTHING) return TL_OK;
    tl_lock(self);
    const tl_entry *entry = tl_table_find(&self->keys, name, strlen(name));
    tl_changeset_key *key = entry ? entry->value : NULL;
    tl_unlock(self);
    if (!key || key->state == TL_UNCHANGED)
        return self->view == TL_SHOWS_RESULT ? behind->ops->open(behind, name, access, out, err)
                                             : TL_OK;
    TL_TRY(tl_latch_take(&key->latch, err));
    const tl_code rc = key->state == TL_STORED ? open_staged(self, key, out, err) : TL_OK;
    tl_latch_give(&key->latch);
    return rc;
}

static bool is_stored(const void *key)
{
    return key && ((const tl_changeset_key *)key)->state == TL_STORED;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_changeset *self = (tl_changeset *)kv;
    if (self->view != TL_SHOWS_CHANGES)
        return tl_fail(err, TL_UNIMPLEMENTED, "The keys of an unfinished commit cannot be listed");
    const tl_key_query query = {.prefix = prefix, .shallow = lister->shallow, .accepts = is_stored};
    tl_table keys = {0};
    tl_lock(self);
    const bool is_complete = tl_key_index_search(&self->index, &self->keys, query, &keys);
    tl_unlock(self);
    tl_code rc = is_complete ? TL_OK : tl_no_memory(err);
    for (const tl_entry *entry = keys.oldest; entry && !rc; entry = entry->newer)
        rc = tl_lister_report(lister, entry->key, -1, err);
    tl_table_clear(&keys, NULL);
    return rc;
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return NULL;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

tl_code tl_changeset_begin(tl_output *o, tl_changeset_view view, tl_error *err)
{
    static tl_kv_metrics metrics;
    static const tl_kv_ops ops = {.name = "pending",
                                  .noun = "the new ",
                                  .size = sizeof(tl_changeset),
                                  .metrics = &metrics,
                                  .init = init,
                                  .identify = identify,
                                  .open = open_value,
                                  .list = list,
                                  .begin_write = begin_write};
    const tl_kv *kv = o->target->kv;
    tl_kvstore *store;
    TL_TRY(tl_kvstore_create(&ops, NULL, kv->context, &store, err));
    tl_changeset *self = (tl_changeset *)store->kv;
    const tl_code rc = tl_subfolder(o->arena, store, o->target->path, &self->store, err);
    tl_kvstore_release(store);
    if (rc) return rc;
    o->own = self;
    self->output = o;
    self->view = view;
    TL_TRY(kv->ops->begin_commit(&o->target, 1, &self->commit, err));
    self->commit->message = o->message;
    return TL_OK;
}

static void free_key(void *key)
{
    if (key) free(((tl_changeset_key *)key)->condition);
    free(key);
}

void tl_changeset_end(tl_output *o)
{
    tl_changeset *self = o->own;
    if (!self) return;
    if (self->commit) self->commit->ops->destroy(self->commit);
    tl_key_index_clear(&self->index);
    tl_table_clear(&self->keys, free_key);
    o->own = NULL;
}

tl_code tl_changeset_put(const tl_output *o, const char *key, tl_object *value, tl_error *err)
{
    tl_writer *w;
    tl_generation result;
    TL_TRY(tl_kv_begin_write(((tl_changeset *)o->own)->store, key, (tl_write_options){0}, &w, err));
    tl_code rc = value ? w->ops->append_stored(w, value, 0, value->size, err) : TL_OK;
    if (!rc) rc = w->ops->commit(w, !value, NULL, &result, err);
    w->ops->destroy(w);
    return rc;
}
