/* The codec for shards whose index has an entry for each cell of a grid. */
#ifndef TL_CODEC_SHARD_SHARD_H
#define TL_CODEC_SHARD_SHARD_H

#include "codec/shard/transfer.h"

/* The `layout` of a tl_shard_file. A chunk's id is the number of its cell, in C order. */
typedef struct tl_shard {
    tl_codec base;
    tl_grid grid;
    int64_t cells[TL_MAX_RANK]; /* Along each dimension. */
    int64_t entry_count;
    tl_index_format index;
    int64_t index_size; /* As stored. */
    bool allows_empty;  /* No chunk encodes to nothing, but a store's value may. */
} tl_shard;

/* Offsets count from the shard's start. Both numbers are -1 for an absent chunk. */
typedef struct tl_shard_entry {
    int64_t offset, size;
} tl_shard_entry;

typedef struct tl_shard_index {
    tl_cached_index base;
    tl_shard_entry entries[]; /* By id. */
} tl_shard_index;

/* `index` is NULL for an absent shard. */
static inline tl_inner_chunk tl_shard_index_find(const tl_shard_index *index, uint64_t id)
{
    const tl_shard_entry entry = index ? index->entries[id] : (tl_shard_entry){.size = -1};
    return (tl_inner_chunk){.id = id, .offset = entry.offset, .size = entry.size};
}

uint64_t tl_shard_id_of(const tl_shard *shard, const int64_t *cell);
void tl_shard_cell_of(const tl_shard *shard, uint64_t id, int64_t *cell);

/* An index in which every chunk is absent. */
tl_code tl_shard_index_create(const tl_shard *shard, tl_shard_index **out, tl_error *err);

/* From the cache, or read and checked: each entry is absent or lies within the shard. */
tl_code tl_shard_index_load(const tl_shard_file *file, tl_shard_index **out, tl_error *err);

/* `out` gets `index_size` bytes. */
tl_code tl_shard_index_encode(const tl_shard *shard, const tl_shard_index *index, char *out,
                              tl_error *err);

/* These two and tl_shard_rewrite fit the members of tl_shard_store_ops. */
tl_code tl_shard_find(const tl_shard_file *file, uint64_t id, tl_inner_chunk *out, tl_error *err);
tl_code tl_shard_list(const tl_shard_file *file, const tl_inner_lister *lister, tl_error *err);

/* ---- chunks.c ---- */

tl_code tl_shard_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err);
tl_code tl_shard_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err);
tl_code tl_shard_scan(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, bool *present, bool *absent, tl_error *err);

/* Writes a new shard whose chunks come over time, each once and in any order. */
typedef struct tl_shard_builder tl_shard_builder;

static inline bool tl_is_built_in_parts(const tl_codec *codec)
{
    return codec->ops->write == tl_shard_write;
}

/* For such a codec. The builder borrows all three. */
tl_code tl_shard_builder_create(const tl_codec *codec, const tl_chunk_options *options,
                                tl_sink *sink, tl_shard_builder **out, tl_error *err);

/* Encodes the chunks that an edit from memory touches. Threads may call it at once. */
tl_code tl_shard_builder_add(tl_shard_builder *builder, const tl_edit *edit, tl_error *err);

/* Adds the index unless `code` is a failure, frees the builder, and returns the outcome. */
tl_code tl_shard_builder_finish(tl_shard_builder *builder, tl_code code, tl_error *err);

tl_code tl_shard_rewrite(tl_shard_writer writer, uint64_t id, tl_bytes value, tl_error *err);

#endif
