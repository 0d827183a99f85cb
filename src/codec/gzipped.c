/* Packs and unpacks gzip data of unknown length. */
#include "codec/gzipped.h"

enum { USUAL_LEVEL = 6 };

tl_code tl_gunzip(tl_stored stored, int64_t plausible, tl_limit limit, tl_scratch *space,
                  tl_stored *out, tl_error *err)
{
    tl_scratch packed = {0};
    tl_bytes bytes = {NULL, stored.size};
    tl_code rc = tl_stored_get(stored, 0, stored.size, &packed, &bytes.data, err);
    if (!rc) rc = tl_decode_any(&tl_gzip, bytes, plausible, limit, space, &bytes, err);
    tl_scratch_release(&packed);
    if (!rc) *out = (tl_stored){stored.object, 0, bytes.size, bytes.data};
    return rc;
}

tl_code tl_sink_append_gzipped(tl_sink *sink, tl_bytes in, tl_error *err)
{
    const tl_compressor gzip = {.ops = &tl_gzip, .level = USUAL_LEVEL};
    tl_room room;
    TL_TRY(tl_sink_reserve(sink, tl_gzip.bound(in.size), &room, err));
    TL_TRY(tl_gzip.encode(&gzip, in, &room, err));
    return tl_sink_advance(sink, room.size, err);
}
