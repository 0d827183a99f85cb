/* Codecs that a program has registered, as stages of a pipeline. */
#ifndef TL_COMPRESS_PLUGIN_H
#define TL_COMPRESS_PLUGIN_H

#include "compress/compress.h"
#include "util/plugin.h"

typedef struct tl_plugin_codec {
    tl_plugin base;
    tl_codec_plugin calls;
    tl_compressor_ops ops;
} tl_plugin_codec;

/* The result has `size` bytes, of which a tl_plugin_codec is the first. It is for tl_plugin_add. */
tl_code tl_plugin_codec_create(const tl_codec_plugin *calls, size_t size, tl_plugin **out,
                               tl_error *err);

/* `ops` is that of a tl_plugin_codec. The arena must last as long as the pipeline. Options that
 * are `stored` reach the plug-in only with a chunk, so safe mode refuses them before it has run. */
tl_code tl_pipeline_add_plugin(tl_arena *arena, tl_pipeline *pipeline, const tl_compressor_ops *ops,
                               const tl_json *options, bool stored, tl_error *err);

#endif
