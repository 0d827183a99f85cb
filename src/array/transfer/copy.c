/* Streams one array into another, block by block.
 *
 * A block is made of whole target chunks, so that each is written once, and holds whole source
 * chunks where the budget allows, so that each is decoded once. A target shard that is larger than
 * the budget fetches its own blocks while it is written.
 */
#include "array/transfer/copy.h"

#include <stdlib.h>

#include "array/transfer/merge.h"
#include "kernel/convert.h"
#include "memory/buffer.h"

/* Smaller blocks are grown to this, which spreads their fixed costs and wastes less at their edges.
 */
#define USUAL_BLOCK (8 * TL_MIB)

typedef struct copying {
    tl_queued entry;
    tl_array *target, *source;
    tl_txn_op *source_op;
    /* From the target's domain into each driver. */
    tl_transform *to, *from;
    tl_copy_rules rules;
    tl_planner planner;
    tl_split blocks;
} copying;

static tl_code read_source(const copying *c, const tl_transform *from, const tl_box *box,
                           const tl_buffer *out, tl_error *err)
{
    tl_scope scope;
    tl_txn_op_enter(&scope, c->source_op);
    const tl_code rc =
        tl_driver_read_box(c->source->driver, from, box, out->data, out->strides, err);
    tl_scope_leave(&scope);
    return rc;
}

/* Reads a box of the domain of `from` as the target's type. */
static tl_code read_converted(const copying *c, const tl_transform *from, const tl_box *box,
                              const tl_buffer *out, tl_error *err)
{
    tl_driver *driver = c->source->driver;
    if (driver->dtype == out->dtype) return read_source(c, from, box, out, err);
    tl_temporary raw;
    TL_TRY(tl_temporary_create(&raw, driver->dtype, box->rank, box->shape, err));
    tl_code rc = read_source(c, from, box, &raw.buffer, err);
    if (!rc) rc = tl_buffer_convert(out, &raw.buffer, err);
    tl_temporary_release(&raw);
    return rc;
}

static tl_code read_block(const copying *c, const tl_transform *from, const tl_box *box,
                          const tl_buffer *out, tl_error *err)
{
    TL_TRY(read_converted(c, from, box, out, err));
    return c->rules.after_read ? c->rules.after_read(c->rules.arg, err) : TL_OK;
}

static tl_code copy_box(const copying *c, const tl_box *box, tl_error *err)
{
    tl_driver *driver = c->target->driver;
    tl_temporary space;
    TL_TRY(tl_temporary_create(&space, driver->dtype, box->rank, box->shape, err));
    const tl_buffer block = space.buffer;
    tl_arena arena = {0};
    tl_selection part, selection;
    tl_selection_of_box(box, block.strides, &part);
    tl_code rc = read_block(c, c->from, box, &block, err);
    if (!rc) rc = tl_selection_map(&part, c->to, &arena, &selection, err);
    if (!rc && !c->rules.reads_only)
        rc = driver->ops->write(driver, &selection, &(tl_source){.data = block.data}, err);
    tl_arena_free(&arena);
    tl_temporary_release(&space);
    return rc;
}

static tl_code copy_block(void *arg, int64_t index, tl_error *err)
{
    const copying *c = arg;
    int64_t cell[TL_MAX_RANK];
    tl_selection part;
    tl_box box;
    tl_split_part(&c->blocks, index, cell, &part);
    tl_selection_bounds(&part, &box);
    return copy_box(c, &box, err);
}

static void plan_blocks(const copying *c, const tl_grid *units, tl_grid *blocks)
{
    tl_grid reads;
    tl_grid_in_view(&c->source->driver->read_grid, c->from, &reads);
    tl_plan_grid(&c->planner, units, &reads, blocks);
}

typedef struct fetcher {
    tl_source base;
    const copying *copying;
    const tl_transform *from; /* From the target driver's own positions. */
} fetcher;

static tl_code fetch(const tl_source *source, const tl_box *box, char *to, const int64_t *strides,
                     tl_error *err)
{
    const fetcher *f = (const fetcher *)source;
    tl_buffer out =
        tl_buffer_dense(to, f->copying->target->driver->dtype, box->rank, box->shape, TL_ORDER_C);
    memcpy(out.strides, strides, (size_t)box->rank * sizeof *strides);
    return read_block(f->copying, f->from, box, &out, err);
}

