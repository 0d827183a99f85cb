/* Drivers hold or compute an array's elements. A tl_array is a driver seen through a transform. */
#ifndef TL_ARRAY_DRIVER_H
#define TL_ARRAY_DRIVER_H

#include "array/schema/schema.h"
#include "array/transfer/queue.h"
#include "codec/codec.h"
#include "kv/txn/transaction.h"
#include "tensorlith/array.h"

typedef struct tl_driver tl_driver;

/* In the driver's own positions. TL_NONE leaves a bound alone, or demands nothing. */
typedef struct tl_resize {
    unsigned flags;
    int64_t lower[TL_MAX_RANK], upper[TL_MAX_RANK];
    int64_t expected_lower[TL_MAX_RANK], expected_upper[TL_MAX_RANK];
    /* If `grown_to` is not NULL: adds `growth` to the upper bound of one dimension, whatever that
     * is by then, and reports the result. */
    int64_t *grown_to;
    int growing;
    int64_t growth;
} tl_resize;

/* Collects a spec from drivers whose resources may come from different contexts. */
typedef struct tl_spec_writer {
    tl_arena *arena;
    bool minimal;
    /* Rewrites the resources of `spec`, one driver's or store's object, as read under `context`. */
    tl_code (*bind)(struct tl_spec_writer *writer, tl_json *spec, bool of_kvstore,
                    tl_context *context, tl_error *err);
    /* The same for a whole normalised spec, with all that is nested in it. */
    tl_code (*bind_all)(struct tl_spec_writer *writer, const tl_json *spec, tl_context *context,
                        const tl_json **out, tl_error *err);
} tl_spec_writer;

/* Supplies the inputs of a view that is made again. The arena holds all that it gives. */
typedef struct tl_rebuilder {
    tl_arena *arena;
    /* An array with the same elements at the same positions. */
    tl_code (*replace)(void *arg, const tl_array *input, tl_array **out, tl_error *err);
    /* For an input that is opened on first use: replaces the context to open it in. */
    tl_code (*adapt_spec)(void *arg, const tl_json *spec, tl_context **context, tl_error *err);
    void *arg;
} tl_rebuilder;

/* Is given an input of a view. `t` is resolved, and its domain is the part that the view reads. The
 * view's positions are those of that domain, divided by `factors` unless that is NULL. With
 * `averages` its elements are means of the input's, and otherwise each is one of them, converted.
 */
typedef struct tl_input_visitor {
    tl_code (*visit)(void *arg, tl_driver *input, const tl_transform *t, const int64_t *factors,
                     bool averages, tl_error *err);
    void *arg;
} tl_input_visitor;

/* Every call blocks, and may come from any thread. */
typedef struct tl_driver_ops {
    /* The bounds as they are now, without labels. */
    tl_code (*bounds)(tl_driver *driver, tl_dim *dims, tl_error *err);
    /* Selections lie within the bounds. */
    tl_code (*read)(tl_driver *driver, const tl_selection *selection, char *buffer, tl_error *err);
    tl_code (*write)(tl_driver *driver, const tl_selection *selection, const tl_source *source,
                     tl_error *err);
    /* Fills in an empty schema. */
    tl_code (*schema)(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err);
    /* The driver's spec, without "transform". If it describes only what the view `*t` needs, it
     * replaces `*t` with a transform, held by the writer's arena, that fits. */
    tl_code (*spec)(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                    tl_json **out, tl_error *err);

    /* The rest is optional. */
    /* Whether reading this is so little work that a hand-off to another thread would dominate. */
    bool (*is_quick)(tl_driver *driver, const tl_selection *selection);
    tl_code (*resize)(tl_driver *driver, const tl_resize *request, tl_error *err);
    /* Clears the bits of `*holds`, TL_NOT_STORED and TL_FULLY_STORED, that are false of the
     * selection. */
    tl_code (*storage)(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                       tl_error *err);
    tl_code (*base)(const tl_array *view, tl_array **out, tl_error *err);
    /* For a driver made of others: whether any of them shares elements with `other`. */
    bool (*shares_with)(const tl_driver *driver, const tl_driver *other);
    /* For such a driver: a new one like the view's, over other inputs. */
    tl_code (*rebuild)(const tl_array *view, const tl_rebuilder *rebuilder, tl_array **out,
                       tl_error *err);
    /* For such a driver: visits, one at a time, what a box of it is read from. */
    tl_code (*inputs)(tl_driver *driver, const tl_box *box, const tl_input_visitor *visitor,
                      tl_error *err);
    void (*destroy)(tl_driver *driver);
} tl_driver_ops;

