/* The job that writes references: those that a provider has, or else those of a tree of arrays. */
#include "tensorlith/refs.h"

#include "ops/refs/refs.h"
#include "spec/spec.h"
#include "stores/refs/refs.h"

typedef struct refs_job {
    tl_job base;
    const char *source, *options;
    tl_refs_document document;
    const tl_reference_provider *provider;
    void *state;
    const tl_referenced_file *file; /* Of the last range, */
    const tl_json *address;         /* and where readers find that. */
} refs_job;

static tl_code add_key(void *arg, const char *key, tl_error *err)
{
    refs_job *job = arg;
    tl_arena *arena = &job->base.arena;
    tl_reference found = {0};
    TL_TRY(job->provider->find(job->state, arena, key, &found, err));
    if (found.file && found.file != job->file) {
        job->file = found.file;
        TL_TRY(
            tl_refs_address(&job->document, job->file->store, job->file->name, &job->address, err));
    }
    if (found.file)
        tl_refs_add_range(&job->document, key, job->address, found.offset, found.size);
    else
        tl_refs_add_text(&job->document, key,
                         tl_arena_text(arena, found.data.data, (size_t)found.data.size));
    return tl_arena_check(arena, tl_work_check(err), err);
}

/* Whether a provider that makes references, rather than reads them, takes the source. If none does,
 * opening it as a tree finds out what is wrong. */
static bool find_provider(refs_job *job)
{
    tl_kvstore *store;
    if (tl_kvstore_open(job->source, job->base.context, &store, NULL)) return false;
    bool found = false;
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops && !found; ops++)
        found = (job->provider = tl_provider_of(*ops)) && !job->provider->suffix &&
                !job->provider->open(&job->base.arena, store, NULL, &job->state, NULL);
    tl_kvstore_release(store);
    return found;
}

static tl_code add_source(refs_job *job, tl_error *err)
{
    if (find_provider(job))
        return job->base.variable || tl_json_count(job->base.excluded)
                   ? tl_invalid(err, "The references to a model describe all its tensors")
                   : job->provider->list(job->state, "", false, add_key, job, err);
    tl_member root;
    TL_TRY(tl_tree_open(&job->base.arena, job->source, job->base.context, 0, &root, err));
    TL_TRY(tl_tree_enter(&job->base.arena, job->base.variable, &root, err));
    return tl_refs_add_tree(&job->document, root, job->base.excluded, err);
}

static tl_code describe(refs_job *job, tl_future *future, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_refs_document *document = &job->document;
    const tl_json *options;
    *document = (tl_refs_document){.arena = arena,
                                   .format = tl_references_format,
                                   .refs = tl_json_object(arena),
                                   .stamps = tl_json_object(arena)};
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("url", TL_MEMBER_OPTIONS), &options,
                          err));
    TL_TRY(tl_json_member_str(options, "url", &document->folder_url, err));
    if (tl_streq(document->folder_url, "")) return tl_invalid(err, "The \"url\" is empty");
    TL_TRY(add_source(job, err));
    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "version", tl_json_int(arena, 1));
    tl_json_set(arena, report, "refs", document->refs);
    if (tl_json_count(document->stamps))
        tl_json_set(arena, report, TL_STAMPS_MEMBER, document->stamps);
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
