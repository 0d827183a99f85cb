/* Stages that each chunk may skip, as its header says. */
#include "compress/stages.h"

typedef struct conditional {
    tl_pipeline inner;
    int header_bytes;
} conditional;

_Static_assert(TL_MAX_STAGES <= 8, "The first byte of the header has a bit for every stage");

static int64_t bound(const tl_compressor *self, int64_t size)
{
    const conditional *c = self->detail;
    return tl_add_saturated(tl_pipeline_bound(&c->inner, size), c->header_bytes);
}

/* A chunk passes all the stages or, where they would only make it larger, none. Stages that are
 * there to check it are never skipped. */
static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const conditional *c = self->detail;
    tl_room body = {.data = out->data + c->header_bytes, .size = out->size - c->header_bytes};
    TL_TRY(tl_pipeline_encode(&c->inner, in, &body, err));
    bool skips = body.size > in.size;
    for (int i = 0; i < c->inner.count; i++)
        skips &= !c->inner.stages[i].ops->checksum && !c->inner.stages[i].with_checksum;
    if (skips) memcpy(body.data, in.data, (size_t)(body.size = in.size));
    memset(out->data, 0, (size_t)c->header_bytes);
    if (!skips && c->header_bytes) out->data[0] = (char)(tl_bit(c->inner.count) - 1);
    out->size = c->header_bytes + body.size;
    return TL_OK;
}

static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const conditional *c = self->detail;
    if (in.size < c->header_bytes) return tl_stage_damaged("conditional", err);
    for (int i = 0; i < c->header_bytes; i++)
        if ((unsigned char)in.data[i] >> (i ? 0 : c->inner.count))
            return tl_undecodable(err, "The chunk's header names a codec that is not listed");
    tl_pipeline passed = {0};
    for (int i = 0; i < c->inner.count; i++)
        if (in.data[0] >> i & 1) passed.stages[passed.count++] = c->inner.stages[i];
    const tl_bytes body = {.data = in.data + c->header_bytes, .size = in.size - c->header_bytes};
    return tl_pipeline_decode_within(&passed, body, out, err);
}

tl_code tl_make_conditional(tl_arena *arena, const tl_pipeline *inner, int header_bytes,
                            tl_compressor *out, tl_error *err)
{
    static const tl_compressor_ops ops = {.name = "conditional",
                                          .bound_for = bound,
                                          .encode = encode,
                                          .decode_for = decode,
                                          .best_ratio = 1 << 22};
    conditional *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    *c = (conditional){.inner = *inner, .header_bytes = header_bytes};
    *out = (tl_compressor){.ops = &ops, .detail = c};
    return TL_OK;
}
