/* Arrays: opening, viewing, reading and writing them. */
#ifndef TENSORLITH_ARRAY_H
#define TENSORLITH_ARRAY_H

#include "tensorlith/buffer.h"
#include "tensorlith/index.h"
#include "tensorlith/kvstore.h"

/* A view of a stored or virtual array. Making a view does no I/O. */
typedef struct tl_array tl_array;

enum {
    /* What the handle may do. Neither means both. */
    TL_READ = 1 << 0,
    TL_WRITE = 1 << 1,
    /* How to open. Any of these replaces the mode in the spec, which is TL_OPEN unless it says. */
    TL_OPEN = 1 << 2,
    TL_CREATE = 1 << 3,
    TL_DELETE_EXISTING = 1 << 4, /* With TL_CREATE. Deletes only the old array's own keys. */
    TL_ASSUME_METADATA = 1 << 5, /* Neither read nor write the stored metadata. */
    TL_ASSUME_CACHED_METADATA = 1 << 6,
    /* The spec and the context were made together, as by tl_array_spec. */
    TL_BOUND_CONTEXT = 1 << 7,
    /* For a group: read each member's own metadata, even if there is a consolidated copy. */
    TL_IGNORE_CONSOLIDATED = 1 << 8,
    /* For files from strangers: the handle only reads, and refuses compressed data and all that
     * refers outside the given location. See docs/formats/safetensors.md. */
    TL_SAFE = 1 << 9
};

/* Everything is optional; start from `{0}`. What is given must match an array that is opened, and
 * completes the spec of one that is created. */
typedef struct tl_open_options {
    unsigned flags;
    tl_context *context;
    const tl_dtype *dtype;
    const int64_t *shape; /* `rank` extents. */
    int rank;
    const void *fill_value; /* One element of `dtype`. */
    const char *schema; /* JSON: chunk layout, labels, codec, units (docs/reference/specs.md). */
    tl_transaction *transaction; /* To open or create in. The handle is bound to it. */
    void *reserved[4];           /* Zero. Room for later versions. */
} tl_open_options;

/* `spec` is a path, a URL or a JSON object. The format of a path or a plain URL is detected; a new
 * array there is Zarr v3. The future's value is a tl_array: retain it to keep it. */
TL_API tl_future *tl_array_open_async(const char *spec, const tl_open_options *options);

