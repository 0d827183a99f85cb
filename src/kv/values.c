/* Reads, writes and deletes whole values. */
#include <inttypes.h>
#include <stdlib.h>

#include "kv/txn/transaction.h"
#include "platform/lock.h"
#include "util/limits.h"

enum { ERASE_BATCH = 4000 };

tl_code tl_kv_exists(const tl_kvstore *store, const char *key, bool *exists, tl_error *err)
{
    tl_object *object;
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_NOTHING, &object, err);
    *exists = object != NULL;
    tl_object_release(object);
    return tl_kv_wrap(store, key, "reading", rc, err);
}

tl_code tl_object_parse_json(tl_arena *arena, tl_object *object, const tl_json **out, tl_error *err)
{
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, object->size, "The JSON's size", err));
    char *text = malloc((size_t)object->size + 1);
    if (!text) return tl_no_memory(err);
    tl_code rc = tl_object_read(object, 0, object->size, text, err);
    if (!rc) rc = tl_json_parse(arena, text, (size_t)object->size, out, err);
    free(text);
    return rc == TL_INVALID_ARGUMENT ? TL_DATA_LOSS : rc;
}

tl_code tl_kv_get_json(tl_arena *arena, const tl_kvstore *store, const char *key,
                       const tl_json **out, tl_generation *generation, tl_error *err)
{
    *out = NULL;
    tl_object *object;
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, err);
    if (generation) *generation = object ? object->generation : tl_no_value;
    if (object) rc = tl_arena_adopt(arena, object, tl_object_drop, err);
    if (object && !rc) rc = tl_object_parse_json(arena, object, out, err);
    return tl_kv_wrap(store, key, "reading", rc, err);
}

static tl_code put(const tl_kvstore *store, const char *key, tl_write_options options,
                   const char *data, size_t size, const tl_generation *if_equal,
                   tl_generation *result, tl_error *err)
{
    tl_writer *writer;
    options.lent = data;
    tl_code rc = tl_kv_begin_write(store, key, options, &writer, err);
    if (!rc && data) rc = writer->ops->append(writer, data, (int64_t)size, err);
    if (!rc) rc = writer->ops->commit(writer, !data, if_equal, result, err);
    if (writer) writer->ops->destroy(writer);
    return tl_kv_wrap(store, key, data ? "writing" : "deleting", rc, err);
}

tl_code tl_kv_put(const tl_kvstore *store, const char *key, const char *data, size_t size,
                  const tl_generation *if_equal, tl_generation *result, tl_error *err)
{
    tl_flush flush = {0};
    tl_code rc =
        put(store, key, (tl_write_options){.flush = &flush}, data, size, if_equal, result, err);
    return tl_kv_flush(store, &flush, rc, err);
}

tl_code tl_kv_erase(const tl_kvstore *store, const char *key, tl_write_options options,
                    const tl_generation *if_equal, tl_generation *result, tl_error *err)
{
    return put(store, key, options, NULL, 0, if_equal, result, err);
}

tl_code tl_kv_put_json(const tl_kvstore *store, const char *key, const tl_json *value,
                       const tl_generation *if_equal, tl_generation *result, tl_error *err)
{
    char *text;
    tl_txn_op *op = if_equal ? tl_txn_op_over(store) : NULL;
    if (op)
        return tl_kv_wrap(store, key, "writing",
                          tl_txn_op_put_json(op, store, key, value, if_equal, result, err), err);
    TL_TRY(tl_json_deliver(&(tl_arena){0}, TL_OK, value, &text, err));
    tl_code rc = tl_kv_put(store, key, text, strlen(text), if_equal, result, err);
    free(text);
    return rc;
}

tl_object *tl_values_get(const void *owner, const tl_table *values, const char *key)
{
    tl_lock(owner);
    const tl_entry *entry = tl_table_find(values, key, strlen(key));
    tl_object *object = entry ? entry->value : NULL;
    if (object) tl_ref(&object->refs);
    tl_unlock(owner);
    return object;
}

/* The keys are copied out first, since the lister may write to the store. A copy's cost is the
 * size of the value. */
tl_code tl_values_list(const void *owner, const tl_table *values, tl_key_index *index,
                       const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_table keys = {0};
    tl_lock(owner);
    const bool complete = tl_key_index_search(
        index, values, (tl_key_query){.prefix = prefix, .shallow = lister->shallow}, &keys);
    for (tl_entry *entry = keys.oldest; entry; entry = entry->newer)
        entry->cost = entry->value ? ((tl_object *)entry->value)->size : -1;
    tl_unlock(owner);
    tl_code rc = complete ? TL_OK : tl_no_memory(err);
    for (const tl_entry *entry = keys.oldest; entry && !rc; entry = entry->newer)
        rc = tl_lister_report(lister, entry->key, entry->cost, err);
    tl_table_clear(&keys, NULL);
    return rc;
}

