/* Cuts a copy into passes and blocks.
 *
 * A block should hold whole chunks of both arrays. Between opposite layouts, such as time slices
 * and time series, that is the whole array, and a smaller block decodes every source chunk again.
 * Then a temporary array goes between them, whose chunks are where a block of each layout meet.
 * Should those be too small to be worth a file they are larger, and another pass follows.
 */
#include <math.h>
#include <stdlib.h>

#include "array/transfer/copy.h"
#include "ops/copy/copy.h"

#define LARGEST_BLOCK (256 * TL_MIB)
#define USUAL_BLOCK (16 * TL_MIB)
#define SMALLEST_READ (256 * TL_KIB)
#define COST_OF_A_PASS 2.5 /* In readings of the source. */

/* An interruption loses the blocks in hand, so even a small array has several. */
enum { FEWEST_BLOCKS = 64 };

int64_t tl_item_bytes(const tl_item *item, const tl_box *box)
{
    return tl_product(tl_array_rank(item->values), box ? box->shape : item->values->shape,
                      item->values->driver->dtype->size);
}

static tl_planner planner_of(const tl_item *item)
{
    tl_planner b = {.domain.rank = tl_array_rank(item->values),
                    .position_bytes = item->values->driver->dtype->size};
    for (int d = 0; d < b.domain.rank; d++) b.domain.shape[d] = tl_max(item->values->shape[d], 1);
    return b;
}

static void grid_of(const tl_grid *grid, const tl_array *view, tl_grid *out)
{
    tl_grid_in_view(grid, view->transform, out);
    for (int d = 0; d < out->rank; d++) {
        out->dims[d].origin -= view->transform->dims[d].lower;
        out->dims[d].extent = tl_min(out->dims[d].extent, tl_max(view->shape[d], 1));
    }
}

/* The units in which the source is best read. Part of an uncompressed chunk can be read alone. */
static void source_grid(const tl_item *item, tl_grid *out)
{
    const tl_description *stored = item->original.stored;
    const tl_driver *driver = item->original.array->driver;
    tl_grid grid = driver->read_grid;
    if (stored && stored->codec->leaf->addressable &&
        (!tl_kv_reaches_remote(driver->kvstore->kv) || !stored->format->create)) {
        int64_t room = tl_ceil_div(SMALLEST_READ, driver->dtype->size);
        for (int i = grid.rank; i-- > 0;) {
            int64_t *extent = &grid.dims[stored->codec->leaf->order[i]].extent;
            *extent = tl_clamp(*extent, 1, room);
            room /= *extent;
        }
    }
    grid_of(&grid, item->values, out);
}

int64_t tl_copy_limit(const tl_copy *c, const tl_item *item)
{
    const tl_planner b = planner_of(item);
    tl_grid reads;
    source_grid(item, &reads);
    return tl_max(
        tl_min(c->base.memory.limit / 8, LARGEST_BLOCK),
        tl_min(tl_block_bytes(&b, &reads), c->reads_once ? TL_INF : c->base.memory.limit / 3));
}

/* How many times each of `reads` is decoded. */
static double repeats(const tl_grid *reads, const tl_grid *blocks)
{
    double times = 1;
    for (int d = 0; d < reads->rank; d++)
        times *= fmax((double)reads->dims[d].extent / (double)blocks->dims[d].extent, 1);
    return times;
}

/* What is in memory at once: a block, or of a shard that is too large for that, a tile. */
static void plan_tiles(const tl_planner *b, const tl_item *item, const tl_grid *reads,
                       tl_grid *blocks, tl_grid *tiles)
{
    const tl_array *target = item->target.array;
    tl_grid units;
    grid_of(&target->driver->write_grid, target, &units);
    tl_plan_grid(b, &units, reads, blocks);
    *tiles = *blocks;
    if (tl_block_bytes(b, blocks) <= b->limit) return;
    tl_planner shard = *b;
    for (int d = 0; d < units.rank; d++) shard.domain.shape[d] = units.dims[d].extent;
    grid_of(&target->driver->read_grid, target, &units);
    tl_plan_grid(&shard, &units, reads, tiles);
    for (int d = 0; d < units.rank; d++)
        tiles->dims[d].extent = tl_min(tiles->dims[d].extent, shard.domain.shape[d]);
}

/* Whether a direct copy would read any of `reads` twice. */
static bool cuts_reads(tl_planner b, const tl_item *item, const tl_grid *reads)
{
    tl_grid blocks, tiles;
    b.usual = 0;
    plan_tiles(&b, item, reads, &blocks, &tiles);
    for (int d = 0; d < reads->rank; d++) {
        const int64_t read = reads->dims[d].extent, block = blocks.dims[d].extent,
                      tile = tiles.dims[d].extent, whole = b.domain.shape[d];
        if ((block < whole && block % read) || (tile < whole && tile % read)) return true;
    }
    return false;
}

