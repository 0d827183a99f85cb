/* What the virtual drivers share, and how spec/ makes them. */
#ifndef TL_VIEW_VIEW_H
#define TL_VIEW_VIEW_H

#include "array/driver.h"
#include "memory/buffer.h"
#include "tensorlith/view.h"

/* ---- view.c ---- */

/* A spec's own resources, and the context under which to read them. Both may be NULL. */
typedef struct tl_view_origin {
    const tl_json *members;
    tl_context *context;
} tl_view_origin;

/* Keeps a copy in the driver's arena, and takes the driver's limits from it. */
tl_code tl_view_keep_origin(tl_driver *driver, tl_view_origin origin, tl_view_origin *kept,
                            tl_error *err);

/* Copies the units of its dimensions into the driver. `to` may be `units`. */
void tl_view_keep_units(tl_driver *driver, const tl_unit *units, tl_unit *to);

/* Starts a spec with "driver", "dtype" and the resources. */
tl_code tl_view_begin_spec(const tl_driver *driver, tl_view_origin origin, tl_spec_writer *writer,
                           tl_json **out, tl_error *err);

/* Views recurse on a worker's stack, so their nesting is bounded. A level is what a `stack` view
 * takes of it, and a view that transforms the elements of one base takes three. */
enum { TL_MAX_NESTING = 200, TL_LAYER_LEVELS = 1, TL_BASE_LEVELS = 3 };

/* Notes that the view recurses at least so many levels. Too many are TL_INVALID_ARGUMENT. */
tl_code tl_view_nest(tl_driver *view, int levels, tl_error *err);

/* Has a view hold its base, and run under the base's limits. */
tl_code tl_view_adopt_base(tl_driver *view, const tl_array *base, tl_error *err);

/* Shows the visitor a box of the domain of `t`, which is NULL for the identity. */
tl_code tl_view_visit_input(tl_driver *input, const tl_transform *t, const tl_box *box,
                            const int64_t *factors, bool averages, const tl_input_visitor *visitor,
                            tl_error *err);

/* Makes the array of a new driver whose set-up had outcome `code`, and releases the driver. */
tl_code tl_view_finish(tl_driver *driver, tl_code code, const tl_dim *domain, unsigned mode,
                       tl_array **out, tl_error *err);

/* Calls `body` in parallel on the part of the selection in each cell of a grid. */
typedef tl_code (*tl_part_body)(void *arg, const int64_t *cell, const tl_selection *part,
                                tl_error *err);
tl_code tl_for_each_part(const tl_selection *selection, const tl_grid *grid, int64_t cost,
                         tl_part_body body, void *arg, tl_error *err);

/* The same over blocks of whole `units` that are large enough to be worth a thread. */
tl_code tl_for_each_block(const tl_selection *selection, const tl_grid *units, int element_size,
                          int64_t cost, tl_part_body body, void *arg, tl_error *err);

/* ---- memory.c ---- */

/* An array of its own memory, from nested JSON arrays. The schema gives the type, and may give rank
 * and units. */
tl_code tl_array_from_json(const tl_json *values, const tl_schema *schema, tl_view_origin origin,
                           tl_array **out, tl_error *err);

/* `*rank` is -1 if the nesting is to tell. */
tl_code tl_json_array_shape(tl_arena *arena, const tl_json *values, const tl_dtype *dtype,
                            int *rank, int64_t *shape, const tl_json **leaves, tl_error *err);

/* ---- cast.c ---- */

/* Turns a base's schema into that of its cast. */
void tl_cast_schema(tl_arena *arena, tl_schema *schema, const tl_dtype *dtype);

/* ---- downsample.c ---- */

extern const char *const tl_downsample_methods[];

/* Turns a base's schema into that of its downsampling. */
tl_code tl_downsample_schema(tl_schema *schema, int rank, const int64_t *factors,
                             const char *method, tl_error *err);

/* tl_array_downsample by tl_reduce_present (array/image/reduce.h), for the levels of an image. The
 * view borrows `packing`, and its spec does not tell of it. */
struct tl_cf_packing;
tl_code tl_array_downsample_present(const tl_array *base, const int64_t *factors,
                                    const char *method, const struct tl_cf_packing *packing,
                                    tl_array **out, tl_error *err);

/* ---- stack.c ---- */

/* A layer with its transform into the stack's space already applied. */
typedef struct tl_stack_layer {
    tl_array *array;
    /* Without an array: a normalised spec, and what it says. */
    const tl_json *spec;
    tl_context *context;
    const tl_schema *schema;
} tl_stack_layer;

typedef tl_code (*tl_layer_opener)(const tl_json *spec, tl_context *context, unsigned mode,
                                   tl_array **out, tl_error *err);

/* Adds to `schema`, which is what the caller demands, all that follows from the layers. */
tl_code tl_stack_schema(tl_arena *arena, const tl_stack_layer *layers, size_t count,
                        tl_schema *schema, tl_error *err);

tl_code tl_stack_create(const tl_stack_layer *layers, size_t count, tl_layer_opener opener,
                        const tl_schema *demanded, tl_view_origin origin, unsigned mode,
                        tl_array **out, tl_error *err);

/* ---- virtual.c ---- */

tl_code tl_virtual_create(const tl_chunk_functions *functions, const tl_schema *schema,
                          tl_array **out, tl_error *err);

/* ---- document.c ---- */

tl_code tl_check_json_pointer(const char *pointer, tl_error *err);

/* The `json` driver: one value within the JSON document that is stored at the store's path. */
tl_code tl_document_create(const tl_kvstore *store, const char *pointer, tl_view_origin origin,
                           unsigned mode, tl_array **out, tl_error *err);

/* For a driver whose `read` makes several reads of other arrays: calls it so that no atomic commit
 * comes between those. */
typedef tl_code (*tl_view_reader)(tl_driver *driver, const tl_selection *selection, char *buffer,
                                  tl_error *err);
tl_code tl_view_read_isolated(tl_driver *driver, tl_view_reader read, const tl_selection *selection,
                              char *buffer, tl_error *err);

#endif
