/* LZMA, through liblzma. */
#include "compress/compress.h"

#include <lzma.h>

/* The strongest preset needs 65 MiB. A stream may claim far more, which only a large chunk uses. */
#define DECODER_MEMORY (160 * TL_MIB)

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    self->level = LZMA_PRESET_DEFAULT;
    return tl_configure_level(self, options, "preset", 0, 9, err);
}

static int64_t bound(int64_t size)
{
    return (int64_t)lzma_stream_buffer_bound((size_t)size);
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    lzma_options_lzma options;
    if (lzma_lzma_preset(&options, (uint32_t)self->level))
        return tl_fail(err, TL_INTERNAL, "liblzma lacks preset %d", self->level);
    /* A dictionary larger than the input only costs time and memory, on both sides. */
    options.dict_size = (uint32_t)tl_min(options.dict_size, tl_max(in.size, LZMA_DICT_SIZE_MIN));
    lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
    size_t used = 0;
    lzma_ret status =
        lzma_stream_buffer_encode(filters, LZMA_CHECK_CRC64, NULL, (const uint8_t *)in.data,
                                  (size_t)in.size, (uint8_t *)out->data, &used, (size_t)out->size);
    if (status == LZMA_MEM_ERROR) return tl_no_memory(err);
    out->size = (int64_t)used;
    return status ? tl_fail(err, TL_INTERNAL, "xz failed (%d)", status) : TL_OK;
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    lzma_stream stream = {.next_in = (const uint8_t *)in.data,
                          .avail_in = (size_t)in.size,
                          .next_out = (uint8_t *)out->data,
                          .avail_out = (size_t)out->size};
    lzma_ret status = lzma_auto_decoder(&stream, (uint64_t)DECODER_MEMORY + (uint64_t)out->size,
                                        LZMA_CONCATENATED);
    while (status == LZMA_OK) status = lzma_code(&stream, LZMA_FINISH);
    lzma_end(&stream);
    if (status == LZMA_MEM_ERROR) return tl_no_memory(err);
    if (status == LZMA_MEMLIMIT_ERROR)
        return tl_undecodable(err, "The xz data asks for a dictionary far larger than the chunk");
    if (status == LZMA_BUF_ERROR && stream.avail_in)
        return tl_decodes_too_long("xz", out->size, err);
    if (status != LZMA_STREAM_END)
        return tl_undecodable(err, "The xz data is damaged or cut short");
    out->size -= (int64_t)stream.avail_out;
    return TL_OK;
}

const tl_compressor_ops tl_xz = {
    .name = "xz", .configure = configure, .bound = bound, .encode = encode, .decode = decode};
