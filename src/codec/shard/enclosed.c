/* The codec for a shard that is compressed or checksummed as a whole, and so is held in memory. */
#include "codec/codec.h"

typedef struct enclosed {
    tl_codec base;
    const tl_codec *content;
    tl_pipeline pipeline;
    int64_t limit; /* On the decoded size. */
} enclosed;

typedef struct opened {
    tl_scratch encoded, decoded;
    tl_object object;
    tl_stored stored;
} opened;

static tl_code open_content(const enclosed *codec, tl_stored stored, opened *o, tl_error *err)
{
    static const tl_object_ops in_memory = {0};
    tl_bytes bytes = {NULL, stored.size};
    TL_TRY(tl_stored_get(stored, 0, stored.size, &o->encoded, &bytes.data, err));
    TL_TRY(tl_pipeline_decode_any(&codec->pipeline, bytes, codec->limit, TL_LIMIT_CHUNK_BYTES,
                                  &o->decoded, &bytes, err));
    o->object.ops = &in_memory;
    o->object.size = bytes.size;
    o->stored =
        (tl_stored){.object = &o->object, .offset = 0, .size = bytes.size, .data = bytes.data};
    return TL_OK;
}

static tl_code close_content(opened *o, tl_code code)
{
    tl_scratch_release(&o->encoded);
    tl_scratch_release(&o->decoded);
    return code;
}

static tl_code read_chunk(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const enclosed *codec = (const enclosed *)base;
    opened o = {0};
    tl_code rc = open_content(codec, stored, &o, err);
    if (!rc)
        rc = codec->content->ops->read(codec->content, options, o.stored, selection, buffer, err);
    return close_content(&o, rc);
}

static tl_code write_chunk(const tl_codec *base, const tl_chunk_options *options,
                           const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const enclosed *codec = (const enclosed *)base;
    opened o = {0};
    tl_sink plain = {0};
    tl_code rc = old ? open_content(codec, *old, &o, err) : TL_OK;
    if (!rc)
        rc = codec->content->ops->write(codec->content, options, old ? &o.stored : NULL, edit,
                                        &plain, err);
    close_content(&o, rc);
    if (!rc && plain.buffered)
        rc = tl_sink_encode(sink, &codec->pipeline, (tl_bytes){plain.buffer.data, plain.buffered},
                            err);
    tl_scratch_release(&plain.buffer);
    return rc;
}

static tl_code scan_stored(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                           const tl_selection *selection, bool *present, bool *absent,
                           tl_error *err)
{
    const enclosed *codec = (const enclosed *)base;
    opened o = {0};
    tl_code rc = open_content(codec, stored, &o, err);
    if (!rc)
        rc = codec->content->ops->scan_stored(codec->content, options, o.stored, selection, present,
                                              absent, err);
    return close_content(&o, rc);
}

static tl_code narrow(tl_arena *arena, const tl_codec *base, const tl_field *field,
                      const tl_codec **out, tl_error *err)
{
    const enclosed *codec = (const enclosed *)base;
    TL_TRY(codec->content->ops->narrow(arena, codec->content, field, out, err));
    return tl_enclosed_codec(arena, *out, &codec->pipeline, out, err);
}

tl_code tl_enclosed_codec(tl_arena *arena, const tl_codec *shard, const tl_pipeline *pipeline,
                          const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {
        .read = read_chunk, .write = write_chunk, .scan_stored = scan_stored, .narrow = narrow};
    enclosed *codec = tl_arena_zeroed(arena, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    *codec = (enclosed){
        .base = *shard, .content = shard, .pipeline = *pipeline, .limit = TL_MAX_SCRATCH};
    tl_codec *base = &codec->base;
    int64_t chunks = 1;
    for (int d = 0; d < base->rank; d++)
        chunks = tl_mul_saturated(chunks, base->shape[d] / shard->leaf->shape[d]);
    base->bytes = tl_min(tl_mul_saturated(chunks, shard->leaf->bytes), TL_MAX_SCRATCH);
    /* A filter may widen a byte to eight, and each chunk has headers and an entry in the index. */
    if (!tl_dtype_is_text(base->dtype))
        codec->limit = tl_min(9 * base->bytes + tl_min(chunks, TL_MAX_SCRATCH) * TL_KIB + TL_MIB,
                              TL_MAX_SCRATCH);
    base->ops = &ops;
    base->inner = NULL;
    base->leaf = base;
    base->addressable = false;
    base->has_checksum |= tl_pipeline_has_checksum(pipeline);
    base->working_set += 3 * base->bytes;
    *out = base;
    return TL_OK;
}
