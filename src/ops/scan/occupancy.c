/* Finds the blocks of a view that hold stored chunks, and visits them. */
#include "ops/scan/occupancy.h"

#include "ops/scan/inventory.h"
#include "platform/lock.h"

/* Listing an array's keys does not pay for a view of a small part of it. */
enum { FEW_BLOCKS = 4, SMALL_PART = 1024 };

/* The cells that a box touches. */
static void cells_of(const tl_blocks *blocks, const tl_box *box, tl_box *cells)
{
    cells->rank = box->rank;
    for (int d = 0; d < box->rank; d++) {
        const tl_grid_dim *dim = &blocks->grid.dims[d];
        cells->origin[d] = tl_grid_cell_of(dim, box->origin[d]);
        cells->shape[d] = box->shape[d] ? tl_grid_cell_of(dim, box->origin[d] + box->shape[d] - 1) +
                                              1 - cells->origin[d]
                                        : 0;
    }
}

static void box_of(const tl_blocks *blocks, const void *key, tl_box *box)
{
    const tl_box *domain = &blocks->domain;
    int64_t cell[TL_MAX_RANK];
    memcpy(cell, key, (size_t)domain->rank * sizeof *cell);
    box->rank = domain->rank;
    for (int d = 0; d < domain->rank; d++) {
        const tl_grid_dim *dim = &blocks->grid.dims[d];
        const int64_t start = tl_grid_cell_start(dim, cell[d]);
        box->origin[d] = tl_max(start, domain->origin[d]);
        box->shape[d] =
            tl_min(tl_add_saturated(start, dim->extent), domain->origin[d] + domain->shape[d]) -
            box->origin[d];
    }
}

static tl_code choose(tl_blocks *blocks, const int64_t *cell, tl_error *err)
{
    tl_lock(blocks);
    const bool done =
        tl_table_insert(&blocks->cells, cell, (size_t)blocks->domain.rank * sizeof *cell);
    tl_unlock(blocks);
    return done ? TL_OK : tl_no_memory(err);
}

typedef struct marking {
    tl_blocks *blocks;
    const tl_transform *t;
} marking;

/* A box that holds all positions that lead into the chunk. False if there are none. */
static bool trace_back(const marking *m, const tl_box *chunk, tl_box *box)
{
    *box = m->blocks->domain;
    for (int o = 0; o < chunk->rank; o++) {
        const tl_map *map = &m->t->maps[o];
        if (map->kind != TL_MAP_STRIDED || !map->stride) continue;
        const int d = map->input_dim;
        const int64_t low = chunk->origin[o] - map->offset, high = low + chunk->shape[o] - 1;
        const int64_t first = tl_ceil_div(map->stride > 0 ? low : high, map->stride),
                      last = tl_floor_div(map->stride > 0 ? high : low, map->stride);
        const int64_t end = tl_min(box->origin[d] + box->shape[d], last + 1);
        box->origin[d] = tl_max(box->origin[d], first);
        box->shape[d] = end - box->origin[d];
        if (box->shape[d] <= 0) return false;
    }
    return true;
}

static tl_code mark(void *arg, const tl_stored_chunk *chunk, tl_error *err)
{
    const marking *m = arg;
    tl_box box, cells;
    int64_t cell[TL_MAX_RANK];
    if (!trace_back(m, &chunk->box, &box)) return TL_OK;
    cells_of(m->blocks, &box, &cells);
    memcpy(cell, cells.origin, (size_t)cells.rank * sizeof *cell);
    do {
        TL_TRY(choose(m->blocks, cell, err));
        TL_TRY(tl_work_check(err));
    } while (tl_next_position(cells.rank, cells.origin, cells.shape, cell));
    return TL_OK;
}

static bool is_worth_listing(const tl_blocks *blocks, const tl_description *description,
                             const tl_transform *t)
{
    tl_box cells;
    cells_of(blocks, &blocks->domain, &cells);
    double stored_cells = 1;
    for (int o = 0; o < t->output_rank; o++) {
        if (t->maps[o].kind == TL_MAP_ARRAY || !tl_is_finite(t->maps[o].offset)) return false;
        stored_cells *= (double)tl_ceil_div(tl_dim_size(description->schema.domain[o]),
                                            tl_max(description->codec->shape[o], 1));
    }
    const int64_t count = tl_product(cells.rank, cells.shape, 1);
    return count > FEW_BLOCKS && (count > SMALL_PART || stored_cells <= (double)count * SMALL_PART);
}

