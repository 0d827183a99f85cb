/* Finds the steps of a run of checkpoints, and prunes it. */
#include "tensorlith/manager.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/checkpoint/checkpoint.h"
#include "platform/os.h"

#define PREFIX "step-"

typedef struct step_name {
    char text[32];
} step_name;

static step_name name_of(int64_t step, const char *ending)
{
    step_name name;
    snprintf(name.text, sizeof name.text, PREFIX "%" PRId64 "%s", step, ending);
    return name;
}

/* -1 unless the key is the folder of a step, as we spell it. */
static int64_t step_of(const char *key)
{
    const int64_t step = tl_starts_with(key, PREFIX) ? strtoll(key + strlen(PREFIX), NULL, 10) : -1;
    return step >= 0 && tl_streq(key, name_of(step, "/").text) ? step : -1;
}

tl_code tl_retention_parse(const tl_json *options, tl_retention *out, tl_error *err)
{
    *out = (tl_retention){0};
    TL_TRY(tl_json_member_int(options, "keep_last", 1, INT64_MAX, &out->last, err));
    TL_TRY(tl_json_member_int(options, "keep_every", 1, INT64_MAX, &out->every, err));
    return out->every && !out->last ? tl_invalid(err, "\"keep_every\" needs \"keep_last\"") : TL_OK;
}

tl_code tl_run_locate(tl_arena *arena, const char *path, tl_context *context,
                      const tl_kvstore **out, tl_error *err)
{
    tl_output *place;
    TL_TRY(tl_checkpoint_locate(arena, path, context, &place, err));
    *out = place->target;
    return place->file
               ? tl_invalid(err, "A run is a folder, but \"%s\" is the name of a file", place->file)
               : TL_OK;
}

tl_code tl_step_locate(tl_arena *arena, const tl_kvstore *run, int64_t step, tl_output **out,
                       tl_error *err)
{
    const tl_kvstore *folder;
    if (!(*out = tl_arena_zeroed(arena, sizeof **out))) return tl_no_memory(err);
    TL_TRY(tl_subfolder(arena, run, name_of(step, "/").text, &folder, err));
    return tl_output_open_private(arena, folder, NULL, *out, err);
}

typedef struct found_step {
    int64_t number;
    bool is_complete;
    bool has_parts; /* Beside its folder, which need not exist. */
} found_step;

typedef struct step_list {
    const tl_kvstore *run;
    size_t count;
    found_step *steps; /* In ascending order. */
} step_list;

static int compare_steps(const void *a, const void *b)
{
    const int64_t x = ((const found_step *)a)->number, y = ((const found_step *)b)->number;
    return (x > y) - (x < y);
}

static tl_code look_for_root(void *arg, int64_t index, tl_error *err)
{
    const step_list *list = arg;
    found_step *step = &list->steps[index];
    char key[TL_MAX_KEY];
    snprintf(key, sizeof key, "%s%s", name_of(step->number, "/").text,
             tl_checkpoint_layouts[0]->format->group_key);
    return tl_kv_exists(list->run, key, &step->is_complete, err);
}

/* `names` has those with parts, if any, and is cleared. */
static tl_code find_steps(tl_arena *arena, tl_table *names, step_list *list, tl_error *err)
{
    const size_t with_parts = names->count;
    const tl_code rc = tl_list_into(list->run, PREFIX, true, names, err);
    list->steps = tl_arena_array(arena, names->count + 1, sizeof *list->steps);
    size_t i = 0;
    for (const tl_entry *name = names->oldest; name && list->steps; name = name->newer, i++) {
        const found_step step = {.number = step_of(name->key), .has_parts = i < with_parts};
        if (step.number >= 0) list->steps[list->count++] = step;
    }
    tl_table_clear(names, NULL);
    if (rc || !list->steps) return rc ? rc : tl_no_memory(err);
    qsort(list->steps, list->count, sizeof *list->steps, compare_steps);
    return tl_parallel_for((int64_t)list->count, 0, look_for_root, list, err);
}

