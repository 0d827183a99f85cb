/* Bytes to bytes: compressors and checksums. Nothing writes past the room it is given.
 *
 * Undecodable input is TL_FAILED_PRECONDITION and a wrong checksum TL_DATA_LOSS, as in TensorStore.
 */
#ifndef TL_COMPRESS_COMPRESS_H
#define TL_COMPRESS_COMPRESS_H

#include "memory/scratch.h"
#include "platform/checked.h"
#include "util/limits.h"
#include "json/json.h"

typedef struct tl_bytes {
    const char *data;
    int64_t size;
} tl_bytes;

/* Room for output. On success `size` becomes the number of bytes used. */
typedef struct tl_room {
    char *data;
    int64_t size;
} tl_room;

typedef struct tl_compressor tl_compressor;

/* For an encoding made of blocks that decode independently. */
typedef struct tl_block_ops {
    /* Bytes at the start of the input that hold `block_size`, and that `locate` needs, given the
     * first TL_BLOCK_HEADER of them. False if this input must be decoded whole. */
    bool (*inspect)(const char *header, int64_t stored_size, int64_t decoded_size,
                    int64_t *block_size, int64_t *table_size);
    /* The stored range that holds blocks [first, end). */
    tl_code (*locate)(const char *table, int64_t first, int64_t end, int64_t *offset, int64_t *size,
                      tl_error *err);
    /* Decodes those blocks from that range. */
    tl_code (*decode)(const char *table, int64_t first, int64_t end, int64_t offset, tl_bytes range,
                      char *out, tl_error *err);
} tl_block_ops;
enum { TL_BLOCK_HEADER = 16 };

typedef struct tl_compressor_ops {
    const char *name;
    /* Reads the options that are present, in any format's spelling, and ignores other members. */
    tl_code (*configure)(tl_compressor *self, const tl_json *options, tl_error *err);

    /* A compressor has these. */
    int64_t (*bound)(int64_t size);
    tl_code (*encode)(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err);
    tl_code (*decode)(tl_bytes in, tl_room *out, tl_error *err);
    const tl_block_ops *blocks; /* Optional. */
    /* Optional. Fills `out` with the first of the `size` bytes that `in` decodes to. False if that
     * would save little, pass over a checksum, or fail; `decode` then says what is wrong. */
    bool (*decode_start)(tl_bytes in, int64_t size, tl_room out);

    /* A checksum has this instead. Its four bytes are little-endian. */
    uint32_t (*checksum)(tl_bytes in);

    /* In place of `bound` and `decode`, where those depend on the options. */
    int64_t (*bound_for)(const tl_compressor *self, int64_t size);
    tl_code (*decode_for)(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err);

    bool self_checking; /* A compressor whose output always holds a checksum. */
    int64_t
        best_ratio; /* Nothing decodes to more times its size. 0 if it hardly shrinks anything. */
    const char *decoder_option; /* The one option that decoding depends on, if there is one. */
} tl_compressor_ops;

struct tl_compressor {
    const tl_compressor_ops *ops;
    int element_size; /* Of the input, set before `configure`. */
    int level;
    bool with_checksum;
    int method, shuffle;
    int64_t block_size;
    bool leads;              /* A checksum that comes before the data. */
    bool keeps_tail;         /* A shuffle that copies what follows the last whole element. */
    int output_element_size; /* 0 if the output is mere bytes. */
    const void *detail;      /* Borrowed: the options, or a tl_filter. */
};

extern const tl_compressor_ops tl_blosc, tl_bzip2, tl_crc32c, tl_gzip, tl_xz, tl_zlib, tl_zstd;

/* It only decodes, and is built with TENSORLITH_NETWORK. */
extern const tl_compressor_ops tl_brotli;

/* As numcodecs defines them. tl_lzma borrows its options. */
extern const tl_compressor_ops tl_adler32, tl_crc32, tl_fletcher32, tl_sized_lz4, tl_lzma,
    tl_packbits, tl_shuffle;

