/* Moves chunks into and out of a shard in parallel batches, whichever kind of index finds them.
 *
 * A kind of shard supplies its index: where a chunk lies, and a writer that lays out a new shard.
 * shard.h is the kind with an entry for each cell of a grid.
 */
#ifndef TL_CODEC_SHARD_TRANSFER_H
#define TL_CODEC_SHARD_TRANSFER_H

#include "codec/codec.h"

/* One generation of a shard. */
typedef struct tl_shard_file {
    const void *layout;              /* The kind's own description of its shards. */
    const tl_chunk_options *options; /* With the key, and the cache of indexes. */
    tl_stored stored;                /* Without an object if the shard is absent. */
} tl_shard_file;

/* The bytes of a chunk. They have no object if it is absent. */
static inline tl_stored tl_inner_stored(tl_stored shard, tl_inner_chunk chunk)
{
    if (chunk.size < 0) return (tl_stored){0};
    return (tl_stored){.object = shard.object,
                       .offset = shard.offset + chunk.offset,
                       .size = chunk.size,
                       .data = shard.data ? shard.data + chunk.offset : NULL};
}

/* ---- index_cache.c ---- */

/* The first member of an index, which is one block from malloc. */
typedef struct tl_cached_index {
    tl_refs refs;
    tl_validator validator; /* Set once the index is cached. */
} tl_cached_index;

/* `part` tells the indexes of one shard apart. NULL unless the cached one is of this generation. */
void *tl_index_cache_get(const tl_shard_file *file, int64_t part);
void tl_index_cache_put(const tl_shard_file *file, int64_t part, tl_cached_index *index,
                        int64_t size);
void tl_index_release(void *index); /* NULL is fine. */

/* ---- Transfers ---- */

/* The chunks that make one piece of parallel work decode to about this much. */
#define TL_BATCH_BYTES (512 * TL_KIB)
enum { TL_MAX_BATCH = 64 };

static inline int64_t tl_batch_length(const tl_codec *inner)
{
    return tl_clamp(TL_BATCH_BYTES / inner->bytes, 1, TL_MAX_BATCH);
}

/* One chunk's share of a transfer. */
typedef struct tl_shard_piece {
    const tl_codec *codec;
    tl_inner_chunk chunk; /* Where it lies before any write. */
    int64_t cell[TL_MAX_RANK];
    tl_selection selection; /* Counted from the chunk's start. */
} tl_shard_piece;

/* The chunks of one shard that a selection touches. Each kind of shard extends it. */
typedef struct tl_shard_transfer {
    tl_shard_file file;
    const tl_codec *inner; /* Where chunks differ in shape, that of the largest. */
    int64_t count;
    /* Threads call it at once. Chunks are written in the order of their numbers. */
    void (*select)(const struct tl_shard_transfer *transfer, int64_t number, tl_shard_piece *out);
    bool shows_ids; /* Errors name a chunk by its id, rather than its cell. */
} tl_shard_transfer;

/* ---- read.c ---- */

/* Completes the codec of a shard, given its shape. `index_bytes` is what its indexes hold during a
 * transfer. */
void tl_shard_codec_init(tl_codec *shard, const tl_codec *inner, int64_t index_bytes);

/* If `code` is a failure, adds the chunk's name to the error. Returns `code`. */
tl_code tl_shard_wrap(const tl_shard_transfer *transfer, const tl_shard_piece *piece, tl_code code,
                      tl_error *err);

/* As `read` and `scan_stored` of tl_codec_ops. */
tl_code tl_shard_read_chunks(const tl_shard_transfer *transfer, char *buffer, tl_error *err);
tl_code tl_shard_scan_chunks(const tl_shard_transfer *transfer, bool *present, bool *absent,
                             tl_error *err);

/* ---- write.c ---- */

/* Streams a new shard out of changed chunks and the rest of an old one. Each kind extends it. */
typedef struct tl_shard_writer {
    /* Takes encoded chunks, which lie one after another in `data`. An absent one is deleted. */
    tl_code (*put)(struct tl_shard_writer *writer, const tl_inner_chunk *chunks, int64_t count,
                   tl_bytes data, tl_error *err);
    const tl_shard_file *old;
    tl_sink *sink;
    bool keeps_empty; /* A shard without chunks still gets its index, rather than no bytes. */
    tl_stored run;    /* Old bytes that are yet to be copied. */
    struct tl_encoded_batch *batches;
    int64_t batch_count;
} tl_shard_writer;

/* Encodes the chunks numbered from `first` up to `end`, and puts them. `source` is in memory. */
tl_code tl_shard_write_chunks(tl_shard_writer *writer, const tl_shard_transfer *transfer,
                              int64_t first, int64_t end, const tl_source *source, tl_error *err);

/* Carries over an old chunk without decoding it. Neighbours are copied together, so the bytes reach
 * the sink only by tl_shard_writer_flush. */
tl_code tl_shard_writer_copy(tl_shard_writer *writer, tl_inner_chunk old, tl_error *err);
tl_code tl_shard_writer_flush(tl_shard_writer *writer, tl_error *err);

/* Where in the sink the next chunk goes. */
static inline int64_t tl_shard_writer_position(const tl_shard_writer *writer)
{
    return tl_sink_size(writer->sink) + writer->run.size;
}

void tl_shard_writer_release(tl_shard_writer *writer);

#endif
