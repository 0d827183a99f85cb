/* Neuroglancer's shards: values with 64-bit ids, spread over files by a hash.
 *
 * A file starts with a table that gives the range of each minishard's index. An index lists the ids
 * and the ranges of its values. Ranges count from the end of the table.
 */
#ifndef TL_FORMATS_PRECOMPUTED_HASHED_SHARD_H
#define TL_FORMATS_PRECOMPUTED_HASHED_SHARD_H

#include "codec/shard/transfer.h"

/* The `layout` of a tl_shard_file, which is always a whole object. */
typedef struct tl_sharding {
    int preshift_bits, minishard_bits, shard_bits;
    bool murmur, gzip_index, gzip_data;
    const int64_t *cells; /* Optional. The grid of the volume whose chunks the values are. */
} tl_sharding;

/* In stored metadata unknown members are harmless; in a caller's spec they are typos. */
tl_code tl_sharding_from_json(const tl_json *json, bool stored, tl_sharding *out, tl_error *err);
const tl_json *tl_sharding_to_json(tl_arena *arena, const tl_sharding *sharding);

/* A bucket is a minishard of a shard. Its low bits are the minishard. */
uint64_t tl_sharding_bucket(const tl_sharding *sharding, uint64_t id);

static inline uint64_t tl_shard_of(const tl_sharding *sharding, uint64_t bucket)
{
    return bucket >> sharding->minishard_bits;
}

static inline int64_t tl_minishard_count(const tl_sharding *sharding)
{
    return (int64_t)1 << sharding->minishard_bits;
}

static inline int64_t tl_minishard_of(const tl_sharding *sharding, uint64_t bucket)
{
    return (int64_t)(bucket & (uint64_t)(tl_minishard_count(sharding) - 1));
}

static inline int64_t tl_shard_table_size(const tl_sharding *sharding)
{
    return 16 * tl_minishard_count(sharding);
}

/* The bytes that the request which opens a shard asks for. */
static inline int64_t tl_shard_head_size(const tl_sharding *sharding)
{
    return tl_min(tl_shard_table_size(sharding), 64 * TL_KIB);
}

/* Encodes indexes or values, given `gzip_index` or `gzip_data`. */
const tl_pipeline *tl_shard_pipeline(bool is_gzipped);

/* "0a.shard", and the reverse, which is false for any other name. */
typedef struct tl_shard_name {
    char text[24];
} tl_shard_name;
tl_shard_name tl_shard_name_of(const tl_sharding *sharding, uint64_t shard);
bool tl_shard_named(const tl_sharding *sharding, const char *name, uint64_t *shard);

typedef struct tl_minishard {
    tl_cached_index base;
    int64_t count;
    tl_inner_chunk values[]; /* By rising id. */
} tl_minishard;

/* From the cache, or read and checked. `*out` is NULL for a minishard without values. */
tl_code tl_minishard_load(const tl_shard_file *file, int64_t minishard, tl_minishard **out,
                          tl_error *err);

/* `minishard` may be NULL. */
tl_inner_chunk tl_minishard_find(const tl_minishard *minishard, uint64_t id);

/* The whole table of a file that exists: two numbers for each minishard, equal if it is empty. */
tl_code tl_shard_table_load(const tl_shard_file *file, tl_scratch *space, const uint64_t **out,
                            tl_error *err);

/* These two and tl_hashed_rewrite fit the members of tl_shard_store_ops. */
tl_code tl_hashed_find(const tl_shard_file *file, uint64_t id, tl_inner_chunk *out, tl_error *err);
tl_code tl_hashed_list(const tl_shard_file *file, const tl_inner_lister *lister, tl_error *err);

/* ---- hashed_shard_write.c ---- */

/* Chunks are put by rising minishard, and within one by rising id. */
typedef struct tl_hashed_writer {
    tl_shard_writer base;
    const tl_sharding *sharding;
    tl_scratch table, old_table_space;
    const uint64_t *old_table;
    /* The minishard in hand: its old values from `next_old` on, and the new ones so far. */
    int64_t minishard, next_old;
    tl_minishard *old_values;
    tl_scratch values;
    int64_t count;
} tl_hashed_writer;

/* The sink is empty. Whatever the outcome, call tl_hashed_writer_end afterwards. */
tl_code tl_hashed_writer_begin(tl_hashed_writer *writer, tl_shard_writer base, tl_error *err);

/* Takes the outcome so far, and returns the final one. */
tl_code tl_hashed_writer_end(tl_hashed_writer *writer, tl_code code, tl_error *err);

tl_code tl_hashed_rewrite(tl_shard_writer writer, uint64_t id, tl_bytes value, tl_error *err);

#endif
