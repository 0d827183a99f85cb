/* Describes an array or a group, and starts the other jobs that look at one. */
#include "ops/inspect/info.h"

#include "group/group.h"
#include "ops/target/options.h"
#include "ops/target/original.h"

#include "tensorlith/inspect.h"

void *tl_inspection_create(size_t size, const tl_operand *source, const char *options,
                           tl_context *context)
{
    tl_inspection *job = tl_job_create(size, context);
    if (!job) return NULL;
    tl_operand_keep(&job->base, source, &job->source);
    job->options_text = tl_job_text(&job->base, options);
    return job;
}

static tl_code run_checked(void *arg, tl_future *future, tl_error *err)
{
    tl_inspection *job = arg;
    return tl_arena_check(&job->base.arena, job->run(job, future, err), err);
}

tl_future *tl_inspection_start(tl_inspection *job, tl_operation run)
{
    if (!job) return tl_future_no_memory();
    job->run = run;
    return tl_job_start(&job->base, run_checked);
}

tl_code tl_inspection_begin(tl_inspection *job, const char *const *members, tl_error *err)
{
    TL_TRY(tl_job_options(&job->base, job->options_text, members, &job->options, err));
    return tl_operand_open(&job->source, NULL, 0, &job->root, err);
}

/* A group's arrays may each lack a dimension that a selection names, but a lone one may not. */
static tl_code check_selection(const tl_original *original, const tl_json *selection, tl_error *err)
{
    const tl_transform *t = original->array->transform;
    if (tl_json_is(selection, TL_JSON_ARRAY) && selection->length > (size_t)t->input_rank)
        return tl_invalid(err, "The selection has %zu dimensions, but the array has %d",
                          selection->length, t->input_rank);
    for (size_t i = 0; tl_json_is(selection, TL_JSON_OBJECT) && i < selection->length; i++) {
        tl_guess guess = {.typed = tl_json_key(selection, i)};
        bool found = false;
        for (int d = 0; d < t->input_rank; d++) {
            const char *name = tl_json_str(tl_json_at(original->names, (size_t)d));
            if (*t->dims[d].label || !name) name = t->dims[d].label;
            found |= tl_streq(name, guess.typed);
            if (*name) tl_guess_offer(&guess, name);
        }
        if (!found)
            return tl_invalid(err, "No dimension is labelled \"%s\"%s", guess.typed,
                              tl_guess_hint(&guess).text);
    }
    return TL_OK;
}

typedef struct suggestions {
    tl_builder names;
    int count;
} suggestions;

static tl_code suggest(void *arg, tl_node *node, tl_error *err)
{
    enum { MOST_NAMED = 8 };
    suggestions *s = arg;
    if (!node->member.array) return TL_OK;
    if (s->count == MOST_NAMED) {
        tl_builder_put(&s->names, " and more");
        return TL_ABORTED;
    }
    tl_builder_printf(&s->names, "%s\"%.64s\"",
                      s->count++ ? ", " : ". Name one of its arrays: ", node->name);
    return TL_OK;
}

static tl_code refuse_group(tl_arena *arena, tl_member root, tl_error *err)
{
    suggestions s = {0};
    tl_tree_walk(root, &(tl_tree_visitor){.visit = suggest, .arg = &s, .levels = 4}, err);
    const char *names = tl_builder_keep(&s.names, arena);
    const tl_format *format =
        tl_group_is_assembled(root.group) ? NULL : root.group->catalog->format;
    const char *hint =
        format && root.group->catalog->joined ? ". Use \"variable\" for that"
        : s.count && format && format->container
            ? tl_arena_printf(arena, ", as in 'PATH|%s:%sNAME'", format->scheme, root.group->folder)
            : "";
    return tl_fail(err, TL_FAILED_PRECONDITION, "%s is a group, not an array%s%s",
                   tl_group_show(root.group).text, names, hint);
}

tl_code tl_inspection_select(tl_inspection *job, const tl_array **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const char *text = NULL;
    const tl_json *selection;
    tl_original original;
    TL_TRY(tl_json_member_str(job->options, "select", &text, err));
    if (job->root.group) return refuse_group(arena, job->root, err);
    TL_TRY(tl_original_of(arena, job->root.array, &original, err));
    if (text) {
        TL_TRY(tl_select_parse(arena, text, &selection, err));
        const tl_code rc = check_selection(&original, selection, err);
        if (rc) return tl_wrap(err, rc, "In the option \"select\"");
        TL_TRY(tl_original_select(arena, &original, selection, err));
    }
    *out = original.array;
    return TL_OK;
}

static tl_code describe_group(tl_arena *arena, tl_member root, tl_effort *effort, tl_json **out,
                              tl_error *err)
{
    TL_TRY(tl_list_tree(arena, root, INT64_MAX, effort, out, err));
    tl_json_set_defaults(arena, *out, tl_json_at(tl_json_get(*out, "members"), 0));
    for (const char *const *name = TL_NAMES("members", "name", "depth"); *name; name++)
        tl_json_set(arena, *out, *name, NULL);
    if (!tl_json_get(*out, "ratio")) tl_note_footprint(arena, &(tl_footprint){0}, *out);
    return TL_OK;
}

static tl_code describe_array(tl_arena *arena, tl_member root, tl_effort *effort, tl_json **out,
                              tl_error *err)
{
    tl_footprint footprint;
    *out = tl_json_object(arena);
    TL_TRY(tl_summarize(arena, root.array, *out, err));
    TL_TRY(tl_measure(root.array, effort, &footprint, err));
    tl_note_footprint(arena, &footprint, *out);
    return TL_OK;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_inspection *job = arg;
    tl_arena *arena = &job->base.arena;
    tl_effort effort = {.measures = true};
    const tl_json *attributes;
    tl_json *report;
    TL_TRY(tl_inspection_begin(job, TL_NAMES("stored", "safe"), err));
    TL_TRY(tl_json_member_bool(job->options, "stored", &effort.measures, err));
    effort.insists = tl_json_is_true(tl_json_get(job->options, "stored"));
    TL_TRY((job->root.array ? describe_array : describe_group)(arena, job->root, &effort, &report,
                                                               err));
    TL_TRY(tl_member_attributes(arena, job->root, &attributes, err));
    tl_json_set(arena, report, "attributes", attributes);
    return tl_job_report(&job->base, future, report, err);
}

tl_future *tl_info_async(const char *source, const char *options, tl_context *context)
{
    return tl_inspection_start(tl_inspection_create(sizeof(tl_inspection),
                                                    &(tl_operand){.spec = source}, options,
                                                    context),
                               run);
}
