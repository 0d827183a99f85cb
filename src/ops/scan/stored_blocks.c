/* Finds the blocks of a view that hold stored chunks, and visits them. */
#include "ops/scan/stored_blocks.h"

#include "dtype/scalar.h"
#include "ops/scan/regions.h"
#include "platform/lock.h"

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
    const tl_dtype *dtype;
    const char *background;
    atomic_bool is_whole;
} marking;

static bool is_background(void *arg, const char *element)
{
    marking *m = arg;
    if (!m->background) m->background = element;
    return element == m->background || tl_scalar_equal(m->dtype, element, m->background);
}

static tl_code mark(void *arg, const tl_box *region, tl_error *err)
{
    marking *m = arg;
    tl_box box = m->blocks->domain, cells;
    int64_t cell[TL_MAX_RANK];
    bool is_whole = true;
    for (int d = 0; d < box.rank; d++) {
        const int64_t end =
            tl_min(box.origin[d] + box.shape[d], region->origin[d] + region->shape[d]);
        box.origin[d] = tl_max(box.origin[d], region->origin[d]);
        if ((box.shape[d] = end - box.origin[d]) <= 0) return TL_OK;
        is_whole &= box.shape[d] == m->blocks->domain.shape[d];
    }
    if (is_whole) m->is_whole = true;
    if (m->is_whole) return TL_OK;
    cells_of(m->blocks, &box, &cells);
    memcpy(cell, cells.origin, (size_t)cells.rank * sizeof *cell);
    do {
        TL_TRY(choose(m->blocks, cell, err));
        TL_TRY(tl_work_check(err));
    } while (tl_next_position(cells.rank, cells.origin, cells.shape, cell));
    return TL_OK;
}

tl_code tl_blocks_choose_stored(tl_blocks *blocks, tl_driver *driver, const tl_transform *t,
                                tl_error *err)
{
    if (blocks->all) return TL_OK;
    tl_box cells;
    cells_of(blocks, &blocks->domain, &cells);
    marking m = {.blocks = blocks, .dtype = driver->dtype, .background = blocks->background};
    const tl_region_sink sink = {.is_background = is_background,
                                 .add = mark,
                                 .arg = &m,
                                 .most_keys = blocks->most_keys,
                                 .reads = tl_product(cells.rank, cells.shape, 1)};
    const tl_code rc = tl_scan_regions(driver, t, &sink, err);
    blocks->all = m.is_whole;
    return rc;
}

tl_code tl_blocks_choose_box(tl_blocks *blocks, const tl_box *box, tl_error *err)
{
    marking m = {.blocks = blocks, .is_whole = blocks->all};
    const tl_code rc = mark(&m, box, err);
    blocks->all = m.is_whole;
    return rc;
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
    visit v = {.blocks = blocks, .body = body, .arg = arg};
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
