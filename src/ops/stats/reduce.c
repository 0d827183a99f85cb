/* Cuts a reduction into tiles and blocks, and runs those on all cores. */
#include <stdlib.h>

#include "array/transfer/planner.h"
#include "ops/stats/stats.h"
#include "platform/lock.h"

/* Smaller blocks are grown to this, which spreads their fixed costs and still fits a cache. */
#define USUAL_BLOCK TL_MIB

/* Each block visits the totals of its whole tile, so it should bring several values for each. */
enum { USUAL_DEPTH = 8 };
#define LARGEST_DEEPENED (32 * TL_MIB)

const char *const tl_measure_names[] = {"count", "min", "max", "mean", "std", "histogram", NULL};

static bool is_reduced(const tl_reduction *r, int d)
{
    return r->reduced & tl_bit(d);
}

/* The elements along the reduced dimensions of a box, or along the others. */
static int64_t count_along(const tl_reduction *r, const tl_box *box, bool reduced)
{
    int64_t count = 1;
    for (int d = 0; d < box->rank; d++)
        if (is_reduced(r, d) == reduced) count = tl_mul_saturated(count, box->shape[d]);
    return count;
}

/* The planner grows the last dimension first, so it is given them in the stored order. */
static void plan_blocks(tl_reduction *r, int64_t budget)
{
    const tl_box *domain = &r->blocks.domain;
    tl_planner all = {.domain.rank = domain->rank,
                      .position_bytes = r->driver->dtype->size,
                      .usual = USUAL_BLOCK,
                      .limit = budget / 4};
    tl_planner depth = all, tile = all;
    tl_grid chunks, units = {.rank = domain->rank}, grid;
    tl_grid_in_view(&r->driver->read_grid, r->transform, &chunks);
    for (int i = 0; i < domain->rank; i++) {
        const int d = r->order[i];
        const int64_t extent = all.domain.shape[i] = tl_max(domain->shape[d], 1);
        units.dims[i] = chunks.dims[d];
        all.domain.origin[i] = depth.domain.origin[i] = tile.domain.origin[i] = domain->origin[d];
        depth.domain.shape[i] = is_reduced(r, d) ? extent : 1;
        tile.domain.shape[i] = is_reduced(r, d) ? 1 : extent;
    }
    depth.position_bytes = (double)tl_block_bytes(&tile, &units);
    depth.limit = tl_min(all.limit, LARGEST_DEEPENED);
    depth.usual = tl_mul_saturated((int64_t)depth.position_bytes, USUAL_DEPTH);
    tile.position_bytes = (double)(tl_totals_cell_bytes(r) + 8);
    tile.limit = budget / 8;
    tl_plan_grid(&depth, &units, NULL, &chunks);
    tl_plan_grid(&all, &chunks, NULL, &grid);
    /* Chunks are cut only if whole ones do not fit. */
    for (int cuts = 0; cuts < 2; cuts++) {
        tl_plan_shrink(&tile, cuts ? NULL : &units, &grid);
        tl_plan_shrink(&all, cuts ? NULL : &units, &grid);
    }
    r->tile_bytes = tl_block_bytes(&tile, &grid);
    r->block_bytes = tl_block_bytes(&all, &grid) + r->driver->working_set;
    r->blocks.grid.rank = grid.rank;
    for (int i = 0; i < grid.rank; i++) r->blocks.grid.dims[r->order[i]] = grid.dims[i];
}

static size_t key_bytes(const tl_reduction *r)
{
    return (size_t)r->blocks.domain.rank * sizeof(int64_t);
}

/* Sorts the chosen blocks by their tile, whose key has 0 for each reduced dimension. */
static tl_code sort_into_tiles(tl_reduction *r, tl_error *err)
{
    for (const tl_entry *block = r->blocks.cells.oldest; block; block = block->newer) {
        int64_t key[TL_MAX_RANK] = {0};
        memcpy(key, block->key, key_bytes(r));
        for (int d = 0; d < r->blocks.domain.rank; d++)
            if (is_reduced(r, d)) key[d] = 0;
        tl_entry *tile = tl_table_insert(&r->tiles, key, key_bytes(r));
        if (tile && !tile->value) tile->value = calloc(1, sizeof(tl_table));
        if (!tile || !tile->value || !tl_table_insert(tile->value, block->key, key_bytes(r)))
            return tl_no_memory(err);
    }
    return TL_OK;
}

