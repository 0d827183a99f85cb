/* The chunk engine: the one driver for every stored format. */
#ifndef TL_ARRAY_ENGINE_CHUNKED_H
#define TL_ARRAY_ENGINE_CHUNKED_H

#include "array/driver.h"
#include "array/engine/alternatives.h"
#include "array/engine/metadata.h"
#include "index/split.h"
#include "runtime/latch.h"

/* An array's keys in the cache pools of its context. A pool is NULL if it has no room. */
typedef struct tl_chunk_cache {
    tl_lru *pool, *metadata_pool;
    const char *epoch_key, *metadata_key; /* The same for all handles of the array. */
    uint64_t reading;                     /* Shared by handles that decode its chunks alike. */
    double staleness; /* Chunks checked before this monotonic time are checked again. */
    uint32_t layout;  /* For the store's disk cache; see tl_staleness. */
} tl_chunk_cache;

/* The result of the last check of an array's stored metadata; see recheck.c. */
typedef struct tl_recheck {
    bool is_on, is_remote;
    tl_latch latch;          /* Held during a request to a remote or slow store. */
    atomic_bool is_slow;     /* The latest check took long. */
    atomic_bool is_underway; /* A read is making that request beside its own. */
    atomic_bool has_shrunk;  /* The stored array is shorter than the handle knows. */
    _Atomic double time;     /* Monotonic, before the check. */
    _Atomic uint64_t cuts;   /* tl_metadata_cuts(), before the check. */
    /* Under the driver's lock. */
    tl_validator validator;
    int64_t upper[TL_MAX_RANK];
} tl_recheck;

typedef struct tl_chunked {
    tl_driver base;
    const tl_format *format;
    const tl_json *spec; /* As opened, without "kvstore", "context" and the mode. */
    tl_context *context;
    const char *metadata_key;
    bool assume_metadata, keep_fill, fill_missing, replaces_edges;
    double metadata_staleness; /* Metadata checked before this monotonic time is read again. */
    int64_t decoded_per_chunk; /* Bytes to decode for any element of a chunk. */
    tl_lru index_cache;
    _Atomic int64_t isolation; /* From tl_kv_isolate, for the last read that passed its recheck. */
    atomic_bool needs_check;   /* The format's `check_store` has not succeeded yet. */
    atomic_bool is_outdated;   /* A transaction may have changed the metadata. */
    bool is_unconfirmed;       /* The description was assumed, or is yet to be stored. */
    tl_chunk_cache cache;
    tl_recheck recheck;
    /* Under the lock. */
    tl_description *description;
    double checked;
} tl_chunked;

/* What to open. `spec` has the driver's normalised members, and `formats` all that may lie there.
 */
typedef struct tl_chunked_request {
    const tl_format *format;
    tl_formats formats;
    const tl_json *spec;
    const tl_schema *schema;
    const tl_kvstore *kvstore;
    tl_context *context;
    unsigned flags;
    const tl_json *stored;  /* The metadata, if the caller has read it already. */
    tl_description *loaded; /* The same for a format of single files. */
    const char *location;   /* Optional. What the store's `identify` says of its path. */
    /* With `stored`: the monotonic time at which it was read. With 0 the caller vouches for it, and
     * it is never rechecked. */
    double stored_at;
} tl_chunked_request;

/* ---- open.c ---- */

/* With TL_CREATE: leaves the metadata to tl_chunked_publish, so that an array whose writing is
 * interrupted is not taken for a finished one. Publish before the driver is shared. */
enum { TL_DEFER_METADATA = 1 << 16 };
tl_code tl_chunked_publish(tl_chunked *driver, tl_error *err);

/* With TL_CREATE: the caller is a job or named no driver, so a new array gets tensorlith's defaults
 * for its chunks and codec in place of TensorStore's. */
enum { TL_OWN_DEFAULTS = 1 << 17 };

tl_code tl_chunked_open(const tl_chunked_request *request, tl_array **out, tl_error *err);

/* The schema that a spec's members and a schema imply together. */
tl_code tl_chunked_schema(tl_arena *arena, const tl_format *format, const tl_json *spec,
                          tl_schema *schema, tl_error *err);

/* ---- delete.c ---- */

/* Readies the request's path for a new array whose metadata goes to `key`. It fails with
 * TL_ALREADY_EXISTS, before it deletes anything, if something is in the way. */
tl_code tl_chunked_make_room(const tl_chunked_request *request, const char *key,
                             const tl_description *new, tl_arena *arena, tl_error *err);

/* ---- probe.c ---- */

/* What lies under a store's path. */
typedef struct tl_probe {
    const tl_format *format; /* NULL if there is nothing. */
    bool is_group;
} tl_probe;

tl_code tl_probe_path(const tl_kvstore *store, tl_formats formats, tl_probe *out, tl_error *err);

/* The key of a scope in which the caller takes a group as gladly as an array. Its value, an
 * atomic_bool, is set if one is met. */
extern const char tl_accepting_groups;

/* Fails with `code`, saying that this is a group, and outside that scope which arrays it has. */
tl_code tl_fail_group(const tl_kvstore *store, tl_formats formats, tl_code code, tl_error *err);

/* ---- chunked.c ---- */

extern const tl_driver_ops tl_chunked_ops;

/* Only the shape and the attributes may change under an open handle. */
bool tl_is_same_array(const tl_description *a, const tl_description *b);

/* Reads and describes the stored metadata, which must still be that of the same array. The arena
 * holds the result. `generation`, which may be NULL, is set for a format that can be written. */
