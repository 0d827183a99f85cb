/* Drives a registered store, and checks all that it answers.
 *
 * Such a store counts as remote: an object holds only the range that opened it, and a later read
 * fails with TL_ABORTED if it meets another generation.
 */
#include "stores/plugin/plugin.h"

#include <stdio.h>
#include <stdlib.h>

#include "kv/adapter.h"
#include "memory/scratch.h"
#include "runtime/future.h"

typedef struct plugin_kv {
    tl_kv base;
    void *data; /* For the functions: the plug-in's own, or that of the bucket. */
    bool has_bucket;
} plugin_kv;

static const tl_plugin_store *plugin_of(const tl_kv *kv)
{
    return (const void *)((const char *)kv->ops - offsetof(tl_plugin_store, ops));
}

/* One call of a function of the plug-in, which gets `error`. */
typedef struct call {
    tl_error error;
    tl_future *promise; /* If it has deferred its answer. */
    const tl_plugin_store *plugin;
    void *data;
} call;

/* Pairs with end_call, if it succeeds. */
static tl_code begin_call(call *c, const tl_kv *kv, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_work_check(err));
    *c = (call){.plugin = plugin_of(kv), .data = ((const plugin_kv *)kv)->data};
    (c->plugin->calls.never_blocks ? tl_keep_thread_begin : tl_blocking_begin)();
    return TL_OK;
}

tl_future *tl_store_defer(tl_error *err)
{
    call *c = (call *)err;
    if (!c->promise) c->promise = tl_promise_create();
    return tl_future_wait(c->promise, 0) ? NULL : tl_future_retain(c->promise);
}

/* Takes what the function returned. A deferred call has our memory, so it is waited for even after
 * a cancellation. */
static tl_code end_call(call *c, tl_code code, tl_error *err)
{
    (c->plugin->calls.never_blocks ? tl_keep_thread_end : tl_blocking_end)();
    if (c->promise) {
        while (!tl_future_await(c->promise, -1)) continue;
        const tl_code outcome = tl_future_consume(c->promise, &c->error);
        if (!code) code = outcome;
    }
    return tl_plugin_result(&c->plugin->base, code, &c->error, err);
}

/* A zero byte goes first, so that no text is taken for "no value". */
static tl_code generation_of_text(const tl_plugin_store *plugin, const char *text,
                                  tl_generation *out, tl_error *err)
{
    const size_t length = text ? strnlen(text, TL_STORE_GENERATION_SIZE) : 0;
    if (!length || length == TL_STORE_GENERATION_SIZE)
        return tl_plugin_fault(&plugin->base, "gave an empty or overlong generation", err);
    *out = (tl_generation){.length = (uint8_t)(length + 1)};
    memcpy(out->bytes + 1, text, length);
    return TL_OK;
}

/* False for a generation that the store cannot have given. */
static bool text_of_generation(const tl_generation *generation,
                               char text[static TL_STORE_GENERATION_SIZE])
{
    *text = '\0';
    if (tl_generation_equal(generation, &tl_no_value)) return true;
    if (generation->length < 2 || generation->length > TL_STORE_GENERATION_SIZE ||
        *generation->bytes)
        return false;
    const int length = generation->length - 1;
    return snprintf(text, TL_STORE_GENERATION_SIZE, "%.*s", length, generation->bytes + 1) ==
           length;
}

/* ---- Reading ---- */

typedef struct value {
    tl_object base;
    tl_kvstore *store; /* Keeps the bucket open. */
    const tl_plugin_store *plugin;
    int64_t held_offset, held_size;
    char *held;
    char key[];
} value;

typedef struct fetch {
    tl_store_get get;
    value *value;
    bool opens; /* The answer describes the value. Otherwise it must agree with it. */
    bool found;
    int64_t offset, left;
    char *to;
    tl_error failure; /* The first, kept in case the store does not pass it on. */
} fetch;

static tl_code changed(tl_error *err)
{
    return tl_fail(err, TL_ABORTED, "It changed while it was being read");
}

