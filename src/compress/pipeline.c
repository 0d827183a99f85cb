/* Runs compressors and checksums one after another. */
#include "compress/stages.h"

#include <inttypes.h>

enum { CHECKSUM_BYTES = 4 };

tl_code tl_decodes_too_long(const char *name, int64_t room, tl_error *err)
{
    return tl_undecodable(err, "The %s data holds more than the expected %" PRId64 " bytes", name,
                          room);
}

tl_code tl_out_of_room(const char *name, tl_room *out, tl_error *err)
{
    const int64_t room = out->size;
    out->size = -1;
    return tl_decodes_too_long(name, room, err);
}

tl_code tl_configure_level(tl_compressor *self, const tl_json *options, const char *key, int min,
                           int max, tl_error *err)
{
    int64_t level = self->level;
    TL_TRY(tl_json_member_int(options, key, min, max, &level, err));
    self->level = (int)level;
    return TL_OK;
}

int64_t tl_stage_usual_bound(int64_t size)
{
    return size + size / 16 + 32;
}

tl_code tl_pipeline_push(tl_pipeline *pipeline, tl_compressor stage, tl_error *err)
{
    if (pipeline->count == TL_MAX_STAGES)
        return tl_invalid(err, "More than the limit of %d filters, compressors and checksums",
                          TL_MAX_STAGES);
    pipeline->stages[pipeline->count++] = stage;
    return TL_OK;
}

tl_code tl_pipeline_add(tl_pipeline *pipeline, const tl_compressor_ops *ops, const tl_json *options,
                        int element_size, tl_error *err)
{
    if (pipeline->count)
        element_size = (int)tl_max(pipeline->stages[pipeline->count - 1].output_element_size, 1);
    tl_compressor stage = {.ops = ops, .element_size = element_size};
    if (ops->configure) TL_TRY(ops->configure(&stage, options, err));
    return tl_pipeline_push(pipeline, stage, err);
}

static int64_t bound_after(const tl_pipeline *pipeline, int stages, int64_t size)
{
    for (int i = 0; i < stages && size < INT64_MAX / 4; i++) {
        const tl_compressor *stage = &pipeline->stages[i];
        size = stage->ops->checksum    ? size + CHECKSUM_BYTES
               : stage->ops->bound_for ? stage->ops->bound_for(stage, size)
                                       : stage->ops->bound(size);
    }
    return size;
}

/* A filter may shrink the data, so the last stage need not be the largest. */
int64_t tl_pipeline_bound(const tl_pipeline *pipeline, int64_t size)
{
    int64_t most = size;
    for (int i = 1; i <= pipeline->count; i++) most = tl_max(most, bound_after(pipeline, i, size));
    return most;
}

/* The index of the first stage that compresses; `count` if none does. */
static int first_compressor(const tl_pipeline *pipeline)
{
    int i = 0;
    while (i < pipeline->count && pipeline->stages[i].ops->checksum) i++;
    return i;
}

bool tl_pipeline_is_fixed(const tl_pipeline *pipeline)
{
    return first_compressor(pipeline) == pipeline->count;
}

bool tl_pipeline_can_hold(const tl_pipeline *pipeline, int64_t stored, int64_t decoded)
{
    for (const tl_compressor *s = pipeline->stages; s < pipeline->stages + pipeline->count; s++)
        stored = tl_mul_saturated(stored, tl_max(s->ops->best_ratio, 1));
    return decoded <= stored;
}

bool tl_pipeline_has_checksum(const tl_pipeline *pipeline)
{
    for (const tl_compressor *s = pipeline->stages; s < pipeline->stages + pipeline->count; s++)
        if (s->ops->checksum || s->with_checksum || s->ops->self_checking) return true;
    return false;
}

/* Other encoders may expand more than ours, and headers may carry names and comments. */
static int64_t limit_after(const tl_pipeline *pipeline, int stages, int64_t size)
{
    int64_t bound = bound_after(pipeline, stages, size);
    return stages > first_compressor(pipeline) ? tl_add_saturated(bound, bound / 2 + TL_MIB / 8)
                                               : bound;
}