/* The maps that undo `t`, if it only shifts, flips and permutes a box. */
static bool invert(const tl_transform *t, tl_map *maps)
{
    uint32_t free_dims = 0;
    for (int d = 0; d < t->input_rank; d++) {
        maps[d] = tl_map_constant(t->dims[d].lower);
        if (tl_dim_size(t->dims[d]) > 1) free_dims |= tl_bit(d);
    }
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        if (map->kind == TL_MAP_CONSTANT) continue;
        if (tl_sole_input(t, o) < 0 || tl_abs(map->stride) != 1) return false;
        maps[map->input_dim] = tl_map_strided(o, -map->stride * map->offset, map->stride);
        free_dims &= ~tl_bit(map->input_dim);
    }
    return !free_dims;
}

static tl_code copy_by_fetching(copying *c, const tl_map *inverse, tl_arena *arena, tl_error *err)
{
    tl_driver *driver = c->target->driver;
    tl_grid units, tiles;
    tl_grid_in_view(&driver->read_grid, c->to, &units);
    plan_blocks(c, &units, &tiles);
    const int64_t strides[TL_MAX_RANK] = {0};
    tl_selection selection;
    TL_TRY(tl_selection_of_transform(c->to, strides, arena, &selection, err));
    tl_box box;
    tl_selection_bounds(&selection, &box);
    tl_dim dims[TL_MAX_RANK];
    int64_t tile[TL_MAX_RANK];
    for (int o = 0; o < box.rank; o++) {
        const tl_map *map = &c->to->maps[o];
        dims[o] = tl_dim_explicit(box.origin[o], box.origin[o] + box.shape[o]);
        tile[o] = map->kind == TL_MAP_STRIDED ? tiles.dims[map->input_dim].extent : 1;
    }
    tl_transform *from;
    const tl_transform back = {.refs = 1,
                               .input_rank = box.rank,
                               .output_rank = c->to->input_rank,
                               .dims = dims,
                               .maps = inverse};
    TL_TRY(tl_transform_keep(arena, tl_transform_compose(c->from, &back, &from, err), &from, err));
    const fetcher f = {.base = {.fetch = fetch,
                                .tile = tile,
                                .fetch_bytes = 2 * tl_block_bytes(&c->planner, &tiles)},
                       .copying = c,
                       .from = from};
    return driver->ops->write(driver, &selection, &f.base, err);
}

/* Block by block, such a copy would read what it had already overwritten. */
static bool overlaps_itself(const copying *c)
{
    const tl_driver *a = c->target->driver, *b = c->source->driver;
    if (!tl_drivers_share(a, b)) return false;
    const bool same_positions = a->queue == b->queue || (a->location && a->rank == b->rank);
    if (!same_positions || a->moves_positions || b->moves_positions) return true;
    tl_box written, read;
    tl_transform_reach(c->to, &written);
    tl_transform_reach(c->from, &read);
    return tl_box_intersects(&written, &read) && !tl_transform_equal(c->to, c->from);
}

/* Checks index arrays, so that a bad index is found before the first block is written. */
static tl_code check_index_arrays(const tl_transform *t, tl_error *err)
{
    for (const tl_map *map = t->maps; map < t->maps + t->output_rank; map++)
        for (int64_t i = map->kind == TL_MAP_ARRAY ? tl_product(t->input_rank, map->shape, 1) : 0;
             i-- > 0;) {
            tl_code rc = tl_dim_check_position(tl_map_range(map), map->values[i], err);
            if (rc)
                return tl_wrap(err, rc, "In the index array for dimension %d",
                               (int)(map - t->maps));
        }
    return TL_OK;
}

static tl_code prepare(copying *c, tl_arena *arena, tl_error *err)
{
    tl_transform *source;
    tl_map pairing[TL_MAX_RANK];
    TL_TRY(tl_array_require(c->source, TL_READ, err));
    TL_TRY(tl_array_require(c->target, TL_WRITE, err));
    TL_TRY(tl_check_conversion(tl_array_dtype(c->target), tl_array_dtype(c->source), err));
    TL_TRY(tl_array_resolve_for_io(c->target, arena, &c->to, err));
    tl_scope scope;
    tl_txn_op_enter(&scope, c->source_op);
    const tl_code rc = tl_array_resolve_for_io(c->source, arena, &source, err);
    tl_scope_leave(&scope);
    TL_TRY(rc);
    TL_TRY(tl_domain_align(source->input_rank, source->dims, c->to->input_rank, c->to->dims,
                           pairing, err));
    tl_dim dims[TL_MAX_RANK];
    for (int d = 0; d < c->to->input_rank; d++) {
        dims[d] = c->to->dims[d];
        dims[d].implicit_lower = dims[d].implicit_upper = false;
    }
    const tl_transform aligned = {.refs = 1,
                                  .input_rank = c->to->input_rank,
                                  .output_rank = source->input_rank,
                                  .dims = dims,
                                  .maps = pairing};
    TL_TRY(tl_transform_keep(arena, tl_transform_compose(source, &aligned, &c->from, err), &c->from,
                             err));
    tl_box_of_domain(c->to, &c->planner.domain);
    c->planner.position_bytes = tl_array_dtype(c->target)->size;
    c->planner.usual = USUAL_BLOCK;
    c->planner.limit = c->rules.limit ? c->rules.limit : tl_min(tl_pool_budget() / 8, 64 * TL_MIB);
    TL_TRY(check_index_arrays(c->to, err));
    return check_index_arrays(c->from, err);
}

