/* The public, asynchronous operations on a store. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/future.h"
#include "base/os.h"
#include "kv/batch.h"

typedef struct request {
    tl_arena arena;
    const tl_kvstore *store;
    const char *key, *end_key;
    const char *data;
    int64_t start, end; /* Of the range to read, or of `data`. */
    tl_generation condition;
} request;

static void free_request(void *arg)
{
    tl_arena_free(&((request *)arg)->arena);
    free(arg);
}

static request *new_request(const tl_kvstore *store, const char *key, const char *end_key,
                            const tl_generation *condition)
{
    request *r = calloc(1, sizeof *r);
    if (!r) return NULL;
    tl_kvstore_keep(&r->arena, store, NULL);
    r->store = store;
    r->key = tl_arena_printf(&r->arena, "%s", key ? key : "");
    r->end_key = tl_arena_printf(&r->arena, "%s", end_key ? end_key : "");
    if (condition && condition->length <= sizeof condition->bytes) r->condition = *condition;
    return r;
}

static tl_future *start(tl_operation operation, request *r, bool may_join)
{
    if (r && !r->arena.failed) {
        tl_future *future = tl_future_create(operation, free_request, r);
        return tl_future_start(may_join ? tl_batch_join(future) : future);
    }
    if (r) free_request(r);
    return tl_future_no_memory();
}

static tl_value *new_value(tl_future *future, int64_t size, double time)
{
    tl_value *value = malloc(sizeof *value + (size_t)size);
    if (!value) return NULL;
    *value = (tl_value){.data = (char *)(value + 1), .size = (size_t)size, .time = time};
    tl_future_set_value(future, value, free);
    return value;
}

static tl_code read_object(const request *r, tl_object *object, double time, tl_future *future,
                           tl_error *err)
{
    const tl_generation *generation = object ? &object->generation : &tl_no_value;
    const bool unchanged = tl_generation_equal(generation, &r->condition);
    int64_t first = 0, end = 0;
    if (object && !unchanged) {
        first = r->start < 0 ? object->size + r->start : r->start;
        end = r->end < 0 ? object->size : r->end;
        if (first < 0 || first > end || end > object->size)
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "Requested byte range [%" PRId64 ", %" PRId64
                           ") is not valid for value of size %" PRId64,
                           first, end, object->size);
    }
    tl_value *value = new_value(future, end - first, time);
    if (!value) return tl_no_memory(err);
    value->state = !object ? TL_VALUE_MISSING : unchanged ? TL_VALUE_UNSPECIFIED : TL_VALUE_PRESENT;
    value->generation = *generation;
    return end > first ? tl_object_read(object, first, end - first, (char *)(value + 1), err)
                       : TL_OK;
}

static tl_code run_read(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    const double time = tl_os_time();
    tl_object *object;
    const int64_t size = r->start < 0 ? tl_add_saturated(-(r->start + 1), 1)
                         : r->end < 0 ? INT64_MAX - r->start
                                      : tl_max(r->end - r->start, 0);
    tl_code rc = TL_ABORTED;
    for (int tries = 0; rc == TL_ABORTED && tries <= TL_MAX_RESTARTS; tries++) {
        rc = tl_kv_revalidate(r->store, r->key, (tl_access){r->start, size, false}, &r->condition,
                              &object, err);
        if (!rc) rc = read_object(r, object, time, future, err);
        tl_object_release(object);
    }
    return tl_kv_wrap(r->store, r->key, "reading", rc, err);
}

tl_future *tl_kvstore_read_async(const tl_kvstore *store, const char *key, int64_t first,
                                 int64_t end, const tl_generation *if_not_equal)
{
    request *r = new_request(store, key, NULL, if_not_equal);
    if (r) {
        r->start = first;
        r->end = end;
    }
    return start(run_read, r, true);
}

static tl_code run_write(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    tl_value *value = new_value(future, 0, tl_os_time());
    if (!value) return tl_no_memory(err);
    return tl_kv_put(r->store, r->key, r->data, (size_t)r->end,
                     r->condition.length ? &r->condition : NULL, &value->generation, err);
}

tl_future *tl_kvstore_write_async(const tl_kvstore *store, const char *key, const void *data,
                                  size_t size, const tl_generation *if_equal)
{
    request *r = new_request(store, key, NULL, if_equal);
    if (r && data) {
        r->data = tl_arena_text(&r->arena, data, size);
        r->end = (int64_t)size;
    }
    return start(run_write, r, false);
}

static bool in_range(void *arg, const char *key)
{
    const request *r = arg;
    return tl_key_in_range(key, r->key, r->end_key);
}

static const char *common_prefix(request *r)
{
    return tl_arena_text(&r->arena, r->key, tl_range_prefix(r->key, r->end_key));
}

typedef struct listing {
    tl_key_list list;
    tl_arena arena;
    tl_builder pointers;
    request *request;
} listing;

static void free_listing(void *arg)
{
    listing *self = arg;
    tl_arena_free(&self->arena);
    free(self->pointers.data);
    free(self);
}

static tl_code add_key(void *arg, const char *key, tl_error *err)
{
    listing *self = arg;
    if (!in_range(self->request, key)) return TL_OK;
    const char *copy = tl_arena_text(&self->arena, key, strlen(key));
    tl_builder_add(&self->pointers, &copy, sizeof copy);
    self->list.count++;
    return self->arena.failed || self->pointers.failed ? tl_no_memory(err) : TL_OK;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static tl_code run_list(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    listing *self = calloc(1, sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_future_set_value(future, self, free_listing);
    self->request = r;
    TL_TRY(tl_kv_list(r->store, common_prefix(r), &(tl_lister){add_key, self, false}, err));
    self->list.keys = (void *)self->pointers.data;
    if (self->list.count)
        qsort(self->pointers.data, self->list.count, sizeof(char *), compare_keys);
    return TL_OK;
}

tl_future *tl_kvstore_list_async(const tl_kvstore *store, const char *first, const char *end)
{
    return start(run_list, new_request(store, first, end, NULL), false);
}

static tl_code run_delete_range(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    tl_count(r->store->kv->ops->metrics, TL_RANGE_DELETIONS, 1);
    return tl_kv_erase_if(r->store, common_prefix(r), in_range, r, true, err);
}

tl_future *tl_kvstore_delete_range_async(const tl_kvstore *store, const char *first,
                                         const char *end)
{
    return start(run_delete_range, new_request(store, first, end, NULL), false);
}
