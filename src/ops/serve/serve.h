/* What a server gives out: a tree of nodes that is designed at the start, and not changed after. */
#ifndef TL_OPS_SERVE_SERVE_H
#define TL_OPS_SERVE_SERVE_H

#include "ops/image/source.h"
#include "ops/operand.h"
#include "ops/target/target.h"

typedef struct tl_served_node {
    const tl_json *metadata;
    const char *text; /* Of the metadata. */
    /* For an array: its grid and codec, and its elements at the positions of that grid. */
    const tl_description *description;
    const tl_array *array;
} tl_served_node;

/* The arena holds all of it. */
typedef struct tl_served {
    tl_arena *arena;
    const tl_json *options;
    tl_wanted wanted;
    const tl_json *selection; /* The option "select", parsed. May be NULL. */
    tl_destination place;     /* In memory, for the metadata alone. */
    tl_table nodes;           /* By their folders, which are "" or end in a slash. */
    tl_json *images, *warnings;
    const char *kind;
} tl_served;

/* The format that is served, and the last part of the URL. ops/registry.c defines them. */
extern const tl_format_jobs *const tl_served_jobs;
extern const char *const tl_served_name;

/* ---- nodes.c ---- */

/* Its arena, options and `wanted` are set. */
tl_code tl_served_design(tl_served *served, tl_job_operand *source, tl_error *err);

tl_code tl_served_add_group(tl_served *served, const char *folder, const tl_json *attributes,
                            tl_error *err);

/* `chunk` has the extents of its chunks. With a `dtype` the values are converted. */
tl_code tl_served_add_array(tl_served *served, const char *folder, const tl_original *original,
                            const int64_t *chunk, const tl_dtype *dtype, tl_error *err);

/* The node whose metadata or chunk has this key, or NULL. Sets `*is_chunk`, and for one `cell`. */
const tl_served_node *tl_served_find(const tl_served *served, const char *key, bool *is_chunk,
                                     int64_t *cell);

/* ---- images.c ---- */

/* Adds an open image with its levels and its labels. Of `options`, which may be NULL, "labels",
 * "method" and "levels" count. */
tl_code tl_served_add_image(tl_served *served, const char *folder, tl_image_source *source,
                            const tl_json *options, tl_error *err);

/* ---- display.c ---- */

/* The type in which viewers can show the image. */
tl_code tl_display_dtype(const tl_image *image, const tl_dtype **out, tl_error *err);

/* ---- chunks.c ---- */

/* Chunks that are cheap to read from the array. Dimensions in the mask `single` get extents of 1.
 * `cost` is how many stored elements one of the array's is computed from. */
void tl_choose_served_chunk(const tl_array *array, uint32_t single, double cost, int64_t *chunk);

/* Reads and encodes one chunk. The future's value starts with a tl_body. The node must last until
 * `release(owner)` is called, which happens whatever the outcome. */
tl_future *tl_make_served_chunk(const tl_served_node *node, const int64_t *cell,
                                void (*release)(void *owner), void *owner);

#endif
