/* The statistics job: its options, and the arrays of its source. */
#include "ops/stats/stats.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ops/inspect/info.h"
#include "ops/source.h"
#include "ops/target/options.h"
#include "tensorlith/stats.h"

enum { USUAL_BINS = 20, MOST_BINS = 1 << 20, MOST_IN_REPORT = 1 << 20, ARRAYS_AT_ONCE = 16 };

/* An array that waits for its turn. */
typedef struct pending {
    tl_arena arena; /* It holds the rest, but for the results. */
    const char *name, *reason_to_skip;
    tl_array *array;
    tl_reduction reduction;
    tl_buffer *results[TL_STATS];
    bool is_streamed; /* The results are computed as they are written. */
} pending;

typedef struct job {
    tl_job base;
    tl_job_source input;
    const char *text, *output;
    tl_stats_sink sink;
    void *user;
    const tl_json *options, *along;
    tl_stats_options wanted;
    bool is_group;
    tl_json *arrays, *skipped;
    pending queue[ARRAYS_AT_ONCE];
    size_t queued;
} job;

/* ---- Options ---- */

/* A list, one entry alone, or text with commas. NULL if the option is absent. */
static const tl_json *list_in(job *j, const char *key)
{
    tl_arena *arena = &j->base.arena;
    const tl_json *value = tl_json_get(j->options, key);
    if (!tl_json_given(value)) return NULL;
    if (tl_json_is(value, TL_JSON_ARRAY)) return value;
    tl_json *list = tl_json_array(arena);
    const char *rest = tl_json_str(value);
    if (!rest) tl_json_push(arena, list, value);
    while (rest) tl_json_push(arena, list, tl_json_string(arena, tl_next_piece(arena, &rest, ",")));
    return list;
}

static tl_code read_measures(job *j, tl_error *err)
{
    const tl_json *names = list_in(j, "measures");
    const bool shapes_bins = j->wanted.has_range || tl_json_given(tl_json_get(j->options, "bins"));
    if (!names) j->wanted.measures = tl_bit(!j->along || shapes_bins ? TL_STATS : TL_STATS - 1) - 1;
    for (size_t i = 0; i < tl_json_count(names); i++) {
        const char *name = tl_json_str(tl_json_at(names, i));
        const int m = name ? tl_name_index(tl_measure_names, name) : -1;
        if (m < 0)
            return tl_json_expected(tl_json_at(names, i),
                                    tl_list_names(&j->base.arena, tl_measure_names, " or "), err);
        j->wanted.measures |= tl_bit(m);
    }
    if (!j->wanted.measures) return tl_invalid(err, "There are none");
    if (shapes_bins && !(j->wanted.measures & tl_bit(TL_STAT_HISTOGRAM)))
        return tl_invalid(err, "\"bins\" and \"range\" are for the histogram, which is left out");
    return TL_OK;
}

static tl_code read_options(job *j, tl_wanted *others, tl_error *err)
{
    tl_stats_options *o = &j->wanted;
    TL_TRY(tl_job_options(&j->base, j->text,
                          TL_NAMES("along", "measures", "bins", "range", "select", "raw", "output",
                                   "format", "overwrite", "memory", "safe", TL_MEMBER_OPTIONS),
                          &j->options, err));
    const tl_json *options = j->options;
    TL_TRY(tl_wanted_parse(&j->base.arena, options, others, err));
    TL_TRY(tl_json_member_bool(options, "raw", &o->is_raw, err));
    TL_TRY(tl_json_member_str(options, "output", &j->output, err));
    if (!j->output && (others->overwrite || others->driver))
        return tl_invalid(err, "\"format\" and \"overwrite\" need \"output\"");
    TL_TRY(tl_range_option(options, &o->has_range, o->range, err));
    o->bins = USUAL_BINS;
    TL_TRY(tl_json_member_int(options, "bins", 1, MOST_BINS, &o->bins, err));
    if (o->has_range && !tl_range_is_usable(o))
        return tl_invalid(err, "The \"range\" from %g to %g cannot be cut into %" PRId64 " bins",
                          o->range[0], o->range[1], o->bins);
    /* Bins that grow never straddle 0, and doubles reach two of the widest on each side. */
    if (!o->has_range && o->bins < 4) return tl_invalid(err, "Fewer than 4 bins need a \"range\"");
    j->along = list_in(j, "along");
    if (j->along && !j->along->length) return tl_invalid(err, "\"along\" names no dimension");
    const tl_code rc = read_measures(j, err);
    return rc ? tl_wrap(err, rc, "In the option \"measures\"") : TL_OK;
}

