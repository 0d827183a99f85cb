/* Reads and writes dense chunks whole. */
#include "codec/dense.h"

#include <inttypes.h>

#include "kernel/shuffle.h"

tl_code tl_dense_check_size(const tl_dense *codec, int64_t size, tl_error *err)
{
    const int64_t limit = tl_pipeline_stored_limit(&codec->pipeline, codec->base.bytes);
    if (tl_pipeline_is_fixed(&codec->pipeline) && size != limit)
        return tl_undecodable(
            err, "The chunk is %s: it holds %" PRId64 " bytes, but %" PRId64 " are expected",
            size < limit ? "truncated" : "too long", size, limit);
    if (size > limit)
        return tl_undecodable(err,
                              "The chunk is too long: it holds %" PRId64 " bytes, but decodes to "
                              "only %" PRId64,
                              size, codec->base.bytes);
    /* What a small chunk lacks, its decoder tells better. */
    if (codec->base.bytes > TL_PART_BYTES &&
        !tl_pipeline_can_hold(&codec->pipeline, size, codec->base.bytes))
        return tl_undecodable(err,
                              "The chunk is damaged or cut short: %" PRId64
                              " bytes cannot hold the %" PRId64 " that are expected",
                              size, codec->base.bytes);
    return TL_OK;
}

/* Decodes into `to`, or with `to` NULL, to wherever is cheapest, and then at least as far as the
 * `needed` bytes. */
static tl_code decode(const tl_pipeline *pipeline, int64_t bytes, int64_t needed, tl_stored stored,
                      char *to, tl_scratch space[static 2], const char **out, tl_error *err)
{
    if (to && !pipeline->count && !stored.data) {
        *out = to;
        return tl_object_read(stored.object, stored.offset, bytes, to, err);
    }
    const char *encoded;
    if (!to)
        TL_TRY(tl_pipeline_is_fixed(pipeline) ? tl_chunk_check(bytes, err)
                                              : tl_scratch_reserve_chunk(&space[1], bytes, err));
    TL_TRY(tl_stored_get(stored, 0, stored.size, &space[0], &encoded, err));
    const tl_bytes in = {encoded, stored.size};
    const tl_compressor_ops *only = pipeline->count == 1 ? pipeline->stages[0].ops : NULL;
    *out = space[1].data;
    if (needed < bytes && only && only->decode_start &&
        only->decode_start(in, bytes, (tl_room){space[1].data, needed}))
        return TL_OK;
    TL_TRY(tl_pipeline_decode(pipeline, in, to ? to : space[1].data, bytes, out, err));
    if (to && *out != to) *out = memcpy(to, *out, (size_t)bytes);
    return TL_OK;
}

/* Whether the selected part of the buffer is the decoded chunk, byte for byte. */
static bool is_verbatim(const tl_dense *codec, const tl_selection *selection)
{
    return !codec->op.run && tl_codec_is_replaced(&codec->base, selection) &&
           tl_selection_matches(selection, codec->strides);
}

/* Whether a chunk ends its decoding with the shuffle filter, and the selection is better taken
 * straight from the byte planes: it has rows that fill vectors, or it is a small part. */
static bool reads_planes(const tl_dense *codec, const tl_selection *selection)
{
    const tl_compressor *last = codec->pipeline.stages;
    const int size = codec->op.size;
    if (!codec->pipeline.count || last->ops != &tl_shuffle || last->element_size != size ||
        size != codec->stored_size || size == 1 ||
        (codec->op.run && codec->base.dtype->kind > TL_KIND_FLOAT))
        return false;
    if (tl_selection_count(selection) < codec->base.bytes / size / 8) return true;
    for (const tl_axis *a = selection->axes; a < selection->axes + selection->axis_count; a++)
        if (!a->points && a->dims && a->step * codec->strides[tl_axis_dim(a)] == size)
            return a->stride == size && a->count >= 32 && (size == 16 || tl_shuffle_is_fast(size));
    return false;
}

