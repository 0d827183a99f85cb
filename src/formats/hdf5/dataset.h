/* HDF5 datasets as arrays of the chunk engine. */
#ifndef TL_FORMATS_HDF5_DATASET_H
#define TL_FORMATS_HDF5_DATASET_H

#include "formats/container.h"
#include "formats/hdf5/attributes.h"

/* ---- chunk_index.c ---- */

/* As the layout message numbers them. The first has no number there. */
typedef enum tl_hdf5_index_type {
    TL_HDF5_BTREE1_INDEX,
    TL_HDF5_SINGLE_CHUNK,
    TL_HDF5_IMPLICIT_INDEX,
    TL_HDF5_FIXED_ARRAY,
    TL_HDF5_EXTENSIBLE_ARRAY,
    TL_HDF5_BTREE2_INDEX,
} tl_hdf5_index_type;

typedef struct tl_hdf5_chunk {
    int64_t address, size; /* A size of 0 means absent. */
    uint32_t skipped;      /* The filters that it did not go through, as bits. */
} tl_hdf5_chunk;

/* What a layout message says of chunks. */
typedef struct tl_hdf5_chunking {
    tl_hdf5_index_type type;
    /* Where the index is, and the size of a chunk without filters; or the single chunk. */
    tl_hdf5_chunk root;
    bool is_filtered;
    int64_t shape[TL_MAX_RANK];
} tl_hdf5_chunking;

/* An index whose blocks are read when they are first needed. Threads share it. */
typedef struct tl_hdf5_index tl_hdf5_index;

/* Reads nothing. The arena holds the result, and the file must outlast it. */
tl_code tl_hdf5_index_create(tl_hdf5_reader *r, tl_arena *arena, const tl_hdf5_space *space,
                             const tl_hdf5_chunking *chunking, tl_hdf5_index **out);

tl_code tl_hdf5_index_find(tl_hdf5_index *index, const int64_t *cell, tl_hdf5_chunk *out,
                           tl_error *err);

/* Visits each stored chunk, one at a time. */
typedef tl_code (*tl_hdf5_chunk_visitor)(void *arg, const int64_t *cell, tl_hdf5_chunk chunk,
                                         tl_error *err);
tl_code tl_hdf5_index_list(tl_hdf5_index *index, tl_hdf5_chunk_visitor visit, void *arg,
                           tl_error *err);

/* ---- codecs.c: each makes `*codec` a codec that reads through the one that it was ---- */

/* `*codec` gives the stored bytes of each element, and the result gives the type's `dtype`. */
tl_code tl_hdf5_converting_codec(tl_arena *arena, tl_hdf5_file *file, const tl_hdf5_type *type,
                                 const void *fill, const tl_codec **codec, tl_error *err);

/* Positions beyond `valid` have the element `padding`. Unless the chunk `is_stored`, the others
 * have the fill value. */
tl_code tl_hdf5_padding_codec(tl_arena *arena, const int64_t *valid, const void *padding,
                              bool is_stored, const tl_codec **codec, tl_error *err);

/* Takes the chunk's bytes from ranges of other files, which it borrows, one after another. */
tl_code tl_hdf5_external_codec(tl_arena *arena, const tl_reference *parts, int64_t count,
                               const tl_codec **codec, tl_error *err);

/* ---- hdf5.c ---- */

/* For tl_format. A spec implies nothing of the schema. */
tl_code tl_hdf5_constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err);

/* ---- dataset.c ---- */

/* Fills in the description, but for its attributes and generation. */
tl_code tl_hdf5_describe(tl_hdf5_reader *r, const tl_hdf5_node *node, const tl_hdf5_object *object,
                         tl_description *description);

/* Adds what the container's `details` has for a dataset, but for its attributes' types. */
tl_code tl_hdf5_add_details(tl_hdf5_reader *r, const tl_hdf5_node *node,
                            const tl_hdf5_object *object, tl_arena *arena, tl_json *details);

/* These fit the members of tl_format and tl_container_ops. */
tl_code tl_hdf5_locate(const tl_description *description, const int64_t *cell, tl_location *out,
                       tl_error *err);
tl_code tl_hdf5_list_chunks(const tl_description *description, tl_object *file,
                            tl_chunk_lister *lister, tl_error *err);

#endif
