/* Reads and writes the chunks of a volume in hashed shards, in parallel batches. */
#include <inttypes.h>
#include <stdlib.h>

#include "codec/gzipped.h"
#include "formats/precomputed/volume.h"
#include "memory/block.h"

#define BATCH_BYTES (512 * TL_KIB)
#define SMALL_BYTES (8 * TL_KIB) /* Cheaper to read than to ask for separately. */
#define MOST_PLANNED ((int64_t)1 << 28)
enum { MAX_BATCH = 64, MAX_ROUND = 128 };

typedef struct tl_planned_chunk {
    uint64_t bucket, id;
    int64_t piece;         /* Of the plan's split. */
    tl_shard_value stored; /* An offset of 0 means absent. Set anew for each attempt. */
} chunk;

/* One shard's chunks, in the order in which they are written. */
typedef struct part {
    tl_codec base;
    const tl_shard_plan *plan;
    chunk *chunks;
    int64_t count, batch;
} part;

typedef struct transfer {
    const part *part;
    tl_shard_file file;
    char *buffer;
} transfer;

static transfer transfer_of(const tl_codec *codec, const tl_chunk_options *options,
                            tl_object *object)
{
    const part *p = (const part *)codec;
    return (transfer){
        .part = p, .file = {&p->plan->volume->sharding, options, object}, .buffer = NULL};
}

/* The chunk's codec, and its share of the selection, counted from its start. */
static const tl_codec *piece_of(const tl_shard_plan *plan, int64_t index, int64_t *cell,
                                tl_selection *piece)
{
    tl_split_piece(&plan->split, index, cell, piece);
    for (int d = 0; d < TL_SPACE; d++) cell[d] += plan->first_cell[d];
    return tl_volume_codec(plan->volume, cell);
}

static tl_code in_chunk(const chunk *c, tl_code code, tl_error *err)
{
    if (!code || code == TL_CANCELLED) return code;
    return tl_wrap(err, code, "In chunk %" PRIu64 " of the shard", c->id);
}

/* The first chunk of each minishard does the work for all of them. */
static tl_code locate_from(void *arg, int64_t first, tl_error *err)
{
    const transfer *t = arg;
    chunk *chunks = t->part->chunks;
    const uint64_t bucket = chunks[first].bucket;
    if (first && chunks[first - 1].bucket == bucket) return TL_OK;
    tl_minishard *index;
    TL_TRY(tl_minishard_load(&t->file, tl_minishard_of(t->file.sharding, bucket), &index, err));
    for (int64_t i = first; i < t->part->count && chunks[i].bucket == bucket; i++) {
        const tl_shard_value *found = tl_minishard_find(index, chunks[i].id);
        chunks[i].stored = found ? *found : (tl_shard_value){0};
    }
    tl_minishard_release(index);
    return TL_OK;
}

static tl_code locate(transfer *t, tl_error *err)
{
    const part *p = t->part;
    if (!t->file.object) {
        for (int64_t i = 0; i < p->count; i++) p->chunks[i].stored = (tl_shard_value){0};
        return TL_OK;
    }
    return p->chunks[0].bucket == p->chunks[p->count - 1].bucket
               ? locate_from(t, 0, err)
               : tl_parallel_for(p->count, 64 * TL_KIB, locate_from, t, err);
}

/* The encoded chunk. `span` is a range of the file that may be in memory. */
static tl_code open_chunk(const transfer *t, const chunk *c, tl_stored span, tl_scratch *space,
                          tl_stored *out, tl_error *err)
{
    *out = (tl_stored){t->file.object, c->stored.offset, c->stored.size,
                       span.data ? span.data + (c->stored.offset - span.offset) : NULL};
    if (!t->file.sharding->gzip_data) return TL_OK;
    return tl_gunzip(*out, t->part->plan->volume->limit, TL_LIMIT_CHUNK_BYTES, space, out, err);
}

