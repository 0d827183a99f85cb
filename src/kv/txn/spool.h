/* Holds the bytes of a transaction: in memory up to the budget, and beyond it in a temporary file.
 * Threads may use it at once. */
#ifndef TL_KV_TXN_SPOOL_H
#define TL_KV_TXN_SPOOL_H

#include "kv/kv.h"

typedef struct tl_spool tl_spool;

/* NULL when memory runs out. What was put into it stays valid after it is closed. */
tl_spool *tl_spool_create(void);
void tl_spool_close(tl_spool *spool);

/* A run of bytes. A zeroed one is empty. */
typedef struct tl_extent {
    struct tl_slab *slab;
    int64_t offset, size;
} tl_extent;

tl_code tl_spool_put(tl_spool *spool, const char *data, int64_t size, tl_extent *out,
                     tl_error *err);

/* The bytes, or NULL if they are on disk. */
const char *tl_extent_data(tl_extent extent);
tl_code tl_extent_read(tl_extent extent, int64_t offset, int64_t size, char *to, tl_error *err);
void tl_extent_release(tl_extent extent);

/* A value that is being collected. Its owner extends it, and supplies `commit`. */
typedef struct tl_spool_writer {
    tl_writer base;
    tl_writer_ops ops;
    tl_spool *spool;
    tl_builder parts;
    int64_t size;
} tl_spool_writer;

/* A zeroed writer of `size` bytes, or NULL. */
void *tl_spool_writer_create(tl_spool *spool, size_t size);

/* Moves what was collected into an object, whose generation is like no other. */
tl_code tl_spool_seal(tl_spool_writer *writer, tl_object **out, tl_error *err);

/* Appends all of any object. One from tl_spool_seal needs no copy on the way. */
tl_code tl_spool_copy(tl_object *object, tl_writer *writer, tl_error *err);

/* A generation like those of tl_spool_seal, for a value that has no object. */
tl_generation tl_pending_generation(void);

#endif
