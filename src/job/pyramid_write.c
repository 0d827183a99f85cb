/* Fills the levels of a pyramid.
 *
 * A pass reads blocks of its input once, and from each makes whole chunks of as many levels as the
 * budget allows. The first pass reads the source. Each later one reads the last level written.
 */
#include "base/buffer.h"
#include "base/future.h"
#include "base/scalar.h"
#include "job/occupancy.h"
#include "job/pyramid.h"
#include "kernel/convert.h"
#include "kernel/reduce.h"
#include "view/view.h"

/* A block takes in more levels only up to this size, so that threads have several to share. */
#define LARGEST_USEFUL (32 * TL_MIB)

typedef struct pass {
    tl_pyramid *pyramid;
    const tl_level *first, *last; /* Blocks have the positions of the first. */
    const tl_array *input;
    tl_blocks blocks;
} pass;

static const tl_dtype *type_of(const pass *p)
{
    return p->input->driver->dtype;
}

/* The least extent that is a multiple of both, or all of the dimension. */
static int64_t common_extent(int64_t a, int64_t b, int64_t whole)
{
    return a >= whole || b >= whole
               ? whole
               : tl_min(tl_mul_saturated(a / tl_common_divisor(a, b), b), whole);
}

/* Widens blocks so that they hold whole objects of this level too. False if none can. */
static bool take_in(const pass *p, const tl_level *level, int64_t *extents)
{
    const tl_box *box = &p->first->box;
    for (int d = 0; d < box->rank; d++) {
        const int64_t factor = level->factors[d] / p->first->factors[d],
                      unit = level->target.array->driver->write_grid.dims[d].extent;
        if (box->origin[d] % factor) return false;
        extents[d] = common_extent(extents[d], tl_mul_saturated(unit, factor), box->shape[d]);
    }
    return true;
}

/* Sets the last level and the blocks. False if not even the first level's fit in memory. */
static bool plan(pass *p)
{
    const tl_box *box = &p->first->box;
    const int64_t size = type_of(p)->size, budget = tl_pool_budget();
    int64_t extents[TL_MAX_AXES], wider[TL_MAX_AXES];
    tl_grid reads;
    tl_grid_in_view(&p->input->driver->read_grid, p->input->transform, &reads);
    for (int d = 0; d < box->rank; d++) extents[d] = reads.dims[d].extent;
    take_in(p, p->last = p->first, extents);
    const int64_t least = tl_product(box->rank, extents, size);
    const bool fits = least <= budget / 2;
    while (fits && p->last + 1 < p->pyramid->levels + p->pyramid->level_count) {
        memcpy(wider, extents, (size_t)box->rank * sizeof *wider);
        if (!take_in(p, p->last + 1, wider) ||
            tl_product(box->rank, wider, size) > tl_min(budget / 4, tl_max(LARGEST_USEFUL, least)))
            break;
        memcpy(extents, wider, (size_t)box->rank * sizeof *wider);
        p->last++;
    }
    p->blocks.domain = *box;
    tl_grid_regular(&p->blocks.grid, box->rank, extents);
    for (int d = 0; d < box->rank; d++) p->blocks.grid.dims[d].origin = box->origin[d];
    return fits;
}

/* Chooses the blocks that have anything to write. Their input is `base`, divided by `steps`. */
static tl_code choose_blocks(pass *p, const tl_array *base, const int64_t *steps, tl_arena *arena,
                             tl_error *err)
{
    tl_blocks *blocks = &p->blocks;
    const tl_description *to = p->first->target.description,
                         *from = p->first == p->pyramid->levels ? p->first->target.source.stored
                                                                : p->first[-1].target.description;
    blocks->all =
        !from || to->keep_fill || !tl_scalar_equal(type_of(p), from->codec->fill, to->codec->fill);
    const tl_grid grid = blocks->grid;
    tl_transform *t;
    TL_TRY(tl_array_resolve_for_io(base, arena, &t, err));
    tl_box_of_domain(t, &blocks->domain);
    for (int d = 0; d < grid.rank; d++) {
        tl_grid_dim *dim = &blocks->grid.dims[d];
        *dim = (tl_grid_dim){dim->origin * steps[d], dim->extent * steps[d]};
        /* A stride passes over what comes before its first position. */
        const int64_t passed = tl_max(dim->origin - blocks->domain.origin[d], 0);
        blocks->domain.origin[d] += passed;
        blocks->domain.shape[d] -= passed;
    }
    const tl_code rc = tl_blocks_choose_stored(blocks, base->driver, t, err);
    blocks->grid = grid;
    blocks->domain = p->first->box;
    return rc;
}

static tl_code store(const tl_level *level, const tl_box *box, const tl_buffer *values,
                     tl_error *err)
{
    tl_driver *driver = level->target.array->driver;
    tl_selection selection;
    tl_selection_of_box(box, values->strides, &selection);
    return driver->ops->write(driver, &selection, &(tl_source){.data = values->data}, err);
}

