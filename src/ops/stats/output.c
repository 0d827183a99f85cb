/* Presents the results of a reduction as arrays, for a copy to write. */
#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "ops/output/destination.h"
#include "ops/stats/stats.h"
#include "spec/spec.h"
#include "tensorlith/view.h"

static tl_code open_output(const tl_job_operand *source, const char *output, tl_kvstore **out,
                           tl_error *err)
{
    tl_arena *arena = &source->job->arena;
    tl_context *context;
    tl_json *spec;
    TL_TRY(tl_spec_normal_form(arena, output, false, &spec, err));
    if (!tl_json_get(spec, "kvstore")) return tl_invalid(err, "The output names no store");
    TL_TRY(tl_context_of_spec(arena, spec, source->job->context, &context, err));
    return tl_kv_spec_open(arena, tl_json_get(spec, "kvstore"), context, out, err);
}

static tl_code check_apart(void *target, const tl_kvstore *store, tl_error *err)
{
    bool overlap;
    TL_TRY(tl_stores_overlap(store, target, &overlap, err));
    return overlap
               ? tl_invalid(err, "The output %s overlaps the source", tl_kv_show(target, "").text)
               : TL_OK;
}

tl_code tl_stats_check_output(const tl_job_operand *source, const char *output, tl_error *err)
{
    tl_kvstore *target;
    TL_TRY(open_output(source, output, &target, err));
    return tl_operand_visit_stores(source, check_apart, target, err);
}

typedef struct presented {
    tl_reduction *reduction;
    tl_measure_kind measure;
    const tl_buffer *results; /* NULL if they are yet to be computed. */
} presented;

static tl_future *read_chunk(void *user, tl_chunk_call *call)
{
    const presented *p = user;
    tl_reduction *r = p->reduction;
    tl_buffer *out[TL_STATS] = {0};
    tl_error err;
    tl_box box;
    tl_box_of_domain(call->domain, &box);
    out[p->measure] = &call->buffer;
    if (!p->results)
        return tl_reduction_run(r, box.origin, box.shape, out, &err) ? tl_future_failed(&err)
                                                                     : NULL;
    tl_buffer from = *p->results;
    for (int k = 0; k < r->rank; k++)
        from.data = (char *)from.data +
                    (box.origin[k] - r->blocks.domain.origin[r->kept[k]]) * from.strides[k];
    return tl_buffer_convert(&call->buffer, &from, &err) ? tl_future_failed(&err) : NULL;
}

/* Each chunk is one tile. */
static tl_code describe(tl_arena *arena, const presented *p, const char **out, tl_error *err)
{
    const tl_reduction *r = p->reduction;
    tl_schema schema = tl_schema_empty();
    tl_dim dims[TL_MAX_RANK];
    tl_unit units[TL_MAX_RANK] = {0};
    int64_t origin[TL_MAX_RANK] = {0}, chunk[TL_MAX_RANK];
    tl_buffer all;
    tl_reduction_describe(r, p->measure, &all);
    if (p->results) all = *p->results;
    for (int k = 0; k < all.rank; k++) {
        dims[k] = tl_dim_explicit(0, all.shape[k]);
        dims[k].label = !r->rank || *dims[0].label ? "bin" : "";
        chunk[k] = tl_max(all.shape[k], 1);
        if (k == r->rank) break;
        const tl_grid_dim *grid = &r->blocks.grid.dims[r->kept[k]];
        dims[k] = r->transform->dims[r->kept[k]];
        units[k] = r->original.units[r->kept[k]];
        const bool is_one_tile =
            tl_grid_cell_of(grid, dims[k].lower) >= tl_grid_cell_of(grid, dims[k].upper - 1);
        origin[k] = is_one_tile ? dims[k].lower : grid->origin;
        if (!is_one_tile) chunk[k] = grid->extent;
    }
    tl_layout layout = {.rank = all.rank, .origin = tl_constraints_hard(all.rank, origin)};
    layout.chunks[TL_READ_CHUNK].shape = tl_constraints_hard(all.rank, chunk);
    TL_TRY(tl_schema_set_dtype(&schema, all.dtype, err));
    TL_TRY(tl_schema_set_domain(&schema, all.rank, dims, err));
    TL_TRY(tl_schema_set_layout(&schema, &layout, err));
    TL_TRY(tl_schema_set_units(&schema, all.rank, units, err));
    *out = tl_json_spell(arena, tl_schema_to_json(arena, &schema));
    return tl_arena_check(arena, TL_OK, err);
}

static const char *attributes_of(tl_arena *arena, const presented *p)
{
    const tl_reduction *r = p->reduction;
    tl_json *attributes = tl_json_object(arena);
    if (p->measure == TL_STAT_HISTOGRAM)
        tl_json_set(arena, attributes, "edges", tl_stats_edges(arena, r, p->results));
    else if (p->measure != TL_STAT_COUNT && !r->options.is_raw)
        tl_json_set(arena, attributes, "units", tl_json_get(r->original.attributes, "units"));
    if (r->no_extreme && !r->is_plain && (p->measure == TL_STAT_MIN || p->measure == TL_STAT_MAX))
        tl_json_set(arena, attributes, "missing_value",
                    tl_scalar_to_json(arena, r->extreme, r->no_extreme));
    return tl_json_spell(arena, attributes);
}

static tl_code present(tl_job *job, presented *p, tl_operand *out, tl_error *err)
{
    tl_arena *arena = &job->arena;
    tl_open_options options = {.context = job->context};
    tl_array *array;
    TL_TRY(describe(arena, p, &options.schema, err));
    const tl_chunk_functions functions = {.read = read_chunk, .user = p};
    TL_TRY(tl_array_keep(arena, tl_array_virtual(&functions, &options, &array, err), &array, err));
    *out = (tl_operand){.array = array,
                        .name = tl_measure_names[p->measure],
                        .attributes = attributes_of(arena, p)};
    return TL_OK;
}

tl_code tl_stats_write(tl_job_operand *source, const tl_json *options, tl_reduction *r,
                       tl_buffer *const *results, const tl_json **out, tl_error *err)
{
    tl_job *job = source->job;
    tl_arena *arena = &job->arena;
    presented measures[TL_STATS];
    tl_operand members[TL_STATS], group = {.members = members};
    for (int m = 0; m < TL_STATS; m++) {
        if (!(r->options.measures & tl_bit(m))) continue;
        measures[m] = (presented){
            .reduction = r, .measure = (tl_measure_kind)m, .results = results ? results[m] : NULL};
        tl_operand *member = &members[group.member_count++];
        TL_TRY(present(job, &measures[m], member, err));
        /* The output is known to lie apart from the source, unless that has functions. */
        if (results || !source->may_read_anywhere) member->location = "memory://statistics/";
    }
    tl_json *passed = tl_json_object(arena);
    for (const char *const *name = TL_NAMES("format", "overwrite", "memory"); *name; name++)
        tl_json_set(arena, passed, *name, tl_json_get(options, *name));
    const char *text = tl_json_spell(arena, passed);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_future *copy = tl_copy_from_async(group.member_count > 1 ? &group : members,
                                         tl_json_get_str(options, "output"), text, job->context);
    tl_code rc = tl_job_follow(tl_future_retain(copy), err);
    if (!rc) text = tl_arena_copy(arena, tl_future_value(copy));
    if (!rc) rc = tl_json_parse(arena, text, strlen(text), out, err);
    tl_future_release(copy);
    return rc;
}
