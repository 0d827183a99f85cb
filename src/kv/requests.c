/* The public, asynchronous operations on a store. */
#include <inttypes.h>
#include <stdlib.h>

#include "kv/batch.h"
#include "kv/pages.h"
#include "kv/txn/transaction.h"
#include "platform/os.h"
#include "runtime/future.h"

typedef struct request {
    tl_arena arena;
    const tl_kvstore *store;
    const char *key, *end_key;
    const char *data;
    int64_t start, end; /* Of the range to read, or of `data`. */
    tl_generation condition;
    /* Of a copy. */
    const tl_kvstore *target;
    tl_txn_op *source_op;
    const char *const *keys;
    /* Of a listing in pages. */
    tl_list_options listing;
    tl_list_sink sink;
    void *user;

    tl_flush flush;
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
    r->key = tl_arena_copy(&r->arena, key ? key : "");
    r->end_key = tl_arena_copy(&r->arena, end_key ? end_key : "");
    if (condition && condition->length <= sizeof condition->bytes) r->condition = *condition;
    return r;
}

/* What a request does. Without ONE_KEY it may concern any. */
enum { ONE_KEY = 1, CHANGES = 2 };

static tl_future *start(tl_operation operation, request *r, unsigned traits)
{
    if (!r || r->arena.failed) {
        if (r) free_request(r);
        return tl_future_no_memory();
    }
    tl_future *future = tl_future_create(operation, free_request, r);
    tl_task *task = tl_future_task(future);
    if (!task) return future;
    task->origin = r->store->kv;
    task->work.limits.is_remote = tl_kv_reaches_remote(r->store->kv);
    tl_txn_op *op = tl_transaction_admit((r->target ? r->target : r->store)->transaction, future);
    tl_txn_op_bind(op, future);
    if (r->target) r->source_op = tl_transaction_admit(r->store->transaction, future);
    return tl_txn_op_start_in_order(op ? op : r->source_op, r->store,
                                    traits & ONE_KEY ? r->key : NULL, traits & CHANGES,
                                    traits == ONE_KEY ? tl_batch_join(future) : future);
}

/* The size of a remote object is only a server's word, so memory follows the bytes that really
 * come.
 */
static tl_code read_bytes(tl_object *object, int64_t first, int64_t size, tl_value **out,
                          tl_error *err)
{
    enum { GROWTH = 8 };
    int64_t done = 0;
    do {
        const int64_t reach = tl_max(done, 8 * TL_MIB);
        const int64_t next = reach < size / GROWTH && object->is_remote ? reach * GROWTH : size;
        tl_value *value = realloc(*out, sizeof *value + (size_t)next);
        if (!value) return tl_no_memory(err);
        *out = value;
        if (next)
            TL_TRY(
                tl_object_read(object, first + done, next - done, (char *)(value + 1) + done, err));
        done = next;
    } while (done < size);
    return TL_OK;
}

static tl_code read_object(const request *r, tl_object *object, double time, tl_future *future,
                           tl_error *err)
{
    const tl_generation *generation = object ? &object->generation : &tl_no_value;
    const bool unchanged =
        tl_generation_equal(generation, &r->condition) && !tl_generation_may_recur(generation);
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
    tl_value *value = NULL;
    const tl_code rc = read_bytes(object, first, end - first, &value, err);
    if (rc) {
        free(value);
        return rc;
    }
    *value = (tl_value){.data = (char *)(value + 1),
                        .size = (size_t)(end - first),
                        .time = time,
                        .generation = *generation};
    value->state = !object ? TL_VALUE_MISSING : unchanged ? TL_VALUE_UNSPECIFIED : TL_VALUE_PRESENT;
    tl_future_set_value(future, TL_RESULT_KV_VALUE, value, free);
    return TL_OK;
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
        rc = tl_kv_revalidate(r->store, r->key,
                              (tl_access){.offset = r->start, .size = size, .scattered = false},
                              &r->condition, &object, err);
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
    return start(run_read, r, ONE_KEY);
}

static tl_code run_write(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    tl_value *value = malloc(sizeof *value);
    if (!value) return tl_no_memory(err);
    *value = (tl_value){.data = "", .time = tl_os_time()};
    tl_future_set_value(future, TL_RESULT_KV_VALUE, value, free);
    tl_code rc = tl_generation_check_condition(&r->condition, err);
    if (!rc && r->condition.length) rc = tl_kv_check_conditions(r->store, r->key, err);
    TL_TRY(tl_kv_wrap(r->store, r->key, "writing", rc, err));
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
    return start(run_write, r, ONE_KEY | CHANGES);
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
    const request *request;
    tl_arena *arena;
    tl_builder pointers;
} listing;

static tl_code add_key(void *arg, const char *key, tl_error *err)
{
    listing *self = arg;
    if (!tl_key_in_range(key, self->request->key, self->request->end_key)) return TL_OK;
    const char *copy = tl_arena_copy(self->arena, key);
    tl_builder_add(&self->pointers, &copy, sizeof copy);
    return self->arena->failed || self->pointers.failed ? tl_no_memory(err) : TL_OK;
}

/* The keys of the request's range, in no order. The arena holds them. */
static tl_code list_range(request *r, bool with_markers, tl_arena *arena, tl_key_list *out,
                          tl_error *err)
{
    listing self = {.request = r, .arena = arena};
    const tl_lister lister = {.found = add_key, .arg = &self, .with_reserved = with_markers};
    const tl_code rc = tl_kv_list(r->store, common_prefix(r), &lister, err);
    *out = (tl_key_list){.count = self.pointers.length / sizeof(char *),
                         .keys = (void *)self.pointers.data};
    TL_TRY(tl_arena_adopt(arena, self.pointers.data, free, err));
    return rc;
}