static tl_code accept_value(fetch *f, const char *text, int64_t size, tl_error *err)
{
    value *v = f->value;
    tl_generation generation;
    if (f->found) return tl_plugin_fault(&v->plugin->base, "answered a request twice", err);
    if (size < 0) return tl_plugin_fault(&v->plugin->base, "gave a negative size", err);
    TL_TRY(generation_of_text(v->plugin, text, &generation, err));
    f->found = true;
    if (!f->opens) {
        if (!tl_generation_equal(&generation, &v->base.generation)) return changed(err);
        return size == v->base.size
                   ? TL_OK
                   : tl_plugin_fault(&v->plugin->base, "gave one generation two sizes", err);
    }
    v->base.generation = generation;
    v->base.size = size;
    f->get.offset = v->held_offset = tl_clamp(f->offset + (f->offset < 0 ? size : 0), 0, size);
    f->get.size = f->left = v->held_size = tl_min(f->left, size - v->held_offset);
    f->to = v->held = f->left < TL_MAX_SCRATCH ? malloc((size_t)f->left + 1) : NULL;
    return v->held ? TL_OK : tl_no_memory(err);
}

static tl_code outcome_of(const fetch *f, tl_error *err)
{
    if (f->failure.code && err) *err = f->failure;
    return f->failure.code;
}

tl_code tl_store_get_found(tl_store_get *get, const char *generation, int64_t value_size,
                           tl_error *err)
{
    fetch *f = (fetch *)get;
    if (!f->failure.code) accept_value(f, generation, value_size, &f->failure);
    return outcome_of(f, err);
}

tl_code tl_store_get_append(tl_store_get *get, const void *bytes, size_t size, tl_error *err)
{
    fetch *f = (fetch *)get;
    if (!f->failure.code && (!f->found || size > (uint64_t)f->left))
        tl_plugin_fault(&f->value->plugin->base, "gave bytes that were not asked for", &f->failure);
    if (f->failure.code || !size) return outcome_of(f, err);
    memcpy(f->to, bytes, size);
    f->to += size;
    f->left -= (int64_t)size;
    return TL_OK;
}

/* With no place for the range, it opens the value. */
static tl_code get_range(value *v, tl_range range, bool *found, tl_error *err)
{
    const tl_plugin_store *plugin = v->plugin;
    fetch f = {.get = {.key = v->key, .offset = range.offset, .size = range.size},
               .value = v,
               .opens = !range.to,
               .offset = range.offset,
               .left = range.size,
               .to = range.to};
    call c;
    TL_TRY(begin_call(&c, v->store->kv, err));
    const tl_code rc = end_call(&c, plugin->calls.get(c.data, &f.get, &c.error), err);
    TL_TRY(outcome_of(&f, err));
    TL_TRY(rc);
    *found = f.found;
    if (!f.found) return TL_OK;
    if (f.left) return tl_plugin_fault(&plugin->base, "gave too few bytes", err);
    tl_count_range(plugin->ops.metrics, f.opens ? v->held_size : range.size);
    return TL_OK;
}

typedef struct reading {
    value *value;
    const tl_range *ranges;
} reading;

static bool is_held(const value *v, tl_range r)
{
    return !r.size ||
           (r.offset >= v->held_offset && r.offset + r.size <= v->held_offset + v->held_size);
}

static tl_code read_range(void *arg, int64_t index, tl_error *err)
{
    value *v = ((reading *)arg)->value;
    const tl_range r = ((reading *)arg)->ranges[index];
    bool found = true;
    if (!is_held(v, r))
        TL_TRY(get_range(v, r, &found, err));
    else if (r.size)
        memcpy(r.to, v->held + (r.offset - v->held_offset), (size_t)r.size);
    return found ? TL_OK : changed(err);
}

static tl_code read_ranges(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    reading r = {.value = (value *)object, .ranges = ranges};
    int calls = 0;
    for (int i = 0; i < count; i++) calls += !is_held(r.value, ranges[i]);
    if (calls > 1) return tl_parallel_for(count, 0, read_range, &r, err);
    for (int i = 0; i < count; i++) TL_TRY(read_range(&r, i, err));
    return TL_OK;
}

