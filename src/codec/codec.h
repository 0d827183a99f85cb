/* Codecs turn a chunk's stored bytes into selected elements, and edits into new stored bytes.
 *
 * A codec pulls only the ranges that it needs and streams what it writes. Everything here is in the
 * array's own order of dimensions: a transposition is just another set of strides.
 */
#ifndef TL_CODEC_CODEC_H
#define TL_CODEC_CODEC_H

#include "compress/compress.h"
#include "index/split.h"
#include "kv/kv.h"
#include "memory/lru.h"
#include "memory/scratch.h"

/* One encoded chunk: a range of an object, which is also at `data` if that is not NULL. */
typedef struct tl_stored {
    tl_object *object;
    int64_t offset, size;
    const char *data;
} tl_stored;

typedef struct tl_codec tl_codec;
struct tl_chunk_options;
struct tl_edit;
struct tl_sink;

/* Where the elements of a write come from. */
typedef struct tl_source {
    const char *data; /* The selection's buffer. */
    /* Or, for a selection that is a box too large to hold: fills in any part of it on demand, best
     * in parts of about the extents in `tile`. */
    tl_code (*fetch)(const struct tl_source *source, const tl_box *box, char *to,
                     const int64_t *strides, tl_error *err);
    const int64_t *tile;
    int64_t fetch_bytes; /* The memory that one fetch holds. */
    /* Optional. A promise that the driver may finish once it no longer needs the source. */
    tl_future *copied;
    bool lasts; /* `data` is the caller's own, and not a temporary. */
    /* Or, for a selection that only names the innermost chunks to change, by one position in each:
     * writes one of them, as `write` does. */
    tl_code (*write_leaf)(const struct tl_edit *edit, const tl_codec *codec,
                          const struct tl_chunk_options *options, const tl_stored *old,
                          struct tl_sink *sink, tl_error *err);
} tl_source;

/* A change to one chunk. It can be applied again, to a newer value. */
typedef struct tl_edit {
    const tl_selection *selection; /* Counted from the chunk's start. */
    const tl_source *source;
    const int64_t *origin; /* Of the chunk in the array. Only `fetch` needs it. */
} tl_edit;

/* What the chunks of one object have in common. */
typedef struct tl_chunk_options {
    const char *key;
    tl_lru *index_cache;
    bool keep_fill;    /* Store chunks that equal the fill value. */
    bool fill_missing; /* Read an absent chunk as the fill value, rather than fail. */
    /* Optional. Reads each innermost chunk that a selection reaches, in place of its codec. Those
     * of an inner shard that is absent come in one call. */
    tl_code (*read_leaf)(const tl_codec *codec, const struct tl_chunk_options *options,
                         tl_stored stored, const tl_selection *selection, char *buffer,
                         tl_error *err);
} tl_chunk_options;

/* Encoded bytes on their way out: through a writer, or without one, into `buffer`. */
typedef struct tl_sink {
    tl_writer *writer;
    tl_scratch buffer;
    int64_t buffered, flushed;
} tl_sink;

/* A chunk within a shard. */
typedef struct tl_inner_chunk {
    uint64_t id;
    int64_t offset, size; /* From the shard's start. A size of -1 means absent. */
} tl_inner_chunk;

typedef struct tl_inner_lister {
    /* Gets absent chunks too, from an index that has an entry for each. */
    tl_code (*found)(void *arg, tl_inner_chunk chunk, tl_error *err);
    /* Optional. Gets the failure of one part of the index. If it returns TL_OK, the rest follow. */
    tl_code (*damaged)(void *arg, tl_error *err);
    bool checks_ids; /* A chunk that cannot lie in this shard is damage, and not passed over. */
    void *arg;
} tl_inner_lister;

typedef struct tl_codec_ops {
    tl_code (*read)(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                    const tl_selection *selection, char *buffer, tl_error *err);
    /* `old` is NULL if there is no such chunk, or the edit replaces it. Adds nothing to the sink if
     * the result need not be stored. A source whose data is the codec's own `fill` resets the
     * selected elements, along with the fields beside them. */
    tl_code (*write)(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                     const tl_edit *edit, tl_sink *sink, tl_error *err);
    /* Optional, for codecs whose parts can be absent: notes whether any selected part is stored,
     * and whether any is not. */
    tl_code (*scan_stored)(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                           const tl_selection *selection, bool *present, bool *absent,
                           tl_error *err);
    /* For shards: lists the chunks in one that is stored; and gives the codec of a chunk, moving
     * `origin` from the start of the shard's grid cell to that of the chunk. */
    tl_code (*list_inner)(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                          const tl_inner_lister *lister, tl_error *err);
    const tl_codec *(*locate_inner)(const tl_codec *codec, uint64_t id, int64_t *origin);
    /* Optional. The codec for one of the type's fields, or without one, for the bytes of each
     * element as they are stored. Their shape is added to the chunk's. */
    tl_code (*narrow)(tl_arena *arena, const tl_codec *codec, const tl_field *field,
                      const tl_codec **out, tl_error *err);
    /* Optional, for codecs that find their parts through an index: where that is. */
    tl_access (*index)(const tl_codec *codec);
    /* Optional, for codecs that plan their own requests: whether reading this is best served in
     * place. Nothing is fetched for them in advance. */
    bool (*is_scattered)(const tl_codec *codec, const tl_selection *selection);
} tl_codec_ops;

