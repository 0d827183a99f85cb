/* The codec for shards: many chunks in one object, found through an index. */
#ifndef TL_CODEC_SHARD_SHARD_H
#define TL_CODEC_SHARD_SHARD_H

#include "codec/codec.h"

typedef struct tl_shard {
    tl_codec base;
    tl_grid grid;
    int64_t cells[TL_MAX_RANK]; /* Along each dimension. */
    int64_t entry_count;
    int64_t batch; /* Chunks that make one piece of parallel work. */
    tl_index_format index;
    int64_t index_size; /* As stored. */
    bool allows_empty;  /* No chunk encodes to nothing, but a store's value may. */
} tl_shard;

enum { TL_MAX_BATCH = 64 };

/* Offsets count from the shard's start. Both numbers are UINT64_MAX for an absent chunk. */
typedef struct tl_shard_entry {
    uint64_t offset, size;
} tl_shard_entry;

typedef struct tl_shard_index {
    tl_refs refs;
    tl_validator validator;   /* Set if the index is cached. */
    tl_shard_entry entries[]; /* In C order of the cells. */
} tl_shard_index;

static inline bool tl_entry_is_absent(tl_shard_entry entry)
{
    return entry.offset == UINT64_MAX && entry.size == UINT64_MAX;
}

int64_t tl_shard_entry_of(const tl_shard *shard, const int64_t *cell);

/* The bytes of a chunk that is present. */
static inline tl_stored tl_shard_chunk(tl_stored shard, tl_shard_entry entry)
{
    return (tl_stored){shard.object, shard.offset + (int64_t)entry.offset, (int64_t)entry.size,
                       shard.data ? shard.data + entry.offset : NULL};
}

/* If `code` is a failure, adds the chunk's position to the error. Returns `code`. */
tl_code tl_shard_wrap(const tl_shard *shard, const int64_t *cell, tl_code code, tl_error *err);

/* An index in which every chunk is absent. */
tl_code tl_shard_index_create(const tl_shard *shard, tl_shard_index **out, tl_error *err);

/* From the cache, or read and checked: each entry is absent or lies within the shard. */
tl_code tl_shard_index_load(const tl_shard *shard, const tl_chunk_options *options,
                            tl_stored stored, tl_shard_index **out, tl_error *err);

/* `out` gets `index_size` bytes. */
tl_code tl_shard_index_encode(const tl_shard *shard, const tl_shard_index *index, char *out,
                              tl_error *err);

void tl_shard_index_release(void *index);

tl_code tl_shard_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err);
tl_code tl_shard_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err);

tl_code tl_shard_scan(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, bool *present, bool *absent, tl_error *err);

#endif
