/* Writes a blosc frame of one block, in which each byte plane is a stream of its own.
 *
 * Exponents then get their own Huffman table, and zstd all but skips its search for matches, which
 * in weights finds only chance ones. c-blosc reads such frames, but offers neither setting.
 */
#include <blosc.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "compress/blosc_blocks.h"
#include "kernel/plane.h"
#include "memory/context_pool.h"

/* Outside the first two limits a reader takes a block to be one stream. */
enum { MOST_PLANES = 16, SMALLEST_PLANE = 128, LARGEST_BLOCK = 1 << 20 };
enum { FIRST_STREAM = TL_BLOCK_HEADER + 4, LENGTH_BYTES = 4 };

static void free_encoder(void *context)
{
    ZSTD_freeCCtx(context);
}

static tl_context_pool encoders = {.destroy = free_encoder};

static ZSTD_CCtx *take_encoder(void)
{
    ZSTD_CCtx *context = tl_context_pool_take(&encoders);
    if (!context) context = ZSTD_createCCtx();
    if (!context) return NULL;
    ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7);
    ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, 6);
    return context;
}

/* A stream as long as its plane is the plane itself. Spares readers a decoding that gains little.
 */
static tl_code add_stream(tl_bytes plane, tl_scratch *packed, tl_room *out, int64_t limit,
                          tl_error *err)
{
    TL_TRY(tl_scratch_reserve(packed, (int64_t)ZSTD_compressBound((size_t)plane.size), 0, err));
    ZSTD_CCtx *encoder = take_encoder();
    if (!encoder) return tl_no_memory(err);
    const size_t size = ZSTD_compress2(encoder, packed->data, (size_t)packed->capacity, plane.data,
                                       (size_t)plane.size);
    tl_context_pool_give(&encoders, encoder);
    if (ZSTD_isError(size))
        return tl_fail(err, TL_RESOURCE_EXHAUSTED, "zstd failed: %s", ZSTD_getErrorName(size));
    if ((int64_t)size < plane.size - plane.size / 64)
        plane = (tl_bytes){packed->data, (int64_t)size};
    char *to = out->data + out->size;
    out->size += LENGTH_BYTES + plane.size;
    if (out->size > limit) return TL_OK;
    tl_store_le32(to, (uint32_t)plane.size);
    memcpy(to + LENGTH_BYTES, plane.data, (size_t)plane.size);
    return TL_OK;
}

static void add_header(tl_room frame, int element_size, int64_t decoded_size)
{
    const unsigned char start[] = {BLOSC_VERSION_FORMAT, BLOSC_ZSTD_VERSION_FORMAT,
                                   BLOSC_ZSTD_FORMAT << 5 | BLOSC_DOSHUFFLE,
                                   (unsigned char)element_size};
    const int64_t sizes[] = {decoded_size, decoded_size, frame.size, FIRST_STREAM};
    memcpy(frame.data, start, sizeof start);
    for (size_t i = 0; i < TL_COUNT(sizes); i++)
        tl_store_le32(frame.data + sizeof start + 4 * i, (uint32_t)sizes[i]);
}

tl_code tl_blosc_encode_planes(tl_bytes in, int element_size, tl_room *out, bool *done,
                               tl_error *err)
{
    const int64_t count = in.size / element_size, limit = in.size + BLOSC_MAX_OVERHEAD;
    *done = false;
    if (element_size > MOST_PLANES || in.size % element_size || count < SMALLEST_PLANE ||
        in.size > LARGEST_BLOCK)
        return TL_OK;
    tl_scratch plane = {0}, packed = {0};
    tl_room frame = {out->data, FIRST_STREAM};
    tl_code rc = tl_scratch_reserve(&plane, count, 0, err);
    for (int k = 0; k < element_size && !rc && frame.size <= limit; k++) {
        tl_plane_run(plane.data, in.data + k, (tl_line){.count = 1, .to = 0, .from = 0},
                     (tl_line){.count = count, .to = 1, .from = element_size},
                     &(tl_element_op){.size = 1});
        rc = add_stream((tl_bytes){plane.data, count}, &packed, &frame, limit, err);
    }
    tl_scratch_release(&packed);
    tl_scratch_release(&plane);
    if (rc || frame.size > limit) return rc;
    add_header(frame, element_size, in.size);
    *out = frame;
    *done = true;
    return TL_OK;
}
