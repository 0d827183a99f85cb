/* The `json` driver: one value of a stored JSON document, as an array of rank 0. */
#include <stdlib.h>

#include "kernel/convert.h"
#include "kv/update.h"
#include "view/view.h"

typedef struct document {
    tl_driver base;
    const char *pointer; /* As in RFC 6901. */
    tl_view_origin origin;
} document;

tl_code tl_check_json_pointer(const char *pointer, tl_error *err)
{
    if (*pointer && *pointer != '/')
        return tl_invalid(err, "JSON Pointer does not start with '/': \"%s\"", pointer);
    int depth = 0;
    for (const char *at = pointer; *at; at++) {
        if (*at == '~' && at[1] != '0' && at[1] != '1')
            return tl_invalid(err, "JSON Pointer requires '~' to be followed by '0' or '1': \"%s\"",
                              pointer);
        if (*at == '/' && ++depth >= TL_JSON_MAX_DEPTH)
            return tl_invalid(err, "JSON Pointer is deeper than the limit of 128 levels");
    }
    return TL_OK;
}

/* The first step of a pointer, which then moves past it. */
static const char *take_step(tl_arena *arena, const char **pointer)
{
    tl_builder name = {0};
    for (++*pointer; **pointer && **pointer != '/'; ++*pointer)
        tl_builder_add(&name, **pointer != '~' ? *pointer : *++*pointer == '0' ? "~" : "/", 1);
    return tl_builder_keep(&name, arena);
}

/* "-" is the place after the last entry. */
static tl_code position_in(const tl_json *array, const char *step, size_t *out, tl_error *err)
{
    *out = strcmp(step, "-") == 0 ? array->length : strtoul(step, NULL, 10);
    const size_t digits = strspn(step, "0123456789");
    if (strcmp(step, "-") == 0 || (digits && !step[digits] && (digits == 1 || *step != '0')))
        return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "JSON Pointer step \"%s\" is not a valid array index", step);
}

static tl_code not_a_container(const tl_json *value, const char *step, tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION, "JSON Pointer step \"%s\" cannot be applied to %s",
                   step, tl_json_show(value).text);
}

static tl_code follow(tl_arena *arena, const tl_json *value, const char *pointer,
                      const tl_json **out, tl_error *err)
{
    while (value && *pointer) {
        const char *step = take_step(arena, &pointer);
        size_t position;
        if (value->kind < TL_JSON_ARRAY) return not_a_container(value, step, err);
        if (value->kind == TL_JSON_ARRAY) TL_TRY(position_in(value, step, &position, err));
        const bool beyond = value->kind == TL_JSON_ARRAY && position >= value->length;
        if (beyond)
            return tl_fail(err, strcmp(step, "-") == 0 ? TL_FAILED_PRECONDITION : TL_OUT_OF_RANGE,
                           "JSON Pointer step \"%s\" is beyond an array of size %zu", step,
                           value->length);
        value =
            value->kind == TL_JSON_ARRAY ? tl_json_at(value, position) : tl_json_get(value, step);
    }
    *out = value;
    return value ? TL_OK : tl_fail(err, TL_NOT_FOUND, "There is no such value");
}

/* A copy of `old` with `value` at the pointer. Missing objects on the way are made. */
static tl_code replace(tl_arena *arena, const tl_json *old, const char *pointer,
                       const tl_json *value, const tl_json **out, tl_error *err)
{
    *out = value;
    if (!*pointer) return TL_OK;
    const char *step = take_step(arena, &pointer);
    if (old && old->kind < TL_JSON_ARRAY) return not_a_container(old, step, err);
    if (!tl_json_is(old, TL_JSON_ARRAY)) {
        tl_json *object = tl_json_edit(arena, old);
        TL_TRY(replace(arena, tl_json_get(old, step), pointer, value, &value, err));
        tl_json_set(arena, object, step, value);
        *out = object;
        return TL_OK;
    }
    size_t position;
    TL_TRY(position_in(old, step, &position, err));
    if (position >= tl_json_count(old) && strcmp(step, "-") != 0)
        return tl_fail(err, TL_OUT_OF_RANGE,
                       "JSON Pointer step \"%s\" is beyond an array of size %zu", step,
                       tl_json_count(old));
    TL_TRY(replace(arena, tl_json_at(old, position), pointer, value, &value, err));
    tl_json *array = tl_json_array(arena);
    for (size_t i = 0; i < tl_json_count(old) || i == position; i++)
        tl_json_push(arena, array, i == position ? value : tl_json_at(old, i));
    *out = array;
    return TL_OK;
}

