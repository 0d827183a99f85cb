/* Moves bytes and elements into and out of codecs. */
#include "codec/codec.h"

/* Small enough to still be in the processor's cache when the store copies it. */
#define FLUSH_BYTES (256 * TL_KIB)

tl_code tl_stored_get(tl_stored stored, int64_t offset, int64_t size, tl_scratch *space,
                      const char **out, tl_error *err)
{
    if (stored.data) {
        *out = stored.data + offset;
        return TL_OK;
    }
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    *out = space->data;
    return tl_object_read(stored.object, stored.offset + offset, size, space->data, err);
}

tl_code tl_stored_decompress(tl_stored *stored, const tl_compressor_ops *compressor,
                             int64_t plausible, tl_limit limit, tl_scratch *space, tl_error *err)
{
    tl_scratch packed = {0};
    tl_bytes bytes = {.size = stored->size};
    tl_code rc = tl_stored_get(*stored, 0, stored->size, &packed, &bytes.data, err);
    if (!rc) rc = tl_decode_any(compressor, bytes, plausible, limit, space, &bytes, err);
    tl_scratch_release(&packed);
    if (!rc)
        *stored = (tl_stored){.object = stored->object, .size = bytes.size, .data = bytes.data};
    return rc;
}

tl_code tl_codec_read_absent(const tl_codec *codec, const tl_chunk_options *options,
                             const tl_selection *selection, char *buffer, tl_error *err)
{
    if (!options->fill_missing)
        return tl_fail(err, TL_NOT_FOUND,
                       "The chunk is missing, and \"fill_missing_data_reads\" is false");
    if (codec->fill_strides)
        tl_selection_load(
            selection, buffer,
            (tl_block){.data = (char *)codec->fill, .offset = 0, .strides = codec->fill_strides},
            &(tl_element_op){.size = codec->dtype->size});
    else
        tl_selection_fill(selection, buffer, codec->fill, codec->dtype);
    return TL_OK;
}

tl_code tl_codec_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err)
{
    if (options->read_leaf && (!codec->inner || !stored.object))
        return options->read_leaf(codec, options, stored, selection, buffer, err);
    return stored.object ? codec->ops->read(codec, options, stored, selection, buffer, err)
                         : tl_codec_read_absent(codec, options, selection, buffer, err);
}

tl_code tl_codec_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    if (edit->source->write_leaf && !codec->inner)
        return edit->source->write_leaf(edit, codec, options, old, sink, err);
    return codec->ops->write(codec, options, old, edit, sink, err);
}

tl_code tl_sink_flush(tl_sink *sink, tl_error *err)
{
    if (!sink->writer || !sink->buffered) return TL_OK;
    TL_TRY(sink->writer->ops->append(sink->writer, sink->buffer.data, sink->buffered, err));
    sink->flushed += sink->buffered;
    sink->buffered = 0;
    return TL_OK;
}

tl_code tl_sink_reserve(tl_sink *sink, int64_t size, tl_room *room, tl_error *err)
{
    TL_TRY(tl_scratch_reserve(&sink->buffer, tl_add_saturated(sink->buffered, size), sink->buffered,
                              err));
    *room = (tl_room){sink->buffer.data + sink->buffered, size};
    return TL_OK;
}

tl_code tl_sink_advance(tl_sink *sink, int64_t size, tl_error *err)
{
    sink->buffered += size;
    return sink->buffered >= FLUSH_BYTES ? tl_sink_flush(sink, err) : TL_OK;
}

tl_code tl_sink_append(tl_sink *sink, const char *data, int64_t size, tl_error *err)
{
    if (size == 0) return TL_OK;
    if (sink->writer && size >= FLUSH_BYTES / 4) {
        TL_TRY(tl_sink_flush(sink, err));
        sink->flushed += size;
        return sink->writer->ops->append(sink->writer, data, size, err);
    }
    tl_room room;
    TL_TRY(tl_sink_reserve(sink, size, &room, err));
    memcpy(room.data, data, (size_t)size);
    return tl_sink_advance(sink, size, err);
}

tl_code tl_sink_append_stored(tl_sink *sink, tl_stored stored, tl_error *err)
{
    if (stored.data || stored.size == 0) return tl_sink_append(sink, stored.data, stored.size, err);
    if (sink->writer && stored.size >= FLUSH_BYTES / 4) {
        TL_TRY(tl_sink_flush(sink, err));
        sink->flushed += stored.size;
        return sink->writer->ops->append_stored(sink->writer, stored.object, stored.offset,
                                                stored.size, err);
    }
    tl_room room;
    TL_TRY(tl_sink_reserve(sink, stored.size, &room, err));
    TL_TRY(tl_object_read(stored.object, stored.offset, stored.size, room.data, err));
    return tl_sink_advance(sink, stored.size, err);
}

tl_code tl_sink_encode(tl_sink *sink, const tl_pipeline *pipeline, tl_bytes in, tl_error *err)
{
    if (!pipeline->count) return tl_sink_append(sink, in.data, in.size, err);
    tl_room room;
    TL_TRY(tl_sink_reserve(sink, tl_pipeline_bound(pipeline, in.size), &room, err));
    TL_TRY(tl_pipeline_encode(pipeline, in, &room, err));
    return tl_sink_advance(sink, room.size, err);
}

tl_code tl_sink_patch(tl_sink *sink, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    if (offset >= sink->flushed) {
        memcpy(sink->buffer.data + (offset - sink->flushed), data, (size_t)size);
        return TL_OK;
    }
    TL_TRY(tl_sink_flush(sink, err));
    return sink->writer->ops->patch_start(sink->writer, data, size, err);
}

tl_code tl_edit_stage(const tl_edit *edit, const tl_dtype *dtype, tl_staged *staged, tl_error *err)
{
    tl_box box;
    tl_selection_bounds(edit->selection, &box);
    TL_TRY(
        tl_scratch_reserve(&staged->memory, tl_product(box.rank, box.shape, dtype->size), 0, err));
    const tl_buffer dense =
        tl_buffer_dense(staged->memory.data, dtype, box.rank, box.shape, TL_ORDER_C);
    tl_selection_of_box(&box, dense.strides, &staged->selection);
    staged->source = (tl_source){.data = dense.data};
    staged->edit =
        (tl_edit){.selection = &staged->selection, .source = &staged->source, .origin = NULL};
    for (int d = 0; d < box.rank; d++) box.origin[d] += edit->origin[d];
    return edit->source->fetch(edit->source, &box, dense.data, dense.strides, err);
}
