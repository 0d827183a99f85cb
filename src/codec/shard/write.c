/* Writes a shard as a stream: the edited chunks, then the old bytes of the others, and the index.
 *
 * Chunks are encoded in rounds, in parallel, and appended in order. So a shard need never fit in
 * memory, and the same data always gives the same file.
 */
#include <stdlib.h>

#include "codec/shard/shard.h"
#include "memory/block.h"

enum { MAX_ROUND = 256 };

typedef struct writing {
    const tl_shard *shard;
    const tl_chunk_options *options;
    const tl_stored *old;
    tl_shard_index *old_index, *index;
    bool *edited; /* For each entry. */
    tl_sink *sink;
    int64_t start; /* Of the shard in the sink. */
    /* The part of the edit in hand, and the round of its batches that starts at `first_batch`. */
    const tl_source *source;
    tl_split split;
    int64_t first_batch;
    tl_sink outputs[MAX_ROUND];
    int64_t entries[MAX_ROUND][TL_MAX_BATCH];
} writing;

static int64_t batch_size(const writing *w, int64_t slot)
{
    return tl_min(w->shard->batch, w->split.count - (w->first_batch + slot) * w->shard->batch);
}

/* Leaves offsets that count from the start of the batch's own output. */
static tl_code encode_batch(void *arg, int64_t slot, tl_error *err)
{
    writing *w = arg;
    const tl_codec *inner = w->shard->base.inner;
    tl_sink *output = &w->outputs[slot];
    for (int64_t i = 0; i < batch_size(w, slot); i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&w->split, (w->first_batch + slot) * w->shard->batch + i, cell, &piece);
        const int64_t entry = w->entries[slot][i] = tl_shard_entry_of(w->shard, cell);
        const bool merge = w->old && !tl_entry_is_absent(w->old_index->entries[entry]) &&
                           !tl_codec_is_replaced(inner, &piece);
        const tl_stored old =
            merge ? tl_shard_chunk(*w->old, w->old_index->entries[entry]) : (tl_stored){0};
        const int64_t offset = output->buffered;
        tl_code rc = tl_codec_write(inner, w->options, merge ? &old : NULL,
                                    &(tl_edit){&piece, w->source, NULL}, output, err);
        TL_TRY(tl_shard_wrap(w->shard, cell, rc, err));
        w->edited[entry] = true;
        if (output->buffered > offset)
            w->index->entries[entry] =
                (tl_shard_entry){(uint64_t)offset, (uint64_t)(output->buffered - offset)};
    }
    return TL_OK;
}

/* Makes room for a leading index before the first chunk, and gives the offset of the next one. */
static tl_code next_offset(writing *w, uint64_t *offset, tl_error *err)
{
    if (w->shard->index.at_start && tl_sink_size(w->sink) == w->start) {
        tl_room room;
        TL_TRY(tl_sink_reserve(w->sink, w->shard->index_size, &room, err));
        memset(room.data, 0, (size_t)room.size);
        TL_TRY(tl_sink_advance(w->sink, room.size, err));
    }
    *offset = (uint64_t)(tl_sink_size(w->sink) - w->start);
    return TL_OK;
}

static tl_code append_batch(writing *w, int64_t slot, tl_error *err)
{
    tl_sink *output = &w->outputs[slot];
    const int64_t size = output->buffered;
    uint64_t offset;
    if (!size) return TL_OK;
    TL_TRY(next_offset(w, &offset, err));
    for (int64_t i = 0; i < batch_size(w, slot); i++) {
        tl_shard_entry *entry = &w->index->entries[w->entries[slot][i]];
        if (!tl_entry_is_absent(*entry)) entry->offset += offset;
    }
    output->buffered = 0;
    return tl_sink_append(w->sink, output->buffer.data, size, err);
}

