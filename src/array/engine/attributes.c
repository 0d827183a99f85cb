/* Reads attributes, and changes them. */
#include "array/engine/attributes.h"

#include <stdlib.h>

#include "array/engine/chunked.h"
#include "platform/os.h"
#include "tensorlith/group.h"

const char *tl_attributes_key(const tl_format *format)
{
    return format->attributes_key ? format->attributes_key : format->group_key;
}

static bool is_reserved(const tl_format *format, const char *name)
{
    return format->reserved && tl_name_index(format->reserved, name) >= 0;
}

tl_code tl_attributes_in(tl_arena *arena, const tl_format *format, const tl_json *value,
                         const tl_json **out, tl_error *err)
{
    if (format->attributes_member) value = tl_json_get(value, format->attributes_member);
    if (tl_json_given(value) && value->kind != TL_JSON_OBJECT)
        return tl_fail(err, TL_FAILED_PRECONDITION, "The attributes are %s, which is not an object",
                       tl_json_show(value).text);
    tl_json *attributes = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(value); i++)
        if (!is_reserved(format, tl_json_key(value, i)))
            tl_json_append(arena, attributes, value->items[i].key, value->items[i].value);
    *out = attributes;
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_attribute_change_parse(tl_arena *arena, const char *set, const char *remove,
                                  tl_attribute_change *out, tl_error *err)
{
    TL_TRY(tl_json_parse_strict(arena, set, &out->set, err));
    TL_TRY(tl_json_parse_strict(arena, remove, &out->remove, err));
    if (set && !tl_json_is(out->set, TL_JSON_OBJECT))
        return tl_json_expected(out->set, "an object of attributes", err);
    bool names = !remove || tl_json_is(out->remove, TL_JSON_ARRAY);
    for (size_t i = 0; i < tl_json_count(out->remove); i++)
        names &= tl_json_is(tl_json_at(out->remove, i), TL_JSON_STRING);
    return names ? TL_OK : tl_json_expected(out->remove, "a list of names", err);
}

static const tl_json *changed(tl_arena *arena, const tl_format *format, const tl_json *old,
                              tl_attribute_change change)
{
    tl_json *result = tl_json_object(arena);
    tl_json_index set = {.of = change.set}, removed = {.of = change.remove};
    for (size_t i = 0; i < tl_json_count(old); i++) {
        const tl_json *name = old->items[i].key, *new = tl_json_lookup(&set, name);
        if (new || is_reserved(format, name->text) || !tl_json_lookup(&removed, name))
            tl_json_append(arena, result, name, new ? new : old->items[i].value);
    }
    tl_json_set_defaults(arena, result, change.set);
    tl_json_index_clear(&set);
    tl_json_index_clear(&removed);
    return result;
}

typedef struct changing {
    const tl_format *format;
    tl_attribute_change change;
    tl_arena *arena;
    const tl_json *all; /* In that arena, once the change is stored. */
} changing;

static tl_code try_update(void *arg, tl_update *update, tl_error *err)
{
    changing *c = arg;
    const tl_format *format = c->format;
    const tl_kvstore *node = update->store;
    const char *key = update->key, *member = format->attributes_member;
    tl_arena *arena = &update->arena;
    const tl_json *old, *attributes;
    tl_generation generation;
    TL_TRY(tl_kv_get_json(arena, node, key, &old, &generation, err));
    if (member && !tl_json_is(old, TL_JSON_OBJECT))
        return tl_fail(err, TL_NOT_FOUND, "Metadata at %s does not exist",
                       tl_kv_show(node, key).text);
    TL_TRY(tl_kv_wrap(node, key, "reading", tl_attributes_in(arena, format, old, &attributes, err),
                      err));
    tl_attribute_change change = c->change;
    if (change.derive) change.set = change.derive(change.arg, arena, attributes);
    const tl_json *new = changed(arena, format, member ? attributes : old, change);
    if (format->settle_attributes) new = format->settle_attributes(arena, new, change.set);
    if (member) {
        tl_json *metadata = tl_json_edit(arena, old);
        tl_json_set(arena, metadata, member, new);
        new = metadata;
    }
    TL_TRY(tl_attributes_in(arena, format, new, &attributes, err));
    TL_TRY(tl_metadata_commit(update, format, new, &generation, err));
    if (update->result.length) c->all = tl_json_copy(c->arena, attributes, false);
    return tl_arena_check(c->arena, TL_OK, err);
}

