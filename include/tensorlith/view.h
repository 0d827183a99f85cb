/* Arrays made of memory, of other arrays, or of your own functions. None does I/O until it is read
 * or written, and each can be the base of another. */
#ifndef TENSORLITH_VIEW_H
#define TENSORLITH_VIEW_H

#include "tensorlith/array.h"

/* An array over your memory, with origin 0. `mode` is TL_READ, TL_WRITE or both. `release(user)` is
 * called once, from any thread, when the memory is no longer needed, even if this fails. `release`
 * and `context` may be NULL. */
TL_API tl_code tl_array_from_buffer(const tl_buffer *buffer, unsigned mode,
                                    void (*release)(void *user), void *user, tl_context *context,
                                    tl_array **out, tl_error *err);

/* The same elements as another type, converted as by a C cast in each direction that is possible.
 */
TL_API tl_code tl_array_cast(const tl_array *base, const tl_dtype *dtype, tl_array **out,
                             tl_error *err);

/* A read-only array with one element for each window of `factors` elements. Windows are aligned to
 * position 0, and those at an edge use the elements that exist. `method` is "stride", "mean",
 * "min", "max", "median" or "mode". */
TL_API tl_code tl_array_downsample(const tl_array *base, const int64_t *factors, const char *method,
                                   tl_array **out, tl_error *err);

/* The factors of such an array, or of a slice of one, for each dimension of its base. NULL for any
 * other array. */
TL_API const int64_t *tl_array_downsample_factors(const tl_array *array);

/* An open array, or else a spec that is opened when it is first needed. Such a spec must state its
 * domain. `bound` is the context that was made with it, as by tl_array_spec, or NULL. */
typedef struct tl_layer {
    const tl_array *array;
    const char *spec;
    tl_context *bound;
} tl_layer;

/* In these three, `options` may be NULL; its mode, context, type, shape and schema count. */

/* The layers at their own positions. A later one hides an earlier one; touching a gap is an error.
 */
TL_API tl_code tl_array_overlay(const tl_layer *layers, size_t count,
                                const tl_open_options *options, tl_array **out, tl_error *err);

/* The layers along a new dimension. A negative `axis` counts from the end. */
TL_API tl_code tl_array_stack(const tl_layer *layers, size_t count, int axis,
                              const tl_open_options *options, tl_array **out, tl_error *err);

/* The layers end to end along one of their dimensions, starting where the first does. */
TL_API tl_code tl_array_concat(const tl_layer *layers, size_t count, tl_dim_spec axis,
                               const tl_open_options *options, tl_array **out, tl_error *err);

/* One chunk for your function to fill in, or to store. */
typedef struct tl_chunk_call {
    const tl_transform *domain;
    tl_buffer buffer;
    /* A read may set the version that it saw. A write that merges with it gets that version; it
     * sets `conflict` if that is no longer current, and is then tried again. */
    tl_generation generation;
    bool conflict;
} tl_chunk_call;

/* Each function returns NULL if it is done, or else a future, which the library releases. The call
 * is valid until then. They run on the library's threads, several at once, and may use other
 * arrays. */
typedef struct tl_chunk_functions {
    tl_future *(*read)(void *user, tl_chunk_call *call);  /* NULL for a write-only array. */
    tl_future *(*write)(void *user, tl_chunk_call *call); /* NULL for a read-only array. */
    void (*release)(void *user); /* Optional; as for tl_array_from_buffer. */
    void *user;
} tl_chunk_functions;

/* An array whose chunks your functions compute or store. `options` must give the type and the rank.
 */
TL_API tl_code tl_array_virtual(const tl_chunk_functions *functions, const tl_open_options *options,
                                tl_array **out, tl_error *err);

/* The functions of such an array, or of a slice of one. NULL for any other array. */
TL_API const tl_chunk_functions *tl_array_functions(const tl_array *array);

#endif
