/* The blocking forms of asynchronous calls. */
#include "tensorlith/blocking.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/future.h"

/* Releases a future that no other caller holds. Its value moves to `out`, a pointer to a pointer of
 * that type, unless `out` is NULL. */
static tl_code take(tl_future *future, tl_result_type type, void *out, tl_error *err)
{
    const tl_code rc = tl_future_expect(future, type, err);
    void *value = out && !rc ? tl_future_detach_value(future) : NULL;
    if (out) memcpy(out, &value, sizeof value);
    tl_future_release(future);
    return rc;
}

tl_code tl_await(tl_future *future, tl_error *err)
{
    return tl_future_consume(future, err);
}

/* The caller may have retained the future, so the text is copied. */
tl_code tl_text_await(tl_future *future, char **out, tl_error *err)
{
    tl_code rc = tl_future_expect(future, TL_RESULT_TEXT, err);
    if (out) *out = rc ? NULL : strdup(tl_future_value(future));
    if (out && !*out && !rc) rc = tl_no_memory(err);
    tl_future_release(future);
    return rc;
}

tl_code tl_report_await(tl_future *future, tl_report **out, tl_error *err)
{
    tl_code rc = tl_future_expect(future, TL_RESULT_TEXT, err);
    if (out) *out = NULL;
    if (out && !rc) rc = tl_report_parse(tl_future_value(future), out, err);
    tl_future_release(future);
    return rc;
}

/* ---- Arrays ---- */

tl_code tl_array_read_new(const tl_array *array, tl_order order, tl_buffer **out, tl_error *err)
{
    return take(tl_array_read_new_async(array, order), TL_RESULT_BUFFER, out, err);
}

tl_code tl_array_resize(const tl_array *array, const int64_t *lower, const int64_t *upper,
                        unsigned flags, tl_array **out, tl_error *err)
{
    return tl_array_await(tl_array_resize_async(array, lower, upper, flags), out, err);
}

tl_code tl_array_append(const tl_array *array, const tl_buffer *source, int axis, tl_array **out,
                        tl_error *err)
{
    return tl_array_await(tl_array_append_async(array, source, axis), out, err);
}

tl_code tl_array_storage(const tl_array *array, unsigned query, unsigned *holds, tl_error *err)
{
    unsigned *flags;
    const tl_code rc = take(tl_array_storage_async(array, query), TL_RESULT_FLAGS, &flags, err);
    if (holds) *holds = rc ? 0 : *flags;
    free(flags);
    return rc;
}

tl_code tl_array_attributes(const tl_array *array, char **out, tl_error *err)
{
    return take(tl_array_attributes_async(array), TL_RESULT_TEXT, out, err);
}

tl_code tl_array_update_attributes(const tl_array *array, const char *set, const char *remove,
                                   char **out, tl_error *err)
{
    return take(tl_array_update_attributes_async(array, set, remove), TL_RESULT_TEXT, out, err);
}

/* ---- Groups ---- */

tl_code tl_group_open(const char *spec, const tl_open_options *options, tl_group **out,
                      tl_error *err)
{
    return take(tl_group_open_async(spec, options), TL_RESULT_GROUP, out, err);
}

tl_code tl_group_list(const tl_group *group, tl_key_list **out, tl_error *err)
{
    return take(tl_group_list_async(group), TL_RESULT_KEY_LIST, out, err);
}

static tl_code take_member(tl_future *future, tl_array **array, tl_group **group, tl_error *err)
{
    const tl_code rc = tl_future_expect(future, TL_RESULT_MEMBER, err);
    const tl_member member = rc ? (tl_member){0} : *(tl_member *)tl_future_value(future);
    if (array) *array = member.array ? tl_array_retain(member.array) : NULL;
    if (group) *group = member.group ? tl_group_retain(member.group) : NULL;
    tl_future_release(future);
    return rc;
}

tl_code tl_group_find(const tl_group *group, const char *name, tl_member *out, tl_error *err)
{
    return take_member(tl_group_find_async(group, name), out ? &out->array : NULL,
                       out ? &out->group : NULL, err);
}

