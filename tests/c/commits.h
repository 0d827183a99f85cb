/* Drives the file store's atomic commits, for the tests of the journal. */
#ifndef TL_TESTS_KV_COMMITS_H
#define TL_TESTS_KV_COMMITS_H

#include "support.h"

#include <stdio.h>

#include "kv/commit.h"
#include "stores/file/file.h"
#include "tensorlith/recover.h"

/* A path in the test's folder. */
static inline const char *at(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static inline tl_kvstore *store_with(const char *name, const char *members)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(text("{'driver':'file','path':'%s'%s}", at(name), members), NULL, &store,
                       ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static inline tl_kvstore *store_at(const char *name)
{
    return store_with(name, ",'file_io_sync':false");
}

static inline void put(const char *name, const char *value)
{
    OK(tl_kv_put(store_at(""), name, value, value ? strlen(value) : 0, NULL, &(tl_generation){0},
                 ERR));
}

/* A short value, or "-" if there is none. */
typedef struct value {
    char text[32];
    tl_generation generation;
} value;

static inline tl_code fetch(const tl_kvstore *store, const char *key, value *out, tl_error *err)
{
    tl_object *object;
    TL_TRY(tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, err));
    *out = (value){.generation = object ? object->generation : tl_no_value};
    if (!object) out->text[0] = '-';
    const tl_code rc =
        object ? tl_object_read(object, 0, tl_min(object->size, 31), out->text, err) : TL_OK;
    tl_object_release(object);
    return rc;
}

static inline const char *get(const char *name)
{
    value found;
    OK(fetch(store_at(""), name, &found, ERR));
    return text("%s", found.text);
}

/* Any thread may use these, as long as it brings its own error. */
typedef struct draft {
    tl_commit *commit;
    int count;
    tl_change changes[16];
    char keys[16][1024];
} draft;

static inline tl_code draft_begin(draft *d, const tl_kvstore *a, const tl_kvstore *b, tl_error *err)
{
    d->count = 0;
    return tl_file_store.begin_commit((const tl_kvstore *[]){a, b}, b ? 2 : 1, &d->commit, err);
}

static inline tl_change *draft_add(draft *d, const tl_kvstore *store, const char *key)
{
    snprintf(d->keys[d->count], sizeof *d->keys, "%s%s", store->path, key);
    d->changes[d->count] = (tl_change){store, d->keys[d->count]};
    return &d->changes[d->count++];
}

/* NULL `data` deletes. */
static inline tl_code draft_stage(draft *d, tl_change *change, const char *data,
                                  const tl_generation *if_equal, tl_error *err)
{
    tl_writer *writer;
    TL_TRY(d->commit->ops->begin_write(d->commit, change, &writer, err));
    tl_code rc = data ? writer->ops->append(writer, data, (int64_t)strlen(data), err) : TL_OK;
    if (!rc) rc = writer->ops->commit(writer, !data, if_equal, &(tl_generation){0}, err);
    writer->ops->destroy(writer);
    return rc;
}

static inline tl_code draft_put(draft *d, const tl_kvstore *store, const char *key,
                                const char *data, tl_error *err)
{
    return draft_stage(d, draft_add(d, store, key), data, NULL, err);
}

/* Publishes if `code` is no failure, and destroys. A conflict is TL_ABORTED. */
static inline tl_code draft_end(draft *d, tl_code code, tl_error *err)
{
    bool done = false;
    if (!code) code = d->commit->ops->publish(d->commit, &done, err);
    d->commit->ops->destroy(d->commit);
    return code || done ? code : TL_ABORTED;
}

#endif
