/* Runs the checks of a place in turn, each within a time limit, and clears up after them. */
#include "tensorlith/doctor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/doctor/doctor.h"
#include "ops/job.h"
#include "spec/spec.h"

static const double DEFAULT_TIMEOUT = 10, POLL_SECONDS = 0.05, SECONDS_TO_STOP = 1;

typedef struct doctor_job {
    tl_job base;
    const char *path, *options;
    bool writes, has_written;
    bool has_late_write; /* One ran out of time, and may still arrive. */
    double timeout;
    tl_exam exam;
    tl_error failure; /* The first that matters to the user. Its code is 0 if there is none. */
} doctor_job;

/* ---- One check ---- */

/* The job and the check's future each hold a reference. */
typedef struct attempt {
    tl_refs refs;
    tl_check *check;
    tl_exam exam;
} attempt;

static void release_attempt(void *arg)
{
    attempt *a = arg;
    if (!tl_unref(&a->refs)) return;
    tl_kvstore_release((tl_kvstore *)a->exam.store);
    free(a);
}

/* A mount that hangs must not hold the CPU slot that the job needs to give up on it. */
static tl_code run_attempt(void *arg, tl_future *future, tl_error *err)
{
    attempt *a = arg;
    tl_arena arena = {0};
    tl_blocking_begin();
    const tl_code rc = a->check(&a->exam, &arena, err);
    tl_blocking_end();
    return tl_arena_finish(&arena, rc, err);
}

/* A check that writes is not cancelled with the job, because a write that is given up may still
 * arrive after its key has been deleted. */
static tl_code run_check(doctor_job *job, tl_check *check, bool writes, tl_error *err)
{
    attempt *a = malloc(sizeof *a);
    if (!a) return tl_no_memory(err);
    *a = (attempt){.refs = 2, .check = check, .exam = job->exam};
    tl_kvstore_retain(a->exam.store);
    tl_future *future = tl_future_start(tl_future_create_light(run_attempt, release_attempt, a));
    const double deadline = tl_os_monotonic() + job->timeout;
    tl_code rc = TL_OK;
    while (!rc && !tl_future_await(future, POLL_SECONDS))
        if (tl_os_monotonic() > deadline)
            rc = tl_fail(err, TL_DEADLINE_EXCEEDED, "No answer from %s within %s seconds",
                         job->exam.server ? job->exam.server : tl_kv_show(job->exam.store, "").text,
                         tl_json_show(tl_json_double(&job->base.arena, job->timeout)).text);
        else if (!writes)
            rc = tl_work_check(err);
    if (rc) tl_future_cancel(future);
    if (tl_future_await(future, SECONDS_TO_STOP)) {
        job->exam = a->exam;
        if (!rc) rc = tl_future_result(future, err);
    }
    tl_future_release(future);
    release_attempt(a);
    return rc;
}

/* ---- All checks ---- */

typedef struct step {
    tl_check *check; /* May be NULL. */
    tl_fact fact;    /* The one that a failure leaves open. */
    bool writes;
    bool is_essential; /* Its failure is the place's. */
} step;

static void note_failure(doctor_job *job, const step *s, const tl_error *failure)
{
    const bool is_outage = tl_is_outage(failure->code);
    /* To be unable to delete says nothing about writing. */
    const bool is_settled = s->check == tl_check_deleting ? job->exam.read_only : s->is_essential;
    const tl_answer answer = is_settled && !is_outage ? TL_ANSWER_NO : TL_ANSWER_UNKNOWN;
    const tl_answer known = job->exam.findings[s->fact].answer;
    if (known == TL_ANSWER_UNTRIED || s->is_essential)
        tl_exam_note(&job->exam, s->fact, answer, "%s", failure->message);
    if ((s->is_essential || is_outage || known == TL_ANSWER_OMITTED) && !job->failure.code)
        job->failure = *failure;
    job->has_late_write |= s->writes && job->has_written && failure->code == TL_DEADLINE_EXCEEDED;
}

