/* A safetensors model as a Zarr v3 group, whose chunks are ranges of the model's files. */
#ifndef TL_FORMATS_SAFETENSORS_VIRTUAL_ZARR_H
#define TL_FORMATS_SAFETENSORS_VIRTUAL_ZARR_H

#include "formats/safetensors/model.h"

#define TL_VIRTUAL_METADATA "zarr.json"

/* Chunks divide the array evenly, since a range cannot be padded. They follow each other in the
 * file, in C order of the grid. */
typedef struct tl_virtual_array {
    const tl_model_file *file;
    const tl_tensor *tensor;
    int rank;
    int64_t shape[TL_MAX_RANK], chunk[TL_MAX_RANK];
    int64_t chunk_count, chunk_size;
} tl_virtual_array;

tl_code tl_virtual_array_of(tl_model *model, const tl_weight *weight, tl_virtual_array *out,
                            tl_error *err);

/* The name of a tensor's array, with percent escapes for what a Zarr name cannot have. */
const char *tl_virtual_name(tl_arena *arena, const char *tensor);

/* The reverse. NULL if the model has no such tensor. */
const tl_weight *tl_virtual_find(tl_arena *arena, const tl_model *model, const char *name);

/* The text of the group's and of an array's metadata. The arena holds it. */
tl_code tl_virtual_group_metadata(tl_arena *arena, tl_model *model, const char **out,
                                  tl_error *err);
const char *tl_virtual_array_metadata(tl_arena *arena, const tl_virtual_array *array);

/* A chunk's key within its array, as in "c/3/0". */
typedef struct tl_virtual_key {
    char text[2 + 21 * TL_MAX_RANK];
} tl_virtual_key;
tl_virtual_key tl_virtual_chunk_key(const tl_virtual_array *array, int64_t index);

/* The reverse. -1 for a key that is no chunk's. */
int64_t tl_virtual_chunk_index(const tl_virtual_array *array, const char *key);

/* ---- virtual_zarr_store.c ---- */

extern const tl_kv_ops tl_virtual_zarr_store;

#endif
