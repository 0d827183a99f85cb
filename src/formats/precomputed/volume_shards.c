/* Transfers the chunks of a volume that lie in hashed shards. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/precomputed/volume.h"

#define MOST_PLANNED ((int64_t)1 << 28)

typedef struct tl_planned_chunk {
    uint64_t bucket;
    int64_t piece;         /* Of the plan's split. */
    tl_inner_chunk stored; /* The range is set anew for each attempt. */
} chunk;

/* One shard's chunks, in the order in which they are written. */
typedef struct part {
    tl_region base;
    const tl_shard_plan *plan;
    chunk *chunks;
    int64_t count;
} part;

typedef struct transfer {
    tl_shard_transfer base;
    const part *part;
    const tl_selection *staged; /* For a source that is fetched: the elements that are in memory. */
} transfer;

/* The chunk's cell in the volume, and its share of the selection, counted from its start. */
static void piece_of(const tl_shard_plan *plan, int64_t index, int64_t *cell, tl_selection *piece)
{
    tl_split_piece(&plan->split, index, cell, piece);
    for (int d = 0; d < TL_SPACE; d++) cell[d] += plan->first_cell[d];
}

static void bounds_of(const part *p, int64_t number, tl_box *box)
{
    int64_t cell[TL_VOXEL_RANK];
    tl_selection piece;
    tl_split_part(&p->plan->split, p->chunks[number].piece, cell, &piece);
    tl_selection_bounds(&piece, box);
}

static void select_piece(const tl_shard_transfer *base, int64_t number, tl_shard_piece *out)
{
    const transfer *t = (const transfer *)base;
    const part *p = t->part;
    piece_of(p->plan, p->chunks[number].piece, out->cell, &out->selection);
    out->codec = tl_volume_codec(p->base.volume, out->cell);
    out->chunk = p->chunks[number].stored;
    if (!t->staged) return;
    int64_t start[TL_VOXEL_RANK];
    tl_box box;
    memcpy(start, out->selection.start, sizeof start);
    bounds_of(p, number, &box);
    tl_selection_copy(&out->selection, t->staged);
    tl_selection_clip(&out->selection, &box);
    memcpy(out->selection.start, start, sizeof start);
}

/* The first chunk of each minishard does the work for all of them. */
static tl_code locate_from(void *arg, int64_t first, tl_error *err)
{
    const transfer *t = arg;
    const tl_shard_file *file = &t->base.file;
    chunk *chunks = t->part->chunks;
    const uint64_t bucket = chunks[first].bucket;
    if (first && chunks[first - 1].bucket == bucket) return TL_OK;
    tl_minishard *index;
    TL_TRY(tl_minishard_load(file, tl_minishard_of(file->layout, bucket), &index, err));
    for (int64_t i = first; i < t->part->count && chunks[i].bucket == bucket; i++)
        chunks[i].stored = tl_minishard_find(index, chunks[i].stored.id);
    tl_index_release(index);
    return TL_OK;
}

static tl_code begin_transfer(transfer *t, const tl_codec *codec, const tl_chunk_options *options,
                              tl_stored stored, tl_error *err)
{
    const part *p = (const part *)codec;
    *t = (transfer){.base = {.file = {.layout = &p->base.volume->sharding,
                                      .options = options,
                                      .stored = stored},
                             .inner = codec->inner,
                             .count = p->count,
                             .select = select_piece,
                             .shows_ids = true},
                    .part = p};
    if (!stored.object) {
        for (int64_t i = 0; i < p->count; i++) p->chunks[i].stored.size = -1;
        return TL_OK;
    }
    return p->chunks[0].bucket == p->chunks[p->count - 1].bucket
               ? locate_from(t, 0, err)
               : tl_parallel_for(p->count, 64 * TL_KIB, locate_from, t, err);
}

static tl_code read_part(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    transfer t;
    TL_TRY(begin_transfer(&t, codec, options, stored, err));
    return tl_shard_read_chunks(&t.base, buffer, err);
}