/* The dimensions with this label, or else the one with this number, as bits. */
static uint32_t dimensions_called(const tl_original *o, const tl_json *name)
{
    const tl_transform *t = o->array->transform;
    const char *text = tl_json_str(name);
    uint32_t found = 0;
    int64_t number = INT64_MAX;
    for (int d = 0; text && *text && d < t->input_rank; d++)
        if (tl_streq(text, t->dims[d].label) ||
            tl_streq(text, tl_json_str(tl_json_at(o->names, (size_t)d))))
            found |= tl_bit(d);
    if (text && *text && !found) {
        char *end;
        number = strtoll(text, &end, 10);
        if (*end) return 0;
    }
    if (!text) tl_json_to_int(name, &number);
    if (number < -t->input_rank || number >= t->input_rank) return found;
    return tl_bit((int)(number < 0 ? number + t->input_rank : number));
}

static tl_code choose_dimensions(const job *j, pending *p, tl_error *err)
{
    tl_reduction *r = &p->reduction;
    const tl_transform *t = r->original.array->transform;
    for (int d = 0; !j->along && d < t->input_rank; d++) r->reduced |= tl_bit(d);
    for (size_t i = 0; i < tl_json_count(j->along); i++) {
        const uint32_t found = dimensions_called(&r->original, tl_json_at(j->along, i));
        r->reduced |= found;
        if (found || j->is_group) continue;
        tl_json *labels = tl_json_array(&p->arena);
        for (int d = 0; d < t->input_rank; d++)
            tl_json_push(&p->arena, labels, tl_json_string(&p->arena, t->dims[d].label));
        return tl_invalid(err, "There is no dimension %s: the array has %d, with the labels %s",
                          tl_json_show(tl_json_at(j->along, i)).text, t->input_rank,
                          tl_json_show(labels).text);
    }
    if (j->along && !r->reduced) p->reason_to_skip = "It has none of the dimensions";
    if (r->reduced && __builtin_popcount(r->reduced) < t->input_rank && !j->wanted.has_range &&
        (j->wanted.measures & tl_bit(TL_STAT_HISTOGRAM)))
        return tl_invalid(err, "A histogram along dimensions needs a \"range\"");
    return TL_OK;
}

/* ---- One array ---- */

/* Sizes the results before anything is read, and makes room for them unless they are streamed. */
static tl_code make_room(const job *j, pending *p, tl_error *err)
{
    const tl_reduction *r = &p->reduction;
    tl_buffer b;
    int64_t numbers = 0, bytes = 0;
    for (int m = 0; m < TL_STATS; m++) {
        if (!(r->options.measures & tl_bit(m))) continue;
        tl_reduction_describe(r, (tl_measure_kind)m, &b);
        bytes = tl_add_saturated(bytes, tl_product(b.rank, b.shape, b.dtype->size));
        /* An empty list takes room in a report too. */
        for (int d = 0; d < b.rank; d++) b.shape[d] = tl_max(b.shape[d], 1);
        numbers = tl_add_saturated(numbers, tl_product(b.rank, b.shape, 1));
    }
    if (r->rank && !j->sink && !j->output && numbers > MOST_IN_REPORT)
        return tl_invalid(err, "%" PRId64 " results are too many for a report. Use \"output\"",
                          numbers);
    p->is_streamed = r->rank && j->output && bytes > j->base.memory.limit / 2;
    if (p->is_streamed && __builtin_popcount(r->options.measures) > 1)
        return tl_fail(err, TL_RESOURCE_EXHAUSTED,
                       "Several measures are held in memory, and these take %" PRId64
                       " MiB. Use \"measures\" to write one, or give twice that as \"memory\"",
                       tl_ceil_div(bytes, TL_MIB));
    for (int m = 0; m < TL_STATS && !p->is_streamed; m++) {
        if (!(r->options.measures & tl_bit(m))) continue;
        tl_reduction_describe(r, (tl_measure_kind)m, &b);
        TL_TRY(tl_buffer_create(b.dtype, b.rank, b.shape, TL_ORDER_C, &p->results[m], err));
    }
    return TL_OK;
}

