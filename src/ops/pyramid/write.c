/* Fills the levels of a pyramid.
 *
 * A pass reads blocks of its input once, and from each makes whole chunks of as many levels as the
 * budget allows. The first pass reads the source. Each later one reads the last level written.
 */
#include "array/transfer/copy.h"
#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "kernel/reduce.h"
#include "memory/buffer.h"
#include "ops/pyramid/pyramid.h"
#include "ops/scan/stored_blocks.h"
#include "view/view.h"

/* A block takes in more levels only up to this size, so that threads have several to share. */
#define LARGEST_USEFUL (32 * TL_MIB)

typedef struct pass {
    tl_pyramid *pyramid;
    const tl_level *first, *last; /* Blocks have the positions of the first. */
    /* The input is `base` divided by the first level's steps. `stored` is NULL for a virtual one.
     */
    const tl_array *input, *base;
    const tl_description *stored;
    const tl_array *output; /* For blocks that are only copied. */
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

/* Sets the last level and the blocks, which with `whole_reads` hold whole chunks of the input.
 * False if they do not fit in memory. */
static bool plan(pass *p, bool whole_reads)
{
    const tl_box *box = &p->first->box;
    const int64_t size = type_of(p)->size, budget = tl_pool_budget();
    int64_t extents[TL_MAX_AXES], wider[TL_MAX_AXES];
    tl_grid reads;
    tl_grid_in_view(&p->input->driver->read_grid, p->input->transform, &reads);
    for (int d = 0; d < box->rank; d++) extents[d] = whole_reads ? reads.dims[d].extent : 1;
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

/* Chooses the blocks that have anything to write to an array like `to`. */
static tl_code choose_blocks(pass *p, const tl_description *to, tl_arena *arena, tl_error *err)
{
    tl_blocks *blocks = &p->blocks;
    const tl_array *base = p->base;
    const int64_t *steps = p->first->steps;
    blocks->all = to->keep_fill;
    blocks->background = to->codec->fill;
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
    tl_work_expect(
        tl_min(tl_mul_saturated(tl_blocks_elements(blocks), type_of(p)->size), TL_GIB * TL_MIB));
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
    tl_code rc = crop(&arena, p->output, box, &to, err);
    if (!rc) rc = crop(&arena, p->input, box, &from, err);
    const tl_copy_rules rules = {p->output == p->first->target.array ? tl_pool_budget() / 4
                                                                     : INT64_MAX};
    if (!rc) rc = tl_array_copy_here(to, from, rules, err);
    tl_work_advance(tl_product(box->rank, box->shape, type_of(p)->size));
    return tl_arena_finish(&arena, rc, err);
}

/* The thread that runs the loop holds a block too, and is not charged for it. */
static int64_t cost_of(const pass *p, const tl_array *output)
{
    const tl_planner blocking = {p->blocks.domain, type_of(p)->size};
    const int64_t bytes = tl_min(tl_block_bytes(&blocking, &p->blocks.grid), TL_GIB * TL_MIB),
                  cost = bytes + bytes / 2 + p->input->driver->working_set +
                         output->driver->working_set,
                  others = tl_pool_budget() / cost - 1;
    return others > 0 ? tl_pool_budget() / others : TL_ALONE;
}

/* Whether a copy to the first level reads no part of the source twice. Part of an uncompressed
 * chunk can be read alone. */
static bool reads_once(const pass *p)
{
    if (p->stored && p->stored->codec->leaf->addressable &&
        !tl_kv_reaches_remote(p->input->driver->kvstore->kv))
        return true;
    const tl_driver *output = p->first->target.array->driver;
    const int64_t *shape = p->first->box.shape;
    int64_t bytes = type_of(p)->size;
    tl_grid reads;
    tl_grid_in_view(&p->input->driver->read_grid, p->input->transform, &reads);
    for (int d = 0; d < reads.rank; d++) {
        const int64_t read = reads.dims[d].extent, chunk = output->read_grid.dims[d].extent,
                      object = output->write_grid.dims[d].extent,
                      tile = common_extent(read, chunk, shape[d]);
        if (tile > tl_max(read, chunk) || (object < shape[d] && object % tile)) return false;
        bytes = tl_mul_saturated(bytes, tile);
    }
    return bytes <= tl_pool_budget() / 4;
}

/* Copies the source to a temporary array, which then is the input. */
static tl_code stage(pass *p, tl_arena *arena, tl_error *err)
{
    tl_array *staged;
    tl_description *description;
    TL_TRY(tl_pyramid_stage(p->pyramid, arena, &staged, &description, err));
    p->output = staged;
    tl_grid_in_view(&staged->driver->write_grid, staged->transform, &p->blocks.grid);
    TL_TRY(choose_blocks(p, description, arena, err));
    TL_TRY(tl_blocks_visit(&p->blocks, cost_of(p, staged), stream_block, p, err));
    tl_blocks_clear(&p->blocks);
    p->input = p->base = staged;
    p->stored = description;
    return TL_OK;
}

static tl_code run_pass(pass *p, tl_arena *arena, tl_error *err)
{
    const tl_level *first = p->first;
    const bool of_source = first == p->pyramid->levels;
    p->input = p->base = of_source ? first->target.source.array : first[-1].target.array;
    p->stored = of_source ? first->target.source.stored : first[-1].target.description;
    if (!of_source) {
        tl_array *view;
        TL_TRY(tl_array_keep(
            arena, tl_array_downsample(p->base, first->steps, p->pyramid->method, &view, err),
            &view, err));
        p->input = view;
    }
    bool fits = plan(p, true);
    const bool stages = !fits && of_source && !reads_once(p);
    if (stages) TL_TRY(stage(p, arena, err));
    if (!fits) fits = (stages && plan(p, true)) || plan(p, false);
    p->output = first->target.array;
    TL_TRY(choose_blocks(p, first->target.description, arena, err));
    TL_TRY(fits ? tl_blocks_visit(&p->blocks, cost_of(p, p->output), write_block, p, err)
                : tl_blocks_visit(&p->blocks, TL_ALONE, stream_block, p, err));
    const char *folder = tl_pyramid_stage_folder(p->pyramid, arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return stages ? tl_erase_all(p->pyramid->place->store, folder, err) : TL_OK;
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
