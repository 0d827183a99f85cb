/* The jobs that list, make and delete tags and branches. */
#include "ops/history/history.h"
#include "tensorlith/history.h"

static tl_code run(tl_history_job *job, tl_label_kind kind, tl_future *future, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const char *plural = kind == TL_LABEL_TAG ? "tags" : "branches";
    const tl_json *options;
    tl_snapshot at = {0};
    bool deletes = false;
    TL_TRY(tl_history_open(job, TL_NAMES("at", "delete"), &options, err));
    TL_TRY(tl_json_member_bool(options, "delete", &deletes, err));
    if (!job->ops->set_label)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store has no %s",
                       job->store->kv->ops->name, plural);
    if (deletes && tl_json_get(options, "at"))
        return tl_invalid(err, "In the option \"at\": A deletion takes no version");
    if (!job->name && (deletes || tl_json_get(options, "at")))
        return tl_invalid(err, "In the option \"%s\": It needs a name", deletes ? "delete" : "at");
    if (job->name && !deletes) TL_TRY(tl_history_resolve_option(job, options, "at", &at, err));
    if (job->name) TL_TRY(job->ops->set_label(job->store->kv, kind, job->name, at.version, err));
    tl_json *report = tl_json_object(arena), *labels = tl_json_object(arena);
    TL_TRY(job->ops->list_labels(job->store->kv, kind, arena, labels, err));
    tl_json_set(arena, report, plural, labels);
    return tl_job_report(&job->base, future, report, err);
}

static tl_code run_tag(void *job, tl_future *future, tl_error *err)
{
    return run(job, TL_LABEL_TAG, future, err);
}

static tl_code run_branch(void *job, tl_future *future, tl_error *err)
{
    return run(job, TL_LABEL_BRANCH, future, err);
}

tl_future *tl_history_tag_async(const char *place, const char *name, const char *options,
                                tl_context *context)
{
    return tl_history_start(place, name, options, context, run_tag);
}

tl_future *tl_history_branch_async(const char *place, const char *name, const char *options,
                                   tl_context *context)
{
    return tl_history_start(place, name, options, context, run_branch);
}
