/* The compression methods and the checksum of zip archives. */
#ifndef TL_COMPRESS_ZIP_METHODS_H
#define TL_COMPRESS_ZIP_METHODS_H

#include "compress/compress.h"

typedef struct tl_zip_method {
    int number;
    const char *name;
    tl_code (*decode)(tl_bytes in, tl_room *out, tl_error *err); /* NULL if we lack it. */
    int64_t best_ratio; /* No data shrinks by more, so a larger claim is false. */
} tl_zip_method;

/* NULL for an unknown number, and for 0, which is no compression. */
const tl_zip_method *tl_zip_method_of(int number);

/* Continues a CRC-32, which starts at 0. */
uint32_t tl_zip_crc(uint32_t crc, const char *data, int64_t size);

/* The CRC-32 of two runs of bytes in a row, from that of each. */
uint32_t tl_zip_crc_join(uint32_t first, uint32_t second, int64_t second_size);

#endif
