/* Opens OCDBT databases for jobs. */
#include "stores/ocdbt/ops/jobs.h"

#include <errno.h>

#include "spec/spec.h"

tl_future *tl_ocdbt_job_start(const char *database, const char *options, tl_context *context,
                              tl_operation run)
{
    tl_ocdbt_job *job = tl_job_create(sizeof *job, context);
    if (job) {
        job->database = tl_job_text(&job->base, database);
        job->options = tl_job_text(&job->base, options);
    }
    return tl_job_start((tl_job *)job, run);
}

static const tl_json *spec_over(tl_arena *arena, const tl_json *base)
{
    tl_json *spec = tl_json_object(arena);
    tl_json_set_str(arena, spec, "driver", tl_ocdbt_store.name);
    tl_json_set(arena, spec, "base", base);
    return spec;
}

tl_code tl_ocdbt_job_open(tl_ocdbt_job *job, tl_ocdbt **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_context *context = job->base.context;
    const tl_json *given;
    tl_json *spec;
    tl_kvstore *store;
    TL_TRY(tl_spec_text(arena, job->database, &given, err));
    if (tl_json_get(given, "kvstore")) {
        TL_TRY(tl_context_of_spec(arena, given, context, &context, err));
        given = tl_json_get(given, "kvstore");
    }
    TL_TRY(tl_arena_check(arena, tl_kv_spec_normalize(arena, given, NULL, false, &spec, err), err));
    if (!tl_streq(tl_json_get_str(spec, "driver"), tl_ocdbt_store.name))
        TL_TRY(tl_kv_spec_normalize(arena, spec_over(arena, spec), NULL, false, &spec, err));
    TL_TRY(tl_kv_spec_open(arena, spec, context, &store, err));
    *out = (tl_ocdbt *)store->kv;
    return TL_OK;
}

tl_code tl_ocdbt_open_folder(tl_arena *arena, const tl_kvstore *store, const char *path,
                             tl_ocdbt **out, tl_error *err)
{
    tl_kvstore *folder, *made = NULL;
    TL_TRY(tl_kv_handle(store->kv, path, &folder, err));
    const tl_json *spec = spec_over(arena, tl_kvstore_to_json(arena, folder));
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (!rc)
        rc = tl_kvstore_create_over(&tl_ocdbt_store, spec, store->kv->context,
                                    (const tl_kvstore *[]){folder}, 1, &made, err);
    if (!rc) rc = tl_kvstore_keep(arena, made, err);
    if (!rc) *out = (tl_ocdbt *)made->kv;
    tl_kvstore_release(made);
    tl_kvstore_release(folder);
    return rc;
}

static void release_manifest(void *manifest)
{
    tl_ocdbt_manifest_release(manifest);
}

tl_code tl_ocdbt_need_manifest(tl_arena *arena, tl_ocdbt *db, const tl_ocdbt_manifest **out,
                               tl_error *err)
{
    tl_ocdbt_manifest *manifest;
    TL_TRY(tl_ocdbt_manifest_load(db, &manifest, NULL, err));
    *out = manifest;
    if (manifest) return tl_arena_adopt(arena, manifest, release_manifest, err);
    tl_error_set(err, TL_NOT_FOUND, "Manifest not found: there is no OCDBT database at %s",
                 tl_kv_show(db->manifests, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}
