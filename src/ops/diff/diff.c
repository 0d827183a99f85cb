/* The diff job: pairs the arrays of two trees. */
#include "ops/diff/diff.h"

#include <math.h>

#include "ops/source.h"
#include "tensorlith/verify.h"

enum { USUAL_LIMIT = 10, MOST_LISTED = 10000 };

typedef struct job {
    tl_job base;
    const char *text;
    tl_diff_options options;
    tl_job_source inputs[2];
    tl_member other;
    tl_table unpaired; /* The names of the arrays of `other`. */
    tl_json *arrays, *only_in_a;
    bool equal;
} job;

static tl_code read_tolerance(const tl_json *options, const char *key, double *out, tl_error *err)
{
    const tl_json *value = tl_json_get(options, key);
    if (!tl_json_given(value) || (tl_json_to_double(value, out) && isfinite(*out) && *out >= 0))
        return TL_OK;
    return tl_json_in(key, tl_json_expected(value, "a number that is not negative", err), err);
}

static tl_code read_options(job *j, tl_error *err)
{
    const tl_json *options;
    j->options.limit = USUAL_LIMIT;
    TL_TRY(tl_job_options(&j->base, j->text, TL_NAMES("atol", "rtol", "limit", "safe"), &options,
                          err));
    TL_TRY(read_tolerance(options, "atol", &j->options.atol, err));
    TL_TRY(read_tolerance(options, "rtol", &j->options.rtol, err));
    if (!tl_json_given(tl_json_get(options, "limit"))) return TL_OK;
    return tl_json_member_int(options, "limit", 0, MOST_LISTED, &j->options.limit, err);
}

static tl_code note_name(void *arg, tl_node *node, tl_error *err)
{
    job *j = arg;
    TL_TRY(tl_node_check(node, err));
    if (!node->member.array) return TL_OK;
    tl_entry *entry = tl_table_insert(&j->unpaired, node->name, strlen(node->name));
    if (entry) entry->value = j;
    return entry ? TL_OK : tl_no_memory(err);
}

static tl_code compare_with_namesake(job *j, tl_arena *scratch, const tl_node *node, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_member other = j->other;
    if (other.group) TL_TRY(tl_tree_find(scratch, other.group, node->name, &other, err));
    if (!other.array) return tl_fail(err, TL_ABORTED, "It was deleted meanwhile");
    if (j->other.group)
        TL_TRY(tl_job_source_admit(&j->inputs[1], &(tl_node){.name = node->name, .member = other},
                                   err));
    tl_json *entry = tl_json_object(arena);
    tl_json_set_str(arena, entry, "name", node->name);
    tl_json_push(arena, j->arrays, entry);
    TL_TRY(tl_diff_arrays(&j->base, node->member.array, other.array, &j->options, entry, err));
    j->equal &= tl_json_is_true(tl_json_get(entry, "equal"));
    return TL_OK;
}

static tl_code compare_node(void *arg, tl_node *node, tl_error *err)
{
    job *j = arg;
    TL_TRY(tl_node_check(node, err));
    if (!node->member.array) return TL_OK;
    tl_entry *entry = tl_table_find(&j->unpaired, node->name, strlen(node->name));
    if (!entry) {
        tl_json_push(&j->base.arena, j->only_in_a, tl_json_string(&j->base.arena, node->name));
        return TL_OK;
    }
    entry->value = NULL;
    tl_arena scratch = {0};
    const tl_code rc =
        tl_arena_finish(&scratch, compare_with_namesake(j, &scratch, node, err), err);
    return rc && rc != TL_CANCELLED && node->depth
               ? tl_wrap(err, rc, "Error comparing \"%s\"", node->name)
               : rc;
}

static tl_code diff(job *j, tl_future *future, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_member first;
    TL_TRY(read_options(j, err));
    TL_TRY(tl_operand_open_current(&j->inputs[0].operand, j->inputs[0].reads, &first, err));
    TL_TRY(tl_operand_open_current(&j->inputs[1].operand, j->inputs[1].reads, &j->other, err));
    if (!first.array != !j->other.array)
        return tl_invalid(err, "The %s is a group and the %s an array: name one of its arrays",
                          first.array ? "second" : "first", first.array ? "first" : "second");
    tl_json *report = tl_json_object(arena), *only_in_b = tl_json_array(arena);
    j->arrays = tl_json_array(arena);
    j->only_in_a = tl_json_array(arena);
    j->equal = true;
    TL_TRY(tl_job_source_walk(&j->inputs[1], j->other, note_name, j, err));
    tl_code rc = tl_job_source_walk(&j->inputs[0], first, compare_node, j, err);
    for (int side = 0; side < 2; side++) rc = tl_job_source_validate(&j->inputs[side], rc, err);
    if (rc) return rc;
    for (const tl_entry *entry = j->unpaired.oldest; entry; entry = entry->newer)
        if (entry->value) tl_json_push(arena, only_in_b, tl_json_string(arena, entry->key));
    tl_json_set(
        arena, report, "equal",
        tl_json_bool(j->equal && !tl_json_count(j->only_in_a) && !tl_json_count(only_in_b)));
    tl_json_set(arena, report, "only_in_a", j->only_in_a);
    tl_json_set(arena, report, "only_in_b", only_in_b);
    tl_json_set(arena, report, "arrays", j->arrays);
    return tl_job_report(&j->base, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_code rc = diff(j, future, err);
    for (int side = 0; side < 2; side++) rc = tl_job_source_explain(&j->inputs[side], rc, err);
    tl_table_clear(&j->unpaired, NULL);
    return tl_arena_check(&j->base.arena, rc, err);
}

tl_future *tl_diff_from_async(const tl_operand *a, const tl_operand *b, const char *options,
                              tl_context *context)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    tl_job_source_init(&j->base, a, &j->inputs[0]);
    tl_job_source_init(&j->base, b, &j->inputs[1]);
    j->text = tl_job_text(&j->base, options);
    return tl_job_start(&j->base, run);
}

tl_future *tl_diff_async(const char *a, const char *b, const char *options, tl_context *context)
{
    return tl_diff_from_async(&(tl_operand){.spec = a ? a : ""}, &(tl_operand){.spec = b ? b : ""},
                              options, context);
}
