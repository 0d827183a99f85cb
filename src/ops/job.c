/* Starts jobs, and carries their options and reports. */
#include "ops/job.h"

#include <stdlib.h>

#include "group/concat/concat.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "tensorlith/array.h"

void *tl_job_create(size_t size, tl_context *context)
{
    tl_job *job = calloc(1, size);
    if (job && context && !tl_context_keep(&job->arena, context, NULL)) job->context = context;
    if (job) tl_job_inherit_context(job, job->context);
    return job;
}

void tl_job_inherit_limits(tl_job *job, tl_limits limits)
{
    if (!job->limits.memory) job->limits.memory = limits.memory;
    if (!job->limits.compute) job->limits.compute = limits.compute;
}

/* A resource that is not defined fails again, with its message, when the job opens an array. */
void tl_job_inherit_context(tl_job *job, tl_context *context)
{
    tl_limits limits = {0};
    if (!context) return;
    const tl_code rc = tl_context_limits(&job->arena, context, NULL, &limits, NULL);
    job->arena.failed |= rc == TL_RESOURCE_EXHAUSTED;
    tl_job_inherit_limits(job, limits);
}

const char *tl_job_text(tl_job *job, const char *text)
{
    return tl_arena_copy(&job->arena, text ? text : "");
}

void tl_job_free(void *job)
{
    tl_arena_free(&((tl_job *)job)->arena);
    free(job);
}

tl_future *tl_job_prepare(tl_job *job, tl_operation run)
{
    static tl_semaphore waiting_room = {.limit = 256 * TL_MIB};
    if (!job || job->arena.failed) {
        if (job) tl_job_free(job);
        return tl_future_no_memory();
    }
    tl_future *future = tl_future_create(run, tl_job_free, job);
    tl_task *task = tl_future_task(future);
    if (!task) return future;
    if (job->limits.memory) job->budget.limit = job->limits.memory->limit;
    task->work.limits = (tl_limits){.memory = job->limits.memory ? &job->budget : &waiting_room,
                                    .compute = job->limits.compute};
    return future;
}

tl_future *tl_job_start(tl_job *job, tl_operation run)
{
    return tl_future_start(tl_job_prepare(job, run));
}

void tl_job_choose_budget(tl_job *job, tl_limits source, bool calls_out, int64_t bytes)
{
    if (!source.compute) source.compute = job->limits.compute;
    if (job->limits.memory && (calls_out || !source.memory)) source.memory = job->limits.memory;
    tl_work *own = tl_work_enter(&(tl_work){.limits = source});
    job->memory.limit = bytes ? bytes : tl_pool_budget();
    tl_work_enter(own);
    if (bytes || calls_out) source.memory = &job->memory;
    job->block_limits = source;
}

typedef struct budgeted {
    tl_step body;
    void *arg;
} budgeted;

static tl_code run_budgeted(void *arg, tl_future *future, tl_error *err)
{
    const budgeted *b = arg;
    return b->body(b->arg, err);
}

static void leave_to_caller(void *arg)
{
}

tl_code tl_job_run_in_budget(tl_job *job, int64_t cost, tl_step body, void *arg, tl_error *err)
{
    budgeted b = {.body = body, .arg = arg};
    tl_future *future = tl_future_create(run_budgeted, leave_to_caller, &b);
    tl_task *task = tl_future_task(future);
    if (task) task->work.limits = job->block_limits;
    if (task) task->cost = cost;
    return tl_job_follow(tl_future_start(future), err);
}

tl_code tl_job_follow(tl_future *future, tl_error *err)
{
    for (int64_t done = 0, total = 0, over = false; !over;) {
        const int64_t old_done = done, old_total = total;
        if (tl_work_check(NULL)) tl_future_cancel(future);
        over = tl_future_await(future, 0.02);
        tl_future_progress(future, &done, &total);
        tl_work_expect(total - old_total);
        tl_work_advance(done - old_done);
    }
    return tl_future_consume(future, err);
}

typedef struct member_loop {
    tl_loop_body body;
    void *arg;
    /* Under the lock. */
    int64_t first_failed;
    tl_code code;
    tl_error failure;
} member_loop;

static tl_code run_member(void *arg, int64_t index, tl_error *err)
{
    member_loop *l = arg;
    const tl_code rc = l->body(l->arg, index, err);
    if (!rc) return TL_OK;
    tl_lock(l);
    if (index < l->first_failed) {
        l->first_failed = index;
        l->code = rc;
        l->failure = *err;
    }
    tl_unlock(l);
    return rc;
}

/* Calls start in order, so all below one that fails have run when the loop ends. */
tl_code tl_for_each_member(size_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err)
{
    member_loop l = {.body = body, .arg = arg, .first_failed = INT64_MAX};
    const tl_code rc = tl_parallel_for((int64_t)count, cost, run_member, &l, err);
    if (l.code) *err = l.failure;
    return l.code ? l.code : rc;
}

tl_code tl_job_options(tl_job *job, const char *text, const char *const *members,
                       const tl_json **out, tl_error *err)
{
    if (!*text) text = "{}";
    tl_code rc = tl_json_parse(&job->arena, text, strlen(text), out, err);
    if (!rc) rc = tl_json_check_members(*out, members, err);
    bool safe = false;
    if (!rc && tl_json_given(tl_json_get(*out, "safe")))
        rc = tl_json_member_bool(*out, "safe", &safe, err);
    job->safety = safe ? TL_SAFE : 0;
    if (!rc) rc = tl_json_member_str(*out, "variable", &job->variable, err);
    if (!rc) rc = tl_check_excluded(*out, err);
    if (!rc) job->excluded = tl_json_get(*out, "exclude");
    return rc ? tl_wrap(err, rc, "In the options") : TL_OK;
}

tl_code tl_job_report(tl_job *job, tl_future *future, const tl_json *report, tl_error *err)
{
    char *text;
    TL_TRY(tl_json_deliver(&(tl_arena){0}, tl_arena_check(&job->arena, TL_OK, err), report, &text,
                           err));
    tl_future_set_value(future, TL_RESULT_TEXT, text, free);
    return TL_OK;
}
