/* The compression methods of zip archives. */
#ifndef TL_STORES_ZIP_METHODS_H
#define TL_STORES_ZIP_METHODS_H

#include "compress/compress.h"

typedef struct tl_zip_method {
    int number;
    const char *name;
    const tl_compressor_ops *ops; /* NULL if we lack it. */
} tl_zip_method;

/* NULL for an unknown number, and for 0, which is no compression. */
const tl_zip_method *tl_zip_method_of(int number);

#endif
