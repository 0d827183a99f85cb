/* Zstandard. */
#include "compress/compress.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "memory/context_pool.h"

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    TL_TRY(tl_configure_level(self, options, "level", ZSTD_minCLevel(), ZSTD_maxCLevel(), err));
    return tl_json_member_bool(options, "checksum", &self->with_checksum, err);
}

static int64_t bound(int64_t size)
{
    return (int64_t)ZSTD_compressBound((size_t)size);
}

static void free_encoder(void *context)
{
    ZSTD_freeCCtx(context);
}

static void free_decoder(void *context)
{
    ZSTD_freeDCtx(context);
}

static tl_context_pool decoders = {.destroy = free_decoder};

/* A context that has taken small inputs for a while frees its tables, and allocates them again for
 * the next large one. So inputs of very different sizes do not share one. */
static tl_context_pool *encoders_for(int64_t size)
{
    static tl_context_pool pools[] = {{free_encoder}, {free_encoder}, {free_encoder}};
    return &pools[(size > 8 * TL_KIB) + (size > 128 * TL_KIB)];
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    tl_context_pool *encoders = encoders_for(in.size);
    ZSTD_CCtx *context = tl_context_pool_take(encoders);
    if (!context) context = ZSTD_createCCtx();
    if (!context) return tl_no_memory(err);
    ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, self->level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, self->with_checksum);
    size_t size = ZSTD_compress2(context, out->data, (size_t)out->size, in.data, (size_t)in.size);
    tl_context_pool_give(encoders, context);
    if (ZSTD_isError(size))
        return tl_fail(err, TL_RESOURCE_EXHAUSTED, "zstd failed: %s", ZSTD_getErrorName(size));
    out->size = (int64_t)size;
    return TL_OK;
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    ZSTD_DCtx *context = tl_context_pool_take(&decoders);
    if (!context) context = ZSTD_createDCtx();
    if (!context) return tl_no_memory(err);
    size_t size =
        ZSTD_decompressDCtx(context, out->data, (size_t)out->size, in.data, (size_t)in.size);
    tl_context_pool_give(&decoders, context);
    if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall)
        return tl_out_of_room("zstd", out, err);
    if (ZSTD_isError(size))
        return tl_undecodable(err, "The zstd data is damaged or cut short (%s)",
                              ZSTD_getErrorName(size));
    out->size = (int64_t)size;
    return TL_OK;
}

/* A run of 128 KiB takes four bytes. */
const tl_compressor_ops tl_zstd = {.name = "zstd",
                                   .configure = configure,
                                   .bound = bound,
                                   .encode = encode,
                                   .decode = decode,
                                   .best_ratio = 1 << 15};
