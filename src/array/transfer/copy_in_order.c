/* Streams the elements of a view in blocks that follow each other in C order. */
#include "array/transfer/copy.h"

#define USUAL_BLOCK (16 * TL_MIB)

static tl_code give_blocks(tl_driver *driver, const tl_transform *t, tl_bytes_taker take, void *arg,
                           tl_scratch *space, tl_error *err)
{
    const tl_dtype *dtype = driver->dtype;
    tl_planner planner = {
        .position_bytes = dtype->size, .usual = USUAL_BLOCK, .limit = tl_pool_budget() / 2};
    tl_grid reads;
    tl_box box;
    tl_box_of_domain(t, &planner.domain);
    tl_grid_in_view(&driver->read_grid, t, &reads);
    const int64_t total = tl_product(t->input_rank, planner.domain.shape, 1);
    for (int64_t done = 0; done < total; done += tl_product(box.rank, box.shape, 1)) {
        tl_plan_next_in_order(&planner, &reads, done, &box);
        const int64_t size = tl_product(box.rank, box.shape, dtype->size);
        TL_TRY(tl_scratch_reserve(space, size, 0, err));
        const tl_buffer block =
            tl_buffer_dense(space->data, dtype, box.rank, box.shape, TL_ORDER_C);
        TL_TRY(tl_driver_read_box(driver, t, &box, block.data, block.strides, err));
        TL_TRY(take(arg, (tl_bytes){.data = block.data, .size = size}, err));
        tl_work_advance(size);
        TL_TRY(tl_work_check(err));
    }
    return TL_OK;
}

tl_code tl_array_stream(const tl_array *source, tl_bytes_taker take, void *arg, tl_error *err)
{
    tl_arena arena = {0};
    tl_scratch space = {0};
    tl_transform *t;
    tl_code rc = tl_array_require(source, TL_READ, err);
    if (!rc) rc = tl_array_resolve_for_io(source, &arena, &t, err);
    if (!rc) rc = give_blocks(source->driver, t, take, arg, &space, err);
    tl_scratch_release(&space);
    return tl_arena_finish(&arena, rc, err);
}
