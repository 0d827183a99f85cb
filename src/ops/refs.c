/* Writes the references that a provider has for a source in Kerchunk's format. */
#include "tensorlith/refs.h"

#include "ops/job.h"
#include "spec/spec.h"
#include "stores/refs/refs.h"

typedef struct refs_job {
    tl_job base;
    const char *source, *options;
    const char *folder_url; /* The option "url", or NULL. */
    const tl_reference_provider *provider;
    void *state;
    const tl_referenced_file *file; /* Of the last range, */
    const tl_json *address;         /* and where readers find that. */
    tl_json *refs;
} refs_job;

/* fsspec takes percent escapes only in the URLs of web servers. */
static bool is_web_url(const char *url)
{
    return tl_starts_with(url, "http://") || tl_starts_with(url, "https://");
}

static tl_code address_of(refs_job *job, const char **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_kvstore *file = job->file->store;
    if (job->folder_url) {
        tl_builder url = {0};
        tl_builder_printf(&url, tl_ends_with(job->folder_url, "/") ? "%s" : "%s/", job->folder_url);
        (is_web_url(job->folder_url) ? tl_url_append : tl_builder_put)(&url, job->file->name);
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

static tl_code add_range(refs_job *job, const tl_reference *reference, tl_json *range,
                         tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    if (reference->file != job->file) {
        const char *address;
        job->file = reference->file;
        TL_TRY(address_of(job, &address, err));
        job->address = tl_json_string(arena, address);
    }
    tl_json_push(arena, range, job->address);
    tl_json_push(arena, range, tl_json_int(arena, reference->offset));
    tl_json_push(arena, range, tl_json_int(arena, reference->size));
    return TL_OK;
}

static tl_code add_key(void *arg, const char *key, tl_error *err)
{
    refs_job *job = arg;
    tl_arena *arena = &job->base.arena;
    tl_reference found = {0};
    TL_TRY(job->provider->find(job->state, arena, key, &found, err));
    tl_json *range = found.file ? tl_json_array(arena) : NULL;
    if (found.file) TL_TRY(add_range(job, &found, range, err));
    TL_TRY(tl_arena_check(arena, tl_work_check(err), err));
    tl_json_append(
        arena, job->refs, tl_json_string(arena, key),
        range ? range
              : tl_json_scalar(arena, TL_JSON_STRING, found.data.data, (size_t)found.data.size));
    return TL_OK;
}

/* The first provider that takes the source counts. */
static tl_code open_source(refs_job *job, tl_error *err)
{
    tl_kvstore *store;
    TL_TRY(tl_kvstore_open(job->source, job->base.context, &store, err));
    tl_code rc = tl_fail(err, TL_UNIMPLEMENTED, "This build has no format that gives references");
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops && rc; ops++)
        if ((job->provider = tl_provider_of(*ops)))
            rc = job->provider->open(&job->base.arena, store, NULL, &job->state, err);
    tl_kvstore_release(store);
    return rc;
}

static tl_code describe(refs_job *job, tl_future *future, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_json *options;
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("url"), &options, err));
    TL_TRY(tl_json_member_str(options, "url", &job->folder_url, err));
    if (tl_streq(job->folder_url, "")) return tl_invalid(err, "The \"url\" is empty");
    TL_TRY(open_source(job, err));
    tl_json *report = tl_json_object(arena);
    job->refs = tl_json_object(arena);
    TL_TRY(job->provider->list(job->state, "", false, add_key, job, err));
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
