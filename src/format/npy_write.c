/* Streams a view into a new .npy file, in blocks that follow each other in C order. */
#include "array/driver.h"
#include "format/npy.h"

#define USUAL_BLOCK (16 * TL_MIB)

typedef struct writing {
    const tl_array *source;
    const tl_kvstore *target;
    bool replace;
    tl_arena arena;
    tl_transform *transform;
    tl_box domain;
    tl_writer *writer;
    tl_scratch block;
} writing;

/* A block is one step of the outer dimensions, part of one, and all of the rest. It is as thick as
 * the source's chunks where the budget allows, so that each of them is decoded once. */
static void plan_blocks(const writing *w, tl_grid *blocks)
{
    const tl_box *domain = &w->domain;
    const int64_t limit = tl_pool_budget() / 2;
    tl_grid_in_view(&w->source->driver->read_grid, w->transform, blocks);
    bool is_cut = false;
    for (int d = 0; d < domain->rank; d++) {
        tl_grid_dim *dim = &blocks->dims[d];
        const int64_t step_bytes =
            tl_product(domain->rank - d - 1, domain->shape + d + 1, w->source->driver->dtype->size);
        const int64_t most = limit / step_bytes, usual = tl_min(USUAL_BLOCK, limit) / step_bytes;
        if (is_cut || dim->extent > most)
            *dim = (tl_grid_dim){domain->origin[d], is_cut ? domain->shape[d] : tl_max(most, 1)};
        else
            dim->extent *= tl_max(usual / dim->extent, 1);
        is_cut |= most > 0;
    }
}

static tl_code append(const writing *w, const char *data, int64_t size, tl_error *err)
{
    return tl_kv_wrap(w->target, "", "writing", w->writer->ops->append(w->writer, data, size, err),
                      err);
}

static tl_code write_block(writing *w, const tl_box *box, tl_error *err)
{
    tl_driver *driver = w->source->driver;
    const int64_t size = tl_product(box->rank, box->shape, driver->dtype->size);
    TL_TRY(tl_scratch_reserve(&w->block, size, 0, err));
    const tl_buffer block =
        tl_buffer_dense(w->block.data, driver->dtype, box->rank, box->shape, TL_ORDER_C);
    TL_TRY(tl_driver_read_box(driver, w->transform, box, block.data, block.strides, err));
    TL_TRY(append(w, block.data, size, err));
    tl_work_advance(size);
    return tl_work_check(err);
}

/* Writes the blocks that lie within the first `d` dimensions of `box`. */
static tl_code write_blocks(writing *w, const tl_grid *blocks, int d, tl_box *box, tl_error *err)
{
    if (d == box->rank) return write_block(w, box, err);
    const tl_grid_dim *dim = &blocks->dims[d];
    const int64_t end = w->domain.origin[d] + w->domain.shape[d];
    for (int64_t at = w->domain.origin[d]; at < end; at += box->shape[d]) {
        box->origin[d] = at;
        box->shape[d] = tl_min(tl_grid_cell_start(dim, tl_grid_cell_of(dim, at) + 1), end) - at;
        TL_TRY(write_blocks(w, blocks, d + 1, box, err));
    }
    return TL_OK;
}

static tl_code already_exists(const tl_kvstore *target, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s already exists", tl_kv_show(target, "").text);
}

static tl_code write_file(writing *w, tl_flush *flush, tl_error *err)
{
    const tl_kvstore *target = w->target;
    tl_bytes header;
    bool exists;
    if (!*target->path || tl_ends_with(target->path, "/"))
        return tl_invalid(err, "%s names a folder, not a .npy file", tl_kv_show(target, "").text);
    TL_TRY(tl_array_require(w->source, TL_READ, err));
    TL_TRY(tl_array_resolve_for_io(w->source, &w->arena, &w->transform, err));
    tl_box_of_domain(w->transform, &w->domain);
    TL_TRY(tl_npy_make_header(&w->arena, w->source->driver->dtype, &w->domain, &header, err));
    TL_TRY(tl_kv_exists(target, "", &exists, err));
    if (exists && !w->replace) return already_exists(target, err);

    tl_code rc = tl_kv_begin_write(target, "", (tl_write_options){.flush = flush}, &w->writer, err);
    TL_TRY(tl_kv_wrap(target, "", "writing", rc, err));
    TL_TRY(append(w, header.data, header.size, err));
    if (!tl_transform_is_empty(w->transform)) {
        tl_grid blocks;
        plan_blocks(w, &blocks);
        TL_TRY(write_blocks(w, &blocks, 0, &(tl_box){.rank = w->domain.rank}, err));
    }
    tl_generation result;
    rc = w->writer->ops->commit(w->writer, false, w->replace ? NULL : &tl_no_value, &result, err);
    TL_TRY(tl_kv_wrap(target, "", "writing", rc, err));
    return result.length ? TL_OK : already_exists(target, err);
}

tl_code tl_npy_write(const tl_array *source, const tl_kvstore *target, bool replace, tl_error *err)
{
    writing w = {.source = source, .target = target, .replace = replace};
    tl_flush flush = {0};
    const tl_code rc = write_file(&w, &flush, err);
    if (w.writer) w.writer->ops->destroy(w.writer);
    tl_scratch_release(&w.block);
    tl_arena_free(&w.arena);
    return tl_kv_flush(target, &flush, rc, err);
}