static tl_code compute(void *arg, tl_error *err)
{
    pending *p = arg;
    tl_reduction *r = &p->reduction;
    tl_buffer cells;
    int64_t origin[TL_MAX_RANK];
    tl_reduction_describe(r, TL_STAT_COUNT, &cells);
    for (int k = 0; k < r->rank; k++) origin[k] = r->blocks.domain.origin[r->kept[k]];
    TL_TRY(tl_reduction_run(r, origin, cells.shape, p->results, err));
    tl_buffer *histogram = r->options.has_range ? NULL : p->results[TL_STAT_HISTOGRAM];
    while (histogram && *histogram->shape && !((int64_t *)histogram->data)[*histogram->shape - 1])
        --*histogram->shape;
    return TL_OK;
}

static tl_code summarise(job *j, pending *p, tl_error *err)
{
    tl_reduction *r = &p->reduction;
    const tl_driver *driver = p->array->driver;
    if (driver->dtype->kind > TL_KIND_FLOAT) {
        p->reason_to_skip = tl_arena_printf(
            &p->arena, "Statistics need real numbers, and the array holds %s", driver->dtype->name);
        return j->is_group ? TL_OK : tl_invalid(err, "%s", p->reason_to_skip);
    }
    r->options = j->wanted;
    TL_TRY(tl_select_part(&p->arena, p->array, j->options, !j->is_group, &r->original, err));
    TL_TRY(choose_dimensions(j, p, err));
    if (p->reason_to_skip) return TL_OK;
    TL_TRY(tl_find_packing(&p->arena, &j->input.operand, p->name, &r->original, j->wanted.is_raw,
                           &r->packing, err));
    TL_TRY(tl_reduction_plan(&p->arena, r, j->base.memory.limit, err));
    TL_TRY(make_room(j, p, err));
    if (p->is_streamed) return TL_OK;
    tl_work_expect(tl_min(tl_mul_saturated(r->stored, driver->dtype->size), TL_GIB * TL_MIB));
    r->counts_progress = true;
    tl_job limits = {.block_limits = j->base.block_limits};
    limits.block_limits.is_remote = driver->limits.is_remote;
    return tl_job_run_in_budget(&limits, r->block_bytes + 2 * r->tile_bytes, compute, p, err);
}

static tl_code summarise_pending(void *arg, int64_t index, tl_error *err)
{
    job *j = arg;
    pending *p = &j->queue[index];
    const tl_code rc = tl_arena_check(&p->arena, summarise(j, p, err), err);
    return rc && rc != TL_CANCELLED && *p->name ? tl_wrap(err, rc, "In the array \"%s\"", p->name)
                                                : rc;
}

static tl_code hand_over(job *j, pending *p, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_reduction *r = &p->reduction;
    if (p->reason_to_skip) {
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "name", p->name);
        tl_json_set_str(arena, entry, "reason", p->reason_to_skip);
        tl_json_push(arena, j->skipped, entry);
        return TL_OK;
    }
    tl_json *entry =
        tl_stats_report(arena, p->name, r, p->results, !r->rank || (!j->sink && !j->output));
    tl_json_push(arena, j->arrays, entry);
    if (j->output) {
        const tl_json *copy;
        TL_TRY(tl_job_source_validate(&j->input, TL_OK, err));
        TL_TRY(tl_stats_write(&j->input.operand, j->options, r, p->is_streamed ? NULL : p->results,
                              &copy, err));
        tl_json_set(arena, entry, "output", copy);
        tl_json_set(arena, entry, "warnings", tl_json_get(copy, "warnings"));
        return TL_OK;
    }
    for (int m = 0; j->sink && m < TL_STATS; m++) {
        tl_buffer *values = p->results[m];
        p->results[m] = NULL;
        if (values) TL_TRY(j->sink(j->user, p->name, tl_measure_names[m], values, err));
    }
    return TL_OK;
}

