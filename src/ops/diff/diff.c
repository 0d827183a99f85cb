/* The diff job: pairs the arrays of two trees. */
#include "ops/diff/diff.h"

#include <math.h>

#include "ops/source.h"
#include "tensorlith/verify.h"

enum { USUAL_LIMIT = 10, MOST_LISTED = 10000, PAIRS_AT_ONCE = 64 };

/* An array of the first tree that waits to be compared with its namesake. */
typedef struct pending {
    const char *name, *other_member;
    tl_arena arena; /* It holds the rest. */
    tl_array *array;
    tl_json *entry;
} pending;

typedef struct job {
    tl_job base;
    const char *text;
    tl_diff_options options;
    tl_job_source inputs[2];
    tl_member other;
    tl_json *other_members; /* Those that are arrays. */
    tl_table unpaired; /* From each of their names to the member, until that has been paired. */
    tl_json *arrays, *only_in_a;
    bool equal, calls_out;
    pending queue[PAIRS_AT_ONCE];
    size_t queued;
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
    TL_TRY(tl_job_options(&j->base, j->text,
                          TL_NAMES("atol", "rtol", "limit", "safe", TL_MEMBER_OPTIONS), &options,
                          err));
    TL_TRY(read_tolerance(options, "atol", &j->options.atol, err));
    TL_TRY(read_tolerance(options, "rtol", &j->options.rtol, err));
    if (!tl_json_given(tl_json_get(options, "limit"))) return TL_OK;
    return tl_json_member_int(options, "limit", 0, MOST_LISTED, &j->options.limit, err);
}

static tl_code note_member(void *arg, tl_node *node, tl_error *err)
{
    job *j = arg;
    TL_TRY(tl_node_require(node, err));
    if (!node->member.array) return TL_OK;
    tl_json_push(&j->base.arena, j->other_members, tl_json_string(&j->base.arena, node->name));
    j->calls_out |= node->member.array->driver->calls_out;
    return tl_arena_check(&j->base.arena, TL_OK, err);
}

static bool has_checkpoints(const job *j)
{
    return j->inputs[0].checkpoint && j->inputs[1].checkpoint;
}

/* Two checkpoints pair by the names of their tensors, which may be tied, and all else by members.
 */
static const tl_json *names_of(job *j, int side, const char *member)
{
    const tl_json *names =
        has_checkpoints(j) ? tl_excerpt_names(j->inputs[side].checkpoint, member) : NULL;
    if (names) return names;
    tl_json *own = tl_json_array(&j->base.arena);
    tl_json_push(&j->base.arena, own, tl_json_string(&j->base.arena, member));
    return own;
}

static tl_code name_other_members(job *j, tl_error *err)
{
    for (int side = 0; side < 2; side++)
        TL_TRY(tl_excerpt_require_whole(j->inputs[side].checkpoint, err));
    for (size_t i = 0; i < tl_json_count(j->other_members); i++) {
        const char *member = tl_json_at(j->other_members, i)->text;
        const tl_json *names = names_of(j, 1, member);
        for (size_t k = 0; k < tl_json_count(names); k++) {
            const tl_json *name = tl_json_at(names, k);
            tl_entry *entry = tl_table_insert(&j->unpaired, name->text, name->length);
            if (!entry) return tl_no_memory(err);
            if (entry->value)
                return tl_invalid(err, "Two arrays have the name %s", tl_json_show(name).text);
            entry->value = (void *)member;
        }
    }
    return TL_OK;
}

static tl_code compare_with_namesake(job *j, pending *p, tl_error *err)
{
    tl_member other = j->other;
    if (other.group) TL_TRY(tl_tree_find(&p->arena, other.group, p->other_member, &other, err));
    if (!other.array) return tl_fail(err, TL_ABORTED, "It was deleted meanwhile");
    if (j->other.group)
        TL_TRY(tl_job_source_admit(&j->inputs[1],
                                   &(tl_node){.name = p->other_member, .member = other}, err));
    p->entry = tl_json_object(&p->arena);
    tl_json_set_str(&p->arena, p->entry, "name", p->name);
    return tl_diff_arrays(&j->base, &p->arena, p->array, other.array, &j->options, p->entry, err);
}

static tl_code compare_pending(void *arg, int64_t index, tl_error *err)
{
    job *j = arg;
    pending *p = &j->queue[index];
    const tl_code rc = tl_arena_check(&p->arena, compare_with_namesake(j, p, err), err);
    return rc && rc != TL_CANCELLED && *p->name
               ? tl_wrap(err, rc, "Error comparing \"%s\"", p->name)
               : rc;
}