static tl_code scan_part(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, bool *present, bool *absent, tl_error *err)
{
    transfer t;
    TL_TRY(begin_transfer(&t, codec, options, stored, err));
    return tl_shard_scan_chunks(&t.base, present, absent, err);
}

/* Finds the longest run of chunks from `first` on that is a box of at most `most_bytes`, and
 * returns its end. So a source need not decode a large chunk of its own for each of ours. */
static int64_t longest_box(const part *p, int64_t first, int64_t most_bytes, tl_box *out)
{
    const int size = p->base.base.dtype->size;
    tl_box box, hull;
    bounds_of(p, first, &hull);
    *out = hull;
    int64_t bytes = 0, end = first + 1;
    for (int64_t i = first; i < p->count; i++) {
        bounds_of(p, i, &box);
        for (int d = 0; d < TL_SPACE; d++) {
            const int64_t upper =
                tl_max(hull.origin[d] + hull.shape[d], box.origin[d] + box.shape[d]);
            hull.origin[d] = tl_min(hull.origin[d], box.origin[d]);
            hull.shape[d] = upper - hull.origin[d];
        }
        const int64_t hull_bytes = tl_product(hull.rank, hull.shape, size);
        if (hull_bytes > most_bytes) break;
        bytes += tl_product(box.rank, box.shape, size);
        if (bytes < hull_bytes) continue;
        *out = hull;
        end = i + 1;
    }
    return end;
}

static tl_code write_fetched(tl_shard_writer *writer, transfer *t, const tl_edit *edit,
                             tl_error *err)
{
    tl_staged staged = {0};
    tl_code rc = TL_OK;
    t->staged = &staged.selection;
    for (int64_t first = 0, end; first < t->base.count && !rc; first = end) {
        tl_box box;
        tl_selection selection;
        end = longest_box(t->part, first, edit->source->fetch_bytes / 2, &box);
        tl_selection_of_box(&box, (int64_t[TL_VOXEL_RANK]){0}, &selection);
        const tl_edit run = {
            .selection = &selection, .source = edit->source, .origin = edit->origin};
        rc = tl_edit_stage(&run, t->base.inner->dtype, &staged, err);
        if (!rc) rc = tl_shard_write_chunks(writer, &t->base, first, end, &staged.source, err);
    }
    t->staged = NULL;
    tl_scratch_release(&staged.memory);
    return rc;
}

static tl_code write_part(const tl_codec *codec, const tl_chunk_options *options,
                          const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    transfer t;
    tl_hashed_writer w;
    TL_TRY(begin_transfer(&t, codec, options, old ? *old : (tl_stored){0}, err));
    tl_code rc =
        tl_hashed_writer_begin(&w, (tl_shard_writer){.old = &t.base.file, .sink = sink}, err);
    if (!rc)
        rc = edit->source->fetch
                 ? write_fetched(&w.base, &t, edit, err)
                 : tl_shard_write_chunks(&w.base, &t.base, 0, t.base.count, edit->source, err);
    return tl_hashed_writer_end(&w, rc, err);
}

static tl_code list_inner(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                          const tl_inner_lister *lister, tl_error *err)
{
    const tl_sharding *sharding = &((const tl_region *)codec)->volume->sharding;
    return tl_hashed_list(
        &(tl_shard_file){.layout = sharding, .options = options, .stored = stored}, lister, err);
}

static const tl_codec *locate_inner(const tl_codec *codec, uint64_t id, int64_t *origin)
{
    const tl_region *region = (const tl_region *)codec;
    int64_t cell[TL_SPACE];
    tl_morton_cell(region->volume->cells, id, cell);
    for (int d = 0; d < TL_SPACE; d++)
        origin[d] += cell[d] % region->cells[d] * codec->inner->shape[d];
    return tl_volume_codec(region->volume, cell);
}

