/* Opens the store that a job on versions names, and the versions themselves. */
#include <errno.h>

#include "ops/history/history.h"
#include "spec/spec.h"

tl_future *tl_history_start(const char *place, const char *name, const char *options,
                            tl_context *context, tl_operation run)
{
    tl_history_job *job = tl_job_create(sizeof *job, context);
    if (job) {
        job->place = tl_job_text(&job->base, place);
        job->name = name ? tl_job_text(&job->base, name) : NULL;
        job->options = tl_job_text(&job->base, options);
    }
    return tl_job_start((tl_job *)job, run);
}

/* The normal spec of the folder that a store's spec, an array's or a URL of either names. */
static tl_code folder_spec(tl_history_job *job, tl_context **context, tl_json **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_json *given;
    tl_spec *spec;
    TL_TRY(tl_spec_text(arena, job->place, &given, err));
    if (tl_json_str(given) || tl_json_get(given, "kvstore")) {
        TL_TRY(tl_spec_parse(arena, given, &spec, err));
        TL_TRY(tl_context_of_spec(arena, spec->members, *context, context, err));
        if (!(given = tl_json_get(spec->members, "kvstore")))
            return tl_invalid(err, "A view has no versions: name the array that it shows");
    }
    return tl_arena_check(arena, tl_kv_spec_normalize(arena, given, NULL, true, out, err), err);
}

static tl_code open_place(tl_history_job *job, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_context *context = job->base.context;
    tl_json *spec;
    tl_kvstore *store;
    const tl_format *container;
    TL_TRY(folder_spec(job, &context, &spec, err));
    TL_TRY(tl_kv_spec_open(arena, spec, context, &store, err));
    if (!tl_history_of(store))
        TL_TRY(tl_detect_group(arena, spec, context, true, &store, &container, &(const char *){0},
                               err));
    job->store = store;
    if ((job->ops = tl_history_of(store))) return TL_OK;
    tl_error_set(err, TL_NOT_FOUND, "There is no database or repository with versions at %s",
                 tl_kv_show(store, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

tl_code tl_history_open(tl_history_job *job, const char *const *members, const tl_json **options,
                        tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_json *all;
    tl_json *given = tl_json_object(arena);
    TL_TRY(tl_job_options(&job->base, job->options, members, &all, err));
    for (size_t i = 0; i < tl_json_count(all); i++)
        if (tl_json_given(tl_json_at(all, i)))
            tl_json_set(arena, given, tl_json_key(all, i), tl_json_at(all, i));
    *options = given;
    return tl_arena_check(arena, open_place(job, err), err);
}

static tl_code open_version(tl_history_job *job, const char *name, tl_kvstore **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_kv *kv = job->store->kv;
    tl_json *spec = tl_json_edit(arena, kv->spec);
    tl_json_set_str(arena, spec, "path", job->store->path);
    TL_TRY(tl_arena_check(arena, job->ops->choose(kv, arena, name, spec, err), err));
    TL_TRY(tl_kvstore_create_over(kv->ops, spec, kv->context, kv->bases, kv->base_count, out, err));
    const tl_code rc = tl_kvstore_keep(arena, *out, err);
    tl_kvstore_release(*out);
    return rc;
}

tl_code tl_history_resolve(tl_history_job *job, const char *name, tl_snapshot *out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_kvstore *store = NULL;
    if (name) TL_TRY(open_version(job, name, &store, err));
    const tl_code rc =
        job->ops->current((store ? store : job->store)->kv, arena, &out->version, err);
    TL_TRY(tl_arena_check(arena, rc, err));
    TL_TRY(open_version(job, out->version->text, &store, err));
    out->store = store;
    return TL_OK;
}

tl_code tl_history_resolve_option(tl_history_job *job, const tl_json *options, const char *key,
                                  tl_snapshot *out, tl_error *err)
{
    const tl_json *name = tl_json_get(options, key);
    if (name && !tl_json_str(name) && name->kind != TL_JSON_NUMBER)
        return tl_json_in(key, tl_json_expected(name, "a version", err), err);
    return tl_history_resolve(job, name ? name->text : NULL, out, err);
}
