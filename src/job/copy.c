/* Copies a whole array to a new place. */
#include <stdlib.h>

#include "array/chunked.h"
#include "open/spec.h"
#include "tensorlith/job.h"

typedef struct job {
    tl_arena arena;
    const char *source, *target;
    tl_context *context;
} job;

static tl_code parse(tl_arena *arena, const char *text, tl_spec **out, tl_error *err)
{
    const tl_json *json;
    TL_TRY(tl_spec_text(arena, text, &json, err));
    return tl_spec_parse(arena, json, out, err);
}

/* The stored metadata and attributes of an array. Both stay NULL for a virtual one. */
static tl_code read_metadata(tl_arena *arena, const tl_array *array, tl_description **description,
                             const tl_json **attributes, tl_error *err)
{
    if (array->driver->ops != &tl_chunked_ops) return TL_OK;
    *description = tl_chunked_current((tl_chunked *)array->driver);
    TL_TRY(tl_arena_adopt(arena, *description, tl_description_release, err));
    const char *key = (*description)->format->attributes_key;
    *attributes = tl_json_get((*description)->metadata, "attributes");
    return key ? tl_kv_get_json(arena, array->driver->kvstore, key, attributes, NULL, err) : TL_OK;
}

/* What the copy must share with its source, and as mere wishes, how it is cut up. */
static tl_code inherited_schema(tl_arena *arena, const tl_array *source, const tl_spec *target,
                                tl_schema *out, tl_error *err)
{
    tl_schema given;
    TL_TRY(tl_spec_get_schema(arena, target, &given, err));
    TL_TRY(tl_array_get_schema(source, arena, out, err));
    for (int d = 0; d < out->rank; d++)
        out->domain[d] = (tl_dim){0, source->shape[d], false, true, out->domain[d].label};
    const tl_json *codec = given.codec;
    const bool has_codec = tl_json_get(codec, "codecs") || tl_json_get(codec, "compressor");
    const bool has_chunks = given.layout.chunks[TL_WRITE_CHUNK].shape.set ||
                            given.layout.chunks[TL_READ_CHUNK].shape.set;
    const bool same_codec = tl_streq(tl_json_get_str(out->codec, "driver"), target->format->name) &&
                            tl_transform_is_identity(source->transform) && !has_codec &&
                            !has_chunks;
    if (!same_codec) out->codec = NULL;
    if (given.dtype) out->dtype = NULL;
    if (given.fill || given.dtype) out->fill = NULL;
    if (target->format->attributes_key) out->has_units = false;
    out->layout.origin = out->layout.order = (tl_wishes){0};
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        out->layout.chunks[role].shape.hard = 0;
        if (has_chunks) out->layout.chunks[role] = (tl_chunking){0};
    }
    return TL_OK;
}

static tl_code plan_target(job *j, const tl_array *source, const tl_description *stored,
                           const tl_json *attributes, tl_spec **out, tl_error *err)
{
    tl_arena *arena = &j->arena;
    TL_TRY(parse(arena, j->target, out, err));
    tl_json *json = tl_spec_print(arena, *out);
    if ((*out)->kind == &tl_auto_kind)
        tl_json_set_str(arena, json, "driver", (stored ? stored->format : tl_all_formats[0])->name);
    TL_TRY(tl_spec_parse(arena, json, out, err));
    tl_spec *target = *out;
    if (!target->format || (target->transform && !tl_transform_is_identity(target->transform)))
        return tl_invalid(err, "The target of a copy must be a whole stored array");
    tl_json *metadata = tl_json_edit(arena, tl_json_get(target->members, "metadata")),
            *inherited = tl_json_object(arena);
    if (!target->format->attributes_key && tl_json_count(attributes))
        tl_json_set(arena, inherited, "attributes", attributes);
    const bool verbatim =
        stored && stored->format == target->format && tl_transform_is_identity(source->transform);
    for (const char *const *key =
             TL_NAMES("chunk_key_encoding", "dimension_separator", "dimension_names", "order");
         verbatim && *key; key++)
        tl_json_set(arena, inherited, *key, tl_json_get(stored->metadata, *key));
    tl_json_set_defaults(arena, metadata, inherited);
    tl_json_set(arena, target->members, "metadata", metadata);
    tl_schema schema;
    tl_json *mode = tl_json_object(arena);
    tl_mode_to_json(arena, TL_CREATE, mode);
    TL_TRY(inherited_schema(arena, source, target, &schema, err));
    return tl_spec_apply(arena, target, mode, &schema, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_arena *arena = &j->arena;
    tl_spec *spec;
    tl_array *source, *target;
    tl_description *stored = NULL;
    const tl_json *attributes = NULL;
    TL_TRY(tl_arena_check(arena, parse(arena, j->source, &spec, err), err));
    TL_TRY(tl_spec_open(arena, spec, j->context, TL_READ, &source, err));
    TL_TRY(read_metadata(arena, source, &stored, &attributes, err));
    TL_TRY(tl_arena_check(arena, plan_target(j, source, stored, attributes, &spec, err), err));
    TL_TRY(tl_spec_open(arena, spec, j->context, TL_READ | TL_WRITE | TL_DEFER_METADATA, &target,
                        err));
    TL_TRY(tl_future_join(tl_array_copy_async(target, source), err));
    tl_generation written;
    if (spec->format->attributes_key && tl_json_count(attributes))
        TL_TRY(tl_metadata_put(target->driver->kvstore, spec->format, spec->format->attributes_key,
                               attributes, NULL, &written, err));
    TL_TRY(tl_chunked_publish((tl_chunked *)target->driver, err));
    tl_array_deliver(future, tl_array_retain(target));
    return TL_OK;
}

static void free_job(void *arg)
{
    tl_arena_free(&((job *)arg)->arena);
    free(arg);
}

tl_future *tl_copy_async(const char *source, const char *target, tl_context *context)
{
    job *j = calloc(1, sizeof *j);
    if (!j) return tl_future_no_memory();
    j->source = tl_arena_printf(&j->arena, "%s", source ? source : "");
    j->target = tl_arena_printf(&j->arena, "%s", target ? target : "");
    if (context && !tl_context_keep(&j->arena, context, NULL)) j->context = context;
    tl_future *future = tl_future_create(run, free_job, j);
    /* The job only waits for the copy, so it must not hold budget that the copy needs. */
    static tl_gate waiting_room = {.limit = 64 * TL_MIB};
    tl_task *task = tl_future_task(future);
    if (task) task->work.limits.memory = &waiting_room;
    return tl_future_start(future);
}