static tl_code run_list(void *arg, tl_future *future, tl_error *err)
{
    tl_owned_key_list *owned = tl_key_list_deliver(future);
    if (!owned) return tl_no_memory(err);
    tl_key_list *list = &owned->list;
    TL_TRY(list_range(arg, true, &owned->arena, list, err));
    if (list->count) qsort((void *)list->keys, list->count, sizeof(char *), tl_compare_names);
    return TL_OK;
}

tl_future *tl_kvstore_list_async(const tl_kvstore *store, const char *first, const char *end)
{
    return start(run_list, new_request(store, first, end, NULL), 0);
}

static tl_code run_list_pages(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    return tl_kv_list_pages(r->store, &r->listing, r->sink, r->user, err);
}

tl_future *tl_kvstore_list_pages_async(const tl_kvstore *store, const tl_list_options *options,
                                       tl_list_sink sink, void *user)
{
    request *r = new_request(store, options ? options->prefix : NULL, NULL, NULL);
    if (r) {
        if (options) r->listing = *options;
        r->listing.prefix = r->key;
        r->sink = sink;
        r->user = user;
    }
    return start(run_list_pages, r, 0);
}

static tl_code erase_range(void *arg, tl_error *err)
{
    const request *r = arg;
    return tl_txn_op_erase_range(tl_txn_op_current(), r->store, r->key, r->end_key, err);
}

static tl_code run_delete_range(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    tl_count(r->store->kv->ops->metrics, TL_RANGE_DELETIONS, 1);
    tl_txn_op *op = tl_txn_op_over(r->store);
    if (op) return tl_txn_op_erase_range(op, r->store, r->key, r->end_key, err);
    if (r->store->kv->ops->prefers_commits && !tl_txn_op_current())
        return tl_transaction_run(0, erase_range, r, err);
    return tl_kv_erase_if(r->store, common_prefix(r), in_range, r, true, err);
}

tl_future *tl_kvstore_delete_range_async(const tl_kvstore *store, const char *first,
                                         const char *end)
{
    return start(run_delete_range, new_request(store, first, end, NULL), CHANGES);
}

static tl_code put_object(request *r, const char *key, tl_object *object, tl_error *err)
{
    tl_txn_op *op = tl_txn_op_over(r->target);
    if (op && r->store->kv->ops->shares_values)
        return tl_txn_op_put_object(op, r->target, key, object, err);
    tl_writer *writer;
    const tl_write_options options = {
        .flush = &r->flush, .may_stream = true, .is_unconditional = true};
    TL_TRY(tl_kv_begin_write(r->target, key, options, &writer, err));
    tl_code rc = writer->ops->append_stored(writer, object, 0, object->size, err);
    if (!rc) rc = writer->ops->commit(writer, false, NULL, &(tl_generation){0}, err);
    writer->ops->destroy(writer);
    return rc;
}

/* Where the target's server can copy the value, only one that is as cheap to send is fetched. */
static tl_access access_for_copy(const request *r)
{
    const tl_kv *from = r->store->kv, *to = r->target->kv;
    if (from->ops->shares_values) return TL_ACCESS_NOTHING;
    const bool is_direct = !r->source_op && !r->target->transaction;
    return is_direct && to->ops->copies_from && to->ops->copies_from(to, from)
               ? (tl_access){.size = 16 * TL_KIB}
               : TL_ACCESS_WHOLE;
}

static tl_code copy_key(void *arg, int64_t index, tl_error *err)
{
    request *r = arg;
    const char *key = r->keys[index];
    tl_object *object;
    tl_scope source;
    tl_txn_op_enter(&source, r->source_op);
    tl_code rc = tl_kv_open(r->store, key, access_for_copy(r), &object, err);
    tl_scope_leave(&source);
    if (!object) return tl_kv_wrap(r->store, key, "reading", rc, err);
    rc = put_object(r, key, object, err);
    tl_object_release(object);
    return tl_kv_wrap(r->target, key, "writing", rc, err);
}

static tl_code copy_keys(void *arg, tl_error *err)
{
    request *r = arg;
    tl_arena arena = {0};
    tl_key_list found;
    tl_scope source;
    tl_txn_op_enter(&source, r->source_op);
    tl_code rc = list_range(r, false, &arena, &found, err);
    tl_scope_leave(&source);
    r->keys = found.keys;
    if (!rc) rc = tl_parallel_for((int64_t)found.count, 4 * TL_MIB, copy_key, r, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code copy_isolated(void *arg, tl_error *err)
{
    request *r = arg;
    _Atomic int64_t seen = 0;
    const bool pins = r->store->kv->ops->shares_values;
    return pins ? tl_kv_isolate(r->store, &seen, copy_keys, r, err) : copy_keys(r, err);
}

static tl_code run_copy_range(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    if (r->store->kv->ops->binary_keys != r->target->kv->ops->binary_keys)
        return tl_invalid(err, "The keys of a shard can be copied only to and from another shard");
    if (r->target->kv->ops->prefers_commits && !tl_txn_op_current())
        return tl_transaction_run(0, copy_isolated, r, err);
    return tl_kv_flush(r->target, &r->flush, copy_isolated(r, err), err);
}

tl_future *tl_kvstore_copy_range_async(const tl_kvstore *source, const char *first, const char *end,
                                       const tl_kvstore *target)
{
    request *r = new_request(source, first, end, NULL);
    if (r) tl_kvstore_keep(&r->arena, r->target = target, NULL);
    return start(run_copy_range, r, CHANGES);
}