/* Neighbours that will be read whole share one request. */
static tl_code fetch_span(const transfer *t, const chunk *first, const chunk *end,
                          tl_scratch *space, tl_stored *span, tl_error *err)
{
    const tl_codec *region = &t->part->base;
    int64_t low = INT64_MAX, high = 0, worth = 0;
    if (end - first == 1 || (region->addressable && region->leaf->bytes > SMALL_BYTES))
        return TL_OK;
    for (const chunk *c = first; c < end; c++) {
        if (!c->stored.offset) continue;
        low = tl_min(low, c->stored.offset);
        high = tl_max(high, c->stored.offset + c->stored.size);
        worth = tl_add_saturated(worth, c->stored.size + SMALL_BYTES);
    }
    if (!worth || high - low > tl_min(worth, 4 * BATCH_BYTES)) return TL_OK;
    *span = (tl_stored){t->file.object, low, high - low, NULL};
    return tl_stored_get(*span, 0, span->size, space, &span->data, err);
}

static tl_code read_chunk(const transfer *t, const chunk *c, tl_stored span, tl_scratch *space,
                          tl_error *err)
{
    int64_t cell[TL_VOXEL_RANK];
    tl_selection piece;
    tl_stored stored = {0};
    const tl_codec *codec = piece_of(t->part->plan, c->piece, cell, &piece);
    if (c->stored.offset) TL_TRY(open_chunk(t, c, span, space, &stored, err));
    return tl_codec_read(codec, t->file.options, stored, &piece, t->buffer, err);
}

static tl_code read_batch(void *arg, int64_t index, tl_error *err)
{
    const transfer *t = arg;
    const part *p = t->part;
    const chunk *c = p->chunks + index * p->batch,
                *end = p->chunks + tl_min((index + 1) * p->batch, p->count);
    tl_scratch fetched = {0}, unpacked = {0};
    tl_stored span = {0};
    tl_code rc = fetch_span(t, c, end, &fetched, &span, err);
    for (; c < end && !rc; c++) rc = in_chunk(c, read_chunk(t, c, span, &unpacked, err), err);
    tl_scratch_release(&unpacked);
    tl_scratch_release(&fetched);
    return rc;
}

static tl_code read_part(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    transfer t = transfer_of(codec, options, stored.object);
    t.buffer = buffer;
    TL_TRY(locate(&t, err));
    return tl_parallel_for(tl_ceil_div(t.part->count, t.part->batch),
                           t.part->batch * codec->leaf->working_set, read_batch, &t, err);
}

static tl_code scan_part(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, bool *present, bool *absent, tl_error *err)
{
    transfer t = transfer_of(codec, options, stored.object);
    TL_TRY(locate(&t, err));
    for (int64_t i = 0; i < t.part->count; i++)
        *(t.part->chunks[i].stored.offset ? present : absent) = true;
    return TL_OK;
}

/* Chunks are encoded in rounds, in parallel, and put in order. */
typedef struct writing {
    transfer transfer;
    const tl_edit *edit;
    tl_staged staged; /* For a source that is fetched: the elements up to chunk `staged_end`. */
    int64_t staged_end;
    int64_t first, end; /* The round. */
    tl_sink outputs[MAX_ROUND];
    int64_t sizes[MAX_ROUND][MAX_BATCH];
} writing;

static void bounds_of(const writing *w, const chunk *c, tl_box *box)
{
    int64_t cell[TL_VOXEL_RANK];
    tl_selection piece;
    tl_split_part(&w->transfer.part->plan->split, c->piece, cell, &piece);
    tl_selection_bounds(&piece, box);
}

/* Fetches the longest run of chunks that is a box and that the source has room for, so that it
 * need not decode a large chunk of its own for each of ours. */