static tl_code reduce(const char *method, const tl_buffer *to, const tl_buffer *from,
                      const int64_t *steps, tl_error *err)
{
    if (!tl_streq(method, "stride"))
        return tl_reduce((tl_reduction)tl_name_index(tl_downsample_methods, method), to, from,
                         steps, (int64_t[TL_MAX_AXES]){0}, err);
    tl_buffer firsts = *to;
    firsts.data = from->data;
    for (int d = 0; d < to->rank; d++) firsts.strides[d] = from->strides[d] * steps[d];
    return tl_buffer_convert(to, &firsts, err);
}

/* Stores a box of a level, and what it gives of those that follow in the pass. */
static tl_code cascade(const pass *p, const tl_level *level, tl_box box, const tl_buffer *values,
                       tl_error *err)
{
    TL_TRY(store(level, &box, values, err));
    if (level++ == p->last) return TL_OK;
    for (int d = 0; d < box.rank; d++) {
        box.origin[d] /= level->steps[d];
        box.shape[d] = tl_ceil_div(box.shape[d], level->steps[d]);
    }
    tl_temporary smaller;
    TL_TRY(tl_temporary_create(&smaller, values->dtype, box.rank, box.shape, err));
    tl_code rc = reduce(p->pyramid->method, &smaller.buffer, values, level->steps, err);
    if (!rc) rc = cascade(p, level, box, &smaller.buffer, err);
    tl_temporary_release(&smaller);
    return rc;
}

static tl_code write_block(void *arg, const tl_box *box, tl_error *err)
{
    const pass *p = arg;
    tl_temporary block;
    TL_TRY(tl_temporary_create(&block, type_of(p), box->rank, box->shape, err));
    tl_code rc = tl_driver_read_box(p->input->driver, p->input->transform, box, block.buffer.data,
                                    block.buffer.strides, err);
    if (!rc) rc = cascade(p, p->first, *box, &block.buffer, err);
    tl_temporary_release(&block);
    tl_work_advance(tl_product(box->rank, box->shape, type_of(p)->size));
    return rc;
}

static tl_code crop(tl_arena *arena, const tl_array *array, const tl_box *box, tl_array **out,
                    tl_error *err)
{
    tl_term terms[TL_MAX_AXES];
    for (int d = 0; d < box->rank; d++)
        terms[d] = tl_slice(box->origin[d], box->origin[d] + box->shape[d], 1);
    return tl_array_keep(arena, tl_array_index(array, terms, box->rank, TL_INDEX_DEFAULT, out, err),
                         out, err);
}

static tl_code stream_block(void *arg, const tl_box *box, tl_error *err)
{
    const pass *p = arg;
    tl_arena arena = {0};
    tl_array *to, *from;
    tl_code rc = crop(&arena, p->first->target.array, box, &to, err);
    if (!rc) rc = crop(&arena, p->input, box, &from, err);
    if (!rc) rc = tl_future_join(tl_array_copy_async(to, from), err);
    tl_work_advance(tl_product(box->rank, box->shape, type_of(p)->size));
    return tl_arena_finish(&arena, rc, err);
}

static tl_code run_pass(pass *p, tl_arena *arena, tl_error *err)
{
    const tl_level *first = p->first;
    const tl_array *base = p->input = first->target.source.array;
    if (first > p->pyramid->levels) {
        tl_array *view;
        base = first[-1].target.array;
        TL_TRY(tl_array_keep(
            arena, tl_array_downsample(base, first->steps, p->pyramid->method, &view, err), &view,
            err));
        p->input = view;
    }
    const bool fits = plan(p);
    TL_TRY(choose_blocks(p, base, first->steps, arena, err));
    int64_t bytes = type_of(p)->size;
    tl_work_expect(tl_mul_saturated(tl_blocks_elements(&p->blocks), bytes));
    if (!fits) return tl_blocks_visit(&p->blocks, TL_ALONE, stream_block, p, err);
    for (int d = 0; d < first->box.rank; d++) bytes *= p->blocks.grid.dims[d].extent;
    const int64_t cost = bytes + bytes / 2 + p->input->driver->working_set +
                         first->target.array->driver->working_set;
    return tl_blocks_visit(&p->blocks, cost, write_block, p, err);
}

tl_code tl_pyramid_write(tl_pyramid *pyramid, tl_error *err)
{
    for (const tl_level *next = pyramid->levels; next < pyramid->levels + pyramid->level_count;) {
        tl_arena arena = {0};
        pass p = {pyramid, next};
        const tl_code rc = run_pass(&p, &arena, err);
        tl_blocks_clear(&p.blocks);
        TL_TRY(tl_arena_finish(&arena, rc, err));
        next = p.last + 1;
    }
    return TL_OK;
}
