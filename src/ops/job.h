/* The frame that all long operations share. */
#ifndef TL_OPS_JOB_H
#define TL_OPS_JOB_H

#include "ops/stores.h"
#include "runtime/context.h"
#include "runtime/future.h"

/* Each job extends it. The arena lasts until the job is done. */
typedef struct tl_job {
    tl_arena arena;
    tl_context *context;  /* May be NULL. */
    unsigned safety;      /* TL_SAFE if the options have "safe", for opening a source. */
    const char *variable; /* That option: the member of a group that is the source. May be NULL. */
    const tl_json *excluded; /* The option "exclude": what walks pass over. May be NULL. */
    tl_limits limits;        /* Of its context, or else of its sources. */
    tl_semaphore budget;     /* For its own loops, if it has a limit on memory. */
    /* From tl_job_choose_budget. `memory` has the size of that budget, even if it is another. */
    tl_limits block_limits;
    tl_semaphore memory;
} tl_job;

/* A zeroed job of `size` bytes that holds the context, or NULL. The second is for one that is never
 * started. */
void *tl_job_create(size_t size, tl_context *context);
void tl_job_free(void *job);

/* Before the job starts, these supply the limits that it still lacks. `context` may be NULL. */
void tl_job_inherit_limits(tl_job *job, tl_limits limits);
void tl_job_inherit_context(tl_job *job, tl_context *context);

/* A copy of a caller's text, which is "" for NULL. */
const char *tl_job_text(tl_job *job, const char *text);

/* Calls `run(job, ...)` in the background, and frees the job afterwards. A NULL job, or one whose
 * arena has failed, gives a failed future. Its loops keep within its limits, but on a budget
 * of their own, so it may wait for futures that need the context's. */
tl_future *tl_job_start(tl_job *job, tl_operation run);

/* The same, but the caller starts the future. */
tl_future *tl_job_prepare(tl_job *job, tl_operation run);

/* Chooses the limits under which the job moves elements: the source's, or else the job's own. All
 * work under those shares their memory. But the job gets a budget to itself if it is given `bytes`,
 * or if its source `calls_out` to functions, which may use arrays under the same limits. */
void tl_job_choose_budget(tl_job *job, tl_limits source, bool calls_out, int64_t bytes);

/* Waits until that budget has room for `cost` bytes, and calls `body` under it as an operation of
 * its own, with the job's progress and cancellation. `body` must not wait for other operations. */
tl_code tl_job_run_in_budget(tl_job *job, int64_t cost, tl_step body, void *arg, tl_error *err);

/* Waits for a future and releases it. It shares the job's progress and cancellation. */
tl_code tl_job_follow(tl_future *future, tl_error *err);

/* tl_parallel_for over the members of a group. Of several failures it reports the one with the
 * lowest index, so that the error does not depend on timing. */
tl_code tl_for_each_member(size_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err);

/* The options of a job that choose among the members of its source. */
#define TL_MEMBER_OPTIONS "variable", "exclude"

/* Parses a caller's options, a JSON object that may have these members. "" is an empty one. */
tl_code tl_job_options(tl_job *job, const char *text, const char *const *members,
                       const tl_json **out, tl_error *err);

/* Makes the text of `report` the future's value. */
tl_code tl_job_report(tl_job *job, tl_future *future, const tl_json *report, tl_error *err);

#endif