static void destroy_value(tl_object *object)
{
    tl_kvstore_release(((value *)object)->store);
    free(((value *)object)->held);
    free(object);
}

static tl_code assume(tl_kv *kv, const char *key, const tl_generation *generation, int64_t size,
                      int64_t revision, tl_object **out, tl_error *err)
{
    static const tl_object_ops ops = {.read = read_ranges, .destroy = destroy_value};
    const size_t key_size = strlen(key) + 1;
    tl_kvstore *store;
    TL_TRY(tl_kv_handle(kv, "", &store, err));
    value *v = malloc(sizeof *v + key_size);
    *out = (tl_object *)v;
    if (!v) {
        tl_kvstore_release(store);
        return tl_no_memory(err);
    }
    *v = (value){.base = {.refs = 1,
                          .ops = &ops,
                          .size = size,
                          .generation = *generation,
                          .revision = revision,
                          .is_remote = true,
                          .takes_one_range = true},
                 .store = store,
                 .plugin = plugin_of(kv)};
    memcpy(v->key, key, key_size);
    return TL_OK;
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    bool found = false;
    TL_TRY(assume(kv, key, &tl_no_value, 0, !plugin_of(kv)->calls.may_miss_changes, out, err));
    const tl_code rc = get_range(
        (value *)*out, (tl_range){.offset = access.offset, .size = access.size}, &found, err);
    if (!rc && found) return TL_OK;
    tl_object_release(*out);
    *out = NULL;
    return rc;
}

/* ---- Listing ---- */

/* The keys are gathered first, since a lister may call the store. */
typedef struct listing {
    const tl_plugin_store *plugin;
    const char *prefix;
    bool shallow;
    tl_table keys; /* The cost of an entry is its value's size. */
    tl_error failure;
} listing;

static tl_code note_key(void *arg, const char *key, int64_t size)
{
    listing *l = arg;
    if (l->failure.code) return l->failure.code;
    if (!key || !tl_starts_with(key, l->prefix))
        return tl_plugin_fault(&l->plugin->base, "listed a key outside the prefix", &l->failure);
    const char *slash = l->shallow ? strchr(key + strlen(l->prefix), '/') : NULL;
    tl_entry *entry =
        tl_table_insert(&l->keys, key, slash ? (size_t)(slash + 1 - key) : strlen(key));
    if (!entry) return tl_no_memory(&l->failure);
    entry->cost = slash || size < 0 ? -1 : size;
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    const tl_plugin_store *plugin = plugin_of(kv);
    listing l = {.plugin = plugin, .prefix = prefix, .shallow = lister->shallow};
    call c;
    if (!plugin->calls.list)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store cannot be listed", kv->ops->name);
    TL_TRY(begin_call(&c, kv, err));
    tl_code rc =
        end_call(&c, plugin->calls.list(c.data, prefix, l.shallow, note_key, &l, &c.error), err);
    if (l.failure.code) rc = tl_fail(err, l.failure.code, "%s", l.failure.message);
    for (const tl_entry *entry = l.keys.oldest; entry && !rc; entry = entry->newer)
        rc = tl_lister_report(lister, entry->key, entry->cost, err);
    tl_table_clear(&l.keys, NULL);
    return rc;
}

/* ---- Writing ---- */

static tl_code publish(tl_held_writer *writer, bool erase, const tl_generation *if_equal,
                       tl_generation *result, tl_error *err)
{
    const tl_plugin_store *plugin = plugin_of(writer->kv);
    const tl_store_plugin *calls = &plugin->calls;
    char text[TL_STORE_GENERATION_SIZE];
    const char *condition = if_equal ? text : NULL;
    tl_store_outcome outcome = {0};
    call c;
    if (if_equal && !text_of_generation(if_equal, text)) return TL_OK;
    TL_TRY(begin_call(&c, writer->kv, err));
    const tl_code rc =
        erase ? calls->erase(c.data, writer->key, condition, &outcome, &c.error)
              : calls->put(c.data, writer->key, writer->value.data ? writer->value.data : "",
                           writer->value.length, condition, &outcome, &c.error);
    TL_TRY(end_call(&c, rc, err));
    if (outcome.condition_failed)
        return condition ? TL_OK
                         : tl_plugin_fault(&plugin->base, "refused a write with no condition", err);
    if (!erase) return generation_of_text(plugin, outcome.generation, result, err);
    *result = tl_no_value;
    return TL_OK;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    if (!plugin_of(kv)->calls.put)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store is read-only", kv->ops->name);
    return tl_held_writer_create(kv, key, options, publish, out, err);
}

