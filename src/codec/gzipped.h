/* gzip around bytes whose length nothing else records. */
#ifndef TL_CODEC_GZIPPED_H
#define TL_CODEC_GZIPPED_H

#include "codec/codec.h"

/* Decodes into `space`, as tl_decode_any does. `*out` keeps the object of `stored`, but only its
 * `data` may be read. */
tl_code tl_gunzip(tl_stored stored, int64_t plausible, tl_limit limit, tl_scratch *space,
                  tl_stored *out, tl_error *err);

tl_code tl_sink_append_gzipped(tl_sink *sink, tl_bytes in, tl_error *err);

#endif
