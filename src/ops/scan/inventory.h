/* Visits the chunks that an array has stored, at a cost that follows them rather than its shape. */
#ifndef TL_OPS_SCAN_INVENTORY_H
#define TL_OPS_SCAN_INVENTORY_H

#include "array/engine/chunked.h"
#include "kv/read_set.h"

/* The sorted keys of the store, held by the arena, as from tl_read_set_list. `out->keys` is NULL if
 * the store cannot be listed. */
tl_code tl_list_keys(tl_arena *arena, const tl_kvstore *store, const char *witness,
                     tl_key_filter filter, tl_key_list *out, tl_error *err);

/* Lists the keys of an array's chunks, among others, for a job that takes the chunks in `within`
 * that are not listed for absent. */
tl_code tl_list_chunks(const tl_chunked *driver, const tl_description *description,
                       const tl_box *within, const tl_lister *lister, tl_error *err);

/* The smallest unit that is stored by itself: a whole object, or a chunk of a shard. */
typedef struct tl_stored_chunk {
    const tl_chunk_options *options; /* With the object's key. */
    tl_box box;                      /* In the driver's positions, and cut to its bounds. */
    const tl_codec *codec;
    tl_stored stored;      /* Only with `wants_bytes`. */
    int64_t gzipped_limit; /* If not 0, those bytes are gzipped, and hold at most this many. */
} tl_stored_chunk;

/* The functions are called from several threads at once. */
typedef struct tl_inventory {
    tl_chunked *driver;
    const tl_description *description;
    /* The store's keys, each with `skipped` bytes before it. If `keys.keys` is NULL, or the format
     * cannot tell a chunk by its key, each cell of the grid is looked up. */
    tl_key_list keys;
    size_t skipped;
    const tl_box *within; /* Optional. Objects that lie outside it are passed over. */
    bool wants_bytes;
    bool wants_all; /* A chunk that is absent is a failure. It needs `keys.keys` to be NULL. */
    tl_code (*chunk)(void *arg, const tl_stored_chunk *chunk, tl_error *err);
    /* Optional. Sees the whole of an object before its chunks. */
    tl_code (*object)(void *arg, const char *key, tl_stored whole, tl_error *err);
    /* Optional. Gets the failure in `err` that kept a region from being visited, or that `chunk`
     * returned. The visit goes on if this returns TL_OK. */
    tl_code (*failed)(void *arg, const char *key, const tl_box *box, tl_error *err);
    void *arg;
} tl_inventory;

/* Sets `keys`, given `within`, as tl_list_keys does. */
tl_code tl_inventory_list(tl_arena *arena, tl_inventory *inventory, tl_error *err);

tl_code tl_inventory_take(const tl_inventory *inventory, tl_error *err);

/* Decodes a chunk that has its bytes, to find damage (inventory_decode.c). */
tl_code tl_stored_chunk_decode(const tl_stored_chunk *chunk, tl_error *err);

/* The same for all chunks in the object of a place, which holds those of `cell`. Chunks that are
 * neither compressed nor have a checksum can show only a wrong length, and are not read. */
tl_code tl_stored_object_check(tl_chunked *driver, const tl_description *description,
                               const int64_t *cell, const tl_location *place, bool is_spread,
                               tl_stored stored, tl_error *err);

/* ---- Between inventory.c and inventory_shards.c ---- */

/* Cuts the box to the array's bounds. False if nothing is left. */
bool tl_inventory_clip(const tl_inventory *inventory, tl_box *box);

/* Offers a failure to `failed`, and returns the outcome. */
tl_code tl_inventory_settle(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                            tl_code code, tl_error *err);

/* The same for a chunk that is absent, which is a failure only with `wants_all`. */
tl_code tl_inventory_settle_absent(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                                   tl_error *err);

/* Visits a chunk, or if it is a shard, the chunks in it. Failures are settled. */
tl_code tl_inventory_unpack(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                            tl_error *err);

bool tl_is_shard(const tl_codec *codec);

#endif
