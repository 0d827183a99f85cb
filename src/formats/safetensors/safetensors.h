/* The safetensors format: eight bytes that give the size of a JSON header, the header, and then the
 * elements of each tensor, little-endian, in C order and without gaps. */
#ifndef TL_FORMATS_SAFETENSORS_SAFETENSORS_H
#define TL_FORMATS_SAFETENSORS_SAFETENSORS_H

#include "formats/model.h"

#define TL_SAFETENSORS_SUFFIX ".safetensors"
#define TL_SAFETENSORS_INDEX_SUFFIX ".safetensors.index.json"
#define TL_SAFETENSORS_METADATA "__metadata__" /* The one member of a header that is no tensor. */
enum { TL_SAFETENSORS_MAX_HEADER = 100000000 };

extern const tl_format tl_safetensors_format;
extern const tl_reference_provider tl_virtual_zarr_store;

/* ---- Types (types.c) ---- */

typedef struct tl_tensor_type {
    const char *name;  /* In a header, as "BF16". */
    const char *dtype; /* For tl_dtype_find. */
    int bits;          /* Of an element in the file. Below 8 they are packed; see kernel/bits.h. */
} tl_tensor_type;

/* Both give NULL if the format has no such type. */
const tl_tensor_type *tl_tensor_type_named(const char *name);
const tl_tensor_type *tl_tensor_type_of(const tl_dtype *dtype);

/* A tensor's bytes in the file. Fails if they overflow, or if packed elements end inside a byte. */
tl_code tl_tensor_size(const tl_tensor_type *type, int rank, const int64_t *shape, int64_t *out,
                       tl_error *err);

/* ---- Headers (header.c). The arena holds them. ---- */

typedef struct tl_tensor {
    const char *name;
    const tl_tensor_type *type;
    int rank;
    const int64_t *shape;
    int64_t offset, size; /* Bytes, from the start of the file. */
} tl_tensor;

typedef struct tl_tensor_header {
    size_t count;
    const tl_tensor *tensors; /* In the order of strcmp. */
    const tl_json *metadata;  /* An object of strings, or NULL. */
    int64_t file_size;
} tl_tensor_header;

/* Reads and checks the whole header. A file that the format forbids is TL_FAILED_PRECONDITION, and
 * one that is cut short TL_DATA_LOSS. Errors do not name the file. */
tl_code tl_tensor_header_read(tl_arena *arena, tl_object *file, tl_tensor_header *out,
                              tl_error *err);

/* NULL if there is none. */
const tl_tensor *tl_tensor_find(const tl_tensor_header *header, const char *name);

/* ---- Writing (write.c) ---- */

typedef struct tl_new_tensor {
    size_t index; /* The caller's number for it. Among tensors of one width it is their order. */
    const tl_json *name;
    int rank;
    const int64_t *shape;
    const tl_tensor_type *type;
    int64_t size;
} tl_new_tensor;

/* Sets `type` and `size`, or fails if the format cannot hold the tensor. */
tl_code tl_new_tensor_check(tl_new_tensor *tensor, const tl_dtype *dtype, tl_error *err);

/* Puts checked tensors in the order of the file, and makes all that goes before their elements.
 * `metadata` is an object of strings, or NULL. */
tl_code tl_tensors_lay_out(tl_arena *arena, tl_new_tensor *tensors, size_t count,
                           const tl_json *metadata, tl_bytes *head, tl_error *err);

/* For each tensor set `bits`, append its elements as they are in memory, and end it. */
typedef struct tl_tensor_output {
    tl_sink *sink;
    int bits;
    int64_t waiting; /* Elements of a packed type, until they fill whole bytes. */
    char elements[4096];
} tl_tensor_output;

tl_code tl_tensor_append(tl_tensor_output *out, tl_bytes run, tl_error *err);
tl_code tl_tensor_end(tl_tensor_output *out, tl_error *err);

#endif