/* Continues a CRC-32, which starts at 0. */
uint32_t tl_crc32_continue(uint32_t crc, const char *data, int64_t size);

/* The CRC-32 of two runs of bytes in a row, from that of each. */
uint32_t tl_crc32_join(uint32_t first, uint32_t second, int64_t second_size);

/* ---- Options in stored metadata (stored_options.c) ---- */

typedef struct tl_options_check {
    bool (*accepts)(const void *arg, const tl_json *options);
    const void *arg;
    const char *decoder_option; /* May be NULL. It may be respelled, but keeps its meaning. */
} tl_options_check;

/* Replaces each option that the check refuses with its usual spelling or the nearest accepted
 * number, or else removes it. So what only an encoder needs never stops a read. */
void tl_options_tolerate(tl_arena *arena, tl_json *options, tl_options_check check);
void tl_compressor_tolerate(tl_arena *arena, const tl_compressor_ops *ops, tl_json *options);

/* ---- For the implementations ---- */

#define tl_undecodable(err, ...) tl_fail(err, TL_FAILED_PRECONDITION, __VA_ARGS__)

tl_code tl_decodes_too_long(const char *name, int64_t room, tl_error *err);

/* The same, and sets the room's size to -1, which tells the caller that more room may help. */
tl_code tl_out_of_room(const char *name, tl_room *out, tl_error *err);

tl_code tl_configure_level(tl_compressor *self, const tl_json *options, const char *key, int min,
                           int max, tl_error *err);

/* ---- A sequence of them (pipeline.c) ---- */

enum { TL_MAX_STAGES = 8 };

typedef struct tl_pipeline {
    int count;
    tl_compressor stages[TL_MAX_STAGES];
} tl_pipeline;

/* Adds a stage. `element_size` is that of the pipeline's input. */
tl_code tl_pipeline_add(tl_pipeline *pipeline, const tl_compressor_ops *ops, const tl_json *options,
                        int element_size, tl_error *err);

/* Adds a stage that is complete. */
tl_code tl_pipeline_push(tl_pipeline *pipeline, tl_compressor stage, tl_error *err);

/* The room that encoding `size` bytes needs, and the most that any writer plausibly does. */
int64_t tl_pipeline_bound(const tl_pipeline *pipeline, int64_t size);
int64_t tl_pipeline_stored_limit(const tl_pipeline *pipeline, int64_t size);

/* False if `stored` bytes cannot possibly decode to `decoded` ones. */
bool tl_pipeline_can_hold(const tl_pipeline *pipeline, int64_t stored, int64_t decoded);

/* True if no stage compresses, so that the bound is the exact size. */
bool tl_pipeline_is_fixed(const tl_pipeline *pipeline);

/* True if decoding checks a checksum. */
bool tl_pipeline_has_checksum(const tl_pipeline *pipeline);

/* `out` must have room for the bound. */
tl_code tl_pipeline_encode(const tl_pipeline *pipeline, tl_bytes in, tl_room *out, tl_error *err);

/* Decodes to exactly `size` bytes. `*result` points to `out`, or into `in` if the pipeline is
 * fixed: `out` is not used then. */
tl_code tl_pipeline_decode(const tl_pipeline *pipeline, tl_bytes in, char *out, int64_t size,
                           const char **result, tl_error *err);

/* Decodes to an unknown size. More than `plausible` bytes are damage, and more than `limit` allows
 * are refused by its name. `*result` points into `space` or `in`. */
tl_code tl_pipeline_decode_any(const tl_pipeline *pipeline, tl_bytes in, int64_t plausible,
                               tl_limit limit, tl_scratch *space, tl_bytes *result, tl_error *err);

/* The same for one compressor. */
tl_code tl_decode_any(const tl_compressor_ops *ops, tl_bytes in, int64_t plausible, tl_limit limit,
                      tl_scratch *space, tl_bytes *result, tl_error *err);

#endif