/* What is not stored is all alike, so one element stands for it. */
static tl_code find_stored(tl_arena *arena, tl_reduction *r, tl_error *err)
{
    tl_box vacant;
    TL_TRY(tl_blocks_choose_stored(&r->blocks, r->driver, r->transform, err));
    r->stored = tl_blocks_elements(&r->blocks);
    if (r->blocks.all) return TL_OK;
    TL_TRY(sort_into_tiles(r, err));
    TL_TRY(tl_blocks_choose_more(&r->blocks, 1, &vacant, err));
    tl_blocks_clear(&r->blocks);
    if (vacant.rank < 0) return TL_OK;
    char *element = tl_arena_zeroed(arena, sizeof(int64_t));
    if (!(r->background = element)) return tl_no_memory(err);
    for (int d = 0; d < vacant.rank; d++) vacant.shape[d] = 1;
    return tl_driver_read_box(r->driver, r->transform, &vacant, element,
                              (const int64_t[TL_MAX_RANK]){0}, err);
}

tl_code tl_reduction_plan(tl_arena *arena, tl_reduction *r, int64_t budget, tl_error *err)
{
    const tl_array *array = r->original.array;
    const tl_box *domain = &r->blocks.domain;
    tl_schema schema;
    r->driver = array->driver;
    TL_TRY(tl_array_require(array, TL_READ, err));
    TL_TRY(tl_array_resolve_for_io(array, arena, &r->transform, err));
    TL_TRY(tl_array_get_schema(array, arena, &schema, err));
    tl_box_of_domain(r->transform, &r->blocks.domain);
    for (int d = 0; d < domain->rank; d++) {
        r->order[d] = schema.layout.order.set ? (int)schema.layout.order.integers[d] : d;
        if (!is_reduced(r, d)) r->kept[r->rank++] = d;
    }
    r->elements = count_along(r, domain, true);
    const int64_t total = tl_mul_saturated(r->elements, count_along(r, domain, false));
    if (total >= TL_INF || r->elements >= TL_INF)
        return tl_fail(err, TL_OUT_OF_RANGE, "The elements of the shape %s are too many to count",
                       tl_show_shape(domain->rank, domain->shape).text);
    TL_TRY(tl_totals_plan(arena, r, err));
    plan_blocks(r, budget);
    return total ? find_stored(arena, r, err) : TL_OK;
}

static void free_blocks(void *table)
{
    if (table) tl_table_clear(table, NULL);
    free(table);
}

void tl_reduction_clear(tl_reduction *r)
{
    tl_blocks_clear(&r->blocks);
    tl_table_clear(&r->tiles, free_blocks);
}

void tl_reduction_describe(const tl_reduction *r, tl_measure_kind measure, tl_buffer *out)
{
    *out = (tl_buffer){.rank = r->rank};
    out->dtype = measure == TL_STAT_MIN || measure == TL_STAT_MAX    ? r->extreme
                 : measure == TL_STAT_MEAN || measure == TL_STAT_STD ? tl_dtype_find("float64")
                                                                     : tl_dtype_find("int64");
    for (int k = 0; k < r->rank; k++) out->shape[k] = r->blocks.domain.shape[r->kept[k]];
    if (measure == TL_STAT_HISTOGRAM) out->shape[out->rank++] = r->options.bins;
}

/* ---- Blocks ---- */

typedef struct tile {
    const tl_reduction *reduction;
    /* Under the lock. A block borrows totals while it computes, so there are no more of them than
     * there are cores at work. */
    tl_totals *idle;
} tile;

/* Lays a block out as matrices whose rows run along the reduced dimensions. The stored order is
 * kept as far as it can be, unless the matrices would be small. Returns their width. */
static int64_t lay_out(const tl_reduction *r, const tl_box *box, int64_t *strides)
{
    int inner = box->rank;
    int64_t width = 1, stride = r->driver->dtype->size;
    for (; inner > 0; inner--) {
        const int d = r->order[inner - 1];
        if (is_reduced(r, d) && box->shape[d] > 1) break;
        width *= box->shape[d];
    }
    if (width * count_along(r, box, true) < TL_STATS_RUN) {
        inner = 0;
        width = count_along(r, box, false);
    }
    enum { COLUMNS, ROWS, MATRICES };
    for (int part = COLUMNS; part <= MATRICES; part++)
        for (int i = box->rank; i-- > 0;) {
            const int d = r->order[i];
            if (part != (is_reduced(r, d) ? ROWS : i >= inner ? COLUMNS : MATRICES)) continue;
            strides[d] = stride;
            stride *= box->shape[d];
        }
    return width;
}

static tl_code borrow_totals(tile *t, int64_t cells, tl_totals **out, tl_error *err)
{
    tl_lock(t);
    if ((*out = t->idle)) t->idle = t->idle->next;
    tl_unlock(t);
    if (!*out) return tl_totals_create(t->reduction, cells, out, err);
    (*out)->next = NULL;
    return TL_OK;
}

