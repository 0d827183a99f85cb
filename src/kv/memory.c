/* The `memory` store: values live in a resource of the context. */
#include <stdlib.h>

#include "base/lock.h"
#include "kv/adapter.h"

typedef struct contents {
    tl_table values; /* Under the lock. */
} contents;

typedef struct memory_store {
    tl_kv base;
    contents *contents;
} memory_store;

typedef struct value {
    tl_object base;
    char *data;
} value;

typedef struct writer {
    tl_writer base;
    contents *contents;
    tl_builder bytes;
    char key[];
} writer;

static tl_kv_metrics metrics;

static void release_value(void *object)
{
    tl_object_release(object);
}

static tl_code configure(void *state, const tl_json *spec, tl_error *err)
{
    return tl_json_check_members(spec, (const char *const[]){NULL}, err);
}

static void destroy_contents(void *state)
{
    tl_table_clear(&((contents *)state)->values, release_value);
}

const tl_resource_type tl_memory_key_value_store = {"memory_key_value_store", "{}",
                                                    sizeof(contents),         configure,
                                                    destroy_contents,         .holds_data = true};

static tl_code init(tl_kv *kv, tl_error *err)
{
    void *state;
    TL_TRY(tl_context_state(&kv->arena, kv->context, &tl_memory_key_value_store, kv->spec, &state,
                            err));
    ((memory_store *)kv)->contents = state;
    return TL_OK;
}

static tl_code visit(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor, void *arg,
                     tl_error *err)
{
    tl_count_range(&metrics, size);
    visitor(arg, ((value *)object)->data + offset);
    return TL_OK;
}

static void destroy_value(tl_object *object)
{
    free(((value *)object)->data);
    free(object);
}

static const tl_object_ops value_ops = {tl_object_read_by_visiting, visit, destroy_value};

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    contents *c = ((memory_store *)kv)->contents;
    *out = tl_values_get(c, &c->values, key);
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    contents *c = ((memory_store *)kv)->contents;
    return tl_values_list(c, &c->values, prefix, lister, err);
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *self = (writer *)base;
    tl_builder_add(&self->bytes, data, (size_t)size);
    tl_count(&metrics, TL_BYTES_WRITTEN, size);
    return self->bytes.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    memcpy(((writer *)base)->bytes.data, data, (size_t)size);
    return TL_OK;
}

static tl_code seal(writer *self, tl_object **out, tl_error *err)
{
    static _Atomic uint64_t last_generation;
    value *made = malloc(sizeof *made);
    if (!made) return tl_no_memory(err);
    const uint64_t number = ++last_generation;
    *made = (value){{1, &value_ops, (int64_t)self->bytes.length, tl_generation_of(&number, 1), 1},
                    NULL};
    *out = &made->base;
    return tl_builder_finish(&self->bytes, &made->data, err);
}

/* Swaps `*object` with the key's value if the condition holds. Called with the lock. */
static tl_code exchange(writer *self, tl_object **object, const tl_generation *if_equal,
                        tl_generation *result, tl_error *err)
{
    tl_table *values = &self->contents->values;
    tl_entry *entry = tl_table_find(values, self->key, strlen(self->key));
    tl_object *old = entry ? entry->value : NULL;
    if (if_equal && !tl_generation_equal(if_equal, old ? &old->generation : &tl_no_value))
        return TL_OK;
    if (*object) {
        entry = tl_table_insert(values, self->key, strlen(self->key));
        if (!entry) return tl_no_memory(err);
        entry->value = *object;
    } else if (entry) {
        tl_table_detach(values, entry);
        free(entry);
    }
    *result = *object ? (*object)->generation : tl_no_value;
    *object = old;
    return TL_OK;
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    writer *self = (writer *)base;
    tl_object *object = NULL;
    result->length = 0;
    tl_code rc = tl_work_check(err);
    if (!rc && !erase) rc = seal(self, &object, err);
    tl_lock(self->contents);
    if (!rc) rc = exchange(self, &object, if_equal, result, err);
    tl_unlock(self->contents);
    tl_object_release(object);
    return rc;
}

static void destroy_writer(tl_writer *base)
{
    free(((writer *)base)->bytes.data);
    free(base);
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {append, tl_append_by_reading, patch_start, commit,
                                      destroy_writer};
    size_t size = strlen(key) + 1;
    writer *self = calloc(1, sizeof *self + size);
    if (!self) return tl_no_memory(err);
    self->base.ops = &ops;
    self->contents = ((memory_store *)kv)->contents;
    memcpy(self->key, key, size);
    *out = &self->base;
    return TL_OK;
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "memory:%p:%s", (void *)((memory_store *)kv)->contents, path);
}

const tl_kv_ops tl_memory_store = {
    .name = "memory",
    .noun = "",
    .size = sizeof(memory_store),
    .resources = (const tl_resource_type *const[]){&tl_memory_key_value_store, NULL},
    .defaults = "{\"atomic\":true}",
    .metrics = &metrics,
    .identify = identify,
    .init = init,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
};
