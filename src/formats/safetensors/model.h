/* A model: the tensors of one safetensors file, or of the shards that an index names. Each header
 * is parsed once, a shard's when it is first needed. Threads may share a model. */
#ifndef TL_FORMATS_SAFETENSORS_MODEL_H
#define TL_FORMATS_SAFETENSORS_MODEL_H

#include "formats/safetensors/safetensors.h"

typedef struct tl_model_file {
    tl_arena arena;
    tl_referenced_file file;
    tl_tensor_header header;
} tl_model_file;

typedef struct tl_model {
    tl_arena arena;
    tl_kvstore *store;        /* Its path is that of the index, or of the only file. */
    tl_tensor_index index;    /* A single file is given one too. */
    tl_generation generation; /* Of what `store` names. */
    tl_model_file *_Atomic *files;
} tl_model;

/* Whether the path ends as that of a file or an index does. */
bool tl_is_model_name(const char *path);

/* The store's path is that of a file, an index, or a folder with either. `*out` is NULL if there is
 * none. The arena holds the model. */
tl_code tl_model_open(tl_arena *arena, const tl_kvstore *store, tl_model **out, tl_error *err);

/* One of `model->index.weights`, and the file that holds it. Both last as long as the model.
 * TL_FAILED_PRECONDITION if the model was replaced before that file's header was read. */
tl_code tl_model_tensor(tl_model *model, const tl_weight *weight, const tl_referenced_file **file,
                        const tl_tensor **out, tl_error *err);

/* Reads the headers of all shards, side by side. */
tl_code tl_model_load_all(tl_model *model, tl_error *err);

/* The "__metadata__" of the first file, with what the index's "metadata" adds to that. */
tl_code tl_model_attributes(tl_model *model, tl_arena *arena, const tl_json **out, tl_error *err);

#endif
