/* Plans the blocks of copies, comparisons, views and streams. */
#include "array/transfer/planner.h"

#include "tensorlith/blocks.h"

void tl_grid_in_view(const tl_grid *grid, const tl_transform *t, tl_grid *out)
{
    out->rank = t->input_rank;
    for (int d = 0; d < t->input_rank; d++)
        out->dims[d] =
            (tl_grid_dim){.origin = tl_is_finite(t->dims[d].lower) ? t->dims[d].lower : 0,
                          .extent = 1,
                          .edges = NULL,
                          .cell_count = 0};
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        const tl_grid_dim *dim = &grid->dims[o];
        for (int d = 0; map->kind == TL_MAP_ARRAY && d < t->input_rank; d++)
            if (map->shape[d] > 1) out->dims[d].extent = map->shape[d];
        if (map->kind != TL_MAP_STRIDED || !dim->extent) continue;
        const int64_t step = tl_abs(map->stride);
        int64_t lower = t->dims[map->input_dim].lower, first;
        if (lower == TL_NO_LOWER) lower = 0;
        if (!tl_affine(map->offset, map->stride, lower, &first) || !tl_is_finite(first)) continue;
        const int64_t into = first - tl_grid_cell_start(dim, tl_grid_cell_of(dim, first));
        const int64_t left = map->stride > 0 ? dim->extent - into : into + 1;
        const int64_t extent = tl_max(dim->extent / step, 1);
        out->dims[map->input_dim] =
            (tl_grid_dim){.origin = lower + tl_ceil_div(left, step) - extent,
                          .extent = extent,
                          .edges = NULL,
                          .cell_count = 0};
    }
}

int64_t tl_block_bytes(const tl_planner *p, const tl_grid *blocks)
{
    double bytes = p->position_bytes;
    for (int d = 0; d < blocks->rank; d++)
        bytes *= (double)tl_min(blocks->dims[d].extent, p->domain.shape[d]);
    return bytes < (double)TL_INF ? (int64_t)bytes : TL_INF;
}

void tl_plan_shrink(const tl_planner *p, const tl_grid *units, tl_grid *blocks)
{
    while (tl_block_bytes(p, blocks) > p->limit) {
        int widest = 0;
        int64_t most = 1;
        for (int d = 0; d < blocks->rank; d++) {
            const int64_t count = tl_ceil_div(tl_min(blocks->dims[d].extent, p->domain.shape[d]),
                                              units ? units->dims[d].extent : 1);
            if (count <= most) continue;
            most = count;
            widest = d;
        }
        if (most == 1) return;
        blocks->dims[widest].extent =
            tl_ceil_div(most, 2) * (units ? units->dims[widest].extent : 1);
    }
}

/* Whether wider blocks would be fewer along this dimension. */
static bool has_room(const tl_planner *p, const tl_grid *blocks, int d)
{
    const tl_grid_dim *dim = &blocks->dims[d];
    const int64_t before = tl_max(p->domain.origin[d] - dim->origin, 0);
    return dim->extent < TL_INF && dim->extent - before < p->domain.shape[d];
}

/* Doubles a dimension if a block then has at most `most` bytes. */
static bool widen(const tl_planner *p, int64_t most, tl_grid *blocks, int d)
{
    if (!has_room(p, blocks, d)) return false;
    blocks->dims[d].extent *= 2;
    if (tl_block_bytes(p, blocks) <= tl_min(most, p->limit)) return true;
    blocks->dims[d].extent /= 2;
    return false;
}

/* The dimension along which the largest share of `reads` is cut by the edges of blocks, and so is
 * decoded twice; or -1 if that share is small. */
static int most_wasteful(const tl_planner *p, const tl_grid *reads, const tl_grid *blocks)
{
    int worst = -1;
    double most = 0.2;
    for (int d = 0; d < blocks->rank; d++) {
        const tl_grid_dim *block = &blocks->dims[d], *read = &reads->dims[d];
        const double share = (double)read->extent / (double)block->extent;
        if (share <= most || !has_room(p, blocks, d) ||
            (block->extent % read->extent == 0 &&
             (block->origin - read->origin) % read->extent == 0))
            continue;
        most = share;
        worst = d;
    }
    return worst;
}

void tl_plan_grid(const tl_planner *p, const tl_grid *units, const tl_grid *reads, tl_grid *blocks)
{
    *blocks = *units;
    if (reads) {
        for (int d = 0; d < blocks->rank; d++)
            blocks->dims[d].extent *= tl_ceil_div(reads->dims[d].extent, units->dims[d].extent);
        tl_plan_shrink(p, units, blocks);
        int d;
        do d = most_wasteful(p, reads, blocks);
        while (d >= 0 && widen(p, 4 * p->usual, blocks, d));
    }
    for (bool grew = p->usual > 0; grew;) {
        grew = false;
        for (int d = blocks->rank; d-- > 0 && (p->grows_evenly || !grew);)
            grew |= widen(p, p->usual, blocks, d);
    }
}

/* A block is one step of the outer dimensions, part of one dimension, and all of the rest. */
void tl_plan_next_in_order(const tl_planner *p, const tl_grid *reads, int64_t done, tl_box *block)
{
    int64_t most = tl_max((int64_t)((double)p->limit / p->position_bytes), 1),
            usual = (int64_t)((double)p->usual / p->position_bytes);
    block->rank = p->domain.rank;
    for (int d = block->rank; d-- > 0; done /= p->domain.shape[d]) {
        const tl_grid_dim *read = &reads->dims[d];
        const int64_t whole = p->domain.shape[d], at = done % whole,
                      start = block->origin[d] = p->domain.origin[d] + at,
                      past = tl_max(tl_grid_cell_of(read, start + tl_min(usual, most)),
                                    tl_grid_cell_of(read, start) + 1);
        if (d && !at && whole <= most) {
            block->shape[d] = whole;
            most /= whole;
            usual /= whole;
        } else {
            block->shape[d] =
                tl_min(tl_grid_cell_start(read, past) - start, tl_min(most, whole - at));
            most = 1;
        }
    }
}

tl_code tl_plan_blocks(int rank, const int64_t *shape, const int64_t *chunk, const int64_t *before,
                       int64_t element_size, int64_t bytes, int64_t *block, tl_error *err)
{
    tl_planner p = {.domain.rank = rank,
                    .position_bytes = (double)element_size,
                    .usual = bytes,
                    .limit = TL_INF - 1,
                    .grows_evenly = true};
    tl_grid chunks = {.rank = rank}, blocks;
    if (rank < 0 || rank > TL_MAX_RANK || element_size < 0)
        return tl_invalid(err, "The rank or the size of an element is out of range");
    for (int d = 0; d < rank; d++) {
        if (shape[d] < 0 || before[d] < 0 || before[d] >= chunk[d])
            return tl_invalid(err, "The extents of dimension %d are out of range", d);
        p.domain.shape[d] = shape[d];
        chunks.dims[d] = (tl_grid_dim){.origin = -before[d], .extent = chunk[d]};
    }
    tl_plan_grid(&p, &chunks, NULL, &blocks);
    for (int d = 0; d < rank; d++) block[d] = blocks.dims[d].extent;
    return TL_OK;
}
