/* OCDBT's three kinds of record as bytes: manifests, nodes of the version tree, and nodes of the
 * B+tree. No I/O. Whatever cannot be decoded is TL_DATA_LOSS. */
#ifndef TL_STORES_OCDBT_FORMAT_H
#define TL_STORES_OCDBT_FORMAT_H

#include "compress/compress.h"

#define TL_OCDBT_MAX_NODE (256 * TL_MIB)
#define TL_OCDBT_MAX_INLINE TL_MIB
enum { TL_OCDBT_MAX_HEIGHT = 64 };

typedef struct tl_ocdbt_config {
    unsigned char uuid[16];
    bool numbered, compressed;
    int64_t max_inline, max_node, level;
    int64_t arity; /* The base-2 logarithm of the version tree's fan-out. */
} tl_ocdbt_config;

/* Bytes in a data file. The path starts at the database's folder, and is NULL for nowhere. Paths in
 * a node that lies here follow the first `base_length` bytes of it. */
typedef struct tl_ocdbt_location {
    const char *path;
    int64_t base_length, offset, size;
} tl_ocdbt_location;

typedef struct tl_ocdbt_totals {
    uint64_t keys, tree_bytes, value_bytes;
} tl_ocdbt_totals;

/* A value in a leaf, or a child of any other node. */
typedef struct tl_ocdbt_entry {
    tl_bytes key; /* All of it, and terminated. No key in a child is less. */
    tl_ocdbt_location location;
    union {
        const char *data; /* A value that lies in the leaf, and has only a size for a location. */
        struct {
            int64_t prefix_length; /* How much of `key` the child leaves out of its own. */
            tl_ocdbt_totals totals;
        };
    };
} tl_ocdbt_entry;

typedef struct tl_ocdbt_entries {
    int height;
    size_t count;
    const tl_ocdbt_entry *items;
} tl_ocdbt_entries;

/* A version, with the root of its B+tree; or a span of `count` versions, with their node, the
 * number of the last and the time of the first. */
typedef struct tl_ocdbt_version {
    uint64_t number, time; /* Nanoseconds since 1970. */
    int height;
    tl_ocdbt_location location;
    tl_ocdbt_totals totals;
    uint64_t count;
} tl_ocdbt_version;

/* Oldest first, and the spans before the versions. A manifest has both, and a node one or the
 * other.
 */
typedef struct tl_ocdbt_history {
    tl_ocdbt_version *spans, *versions;
    size_t span_count, version_count;
} tl_ocdbt_history;

int tl_ocdbt_compare(tl_bytes a, tl_bytes b);
int64_t tl_ocdbt_common_length(tl_bytes a, tl_bytes b);

/* What is decoded lies in the arena, and the encoders append to an empty builder. `from` is where
 * the record was read. */

/* ---- node.c ---- */

/* `prefix` is the part of the keys that the parent holds. */
tl_code tl_ocdbt_decode_node(tl_arena *arena, tl_bytes stored, const tl_ocdbt_location *from,
                             tl_bytes prefix, tl_ocdbt_entries *out, int64_t *memory,
                             tl_error *err);
tl_code tl_ocdbt_encode_node(const tl_ocdbt_config *config, tl_ocdbt_entries node,
                             int64_t prefix_length, tl_builder *out, tl_error *err);

/* ---- history.c ---- */

/* A manifest whose config says "numbered" has no history. */
tl_code tl_ocdbt_decode_manifest(tl_arena *arena, tl_bytes stored, tl_ocdbt_config *config,
                                 tl_ocdbt_history *out, tl_error *err);
tl_code tl_ocdbt_encode_manifest(const tl_ocdbt_config *config, const tl_ocdbt_history *history,
                                 tl_builder *out, tl_error *err);

tl_code tl_ocdbt_decode_history(tl_arena *arena, tl_bytes stored, const tl_ocdbt_location *from,
                                int *arity, int *height, tl_ocdbt_history *out, tl_error *err);
tl_code tl_ocdbt_encode_history(const tl_ocdbt_config *config, int height,
                                const tl_ocdbt_history *history, tl_builder *out, tl_error *err);

/* ---- For those two: what all records share (record.c) ---- */

#define tl_ocdbt_damaged(err, ...) tl_fail(err, TL_DATA_LOSS, __VA_ARGS__)

/* Once it has failed it yields zeros, so a run of calls needs one check. */
typedef struct tl_ocdbt_cursor {
    const char *at, *end;
    bool failed;
} tl_ocdbt_cursor;

/* A number of `width` bytes, or with TL_VARINT of any. */
enum { TL_VARINT = 0 };
uint64_t tl_ocdbt_take(tl_ocdbt_cursor *in, int width);
void tl_ocdbt_put(tl_builder *out, uint64_t value, int width);

/* Steps over `count` numbers, and returns a cursor at the first. */
tl_ocdbt_cursor tl_ocdbt_column(tl_ocdbt_cursor *in, uint64_t count, int width);

/* Steps over as many bytes as the first `count` varints of `lengths` add up to. */
const char *tl_ocdbt_take_texts(tl_ocdbt_cursor *in, tl_ocdbt_cursor lengths, uint64_t count);

/* Fails unless the cursor has reached its end exactly. */
tl_code tl_ocdbt_expect_end(const tl_ocdbt_cursor *in, tl_error *err);

/* Checks a record, and sets `*body` to its content, which lies in `space` or in `stored`. */
tl_code tl_ocdbt_unwrap(tl_bytes stored, const char magic[static 4], tl_scratch *space,
                        tl_ocdbt_cursor *body, tl_error *err);

/* Frees `body`. */
tl_code tl_ocdbt_wrap(const tl_ocdbt_config *config, const char magic[static 4], tl_builder *body,
                      tl_builder *out, tl_error *err);

/* Shared prefixes let a small record stand for much text. This counts it, and fails past a limit.
 */
tl_code tl_ocdbt_charge(int64_t *memory, uint64_t count, int64_t size, tl_error *err);

/* A record's table of data files. */
typedef struct tl_ocdbt_paths {
    size_t count;
    tl_ocdbt_location *items;
} tl_ocdbt_paths;

tl_code tl_ocdbt_take_paths(tl_arena *arena, tl_ocdbt_cursor *in, const tl_ocdbt_location *from,
                            tl_ocdbt_paths *out, int64_t *memory, tl_error *err);
tl_code tl_ocdbt_make_location(const tl_ocdbt_paths *paths, uint64_t id, uint64_t offset,
                               uint64_t size, tl_ocdbt_location *out, tl_error *err);

/* Sorts the locations, drops those that repeat a file, and writes the table. */
void tl_ocdbt_put_paths(tl_builder *out, tl_ocdbt_paths *paths);
uint64_t tl_ocdbt_path_id(const tl_ocdbt_paths *paths, const tl_ocdbt_location *location);

#endif