static tl_code write_from_memory(writing *w, const tl_edit *edit, tl_error *err)
{
    const tl_codec *inner = w->shard->base.inner;
    const int64_t batch_bytes = tl_mul_saturated(w->shard->batch, inner->bytes);
    const int64_t round = tl_clamp(tl_pool_budget() / 8 / batch_bytes, 1,
                                   tl_min(4 * (int64_t)tl_pool_cores(), MAX_ROUND));
    tl_arena arena = {0};
    w->source = edit->source;
    tl_code rc = tl_split_init(&w->split, edit->selection, &w->shard->grid, &arena, err);
    const int64_t batches = tl_ceil_div(w->split.count, w->shard->batch);
    for (w->first_batch = 0; w->first_batch < batches && !rc; w->first_batch += round) {
        const int64_t count = tl_min(round, batches - w->first_batch);
        rc = tl_parallel_for(count, inner->working_set, encode_batch, w, err);
        for (int64_t slot = 0; slot < count && !rc; slot++) rc = append_batch(w, slot, err);
    }
    tl_arena_free(&arena);
    return rc;
}

/* Fetches the edit in tiles of whole chunks. */
static tl_code write_fetched(writing *w, const tl_edit *edit, tl_error *err)
{
    const tl_codec *inner = w->shard->base.inner;
    tl_grid tiles = w->shard->grid;
    for (int d = 0; d < tiles.rank; d++)
        tiles.dims[d].extent *= tl_max(edit->source->tile[d] / inner->shape[d], 1);
    tl_arena arena = {0};
    tl_split split;
    tl_staged staged = {0};
    tl_code rc = tl_split_init(&split, edit->selection, &tiles, &arena, err);
    for (int64_t i = 0; i < split.count && !rc; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection part;
        tl_split_part(&split, i, cell, &part);
        rc = tl_edit_stage(&(tl_edit){&part, edit->source, edit->origin}, inner->dtype, &staged,
                           err);
        if (!rc) rc = write_from_memory(w, &staged.edit, err);
    }
    tl_scratch_release(&staged.memory);
    tl_arena_free(&arena);
    return rc;
}

/* Carries over the chunks that the edit left alone, without decoding them, in runs of neighbours.
 */
static tl_code carry_over(writing *w, tl_error *err)
{
    tl_shard_entry run = {0, 0};
    uint64_t run_start = 0;
    for (int64_t i = 0; i < w->shard->entry_count; i++) {
        const tl_shard_entry old = w->old_index->entries[i];
        if (w->edited[i] || tl_entry_is_absent(old)) continue;
        if (!run.size || old.offset != run.offset + run.size) {
            TL_TRY(tl_sink_append_stored(w->sink, tl_shard_chunk(*w->old, run), err));
            TL_TRY(next_offset(w, &run_start, err));
            run = (tl_shard_entry){old.offset, 0};
        }
        w->index->entries[i] = (tl_shard_entry){run_start + run.size, old.size};
        run.size += old.size;
    }
    return tl_sink_append_stored(w->sink, tl_shard_chunk(*w->old, run), err);
}

static tl_code write_index(writing *w, tl_error *err)
{
    if (tl_sink_size(w->sink) == w->start) return TL_OK;
    const int64_t size = w->shard->index_size;
    tl_scratch *space = &w->outputs[0].buffer;
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    TL_TRY(tl_shard_index_encode(w->shard, w->index, space->data, err));
    return w->shard->index.at_start ? tl_sink_patch(w->sink, w->start, space->data, size, err)
                                    : tl_sink_append(w->sink, space->data, size, err);
}

tl_code tl_shard_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const tl_shard *shard = (const tl_shard *)codec;
    writing *w = tl_block_take(sizeof *w);
    if (!w) return tl_no_memory(err);
    memset(w, 0, offsetof(writing, entries));
    w->shard = shard;
    w->options = options;
    w->old = old;
    w->sink = sink;
    w->start = tl_sink_size(sink);
    w->edited = calloc((size_t)shard->entry_count, sizeof *w->edited);
    tl_code rc = w->edited ? tl_shard_index_create(shard, &w->index, err) : tl_no_memory(err);
    if (!rc && old) rc = tl_shard_index_load(shard, options, *old, &w->old_index, err);
    if (!rc) rc = (edit->source->fetch ? write_fetched : write_from_memory)(w, edit, err);
    if (!rc && old) rc = carry_over(w, err);
    if (!rc) rc = write_index(w, err);
    for (int slot = 0; slot < MAX_ROUND; slot++) tl_scratch_release(&w->outputs[slot].buffer);
    tl_shard_index_release(w->index);
    tl_shard_index_release(w->old_index);
    free(w->edited);
    tl_block_give(w, sizeof *w);
    return rc;
}
