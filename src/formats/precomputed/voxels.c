/* Connects selections with the encodings of a volume, which know only boxes. */
#include "formats/precomputed/voxels.h"

#include <inttypes.h>

#include "formats/precomputed/hashed_shard.h"

/* The buffer as a box, if the selection is one. */
static bool as_box(const tl_selection *s, const char *buffer, tl_voxels *out)
{
    *out = (tl_voxels){.data = (char *)buffer + s->offset, .shape = {1, 1, 1, 1}};
    memcpy(out->origin, s->start, sizeof out->origin);
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        if (axis->points) return false;
        if (axis->count == 1) continue;
        if (!axis->dims || axis->step != 1) return false;
        out->shape[tl_axis_dim(axis)] = axis->count;
        out->strides[tl_axis_dim(axis)] = axis->stride;
    }
    return true;
}

/* Gives a box memory, in which x is fastest. `block` finds positions of the chunk in it. */
static tl_code allocate(const tl_codec *codec, tl_voxels *box, tl_scratch *space, tl_block *block,
                        tl_error *err)
{
    const int size = codec->dtype->size;
    TL_TRY(tl_scratch_reserve_chunk(space, tl_product(TL_VOXEL_RANK, box->shape, size), err));
    *block = (tl_block){.data = box->data = space->data, .offset = 0, .strides = box->strides};
    for (int d = 0; d < TL_VOXEL_RANK; d++) {
        box->strides[d] = tl_product(d, box->shape, size);
        block->offset -= box->origin[d] * box->strides[d];
    }
    return TL_OK;
}

static tl_code decode(const tl_voxel_codec *codec, tl_stored stored, const tl_voxels *out,
                      tl_error *err)
{
    if (!codec->encoding.is_gzipped && stored.size > codec->limit)
        return tl_undecodable(err, "The chunk is too long: it holds %" PRId64 " bytes",
                              stored.size);
    tl_scratch space = {0};
    tl_code rc = codec->encoding.is_gzipped
                     ? tl_stored_decompress(&stored, &tl_gzip, codec->limit, TL_LIMIT_CHUNK_BYTES,
                                            &space, err)
                     : tl_stored_get(stored, 0, stored.size, &space, &stored.data, err);
    if (!rc)
        rc = codec->encoding.ops->decode(codec, (tl_bytes){stored.data, stored.size}, out, err);
    tl_scratch_release(&space);
    return rc;
}

static tl_code encode(const tl_voxel_codec *codec, const tl_voxels *in, tl_sink *sink,
                      tl_error *err)
{
    if (!codec->encoding.is_gzipped) return codec->encoding.ops->encode(codec, in, sink, err);
    tl_sink plain = {0};
    tl_code rc = codec->encoding.ops->encode(codec, in, &plain, err);
    if (!rc)
        rc = tl_sink_encode(sink, tl_shard_pipeline(true),
                            (tl_bytes){plain.buffer.data, plain.buffered}, err);
    tl_scratch_release(&plain.buffer);
    return rc;
}

static tl_code read_chunk(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const tl_voxel_codec *codec = (const tl_voxel_codec *)base;
    tl_voxels part;
    if (as_box(selection, buffer, &part)) return decode(codec, stored, &part, err);
    tl_box bounds;
    tl_selection_bounds(selection, &bounds);
    memcpy(part.origin, bounds.origin, sizeof part.origin);
    memcpy(part.shape, bounds.shape, sizeof part.shape);
    tl_scratch space = {0};
    tl_block block;
    const tl_element_op copy = tl_op_copy(base->dtype);
    tl_code rc = allocate(base, &part, &space, &block, err);
    if (!rc) rc = decode(codec, stored, &part, err);
    if (!rc) tl_selection_load(selection, buffer, block, &copy);
    tl_scratch_release(&space);
    return rc;
}

static tl_code merge(const tl_voxel_codec *codec, const tl_chunk_options *options,
                     const tl_stored *old, const tl_edit *edit, tl_scratch *space, tl_sink *sink,
                     tl_error *err)
{
    const tl_codec *base = &codec->base;
    const tl_element_op copy = tl_op_copy(base->dtype);
    tl_voxels whole = {0};
    tl_block block;
    memcpy(whole.shape, base->shape, sizeof whole.shape);
    TL_TRY(allocate(base, &whole, space, &block, err));
    if (old)
        TL_TRY(decode(codec, *old, &whole, err));
    else
        memset(whole.data, 0, (size_t)base->bytes);
    tl_selection_store(edit->selection, edit->source->data, block, &copy);
    if (!options->keep_fill && tl_all_equal(whole.data, base->bytes, "", 1)) return TL_OK;
    return encode(codec, &whole, sink, err);
}

static tl_code write_from_memory(const tl_voxel_codec *codec, const tl_chunk_options *options,
                                 const tl_stored *old, const tl_edit *edit, tl_sink *sink,
                                 tl_error *err)
{
    const tl_codec *base = &codec->base;
    const char *source = edit->source->data;
    if (!options->keep_fill && !old &&
        tl_selection_all_equal(edit->selection, source, base->fill, base->dtype->size))
        return TL_OK;
    tl_voxels whole;
    if (!old && tl_selection_covers(edit->selection, base->shape) &&
        as_box(edit->selection, source, &whole))
        return encode(codec, &whole, sink, err);
    tl_scratch space = {0};
    tl_code rc = merge(codec, options, old, edit, &space, sink, err);
    tl_scratch_release(&space);
    return rc;
}

static tl_code write_chunk(const tl_codec *base, const tl_chunk_options *options,
                           const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    tl_staged staged = {0};
    const bool fetched = edit->source->fetch;
    tl_code rc = fetched ? tl_edit_stage(edit, base->dtype, &staged, err) : TL_OK;
    if (!rc)
        rc = write_from_memory((const tl_voxel_codec *)base, options, old,
                               fetched ? &staged.edit : edit, sink, err);
    tl_scratch_release(&staged.memory);
    return rc;
}

tl_code tl_voxel_codec_create(tl_arena *arena, const tl_codec *like, const tl_encoding *encoding,
                              const tl_voxel_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_chunk, .write = write_chunk};
    tl_voxel_codec *codec = tl_arena_zeroed(arena, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    tl_codec *base = &codec->base;
    *base = *like;
    base->ops = &ops;
    base->leaf = base;
    base->bytes = tl_product(TL_VOXEL_RANK, base->shape, base->dtype->size);
    if (base->bytes > (int64_t)1 << 56)
        return tl_invalid(err, "A chunk of shape %s is too large",
                          tl_show_shape(TL_VOXEL_RANK, base->shape).text);
    base->working_set = 3 * base->bytes;
    base->has_checksum = encoding->ops == &tl_png_encoding || encoding->is_gzipped;
    codec->encoding = *encoding;
    *out = codec;
    return encoding->ops->prepare(codec, &codec->limit, err);
}
