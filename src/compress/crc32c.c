/* CRC-32C, through ISA-L. */
#include "compress/compress.h"

#include <isa-l/crc.h>

static uint32_t checksum(tl_bytes in)
{
    uint32_t crc = UINT32_MAX;
    for (int64_t at = 0; at < in.size; at += TL_GIB)
        crc = crc32_iscsi((unsigned char *)in.data + at, (int)tl_min(in.size - at, TL_GIB), crc);
    return ~crc;
}

const tl_compressor_ops tl_crc32c = {.name = "crc32c", .checksum = checksum};
