/* The files of torch.save: a pickle whose tensors are views of storages that lie outside it. They
 * are entries of a zip archive, or in the legacy layout they follow the pickle. */
#ifndef TL_FORMATS_TORCH_TORCH_H
#define TL_FORMATS_TORCH_TORCH_H

#include "formats/container.h"
#include "formats/torch/pickle.h"

typedef struct tl_torch_tensor {
    const char *name;
    const tl_dtype *dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* In bytes. NULL for a NumPy array. */
    const char *storage;    /* Its key. NULL for a NumPy array. */
    int64_t offset;         /* In the storage, in bytes. */
    int packed_bits;
    /* Of a NumPy array, whose elements lie in the pickle. */
    tl_bytes data;
    tl_byte_order byte_order;
    bool is_fortran;
} tl_torch_tensor;

/* ---- file.c ---- */

typedef struct tl_torch_file tl_torch_file;

bool tl_torch_recognizes(tl_bytes head);

/* The arena holds the result. With `is_safe`, compressed entries are refused. */
tl_code tl_torch_file_read(tl_arena *arena, tl_object *object, bool is_safe,
                           const tl_torch_file **out, tl_error *err);

/* What was saved, and the bytes of its pickle. */
const tl_pickled *tl_torch_file_value(const tl_torch_file *file, int64_t *size);

/* Fills in a description, whose `locate` is tl_plain_locate_flat. */
tl_code tl_torch_describe(const tl_torch_file *file, const tl_torch_tensor *tensor,
                          tl_description *description, tl_error *err);

/* ---- tensors.c ---- */

/* The type of a global such as torch.float32, or NULL. */
const tl_dtype *tl_torch_dtype(const tl_pickled *global);

typedef struct tl_torch_storage {
    const char *key;
    const tl_dtype *dtype;
    int64_t count;  /* Of its elements. */
    int64_t offset; /* Old files have views of storages, which start so many elements in. */
} tl_torch_storage;

/* False unless the value is the persistent id of a storage whose type is known. */
bool tl_torch_storage_of(const tl_pickled *value, tl_torch_storage *out);

/* Leaves `out->dtype` NULL unless the value is a tensor or a NumPy array that can be read. `*what`
 * then says what it is, as in "a set". The arena holds the results. */
tl_code tl_torch_tensor_of(tl_arena *arena, const tl_pickled *value, tl_torch_tensor *out,
                           const char **what, tl_error *err);

/* Views may repeat a storage's elements. Fails if tensors of so many bytes are too much for that.
 */
tl_code tl_torch_check_expansion(int64_t bytes, int64_t file_size, tl_error *err);

/* ---- tree.c ---- */

/* A pickle may name one value many times, in each of many levels. This is the most bytes that one
 * of this size may unfold to. */
int64_t tl_torch_unfolded_limit(int64_t size);

/* Turns a file's value into a node of a checkpoint's tree, under `name`, which is NULL for the
 * root. Adds its tensors to a list of tl_torch_tensor. The arena holds the results. */
tl_code tl_torch_tree(tl_arena *arena, const tl_torch_file *file, const char *name,
                      tl_builder *tensors, const tl_json **out, tl_error *err);

#endif