tl_code tl_chunked_reload(tl_chunked *driver, tl_arena *arena, tl_description **out,
                          tl_generation *generation, tl_error *err);

/* The same for metadata that the caller has read. NULL `stored` is TL_NOT_FOUND. */
tl_code tl_chunked_describe(tl_chunked *driver, tl_arena *arena, const tl_json *stored,
                            tl_description **out, tl_error *err);

/* ---- recheck.c ---- */

/* Starts as if the description had been read at this monotonic time. */
void tl_recheck_init(tl_chunked *driver, bool is_on, double time);

/* Fails if the stored array has been deleted or replaced by another, or no longer holds the
 * selection, which may be NULL. A check within the last `max_age` seconds counts, and on a remote
 * store one within the last second. */
tl_code tl_recheck_array(tl_chunked *driver, const tl_selection *selection, double max_age,
                         tl_error *err);

/* Calls `reads` isolated from commits, and fails as above if what it read was not this array. */
tl_code tl_recheck_reads(tl_chunked *driver, const tl_selection *selection, tl_step reads,
                         void *arg, tl_error *err);

/* ---- state.c. In a transaction these deal with its own description. ---- */

/* A reference to the latest description that the driver knows. */
tl_description *tl_chunked_current(tl_chunked *driver);

/* Replaces it with one that was current at `time`, taking its own reference. */
void tl_chunked_update(tl_chunked *driver, tl_description *description, double time);

/* The same for a driver's first. */
tl_code tl_chunked_adopt(tl_chunked *driver, tl_description *description, double time,
                         tl_error *err);

/* Reads the metadata again if it may be out of date. */
tl_code tl_chunked_refresh(tl_chunked *driver, tl_error *err);

/* Makes the array known to the transaction, if there is one. */
tl_code tl_chunked_join(tl_chunked *driver, bool writes, tl_error *err);

/* Comes after a write to these cells, even one that failed, so that no cached chunk outlives it. */
void tl_chunked_note_write(tl_chunked *driver, const tl_split *cells);

/* ---- io.c ---- */

/* The key of a scope whose value, an _Atomic int64_t, counts the objects that writes store. */
extern const char tl_counting_objects;

tl_code tl_chunked_read(tl_driver *driver, const tl_selection *selection, char *buffer,
                        tl_error *err);
tl_code tl_chunked_write(tl_driver *driver, const tl_selection *selection, const tl_source *source,
                         tl_error *err);

/* Writes the fill value to chunks as `description` has them, beyond the array's bounds too. */
tl_code tl_chunked_reset(tl_chunked *driver, tl_description *description,
                         const tl_selection *selection, tl_error *err);

/* ---- locations.c ---- */

/* Calls `body` for each object that holds part of a cell's selection, at `cost` as in
 * tl_parallel_for. `is_spread` says that it came from a tl_spread. A failure names the key. */
typedef struct tl_location_visitor {
    tl_code (*body)(void *arg, const tl_location *location, bool is_spread, tl_error *err);
    void *arg;
    const char *doing;
    int64_t cost;
} tl_location_visitor;

tl_code tl_visit_locations(const tl_kvstore *store, const tl_description *description,
                           const int64_t *cell, const tl_selection *selection,
                           const tl_location_visitor *visitor, tl_error *err);

/* A location's object, open. `stored.object` is NULL if the chunk is absent. */
typedef struct tl_found {
    tl_object *object;
    const tl_alternative *alternative; /* If the object is one. */
    tl_scratch unpacked;
    tl_stored stored;
} tl_found;

/* `out` is zeroed. If the generation is still `known`, which may be NULL, the object may be one
 * that cannot be read. Whatever the outcome, call tl_found_release afterwards. */
tl_code tl_location_find(const tl_kvstore *store, const tl_description *description,
                         const tl_location *location, tl_access access, const tl_generation *known,
                         tl_found *out, tl_error *err);
void tl_found_release(tl_found *found);

/* Whether a read of the location starts with an index, and which bytes it needs first. `little`
 * says that the read wants a small part of the object. */
bool tl_location_by_index(const tl_location *location, bool little);
tl_access tl_location_access(const tl_location *location, bool little);

tl_chunk_options tl_chunked_options(tl_chunked *driver, const tl_description *description,
                                    const tl_location *location);

/* How a cell is cut into its innermost chunks. */
void tl_leaf_grid(const tl_description *description, tl_grid *grid);

/* For tl_source.write_leaf and tl_chunk_options.read_leaf. `rows` has, for each chunk, its cell in
 * that grid and one more number. They are rewritten, and borrowed. tl_leaf_number gives that number
 * back. */
void tl_select_leaves(const tl_grid *grid, int64_t *rows, int64_t count, tl_selection *out);
int64_t tl_leaf_number(const tl_selection *piece);

/* ---- warm.c ---- */

/* Stands for an object as it was last seen. Release `inner`, not `base`. */
typedef struct tl_assumed {
    tl_object base;
    tl_object *inner;      /* NULL if none is remembered. */
    atomic_bool confirmed; /* A read has shown that it is still current. */
} tl_assumed;

/* A NULL `object` forgets. */
void tl_chunked_remember(tl_chunked *driver, const char *key, const tl_object *object);
tl_code tl_chunked_assume(tl_chunked *driver, const char *key, tl_assumed *out, tl_error *err);

/* ---- resize.c ---- */

tl_code tl_chunked_resize(tl_driver *driver, const tl_resize *request, tl_error *err);

/* ---- array/scan/statistics.c ---- */

tl_code tl_chunked_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err);

#endif
