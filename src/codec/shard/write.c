/* Writes a shard as a stream.
 *
 * Chunks are encoded in rounds, in parallel, and put in order. So a shard need never fit in memory,
 * and the same data always gives the same file.
 */
#include "codec/shard/transfer.h"
#include "memory/block.h"

enum { MAX_ROUND = 256 };

typedef struct tl_encoded_batch {
    tl_sink output;
    int64_t count;
    tl_inner_chunk chunks[TL_MAX_BATCH];
} encoded_batch;

/* The chunks numbered from `first` up to `end`, which are encoded at once. */
typedef struct encoding_round {
    const tl_shard_transfer *transfer;
    const tl_source *source;
    encoded_batch *batches;
    int64_t first, end, batch_length;
} encoding_round;

static tl_code encode_batch(void *arg, int64_t index, tl_error *err)
{
    const encoding_round *r = arg;
    const tl_shard_transfer *t = r->transfer;
    const int64_t first = r->first + index * r->batch_length;
    encoded_batch *b = &r->batches[index];
    b->count = tl_min(r->batch_length, r->end - first);
    b->output.buffered = 0;
    for (int64_t i = 0; i < b->count; i++) {
        tl_shard_piece piece;
        t->select(t, first + i, &piece);
        const tl_stored old = tl_inner_stored(t->file.stored, piece.chunk);
        const bool merges = old.object && !tl_codec_is_replaced(piece.codec, &piece.selection);
        const tl_edit edit = {.selection = &piece.selection, .source = r->source};
        const int64_t offset = b->output.buffered;
        const tl_code rc = tl_codec_write(piece.codec, t->file.options, merges ? &old : NULL, &edit,
                                          &b->output, err);
        TL_TRY(tl_shard_wrap(t, &piece, rc, err));
        const int64_t size = b->output.buffered - offset;
        b->chunks[i] =
            (tl_inner_chunk){.id = piece.chunk.id, .offset = offset, .size = size ? size : -1};
    }
    return TL_OK;
}

static tl_code allocate_batches(tl_shard_writer *w, const tl_codec *inner, tl_error *err)
{
    const int64_t batch_bytes = tl_mul_saturated(tl_batch_length(inner), inner->bytes);
    const int64_t count = tl_clamp(tl_pool_budget() / 8 / batch_bytes, 1,
                                   tl_min(4 * (int64_t)tl_pool_cores(), MAX_ROUND));
    w->batches = tl_block_take((size_t)count * sizeof *w->batches);
    if (!w->batches) return tl_no_memory(err);
    w->batch_count = count;
    for (int64_t i = 0; i < count; i++) w->batches[i].output = (tl_sink){0};
    return TL_OK;
}

tl_code tl_shard_write_chunks(tl_shard_writer *w, const tl_shard_transfer *t, int64_t first,
                              int64_t end, const tl_source *source, tl_error *err)
{
    if (!w->batches) TL_TRY(allocate_batches(w, t->inner, err));
    encoding_round r = {.transfer = t,
                        .source = source,
                        .batches = w->batches,
                        .batch_length = tl_batch_length(t->inner)};
    for (r.first = first; r.first < end; r.first = r.end) {
        r.end = tl_min(r.first + w->batch_count * r.batch_length, end);
        const int64_t count = tl_ceil_div(r.end - r.first, r.batch_length);
        TL_TRY(tl_parallel_for(count, t->inner->working_set, encode_batch, &r, err));
        for (const encoded_batch *b = w->batches; b < w->batches + count; b++)
            TL_TRY(w->put(w, b->chunks, b->count,
                          (tl_bytes){b->output.buffer.data, b->output.buffered}, err));
    }
    return TL_OK;
}

tl_code tl_shard_writer_copy(tl_shard_writer *w, tl_inner_chunk old, tl_error *err)
{
    const tl_stored bytes = tl_inner_stored(w->old->stored, old);
    if (w->run.size && bytes.offset == w->run.offset + w->run.size) {
        w->run.size += bytes.size;
        return TL_OK;
    }
    TL_TRY(tl_shard_writer_flush(w, err));
    w->run = bytes;
    return TL_OK;
}

tl_code tl_shard_writer_flush(tl_shard_writer *w, tl_error *err)
{
    const tl_stored run = w->run;
    w->run = (tl_stored){0};
    return tl_sink_append_stored(w->sink, run, err);
}

void tl_shard_writer_release(tl_shard_writer *w)
{
    for (int64_t i = 0; i < w->batch_count; i++) tl_scratch_release(&w->batches[i].output.buffer);
    if (w->batches) tl_block_give(w->batches, (size_t)w->batch_count * sizeof *w->batches);
}