typedef struct eraser {
    const tl_kvstore *store;
    bool (*chosen)(void *, const char *);
    void *arg;
    tl_write_options options;
    tl_arena arena;
    int count;
    const char *keys[ERASE_BATCH];
    bool removes_folders;
    tl_table folders; /* Those above the keys, with the store's path. The cost is the depth. */
} eraser;

/* Keys that the store may delete with one request. */
typedef struct key_group {
    const eraser *eraser;
    const char *const *keys;
} key_group;

static tl_code erase_one(void *arg, int64_t index, tl_error *err)
{
    const key_group *group = arg;
    return put(group->eraser->store, group->keys[index], group->eraser->options, NULL, 0, NULL,
               &(tl_generation){0}, err);
}

static int group_size(const tl_kvstore *store)
{
    return store->kv->ops->erase_batch ? store->kv->ops->erase_batch_size : ERASE_BATCH;
}

static tl_code erase_group(void *arg, int64_t index, tl_error *err)
{
    const eraser *self = arg;
    const int64_t first = index * group_size(self->store);
    const int count = (int)tl_min(group_size(self->store), self->count - first);
    key_group group = {.eraser = self, .keys = self->keys + first};
    bool done = false;
    if (count > 1 && self->store->kv->ops->erase_batch)
        TL_TRY(tl_kv_erase_batch(self->store, group.keys, count, &done, err));
    return done ? TL_OK : tl_parallel_for(count, 0, erase_one, &group, err);
}

static tl_code erase_batch(eraser *self, tl_error *err)
{
    tl_code rc = tl_arena_check(&self->arena, TL_OK, err);
    const int64_t groups = tl_ceil_div(self->count, group_size(self->store));
    if (!rc) rc = tl_parallel_for(groups, 0, erase_group, self, err);
    tl_arena_free(&self->arena);
    self->count = 0;
    return rc;
}

static tl_code note_folders(eraser *self, const char *key, tl_error *err)
{
    const char *path = tl_arena_printf(&self->arena, "%s%s", self->store->path, key);
    TL_TRY(tl_arena_check(&self->arena, TL_OK, err));
    int64_t depth = 0;
    for (const char *at = path + strlen(self->store->path); (at = strchr(at, '/')); at++) {
        tl_entry *entry = tl_table_insert(&self->folders, path, (size_t)(at - path));
        if (!entry) return tl_no_memory(err);
        entry->cost = ++depth;
    }
    return TL_OK;
}

static tl_code remove_one(void *arg, int64_t index, tl_error *err)
{
    const key_group *group = arg;
    tl_kv *kv = group->eraser->store->kv;
    kv->ops->remove_folder(kv, group->keys[index]);
    return TL_OK;
}

/* The deepest go first. */
static tl_code remove_folders(eraser *self, tl_error *err)
{
    const char **names = tl_arena_array(&self->arena, self->folders.count, sizeof *names);
    if (!names) return tl_no_memory(err);
    int64_t depth = 0;
    for (const tl_entry *e = self->folders.oldest; e; e = e->newer) depth = tl_max(depth, e->cost);
    for (; depth; depth--) {
        int64_t count = 0;
        for (const tl_entry *e = self->folders.oldest; e; e = e->newer)
            if (e->cost == depth) names[count++] = e->key;
        TL_TRY(tl_parallel_for(count, 0, remove_one, &(key_group){.eraser = self, .keys = names},
                               err));
    }
    return TL_OK;
}

static tl_code consider(void *arg, const char *key, tl_error *err)
{
    eraser *self = arg;
    if (!self->chosen(self->arg, key)) return TL_OK;
    if (self->removes_folders) TL_TRY(note_folders(self, key, err));
    self->keys[self->count++] = tl_arena_copy(&self->arena, key);
    return self->count == ERASE_BATCH ? erase_batch(self, err) : TL_OK;
}

tl_code tl_kv_erase_if(const tl_kvstore *store, const char *prefix,
                       bool (*chosen)(void *, const char *), void *arg, bool tidy, tl_error *err)
{
    tl_flush flush = {0};
    eraser self = {.store = store,
                   .chosen = chosen,
                   .arg = arg,
                   .options = {.flush = &flush, .tidy = tidy && !store->kv->ops->remove_folder},
                   .count = 0,
                   .removes_folders = tidy && store->kv->ops->remove_folder};
    const tl_lister lister = {.found = consider, .arg = &self, .with_reserved = true};
    tl_code rc = tl_kv_list(store, prefix, &lister, err);
    if (!rc) rc = erase_batch(&self, err);
    if (!rc && self.folders.count) rc = remove_folders(&self, err);
    tl_table_clear(&self.folders, NULL);
    tl_arena_free(&self.arena);
    return tl_kv_flush(store, &flush, rc, err);
}
