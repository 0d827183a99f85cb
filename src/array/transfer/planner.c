/* Chooses blocks that suit the chunks of two arrays. */
#include "array/transfer/blocking.h"

void tl_grid_in_view(const tl_grid *grid, const tl_transform *t, tl_grid *out)
{
    out->rank = t->input_rank;
    for (int d = 0; d < t->input_rank; d++)
        out->dims[d] =
            (tl_grid_dim){tl_is_finite(t->dims[d].lower) ? t->dims[d].lower : 0, 1, NULL, 0};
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
            (tl_grid_dim){lower + tl_ceil_div(left, step) - extent, extent, NULL, 0};
    }
}

int64_t tl_block_bytes(const tl_blocking *b, const tl_grid *blocks)
{
    int64_t bytes = b->element_size;
    for (int d = 0; d < blocks->rank; d++)
        bytes = tl_mul_saturated(bytes, tl_min(blocks->dims[d].extent, b->domain.shape[d]));
    return bytes;
}

void tl_blocks_shrink(const tl_blocking *b, const tl_grid *units, int64_t limit, tl_grid *blocks)
{
    while (tl_block_bytes(b, blocks) > limit) {
        int widest = 0;
        int64_t most = 1;
        for (int d = 0; d < blocks->rank; d++) {
            const int64_t count = tl_ceil_div(tl_min(blocks->dims[d].extent, b->domain.shape[d]),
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

static bool has_room(const tl_blocking *b, const tl_grid *blocks, int d)
{
    return blocks->dims[d].extent <
           b->domain.origin[d] + b->domain.shape[d] - blocks->dims[d].origin;
}

/* The dimension along which the largest share of `reads` is cut by the edges of blocks, and so is
 * decoded twice; or -1 if that share is small. */
static int most_wasteful(const tl_blocking *b, const tl_grid *reads, const tl_grid *blocks)
{
    int worst = -1;
    double most = 0.2;
    for (int d = 0; d < blocks->rank; d++) {
        const tl_grid_dim *block = &blocks->dims[d], *read = &reads->dims[d];
        const double share = (double)read->extent / (double)block->extent;
        if (share <= most || !has_room(b, blocks, d) ||
            (block->extent % read->extent == 0 &&
             (block->origin - read->origin) % read->extent == 0))
            continue;
        most = share;
        worst = d;
    }
    return worst;
}

void tl_blocks_plan(const tl_blocking *b, const tl_grid *units, const tl_grid *reads,
                    tl_grid *blocks)
{
    *blocks = *units;
    for (int d = 0; d < blocks->rank; d++)
        blocks->dims[d].extent *= tl_ceil_div(reads->dims[d].extent, units->dims[d].extent);
    tl_blocks_shrink(b, units, b->limit, blocks);
    for (int d; tl_block_bytes(b, blocks) <= tl_min(4 * b->usual, b->limit) / 2 &&
                (d = most_wasteful(b, reads, blocks)) >= 0;)
        blocks->dims[d].extent *= 2;
    for (int d = blocks->rank; d-- > 0;)
        while (has_room(b, blocks, d) &&
               tl_block_bytes(b, blocks) <= tl_min(b->usual, b->limit) / 2)
            blocks->dims[d].extent *= 2;
}
