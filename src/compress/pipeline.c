/* Runs compressors and checksums one after another. */
#include "compress/compress.h"

#include <inttypes.h>

#include "base/scratch.h"

enum { CHECKSUM_BYTES = 4 };

tl_code tl_decodes_too_long(const char *name, int64_t room, tl_error *err)
{
    return tl_undecodable(err, "The %s data holds more than the expected %" PRId64 " bytes", name,
                          room);
}

tl_code tl_configure_level(tl_compressor *self, const tl_json *options, const char *key, int min,
                           int max, tl_error *err)
{
    int64_t level = self->level;
    TL_TRY(tl_json_member_int(options, key, min, max, &level, err));
    self->level = (int)level;
    return TL_OK;
}

tl_code tl_pipeline_add(tl_pipeline *pipeline, const tl_compressor_ops *ops, const tl_json *options,
                        int element_size, tl_error *err)
{
    if (pipeline->count == TL_MAX_STAGES)
        return tl_invalid(err, "More than the limit of %d compressors and checksums",
                          TL_MAX_STAGES);
    tl_compressor stage = {.ops = ops, .element_size = pipeline->count ? 1 : element_size};
    if (ops->configure) TL_TRY(ops->configure(&stage, options, err));
    pipeline->stages[pipeline->count++] = stage;
    return TL_OK;
}

static int64_t bound_after(const tl_pipeline *pipeline, int stages, int64_t size)
{
    for (int i = 0; i < stages && size < INT64_MAX / 4; i++) {
        const tl_compressor_ops *ops = pipeline->stages[i].ops;
        size = ops->checksum ? size + CHECKSUM_BYTES : ops->bound(size);
    }
    return size;
}

int64_t tl_pipeline_bound(const tl_pipeline *pipeline, int64_t size)
{
    return bound_after(pipeline, pipeline->count, size);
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

tl_code tl_pipeline_encode(const tl_pipeline *pipeline, tl_bytes in, tl_room *out, tl_error *err)
{
    /* Every stage leaves its result in `out`; a second compressor first moves its input aside. */
    tl_scratch aside = {0};
    tl_code rc = TL_OK;
    for (int i = 0; i <= pipeline->count && !rc; i++) {
        const tl_compressor *stage = i < pipeline->count ? &pipeline->stages[i] : NULL;
        if (!stage || stage->ops->checksum) {
            if (in.data != out->data) in.data = memcpy(out->data, in.data, (size_t)in.size);
            if (!stage) break;
            tl_store_le32(out->data + in.size, stage->ops->checksum(in));
            in.size += CHECKSUM_BYTES;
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

static tl_code strip_checksum(const tl_compressor_ops *ops, tl_bytes *in, tl_error *err)
{
    if (in->size < CHECKSUM_BYTES)
        return tl_undecodable(err, "The data is too short to end in a %s checksum", ops->name);
    in->size -= CHECKSUM_BYTES;
    uint32_t stored = tl_load_le32(in->data + in->size), computed = ops->checksum(*in);
    if (stored == computed) return TL_OK;
    return tl_fail(err, TL_DATA_LOSS, "The %s checksum is 0x%08x but the data gives 0x%08x",
                   ops->name, stored, computed);
}

tl_code tl_pipeline_decode(const tl_pipeline *pipeline, tl_bytes in, char *out, int64_t size,
                           const char **result, tl_error *err)
{
    tl_scratch between[2] = {{0}};
    tl_code rc = TL_OK;
    for (int i = pipeline->count, turn = 0; i-- > 0 && !rc;) {
        const tl_compressor_ops *ops = pipeline->stages[i].ops;
        if (ops->checksum) {
            rc = strip_checksum(ops, &in, err);
            continue;
        }
        tl_room room = {out, limit_after(pipeline, i, size)};
        if (i > 0) {
            turn = !turn;
            rc = tl_scratch_reserve(&between[turn], room.size, 0, err);
            room.data = between[turn].data;
        }
        if (!rc) rc = ops->decode(in, &room, err);
        in = (tl_bytes){room.data, room.size};
    }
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