/* ---- The source ---- */

/* Empties the queue, whose arrays are summarised first unless `code` is a failure. */
static tl_code drain(job *j, tl_code code, tl_error *err)
{
    if (!code) code = tl_for_each_member(j->queued, TL_MIB, summarise_pending, j, err);
    for (pending *p = j->queue; p < j->queue + j->queued; p++) {
        if (!code) code = hand_over(j, p, err);
        for (int m = 0; m < TL_STATS; m++) tl_buffer_destroy(p->results[m]);
        tl_reduction_clear(&p->reduction);
        tl_arena_free(&p->arena);
        *p = (pending){0};
    }
    j->queued = 0;
    return code;
}

static tl_code enqueue(void *arg, tl_node *node, tl_error *err)
{
    job *j = arg;
    TL_TRY(tl_node_require(node, err));
    if (!node->member.array) return TL_OK;
    pending *p = &j->queue[j->queued++];
    p->name = tl_arena_copy(&p->arena, node->name);
    p->array = tl_array_retain(node->member.array);
    TL_TRY(tl_array_keep(&p->arena, TL_OK, &p->array, err));
    return j->queued == ARRAYS_AT_ONCE ? drain(j, TL_OK, err) : TL_OK;
}

static tl_code stats(job *j, tl_future *future, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_job_operand *operand = &j->input.operand;
    tl_wanted others;
    tl_member root;
    TL_TRY(read_options(j, &others, err));
    TL_TRY(tl_operand_open(operand, j->input.reads, 0, &root, err));
    j->is_group = !root.array;
    if (j->output && j->is_group)
        return tl_invalid(err, "\"output\" takes the results of one array, and this is a group");
    if (j->output) TL_TRY(tl_stats_check_output(operand, j->output, err));
    tl_job_choose_budget(&j->base, root.array ? root.array->driver->limits : (tl_limits){0},
                         root.array ? root.array->driver->calls_out : operand->is_transient,
                         others.memory);
    j->arrays = tl_json_array(arena);
    j->skipped = tl_json_array(arena);
    const tl_code rc =
        tl_job_source_walk(&j->input, root, &(tl_tree_visitor){.visit = enqueue, .arg = j}, err);
    TL_TRY(tl_job_source_validate(&j->input, drain(j, rc, err), err));
    if (!j->is_group) return tl_job_report(&j->base, future, tl_json_at(j->arrays, 0), err);
    if (j->along && !tl_json_count(j->arrays))
        return tl_invalid(err, "No array of numbers has any of the dimensions %s",
                          tl_json_show(j->along).text);
    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "arrays", j->arrays);
    tl_json_set(arena, report, "skipped", j->skipped);
    return tl_job_report(&j->base, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    const tl_code rc = tl_job_source_explain(&j->input, stats(j, future, err), err);
    return tl_arena_check(&j->base.arena, rc, err);
}

tl_future *tl_stats_from_async(const tl_operand *source, const char *options, tl_stats_sink sink,
                               void *user, tl_context *context)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    tl_job_source_init(&j->base, source, &j->input);
    j->text = tl_job_text(&j->base, options);
    j->sink = sink;
    j->user = user;
    return tl_job_start(&j->base, run);
}

tl_future *tl_stats_async(const char *source, const char *options, tl_context *context)
{
    return tl_stats_from_async(&(tl_operand){.spec = source ? source : ""}, options, NULL, NULL,
                               context);
}