static tl_code in_document(const document *self, const char *doing, tl_code code, tl_error *err)
{
    if (code && *self->pointer) code = tl_wrap(err, code, "At \"%s\"", self->pointer);
    return tl_kv_wrap(self->base.kvstore, "", doing, code, err);
}

static tl_code read_document(tl_driver *driver, const tl_selection *selection, char *buffer,
                             tl_error *err)
{
    const document *self = (document *)driver;
    tl_arena arena = {0};
    tl_string *element = NULL;
    const tl_json *value;
    tl_code rc = tl_kv_get_json(&arena, driver->kvstore, "", &value, NULL, err);
    if (rc == TL_DATA_LOSS) rc = TL_FAILED_PRECONDITION;
    if (!rc)
        rc = in_document(self, "reading", follow(&arena, value, self->pointer, &value, err), err);
    if (!rc) rc = tl_element_from_json(driver->dtype, value, &element, err);
    if (!rc) tl_selection_fill(selection, buffer, &element, driver->dtype);
    tl_string_release(element);
    return tl_arena_finish(&arena, rc, err);
}

typedef struct writing {
    const document *document;
    tl_string *element;
} writing;

static tl_code try_write(void *arg, tl_update *update, tl_error *err)
{
    const writing *w = arg;
    const document *self = w->document;
    const tl_kvstore *store = update->store;
    tl_arena *arena = &update->arena;
    const tl_json *value, *old = NULL;
    tl_generation generation;
    TL_TRY(tl_element_to_json(arena, self->base.dtype, &w->element, &value, err));
    tl_code rc = *self->pointer ? tl_kv_get_json(arena, store, "", &old, &generation, err) : TL_OK;
    TL_TRY(rc == TL_DATA_LOSS ? TL_FAILED_PRECONDITION : rc);
    TL_TRY(tl_arena_check(
        arena,
        in_document(self, "writing", replace(arena, old, self->pointer, value, &value, err), err),
        err));
    return tl_update_put_json(update, value, *self->pointer ? &generation : NULL, err);
}

static tl_code write_document(tl_driver *driver, const tl_selection *selection,
                              const tl_source *source, tl_error *err)
{
    writing w = {.document = (document *)driver};
    const tl_element_op op = tl_op_copy(driver->dtype);
    tl_selection_store(selection, source->data,
                       (tl_block){.data = (char *)&w.element, .offset = 0, .strides = NULL}, &op);
    const tl_code rc =
        tl_kv_update(&(tl_update){.store = driver->kvstore, .key = ""}, try_write, &w, err);
    tl_string_release(w.element);
    return rc;
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    return TL_OK;
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    out->rank = out->layout.rank = 0;
    out->dtype = driver->dtype;
    return TL_OK;
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    const document *self = (document *)driver;
    tl_json *kvstore = tl_kvstore_to_json(writer->arena, driver->kvstore);
    TL_TRY(tl_view_begin_spec(driver, self->origin, writer, out, err));
    tl_json_set(writer->arena, *out, "kvstore", kvstore);
    tl_json_set_str(writer->arena, *out, "json_pointer", *self->pointer ? self->pointer : NULL);
    return writer->bind(writer, kvstore, true, driver->kvstore->kv->context, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    tl_string *element = NULL;
    tl_code rc = read_document(driver, &(tl_selection){0}, (char *)&element, err);
    tl_string_release(element);
    *holds &= rc ? TL_NOT_STORED : TL_FULLY_STORED;
    return rc == TL_NOT_FOUND ? TL_OK : rc;
}

tl_code tl_document_create(const tl_kvstore *store, const char *pointer, tl_view_origin origin,
                           unsigned mode, tl_array **out, tl_error *err)
{
    static const tl_driver_ops ops = {.bounds = get_bounds,
                                      .read = read_document,
                                      .write = write_document,
                                      .schema = get_schema,
                                      .spec = get_spec,
                                      .storage = get_storage};
    *out = NULL;
    document *self = tl_driver_create(&ops, "json", sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_driver *driver = &self->base;
    driver->dtype = tl_dtype_find("json");
    driver->kvstore = store;
    self->pointer = tl_arena_copy(&driver->arena, pointer);
    tl_code rc = tl_kvstore_keep(&driver->arena, store, err);
    if (!rc) rc = tl_view_keep_origin(driver, origin, &self->origin, err);
    return tl_view_finish(driver, rc, NULL, mode, out, err);
}
