/* Decodes the entries of zip archives, two of whose methods lack their usual wrappers. */
#include "compress/zip_methods.h"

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

static tl_code decode_bzip2(tl_bytes in, tl_room *out, tl_error *err)
{
    return tl_bzip2.decode(in, out, err);
}

static tl_code decode_zstd(tl_bytes in, tl_room *out, tl_error *err)
{
    return tl_zstd.decode(in, out, err);
}

static tl_code decode_xz(tl_bytes in, tl_room *out, tl_error *err)
{
    return tl_xz.decode(in, out, err);
}

const tl_zip_method *tl_zip_method_of(int number)
{
    static const tl_zip_method methods[] = {
        {8, "deflate", decode_deflate, 1032},
        {9, "Deflate64", NULL, 0},
        {12, "bzip2", decode_bzip2, 1 << 22},
        {14, "LZMA", decode_lzma, 1 << 14},
        {20, "zstd", decode_zstd, 1 << 15}, /* The number that zstd had at first. */
        {93, "zstd", decode_zstd, 1 << 15},
        {95, "xz", decode_xz, 1 << 14},
        {98, "PPMd", NULL, 0},
    };
    for (size_t i = 0; i < TL_COUNT(methods); i++)
        if (methods[i].number == number) return &methods[i];
    return NULL;
}

uint32_t tl_zip_crc(uint32_t crc, const char *data, int64_t size)
{
    return size ? libdeflate_crc32(crc, data, (size_t)size) : crc;
}

/* Polynomials over GF(2), modulo the CRC's own. The highest bit is the constant term. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1, b = b >> 1 ^ (b & 1 ? 0xedb88320 : 0))
        if (a >> 31) product ^= b;
    return product;
}

/* Each byte that follows multiplies the first CRC by x^8. */
uint32_t tl_zip_crc_join(uint32_t first, uint32_t second, int64_t second_size)
{
    for (uint32_t power = 1u << 23; second_size; second_size >>= 1, power = multiply(power, power))
        if (second_size & 1) first = multiply(first, power);
    return first ^ second;
}