static tl_code copy(copying *c, tl_arena *arena, tl_error *err)
{
    TL_TRY(prepare(c, arena, err));
    if (tl_transform_is_empty(c->to)) return TL_OK;
    if (overlaps_itself(c)) return copy_box(c, &c->planner.domain, err);
    const tl_driver *driver = c->target->driver;
    const int64_t limit = c->planner.limit;
    tl_grid units, blocks;
    tl_map inverse[TL_MAX_RANK];
    tl_grid_in_view(&driver->write_grid, c->to, &units);
    /* What is fetched lies in plain memory, which cannot own strings. */
    if (tl_block_bytes(&c->planner, &units) > limit && driver->takes_fetch &&
        !tl_dtype_is_text(driver->dtype) && !c->rules.reads_only && invert(c->to, inverse))
        return copy_by_fetching(c, inverse, arena, err);
    plan_blocks(c, &units, &blocks);
    /* Blocks that share a chunk each rewrite it, and an index array may name a position twice. Then
     * they go one at a time. */
    bool in_order = tl_block_bytes(&c->planner, &blocks) > limit;
    for (int o = 0; o < c->to->output_rank; o++) in_order |= c->to->maps[o].kind == TL_MAP_ARRAY;
    c->planner.limit = tl_max(limit, driver->working_set);
    tl_plan_shrink(&c->planner, NULL, &blocks);
    tl_selection whole;
    tl_selection_of_box(&c->planner.domain, (int64_t[TL_MAX_RANK]){0}, &whole);
    TL_TRY(tl_split_init(&c->blocks, &whole, &blocks, arena, err));
    const int64_t cost = 2 * tl_block_bytes(&c->planner, &blocks) +
                         tl_max(driver->working_set, c->source->driver->working_set);
    return tl_parallel_for(c->blocks.count, in_order ? TL_ALONE : cost, copy_block, c, err);
}

tl_code tl_array_copy_here(const tl_array *target, const tl_array *source, tl_copy_rules rules,
                           tl_error *err)
{
    tl_arena arena = {0};
    copying c = {.target = (tl_array *)target, .source = (tl_array *)source, .rules = rules};
    return tl_arena_finish(&arena, copy(&c, &arena, err), err);
}

static tl_code copy_queued(tl_queued *entry, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, copy((copying *)entry, &arena, err), err);
}

static tl_code run_copy(void *arg, tl_future *future, tl_error *err)
{
    copying *c = arg;
    tl_merge_gather(c->target, &c->entry);
    return tl_merge_store(&c->entry) ? TL_OK : copy_queued(&c->entry, err);
}

/* A merged copy reads its source outside the transaction, and so would miss the writes before it.
 * A user's functions run under their own limits, and must not be called twice. */
static bool may_merge(const tl_array *target, const tl_array *source)
{
    return !source->transaction && !source->driver->calls_out &&
           !tl_drivers_share(target->driver, source->driver);
}

static void free_copying(void *arg)
{
    copying *c = arg;
    tl_queue_leave(c->target->driver->queue, &c->entry);
    tl_array_release(c->target);
    tl_array_release(c->source);
    free(c);
}

tl_future *tl_array_copy_async(const tl_array *target, const tl_array *source)
{
    copying *c = calloc(1, sizeof *c);
    if (!c) return tl_future_no_memory();
    c->target = tl_array_retain(target);
    c->source = tl_array_retain(source);
    tl_queued *entry = &c->entry;
    if (may_merge(target, source))
        tl_merge_allow(target, entry, TL_MERGE_WRITES, tl_array_rank(target), target->shape,
                       copy_queued);
    tl_future *future = tl_array_future(target, run_copy, free_copying, c);
    tl_task *task = tl_future_task(future);
    if (task) c->source_op = tl_transaction_admit(source->transaction, future);
    if (task && source->driver->calls_out) task->work.limits = source->driver->limits;
    if (task)
        task->cost +=
            tl_min(tl_product(tl_array_rank(target), target->shape, tl_array_dtype(target)->size),
                   32 * TL_MIB);
    return tl_array_enqueue(target, entry, future);
}

tl_code tl_array_copy(const tl_array *target, const tl_array *source, tl_error *err)
{
    return tl_future_consume(tl_array_copy_async(target, source), err);
}