int64_t tl_pipeline_stored_limit(const tl_pipeline *pipeline, int64_t size)
{
    return limit_after(pipeline, pipeline->count, size);
}

tl_code tl_pipeline_check_writable(const tl_pipeline *pipeline, tl_error *err)
{
    for (const tl_compressor *s = pipeline->stages; s < pipeline->stages + pipeline->count; s++)
        if (!s->ops->encode && !s->ops->checksum)
            return tl_fail(err, TL_UNIMPLEMENTED,
                           "The codec %s can be read but not written. Copy the array to another",
                           s->ops->name);
    return TL_OK;
}

tl_code tl_pipeline_encode(const tl_pipeline *pipeline, tl_bytes in, tl_room *out, tl_error *err)
{
    TL_TRY(tl_pipeline_check_writable(pipeline, err));
    /* Every stage leaves its result in `out`; a second compressor first moves its input aside. */
    tl_scratch aside = {0};
    tl_code rc = TL_OK;
    for (int i = 0; i <= pipeline->count && !rc; i++) {
        const tl_compressor *stage = i < pipeline->count ? &pipeline->stages[i] : NULL;
        if (!stage || stage->ops->checksum) {
            char *to = out->data + (stage && stage->leads ? CHECKSUM_BYTES : 0);
            if (in.data != to) in.data = memmove(to, in.data, (size_t)in.size);
            if (!stage) break;
            tl_store_le32(stage->leads ? out->data : to + in.size, stage->ops->checksum(in));
            in = (tl_bytes){out->data, in.size + CHECKSUM_BYTES};
            continue;
        }
        if (in.data == out->data) {
            rc = tl_scratch_reserve(&aside, in.size, 0, err);
            if (rc) break;
            in.data = memcpy(aside.data, in.data, (size_t)in.size);
        }
        tl_room room = *out;
        rc = stage->ops->encode(stage, in, &room, err);
        in = (tl_bytes){room.data, room.size};
    }
    out->size = in.size;
    tl_scratch_release(&aside);
    return rc;
}

static tl_code strip_checksum(const tl_compressor *stage, tl_bytes *in, tl_error *err)
{
    const tl_compressor_ops *ops = stage->ops;
    if (in->size < CHECKSUM_BYTES)
        return tl_undecodable(err, "The data is too short to have a %s checksum", ops->name);
    in->size -= CHECKSUM_BYTES;
    const uint32_t stored = tl_load_le32(in->data + (stage->leads ? 0 : in->size));
    if (stage->leads) in->data += CHECKSUM_BYTES;
    const uint32_t computed = ops->checksum(*in);
    if (stored == computed) return TL_OK;
    return tl_fail(err, TL_DATA_LOSS, "The %s checksum is 0x%08x but the data gives 0x%08x",
                   ops->name, stored, computed);
}

static tl_code decode_stage(const tl_compressor *stage, tl_bytes in, tl_room *out, tl_error *err)
{
    return stage->ops->decode_for ? stage->ops->decode_for(stage, in, out, err)
                                  : stage->ops->decode(in, out, err);
}

/* Leaves the result in `*data`: in `out`, in `between`, or where it was. */
static tl_code decode_stages(const tl_pipeline *pipeline, tl_bytes *data, tl_room *out,
                             tl_scratch between[static 2], tl_error *err)
{
    for (int i = pipeline->count, turn = 0; i-- > 0;) {
        const tl_compressor *stage = &pipeline->stages[i];
        if (stage->ops->checksum) {
            TL_TRY(strip_checksum(stage, data, err));
            continue;
        }
        tl_room room = {out->data, limit_after(pipeline, i, out->size)};
        if (i > 0) {
            turn = !turn;
            TL_TRY(tl_scratch_reserve(&between[turn], room.size, 0, err));
            room.data = between[turn].data;
        }
        const tl_code rc = decode_stage(stage, *data, &room, err);
        if (room.size < 0) out->size = -1;
        if (rc) return rc;
        *data = (tl_bytes){room.data, room.size};
    }
    return TL_OK;
}