/* Unshuffles, swaps bytes and places the elements in one pass. */
static tl_code read_planes(const tl_dense *codec, tl_stored stored, const tl_selection *selection,
                           char *buffer, tl_error *err)
{
    const int size = codec->op.size;
    tl_pipeline rest = {.count = codec->pipeline.count - 1};
    memcpy(rest.stages, codec->pipeline.stages + 1, (size_t)rest.count * sizeof *rest.stages);
    int64_t strides[TL_MAX_RANK];
    for (int d = 0; d < codec->base.rank; d++) strides[d] = codec->strides[d] / size;
    const tl_unshuffling gather = tl_op_unshuffle(codec->base.bytes / size, size, codec->op.run);
    tl_scratch space[2] = {{0}};
    const char *planes;
    const tl_code rc =
        decode(&rest, codec->base.bytes, codec->base.bytes, stored, NULL, space, &planes, err);
    if (!rc)
        tl_selection_load(selection, buffer, (tl_block){.data = (char *)planes, .strides = strides},
                          &gather.op);
    tl_scratch_release(&space[0]);
    tl_scratch_release(&space[1]);
    return rc;
}

static tl_code read_chunk(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const tl_dense *codec = (const tl_dense *)base;
    TL_TRY(tl_dense_check_size(codec, stored.size, err));
    const bool verbatim = is_verbatim(codec, selection);
    bool done = false;
    const bool is_mappable = base->addressable && stored.object && stored.object->ops->try_visit;
    if (!verbatim || is_mappable || base->bytes >= 2 * TL_PART_BYTES)
        TL_TRY(tl_dense_read_partly(codec, stored, selection, buffer, &done, err));
    if (done) return TL_OK;
    if (!verbatim && reads_planes(codec, selection))
        return read_planes(codec, stored, selection, buffer, err);
    tl_scratch space[2] = {{0}};
    const char *decoded;
    const tl_range span = tl_dense_span(selection, codec->strides, base->dtype->size);
    tl_code rc = decode(&codec->pipeline, base->bytes, codec->offset + span.offset + span.size,
                        stored, verbatim ? buffer + selection->offset : NULL, space, &decoded, err);
    if (!rc && !verbatim)
        tl_selection_load(
            selection, buffer,
            (tl_block){.data = (char *)decoded, .offset = codec->offset, .strides = codec->strides},
            &codec->op);
    tl_scratch_release(&space[0]);
    tl_scratch_release(&space[1]);
    return rc;
}

const tl_dense *tl_dense_of(const tl_codec *codec)
{
    return codec->ops->read == read_chunk ? (const tl_dense *)codec : NULL;
}

bool tl_dense_is_stored_as_is(const tl_codec *codec, const tl_selection *selection)
{
    const tl_dense *dense = tl_dense_of(codec);
    return dense && !dense->pipeline.count && is_verbatim(dense, selection);
}

static tl_code encode(const tl_dense *codec, const char *decoded, tl_sink *sink, tl_error *err)
{
    return tl_sink_encode(sink, &codec->pipeline, (tl_bytes){decoded, codec->base.bytes}, err);
}

/* Gathers a whole uncompressed chunk straight into the sink, a few outermost slices at a time. */
static tl_code stream_out(const tl_dense *codec, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    tl_selection slab;
    tl_selection_copy(&slab, edit->selection);
    int axis = -1;
    int64_t slices = 1, slice_bytes = codec->base.bytes;
    for (int a = 0; a < slab.axis_count; a++) {
        const tl_axis *candidate = &slab.axes[a];
        if (candidate->points || !candidate->dims) continue;
        const int64_t stride = codec->strides[tl_axis_dim(candidate)];
        if (stride * candidate->count != codec->base.bytes || candidate->count == 1) continue;
        axis = a;
        slices = candidate->count;
        slice_bytes = stride;
    }
    const int64_t step = tl_ceil_div(TL_WINDOW_BYTES, slice_bytes);
    for (int64_t first = 0; first < slices; first += step) {
        const int64_t count = tl_min(step, slices - first);
        tl_room room;
        TL_TRY(tl_sink_reserve(sink, count * slice_bytes, &room, err));
        if (axis >= 0) tl_selection_narrow(&slab, axis, first ? step : 0, count);
        tl_selection_store(&slab, edit->source->data,
                           (tl_block){.data = room.data,
                                      .offset = -first * slice_bytes,
                                      .strides = codec->strides},
                           &codec->op);
        TL_TRY(tl_sink_advance(sink, room.size, err));
    }
    return TL_OK;
}

