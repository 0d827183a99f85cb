/* A writer for a store that puts small values together, and gives a large one a file of its own. */
#ifndef TL_KV_SPILLING_H
#define TL_KV_SPILLING_H

#include "kv/kv.h"

/* The start of the store's own writer, which has TL_SPILLING_OPS. */
typedef struct tl_spilling_writer {
    tl_writer base;
    const struct tl_spilling_ops *ops;
    int64_t most_held;
    int64_t size;      /* Of what has been appended. A shared value does not count. */
    int64_t head_size; /* How much may be patched. */
    /* The value is in one of these three. Ending the stream is left to the store. */
    tl_builder held;
    tl_object *shared;
    tl_writer *stream;
} tl_spilling_writer;

typedef struct tl_spilling_ops {
    const tl_kv_ops *store; /* Whose metrics count the bytes. */
    /* Whether the store can refer to the whole object, which is then all that has been appended. */
    bool (*can_share)(tl_spilling_writer *writer, tl_object *object);
    /* Sets `stream` for a value that grows to `size` bytes, which is more than `most_held`. */
    tl_code (*begin_stream)(tl_spilling_writer *writer, int64_t size, tl_error *err);
    /* Names the stream's file in the error, if `code` is one, and gives the writer's outcome. */
    tl_code (*blame)(const tl_spilling_writer *writer, tl_code code, tl_error *err);
} tl_spilling_ops;

tl_code tl_spilling_append(tl_writer *base, const char *data, int64_t size, tl_error *err);
tl_code tl_spilling_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                                  tl_error *err);
tl_code tl_spilling_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err);
void tl_spilling_hold(tl_writer *base, int64_t size);

#define TL_SPILLING_OPS                                                                            \
    .append = tl_spilling_append, .append_stored = tl_spilling_append_stored,                      \
    .patch_start = tl_spilling_patch_start, .hold = tl_spilling_hold

/* Frees the writer, which came from malloc, with what it holds or shares. */
void tl_spilling_free(tl_spilling_writer *writer);

#endif
