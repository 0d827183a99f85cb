/* Helpers for the virtual drivers. */
#include "view/view.h"

#include "array/transfer/planner.h"
#include "kv/isolation.h"

#define BLOCK_BYTES TL_MIB

tl_code tl_view_keep_origin(tl_driver *driver, tl_view_origin origin, tl_view_origin *kept,
                            tl_error *err)
{
    tl_arena *arena = &driver->arena;
    tl_json *members = tl_json_object(arena);
    for (const char *const *key =
             TL_NAMES("cache_pool", "data_copy_concurrency", "memory_limit", "recheck_cached_data");
         *key; key++)
        tl_json_set(arena, members, *key,
                    tl_json_copy(arena, tl_json_get(origin.members, *key), false));
    *kept = (tl_view_origin){members, origin.context};
    if (!origin.context) return TL_OK;
    TL_TRY(tl_context_keep(arena, origin.context, err));
    return tl_context_limits(arena, origin.context, members, &driver->limits, err);
}

void tl_view_keep_units(tl_driver *driver, const tl_unit *units, tl_unit *to)
{
    for (int d = 0; d < driver->rank; d++)
        if (units[d].base)
            to[d] = (tl_unit){units[d].multiplier, tl_arena_copy(&driver->arena, units[d].base)};
}

tl_code tl_view_begin_spec(const tl_driver *driver, tl_view_origin origin, tl_spec_writer *writer,
                           tl_json **out, tl_error *err)
{
    *out = tl_json_edit(writer->arena, origin.members);
    tl_json_set_str(writer->arena, *out, "driver", driver->name);
    tl_json_set_str(writer->arena, *out, "dtype", driver->dtype->name);
    return writer->bind(writer, *out, false, origin.context, err);
}

tl_code tl_view_nest(tl_driver *view, int levels, tl_error *err)
{
    if (levels > view->nesting) view->nesting = levels;
    if (levels <= TL_MAX_NESTING) return TL_OK;
    return tl_invalid(err,
                      "Views are nested too deeply: the limit is %d levels, of which a cast or a "
                      "downsampling takes %d. Give all the layers to one concat, stack or overlay",
                      TL_MAX_NESTING, TL_BASE_LEVELS);
}

tl_code tl_view_adopt_base(tl_driver *view, const tl_array *base, tl_error *err)
{
    const tl_driver *driver = base->driver;
    TL_TRY(tl_view_nest(view, driver->nesting + TL_BASE_LEVELS, err));
    tl_array *kept = tl_array_retain(base);
    view->limits = driver->limits;
    view->calls_out = driver->calls_out;
    view->is_transient = driver->is_transient;
    view->working_set = driver->working_set;
    view->kvstore = driver->kvstore;

    return tl_array_keep(&view->arena, TL_OK, &kept, err);
}

tl_code tl_view_visit_input(tl_driver *input, const tl_transform *t, const tl_box *box,
                            const int64_t *factors, bool averages, const tl_input_visitor *visitor,
                            tl_error *err)
{
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    for (int d = 0; d < box->rank; d++) {
        dims[d] = tl_dim_explicit(box->origin[d], box->origin[d] + box->shape[d]);
        maps[d] = tl_map_strided(d, 0, 1);
    }
    const tl_transform part = {
        .refs = 1, .input_rank = box->rank, .output_rank = box->rank, .dims = dims, .maps = maps};
    tl_transform *narrowed = NULL;
    if (t) TL_TRY(tl_transform_compose(t, &part, &narrowed, err));
    const tl_code rc =
        visitor->visit(visitor->arg, input, t ? narrowed : &part, factors, averages, err);
    tl_transform_release(narrowed);
    return rc;
}

tl_code tl_view_finish(tl_driver *driver, tl_code code, const tl_dim *domain, unsigned mode,
                       tl_array **out, tl_error *err)
{
    *out = NULL;
    code = tl_arena_check(&driver->arena, code, err);
    if (!code)
        code = tl_array_of_driver(driver, domain, mode ? mode : TL_READ | TL_WRITE, out, err);
    tl_driver_release(driver);
    return code;
}

typedef struct parts {
    tl_split split;
    tl_part_body body;
    void *arg;
} parts;

static tl_code run_part(void *arg, int64_t index, tl_error *err)
{
    const parts *p = arg;
    int64_t cell[TL_MAX_RANK];
    tl_selection part;
    tl_split_part(&p->split, index, cell, &part);
    return p->body(p->arg, cell, &part, err);
}

tl_code tl_for_each_part(const tl_selection *selection, const tl_grid *grid, int64_t cost,
                         tl_part_body body, void *arg, tl_error *err)
{
    tl_arena arena = {0};
    parts p = {.body = body, .arg = arg};
    tl_code rc = tl_split_init(&p.split, selection, grid, &arena, err);
    if (!rc) rc = tl_parallel_for(p.split.count, cost, run_part, &p, err);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_for_each_block(const tl_selection *selection, const tl_grid *units, int element_size,
                          int64_t cost, tl_part_body body, void *arg, tl_error *err)
{
    const int64_t total = tl_mul_saturated(tl_selection_count(selection), element_size);
    if (total <= BLOCK_BYTES) return body(arg, NULL, selection, err);
    /* A block is taken to hold its share of the selected bytes. */
    tl_planner planner = {
        .position_bytes = (double)total, .usual = 2 * BLOCK_BYTES - 1, .limit = TL_INF};
    const tl_box *box = &planner.domain;
    tl_selection_bounds(selection, &planner.domain);
    tl_grid cells = {.rank = box->rank}, blocks;
    for (int d = 0; d < box->rank; d++) {
        cells.dims[d] = units->dims[d].extent
                            ? units->dims[d]
                            : (tl_grid_dim){.origin = box->origin[d], .extent = 1};
        planner.position_bytes /= (double)box->shape[d];
    }
    tl_plan_grid(&planner, &cells, NULL, &blocks);
    const int64_t bytes = tl_min(tl_block_bytes(&planner, &blocks), TL_MAX_SCRATCH);
    return tl_for_each_part(selection, &blocks, tl_add_saturated(cost, bytes), body, arg, err);
}

typedef struct isolated_read {
    tl_driver *driver;
    tl_view_reader read;
    const tl_selection *selection;
    char *buffer;
} isolated_read;

static tl_code read_once(void *arg, tl_error *err)
{
    const isolated_read *r = arg;
    return r->read(r->driver, r->selection, r->buffer, err);
}

/* A user's function may itself commit, and would then wait for ever for the read that called it.
 * A read on the caller's thread is small, and so of one block. */
tl_code tl_view_read_isolated(tl_driver *driver, tl_view_reader read, const tl_selection *selection,
                              char *buffer, tl_error *err)
{
    isolated_read r = {.driver = driver, .read = read, .selection = selection, .buffer = buffer};
    return driver->calls_out || !tl_work_may_wait() ? read_once(&r, err)
                                                    : tl_isolate_all(read_once, &r, err);
}
