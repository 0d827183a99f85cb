/* Checksums of 32 bits. */
#include "compress/compress.h"

#include <isa-l/crc.h>
#include <libdeflate.h>

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int leads = self->ops != &tl_crc32c;
    TL_TRY(tl_json_member_choice(options, "location", TL_NAMES("end", "start"), &leads, err));
    self->leads = leads;
    return TL_OK;
}

static uint32_t crc32c(tl_bytes in)
{
    uint32_t crc = UINT32_MAX;
    for (int64_t at = 0; at < in.size; at += TL_GIB)
        crc = crc32_iscsi((unsigned char *)in.data + at, (int)tl_min(in.size - at, TL_GIB), crc);
    return ~crc;
}

uint32_t tl_crc32_continue(uint32_t crc, const char *data, int64_t size)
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
uint32_t tl_crc32_join(uint32_t first, uint32_t second, int64_t second_size)
{
    for (uint32_t power = 1u << 23; second_size; second_size >>= 1, power = multiply(power, power))
        if (second_size & 1) first = multiply(first, power);
    return first ^ second;
}

static uint32_t crc32(tl_bytes in)
{
    return libdeflate_crc32(0, in.data, (size_t)in.size);
}

static uint32_t adler32(tl_bytes in)
{
    return libdeflate_adler32(1, in.data, (size_t)in.size);
}

/* Modulo 65535, where only a sum of zeros is 0. */
static uint64_t fold(uint64_t sum)
{
    return sum ? (sum - 1) % 65535 + 1 : 0;
}

/* HDF5's variant: words are big-endian, and an odd byte at the end is the high half of one. */
static uint32_t fletcher32(tl_bytes in)
{
    const unsigned char *data = (const unsigned char *)in.data;
    uint64_t low = 0, high = 0;
    for (int64_t at = 0; at < in.size;) {
        for (const int64_t end = tl_min(at + TL_MIB, in.size); at < end; at += 2) {
            low += (uint64_t)data[at] << 8 | (at + 1 < in.size ? data[at + 1] : 0u);
            high += low;
        }
        low = fold(low);
        high = fold(high);
    }
    return (uint32_t)(high << 16 | low);
}

const tl_compressor_ops tl_adler32 = {
    .name = "adler32", .configure = configure, .checksum = adler32, .decoder_option = "location"};
const tl_compressor_ops tl_crc32 = {
    .name = "crc32", .configure = configure, .checksum = crc32, .decoder_option = "location"};
const tl_compressor_ops tl_crc32c = {
    .name = "crc32c", .configure = configure, .checksum = crc32c, .decoder_option = "location"};
const tl_compressor_ops tl_fletcher32 = {.name = "fletcher32", .checksum = fletcher32};
