/* PyTorch's distributed checkpoints (DCP). The folder's ".metadata" is a pickle that names each
 * piece of each tensor, and each other value, as a range of a file. That range is a whole file of
 * torch.save. */
#ifndef TL_FORMATS_DCP_DCP_H
#define TL_FORMATS_DCP_DCP_H

#include "formats/torch/torch.h"

#define TL_DCP_METADATA ".metadata"

typedef struct tl_dcp_piece {
    const char *file; /* Relative to the folder, which it never leaves. */
    int64_t offset, size;
    const int64_t *origin, *shape; /* NULL for a value that is no tensor. */
    const char *value_name;        /* If the tensor lies within a value: the name of that. */
} tl_dcp_piece;

typedef struct tl_dcp_entry {
    const char *name;
    const tl_json *path;   /* The keys above it. */
    const tl_dtype *dtype; /* NULL for a value that is no tensor. It has one piece. */
    const char *obstacle;  /* What it is, if it cannot be read. */
    int rank;
    const int64_t *shape;
    size_t count;
    tl_dcp_piece *pieces; /* None is empty. */
} tl_dcp_entry;

/* ---- metadata.c ---- */

/* The entries in the order in which they were saved. The arena holds them. */
tl_code tl_dcp_read_metadata(tl_arena *arena, tl_object *file, tl_dcp_entry **entries,
                             size_t *count, tl_error *err);

/* ---- pieces.c ---- */

/* Opens the range of a piece. Errors do not name the file. */
tl_code tl_dcp_open_piece(const tl_kvstore *folder, const tl_dcp_piece *piece, tl_object **out,
                          tl_error *err);

/* Fills in the description of a tensor, whose one chunk is the metadata. Its codec reads the
 * pieces. */
tl_code tl_dcp_describe(const tl_kvstore *folder, const tl_dcp_entry *entry, int64_t metadata_size,
                        tl_description *description, tl_error *err);

#endif
