/* Packs and unpacks gzip data of unknown length. */
#include "codec/gzipped.h"

/* No deflate stream expands further than this. */
enum { BEST_RATIO = 1032, USUAL_LEVEL = 6 };

/* The trailer claims the length of the last member, which is nearly always the only one. */
static tl_code unpack(tl_bytes in, int64_t limit, tl_scratch *space, tl_room *room, tl_error *err)
{
    limit = tl_min(limit, tl_mul_saturated(in.size, BEST_RATIO));
    int64_t guess = in.size < 4 ? limit : tl_min(tl_load_le32(in.data + in.size - 4), limit);
    for (;; guess = tl_min(tl_max(4 * guess, 64 * TL_KIB), limit)) {
        TL_TRY(tl_scratch_reserve(space, guess + 1, 0, err));
        *room = (tl_room){space->data, guess};
        const tl_code rc = tl_gzip.decode(in, room, err);
        if (rc != TL_FAILED_PRECONDITION || guess == limit) return rc;
    }
}

tl_code tl_gunzip(tl_stored stored, int64_t limit, tl_scratch *space, tl_stored *out, tl_error *err)
{
    tl_scratch packed = {0};
    tl_room room = {0};
    const char *data;
    tl_code rc = tl_stored_get(stored, 0, stored.size, &packed, &data, err);
    if (!rc) rc = unpack((tl_bytes){data, stored.size}, limit, space, &room, err);
    tl_scratch_release(&packed);
    *out = (tl_stored){stored.object, 0, room.size, room.data};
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
