/* Replaces a checkpoint in one atomic commit. Values stream to the store as they are written. */
#include <stdlib.h>

#include "base/lock.h"
#include "job/checkpoint_stage.h"
#include "kv/commit.h"

/* A store that seems empty, and whose writes become the changes of the commit. */
typedef struct pending {
    tl_kv base;
    const tl_stage *stage;
    tl_commit *commit;
    tl_table changes; /* By key, with the path. Under the lock. */
} pending;

typedef struct writer {
    tl_writer base;
    tl_writer *inner;
    const tl_generation *if_equal;
} writer;

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_writer *inner = ((writer *)base)->inner;
    return inner->ops->append(inner, data, size, err);
}

static tl_code append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    tl_writer *inner = ((writer *)base)->inner;
    return inner->ops->append_stored(inner, object, offset, size, err);
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_writer *inner = ((writer *)base)->inner;
    return inner->ops->patch_start(inner, data, size, err);
}

/* The caller's condition is about the empty store, and so holds. */
static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    const writer *self = (writer *)base;
    return self->inner->ops->commit(self->inner, erase, self->if_equal, result, err);
}

static void destroy_writer(tl_writer *base)
{
    tl_writer *inner = ((writer *)base)->inner;
    if (inner) inner->ops->destroy(inner);
    free(base);
}

static tl_change *change_of(pending *self, const char *key)
{
    tl_lock(self);
    tl_entry *entry = tl_table_insert(&self->changes, key, strlen(key));
    if (entry && !entry->value && (entry->value = malloc(sizeof(tl_change))))
        *(tl_change *)entry->value = (tl_change){self->stage->target, entry->key};
    tl_change *change = entry ? entry->value : NULL;
    tl_unlock(self);
    return change;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {append, append_stored, patch_start, commit, destroy_writer};
    pending *self = (pending *)kv;
    const tl_stage *stage = self->stage;
    tl_change *change = change_of(self, key);
    writer *made = change ? calloc(1, sizeof *made) : NULL;
    *out = NULL;
    if (!made) return tl_no_memory(err);
    made->base.ops = &ops;
    const char *name = key + strlen(stage->target->path);
    if (tl_streq(name, stage->root)) made->if_equal = stage->if_equal;
    if (tl_streq(name, stage->rival)) made->if_equal = stage->rival_if_equal;
    const tl_code rc = self->commit->ops->begin_write(self->commit, change, &made->inner, err);
    if (rc)
        free(made);
    else
        *out = &made->base;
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

static tl_code begin(tl_stage *stage, tl_error *err)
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
    const tl_kv *kv = stage->target->kv;
    tl_kvstore *store;
    TL_TRY(tl_kvstore_create(&ops, NULL, kv->context, &store, err));
    pending *self = (pending *)store->kv;
    const tl_code rc = tl_subfolder(stage->arena, store, stage->target->path, &stage->store, err);
    tl_kvstore_release(store);
    if (rc) return rc;
    stage->own = self;
    self->stage = stage;
    return kv->ops->begin_commit(&stage->target, 1, &self->commit, err);
}

/* Without a `value` it deletes. */
static tl_code stage_change(const tl_stage *stage, const char *key, tl_object *value, tl_error *err)
{
    tl_writer *w;
    tl_generation result;
    TL_TRY(tl_kv_begin_write(stage->store, key, (tl_write_options){0}, &w, err));
    tl_code rc = value ? w->ops->append_stored(w, value, 0, value->size, err) : TL_OK;
    if (!rc) rc = w->ops->commit(w, !value, NULL, &result, err);
    w->ops->destroy(w);
    return rc;
}

static tl_code adopt(tl_stage *stage, const char *folder, const tl_outline *outline, tl_error *err)
{
    const char *data = tl_arena_printf(stage->arena, "%s" TL_DATA_FOLDER, folder);
    tl_table keys = {0};
    if (stage->arena->failed || !tl_table_insert(&stage->stale, folder, strlen(folder)))
        return tl_no_memory(err);
    tl_code rc = tl_list_into(stage->side, data, false, &keys, err);
    for (const tl_entry *key = keys.oldest; key && !rc; key = key->newer) {
        if (!tl_outline_owns(outline, key->key + strlen(data))) continue;
        tl_object *value;
        rc = tl_kv_open(stage->side, key->key, TL_ACCESS_NOTHING, &value, err);
        if (!rc)
            rc = value ? stage_change(stage, key->key + strlen(data), value, err)
                       : tl_fail(err, TL_ABORTED, "Another save has discarded the parts");
        tl_object_release(value);
    }
    tl_table_clear(&keys, NULL);
    return rc;
}

static bool is_stale(const tl_stage *stage, const char *key)
{
    for (const tl_entry *folder = stage->stale.oldest; folder; folder = folder->newer)
        if (tl_starts_with(key, TL_SIDE_FOLDER) &&
            tl_starts_with(key + strlen(TL_SIDE_FOLDER), folder->key))
            return true;
    return false;
}

static tl_code retire(tl_stage *stage, const char *key, tl_error *err)
{
    const pending *self = stage->own;
    const char *full = tl_arena_printf(stage->arena, "%s%s", stage->target->path, key);
    TL_TRY(tl_arena_check(stage->arena, TL_OK, err));
    const bool goes = stage->was_own(stage->old, key) || is_stale(stage, key);
    if (tl_table_find(&self->changes, full, strlen(full)))
        return goes ? TL_OK : tl_fail_in_the_way(stage, key, err);
    return goes ? stage_change(stage, key, NULL, err) : TL_OK;
}

static tl_code publish(tl_stage *stage, tl_error *err)
{
    const pending *self = stage->own;
    tl_table keys = {0};
    bool done = false;

    tl_object *root = NULL;
    tl_code rc = tl_list_into(stage->target, "", stage->file, &keys, err);
    /* The keys of a save that came between would be taken for someone else's. */
    if (!rc) rc = tl_kv_open(stage->target, stage->root, TL_ACCESS_NOTHING, &root, err);
    const bool current =
        !stage->if_equal || tl_generation_equal(tl_generation_in(root), stage->if_equal);
    tl_object_release(root);
    for (const tl_entry *key = keys.oldest; key && current && !rc; key = key->newer)
        rc = retire(stage, key->key, err);
    tl_table_clear(&keys, NULL);
    if (current && !rc) rc = self->commit->ops->publish(self->commit, &done, err);
    return rc || done ? rc
                      : tl_fail(err, TL_ABORTED, "Another save replaced it meanwhile, and stays");
}

static void end(tl_stage *stage)
{
    pending *self = stage->own;
    if (self && self->commit) self->commit->ops->destroy(self->commit);
    if (self) tl_table_clear(&self->changes, free);
}

const tl_stage_ops tl_commit_stage = {begin, NULL, adopt, publish, end};
