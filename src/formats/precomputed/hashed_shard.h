/* Neuroglancer's shards: values with 64-bit ids, spread over files by a hash.
 *
 * A file starts with a table that gives the range of each minishard's index. An index lists the ids
 * and the ranges of its values. Ranges count from the end of the table.
 */
#ifndef TL_FORMATS_PRECOMPUTED_HASHED_SHARD_H
#define TL_FORMATS_PRECOMPUTED_HASHED_SHARD_H

#include "codec/codec.h"

typedef struct tl_sharding {
    int preshift_bits, minishard_bits, shard_bits;
    bool murmur, gzip_index, gzip_data;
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

/* "0a.shard", and the reverse, which is false for any other name. */
typedef struct tl_shard_name {
    char text[24];
} tl_shard_name;
tl_shard_name tl_shard_name_of(const tl_sharding *sharding, uint64_t shard);
bool tl_shard_named(const tl_sharding *sharding, const char *name, uint64_t *shard);

/* One generation of a shard. `options` gives its key, and the cache of indexes if there is one. */
typedef struct tl_shard_file {
    const tl_sharding *sharding;
    const tl_chunk_options *options;
    tl_object *object; /* NULL if there is no such file. */
} tl_shard_file;

typedef struct tl_shard_value {
    uint64_t id;
    int64_t offset, size; /* Within the file. */
} tl_shard_value;

typedef struct tl_minishard {
    tl_refs refs;
    tl_validator validator; /* Set if the index is cached. */
    int64_t count;
    tl_shard_value values[]; /* By rising id. */
} tl_minishard;

/* From the cache, or read and checked. `*out` is NULL for a minishard without values. */
tl_code tl_minishard_load(const tl_shard_file *file, int64_t minishard, tl_minishard **out,
                          tl_error *err);
void tl_minishard_release(tl_minishard *minishard);

/* NULL if it is absent. */
const tl_shard_value *tl_minishard_find(const tl_minishard *minishard, uint64_t id);

/* The whole table of a file that exists: two numbers for each minishard, equal if it is empty. */
tl_code tl_shard_table_load(const tl_shard_file *file, tl_scratch *space, const uint64_t **out,
                            tl_error *err);

/* ---- hashed_shard_write.c ---- */

/* Streams a new shard out of changes and the rest of an old one. */
typedef struct tl_shard_writer {
    const tl_shard_file *old;
    tl_sink *sink;
    tl_scratch table, old_table_space;
    const uint64_t *old_table;
    /* The minishard in hand: its old values from `next_old` on, and the new ones so far. */
    int64_t minishard, next_old;
    tl_minishard *old_values;
    tl_scratch values;
    int64_t count;
    tl_stored run; /* Old bytes that are yet to be copied. */
} tl_shard_writer;

/* The sink is empty. Whatever the outcome, end with tl_shard_writer_finish. */
tl_code tl_shard_writer_begin(tl_shard_writer *writer, const tl_shard_file *old, tl_sink *sink,
                              tl_error *err);

/* Sets a value, which is already in the shard's encoding, or with NULL `data` deletes it. Calls
 * come by rising minishard, and within one by rising id. */
tl_code tl_shard_writer_put(tl_shard_writer *writer, uint64_t id, tl_bytes value, tl_error *err);

/* Takes the outcome so far and returns the final one. A shard without values adds nothing. */
tl_code tl_shard_writer_finish(tl_shard_writer *writer, tl_code code, tl_error *err);

#endif