static tl_code stage(writing *w, tl_error *err)
{
    const part *p = w->transfer.part;
    const int size = p->base.dtype->size;
    tl_box box, hull, best;
    bounds_of(w, &p->chunks[w->first], &hull);
    best = hull;
    int64_t bytes = 0;
    for (int64_t i = w->first; i < p->count; i++) {
        bounds_of(w, &p->chunks[i], &box);
        for (int d = 0; d < TL_SPACE; d++) {
            const int64_t end =
                tl_max(hull.origin[d] + hull.shape[d], box.origin[d] + box.shape[d]);
            hull.origin[d] = tl_min(hull.origin[d], box.origin[d]);
            hull.shape[d] = end - hull.origin[d];
        }
        const int64_t hull_bytes = tl_product(hull.rank, hull.shape, size);
        if (i > w->first && hull_bytes > w->edit->source->fetch_bytes / 2) break;
        bytes += tl_product(box.rank, box.shape, size);
        if (bytes < hull_bytes) continue;
        best = hull;
        w->staged_end = i + 1;
    }
    tl_selection selection;
    tl_selection_of_box(&best, (int64_t[TL_VOXEL_RANK]){0}, &selection);
    return tl_edit_stage(&(tl_edit){&selection, w->edit->source, w->edit->origin}, p->base.dtype,
                         &w->staged, err);
}

static void take_staged(const writing *w, const chunk *c, tl_selection *piece)
{
    int64_t start[TL_VOXEL_RANK];
    tl_box box;
    memcpy(start, piece->start, sizeof start);
    bounds_of(w, c, &box);
    tl_selection_copy(piece, &w->staged.selection);
    tl_selection_clip(piece, &box);
    memcpy(piece->start, start, sizeof start);
}

static tl_code encode_chunk(const writing *w, const chunk *c, tl_scratch *space, tl_sink *plain,
                            tl_sink *output, tl_error *err)
{
    const transfer *t = &w->transfer;
    const bool gzip = t->file.sharding->gzip_data, fetched = w->edit->source->fetch;
    int64_t cell[TL_VOXEL_RANK];
    tl_selection piece;
    tl_stored old;
    const tl_codec *codec = piece_of(t->part->plan, c->piece, cell, &piece);
    if (fetched) take_staged(w, c, &piece);
    const bool merge = c->stored.offset && !tl_selection_covers(&piece, codec->shape);
    if (merge) TL_TRY(open_chunk(t, c, (tl_stored){0}, space, &old, err));
    const tl_edit edit = {&piece, fetched ? &w->staged.source : w->edit->source, NULL};
    plain->buffered = 0;
    TL_TRY(tl_codec_write(codec, t->file.options, merge ? &old : NULL, &edit, gzip ? plain : output,
                          err));
    if (!plain->buffered) return TL_OK;
    return tl_sink_append_gzipped(output, (tl_bytes){plain->buffer.data, plain->buffered}, err);
}

static tl_code encode_batch(void *arg, int64_t slot, tl_error *err)
{
    writing *w = arg;
    const part *p = w->transfer.part;
    const int64_t first = w->first + slot * p->batch;
    tl_sink plain = {0}, *output = &w->outputs[slot];
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    output->buffered = 0;
    for (int64_t i = 0; i < tl_min(p->batch, w->end - first) && !rc; i++) {
        const chunk *c = &p->chunks[first + i];
        const int64_t before = output->buffered;
        rc = in_chunk(c, encode_chunk(w, c, &space, &plain, output, err), err);
        w->sizes[slot][i] = output->buffered - before;
    }
    tl_scratch_release(&plain.buffer);
    tl_scratch_release(&space);
    return rc;
}

static tl_code write_rounds(writing *w, tl_shard_writer *writer, tl_error *err)
{
    const part *p = w->transfer.part;
    const tl_codec *leaf = p->base.leaf;
    const int64_t slots = tl_clamp(tl_pool_budget() / 8 / (p->batch * leaf->bytes), 1,
                                   tl_min(8 * (int64_t)tl_pool_cores(), MAX_ROUND));
    w->staged_end = w->edit->source->fetch ? 0 : p->count;
    for (w->first = 0; w->first < p->count; w->first = w->end) {
        if (w->first == w->staged_end) TL_TRY(stage(w, err));
        w->end = tl_min(w->first + slots * p->batch, w->staged_end);
        const int64_t count = w->end - w->first;
        TL_TRY(
            tl_parallel_for(tl_ceil_div(count, p->batch), leaf->working_set, encode_batch, w, err));
        for (int64_t i = 0, at = 0; i < count; i++) {
            const int64_t slot = i / p->batch, size = w->sizes[slot][i % p->batch];
            if (i % p->batch == 0) at = 0;
            const tl_bytes value = {size ? w->outputs[slot].buffer.data + at : NULL, size};
            TL_TRY(tl_shard_writer_put(writer, p->chunks[w->first + i].id, value, err));
            at += size;
        }
    }
    return TL_OK;
}

