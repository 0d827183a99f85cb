/* Streams the elements of a view in blocks that follow each other in C order. */
#include "array/transfer/copy.h"

#define USUAL_BLOCK (16 * TL_MIB)

typedef struct streaming {
    const tl_array *source;
    tl_bytes_taker take;
    void *arg;
    tl_transform *transform;
    tl_box domain;
    tl_scratch block;
} streaming;

/* A block is one step of the outer dimensions, part of one, and all of the rest. It is as thick as
 * the source's chunks where the budget allows, so that each of them is decoded once. */
static void plan_blocks(const streaming *s, tl_grid *blocks)
{
    const tl_box *domain = &s->domain;
    const int64_t limit = tl_pool_budget() / 2;
    tl_grid_in_view(&s->source->driver->read_grid, s->transform, blocks);
    bool is_cut = false;
    for (int d = 0; d < domain->rank; d++) {
        tl_grid_dim *dim = &blocks->dims[d];
        const int64_t step_bytes =
            tl_product(domain->rank - d - 1, domain->shape + d + 1, s->source->driver->dtype->size);
        const int64_t most = limit / step_bytes, usual = tl_min(USUAL_BLOCK, limit) / step_bytes;
        if (is_cut || dim->extent > most)
            *dim = (tl_grid_dim){domain->origin[d], is_cut ? domain->shape[d] : tl_max(most, 1)};
        else
            dim->extent *= tl_max(usual / dim->extent, 1);
        is_cut |= most > 0;
    }
}

static tl_code give_block(streaming *s, const tl_box *box, tl_error *err)
{
    tl_driver *driver = s->source->driver;
    const int64_t size = tl_product(box->rank, box->shape, driver->dtype->size);
    TL_TRY(tl_scratch_reserve(&s->block, size, 0, err));
    const tl_buffer block =
        tl_buffer_dense(s->block.data, driver->dtype, box->rank, box->shape, TL_ORDER_C);
    TL_TRY(tl_driver_read_box(driver, s->transform, box, block.data, block.strides, err));
    TL_TRY(s->take(s->arg, (tl_bytes){block.data, size}, err));
    tl_work_advance(size);
    return tl_work_check(err);
}

/* Gives the blocks that lie within the first `d` dimensions of `box`. */
static tl_code give_blocks(streaming *s, const tl_grid *blocks, int d, tl_box *box, tl_error *err)
{
    if (d == box->rank) return give_block(s, box, err);
    const tl_grid_dim *dim = &blocks->dims[d];
    const int64_t end = s->domain.origin[d] + s->domain.shape[d];
    for (int64_t at = s->domain.origin[d]; at < end; at += box->shape[d]) {
        box->origin[d] = at;
        box->shape[d] = tl_min(tl_grid_cell_start(dim, tl_grid_cell_of(dim, at) + 1), end) - at;
        TL_TRY(give_blocks(s, blocks, d + 1, box, err));
    }
    return TL_OK;
}

tl_code tl_array_stream(const tl_array *source, tl_bytes_taker take, void *arg, tl_error *err)
{
    streaming s = {source, take, arg};
    tl_arena arena = {0};
    tl_grid blocks;
    tl_code rc = tl_array_require(source, TL_READ, err);
    if (!rc) rc = tl_array_resolve_for_io(source, &arena, &s.transform, err);
    if (!rc && !tl_transform_is_empty(s.transform)) {
        tl_box_of_domain(s.transform, &s.domain);
        plan_blocks(&s, &blocks);
        rc = give_blocks(&s, &blocks, 0, &(tl_box){.rank = s.domain.rank}, err);
    }
    tl_scratch_release(&s.block);
    return tl_arena_finish(&arena, rc, err);
}