/* The least extent from `wanted` on that divides `read` or is a multiple of it, or else `read`. */
static int64_t commensurate(int64_t wanted, int64_t read)
{
    for (int64_t extent = wanted; extent < read && extent - wanted < 65536; extent++)
        if (read % extent == 0) return extent;
    return tl_ceil_div(wanted, read) * read;
}

/* The chunks of a temporary array between `reads` and `tiles`. False if it would not pay, unless it
 * `is_required`; then blocks of whole chunks can also hold whole reads. */
static bool plan_temporary(const tl_planner *b, const tl_grid *reads, const tl_grid *tiles,
                           bool is_required, tl_grid *chunks)
{
    tl_planner tight = *b;
    tl_grid wide, units = *reads;
    tight.usual = 0;
    for (int d = 0; d < units.rank; d++) units.dims[d].origin = 0;
    tl_plan_grid(&tight, &units, tiles, &wide);
    const double at_best = fmax((double)tl_block_bytes(b, &wide) / (double)b->limit, 1);
    if (!is_required && repeats(reads, tiles) <= COST_OF_A_PASS * at_best) return false;
    *chunks = wide;
    for (int d = 0; d < wide.rank; d++)
        chunks->dims[d].extent =
            tl_min(tl_min(wide.dims[d].extent, tiles->dims[d].extent), b->domain.shape[d]);
    for (int d = wide.rank; d-- > 0;)
        for (int64_t *extent = &chunks->dims[d].extent;
             *extent < wide.dims[d].extent &&
             tl_block_bytes(b, chunks) <= tl_min(SMALLEST_READ, b->limit / 16) / 2;)
            *extent = tl_min(2 * *extent, wide.dims[d].extent);
    for (int d = 0; is_required && d < wide.rank; d++)
        if (reads->dims[d].extent < b->domain.shape[d])
            chunks->dims[d].extent = commensurate(chunks->dims[d].extent, reads->dims[d].extent);
    return true;
}

static void extents_of(const tl_grid *grid, int64_t *out)
{
    for (int d = 0; d < grid->rank; d++) out[d] = grid->dims[d].extent;
}

tl_code tl_copy_plan(tl_copy *c, tl_item *item, tl_error *err)
{
    tl_copy_pass passes[TL_MOST_PASSES] = {0};
    tl_planner b = planner_of(item);
    tl_grid reads, blocks, tiles, chunks;
    const int64_t share = tl_item_bytes(item, NULL) / FEWEST_BLOCKS;
    b.limit = tl_copy_limit(c, item);
    b.usual =
        item->is_scattered ? 0 : tl_min(share, c->step == TL_BEGIN ? LARGEST_BLOCK : USUAL_BLOCK);
    if (c->step == TL_BEGIN) b.limit = tl_max(b.limit, b.usual);
    source_grid(item, &reads);
    tl_copy_pass *pass = passes;
    for (;; pass++, reads = chunks) {
        plan_tiles(&b, item, &reads, &blocks, &tiles);
        const bool is_required = pass == passes && c->reads_once && cuts_reads(b, item, &reads);
        if (pass == passes + TL_MOST_PASSES - 1 || item->target.can_move ||
            !plan_temporary(&b, &reads, &tiles, is_required, &chunks))
            break;
        if (c->step == TL_BEGIN) {
            tl_copy_warn(c, item,
                         tl_arena_printf(&c->base.arena,
                                         "The parts read each chunk about %.0f times. More memory, "
                                         "or a copy in one step, would spare that",
                                         repeats(&reads, &tiles)));
            break;
        }
        tl_plan_grid(&b, &chunks, &reads, &blocks);
        extents_of(&blocks, pass->block);
        extents_of(&chunks, pass->chunk);
    }
    extents_of(&blocks, pass->block);
    item->pass_count = (int)(pass - passes) + 1;
    item->passes = tl_arena_array(&item->arena, (size_t)item->pass_count, sizeof *pass);
    if (!item->passes) return tl_no_memory(err);
    memcpy(item->passes, passes, (size_t)item->pass_count * sizeof *pass);
    return TL_OK;
}

void tl_pass_box(const tl_copy_pass *pass, int64_t index, tl_box *box)
{
    const tl_array *array = pass->item->values;
    const int rank = box->rank = tl_array_rank(array);
    const int64_t *hull = pass->hulls ? pass->hulls[index] : NULL;
    for (int d = rank; d-- > 0;) {
        const int64_t count = tl_ceil_div(array->shape[d], pass->block[d]);
        box->origin[d] = hull ? hull[d] : index % count * pass->block[d];
        box->shape[d] = hull ? hull[rank + d] - hull[d]
                             : tl_min(pass->block[d], array->shape[d] - box->origin[d]);
        index /= count;
    }
}