tl_code tl_attributes_update(tl_arena *arena, const tl_kvstore *node, const tl_format *format,
                             tl_attribute_change change, const tl_json **out, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(change.set); i++)
        if (is_reserved(format, tl_json_key(change.set, i)))
            return tl_invalid(
                err,
                "\"%s\" is part of the metadata of the \"%s\" driver, so it cannot be an attribute",
                tl_json_key(change.set, i), format->name);
    changing c = {.format = format, .change = change, .arena = arena};
    tl_update update = {.store = node, .key = tl_attributes_key(format), .is_repeatable = true};
    const tl_code rc = tl_kv_update(&update, try_update, &c, err);
    *out = c.all;
    return rc;
}

tl_code tl_attributes_deliver(tl_future *future, const tl_json *attributes, tl_error *err)
{
    char *text;
    TL_TRY(tl_json_deliver(&(tl_arena){0}, TL_OK, attributes, &text, err));
    tl_future_set_value(future, TL_RESULT_TEXT, text, free);
    return TL_OK;
}

typedef struct request {
    tl_arena arena;
    tl_array *array;
    tl_attribute_change change;
    const tl_json *of_view; /* Those that a view has itself, or NULL. */
} request;

/* A cast or a downsampling has the attributes of its base. NULL if that is not stored. */
static tl_code find_holder(request *r, tl_chunked **out, tl_error *err)
{
    tl_array *array = r->array;
    while (array && array->driver->ops != &tl_chunked_ops) {
        if (array->driver->attributes) r->of_view = array->driver->attributes;
        TL_TRY(tl_array_base(array, &array, err));
        if (array) TL_TRY(tl_array_keep(&r->arena, TL_OK, &array, err));
    }
    *out = array ? (tl_chunked *)array->driver : NULL;
    return TL_OK;
}

static tl_code run_read(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    tl_chunked *driver;
    const tl_json *value = tl_json_literal(&r->arena, "{}");
    TL_TRY(tl_arena_check(&r->arena, find_holder(r, &driver, err), err));
    if (driver && !tl_attributes_key(driver->format)) {
        tl_description *description = tl_chunked_current(driver);
        TL_TRY(tl_arena_adopt(&r->arena, description, tl_description_release, err));
        if (description->attributes) value = description->attributes;
    } else if (driver) {
        const tl_kvstore *node = driver->base.kvstore;
        const char *key = tl_attributes_key(driver->format);
        TL_TRY(tl_kv_get_json(&r->arena, node, key, &value, NULL, err));
        TL_TRY(tl_kv_wrap(node, key, "reading",
                          tl_attributes_in(&r->arena, driver->format, value, &value, err), err));
    }
    return tl_attributes_deliver(future, r->of_view ? r->of_view : value, err);
}

static tl_code run_update(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    tl_chunked *driver;
    tl_description *description;
    const tl_json *attributes;
    TL_TRY(find_holder(r, &driver, err));
    if (r->of_view) TL_TRY(tl_array_require(r->array, TL_WRITE, err));
    if (!driver || !tl_attributes_key(driver->format))
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" driver has no attributes",
                       r->array->driver->name);
    TL_TRY(tl_array_require(r->array, TL_WRITE, err));
    /* This fails if the array is gone, or has become another. */
    TL_TRY(tl_chunked_reload(driver, &r->arena, &description, NULL, err));
    TL_TRY(tl_attributes_update(&r->arena, driver->base.kvstore, driver->format, r->change,
                                &attributes, err));
    if (!driver->format->attributes_key) {
        const double time = tl_os_monotonic();
        TL_TRY(tl_chunked_reload(driver, &r->arena, &description, NULL, err));
        tl_chunked_update(driver, description, time);
    }
    return tl_attributes_deliver(future, attributes, err);
}

static void free_request(void *arg)
{
    request *r = arg;
    tl_array_release(r->array);
    tl_arena_free(&r->arena);
    free(r);
}

static tl_future *start(const tl_array *array, tl_operation operation, const char *set,
                        const char *remove)
{
    request *r = calloc(1, sizeof *r);
    if (!r) return tl_future_no_memory();
    tl_error err;
    r->array = tl_array_retain(array);
    if (!tl_attribute_change_parse(&r->arena, set, remove, &r->change, &err))
        return tl_future_start(tl_array_future(array, operation, free_request, r));
    free_request(r);
    return tl_future_failed(&err);
}

tl_future *tl_array_attributes_async(const tl_array *array)
{
    return start(array, run_read, NULL, NULL);
}

tl_future *tl_array_update_attributes_async(const tl_array *array, const char *set,
                                            const char *remove)
{
    return start(array, run_update, set, remove);
}