/* Gathers a whole chunk straight into the sink, where it gets its checksums. */
static tl_code gather_checked(const tl_dense *codec, const tl_edit *edit, tl_sink *sink,
                              tl_error *err)
{
    tl_room room;
    TL_TRY(tl_chunk_check(codec->base.bytes, err));
    TL_TRY(
        tl_sink_reserve(sink, tl_pipeline_bound(&codec->pipeline, codec->base.bytes), &room, err));
    tl_selection_store(
        edit->selection, edit->source->data,
        (tl_block){.data = room.data, .offset = codec->offset, .strides = codec->strides},
        &codec->op);
    TL_TRY(
        tl_pipeline_encode(&codec->pipeline, (tl_bytes){room.data, codec->base.bytes}, &room, err));
    return tl_sink_advance(sink, room.size, err);
}

/* Builds the new chunk in `chunk`, from the old one or the fill value and then the edit. */
static tl_code assemble(const tl_dense *codec, const tl_stored *old, const tl_edit *edit,
                        bool covers, tl_scratch *chunk, tl_error *err)
{
    const tl_codec *base = &codec->base;
    if (old) TL_TRY(tl_dense_check_size(codec, old->size, err));
    TL_TRY(tl_scratch_reserve_chunk(chunk, base->bytes, err));
    if (old) {
        tl_scratch space[2] = {{0}};
        const char *decoded;
        tl_code rc = decode(&codec->pipeline, base->bytes, base->bytes, *old, chunk->data, space,
                            &decoded, err);
        tl_scratch_release(&space[0]);
        if (rc) return rc;
    } else if (!covers) {
        tl_fill(chunk->data, base->bytes / codec->stored_size, codec->stored_fill,
                codec->stored_size);
    }
    if (edit->source->data == base->fill) {
        int64_t strides[TL_MAX_RANK] = {0};
        memcpy(strides, codec->strides, (size_t)codec->stored_rank * sizeof *strides);
        tl_selection_store(edit->selection, codec->stored_fill,
                           (tl_block){.data = chunk->data, .offset = 0, .strides = strides},
                           &(tl_element_op){.size = codec->stored_size});
    } else {
        tl_selection_store(
            edit->selection, edit->source->data,
            (tl_block){.data = chunk->data, .offset = codec->offset, .strides = codec->strides},
            &codec->op);
    }
    return TL_OK;
}

static tl_code write_from_memory(const tl_dense *codec, const tl_chunk_options *options,
                                 const tl_stored *old, const tl_edit *edit, tl_sink *sink,
                                 tl_error *err)
{
    const tl_codec *base = &codec->base;
    const int size = codec->stored_size;
    const char *source = edit->source->data;
    if (!options->keep_fill && !old && !base->fill_strides &&
        tl_selection_all_equal(edit->selection, source, base->fill, base->dtype->size))
        return TL_OK;
    const bool resets = source == base->fill;
    if (!resets && is_verbatim(codec, edit->selection))
        return encode(codec, source + edit->selection->offset, sink, err);
    const bool covers = tl_codec_is_replaced(base, edit->selection);
    if (covers && !resets && !codec->pipeline.count) return stream_out(codec, edit, sink, err);
    if (covers && !resets && (options->keep_fill || !base->fill_strides) && !old &&
        tl_pipeline_is_fixed(&codec->pipeline))
        return gather_checked(codec, edit, sink, err);
    tl_scratch chunk = {0};
    tl_code rc = assemble(codec, old, edit, covers, &chunk, err);
    if (!rc && (options->keep_fill ||
                !tl_all_equal(chunk.data, base->bytes / size, codec->stored_fill, size)))
        rc = encode(codec, chunk.data, sink, err);
    tl_scratch_release(&chunk);
    return rc;
}

