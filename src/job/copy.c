/* Copies a whole array to a new place. */
#include <stdlib.h>

#include "array/chunked.h"
#include "base/os.h"
#include "format/file_formats.h"
#include "job/job.h"
#include "job/target.h"
#include "kv/zip.h"
#include "tensorlith/job.h"

typedef struct job {
    tl_job base;
    const char *source, *target;
} job;

static tl_code parse(tl_arena *arena, const char *text, tl_spec **out, tl_error *err)
{
    const tl_json *json;
    TL_TRY(tl_spec_text(arena, text, &json, err));
    return tl_spec_parse(arena, json, out, err);
}

static tl_json *without_reserved(tl_arena *arena, const tl_format *format, const tl_json *object)
{
    tl_json *rest = tl_json_edit(arena, object);
    for (const char *const *key = format->reserved; *key; key++)
        tl_json_set(arena, rest, *key, NULL);
    return rest;
}

static tl_code read_original(tl_arena *arena, tl_original *source, tl_error *err)
{
    tl_driver *driver = source->array->driver;
    if (driver->ops != &tl_chunked_ops) return TL_OK;
    source->stored = tl_chunked_current((tl_chunked *)driver);
    TL_TRY(tl_arena_adopt(arena, source->stored, tl_description_release, err));
    const tl_format *format = source->stored->format;
    if (format->attributes_key)
        return tl_kv_get_json(arena, driver->kvstore, format->attributes_key, &source->attributes,
                              NULL, err);
    if (format->attributes_member)
        source->attributes = tl_json_get(source->stored->metadata, format->attributes_member);
    else if (format->reserved)
        source->attributes = without_reserved(arena, format, source->stored->stored);
    return TL_OK;
}

/* Unless they are a member of the metadata, which has them already. */
static tl_code write_attributes(tl_arena *arena, tl_chunked *driver, const tl_json *attributes,
                                tl_error *err)
{
    const tl_format *format = driver->format;
    tl_generation written;
    if (!tl_json_is(attributes, TL_JSON_OBJECT) || !attributes->length) return TL_OK;
    if (format->attributes_key)
        return tl_metadata_put(driver->base.kvstore, format, format->attributes_key, attributes,
                               NULL, &written, err);
    if (format->attributes_member || !format->reserved) return TL_OK;
    tl_description *description = tl_chunked_current(driver);
    TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
    tl_json *stored = tl_json_edit(arena, description->stored);
    tl_json_set_defaults(arena, stored, without_reserved(arena, format, attributes));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_description_create(format, stored, driver->spec, &description, err));
    tl_chunked_update(driver, description, tl_os_monotonic());
    tl_description_release(description);
    return TL_OK;
}

static tl_code copy_to_chunks(job *j, tl_original *source, tl_spec *spec, tl_array **out,
                              tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    TL_TRY(tl_arena_check(arena, tl_target_complete(arena, source, spec, err), err));
    TL_TRY(tl_spec_open(arena, spec, j->base.context, TL_READ | TL_WRITE | TL_DEFER_METADATA, out,
                        err));
    tl_chunked *driver = (tl_chunked *)(*out)->driver;
    TL_TRY(tl_zip_begin(driver->base.kvstore, false, err));
    tl_code rc = tl_future_join(tl_array_copy_async(*out, source->array), err);
    if (!rc) rc = write_attributes(arena, driver, source->attributes, err);
    if (!rc) rc = tl_chunked_publish(driver, err);
    return tl_zip_finish(driver->base.kvstore, rc, err);
}

static tl_code copy_to_npy(job *j, const tl_array *source, tl_spec *spec, tl_array **out,
                           tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_context *context;
    tl_kvstore *store;
    TL_TRY(tl_schema_set_dtype(&spec->schema, tl_array_dtype(source), err));
    TL_TRY(tl_context_of_spec(arena, spec->members, j->base.context, &context, err));
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &store, err));
    TL_TRY(tl_zip_begin(store, false, err));
    TL_TRY(tl_zip_finish(store, tl_npy_write(source, store, err), err));
    tl_mode_to_json(arena, 0, spec->members);
    tl_json_set(arena, spec->members, "context", NULL);
    return tl_spec_open(arena, spec, context, TL_READ, out, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_arena *arena = &j->base.arena;
    tl_spec *spec;
    tl_array *array;
    TL_TRY(tl_arena_check(arena, parse(arena, j->source, &spec, err), err));
    TL_TRY(tl_spec_open(arena, spec, j->base.context, TL_READ, &array, err));
    tl_original source = {.array = array};
    TL_TRY(read_original(arena, &source, err));
    TL_TRY(tl_arena_check(arena, parse(arena, j->target, &spec, err), err));
    TL_TRY(tl_arena_check(arena, tl_target_resolve(arena, &source, &spec, err), err));
    TL_TRY(spec->format == &tl_npy_format ? copy_to_npy(j, source.array, spec, &array, err)
                                          : copy_to_chunks(j, &source, spec, &array, err));
    tl_array_deliver(future, tl_array_retain(array));
    return TL_OK;
}

tl_future *tl_copy_async(const char *source, const char *target, const char *options,
                         tl_context *context)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    j->source = tl_job_text(&j->base, source);
    j->target = tl_job_text(&j->base, target);
    return tl_job_start(&j->base, run);
}