typedef struct gathering {
    const tl_copy_pass *pass;
    int64_t unit[TL_MAX_RANK]; /* The extents of what the pass writes whole. */
    tl_table hulls;
} gathering;

/* Adds the part of a box that lies in each block, from dimension `d` on. The key of a block is its
 * position, big-endian so that keys sort as blocks do. */
static tl_code gather(gathering *g, const tl_box *box, int d, int64_t *hull, uint64_t *key,
                      tl_error *err)
{
    const int rank = box->rank;
    if (d == rank) {
        tl_entry *entry = tl_table_insert(&g->hulls, key, (size_t)rank * sizeof *key);
        if (!entry) return tl_no_memory(err);
        int64_t *known = entry->value;
        const bool fresh = !known;
        if (fresh)
            known = tl_arena_array(&g->pass->item->arena, 2 * (size_t)rank + 1, sizeof *known);
        if (!(entry->value = known)) return tl_no_memory(err);
        for (int i = 0; i < 2 * rank; i++)
            known[i] = fresh ? hull[i] : (i < rank ? tl_min : tl_max)(known[i], hull[i]);
        return TL_OK;
    }
    const int64_t block = g->pass->block[d], unit = g->unit[d],
                  lower = box->origin[d] / unit * unit,
                  upper = tl_min(tl_ceil_div(box->origin[d] + box->shape[d], unit) * unit,
                                 g->pass->item->values->shape[d]);
    for (int64_t at = lower / block; at * block < upper; at++) {
        key[d] = __builtin_bswap64((uint64_t)at);
        hull[d] = tl_max(lower, at * block);
        hull[rank + d] = tl_min(upper, (at + 1) * block);
        TL_TRY(gather(g, box, d + 1, hull, key, err));
    }
    return tl_work_check(err);
}

static int compare_keys(const void *a, const void *b)
{
    const tl_entry *x = *(const tl_entry *const *)a, *y = *(const tl_entry *const *)b;
    return memcmp(x->key, y->key, x->length);
}

static tl_code find_hulls(gathering *g, tl_copy_pass *pass, tl_error *err)
{
    tl_item *item = pass->item;
    const tl_copy_pass *previous = pass > item->passes ? pass - 1 : NULL;
    const tl_driver *target = item->target.array->driver;
    const tl_grid *units = item->target.can_move ? &target->write_grid : &target->read_grid;
    int64_t hull[2 * TL_MAX_RANK];
    uint64_t key[TL_MAX_RANK];
    tl_box box;
    for (int d = 0; d < units->rank; d++)
        g->unit[d] = tl_pass_is_last(pass) ? units->dims[d].extent : pass->chunk[d];
    for (size_t at = 0; !previous && tl_copy_next_stored(item, &at, &box);)
        TL_TRY(gather(g, &box, 0, hull, key, err));
    for (int64_t i = 0; previous && i < previous->count; i++) {
        tl_pass_box(previous, i, &box);
        TL_TRY(gather(g, &box, 0, hull, key, err));
    }
    const void **sorted = tl_arena_array(&item->arena, g->hulls.count + 1, sizeof *sorted);
    if (!sorted) return tl_no_memory(err);
    pass->count = 0;
    for (const tl_entry *entry = g->hulls.oldest; entry; entry = entry->newer)
        sorted[pass->count++] = entry;
    qsort(sorted, g->hulls.count, sizeof *sorted, compare_keys);
    for (int64_t i = 0; i < pass->count; i++) sorted[i] = ((const tl_entry *)sorted[i])->value;
    pass->hulls = (const int64_t **)sorted;
    return TL_OK;
}

static tl_code count_blocks(tl_copy *c, tl_copy_pass *pass, tl_error *err)
{
    const tl_array *array = pass->item->values;
    pass->count = 1;
    for (int d = 0; d < tl_array_rank(array); d++)
        pass->count = tl_mul_saturated(pass->count, tl_ceil_div(array->shape[d], pass->block[d]));
    if (!pass->item->is_sparse) return TL_OK;
    gathering g = {.pass = pass};
    TL_TRY(tl_item_open(c, pass->item, err));
    const tl_code rc = tl_item_close(pass->item, find_hulls(&g, pass, err));
    tl_table_clear(&g.hulls, NULL);
    return rc;
}

tl_code tl_copy_number(tl_copy *c, tl_error *err)
{
    int64_t next = 0;
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        for (tl_copy_pass *pass = item->passes; pass && pass < item->passes + item->pass_count;
             pass++) {
            pass->item = item;
            pass->first = next;
            TL_TRY(count_blocks(c, pass, err));
            if ((next = tl_add_saturated(next, pass->count)) == INT64_MAX)
                return tl_item_wrap(item, tl_invalid(err, "It is too large to write out"), err);
        }
    }
    return TL_OK;
}