/* ---- The store ---- */

static tl_code check_bucket(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const char *bucket = "";
    TL_TRY(tl_json_require(spec, TL_NAMES("bucket"), err));
    TL_TRY(tl_json_member_str(spec, "bucket", &bucket, err));
    return *bucket && !strchr(bucket, '/') ? TL_OK
                                           : tl_invalid(err, "Invalid bucket name: \"%s\"", bucket);
}

static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    const char *rest;
    TL_TRY(tl_url_decode(arena, strstr(url, "://") + 3, &rest, err));
    const size_t length = strcspn(rest, "/");
    tl_json_set_str(arena, spec, "bucket", tl_arena_text(arena, rest, length));
    tl_json_set_str(arena, spec, "path", rest + length + (rest[length] == '/'));
    return TL_OK;
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const char *path = tl_json_get_str(spec, "path");
    tl_builder_printf(url, "%s://", tl_json_get_str(spec, "driver"));
    tl_url_append(url, tl_json_get_str(spec, "bucket"));
    tl_builder_put(url, "/");
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    const tl_plugin_store *plugin = plugin_of(kv);
    plugin_kv *self = (plugin_kv *)kv;
    const char *bucket = tl_json_get_str(kv->spec, "bucket");
    tl_error own = {0};
    kv->shown = tl_arena_printf(&kv->arena, "%s://%s%s", kv->ops->name, bucket ? bucket : "",
                                bucket ? "/" : "");
    self->data = plugin->calls.data;
    if (!bucket) return TL_OK;
    const tl_code rc = plugin->calls.open(plugin->calls.data, bucket, &self->data, &own);
    self->has_bucket = !rc;
    return tl_plugin_result(&plugin->base, rc, &own, err);
}

static void destroy(tl_kv *kv)
{
    const plugin_kv *self = (plugin_kv *)kv;
    if (self->has_bucket) plugin_of(kv)->calls.close(self->data);
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s%s", kv->shown, path);
}

tl_code tl_plugin_store_create(const tl_store_plugin *calls, tl_plugin **out, tl_error *err)
{
    static const tl_resource_type *const no_resources[] = {NULL};
    static const char *const bucket_members[] = {"bucket", NULL};
    if (!calls->get || !calls->put != !calls->erase)
        return tl_invalid(err, "A store needs `get`, and both `put` and `erase` or neither");
    if (!calls->open != !calls->close)
        return tl_invalid(err, "A store needs both `open` and `close`, or neither");
    TL_TRY(tl_plugin_create("store", calls->abi, calls->name, sizeof(tl_plugin_store), out, err));
    tl_plugin_store *self = (tl_plugin_store *)*out;
    self->calls = *calls;
    self->ops = (tl_kv_ops){.name = self->base.name,
                            .noun = "",
                            .size = sizeof(plugin_kv),
                            .resources = no_resources,
                            .defaults = "{}",
                            .metrics = &self->metrics,
                            .init = init,
                            .destroy = destroy,
                            .check_key = tl_kv_refuse_dots,
                            .identify = identify,
                            .open = open_value,
                            .assume = assume,
                            .list = list,
                            .begin_write = begin_write};
    if (!calls->open) return TL_OK;
    self->ops.members = bucket_members;
    self->ops.normalize = check_bucket;
    self->ops.from_url = from_url;
    self->ops.to_url = to_url;
    return TL_OK;
}