static tl_code write_chunk(const tl_codec *base, const tl_chunk_options *options,
                           const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const tl_dense *codec = (const tl_dense *)base;
    if (!edit->source->fetch) return write_from_memory(codec, options, old, edit, sink, err);
    tl_staged staged = {0};
    tl_code rc = tl_edit_stage(edit, base->dtype, &staged, err);
    if (!rc) rc = write_from_memory(codec, options, old, &staged.edit, sink, err);
    tl_scratch_release(&staged.memory);
    return rc;
}

static tl_code narrow(tl_arena *arena, const tl_codec *whole, const tl_field *field,
                      const tl_codec **out, tl_error *err)
{
    tl_dense *codec = tl_arena_array(arena, 1, sizeof *codec);
    int64_t *fill_strides = tl_arena_zeroed(arena, TL_MAX_RANK * sizeof *fill_strides);
    if (!codec || !fill_strides) return tl_no_memory(err);
    *codec = *(const tl_dense *)whole;
    tl_codec *base = &codec->base;
    const int64_t size = codec->stored_size;
    const tl_field part = field ? *field
                                : (tl_field){.name = NULL,
                                             .dtype = tl_dtype_find("byte"),
                                             .rank = 1,
                                             .shape = &size,
                                             .offset = 0,
                                             .size = (int)size};
    base->dtype = part.dtype;
    base->fill = field ? (const char *)whole->fill + part.offset : codec->stored_fill;
    base->rank += part.rank;
    base->leaf = base;
    base->is_field = part.size < size;
    int64_t stride = part.dtype->size;
    for (int d = base->rank; d-- > whole->rank; stride *= base->shape[d]) {
        base->shape[d] = part.shape[d - whole->rank];
        base->order[d] = d;
        codec->strides[d] = fill_strides[d] = stride;
    }
    if (!tl_all_equal(base->fill, part.size / part.dtype->size, base->fill, part.dtype->size))
        base->fill_strides = fill_strides;
    codec->offset = part.offset;
    codec->op =
        field ? tl_op_store_in(part.dtype, tl_field_order(codec->byte_order,
                                                          (int)(field - whole->dtype->fields)))
              : tl_op_copy(part.dtype);
    *out = base;
    return TL_OK;
}

tl_code tl_dense_codec(tl_arena *arena, const tl_codec *like, bool big_endian,
                       const tl_pipeline *pipeline, const tl_codec **out, tl_error *err)
{
    return tl_dense_codec_in(arena, like, (tl_byte_order){big_endian}, pipeline, out, err);
}

tl_code tl_dense_codec_in(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                          const tl_pipeline *pipeline, const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {
        .read = read_chunk, .write = write_chunk, .scan_stored = NULL, .narrow = narrow};
    tl_dense *codec = tl_arena_zeroed(arena, sizeof *codec);
    char *stored_fill = tl_arena_array(arena, 1, (size_t)like->dtype->size);
    if (!codec || !stored_fill) return tl_no_memory(err);
    tl_codec *base = &codec->base;
    *base = *like;
    base->ops = &ops;
    base->inner = NULL;
    base->leaf = base;
    base->addressable = pipeline->count == 0;
    base->has_checksum = tl_pipeline_has_checksum(pipeline);
    base->bytes = base->dtype->size;
    for (int i = base->rank; i-- > 0;) {
        codec->strides[base->order[i]] = base->bytes;
        base->bytes = tl_mul_saturated(base->bytes, base->shape[base->order[i]]);
    }
    if (base->bytes > (int64_t)1 << 60)
        return tl_invalid(err, "A chunk of shape %s is too large",
                          tl_show_shape(base->rank, base->shape).text);
    base->working_set = base->bytes * (pipeline->count ? 2 : 1);
    codec->pipeline = *pipeline;
    codec->op = tl_op_store_in(base->dtype, byte_order);
    codec->stored_fill = stored_fill;
    codec->stored_size = base->dtype->size;
    codec->stored_rank = base->rank;
    codec->byte_order = byte_order;
    tl_walk_run(&(tl_walk){0}, stored_fill, base->fill, &codec->op);
    *out = base;
    return TL_OK;
}
