/* What the parts of `refs` share. It shows stored arrays as virtual ones, in a format whose chunks
 * are values of keys, and so can be ranges of the files. */
#ifndef TL_OPS_REFS_REFS_H
#define TL_OPS_REFS_REFS_H

#include "formats/container.h"
#include "ops/job.h"
#include "ops/tree.h"

/* How the elements of an array are cut into chunks and encoded. */
typedef struct tl_virtual_chunking {
    int64_t shape[TL_MAX_RANK];
    tl_byte_order byte_order;
    const tl_json *codecs; /* As in tl_chunk_lister. */
} tl_virtual_chunking;

/* The format in which the references show arrays and groups. */
typedef struct tl_virtual_format {
    const tl_format *format;
    bool has_mixed_orders; /* The fields of a record may differ in byte order. */
    bool fill_marks;       /* The fill value also marks missing values. */
    /* Optional. Whether the format's usual readers have a codec, by numcodecs' name. */
    bool (*has_codec)(const char *id);
    /* The stored form of an array. `fill` may be NULL, and `like` is the document's. */
    const tl_json *(*metadata)(tl_arena *arena, const tl_json *like, const tl_array *array,
                               const tl_virtual_chunking *chunking, const char *fill);
    const char *(*chunk_key)(tl_arena *arena, int rank, const int64_t *cell);
} tl_virtual_format;

/* ops/registry.c defines it. */
extern const tl_virtual_format *const tl_references_format;

/* ---- document.c ---- */

typedef struct tl_refs_document {
    tl_arena *arena;
    const tl_virtual_format *format;
    /* For a format that needs it: the array's metadata in an ordinary copy, of which all stays that
     * is not about its chunks. */
    const tl_json *like;
    const char *folder_url; /* The option "url", or NULL. */
    tl_json *refs, *stamps;
} tl_refs_document;

/* Where readers find a file. `name` is its path below the folder that "url" stands for. */
tl_code tl_refs_address(const tl_refs_document *document, const tl_kvstore *file, const char *name,
                        const tl_json **out, tl_error *err);

/* The document's arena holds the address. */
void tl_refs_add_range(const tl_refs_document *document, const char *key, const tl_json *address,
                       int64_t offset, int64_t size);
void tl_refs_add_text(const tl_refs_document *document, const char *key, const char *text);

/* ---- listing.c ---- */

/* The stored chunks of an array in one file. Free the arena in the end. */
typedef struct tl_chunk_listing {
    tl_arena arena;
    const tl_kvstore *file;
    const tl_json *stamp;
    int rank;
    tl_virtual_chunking chunking;
    const char *fill; /* The value of absent chunks. */
    const int64_t
        *rows; /* For each chunk: its cell, offset and size, as tl_chunk_lister has them. */
    int64_t count;
} tl_chunk_listing;

/* Uncompressed data is cut so that the chunks' extent along `axis`, unless that is negative,
 * divides `period`. `out` starts zeroed, and borrows nothing from the array. Fails with
 * TL_UNIMPLEMENTED, and the reason, if the chunks cannot be those of a virtual array. */
tl_code tl_chunk_listing_read(const tl_array *array, int axis, int64_t period, bool is_moved,
                              tl_chunk_listing *out, tl_error *err);

/* ---- tree.c ---- */

/* Adds the keys of an array, or of a group and all below it. Call it in a job. */
tl_code tl_refs_add_tree(const tl_refs_document *document, tl_member root, const tl_json *excluded,
                         tl_error *err);

/* ---- array.c ---- */

typedef struct tl_refs_file {
    const tl_kvstore *store;
    const tl_json *stamp;
} tl_refs_file;

/* The files whose addresses have been made. */
typedef struct tl_refs_files {
    const char *folder; /* The path that "url" stands for. */
    tl_table addresses; /* Each leads to a tl_refs_file, which the document's arena holds. */
} tl_refs_files;

typedef struct tl_virtual_design {
    const tl_json *metadata;
    tl_virtual_chunking chunking; /* Only its shape lasts. */
    bool has_ranges;              /* Otherwise the array is embedded whole. */
} tl_virtual_design;

/* Adds the chunks of an array under `prefix`. Where the fill value marks missing values, it removes
 * from the attributes a marker that has become that. The arena holds `*out`. */
tl_code tl_refs_add_chunks(const tl_refs_document *document, tl_refs_files *files, tl_arena *arena,
                           const char *prefix, tl_array *array, tl_json *attributes,
                           tl_virtual_design *out, tl_error *err);

#endif
