/* Shards as a key-value store, whose values are their chunks. */
#ifndef TL_CODEC_SHARD_STORE_H
#define TL_CODEC_SHARD_STORE_H

#include "codec/shard/transfer.h"
#include "kv/adapter.h"

/* A chunk, and the key of its shard in the base. */
typedef struct tl_chunk_address {
    uint64_t id;
    char shard[24];
} tl_chunk_address;

enum { TL_MAX_INNER_KEY = 8 * TL_MAX_RANK + 1 };

typedef struct tl_shard_store_ops {
    tl_code (*parse_key)(const void *layout, const char *key, tl_chunk_address *out, tl_error *err);
    void (*spell_key)(const void *layout, uint64_t id, char key[static TL_MAX_INNER_KEY]);
    /* Whether a key of the base is a shard's. NULL if the base itself is the only shard. */
    bool (*is_shard)(const void *layout, const char *key);
    /* `find` and `rewrite` take an absent shard too. */
    tl_code (*find)(const tl_shard_file *file, uint64_t id, tl_inner_chunk *out, tl_error *err);
    tl_code (*list)(const tl_shard_file *file, const tl_inner_lister *lister, tl_error *err);
    /* Writes the old shard with one chunk set, or deleted if `value.data` is NULL. */
    tl_code (*rewrite)(tl_shard_writer writer, uint64_t id, tl_bytes value, tl_error *err);
} tl_shard_store_ops;

/* The store's `init` sets all but `base`. */
typedef struct tl_shard_store {
    tl_kv base;
    const tl_shard_store_ops *ops;
    const void *layout;
    tl_access index;             /* The bytes of a shard that are read first. */
    const tl_pipeline *pipeline; /* Of each value. May be NULL. */
    tl_lru index_cache;
} tl_shard_store;

/* These fit the members of tl_kv_ops. */
void tl_shard_store_destroy(tl_kv *kv);
tl_code tl_shard_store_open(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                            tl_error *err);
tl_code tl_shard_store_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);
tl_code tl_shard_store_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                   tl_writer **out, tl_error *err);

#endif