/* Deletes the step if it `goes`, and what is unfinished of it in any case. */
static tl_code prune_step(const tl_kvstore *run, int64_t step, bool goes, double time,
                          tl_error *err)
{
    const tl_checkpoint_layout *layout = tl_checkpoint_layouts[0];
    tl_arena arena = {0};
    tl_output *output;
    tl_code rc = tl_step_locate(&arena, run, step, &output, err);
    if (!rc)
        rc = tl_output_end(
            output, goes ? layout->remove(output, err) : layout->discard(output, time, err), err);
    /* Another job has come between, and the step is now its concern. */
    rc = tl_arena_finish(&arena, rc == TL_ABORTED ? TL_OK : rc, err);
    return tl_kv_wrap(run, name_of(step, "/").text, "deleting", rc, err);
}

tl_code tl_run_prune(const tl_kvstore *run, tl_retention keep, int64_t spared, double time,
                     tl_error *err)
{
    const tl_store_jobs *jobs = tl_jobs_of_store(run);
    tl_arena arena = {0};
    tl_table names = {0};
    step_list list = {.run = run};
    tl_code rc = jobs->clear_saves ? jobs->clear_saves(run, &names, err) : TL_OK;
    if (!rc) rc = find_steps(&arena, &names, &list, err);
    tl_table_clear(&names, NULL);
    int64_t from_end = 0;
    for (size_t i = list.count; !rc && i-- > 0;) {
        const found_step *step = &list.steps[i];
        if (!step->is_complete || step->has_parts)
            rc = prune_step(run, step->number, false, time, err);
        if (rc || !step->is_complete || !keep.last || ++from_end <= keep.last) continue;
        if (step->number != spared && !(keep.every && step->number % keep.every == 0))
            rc = prune_step(run, step->number, true, time, err);
    }
    return tl_arena_finish(&arena, rc, err);
}

typedef struct managing {
    tl_job base;
    const char *path, *options;
    bool prunes;
} managing;

static tl_code manage(void *arg, tl_future *future, tl_error *err)
{
    managing *m = arg;
    tl_arena *arena = &m->base.arena;
    const tl_json *options;
    tl_retention keep;
    step_list list = {0};
    TL_TRY(tl_job_options(&m->base, m->options,
                          m->prunes ? TL_NAMES(TL_RETENTION_OPTIONS) : (const char *const[]){NULL},
                          &options, err));
    TL_TRY(tl_retention_parse(options, &keep, err));
    TL_TRY(tl_run_locate(arena, m->path, m->base.context, &list.run, err));
    if (m->prunes) TL_TRY(tl_run_prune(list.run, keep, -1, tl_os_time(), err));
    TL_TRY(find_steps(arena, &(tl_table){0}, &list, err));
    tl_json *report = tl_json_object(arena), *steps = tl_json_array(arena);
    for (size_t i = 0; i < list.count; i++) {
        if (!list.steps[i].is_complete) continue;
        tl_json *step = tl_json_object(arena);
        tl_json_set(arena, step, "step", tl_json_int(arena, list.steps[i].number));
        tl_json_set_str(arena, step, "name",
                        tl_arena_copy(arena, name_of(list.steps[i].number, "").text));
        tl_json_push(arena, steps, step);
    }
    tl_json_set(arena, report, "steps", steps);
    return tl_job_report(&m->base, future, report, err);
}

static tl_future *start(const char *path, const char *options, tl_context *context, bool prunes)
{
    managing *m = tl_job_create(sizeof *m, context);
    if (!m) return tl_future_no_memory();
    m->path = tl_job_text(&m->base, path);
    m->options = tl_job_text(&m->base, options);
    m->prunes = prunes;
    return tl_job_start(&m->base, manage);
}

tl_future *tl_manager_steps_async(const char *path, const char *options, tl_context *context)
{
    return start(path, options, context, false);
}

tl_future *tl_manager_prune_async(const char *path, const char *options, tl_context *context)
{
    return start(path, options, context, true);
}
