/* Reads and writes blocks that have N5's header.
 *
 * The header is big-endian: a mode and a rank of 16 bits, then an extent of 32 bits for each
 * dimension from the innermost out, and in the variable-length mode a count of elements.
 */
#include "codec/headed.h"

#include <inttypes.h>

#include "codec/dense.h"

enum { USUAL_MODE, VARIABLE_MODE };
enum { WORD = 4, LONGEST_HEADER = WORD * (TL_MAX_RANK + 2) };

typedef struct block_codec {
    tl_codec base;
    const tl_codec *dense; /* For a block that is not cropped. */
    tl_pipeline pipeline;
    int64_t strides[TL_MAX_RANK];
} block_codec;

/* What follows a block's header, and the codec for it. */
typedef struct body {
    tl_stored stored;
    const tl_codec *codec; /* NULL if there is no block. */
    bool cropped;
} body;

static int64_t word_at(const char *header, int64_t index)
{
    return __builtin_bswap32(tl_load_le32(header + WORD * index));
}

static tl_code open_block(const block_codec *codec, tl_stored stored, tl_arena *arena, body *out,
                          tl_error *err)
{
    const tl_codec *base = &codec->base;
    char header[LONGEST_HEADER] = {0};
    const int64_t available = tl_min(stored.size, WORD * ((int64_t)base->rank + 2));
    if (stored.data)
        memcpy(header, stored.data, (size_t)available);
    else
        TL_TRY(tl_object_read(stored.object, stored.offset, available, header, err));
    const int64_t mode = word_at(header, 0) >> 16, rank = word_at(header, 0) & 0xffff;
    const int64_t size = WORD * ((int64_t)1 + base->rank + (mode == VARIABLE_MODE));
    if (available < size) return tl_undecodable(err, "The block is truncated within its header");
    if (mode > VARIABLE_MODE)
        return tl_undecodable(err, "The block has mode %" PRId64 ", which is not an array's", mode);
    if (rank != base->rank)
        return tl_undecodable(err, "The block has %" PRId64 " dimensions, but the array has %d",
                              rank, base->rank);
    tl_codec like = *base;
    bool cropped = false, fits = true;
    for (int i = 0; i < rank; i++) {
        const int d = base->order[i];
        like.shape[d] = word_at(header, rank - i);
        cropped |= like.shape[d] < base->shape[d];
        fits &= like.shape[d] > 0 && like.shape[d] <= base->shape[d];
    }
    if (!fits)
        return tl_undecodable(err, "The block has the shape %s, but \"blockSize\" is %s",
                              tl_show_shape(base->rank, like.shape).text,
                              tl_show_shape(base->rank, base->shape).text);
    if (mode == VARIABLE_MODE && word_at(header, rank + 1) != tl_product(like.rank, like.shape, 1))
        return tl_undecodable(err, "Blocks of variable length are not supported");
    *out = (body){.stored = {.object = stored.object,
                             .offset = stored.offset + size,
                             .size = stored.size - size,
                             .data = stored.data ? stored.data + size : NULL},
                  .codec = codec->dense,
                  .cropped = cropped};
    return cropped ? tl_dense_codec(arena, &like, true, &codec->pipeline, &out->codec, err) : TL_OK;
}

/* Pairs the first `shape` elements with a whole block in memory. */
static void select_corner(const block_codec *codec, const int64_t *shape, tl_selection *out)
{
    tl_box box = {.rank = codec->base.rank};
    memcpy(box.shape, shape, sizeof box.shape);
    tl_selection_of_box(&box, codec->strides, out);
}

/* Puts a whole block in `space`, in the machine's byte order. What `b` lacks is the fill value. */
static tl_code expand(const block_codec *codec, const tl_chunk_options *options, const body *b,
                      tl_scratch *space, tl_error *err)
{
    const tl_codec *base = &codec->base;
    TL_TRY(tl_scratch_reserve_chunk(space, base->bytes, err));
    if (!b->codec || b->cropped)
        tl_fill(space->data, base->bytes / base->dtype->size, base->fill, base->dtype->size);
    if (!b->codec) return TL_OK;
    tl_selection stored;
    select_corner(codec, b->codec->shape, &stored);
    return b->codec->ops->read(b->codec, options, b->stored, &stored, space->data, err);
}

/* A copy that both transposes and swaps bytes goes element by element, while either alone is
 * vectorised. So most of a block, in a buffer of another order, is quicker in two passes. */
static bool wants_two_passes(const block_codec *codec, const tl_selection *s)
{
    const int size = codec->base.dtype->size;
    if (size == 1 || tl_selection_count(s) <= codec->base.bytes / size / 2) return false;
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++)
        if (!axis->points && axis->dims && axis->count > 1 && axis->stride == size)
            return codec->strides[tl_axis_dim(axis)] > size;
    return false;
}

