/* A model: the tensors of one file, or of the shards that an index names, as on Hugging Face's Hub.
 * Each header is parsed once, a shard's when it is first needed. Threads may share a model. */
#ifndef TL_FORMATS_MODEL_H
#define TL_FORMATS_MODEL_H

#include "formats/container.h"
#include "stores/refs/refs.h"

/* ---- Indexes (model_index.c) ---- */

typedef struct tl_weight {
    const char *name;
    size_t file; /* A position in `files`. */
} tl_weight;

/* The index of a sharded model. */
typedef struct tl_tensor_index {
    size_t count, file_count;
    const tl_weight *weights; /* In the order of strcmp, as are the files. */
    const char *const *files; /* Relative to the index's folder, which they never leave. */
    const tl_json *metadata;  /* An object, or NULL. */
} tl_tensor_index;

/* Borrows from `json`. A failure is TL_FAILED_PRECONDITION. */
tl_code tl_tensor_index_parse(tl_arena *arena, const tl_json *json, tl_tensor_index *out,
                              tl_error *err);

/* NULL if there is none. */
const tl_weight *tl_weight_find(const tl_tensor_index *index, const char *name);

/* Whether a stored name, with or without folders, lies in the folder that it is relative to. */
bool tl_path_stays_inside(const char *path);

/* ---- Models (model.c) ---- */

typedef struct tl_model_file {
    tl_arena arena;
    tl_referenced_file file;
    /* The rest is for the format to set. */
    const void *header;
    tl_key_list names;       /* Of its tensors, sorted. */
    const tl_json *metadata; /* An object, or NULL. */
} tl_model_file;

typedef struct tl_model_ops {
    const tl_format *format;
    const char *usual_name; /* Of the single file in a folder. The index adds ".index.json". */
    int64_t head_bytes;     /* What `read_header` wants of the request that opens a remote file. */
    /* Unless the file `is_required`, it may leave `header` NULL for one of another format. */
    tl_code (*read_header)(tl_model_file *file, tl_object *object, bool is_required, tl_error *err);
    /* Optional, for a folder that has neither usual name: sets `*name` if it has another model. */
    tl_code (*search_folder)(tl_arena *arena, const tl_kvstore *store, const char *slash,
                             const char **name, tl_error *err);
} tl_model_ops;

typedef struct tl_model {
    tl_arena arena;
    const tl_model_ops *ops;
    tl_kvstore *store;     /* Its path is that of the index, or of the only file. */
    tl_tensor_index index; /* A single file is given one too. */
    bool is_sharded;
    tl_generation generation; /* Of what `store` names. */
    tl_model_file *_Atomic *files;
} tl_model;

/* The store's path is that of a file, an index, or a folder with either. `*out` is NULL if there is
 * none. The arena holds the model. */
tl_code tl_model_open(tl_arena *arena, const tl_model_ops *ops, const tl_kvstore *store,
                      bool is_required, tl_model **out, tl_error *err);

/* The file that holds one of `model->index.weights`, and the tensor's position among its names. It
 * lasts as long as the model. TL_FAILED_PRECONDITION if the model was replaced before that file's
 * header was read. */
tl_code tl_model_locate(tl_model *model, const tl_weight *weight, const tl_model_file **file,
                        size_t *position, tl_error *err);

/* Reads the headers of all shards, side by side. */
tl_code tl_model_load_all(tl_model *model, tl_error *err);

/* The metadata of the first file, with what the index's "metadata" adds to that. */
tl_code tl_model_attributes(tl_model *model, tl_arena *arena, const tl_json **out, tl_error *err);

/* For a container whose state is a model: the body of its `search`, its `list` and its
 * `attributes`. */
tl_code tl_model_search(const tl_model_ops *ops, tl_container *container, tl_error *err);
tl_code tl_model_list(const tl_container *container, tl_arena *arena, const char *folder,
                      tl_key_list *out, tl_error *err);
tl_code tl_model_root_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                 const tl_json **out, tl_error *err);

#endif
