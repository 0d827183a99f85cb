/* Reads from a shard: batches of chunks in parallel, with neighbours fetched together. */
#include "codec/shard/shard.h"

/* The gap between two chunks that is cheaper to read than to skip. */
#define MERGE_GAP (4 * TL_KIB)
/* Up to this size, fetching all of a remote chunk is quicker than a second round trip. */
#define REMOTE_CHUNK_BYTES (8 * TL_MIB)

typedef struct reading {
    const tl_shard *shard;
    const tl_chunk_options *options;
    tl_stored stored;
    const tl_shard_index *index;
    char *buffer;
    tl_split split;
} reading;

typedef struct batch {
    int count;
    tl_stored chunks[TL_MAX_BATCH]; /* Size 0 where absent. */
    int wanted_count;
    tl_stored *wanted[TL_MAX_BATCH]; /* The chunks to fetch ahead, by offset. */
} batch;

/* Small chunks that will be read whole gain from sharing a request. Others fetch for themselves. */
static bool worth_fetching(const reading *r, const tl_stored *chunk, const tl_selection *piece)
{
    const tl_codec *inner = r->shard->base.inner;
    if (chunk->data || chunk->size > 2 * inner->bytes + MERGE_GAP) return false;
    if (chunk->object->is_remote && chunk->size <= REMOTE_CHUNK_BYTES) return true;
    if (!inner->addressable || chunk->size <= MERGE_GAP)
        return !inner->addressable || !chunk->object->ops->visit;
    return !chunk->object->ops->visit &&
           tl_selection_count(piece) > inner->bytes / inner->dtype->size / 4;
}

static void plan_batch(const reading *r, int64_t first, batch *b)
{
    b->wanted_count = 0;
    for (int i = 0; i < b->count; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&r->split, first + i, cell, &piece);
        const tl_shard_entry entry = r->index->entries[tl_shard_entry_of(r->shard, cell)];
        tl_stored *chunk = &b->chunks[i];
        *chunk = tl_entry_is_absent(entry) ? (tl_stored){0} : tl_shard_chunk(r->stored, entry);
        if (!chunk->size || (b->count == 1 && !chunk->object->is_remote) ||
            !worth_fetching(r, chunk, &piece))
            continue;
        int at = b->wanted_count++;
        for (; at > 0 && b->wanted[at - 1]->offset > chunk->offset; at--)
            b->wanted[at] = b->wanted[at - 1];
        b->wanted[at] = chunk;
    }
}

static tl_code fetch_batch(const reading *r, batch *b, tl_scratch *space, tl_error *err)
{
    tl_range ranges[TL_MAX_BATCH];
    int range_of[TL_MAX_BATCH], count = 0;
    for (int i = 0; i < b->wanted_count; i++) {
        const tl_stored *chunk = b->wanted[i];
        if (!count || chunk->offset > ranges[count - 1].offset + ranges[count - 1].size + MERGE_GAP)
            ranges[count++] = (tl_range){chunk->offset, 0, NULL};
        tl_range *last = &ranges[count - 1];
        last->size = tl_max(last->size, chunk->offset + chunk->size - last->offset);
        range_of[i] = count - 1;
    }
    if (!count) return TL_OK;
    int64_t total = 0;
    for (int k = 0; k < count; k++) total += ranges[k].size;
    TL_TRY(tl_scratch_reserve(space, total, 0, err));
    for (int k = 0; k < count; k++)
        ranges[k].to = k ? ranges[k - 1].to + ranges[k - 1].size : space->data;
    for (int i = 0; i < b->wanted_count; i++)
        b->wanted[i]->data =
            ranges[range_of[i]].to + (b->wanted[i]->offset - ranges[range_of[i]].offset);
    return r->stored.object->ops->read(r->stored.object, ranges, count, err);
}

static tl_code read_batch(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    const tl_codec *inner = r->shard->base.inner;
    const int64_t first = index * r->shard->batch;
    batch b;
    b.count = (int)tl_min(r->shard->batch, r->split.count - first);
    plan_batch(r, first, &b);
    tl_scratch space = {0};
    tl_code rc = fetch_batch(r, &b, &space, err);
    for (int i = 0; i < b.count && !rc; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&r->split, first + i, cell, &piece);
        rc = tl_codec_read(inner, r->options, b.chunks[i].size ? b.chunks[i] : (tl_stored){0},
                           &piece, r->buffer, err);
        rc = tl_shard_wrap(r->shard, cell, rc, err);
    }
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_shard_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err)
{
    const tl_shard *shard = (const tl_shard *)codec;
    tl_shard_index *index;
    TL_TRY(tl_shard_index_load(shard, options, stored, &index, err));
    tl_arena arena = {0};
    reading r = {
        .shard = shard, .options = options, .stored = stored, .index = index, .buffer = buffer};
    tl_code rc = tl_split_init(&r.split, selection, &shard->grid, &arena, err);
    if (!rc)
        rc = tl_parallel_for(tl_ceil_div(r.split.count, shard->batch),
                             shard->batch * codec->inner->working_set, read_batch, &r, err);
    tl_arena_free(&arena);
    tl_shard_index_release(index);
    return rc;
}

tl_code tl_shard_scan(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, bool *present, bool *absent, tl_error *err)
{
    const tl_shard *shard = (const tl_shard *)codec;
    const tl_codec *inner = codec->inner;
    tl_shard_index *index;
    TL_TRY(tl_shard_index_load(shard, options, stored, &index, err));
    tl_arena arena = {0};
    tl_split split;
    tl_code rc = tl_split_init(&split, selection, &shard->grid, &arena, err);
    for (int64_t i = 0; i < split.count && !rc && !(*present && *absent); i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&split, i, cell, &piece);
        const tl_shard_entry entry = index->entries[tl_shard_entry_of(shard, cell)];
        if (tl_entry_is_absent(entry) || !inner->ops->scan_stored)
            *(tl_entry_is_absent(entry) ? absent : present) = true;
        else
            rc = inner->ops->scan_stored(inner, options, tl_shard_chunk(stored, entry), &piece,
                                         present, absent, err);
    }
    tl_arena_free(&arena);
    tl_shard_index_release(index);
    return rc;
}
