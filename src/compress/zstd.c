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

static ZSTD_DCtx *take_decoder(void)
{
    ZSTD_DCtx *context = tl_context_pool_take(&decoders);
    return context ? context : ZSTD_createDCtx();
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    ZSTD_DCtx *context = take_decoder();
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

/* Whether it is one whole frame, which declares this size and has no checksum. */
static bool is_plain_frame(tl_bytes in, int64_t size)
{
    enum { DESCRIPTOR_AT = 4, HAS_CHECKSUM = 4 };
    return ZSTD_getFrameContentSize(in.data, (size_t)in.size) == (uint64_t)size &&
           !(in.data[DESCRIPTOR_AT] & HAS_CHECKSUM) &&
           ZSTD_findFrameCompressedSize(in.data, (size_t)in.size) == (size_t)in.size;
}

/* The streaming decoder works in whole blocks, and is given only the input that it asks for. Its
 * window costs a copy, and stays with the context, so a frame that needs a large one is left out.
 */
static bool decode_start(tl_bytes in, int64_t size, tl_room out)
{
    enum { LARGEST_WINDOW_BITS = 23 };
    const int64_t decoded = tl_ceil_div(out.size, ZSTD_BLOCKSIZE_MAX) * ZSTD_BLOCKSIZE_MAX;
    if (decoded > size - size / 8 || !is_plain_frame(in, size)) return false;
    ZSTD_DCtx *context = take_decoder();
    if (!context) return false;
    ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, LARGEST_WINDOW_BITS);
    ZSTD_inBuffer from = {.src = in.data};
    ZSTD_outBuffer to = {.dst = out.data, .size = (size_t)out.size};
    size_t wanted = ZSTD_initDStream(context);
    while (wanted && !ZSTD_isError(wanted) && to.pos < to.size &&
           wanted <= (size_t)in.size - from.size) {
        from.size += wanted;
        wanted = ZSTD_decompressStream(context, &to, &from);
    }
    ZSTD_DCtx_reset(context, ZSTD_reset_session_and_parameters);
    tl_context_pool_give(&decoders, context);
    return !ZSTD_isError(wanted) && to.pos == to.size;
}

/* A run of 128 KiB takes four bytes. */
const tl_compressor_ops tl_zstd = {.name = "zstd",
                                   .configure = configure,
                                   .bound = bound,
                                   .encode = encode,
                                   .decode = decode,
                                   .decode_start = decode_start,
                                   .best_ratio = 1 << 15};
