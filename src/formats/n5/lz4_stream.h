/* LZ4 in the framing of Java's LZ4BlockOutputStream, which is what N5 means by "lz4". */
#ifndef TL_FORMATS_N5_LZ4_STREAM_H
#define TL_FORMATS_N5_LZ4_STREAM_H

#include "compress/compress.h"

extern const tl_compressor_ops tl_lz4_stream;

#endif
