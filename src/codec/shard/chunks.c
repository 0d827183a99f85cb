/* Transfers the chunks of a shard that has an entry for each cell. A new shard has the edited
 * chunks, then the old bytes of the others, and the index before or after them all. */
#include <stdlib.h>

#include "codec/shard/shard.h"
#include "runtime/latch.h"

typedef struct transfer {
    tl_shard_transfer base;
    tl_shard_index *index; /* NULL if the shard is absent. */
    tl_arena arena;
    tl_split split;
} transfer;

static void select_piece(const tl_shard_transfer *base, int64_t number, tl_shard_piece *out)
{
    const transfer *t = (const transfer *)base;
    tl_split_piece(&t->split, number, out->cell, &out->selection);
    out->codec = base->inner;
    out->chunk = tl_shard_index_find(t->index, tl_shard_id_of(base->file.layout, out->cell));
}

static tl_code split_selection(transfer *t, const tl_selection *selection, tl_error *err)
{
    const tl_shard *shard = t->base.file.layout;
    TL_TRY(tl_split_init(&t->split, selection, &shard->grid, &t->arena, err));
    t->base.count = t->split.count;
    return TL_OK;
}

/* Whatever the outcome, call end_transfer afterwards. */
static tl_code begin_transfer(transfer *t, const tl_codec *codec, const tl_chunk_options *options,
                              tl_stored stored, tl_error *err)
{
    t->base = (tl_shard_transfer){.file = {.layout = codec, .options = options, .stored = stored},
                                  .inner = codec->inner,
                                  .select = select_piece};
    t->arena = (tl_arena){0};
    return tl_shard_index_load(&t->base.file, &t->index, err);
}

static tl_code end_transfer(transfer *t, tl_code code)
{
    tl_arena_free(&t->arena);
    tl_index_release(t->index);
    return code;
}

tl_code tl_shard_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err)
{
    transfer t;
    tl_code rc = begin_transfer(&t, codec, options, stored, err);
    if (!rc) rc = split_selection(&t, selection, err);
    if (!rc) rc = tl_shard_read_chunks(&t.base, buffer, err);
    return end_transfer(&t, rc);
}

tl_code tl_shard_scan(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, bool *present, bool *absent, tl_error *err)
{
    transfer t;
    tl_code rc = begin_transfer(&t, codec, options, stored, err);
    if (!rc) rc = split_selection(&t, selection, err);
    if (!rc) rc = tl_shard_scan_chunks(&t.base, present, absent, err);
    return end_transfer(&t, rc);
}

typedef struct writer {
    tl_shard_writer base;
    const tl_shard *shard;
    tl_shard_index *index;
    bool *edited;  /* For each entry. */
    int64_t start; /* Of the shard in the sink. */
    bool has_started;
} writer;

/* Makes room for a leading index, before the first chunk. */
static tl_code start_shard(writer *w, tl_error *err)
{
    const bool needs_room = !w->has_started && w->shard->index.at_start;
    w->has_started = true;
    if (!needs_room) return TL_OK;
    tl_room room;
    if (!w->start) tl_writer_hold(w->base.sink->writer, w->shard->index_size);
    TL_TRY(tl_sink_reserve(w->base.sink, w->shard->index_size, &room, err));
    memset(room.data, 0, (size_t)room.size);
    return tl_sink_advance(w->base.sink, room.size, err);
}

/* Records a chunk that lies `offset` bytes after the writer's position. */
static tl_code add_entry(writer *w, tl_inner_chunk chunk, int64_t offset, tl_error *err)
{
    TL_TRY(start_shard(w, err));
    w->index->entries[chunk.id] = (tl_shard_entry){
        .offset = tl_shard_writer_position(&w->base) - w->start + offset, .size = chunk.size};
    return TL_OK;
}

static tl_code put(tl_shard_writer *base, const tl_inner_chunk *chunks, int64_t count,
                   tl_bytes data, tl_error *err)
{
    writer *w = (writer *)base;
    for (const tl_inner_chunk *c = chunks; c < chunks + count; c++) {
        w->edited[c->id] = true;
        if (c->size >= 0) TL_TRY(add_entry(w, *c, c->offset, err));
    }
    return tl_sink_append(base->sink, data.data, data.size, err);
}

/* Whatever the outcome, call end_writer afterwards. */
static tl_code begin_writer(writer *w, tl_shard_writer base, tl_error *err)
{
    *w = (writer){.base = base, .shard = base.old->layout, .start = tl_sink_size(base.sink)};
    w->base.put = put;
    w->edited = calloc((size_t)w->shard->entry_count, sizeof *w->edited);
    return w->edited ? tl_shard_index_create(w->shard, &w->index, err) : tl_no_memory(err);
}

static tl_code carry_over(writer *w, const tl_shard_index *old_index, tl_error *err)
{
    for (uint64_t id = 0; id < (uint64_t)w->shard->entry_count; id++) {
        const tl_inner_chunk old = tl_shard_index_find(old_index, id);
        if (w->edited[id] || old.size < 0) continue;
        TL_TRY(add_entry(w, old, 0, err));
        TL_TRY(tl_shard_writer_copy(&w->base, old, err));
    }
    return tl_shard_writer_flush(&w->base, err);
}

