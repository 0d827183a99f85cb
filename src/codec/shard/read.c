/* Reads from a shard: batches of chunks in parallel, with neighbours fetched together. */
#include <inttypes.h>

#include "codec/shard/transfer.h"
#include "kv/ranges.h"

/* Up to this size, fetching all of a remote chunk is quicker than a second round trip. */
#define REMOTE_CHUNK_BYTES (8 * TL_MIB)

void tl_shard_codec_init(tl_codec *shard, const tl_codec *inner, int64_t index_bytes)
{
    shard->inner = inner;
    shard->leaf = inner->leaf;
    shard->addressable = inner->addressable;
    shard->has_checksum = inner->has_checksum;
    shard->bytes = tl_product(shard->rank, shard->shape, shard->dtype->size);
    shard->working_set =
        tl_min(inner->working_set, TL_MAX_SCRATCH) + index_bytes +
        tl_min(shard->bytes, 8 * tl_clamp(inner->bytes, TL_BATCH_BYTES, 4 * TL_MIB));
}

tl_code tl_shard_wrap(const tl_shard_transfer *t, const tl_shard_piece *piece, tl_code code,
                      tl_error *err)
{
    if (!code || code == TL_CANCELLED) return code;
    if (t->shows_ids)
        return tl_wrap(err, code, "In chunk %" PRIu64 " of the shard", piece->chunk.id);
    return tl_wrap(err, code, "In chunk %s of the shard",
                   tl_show_shape(t->inner->rank, piece->cell).text);
}

typedef struct reading {
    const tl_shard_transfer *transfer;
    int64_t batch_length;
    char *buffer;
} reading;

typedef struct batch {
    int64_t first;
    int count, wanted_count;
    tl_range chunks[TL_MAX_BATCH];  /* `to` is set for those that were fetched ahead. */
    tl_range *wanted[TL_MAX_BATCH]; /* The chunks to fetch ahead, by offset. */
} batch;

/* Small chunks that will be read whole gain from sharing a request. Others fetch for themselves. */
static bool is_worth_fetching(const tl_object *object, const tl_shard_piece *piece)
{
    const tl_codec *codec = piece->codec;
    const int64_t size = piece->chunk.size, small = tl_mergeable_gap(TL_COSTS_SYSTEM_CALL, 0) / 2;
    if (size <= 0 || size > 2 * codec->bytes + small) return false;
    if (!codec->addressable || (object->is_remote && size <= REMOTE_CHUNK_BYTES)) return true;
    return size <= small ||
           tl_selection_count(&piece->selection) > codec->bytes / codec->dtype->size / 4;
}

static void plan_batch(const tl_shard_transfer *t, batch *b)
{
    const tl_stored *shard = &t->file.stored;
    const bool is_read_in_place =
        !shard->object || shard->data || (shard->object->ops->visit && t->inner->addressable);
    /* A chunk by itself needs only one request, unless it has an index of its own. */
    const bool may_gain =
        !is_read_in_place && (b->count > 1 || (shard->object->is_remote && t->inner->inner));
    b->wanted_count = 0;
    for (int i = 0; i < b->count; i++) {
        tl_range *chunk = &b->chunks[i];
        tl_shard_piece piece;
        chunk->to = NULL;
        if (!may_gain) continue;
        t->select(t, b->first + i, &piece);
        if (!is_worth_fetching(shard->object, &piece)) continue;
        *chunk = (tl_range){.offset = shard->offset + piece.chunk.offset, .size = piece.chunk.size};
        int at = b->wanted_count++;
        for (; at > 0 && b->wanted[at - 1]->offset > chunk->offset; at--)
            b->wanted[at] = b->wanted[at - 1];
        b->wanted[at] = chunk;
    }
}

static tl_code fetch_batch(tl_object *object, const batch *b, tl_scratch *space, tl_error *err)
{
    /* Where a larger range may take a wider gap, the store sees to that. */
    const int64_t gap = tl_mergeable_gap(tl_range_cost_of(object), 0);
    tl_range ranges[TL_MAX_BATCH];
    int range_of[TL_MAX_BATCH], count = 0;
    for (int i = 0; i < b->wanted_count; i++) {
        const tl_range chunk = *b->wanted[i];
        if (!count || chunk.offset > ranges[count - 1].offset + ranges[count - 1].size + gap)
            ranges[count++] = chunk;
        tl_range *last = &ranges[count - 1];
        last->size = tl_max(last->size, chunk.offset + chunk.size - last->offset);
        range_of[i] = count - 1;
    }
    int64_t total = 0;
    for (int k = 0; k < count; k++) total += ranges[k].size;
    TL_TRY(tl_scratch_reserve(space, total, 0, err));
    for (int k = 0; k < count; k++)
        ranges[k].to = k ? ranges[k - 1].to + ranges[k - 1].size : space->data;
    for (int i = 0; i < b->wanted_count; i++)
        b->wanted[i]->to =
            ranges[range_of[i]].to + (b->wanted[i]->offset - ranges[range_of[i]].offset);
    return object->ops->read(object, ranges, count, err);
}

static tl_code read_batch(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    const tl_shard_transfer *t = r->transfer;
    batch b;
    b.first = index * r->batch_length;
    b.count = (int)tl_min(r->batch_length, t->count - b.first);
    plan_batch(t, &b);
    tl_scratch space = {0};
    tl_code rc = b.wanted_count ? fetch_batch(t->file.stored.object, &b, &space, err) : TL_OK;
    for (int i = 0; i < b.count && !rc; i++) {
        tl_shard_piece piece;
        t->select(t, b.first + i, &piece);
        tl_stored stored = tl_inner_stored(t->file.stored, piece.chunk);
        if (b.chunks[i].to) stored.data = b.chunks[i].to;
        rc = tl_codec_read(piece.codec, t->file.options, stored, &piece.selection, r->buffer, err);
        rc = tl_shard_wrap(t, &piece, rc, err);
    }
    tl_scratch_release(&space);
    return rc;
}

/* A few local chunks go in shorter batches, so that no core is left with the last one alone. */
static int64_t batch_length_for(const tl_shard_transfer *t)
{
    enum { BATCHES_PER_CORE = 8 };
    const tl_object *object = t->file.stored.object;
    const int64_t usual = tl_batch_length(t->inner);
    if (!object || object->is_remote || !tl_work_may_wait()) return usual;
    return tl_clamp(t->count / tl_pool_cores() / BATCHES_PER_CORE, tl_ceil_div(usual, 4), usual);
}

tl_code tl_shard_read_chunks(const tl_shard_transfer *t, char *buffer, tl_error *err)
{
    reading r = {.transfer = t, .batch_length = batch_length_for(t), .buffer = buffer};
    return tl_parallel_for(tl_ceil_div(t->count, r.batch_length),
                           r.batch_length * t->inner->working_set, read_batch, &r, err);
}

tl_code tl_shard_scan_chunks(const tl_shard_transfer *t, bool *present, bool *absent, tl_error *err)
{
    for (int64_t i = 0; i < t->count && !(*present && *absent); i++) {
        tl_shard_piece piece;
        t->select(t, i, &piece);
        const tl_stored stored = tl_inner_stored(t->file.stored, piece.chunk);
        if (stored.object && piece.codec->ops->scan_stored)
            TL_TRY(piece.codec->ops->scan_stored(piece.codec, t->file.options, stored,
                                                 &piece.selection, present, absent, err));
        else
            *(stored.object ? present : absent) = true;
    }
    return TL_OK;
}