tl_code tl_group_create_array(const tl_group *group, const char *name, const char *spec,
                              const tl_open_options *options, tl_array **out, tl_error *err)
{
    return take_member(tl_group_create_array_async(group, name, spec, options), out, NULL, err);
}

tl_code tl_group_create_group(const tl_group *group, const char *name, tl_group **out,
                              tl_error *err)
{
    return take_member(tl_group_create_group_async(group, name), NULL, out, err);
}

tl_code tl_group_attributes(const tl_group *group, const char *name, char **out, tl_error *err)
{
    return take(tl_group_attributes_async(group, name), TL_RESULT_TEXT, out, err);
}

tl_code tl_group_update_attributes(const tl_group *group, const char *set, const char *remove,
                                   char **out, tl_error *err)
{
    return take(tl_group_update_attributes_async(group, set, remove), TL_RESULT_TEXT, out, err);
}

tl_code tl_group_consolidate(const tl_group *group, tl_error *err)
{
    return tl_await(tl_group_consolidate_async(group), err);
}

/* ---- Stores ---- */

void tl_value_release(tl_value *value)
{
    free(value);
}

tl_code tl_kvstore_read(const tl_kvstore *store, const char *key, int64_t start, int64_t end,
                        const tl_generation *if_not_equal, tl_value **out, tl_error *err)
{
    return take(tl_kvstore_read_async(store, key, start, end, if_not_equal), TL_RESULT_KV_VALUE,
                out, err);
}

tl_code tl_kvstore_write(const tl_kvstore *store, const char *key, const void *data, size_t size,
                         const tl_generation *if_equal, tl_value **out, tl_error *err)
{
    tl_future *future = tl_kvstore_write_async(store, key, data, size, if_equal);
    if (out || !if_equal || !if_equal->length || tl_future_result(future, NULL) ||
        ((tl_value *)tl_future_value(future))->generation.length)
        return take(future, TL_RESULT_KV_VALUE, out, err);
    tl_future_release(future);
    return tl_fail(err, TL_ABORTED, "Generation mismatch: \"%s\" has changed, and was not written",
                   key ? key : "");
}

tl_code tl_kvstore_list(const tl_kvstore *store, const char *first, const char *end,
                        tl_key_list **out, tl_error *err)
{
    return take(tl_kvstore_list_async(store, first, end), TL_RESULT_KEY_LIST, out, err);
}

tl_code tl_kvstore_list_pages(const tl_kvstore *store, const tl_list_options *options,
                              tl_list_sink sink, void *user, tl_error *err)
{
    return tl_await(tl_kvstore_list_pages_async(store, options, sink, user), err);
}

tl_code tl_kvstore_delete_range(const tl_kvstore *store, const char *first, const char *end,
                                tl_error *err)
{
    return tl_await(tl_kvstore_delete_range_async(store, first, end), err);
}

tl_code tl_kvstore_copy_range(const tl_kvstore *source, const char *first, const char *end,
                              const tl_kvstore *target, tl_error *err)
{
    return tl_await(tl_kvstore_copy_range_async(source, first, end, target), err);
}

/* ---- Checkpoints ---- */

tl_code tl_save(const tl_named_tensor *tensors, size_t count, const char *path, const char *options,
                tl_context *context, tl_error *err)
{
    return tl_await(tl_save_async(tensors, count, path, options, context, NULL), err);
}

tl_code tl_load(const char *path, const char *options, tl_context *context, tl_checkpoint **out,
                tl_error *err)
{
    return take(tl_load_async(path, options, context), TL_RESULT_CHECKPOINT, out, err);
}

tl_code tl_checkpoint_open(const char *path, const char *options, tl_context *context,
                           tl_checkpoint **out, tl_error *err)
{
    return take(tl_checkpoint_open_async(path, options, context), TL_RESULT_CHECKPOINT, out, err);
}

tl_code tl_checkpoint_read(const tl_checkpoint *checkpoint, tl_array *const *views,
                           const tl_buffer *targets, size_t count, tl_error *err)
{
    return tl_await(tl_checkpoint_read_async(checkpoint, views, targets, count), err);
}