/* `code` is the outcome of the walk. The queued pairs come before the node at which that failed. */
static tl_code drain_queue(job *j, tl_code code, tl_error *err)
{
    tl_error own;
    tl_job_choose_budget(&j->base, (tl_limits){0}, j->calls_out, 0);
    const tl_code rc = tl_for_each_member(j->queued, TL_MIB, compare_pending, j, &own);
    for (pending *p = j->queue; p < j->queue + j->queued; p++) {
        if (!rc)
            tl_json_push(&j->base.arena, j->arrays, tl_json_copy(&j->base.arena, p->entry, false));
        if (!rc) j->equal &= tl_json_is_true(tl_json_get(p->entry, "equal"));
        tl_arena_free(&p->arena);
    }
    j->queued = 0;
    if (rc) *err = own;
    return rc ? rc : code;
}

static tl_code enqueue(job *j, const tl_json *name, const tl_array *array, tl_error *err)
{
    tl_entry *entry = tl_table_find(&j->unpaired, name->text, name->length);
    if (!entry || !entry->value) {
        tl_json_push(&j->base.arena, j->only_in_a, name);
        return TL_OK;
    }
    pending *p = &j->queue[j->queued];
    p->name = entry->key;
    p->other_member = entry->value;
    entry->value = NULL;
    p->array = tl_array_retain(array);
    TL_TRY(tl_array_keep(&p->arena, TL_OK, &p->array, err));
    j->calls_out |= p->array->driver->calls_out;
    return ++j->queued == PAIRS_AT_ONCE ? drain_queue(j, TL_OK, err) : TL_OK;
}

static tl_code compare_node(void *arg, tl_node *node, tl_error *err)
{
    job *j = arg;
    TL_TRY(tl_node_require(node, err));
    if (!node->depth) TL_TRY(name_other_members(j, err));
    const tl_json *names = node->member.array ? names_of(j, 0, node->name) : NULL;
    for (size_t i = 0; i < tl_json_count(names); i++)
        TL_TRY(enqueue(j, tl_json_at(names, i), node->member.array, err));
    return TL_OK;
}

static tl_code diff(job *j, tl_future *future, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_member first;
    TL_TRY(read_options(j, err));
    j->inputs[1].operand.may_be_variable = true;
    TL_TRY(tl_operand_open_current(&j->inputs[0].operand, j->inputs[0].reads, &first, err));
    TL_TRY(tl_operand_open_current(&j->inputs[1].operand, j->inputs[1].reads, &j->other, err));
    if (!first.array != !j->other.array)
        return tl_invalid(err, "The %s is a group and the %s an array: name one of its arrays",
                          first.array ? "second" : "first", first.array ? "first" : "second");
    tl_json *report = tl_json_object(arena), *only_in_b = tl_json_array(arena);
    j->arrays = tl_json_array(arena);
    j->only_in_a = tl_json_array(arena);
    j->other_members = tl_json_array(arena);
    j->equal = j->inputs[0].wants_checkpoint = j->inputs[1].wants_checkpoint = true;
    TL_TRY(tl_job_source_walk(&j->inputs[1], j->other,
                              &(tl_tree_visitor){.visit = note_member, .arg = j}, err));
    tl_code rc = tl_job_source_walk(&j->inputs[0], first,
                                    &(tl_tree_visitor){.visit = compare_node, .arg = j}, err);
    rc = drain_queue(j, rc, err);
    for (int side = 0; side < 2; side++) rc = tl_job_source_validate(&j->inputs[side], rc, err);
    if (rc) return rc;
    for (const tl_entry *entry = j->unpaired.oldest; entry; entry = entry->newer)
        if (entry->value) tl_json_push(arena, only_in_b, tl_json_string(arena, entry->key));
    tl_json *values = tl_json_array(arena);
    if (has_checkpoints(j))
        tl_diff_values(arena,
                       (const tl_json *const[]){j->inputs[0].checkpoint->values,
                                                j->inputs[1].checkpoint->values},
                       &j->options, (tl_json *const[]){j->only_in_a, only_in_b}, values);
    tl_json_set(arena, report, "equal",
                tl_json_bool(j->equal && !tl_json_count(values) && !tl_json_count(j->only_in_a) &&
                             !tl_json_count(only_in_b)));
    tl_json_set(arena, report, "only_in_a", j->only_in_a);
    tl_json_set(arena, report, "only_in_b", only_in_b);
    tl_json_set(arena, report, "arrays", j->arrays);
    tl_json_set(arena, report, "values", values);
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
