/* Describes an array or a group, and starts the other jobs that look at one. */
#include "ops/inspect/info.h"
#include "group/concat/concat.h"

#include <math.h>

#include "group/group.h"
#include "ops/target/options.h"
#include "ops/target/target.h"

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

tl_code tl_select_part(tl_arena *arena, const tl_array *array, const tl_json *options,
                       bool is_alone, tl_original *out, tl_error *err)
{
    const char *text = NULL;
    const tl_json *selection;
    TL_TRY(tl_json_member_str(options, "select", &text, err));
    TL_TRY(tl_original_of(arena, array, out, err));
    if (!text) return TL_OK;
    TL_TRY(tl_select_parse(arena, text, &selection, err));
    const tl_code rc = is_alone ? check_selection(out, selection, err) : TL_OK;
    return rc ? tl_wrap(err, rc, "In the option \"select\"")
              : tl_original_select(arena, out, selection, err);
}

tl_code tl_inspection_select(tl_inspection *job, tl_original *out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    return job->root.group ? refuse_group(arena, job->root, err)
                           : tl_select_part(arena, job->root.array, job->options, true, out, err);
}

static bool has_netcdf_fill(const tl_original *o)
{
    const tl_joined_node *node = tl_member_joined_node((tl_member){.array = (tl_array *)o->array});
    return node ? node->has_netcdf_fill && node->is_as_stored
                : o->stored && o->stored->has_netcdf_fill;
}

tl_code tl_find_packing(tl_arena *arena, const tl_job_operand *operand, const char *name,
                        const tl_original *o, bool raw, tl_cf_packing *out, tl_error *err)
{
    const tl_dtype *dtype = o->array->driver->dtype;
    tl_json_set_defaults(arena, o->attributes, tl_operand_attributes(operand, name));
    const char *fill = !raw && tl_original_marks_by_fill(arena, o) ? o->stored->codec->fill : NULL;
    /* Bytes have too few values for netCDF's readers to assume that one is spare. */
    if (!raw && has_netcdf_fill(o) && dtype->size > 1 && !tl_json_get(o->attributes, "_FillValue"))
        fill = tl_cf_default_fill(arena, dtype);
    const tl_code rc = tl_cf_packing_read(arena, dtype, raw ? NULL : o->attributes, fill, out, err);
    return rc == TL_FAILED_PRECONDITION ? tl_wrap(err, rc, "Use \"raw\" for the stored numbers")
                                        : rc;
}

static bool parse_range(const tl_json *range, double *out)
{
    if (tl_json_is(range, TL_JSON_ARRAY))
        return range->length == 2 && tl_json_to_double(tl_json_at(range, 0), &out[0]) &&
               tl_json_to_double(tl_json_at(range, 1), &out[1]);
    const char *text = tl_json_str(range);
    char *middle, *end;
    if (!text) return false;
    out[0] = tl_parse_double(text, &middle);
    if (middle == text || (*middle != ':' && *middle != ',')) return false;
    out[1] = tl_parse_double(middle + 1, &end);
    return end > middle + 1 && !*end;
}

tl_code tl_range_option(const tl_json *options, bool *is_given, double out[static 2], tl_error *err)
{
    const tl_json *range = tl_json_get(options, "range");
    *is_given = tl_json_given(range);
    if (!*is_given ||
        (parse_range(range, out) && isfinite(out[0]) && isfinite(out[1]) && out[0] != out[1]))
        return TL_OK;
    return tl_json_expected(range, "a range of two different numbers, such as \"0:255\"", err);
}

static tl_code describe_group(tl_inspection *job, tl_effort *effort, tl_json **out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    TL_TRY(tl_list_tree(job, INT64_MAX, effort, out, err));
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
    TL_TRY(tl_inspection_begin(job, TL_NAMES("stored", "safe", TL_MEMBER_OPTIONS), err));
    TL_TRY(tl_json_member_bool(job->options, "stored", &effort.measures, err));
    effort.insists = tl_json_is_true(tl_json_get(job->options, "stored"));
    TL_TRY(job->root.array ? describe_array(arena, job->root, &effort, &report, err)
                           : describe_group(job, &effort, &report, err));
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