tl_code tl_pipeline_decode(const tl_pipeline *pipeline, tl_bytes in, char *out, int64_t size,
                           const char **result, tl_error *err)
{
    tl_scratch between[2] = {{0}};
    tl_code rc = decode_stages(pipeline, &in, &(tl_room){out, size}, between, err);
    if (!rc && in.size != size)
        rc = tl_undecodable(err, "The chunk holds %" PRId64 " bytes, but %" PRId64 " are expected",
                            in.size, size);
    if (!rc && in.data != out && !tl_pipeline_is_fixed(pipeline))
        in.data = memcpy(out, in.data, (size_t)size);
    *result = in.data;
    tl_scratch_release(&between[0]);
    tl_scratch_release(&between[1]);
    return rc;
}

tl_code tl_pipeline_decode_within(const tl_pipeline *pipeline, tl_bytes in, tl_room *out,
                                  tl_error *err)
{
    tl_scratch between[2] = {{0}};
    tl_code rc = decode_stages(pipeline, &in, out, between, err);
    if (!rc && in.size > out->size) rc = tl_out_of_room("decoded", out, err);
    if (!rc && in.size && in.data != out->data) memcpy(out->data, in.data, (size_t)in.size);
    if (!rc) out->size = in.size;
    tl_scratch_release(&between[0]);
    tl_scratch_release(&between[1]);
    return rc;
}

/* gzip ends with the length of its last member, which is nearly always the only one. */
static int64_t first_room(const tl_compressor *stage, tl_bytes in)
{
    if (stage->ops != &tl_gzip || in.size < 4 || in.data[0] != 0x1f)
        return 8 * in.size + 64 * TL_KIB;
    return tl_clamp(tl_load_le32(in.data + in.size - 4), TL_KIB, tl_gzip.best_ratio * in.size);
}

/* The room grows only while the data keeps filling it. */
static tl_code decode_growing(const tl_compressor *stage, tl_bytes *data, int64_t plausible,
                              tl_limit limit, tl_scratch *space, tl_error *err)
{
    const int64_t most = tl_min(plausible, tl_limit_value(limit));
    for (int64_t size = tl_min(first_room(stage, *data), most);; size = tl_min(4 * size, most)) {
        tl_scratch_release(space);
        TL_TRY(tl_scratch_reserve(space, size, 0, err));
        tl_room room = {space->data, size};
        const tl_code rc = decode_stage(stage, *data, &room, err);
        if (!rc) *data = (tl_bytes){room.data, room.size};
        if (!rc || room.size >= 0 || size == plausible) return rc;
        if (size == most)
            return tl_limit_exceeded(limit, err, "What the %s data decodes to", stage->ops->name);
    }
}

tl_code tl_pipeline_decode_any(const tl_pipeline *pipeline, tl_bytes in, int64_t plausible,
                               tl_limit limit, tl_scratch *space, tl_bytes *result, tl_error *err)
{
    tl_scratch spare = {0};
    tl_code rc = TL_OK;
    for (int i = pipeline->count; i-- > 0 && !rc;) {
        const tl_compressor *stage = &pipeline->stages[i];
        if (stage->ops->checksum) {
            rc = strip_checksum(stage, &in, err);
            continue;
        }
        const tl_scratch held = *space;
        *space = spare;
        spare = held;
        rc = decode_growing(stage, &in, limit_after(pipeline, i, plausible), limit, space, err);
    }
    *result = in;
    tl_scratch_release(&spare);
    return rc;
}

tl_code tl_decode_any(const tl_compressor_ops *ops, tl_bytes in, int64_t plausible, tl_limit limit,
                      tl_scratch *space, tl_bytes *result, tl_error *err)
{
    *result = in;
    return decode_growing(&(tl_compressor){.ops = ops}, result, plausible, limit, space, err);
}
