/* Decodes the entries of zip archives, two of whose methods lack their usual wrappers. */
#include "stores/zip/methods.h"

#include <libdeflate.h>
#include <lzma.h>
#include <stdlib.h>

static tl_code decode_deflate(tl_bytes in, tl_room *out, tl_error *err)
{
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (!state) return tl_no_memory(err);
    size_t made = 0;
    const enum libdeflate_result result = libdeflate_deflate_decompress(
        state, in.data, (size_t)in.size, out->data, (size_t)out->size, &made);
    libdeflate_free_decompressor(state);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE)
        return tl_decodes_too_long("deflate", out->size, err);
    out->size = (int64_t)made;
    return result ? tl_undecodable(err, "The deflate data is damaged or cut short") : TL_OK;
}

/* A version, the length of the properties, the properties, and a stream that may have no end mark.
 */
static tl_code decode_lzma(tl_bytes in, tl_room *out, tl_error *err)
{
    enum { PROPERTIES_AT = 4, PROPERTIES = 5, HEADER = PROPERTIES_AT + PROPERTIES };
    const uint8_t *bytes = (const uint8_t *)in.data;
    lzma_filter filters[] = {{LZMA_FILTER_LZMA1, NULL}, {LZMA_VLI_UNKNOWN, NULL}};
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status =
        in.size < HEADER || bytes[2] != PROPERTIES || bytes[3]
            ? LZMA_DATA_ERROR
            : lzma_properties_decode(filters, NULL, bytes + PROPERTIES_AT, PROPERTIES);
    if (status == LZMA_OK) {
        /* No match reaches further back than the output is long, whatever the header claims. */
        lzma_options_lzma *options = filters[0].options;
        options->dict_size = (uint32_t)tl_min(options->dict_size, out->size + LZMA_DICT_SIZE_MIN);
        status = lzma_raw_decoder(&stream, filters);
        stream.next_in = bytes + HEADER;
        stream.avail_in = (size_t)(in.size - HEADER);
        stream.next_out = (uint8_t *)out->data;
        stream.avail_out = (size_t)out->size;
    }
    while (status == LZMA_OK && stream.avail_out) status = lzma_code(&stream, LZMA_RUN);
    out->size = (int64_t)stream.total_out;
    lzma_end(&stream);
    free(filters[0].options);
    if (status == LZMA_OK || status == LZMA_STREAM_END) return TL_OK;
    return status == LZMA_MEM_ERROR ? tl_no_memory(err)
                                    : tl_undecodable(err, "The LZMA data is damaged or cut short");
}

static const tl_compressor_ops deflate = {.decode = decode_deflate, .best_ratio = 1032},
                               lzma = {.decode = decode_lzma, .best_ratio = 1 << 14};

const tl_zip_method *tl_zip_method_of(int number)
{
    static const tl_zip_method methods[] = {
        {.number = 8, .name = "deflate", .ops = &deflate},
        {.number = 9, .name = "Deflate64"},
        {.number = 12, .name = "bzip2", .ops = &tl_bzip2},
        {.number = 14, .name = "LZMA", .ops = &lzma},
        {.number = 20, .name = "zstd", .ops = &tl_zstd}, /* The number that zstd had at first. */
        {.number = 93, .name = "zstd", .ops = &tl_zstd},
        {.number = 95, .name = "xz", .ops = &tl_xz},
        {.number = 98, .name = "PPMd"},
    };
    for (size_t i = 0; i < TL_COUNT(methods); i++)
        if (methods[i].number == number) return &methods[i];
    return NULL;
}