static tl_code write_part(const tl_codec *codec, const tl_chunk_options *options,
                          const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    writing *w = tl_block_take(sizeof *w);
    if (!w) return tl_no_memory(err);
    memset(w, 0, offsetof(writing, sizes));
    w->transfer = transfer_of(codec, options, old ? old->object : NULL);
    w->edit = edit;
    tl_shard_writer writer;
    tl_code rc = tl_shard_writer_begin(&writer, &w->transfer.file, sink, err);
    if (!rc) rc = locate(&w->transfer, err);
    if (!rc) rc = write_rounds(w, &writer, err);
    rc = tl_shard_writer_finish(&writer, rc, err);
    for (int slot = 0; slot < MAX_ROUND; slot++) tl_scratch_release(&w->outputs[slot].buffer);
    tl_scratch_release(&w->staged.memory);
    tl_block_give(w, sizeof *w);
    return rc;
}

tl_codec tl_volume_region(const tl_volume *volume, const int64_t *shape)
{
    const tl_codec *leaf = volume->codecs[0];
    tl_codec region = *leaf;
    region.ops = NULL;
    region.inner = leaf;
    memcpy(region.shape, shape, TL_SPACE * sizeof *shape);
    region.bytes = tl_product(TL_VOXEL_RANK, region.shape, leaf->dtype->size);
    region.addressable &= !volume->sharding.gzip_data;
    region.has_checksum |= volume->sharding.gzip_data;
    region.working_set = tl_min(leaf->working_set, TL_MAX_SCRATCH) +
                         2 * tl_min(tl_shard_table_size(&volume->sharding), TL_GIB) +
                         tl_min(region.bytes, 8 * tl_clamp(leaf->bytes, BATCH_BYTES, 4 * TL_MIB));
    return region;
}

static int compare_chunks(const void *a, const void *b)
{
    const chunk *x = a, *y = b;
    if (x->bucket != y->bucket) return x->bucket < y->bucket ? -1 : 1;
    return (x->id > y->id) - (x->id < y->id);
}

tl_code tl_shard_plan_init(tl_shard_plan *plan, tl_arena *arena, const tl_volume *volume,
                           const tl_codec *region, const int64_t *first_cell,
                           const tl_selection *selection, tl_error *err)
{
    const tl_sharding *sharding = &volume->sharding;
    const int64_t *extents = region->leaf->shape;
    plan->volume = volume;
    plan->region = *region;
    for (int d = 0; d < TL_SPACE; d++) {
        plan->first_cell[d] = first_cell[d];
        plan->region.shape[d] =
            tl_min(region->shape[d], volume->size[d] - first_cell[d] * extents[d]);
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
        chunks[i] = (chunk){tl_sharding_bucket(sharding, id), id, i};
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
    static const tl_codec_ops ops = {
        .read = read_part, .write = write_part, .scan_stored = scan_part};
    chunk *first = plan->chunks + plan->firsts[index];
    *shard = tl_shard_of(&plan->volume->sharding, first->bucket);
    part *p = tl_arena_array(arena, 1, sizeof *p);
    if (!p) return tl_no_memory(err);
    *p = (part){.base = plan->region,
                .plan = plan,
                .chunks = first,
                .count = plan->firsts[index + 1] - plan->firsts[index],
                .batch = tl_clamp(BATCH_BYTES / plan->region.leaf->bytes, 1, MAX_BATCH)};
    p->base.ops = &ops;
    *out = &p->base;
    return TL_OK;
}