/* Waits for that, and hands the array over. */
TL_API tl_code tl_array_open(const char *spec, const tl_open_options *options, tl_array **out,
                             tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it, and never
 * waits: work under way holds its own. */
TL_API tl_array *tl_array_retain(const tl_array *array);
TL_API void tl_array_release(tl_array *array);

/* ---- What it is ---- */

/* Of the view. The rank is from 0 to TL_MAX_RANK. */
TL_API const tl_dtype *tl_array_dtype(const tl_array *array);
TL_API int tl_array_rank(const tl_array *array);

/* As of when the handle was made. */
TL_API const int64_t *tl_array_shape(const tl_array *array);

/* From the view's positions to the stored ones. Its domain has the bounds and labels. */
TL_API const tl_transform *tl_array_transform(const tl_array *array);

/* "zarr3", "cast" and so on, as in specs. */
TL_API const char *tl_array_driver(const tl_array *array);

/* TL_READ, TL_WRITE or both, and TL_SAFE if it was opened so. */
TL_API unsigned tl_array_mode(const tl_array *array);

/* The store that holds it, or NULL. */
TL_API const tl_kvstore *tl_array_kvstore(const tl_array *array);

/* The array of which this one is a cast or a downsampling, or NULL. */
TL_API tl_code tl_array_base(const tl_array *array, tl_array **out, tl_error *err);

/* Data type, domain, chunk layout, codec, fill value and units as JSON. Free it with tl_free. */
TL_API tl_code tl_array_schema(const tl_array *array, char **out, tl_error *err);

/* ---- Views ---- */

/* See tl_transform_index. */
TL_API tl_code tl_array_index(const tl_array *array, const tl_term *terms, int count,
                              tl_index_mode mode, tl_array **out, tl_error *err);

/* See tl_transform_apply. */
TL_API tl_code tl_array_apply(const tl_array *array, const tl_dim_spec *dims, int dim_count,
                              const tl_dim_op *ops, int op_count, tl_array **out, tl_error *err);

/* The same data through `transform`, which replaces tl_array_transform(array). */
TL_API tl_code tl_array_with_transform(const tl_array *array, const tl_transform *transform,
                                       tl_array **out, tl_error *err);

/* The view with its implicit bounds brought up to date, and with `fix_bounds` made explicit. The
 * future's value is a tl_array. */
TL_API tl_future *tl_array_resolve_async(const tl_array *array, bool fix_bounds);

/* ---- Reading. Chunks that were never written read as the fill value. ---- */

/* Fills `target`, which must have the view's data type and shape. Its memory is borrowed until the
 * future is done, and may be partly written after a failure. A small read of data that is already
 * in memory is done before this returns. */
TL_API tl_future *tl_array_read_async(const tl_array *array, const tl_buffer *target);

/* Waits for that. */
TL_API tl_code tl_array_read(const tl_array *array, const tl_buffer *target, tl_error *err);

/* Reads into new memory, with the array's bounds as they are now. The future's value is a
 * tl_buffer, whose elements you may change. */
TL_API tl_future *tl_array_read_new_async(const tl_array *array, tl_order order);

/* Reads without copying: the future's value is a tl_buffer that points into a mapping of the file,
 * with the stored strides, and lasts as long as the future. Do not write to it. It works for local
 * safetensors and .npy files, and inside one uncompressed Zarr chunk; otherwise the error is
 * TL_FAILED_PRECONDITION and says why. If the file is replaced the old values stay. If a program
 * changes it in place they change too, and touching a part that it cuts off raises SIGBUS. */
TL_API tl_future *tl_array_map_async(const tl_array *array);

/* ---- Writing ----
 *
 * An argument error writes nothing; a later failure leaves each chunk (or shard) old or new. Writes
 * through one open array that overlap apply in the order of the calls. Success means that the data
 * is durable, unless "file_io_sync" is off.
 */

/* `source` broadcasts to the view as in NumPy, and must have a type that converts without loss. Its
 * memory is borrowed until `*copied` is done; `copied` may be NULL. */
TL_API tl_future *tl_array_write_async(const tl_array *array, const tl_buffer *source,
                                       tl_future **copied);

/* Waits until that is durable. */
TL_API tl_code tl_array_write(const tl_array *array, const tl_buffer *source, tl_error *err);

/* Streams `source` into `target` within the memory budget. Dimensions pair by label, else from the
 * last. A source that overlaps its target is read whole first. */
TL_API tl_future *tl_array_copy_async(const tl_array *target, const tl_array *source);

/* Waits until that is durable. */
TL_API tl_code tl_array_copy(const tl_array *target, const tl_array *source, tl_error *err);

enum {
    TL_RESIZE_METADATA_ONLY = 1 << 0, /* Leave the data outside the new bounds in the store. */
    TL_RESIZE_TIED_BOUNDS = 1 << 1,   /* Allow it to affect positions outside the view. */
    TL_RESIZE_EXPAND_ONLY = 1 << 2,
    TL_RESIZE_SHRINK_ONLY = 1 << 3
};

/* Moves implicit bounds. `lower` and `upper` have an entry per dimension, TL_NONE for no change, or
 * are NULL. What is cut off reads as the fill value if the array grows again. The future's value is
 * a tl_array with the new bounds. */
TL_API tl_future *tl_array_resize_async(const tl_array *array, const int64_t *lower,
                                        const int64_t *upper, unsigned flags);

/* Grows the array along `axis`, which may count from the end, and writes `source` there. A source
 * that lacks that dimension is one step. The range is reserved by a conditional write of the
 * metadata, so processes may append at once; until it is written it reads as the fill value. The
 * memory is borrowed until the future is done. Its value is a tl_array that ends with that range.
 */
TL_API tl_future *tl_array_append_async(const tl_array *array, const tl_buffer *source, int axis);

/* The same, with the memory borrowed only until `*copied` is done. TL_APPEND_SNAPSHOT copies the
 * source during the call if the memory budget has room, and `*copied` is then done at once. */
enum { TL_APPEND_SNAPSHOT = 1 << 0 };
TL_API tl_future *tl_array_append_with_async(const tl_array *array, const tl_buffer *source,
                                             int axis, unsigned flags, tl_future **copied);

enum { TL_NOT_STORED = 1 << 0, TL_FULLY_STORED = 1 << 1 };

/* Finds which of the statements in `query` hold for the chunks that the view touches. The future's
 * value is an `unsigned` with their bits. */
TL_API tl_future *tl_array_storage_async(const tl_array *array, unsigned query);

/* Waits for a future whose value is a tl_array, hands that over, and releases the future. */
TL_API tl_code tl_array_await(tl_future *future, tl_array **out, tl_error *err);

#endif