static tl_code choose_stored(tl_blocks *blocks, tl_chunked *driver, const tl_transform *t,
                             tl_arena *arena, tl_error *err)
{
    tl_description *description = tl_chunked_current(driver);
    TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
    tl_box reach;
    tl_transform_reach(t, &reach);
    marking m = {blocks, t};
    tl_inventory inventory = {driver, description, .within = &reach, .chunk = mark, .arg = &m};
    if (description->format->cell_of && driver->fill_missing && !description->codec->fill_strides &&
        is_worth_listing(blocks, description, t))
        TL_TRY(tl_inventory_list(arena, &inventory, err));
    blocks->all = !inventory.keys.keys;
    if (blocks->all) return TL_OK;
    if (description->format->check_store)
        TL_TRY(description->format->check_store(description, driver->base.kvstore, err));
    return tl_inventory_take(&inventory, err);
}

tl_code tl_blocks_choose_stored(tl_blocks *blocks, tl_driver *driver, const tl_transform *t,
                                tl_error *err)
{
    blocks->all |= driver->ops != &tl_chunked_ops;
    if (blocks->all) return TL_OK;
    tl_arena arena = {0};
    return tl_arena_finish(&arena, choose_stored(blocks, (tl_chunked *)driver, t, &arena, err),
                           err);
}

tl_code tl_blocks_choose_more(tl_blocks *blocks, int64_t count, tl_box *box, tl_error *err)
{
    tl_box cells;
    int64_t cell[TL_MAX_RANK];
    cells_of(blocks, &blocks->domain, &cells);
    memcpy(cell, cells.origin, (size_t)cells.rank * sizeof *cell);
    if (box) box->rank = -1;
    for (bool more = !blocks->all; more && count > 0;
         more = tl_next_position(cells.rank, cells.origin, cells.shape, cell)) {
        const size_t before = blocks->cells.count;
        TL_TRY(choose(blocks, cell, err));
        if (blocks->cells.count == before) continue;
        if (box && box->rank < 0) box_of(blocks, cell, box);
        count--;
    }
    return TL_OK;
}

int64_t tl_blocks_elements(const tl_blocks *blocks)
{
    if (blocks->all) return tl_product(blocks->domain.rank, blocks->domain.shape, 1);
    int64_t count = 0;
    for (const tl_entry *entry = blocks->cells.oldest; entry; entry = entry->newer) {
        tl_box box;
        box_of(blocks, entry->key, &box);
        count = tl_add_saturated(count, tl_product(box.rank, box.shape, 1));
    }
    return count;
}

typedef struct visit {
    const tl_blocks *blocks;
    tl_code (*body)(void *arg, const tl_box *box, tl_error *err);
    void *arg;
    tl_box cells;
    const char **keys; /* NULL for all of those cells. */
} visit;

static tl_code visit_block(void *arg, int64_t index, tl_error *err)
{
    const visit *v = arg;
    int64_t cell[TL_MAX_RANK], rest = index;
    tl_box box;
    for (int d = v->cells.rank; d-- > 0; rest /= v->cells.shape[d])
        cell[d] = v->cells.origin[d] + rest % v->cells.shape[d];
    box_of(v->blocks, v->keys ? (const void *)v->keys[index] : cell, &box);
    return v->body(v->arg, &box, err);
}

tl_code tl_blocks_visit(const tl_blocks *blocks, int64_t cost,
                        tl_code (*body)(void *arg, const tl_box *box, tl_error *err), void *arg,
                        tl_error *err)
{
    visit v = {blocks, body, arg};
    cells_of(blocks, &blocks->domain, &v.cells);
    if (blocks->all)
        return tl_parallel_for(tl_product(v.cells.rank, v.cells.shape, 1), cost, visit_block, &v,
                               err);
    tl_arena arena = {0};
    int64_t count = 0;
    v.keys = tl_arena_array(&arena, blocks->cells.count + 1, sizeof *v.keys);
    for (const tl_entry *entry = blocks->cells.oldest; v.keys && entry; entry = entry->newer)
        v.keys[count++] = entry->key;
    return tl_arena_finish(&arena, tl_parallel_for(count, cost, visit_block, &v, err), err);
}

void tl_blocks_clear(tl_blocks *blocks)
{
    tl_table_clear(&blocks->cells, NULL);
}