static tl_code run_steps(doctor_job *job, tl_error *err)
{
    const tl_store_checks *own = job->exam.checks;
    const step steps[] = {
        {.check = own->describe, .fact = TL_FACT_CREDENTIALS},
        {.check = tl_check_contents, .fact = TL_FACT_READING, .is_essential = true},
        {.check = tl_check_latency, .fact = TL_FACT_LATENCY},
        {.check = tl_check_deleting, .fact = TL_FACT_WRITING, .writes = true, .is_essential = true},
        {.check = tl_check_writing, .fact = TL_FACT_WRITING, .writes = true, .is_essential = true},
        {.check = tl_check_conditional_create, .fact = TL_FACT_CONDITIONAL_CREATE, .writes = true},
        {.check = tl_check_conditional_replace,
         .fact = TL_FACT_CONDITIONAL_REPLACE,
         .writes = true},
        {.check = tl_check_conditional_delete, .fact = TL_FACT_CONDITIONAL_DELETE, .writes = true},
        {.check = tl_check_write_throughput, .fact = TL_FACT_WRITE_THROUGHPUT, .writes = true},
        {.check = tl_check_ranges, .fact = TL_FACT_RANGES},
        {.check = tl_check_suffix_ranges, .fact = TL_FACT_SUFFIX_RANGES},
        {.check = tl_check_read_throughput, .fact = TL_FACT_READ_THROUGHPUT},
    };
    bool may_write = job->writes;
    for (const step *s = steps; s < steps + TL_COUNT(steps); s++) {
        if (!s->check || (s->writes && !may_write)) continue;
        TL_TRY(tl_work_check(err));
        job->has_written |= s->check == tl_check_writing;
        tl_error failure;
        const tl_code rc = run_check(job, s->check, s->writes, &failure);
        if (!rc) continue;
        note_failure(job, s, &failure);
        may_write &= !(s->writes && s->is_essential);
        /* One who may not read may still be allowed to write. */
        if (tl_is_outage(rc) || (job->failure.code && rc != TL_PERMISSION_DENIED && !s->writes))
            break;
    }
    return tl_work_check(err);
}

/* Returns a sentence about what may be left, or NULL. */
static const char *clear_up(doctor_job *job)
{
    const tl_exam *exam = &job->exam;
    tl_arena *arena = &job->base.arena;
    tl_error failure = {.message = "A write ran out of time, and may still arrive"};
    if (!job->has_written && !exam->keeps_versions) return NULL;
    tl_code rc = job->has_written ? run_check(job, tl_delete_trial_keys, true, &failure) : TL_OK;
    if (!rc && exam->keeps_versions) rc = run_check(job, exam->checks->purge, true, &failure);
    if (!rc && !job->has_late_write) return NULL;
    return tl_arena_printf(arena, "Keys that start with \"%s%s%s\" may be left. %s",
                           exam->store->kv->shown ? exam->store->kv->shown : "", exam->folder,
                           exam->stem, failure.message);
}

/* ---- The job ---- */

static tl_code read_options(doctor_job *job, tl_error *err)
{
    const tl_json *options;
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("write", "timeout"), &options, err));
    TL_TRY(tl_json_member_bool(options, "write", &job->writes, err));
    const tl_json *timeout = tl_json_get(options, "timeout");
    job->timeout = DEFAULT_TIMEOUT;
    if (!timeout || (tl_json_to_double(timeout, &job->timeout) && job->timeout > 0)) return TL_OK;
    return tl_invalid(err, "In the option \"timeout\": Expected a positive number of seconds");
}