static tl_code reduce_block(void *arg, const tl_box *box, tl_error *err)
{
    tile *t = arg;
    const tl_reduction *r = t->reduction;
    int64_t strides[TL_MAX_RANK] = {0};
    const int64_t width = lay_out(r, box, strides),
                  bytes = tl_product(box->rank, box->shape, r->driver->dtype->size);
    tl_scratch block = {0};
    tl_totals *totals = NULL;
    tl_code rc = tl_scratch_reserve(&block, bytes, 0, err);
    if (!rc) rc = tl_driver_read_box(r->driver, r->transform, box, block.data, strides, err);
    if (!rc) rc = borrow_totals(t, count_along(r, box, false), &totals, err);
    if (!rc) tl_totals_add(r, totals, block.data, count_along(r, box, true), width);
    tl_scratch_release(&block);
    if (rc) {
        tl_totals_destroy(totals);
        return rc;
    }
    tl_lock(t);
    totals->next = t->idle;
    t->idle = totals;
    tl_unlock(t);
    if (r->counts_progress) tl_work_advance(bytes);
    return TL_OK;
}

/* ---- Tiles ---- */

typedef struct run {
    tl_reduction *reduction;
    const int64_t *origin;
    tl_buffer *const *out;
} run;

/* The part of a measure's buffer that a tile fills, with its dimensions in the stored order. */
static void part_of(const run *u, const tl_box *box, const tl_buffer *whole, tl_buffer *out)
{
    const tl_reduction *r = u->reduction;
    *out = *whole;
    for (int i = 0, at = 0; i < box->rank; i++) {
        const int d = r->order[i], k = __builtin_popcount(~r->reduced & (tl_bit(d) - 1));
        if (is_reduced(r, d)) continue;
        out->data = (char *)out->data + (box->origin[d] - u->origin[k]) * whole->strides[k];
        out->shape[at] = box->shape[d];
        out->strides[at++] = whole->strides[k];
    }
}

static tl_code finish_tile(const run *u, tile *t, const tl_box *box, int64_t vacant, tl_error *err)
{
    tl_reduction *r = u->reduction;
    tl_buffer parts[TL_STATS];
    const tl_buffer *given[TL_STATS] = {0};
    if (!t->idle) TL_TRY(tl_totals_create(r, count_along(r, box, false), &t->idle, err));
    for (const tl_totals *other = t->idle->next; other; other = other->next)
        tl_totals_merge(r, t->idle, other);
    tl_totals_destroy(t->idle->next);
    t->idle->next = NULL;
    for (int m = 0; m < TL_STATS; m++) {
        if (u->out[m]) part_of(u, box, u->out[m], &parts[m]);
        if (u->out[m]) given[m] = &parts[m];
    }
    return tl_totals_finish(r, t->idle, vacant, given, err);
}

static tl_code reduce_tile(void *arg, const tl_box *box, tl_error *err)
{
    const run *u = arg;
    const tl_reduction *r = u->reduction;
    tl_blocks blocks = {.domain = r->blocks.domain, .grid = r->blocks.grid, .all = r->blocks.all};
    int64_t key[TL_MAX_RANK] = {0};
    for (int k = 0; k < r->rank; k++) {
        const int d = r->kept[k];
        blocks.domain.origin[d] = box->origin[d];
        blocks.domain.shape[d] = box->shape[d];
        key[d] = tl_grid_cell_of(&blocks.grid.dims[d], box->origin[d]);
    }
    const tl_entry *chosen = tl_table_find(&r->tiles, key, key_bytes(r));
    if (chosen) blocks.cells = *(const tl_table *)chosen->value;
    const int64_t stored = tl_blocks_elements(&blocks) / count_along(r, box, false);
    tile t = {.reduction = r};
    tl_code rc =
        stored ? tl_blocks_visit(&blocks, r->block_bytes + r->tile_bytes, reduce_block, &t, err)
               : TL_OK;
    if (!rc) rc = finish_tile(u, &t, box, r->elements - stored, err);
    tl_totals_destroy(t.idle);
    return rc;
}

tl_code tl_reduction_run(tl_reduction *r, const int64_t *origin, const int64_t *shape,
                         tl_buffer *const out[static TL_STATS], tl_error *err)
{
    tl_blocks tiles = {.domain = r->blocks.domain, .grid = r->blocks.grid, .all = true};
    if (!tl_product(r->rank, shape, 1)) return TL_OK;
    for (int d = 0; d < tiles.domain.rank; d++) tiles.domain.shape[d] = 1;
    for (int k = 0; k < r->rank; k++) {
        tiles.domain.origin[r->kept[k]] = origin[k];
        tiles.domain.shape[r->kept[k]] = shape[k];
    }
    return tl_blocks_visit(&tiles, r->block_bytes + 2 * r->tile_bytes, reduce_tile,
                           &(run){.reduction = r, .origin = origin, .out = out}, err);
}