/* Immutable, and allocated in an arena. */
struct tl_codec {
    const tl_codec_ops *ops;
    const tl_dtype *dtype;
    const void *fill;
    int rank;
    int64_t shape[TL_MAX_RANK];
    int order[TL_MAX_RANK]; /* The dimensions as stored, outermost first. */
    int64_t bytes;          /* Decoded; saturated. */
    const tl_codec *inner;  /* For a shard: of its chunks. */
    const tl_codec *leaf;   /* The innermost codec, which may be this one. */
    bool addressable;       /* Any element can be read without the others. */
    bool has_checksum;      /* Changed bytes fail to decode, rather than give other elements. */
    int64_t working_set;    /* Bytes that one read or write holds at most. */
    /* For a codec that `narrow` made. */
    bool is_field;               /* The chunk holds other fields too. */
    const int64_t *fill_strides; /* NULL unless the fill value varies along the added dimensions. */
};

/* Whether writing this selection leaves nothing of the old chunk. */
static inline bool tl_codec_is_replaced(const tl_codec *codec, const tl_selection *selection)
{
    return !codec->is_field && tl_selection_covers(selection, codec->shape);
}

/* Elements in the order of `like->order`, then a pipeline. `like` gives the fields up to `order`.
 */
tl_code tl_dense_codec(tl_arena *arena, const tl_codec *like, bool big_endian,
                       const tl_pipeline *pipeline, const tl_codec **out, tl_error *err);

/* As tl_dense_codec, for a struct whose fields may differ in byte order. Borrows `byte_order`. */
tl_code tl_dense_codec_in(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                          const tl_pipeline *pipeline, const tl_codec **out, tl_error *err);

/* The same for string and ustring. Its writes take no source with `fetch`. */
tl_code tl_strings_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                         const tl_codec **out, tl_error *err);

/* How a shard's index is stored. It is an array with a dimension for each of the shard's, and one
 * more, numbered `rank`, for the offset and the size. */
typedef struct tl_index_format {
    int order[TL_MAX_RANK + 1];
    bool big_endian, at_start;
    tl_pipeline pipeline;
} tl_index_format;

tl_code tl_shard_codec(tl_arena *arena, const tl_codec *like, const tl_codec *inner,
                       const tl_index_format *index, const tl_codec **out, tl_error *err);

/* A shard, then a pipeline. */
tl_code tl_enclosed_codec(tl_arena *arena, const tl_codec *shard, const tl_pipeline *pipeline,
                          const tl_codec **out, tl_error *err);

/* An empty cache for tl_chunk_options.index_cache. */
tl_lru tl_index_cache(void);

/* How chunks are read and written from outside their codec. Without an object a chunk is absent. */
tl_code tl_codec_read(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                      const tl_selection *selection, char *buffer, tl_error *err);
tl_code tl_codec_write(const tl_codec *codec, const tl_chunk_options *options, const tl_stored *old,
                       const tl_edit *edit, tl_sink *sink, tl_error *err);

/* Reads a chunk that is not stored. */
tl_code tl_codec_read_absent(const tl_codec *codec, const tl_chunk_options *options,
                             const tl_selection *selection, char *buffer, tl_error *err);

/* ---- stream.c ---- */

/* Points `*out` at part of the stored bytes, reading them into `space` unless they are in memory.
 */
tl_code tl_stored_get(tl_stored stored, int64_t offset, int64_t size, tl_scratch *space,
                      const char **out, tl_error *err);

/* Replaces bytes with what they decode to, in `space`, as by tl_decode_any. The result keeps the
 * object, but only its `data` may be read. */
tl_code tl_stored_decompress(tl_stored *stored, const tl_compressor_ops *compressor,
                             int64_t plausible, tl_limit limit, tl_scratch *space, tl_error *err);

static inline int64_t tl_sink_size(const tl_sink *sink)
{
    return sink->flushed + sink->buffered;
}

/* Gives room for `size` more bytes. tl_sink_advance then says how many were used. */
tl_code tl_sink_reserve(tl_sink *sink, int64_t size, tl_room *room, tl_error *err);
tl_code tl_sink_advance(tl_sink *sink, int64_t size, tl_error *err);

tl_code tl_sink_append(tl_sink *sink, const char *data, int64_t size, tl_error *err);
tl_code tl_sink_append_stored(tl_sink *sink, tl_stored stored, tl_error *err);
tl_code tl_sink_encode(tl_sink *sink, const tl_pipeline *pipeline, tl_bytes in, tl_error *err);

/* Overwrites bytes that were added. With a writer, only those at the very start, which it has
 * been told to hold. */
tl_code tl_sink_patch(tl_sink *sink, int64_t offset, const char *data, int64_t size, tl_error *err);

/* Hands what is buffered to the writer. */
tl_code tl_sink_flush(tl_sink *sink, tl_error *err);

/* The elements of an edit, fetched into memory. */
typedef struct tl_staged {
    tl_scratch memory;
    tl_selection selection;
    tl_source source;
    tl_edit edit;
} tl_staged;

/* `staged->memory` must be valid, and is reused. */
tl_code tl_edit_stage(const tl_edit *edit, const tl_dtype *dtype, tl_staged *staged, tl_error *err);

#endif
