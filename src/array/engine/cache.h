/* The read cache: decoded chunks and metadata in a context's `cache_pool`. */
#ifndef TL_ARRAY_ENGINE_CACHE_H
#define TL_ARRAY_ENGINE_CACHE_H

#include "array/engine/chunked.h"

/* ---- cache.c. Without a cache pool these do nothing. ---- */

/* The two steps of filling in `driver->cache`, before and after the metadata is known. */
tl_code tl_cache_attach(tl_chunked *driver, tl_error *err);
tl_code tl_cache_identify(tl_chunked *driver, const tl_description *description, tl_error *err);

/* The array has a cache epoch, and within it each cell has one. A write ends those of its cells.
 * Chunks that were cached in another are checked again, however stale the reader lets them be. */
tl_code tl_cache_epoch(const tl_chunked *driver, uint64_t *out, tl_error *err);
tl_code tl_cache_cell_epoch(const tl_chunked *driver, uint64_t array_epoch, const int64_t *cell,
                            uint64_t *out, tl_error *err);
void tl_cache_forget(const tl_chunked *driver);
void tl_cache_forget_cell(const tl_chunked *driver, const int64_t *cell);

/* A reference to the description that was last put, and its time; or NULL. Putting NULL removes it.
 */
tl_description *tl_cache_metadata(const tl_chunked *driver, double *time);
void tl_cache_put_metadata(const tl_chunked *driver, tl_description *description, double time);

/* ---- cache_read.c ---- */

typedef struct tl_cached_read {
    tl_chunked *driver;
    const tl_description *description;
    char *buffer;
    atomic_bool *met_absent;
    uint64_t epoch; /* The array's. */
    double started;
    bool only_cached; /* Fail rather than ask the store. */
} tl_cached_read;

/* Leaves `out->driver` NULL if this read should not use the cache. */
tl_code tl_cache_begin(tl_chunked *driver, const tl_description *description, char *buffer,
                       atomic_bool *met_absent, tl_cached_read *out, tl_error *err);

/* Reads one cell's share. It leaves `*done` false if that is more than the pool holds. */
tl_code tl_cache_read(const tl_cached_read *read, const int64_t *cell,
                      const tl_selection *selection, bool *done, tl_error *err);

#endif