void tl_region_init(tl_region *region, const tl_volume *volume, const int64_t *shape)
{
    static const tl_codec_ops ops = {.list_inner = list_inner, .locate_inner = locate_inner};
    const tl_codec *inner = volume->codecs[0];
    *region = (tl_region){.base = *inner, .volume = volume};
    region->base.ops = &ops;
    for (int d = 0; d < TL_SPACE; d++) {
        region->base.shape[d] = shape[d];
        region->cells[d] = shape[d] / inner->shape[d];
    }
    tl_shard_codec_init(&region->base, inner,
                        2 * tl_min(tl_shard_table_size(&volume->sharding), TL_GIB));
}

static int compare_chunks(const void *a, const void *b)
{
    const chunk *x = a, *y = b;
    if (x->bucket != y->bucket) return x->bucket < y->bucket ? -1 : 1;
    return (x->stored.id > y->stored.id) - (x->stored.id < y->stored.id);
}

tl_code tl_shard_plan_init(tl_shard_plan *plan, tl_arena *arena, const tl_region *region,
                           const int64_t *region_cell, const tl_selection *selection, tl_error *err)
{
    const tl_volume *volume = region->volume;
    const tl_sharding *sharding = &volume->sharding;
    const int64_t *extents = region->base.inner->shape;
    plan->region = *region;
    for (int d = 0; d < TL_SPACE; d++) {
        plan->first_cell[d] = region_cell[d] * region->cells[d];
        plan->region.base.shape[d] =
            tl_min(region->base.shape[d], volume->size[d] - plan->first_cell[d] * extents[d]);
    }
    tl_grid_regular(&plan->grid, TL_VOXEL_RANK, extents);
    TL_TRY(tl_split_init(&plan->split, selection, &plan->grid, arena, err));
    const int64_t count = plan->split.count;
    if (count > MOST_PLANNED)
        return tl_fail(err, TL_RESOURCE_EXHAUSTED,
                       "The region has %" PRId64 " chunks, too many to sort into shards at once",
                       count);
    chunk *chunks = plan->chunks = tl_arena_array(arena, (size_t)count, sizeof *chunks);
    plan->firsts = tl_arena_array(arena, (size_t)count + 1, sizeof *plan->firsts);
    if (!chunks || !plan->firsts) return tl_no_memory(err);
    for (int64_t i = 0; i < count; i++) {
        int64_t cell[TL_VOXEL_RANK];
        tl_selection piece;
        piece_of(plan, i, cell, &piece);
        const uint64_t id = tl_morton_code(volume->cells, cell);
        chunks[i] =
            (chunk){.bucket = tl_sharding_bucket(sharding, id), .piece = i, .stored = {.id = id}};
    }
    qsort(chunks, (size_t)count, sizeof *chunks, compare_chunks);
    plan->shard_count = 0;
    for (int64_t i = 0; i < count; i++)
        if (!i ||
            tl_shard_of(sharding, chunks[i].bucket) != tl_shard_of(sharding, chunks[i - 1].bucket))
            plan->firsts[plan->shard_count++] = i;
    plan->firsts[plan->shard_count] = count;
    return TL_OK;
}

tl_code tl_shard_plan_part(const tl_shard_plan *plan, int64_t index, tl_arena *arena,
                           uint64_t *shard, const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_part,
                                     .write = write_part,
                                     .scan_stored = scan_part,
                                     .list_inner = list_inner,
                                     .locate_inner = locate_inner};
    chunk *first = plan->chunks + plan->firsts[index];
    *shard = tl_shard_of(&plan->region.volume->sharding, first->bucket);
    part *p = tl_arena_array(arena, 1, sizeof *p);
    if (!p) return tl_no_memory(err);
    *p = (part){.base = plan->region,
                .plan = plan,
                .chunks = first,
                .count = plan->firsts[index + 1] - plan->firsts[index]};
    p->base.base.ops = &ops;
    *out = &p->base.base;
    return TL_OK;
}
