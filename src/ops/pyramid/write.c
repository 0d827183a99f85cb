/* Fills the levels of a pyramid.
 *
 * A pass reads blocks of its input once, and from each makes whole chunks of as many levels as the
 * budget allows. The first pass reads the source. Each later one reads the last level written. A
 * level whose blocks do not fit in memory is left to the copy job.
 */
#include "array/image/reduce.h"
#include "array/transfer/planner.h"
#include "kernel/convert.h"
#include "memory/buffer.h"
#include "ops/copy/copy.h"
#include "ops/pyramid/pyramid.h"
#include "ops/scan/stored_blocks.h"
#include "view/view.h"

/* A block takes in more levels only up to this size, so that threads have several to share. */
#define LARGEST_USEFUL (32 * TL_MIB)

typedef struct pass {
    tl_arena arena;
    tl_job *job;
    tl_pyramid *pyramid;
    const tl_level *first, *last; /* Blocks have the positions of the first. */
    const tl_array *input, *base; /* The input is `base` divided by the first level's steps. */
    tl_blocks blocks;
} pass;

static const tl_dtype *type_of(const pass *p)
{
    return p->input->driver->dtype;
}

int64_t tl_common_extent(int64_t a, int64_t b, int64_t whole)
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
        extents[d] = tl_common_extent(extents[d], tl_mul_saturated(unit, factor), box->shape[d]);
    }
    return true;
}

/* Sets the last level and the blocks, which with `whole_reads` hold whole chunks of the input.
 * False if they do not fit in memory. */
static bool plan(pass *p, bool whole_reads)
{
    const tl_box *box = &p->first->box;
    const int64_t size = type_of(p)->size, budget = p->job->memory.limit;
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

/* Chooses the blocks that have anything to write. */
static tl_code choose_blocks(pass *p, tl_error *err)
{
    const tl_description *to = p->first->target.description;
    tl_blocks *blocks = &p->blocks;
    const tl_array *base = p->base;
    const int64_t *steps = p->first->steps;
    blocks->all = to->keep_fill;
    blocks->background = to->codec->fill;
    const tl_grid grid = blocks->grid;
    tl_transform *t;
    TL_TRY(tl_array_resolve_for_io(base, &p->arena, &t, err));
    tl_box_of_domain(t, &blocks->domain);
    for (int d = 0; d < grid.rank; d++) {
        tl_grid_dim *dim = &blocks->grid.dims[d];
        *dim = (tl_grid_dim){.origin = dim->origin * steps[d], .extent = dim->extent * steps[d]};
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

tl_code tl_level_reduce(const char *method, const tl_cf_packing *packing, const tl_buffer *to,
                        const tl_buffer *from, const int64_t *steps, tl_error *err)
{
    if (!tl_streq(method, "stride"))
        return tl_reduce_present((tl_reduction)tl_name_index(tl_downsample_methods, method), to,
                                 from, steps, (int64_t[TL_MAX_AXES]){0}, packing, err);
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
    const tl_image_source *source = &p->pyramid->source;
    tl_code rc = tl_level_reduce(source->method, source->packing, &smaller.buffer, values,
                                 level->steps, err);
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

/* A block is held with the levels that are made from it. */
static int64_t cost_of(const pass *p)
{
    const tl_planner planner = {.domain = p->blocks.domain, .position_bytes = type_of(p)->size};
    return tl_block_bytes(&planner, &p->blocks.grid) / 2 * 3 + p->input->driver->working_set +
           p->first->target.array->driver->working_set;
}

static tl_code write_blocks(void *arg, tl_error *err)
{
    pass *p = arg;
    return tl_blocks_visit(&p->blocks, cost_of(p), write_block, p, err);
}

static tl_code write_levels(pass *p, tl_error *err)
{
    TL_TRY(choose_blocks(p, err));
    return tl_job_run_in_budget(p->job, cost_of(p), write_blocks, p, err);
}

/* Where its chunks allow, that spares reading the first level back. */
static tl_code write_from_temporary(void *arg, const tl_array *temporary, bool *is_done,
                                    tl_error *err)
{
    pass *p = arg;
    p->input = p->base = temporary;
    *is_done = p->first == p->pyramid->levels && plan(p, true);
    return *is_done ? write_levels(p, err) : TL_OK;
}

/* Part of an uncompressed local chunk can be read alone. */
static bool needs_whole_chunks(const tl_original *source)
{
    return !source->stored || !source->stored->codec->leaf->addressable ||
           tl_kv_reaches_remote(source->array->driver->kvstore->kv);
}

static tl_code run_pass(pass *p, tl_error *err)
{
    tl_arena *arena = &p->arena;
    const tl_level *first = p->first;
    const bool of_source = first == p->pyramid->levels;
    tl_original input = first->target.source;
    const bool reads_once = of_source && needs_whole_chunks(&input);
    p->base = of_source ? input.array : first[-1].target.array;
    if (!of_source) {
        tl_array *view;
        TL_TRY(tl_array_keep(arena,
                             tl_array_downsample_present(p->base, first->steps,
                                                         p->pyramid->source.method,
                                                         p->pyramid->source.packing, &view, err),
                             &view, err));
        input = (tl_original){.array = view};
    }
    p->input = input.array;
    if (plan(p, true) || (!reads_once && plan(p, false))) return write_levels(p, err);
    const tl_nested_copy copy = {.job = p->job,
                                 .place = p->pyramid->place,
                                 .source = &input,
                                 .target = &first->target,
                                 .reads_once = reads_once,
                                 .take_over = write_from_temporary,
                                 .arg = p};
    return tl_copy_nested(&copy, err);
}

tl_code tl_pyramid_write(tl_job *job, tl_pyramid *pyramid, tl_error *err)
{
    for (const tl_level *next = pyramid->levels; next < pyramid->levels + pyramid->level_count;) {
        pass p = {.job = job, .pyramid = pyramid, .first = next};
        const tl_code rc = run_pass(&p, err);
        tl_blocks_clear(&p.blocks);
        TL_TRY(tl_arena_finish(&p.arena, rc, err));
        next = p.last + 1;
    }
    return TL_OK;
}
