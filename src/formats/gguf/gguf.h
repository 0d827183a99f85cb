/* GGUF, the format of llama.cpp: typed metadata, a table of tensors, and their aligned data. */
#ifndef TL_FORMATS_GGUF_GGUF_H
#define TL_FORMATS_GGUF_GGUF_H

#include "formats/container.h"

/* ---- Types (blocks.c) ---- */

enum { TL_GGUF_LONGEST_BLOCK = 256 };

/* A quantized type stores each run of `elements` along the last dimension as a block of `bytes`. */
typedef struct tl_gguf_type {
    const char *name;
    int elements, bytes;
    const char *dtype; /* Of a type that is not quantized. */
    /* NULL for a quantized type that is not supported. */
    void (*dequantize)(const unsigned char *block, float *out);
} tl_gguf_type;

/* NULL for a number that is not known. */
const tl_gguf_type *tl_gguf_type_of(uint64_t number);

/* ---- The header (header.c) ---- */

typedef struct tl_gguf_tensor {
    const char *name;
    uint32_t type;
    int rank;
    const int64_t *shape; /* Outermost first, which is the reverse of the file's order. */
    int64_t offset;       /* From the start of the file. */
} tl_gguf_tensor;

typedef struct tl_gguf_header {
    const tl_json *metadata;
    size_t count;
    tl_gguf_tensor *tensors; /* Sorted. */
    bool big_endian;
    int64_t file_size;
} tl_gguf_header;

/* The arena holds it. */
tl_code tl_gguf_read_header(tl_arena *arena, tl_object *file, tl_gguf_header *out, tl_error *err);

/* ---- dequantize.c ---- */

/* Call it after tl_plain_describe_flat, which has taken the float32 values for the file. `blocks`
 * is their range in the real one. */
tl_code tl_gguf_derive(tl_description *description, const tl_gguf_type *type, tl_range blocks,
                       int64_t file_size, tl_error *err);

#endif