static bool lies_within(const tl_selection *selection, const int64_t *shape)
{
    tl_box box;
    tl_selection_bounds(selection, &box);
    for (int d = 0; d < box.rank; d++)
        if (box.origin[d] + box.shape[d] > shape[d]) return false;
    return true;
}

static tl_code read_body(const block_codec *codec, const tl_chunk_options *options, const body *b,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    if ((!b->cropped || lies_within(selection, b->codec->shape)) &&
        !wants_two_passes(codec, selection))
        return b->codec->ops->read(b->codec, options, b->stored, selection, buffer, err);
    tl_scratch space = {0};
    const tl_element_op copy = tl_op_copy(codec->base.dtype);
    tl_code rc = expand(codec, options, b, &space, err);
    if (!rc)
        tl_selection_load(selection, buffer,
                          (tl_block){.data = space.data, .strides = codec->strides}, &copy);
    tl_scratch_release(&space);
    return rc;
}

static tl_code read_block(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const block_codec *codec = (const block_codec *)base;
    tl_arena arena = {0};
    body b;
    tl_code rc = open_block(codec, stored, &arena, &b, err);
    if (!rc) rc = read_body(codec, options, &b, selection, buffer, err);
    tl_arena_free(&arena);
    return rc;
}

static tl_code write_body(const block_codec *codec, const tl_chunk_options *options,
                          const body *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const tl_codec *dense = codec->dense;
    if (!old->cropped && !wants_two_passes(codec, edit->selection))
        return dense->ops->write(dense, options, old->codec ? &old->stored : NULL, edit, sink, err);
    tl_scratch space = {0};
    tl_code rc = tl_selection_covers(edit->selection, dense->shape)
                     ? tl_scratch_reserve(&space, dense->bytes, 0, err)
                     : expand(codec, options, old, &space, err);
    if (!rc) {
        const tl_element_op copy = tl_op_copy(dense->dtype);
        tl_selection whole;
        select_corner(codec, dense->shape, &whole);
        tl_selection_store(edit->selection, edit->source->data,
                           (tl_block){.data = space.data, .strides = codec->strides}, &copy);
        rc = dense->ops->write(
            dense, options, NULL,
            &(tl_edit){.selection = &whole, .source = &(tl_source){.data = space.data}}, sink, err);
    }
    tl_scratch_release(&space);
    return rc;
}

/* The header stays in the sink's buffer until something follows, so it can be taken back. */
static tl_code write_block(const tl_codec *base, const tl_chunk_options *options,
                           const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const block_codec *codec = (const block_codec *)base;
    tl_room header;
    TL_TRY(tl_sink_reserve(sink, WORD * ((int64_t)base->rank + 1), &header, err));
    for (int64_t i = 0; i <= base->rank; i++)
        tl_store_le32(header.data + WORD * i,
                      __builtin_bswap32(
                          (uint32_t)(i ? base->shape[base->order[base->rank - i]] : base->rank)));
    sink->buffered += header.size;
    const int64_t body_start = tl_sink_size(sink);
    tl_arena arena = {0};
    tl_staged staged = {0};
    body b = {0};
    tl_code rc = old ? open_block(codec, *old, &arena, &b, err) : TL_OK;
    if (!rc && edit->source->fetch) {
        rc = tl_edit_stage(edit, base->dtype, &staged, err);
        edit = &staged.edit;
    }
    if (!rc) rc = write_body(codec, options, &b, edit, sink, err);
    if (!rc && tl_sink_size(sink) == body_start) sink->buffered -= header.size;
    tl_scratch_release(&staged.memory);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_headed_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                        const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_block, .write = write_block};
    if (tl_product(like->rank, like->shape, like->dtype->size) > 2 * TL_GIB)
        return tl_invalid(err,
                          "\"blockSize\" of %s with data type of %s exceeds the limit of 2 GiB",
                          tl_show_shape(like->rank, like->shape).text, like->dtype->name);
    block_codec *codec = tl_arena_zeroed(arena, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    TL_TRY(tl_dense_codec(arena, like, true, pipeline, &codec->dense, err));
    codec->base = *codec->dense;
    codec->base.ops = &ops;
    codec->base.leaf = &codec->base;
    codec->base.working_set += codec->base.bytes;
    codec->pipeline = *pipeline;
    memcpy(codec->strides, tl_dense_of(codec->dense)->strides, sizeof codec->strides);
    *out = &codec->base;
    return TL_OK;
}
