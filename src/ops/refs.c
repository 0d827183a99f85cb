/* Writes the virtual Zarr group of a safetensors model as Kerchunk references. */
#include "tensorlith/refs.h"

#include "formats/safetensors/virtual_zarr.h"
#include "ops/job.h"

typedef struct refs_job {
    tl_job base;
    const char *source, *options;
    const char *folder_url; /* The option "url", or NULL. */
    tl_json *refs;
} refs_job;

/* fsspec takes percent escapes only in the URLs of web servers. */
static bool is_web_url(const char *url)
{
    return tl_starts_with(url, "http://") || tl_starts_with(url, "https://");
}

static tl_code address_of(refs_job *job, const tl_model *model, size_t index, const char **out,
                          tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_model_file *shard = model->files[index];
    const tl_kvstore *file = shard->store;
    if (job->folder_url) {
        tl_builder url = {0};
        tl_builder_printf(&url, tl_ends_with(job->folder_url, "/") ? "%s" : "%s/", job->folder_url);
        (is_web_url(job->folder_url) ? tl_url_append : tl_builder_put)(&url,
                                                                       model->index.files[index]);
        *out = tl_builder_keep(&url, arena);
        return TL_OK;
    }
    if (file->kv->base_count || file->kv->ops->is_volatile)
        return tl_invalid(err,
                          "Other programs cannot address %s; say with \"url\" where they will "
                          "find its folder",
                          tl_kv_show(file, "").text);
    char *url;
    TL_TRY(tl_kvstore_url(file, &url, err));
    *out = tl_arena_copy(arena, url);
    tl_free(url);
    return is_web_url(*out) ? TL_OK : tl_url_decode(arena, *out, out, err);
}

static void add(refs_job *job, const char *folder, const char *key, const tl_json *value)
{
    tl_arena *arena = &job->base.arena;
    tl_json_append(arena, job->refs,
                   tl_json_string(arena, tl_arena_printf(arena, "%s%s", folder, key)), value);
}

static tl_code add_array(refs_job *job, tl_model *model, const tl_weight *weight,
                         const tl_json *address, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const char *folder = tl_arena_printf(arena, "%s/", tl_virtual_name(arena, weight->name));
    tl_virtual_array array;
    TL_TRY(tl_virtual_array_of(model, weight, &array, err));
    add(job, folder, TL_VIRTUAL_METADATA,
        tl_json_string(arena, tl_virtual_array_metadata(arena, &array)));
    for (int64_t i = 0; i < array.chunk_count; i++) {
        tl_json *range = tl_json_array(arena);
        tl_json_push(arena, range, address);
        tl_json_push(arena, range, tl_json_int(arena, array.tensor->offset + i * array.chunk_size));
        tl_json_push(arena, range, tl_json_int(arena, array.chunk_size));
        add(job, folder, tl_virtual_chunk_key(&array, i).text, range);
        TL_TRY(tl_arena_check(arena, tl_work_check(err), err));
    }
    return TL_OK;
}

static tl_code open_source(refs_job *job, tl_model **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_kvstore *store;
    TL_TRY(tl_kvstore_open(job->source, job->base.context, &store, err));
    const tl_code rc = tl_model_require(arena, store, out, err);
    tl_kvstore_release(store);
    return rc ? rc : tl_model_load_all(*out, err);
}

static tl_code describe(refs_job *job, tl_future *future, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_json *options;
    const char *text;
    tl_model *model;
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("url"), &options, err));
    TL_TRY(tl_json_member_str(options, "url", &job->folder_url, err));
    if (tl_streq(job->folder_url, "")) return tl_invalid(err, "The \"url\" is empty");
    TL_TRY(open_source(job, &model, err));
    tl_json *addresses = tl_json_array(arena), *report = tl_json_object(arena);
    for (size_t i = 0; i < model->index.file_count; i++) {
        TL_TRY(address_of(job, model, i, &text, err));
        tl_json_push(arena, addresses, tl_json_string(arena, text));
    }
    job->refs = tl_json_object(arena);
    TL_TRY(tl_virtual_group_metadata(arena, model, &text, err));
    add(job, "", TL_VIRTUAL_METADATA, tl_json_string(arena, text));
    for (size_t i = 0; i < model->index.count; i++) {
        const tl_weight *weight = &model->index.weights[i];
        TL_TRY(add_array(job, model, weight, tl_json_at(addresses, weight->file), err));
    }
    tl_json_set(arena, report, "version", tl_json_int(arena, 1));
    tl_json_set(arena, report, "refs", job->refs);
    return tl_job_report(&job->base, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    refs_job *job = arg;
    return tl_arena_check(&job->base.arena, describe(job, future, err), err);
}

tl_future *tl_refs_async(const char *source, const char *options, tl_context *context)
{
    refs_job *job = tl_job_create(sizeof *job, context);
    if (job) {
        job->source = tl_job_text(&job->base, source);
        job->options = tl_job_text(&job->base, options);
    }
    return tl_job_start((tl_job *)job, run);
}
