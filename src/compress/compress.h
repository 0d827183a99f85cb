/* Bytes to bytes: compressors and checksums. Nothing writes past the room it is given.
 *
 * Undecodable input is TL_FAILED_PRECONDITION and a wrong checksum TL_DATA_LOSS, as in TensorStore.
 */
#ifndef TL_COMPRESS_COMPRESS_H
#define TL_COMPRESS_COMPRESS_H

#include "base/checked.h"
#include "base/json.h"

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
    /* Decodes those blocks. Of `stored`, only the table and that range need to be filled in. */
    tl_code (*decode)(const char *stored, int64_t first, int64_t end, char *out, tl_error *err);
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

    /* A checksum has this instead. Its four bytes follow the data, little-endian. */
    uint32_t (*checksum)(tl_bytes in);
} tl_compressor_ops;

struct tl_compressor {
    const tl_compressor_ops *ops;
    int element_size; /* Of the input, set before `configure`. */
    int level;
    bool with_checksum;
    int method, shuffle;
    int64_t block_size;
};

extern const tl_compressor_ops tl_blosc, tl_bzip2, tl_crc32c, tl_gzip, tl_xz, tl_zlib, tl_zstd;

/* ---- For the implementations ---- */

#define tl_undecodable(err, ...) tl_fail(err, TL_FAILED_PRECONDITION, __VA_ARGS__)

tl_code tl_decodes_too_long(const char *name, int64_t room, tl_error *err);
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

/* The most bytes that we encode `size` bytes to, and the most that any writer plausibly does. */
int64_t tl_pipeline_bound(const tl_pipeline *pipeline, int64_t size);
int64_t tl_pipeline_stored_limit(const tl_pipeline *pipeline, int64_t size);

/* True if no stage compresses, so that the bound is the exact size. */
bool tl_pipeline_is_fixed(const tl_pipeline *pipeline);

/* `out` must have room for the bound. */
tl_code tl_pipeline_encode(const tl_pipeline *pipeline, tl_bytes in, tl_room *out, tl_error *err);

/* Decodes to exactly `size` bytes. `*result` points to `out`, or into `in` if the pipeline is
 * fixed: `out` is not used then. */
tl_code tl_pipeline_decode(const tl_pipeline *pipeline, tl_bytes in, char *out, int64_t size,
                           const char **result, tl_error *err);

#endif