/* An adapter is not even opened: that may read, and a write through it could leave a version. */
static tl_code open_place(doctor_job *job, tl_kvstore **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_context *context = job->base.context;
    const tl_json *given;
    tl_json *spec;
    TL_TRY(tl_spec_text(arena, job->path, &given, err));
    if (tl_json_str(given)) TL_TRY(tl_url_to_spec(arena, given->text, &given, err));
    for (const tl_json *inner;
         (inner = tl_json_get(given, "kvstore")) || (inner = tl_json_get(given, "base"));) {
        TL_TRY(tl_context_of_spec(arena, given, context, &context, err));
        given = inner;
        if (tl_json_str(given)) TL_TRY(tl_url_to_kvstore(arena, given->text, &given, err));
    }
    if (tl_json_get(given, "layers"))
        return tl_invalid(err, "The spec has layers, which may lie in several places: name one");
    TL_TRY(tl_arena_check(arena, tl_kv_spec_normalize(arena, given, NULL, false, &spec, err), err));
    return tl_kv_spec_open(arena, spec, context, out, err);
}

static tl_code begin_exam(tl_exam *exam, const tl_kvstore *store, tl_error *err)
{
    static const tl_store_checks none;
    static const tl_fact common[] = {TL_FACT_EXISTS,
                                     TL_FACT_LISTING,
                                     TL_FACT_READING,
                                     TL_FACT_WRITING,
                                     TL_FACT_CONDITIONAL_CREATE,
                                     TL_FACT_CONDITIONAL_REPLACE,
                                     TL_FACT_CONDITIONAL_DELETE,
                                     TL_FACT_LATENCY,
                                     TL_FACT_READ_THROUGHPUT,
                                     TL_FACT_WRITE_THROUGHPUT};
    const char *path = store->path;
    if (strlen(path) + 2 * sizeof exam->stem > TL_MAX_KEY)
        return tl_invalid(err, "The path is too long to examine");
    const tl_store_checks *checks = tl_jobs_of_store(store)->checks;
    exam->store = store;
    exam->checks = checks ? checks : &none;
    for (size_t i = 0; i < TL_COUNT(common); i++)
        exam->findings[common[i]].answer = TL_ANSWER_UNTRIED;
    stpcpy(stpcpy(exam->folder, path), !*path || tl_ends_with(path, "/") ? "" : "/");
    snprintf(exam->stem, sizeof exam->stem, ".tensorlith-doctor-%016" PRIx64, tl_os_random());
    return TL_OK;
}

static const tl_json *make_report(doctor_job *job, const char *leftovers)
{
    tl_arena *arena = &job->base.arena;
    const tl_exam *exam = &job->exam;
    const tl_code code = job->failure.code;
    tl_json *report = tl_json_object(arena), *error = tl_json_object(arena),
            *warnings = tl_json_array(arena);
    tl_json_set_str(arena, error, "code", tl_code_name(code));
    tl_json_set_str(arena, error, "message", job->failure.message);
    tl_json_set_str(arena, report, "place", tl_kv_show(exam->store, "").text);
    tl_json_set_str(arena, report, "driver", exam->store->kv->ops->name);
    tl_json_set(arena, report, "server",
                exam->server ? tl_json_string(arena, exam->server) : &tl_json_null);
    tl_json_set(arena, report, "ok", tl_json_bool(!code));
    tl_json_set(arena, report, "error", code ? error : &tl_json_null);
    tl_exam_report(exam, job->writes, code ? "Not tried, after the failure" : "Not tried", arena,
                   report);
    if (leftovers) tl_json_push(arena, warnings, tl_json_string(arena, leftovers));
    tl_json_set(arena, report, "warnings", warnings);
    return report;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    doctor_job *job = arg;
    tl_kvstore *store;
    TL_TRY(read_options(job, err));
    TL_TRY(open_place(job, &store, err));
    TL_TRY(begin_exam(&job->exam, store, err));
    const tl_code rc = run_steps(job, err);
    const char *leftovers = clear_up(job);
    if (rc) return leftovers ? tl_fail(err, TL_ABORTED, "Interrupted. %s", leftovers) : rc;
    return tl_job_report(&job->base, future, make_report(job, leftovers), err);
}

tl_future *tl_doctor_async(const char *path, const char *options, tl_context *context)
{
    doctor_job *job = tl_job_create(sizeof *job, context);
    if (job) {
        job->path = tl_job_text(&job->base, path);
        job->options = tl_job_text(&job->base, options);
    }
    return tl_job_start((tl_job *)job, run);
}
