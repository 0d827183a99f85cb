/* The chunk engine: the one driver for every stored format. */
#ifndef TL_ARRAY_CHUNKED_H
#define TL_ARRAY_CHUNKED_H

#include "array/driver.h"
#include "array/metadata.h"

typedef struct tl_chunked {
    tl_driver base;
    const tl_format *format;
    const tl_json *spec; /* As opened, without "kvstore", "context" and the mode. */
    tl_context *context;
    const char *metadata_key;
    bool assume_metadata, keep_fill, fill_missing;
    double metadata_staleness; /* Metadata checked before this monotonic time is read again. */
    int64_t decoded_per_chunk; /* Bytes to decode for any element of a chunk. */
    tl_lru index_cache;
    _Atomic int64_t isolation; /* The store's own; see tl_kv_isolate. */
    atomic_bool needs_check;   /* The format's `check_store` is yet to pass. */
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
    const tl_json *stored; /* The metadata, if the caller has read it already. */
} tl_chunked_request;

/* ---- chunked_open.c ---- */

/* With TL_CREATE: leaves the metadata to tl_chunked_publish, so that an array whose writing is
 * interrupted is not taken for a finished one. Publish before the driver is shared. */
enum { TL_DEFER_METADATA = 1 << 16 };
tl_code tl_chunked_publish(tl_chunked *driver, tl_error *err);

tl_code tl_chunked_open(const tl_chunked_request *request, tl_array **out, tl_error *err);

/* The schema that a spec's members and a schema imply together. */
tl_code tl_chunked_schema(tl_arena *arena, const tl_format *format, const tl_json *spec,
                          tl_schema *schema, tl_error *err);

/* ---- chunked_survey.c ---- */

/* What lies under a store's path. */
typedef struct tl_survey {
    const tl_format *format; /* NULL if there is nothing. */
    bool is_group;
} tl_survey;

tl_code tl_survey_path(const tl_kvstore *store, tl_formats formats, tl_survey *out, tl_error *err);

/* Fails with `code`, saying that this is a group and which arrays it has. */
tl_code tl_fail_group(const tl_kvstore *store, tl_formats formats, tl_code code, tl_error *err);

/* ---- chunked.c ---- */

extern const tl_driver_ops tl_chunked_ops;

/* A reference to the latest description that the driver knows. */
tl_description *tl_chunked_current(tl_chunked *driver);

/* Replaces it with one that was current at `time`, taking its own reference. */
void tl_chunked_update(tl_chunked *driver, tl_description *description, double time);

/* Reads and describes the stored metadata, which must still be that of the same array. The arena
 * holds the result. */
tl_code tl_chunked_reload(tl_chunked *driver, tl_arena *arena, tl_description **out,
                          tl_generation *generation, tl_error *err);

/* ---- chunked_io.c ---- */

tl_code tl_chunked_read(tl_driver *driver, const tl_selection *selection, char *buffer,
                        tl_error *err);
tl_code tl_chunked_write(tl_driver *driver, const tl_selection *selection, const tl_source *source,
                         tl_error *err);

/* ---- chunked_places.c ---- */

/* Calls `body` for each object that holds part of a cell's selection, at `cost` as in
 * tl_parallel_for. `is_spread` says that it came from a tl_spread. A failure names the key. */
typedef struct tl_place_visitor {
    tl_code (*body)(void *arg, const tl_place *place, bool is_spread, tl_error *err);
    void *arg;
    const char *doing;
    int64_t cost;
} tl_place_visitor;

tl_code tl_visit_places(const tl_kvstore *store, const tl_description *description,
                        const int64_t *cell, const tl_selection *selection,
                        const tl_place_visitor *visitor, tl_error *err);

typedef struct tl_gzipped_key {
    char text[TL_MAX_CHUNK_KEY + 3];
} tl_gzipped_key;
tl_gzipped_key tl_gzipped_key_of(const tl_place *place);

/* Opens a place's object, or failing that its gzipped stand-in. `*out` is NULL if neither exists.
 */
tl_code tl_place_open(const tl_kvstore *store, const tl_place *place, tl_access access,
                      tl_object **out, bool *is_gzipped, tl_error *err);

/* ---- chunked_warm.c ---- */

/* Stands for an object as it was last seen. Release `inner`, not `base`. */
typedef struct tl_assumed {
    tl_object base;
    tl_object *inner;      /* NULL if none is remembered. */
    atomic_bool confirmed; /* A read has shown that it is still current. */
} tl_assumed;

/* A NULL `object` forgets. */
void tl_chunked_remember(tl_chunked *driver, const char *key, const tl_object *object);
tl_code tl_chunked_assume(tl_chunked *driver, const char *key, tl_assumed *out, tl_error *err);

/* ---- chunked_resize.c ---- */

tl_code tl_chunked_resize(tl_driver *driver, const tl_resize *request, tl_error *err);

/* ---- chunked_storage.c ---- */

tl_code tl_chunked_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err);

#endif