/* Each implementation extends this. Nothing in it changes once the driver is shared. */
struct tl_driver {
    tl_refs refs;
    const tl_driver_ops *ops;
    tl_arena arena;
    const char *name; /* As in specs. */
    const tl_dtype *dtype;
    int rank;
    int nesting; /* Of a view: how deep its operations recurse. See tl_view_nest. */
    /* The units in which it is best read and written. An extent of 0 means no preference. */
    tl_grid read_grid, write_grid;
    bool takes_fetch;   /* `write` accepts a source that has `fetch`. */
    bool merges_writes; /* Writes that wait for each other gain from sharing a transaction. */
    /* It waits for a user's code, which may use other arrays. So work that involves it runs under
     * its limits, and holds no budget that those arrays need. */
    bool calls_out;
    bool is_transient; /* Some elements are in memory or come from functions, not from a store. */
    tl_limits limits;
    int64_t working_set;
    const tl_kvstore *kvstore;
    const tl_json *attributes; /* Of a view that has its own. They are only read. */
    /* Drivers that have the same one may hold the same elements. NULL if no other does. */
    const char *location;
    tl_span span;          /* Of the memory that holds its elements, if any does. */
    bool moves_positions;  /* Its positions are not those of the location. */
    tl_write_queue *queue; /* Its own, or that of the driver whose elements it shows. */
    tl_write_queue own_queue;
};

/* A zeroed driver of `size` bytes with one reference, or NULL. */
void *tl_driver_create(const tl_driver_ops *ops, const char *name, size_t size);
void tl_driver_release(tl_driver *driver);

/* Whether writing through one could change what the other reads. */
bool tl_drivers_share(const tl_driver *a, const tl_driver *b);

/* These fail with TL_UNIMPLEMENTED if the driver lacks the operation. */
tl_code tl_driver_resize(tl_driver *driver, const tl_resize *request, tl_error *err);
tl_code tl_driver_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                          tl_error *err);

struct tl_array {
    tl_refs refs;
    tl_driver *driver;
    tl_transform *transform;
    unsigned mode;
    tl_transaction *transaction;
    int64_t shape[];
};

/* Takes its own references. */
tl_code tl_array_create(tl_driver *driver, const tl_transform *transform, unsigned mode,
                        tl_array **out, tl_error *err);

/* The whole of a driver with this domain. */
tl_code tl_array_of_driver(tl_driver *driver, const tl_dim *domain, unsigned mode, tl_array **out,
                           tl_error *err);

/* Binds a handle that was just made, with outcome `code`, and is not shared yet. Returns `code`. */
tl_code tl_array_bind(tl_code code, tl_array *const *array, tl_transaction *transaction);

/* Gives `*array` to the arena if `code`, the outcome of making it, is TL_OK. */
tl_code tl_array_keep(tl_arena *arena, tl_code code, tl_array **array, tl_error *err);

/* Makes the array the value of a future, handing over the reference. */
void tl_array_deliver(tl_future *future, tl_array *array);

/* Fails unless the handle has `mode`. */
tl_code tl_array_require(const tl_array *array, unsigned mode, tl_error *err);

/* The view's transform against the driver's present bounds, held by the arena. With `fixed` they
 * count as explicit, as they must for a read or a write. */
tl_code tl_array_resolve(const tl_array *array, bool fixed, tl_arena *arena, tl_transform **out,
                         tl_error *err);

/* The same for a read or a write, which also needs a finite domain. */
tl_code tl_array_resolve_for_io(const tl_array *array, tl_arena *arena, tl_transform **out,
                                tl_error *err);

tl_code tl_array_get_schema(const tl_array *array, tl_arena *arena, tl_schema *out, tl_error *err);

tl_code tl_array_write_spec(const tl_array *array, tl_spec_writer *writer, tl_json **out,
                            tl_error *err);

/* Whether the driver may take elements from the memory of the buffer, which is valid. */
bool tl_driver_reads_from(const tl_driver *driver, const tl_buffer *buffer);

/* Fails unless the buffer is valid, and has this type and the box's shape. */
tl_code tl_check_target(const tl_buffer *target, const tl_dtype *dtype, const tl_box *box,
                        tl_error *err);

/* Reads part of the domain of `t`, a resolved transform into `driver`, to a strided buffer. */
tl_code tl_driver_read_box(tl_driver *driver, const tl_transform *t, const tl_box *box, char *data,
                           const int64_t *strides, tl_error *err);

/* A future for work on the driver, under its limits. */
tl_future *tl_driver_future(const tl_driver *driver, tl_operation operation,
                            void (*cleanup)(void *), void *arg);

/* The same in the array's transaction. */
tl_future *tl_array_future(const tl_array *array, tl_operation operation, void (*cleanup)(void *),
                           void *arg);

/* The driver's positions that the view may reach, as far as is known without I/O. */
void tl_transform_reach(const tl_transform *t, tl_box *box);

/* Starts `future` once the earlier writes to the same chunks are done. Its cleanup must call
 * tl_queue_leave. Returns `future`. */
tl_future *tl_array_enqueue(const tl_array *array, tl_queued *entry, tl_future *future);

/* Fails unless no value can be lost. */
tl_code tl_check_conversion(const tl_dtype *to, const tl_dtype *from, tl_error *err);

#endif
