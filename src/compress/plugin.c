/* Runs a registered codec, and checks the sizes that it reports. */
#include "compress/plugin.h"

static const tl_plugin_codec *plugin_of(const tl_compressor_ops *ops)
{
    return (const void *)((const char *)ops - offsetof(tl_plugin_codec, ops));
}

static int64_t bound_for(const tl_compressor *self, int64_t size)
{
    const tl_codec_plugin *calls = &plugin_of(self->ops)->calls;
    const uint64_t bound = calls->bound(calls->data, (size_t)size);
    return bound < TL_MAX_SCRATCH ? (int64_t)bound : TL_MAX_SCRATCH;
}

static tl_code run(const tl_compressor *self, bool decodes, tl_bytes in, tl_room *out,
                   tl_error *err)
{
    const tl_plugin_codec *plugin = plugin_of(self->ops);
    size_t size = (size_t)out->size;
    tl_error own = {0};
    const tl_code rc = (decodes ? plugin->calls.decode : plugin->calls.encode)(
        plugin->calls.data, self->detail, in.data, (size_t)in.size, out->data, &size, &own);
    if (decodes && rc == TL_OUT_OF_RANGE) return tl_out_of_room(plugin->base.name, out, err);
    TL_TRY(tl_plugin_result(&plugin->base, rc, &own, err));
    if (size > (size_t)out->size || (!decodes && (int64_t)size > bound_for(self, in.size)))
        return tl_plugin_fault(&plugin->base, "gave more bytes than its room or its bound", err);
    out->size = (int64_t)size;
    return TL_OK;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    return run(self, false, in, out, err);
}

static tl_code decode_for(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    return run(self, true, in, out, err);
}

tl_code tl_plugin_codec_create(const tl_codec_plugin *calls, size_t size, tl_plugin **out,
                               tl_error *err)
{
    if (!calls->bound || !calls->encode || !calls->decode)
        return tl_invalid(err, "A codec needs `bound`, `encode` and `decode`");
    TL_TRY(tl_plugin_create("codec", calls->abi, calls->name, size, out, err));
    tl_plugin_codec *self = (tl_plugin_codec *)*out;
    self->calls = *calls;
    self->ops = (tl_compressor_ops){.name = self->base.name,
                                    .encode = encode,
                                    .bound_for = bound_for,
                                    .decode_for = decode_for,
                                    .best_ratio = INT64_MAX};
    return TL_OK;
}

tl_code tl_pipeline_add_plugin(tl_arena *arena, tl_pipeline *pipeline, const tl_compressor_ops *ops,
                               const tl_json *options, bool stored, tl_error *err)
{
    const tl_plugin_codec *plugin = plugin_of(ops);
    const char *text = tl_json_spell(arena, options);
    tl_error own = {0};
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (!stored && plugin->calls.check)
        TL_TRY(tl_plugin_result(&plugin->base, plugin->calls.check(plugin->calls.data, text, &own),
                                &own, err));
    return tl_pipeline_push(pipeline, (tl_compressor){.ops = ops, .detail = text}, err);
}