static tl_code write_index(writer *w, tl_scratch *space, tl_error *err)
{
    const int64_t size = w->shard->index_size;
    TL_TRY(start_shard(w, err));
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    TL_TRY(tl_shard_index_encode(w->shard, w->index, space->data, err));
    return w->shard->index.at_start ? tl_sink_patch(w->base.sink, w->start, space->data, size, err)
                                    : tl_sink_append(w->base.sink, space->data, size, err);
}

/* Takes the outcome so far, and returns the final one. */
static tl_code end_writer(writer *w, const tl_shard_index *old_index, tl_code code, tl_error *err)
{
    tl_scratch space = {0};
    tl_shard_writer_release(&w->base);
    if (!code && old_index) code = carry_over(w, old_index, err);
    if (!code && (w->has_started || w->base.keeps_empty)) code = write_index(w, &space, err);
    tl_scratch_release(&space);
    tl_index_release(w->index);
    free(w->edited);
    return code;
}

static tl_code write_from_memory(tl_shard_writer *w, transfer *t, const tl_edit *edit,
                                 tl_error *err)
{
    TL_TRY(split_selection(t, edit->selection, err));
    return tl_shard_write_chunks(w, &t->base, 0, t->base.count, edit->source, err);
}

/* Fetches the edit in tiles of whole chunks. */
static tl_code write_fetched(writer *w, transfer *t, const tl_edit *edit, tl_error *err)
{
    const tl_codec *inner = t->base.inner;
    tl_grid tiles = w->shard->grid;
    for (int d = 0; d < tiles.rank; d++)
        tiles.dims[d].extent *= tl_max(edit->source->tile[d] / inner->shape[d], 1);
    tl_split split;
    tl_staged staged = {0};
    tl_code rc = tl_split_init(&split, edit->selection, &tiles, &t->arena, err);
    for (int64_t i = 0; !rc && i < split.count; i++) {
        int64_t cell[TL_MAX_RANK];
        tl_selection part;
        tl_split_part(&split, i, cell, &part);
        const tl_edit tile = {.selection = &part, .source = edit->source, .origin = edit->origin};
        rc = tl_edit_stage(&tile, inner->dtype, &staged, err);
        if (!rc) rc = write_from_memory(&w->base, t, &staged.edit, err);
    }
    tl_scratch_release(&staged.memory);
    return rc;
}

tl_code tl_shard_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    transfer t;
    writer w = {0};
    tl_code rc = begin_transfer(&t, codec, options, old ? *old : (tl_stored){0}, err);
    if (!rc) rc = begin_writer(&w, (tl_shard_writer){.old = &t.base.file, .sink = sink}, err);
    if (!rc)
        rc = edit->source->fetch ? write_fetched(&w, &t, edit, err)
                                 : write_from_memory(&w.base, &t, edit, err);
    return end_transfer(&t, end_writer(&w, t.index, rc, err));
}

struct tl_shard_builder {
    tl_shard_file file;
    tl_latch latch; /* For the writer. */
    writer writer;
};

/* Each addition encodes into batches of its own, and only takes turns to put them. */
typedef struct addition {
    tl_shard_writer base;
    tl_shard_builder *builder;
} addition;

static tl_code put_in_turn(tl_shard_writer *base, const tl_inner_chunk *chunks, int64_t count,
                           tl_bytes data, tl_error *err)
{
    tl_shard_builder *b = ((addition *)base)->builder;
    TL_TRY(tl_latch_take(&b->latch, err));
    const tl_code rc = put(&b->writer.base, chunks, count, data, err);
    tl_latch_give(&b->latch);
    return rc;
}

tl_code tl_shard_builder_create(const tl_codec *codec, const tl_chunk_options *options,
                                tl_sink *sink, tl_shard_builder **out, tl_error *err)
{
    tl_shard_builder *b = calloc(1, sizeof *b);
    *out = NULL;
    if (!b) return tl_no_memory(err);
    b->file = (tl_shard_file){.layout = codec, .options = options};
    const tl_code rc =
        begin_writer(&b->writer, (tl_shard_writer){.old = &b->file, .sink = sink}, err);
    if (rc) return tl_shard_builder_finish(b, rc, err);
    *out = b;
    return TL_OK;
}

tl_code tl_shard_builder_add(tl_shard_builder *b, const tl_edit *edit, tl_error *err)
{
    transfer t;
    addition a = {.base.put = put_in_turn, .builder = b};
    tl_code rc = begin_transfer(&t, b->file.layout, b->file.options, (tl_stored){0}, err);
    if (!rc) rc = write_from_memory(&a.base, &t, edit, err);
    tl_shard_writer_release(&a.base);
    return end_transfer(&t, rc);
}

tl_code tl_shard_builder_finish(tl_shard_builder *b, tl_code code, tl_error *err)
{
    code = end_writer(&b->writer, NULL, code, err);
    free(b);
    return code;
}

tl_code tl_shard_rewrite(tl_shard_writer base, uint64_t id, tl_bytes value, tl_error *err)
{
    const tl_inner_chunk chunk = {.id = id, .size = value.data ? value.size : -1};
    tl_shard_index *old_index;
    TL_TRY(tl_shard_index_load(base.old, &old_index, err));
    writer w;
    tl_code rc = begin_writer(&w, base, err);
    if (!rc) rc = put(&w.base, &chunk, 1, value, err);
    rc = end_writer(&w, old_index, rc, err);
    tl_index_release(old_index);
    return rc;
}
