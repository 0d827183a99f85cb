/* Groups of many files, joined along one dimension: the `concat` driver.
 *
 * Each file or folder is a *part*, each array or group in it a *node*, and a node's share of one
 * part a *piece*. Opening examines every part once, and keeps only what places and decodes its
 * pieces. Parts are opened again as they are read, and the latest stay open.
 */
#ifndef TL_GROUP_CONCAT_CONCAT_H
#define TL_GROUP_CONCAT_CONCAT_H

#include "array/cf/encoding.h"
#include "group/group.h"
#include "memory/lru.h"

/* What the parts of one layer of the spec share, or of layers that differ only in their paths. */
typedef struct tl_part_origin {
    const tl_spec *spec; /* Without "context". */
    tl_context *context;
    const tl_kvstore *store;
} tl_part_origin;

typedef struct tl_part {
    const tl_part_origin *origin;
    const tl_kvstore *store;
    const tl_format *format;
    bool is_container;
    uint64_t version; /* Of a container: a digest of its file's generation. */
    int64_t length;   /* Along the dimension. */
} tl_part;

typedef struct tl_piece {
    const tl_cf_encoding *encoding;
    const char *elements; /* All of them as they are stored, if they were read and are few. */
} tl_piece;

typedef struct tl_joined_node {
    const char *name; /* A path, as in "a/b". The root's is "". */
    bool is_group;
    tl_json *attributes, *details;
    tl_json *disputed; /* An object that names the attributes which were left out. */
    /* The rest is for an array. */
    int rank;
    int axis;     /* -1 if it lacks the dimension: it is then that of the first part. */
    tl_dim *dims; /* They start at 0. */
    tl_unit *units;
    int64_t *chunk; /* Of one of its pieces. */
    int64_t working_set;
    const tl_cf_encoding *encoding;
    bool is_as_stored;    /* Every piece has that encoding. */
    bool has_netcdf_fill; /* As in tl_description: true of every piece. */
    tl_piece *pieces;     /* One for each of `parts`. */
} tl_joined_node;

/* Threads share it. */
typedef struct tl_joined {
    tl_refs refs;
    tl_arena arena;
    const tl_json *members; /* Of its spec, without "layers" and "variable". */
    tl_context *context;
    unsigned flags;
    const char *dimension;
    const tl_kvstore *store; /* Of the first layer. Its path may be a pattern. */
    bool is_remote;
    size_t part_count;
    tl_part *parts; /* As they were named. */
    /* Those that are not empty, in order: parts[order[i]] lies from edges[i] to edges[i + 1]. */
    size_t order_count;
    size_t *order;
    int64_t *edges;
    tl_table nodes; /* By name. A group comes before its members, which are sorted. */
    tl_lru open;
} tl_joined;

/* ---- join.c ---- */

/* The arena holds the result. `flags` may have TL_IGNORE_CONSOLIDATED. It heeds safe mode. */
tl_code tl_joined_open(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                       tl_joined **out, tl_error *err);
void tl_joined_release(void *joined);

/* NULL if there is none. */
const tl_joined_node *tl_joined_find(const tl_joined *joined, const char *name);

/* As tl_catalog_list. */
tl_code tl_joined_list(const tl_joined *joined, tl_arena *arena, const char *folder,
                       tl_key_list *out, tl_error *err);

/* ---- examine.c ---- */

/* Whether the list, which may be NULL, has the member's path or the last part of it. */
bool tl_is_excluded(const tl_json *names, const char *name);

/* ---- parts.c. The arena holds what these open. ---- */

/* Sets the parts that the layers name. With `expand` their paths are patterns. */
tl_code tl_joined_find_parts(tl_joined *joined, const tl_json *layers, bool expand, tl_error *err);

/* Opens a part for the first time, and notes what it is. `likely` may be NULL. */
tl_code tl_part_open_first(tl_arena *arena, const tl_joined *joined, tl_part *part,
                           const tl_format *likely, tl_group **out, tl_error *err);

/* Opens it again. A container that has been rewritten since is TL_FAILED_PRECONDITION. */
tl_code tl_part_open(tl_arena *arena, tl_joined *joined, size_t part, tl_group **out,
                     tl_error *err);

/* The stored array of a piece, which fails likewise if its shape or its encoding has changed. It
 * lacks the dimension if the part's coordinate is a scalar. */
tl_code tl_piece_open(tl_arena *arena, tl_joined *joined, const tl_joined_node *node, size_t part,
                      tl_array **out, tl_error *err);

/* For `open`. */
void tl_opened_part_release(void *opened);

/* ---- pattern.c ---- */

/* The paths in the store that match `pattern`, with numbers in their names in numerical order. */
tl_code tl_expand_pattern(tl_arena *arena, const tl_kvstore *store, const char *pattern,
                          tl_key_list *out, tl_error *err);

/* The length of the folder before the first wildcard, or -1 if the path has none. */
ptrdiff_t tl_pattern_start(const char *path);

/* ---- array.c ---- */

tl_code tl_joined_array(tl_arena *arena, tl_joined *joined, const tl_joined_node *node,
                        tl_array **out, tl_error *err);

/* NULL unless the member is a joined group, or an array of one. */
tl_joined *tl_member_joined(tl_member member);
const tl_joined_node *tl_member_joined_node(tl_member member);

/* ---- spec.c ---- */

/* Fails unless the member "exclude" is absent, or a list of names. */
tl_code tl_check_excluded(const tl_json *members, tl_error *err);

/* It names the parts themselves, and no pattern. `name` is that of a node. */
tl_code tl_joined_spec(const tl_joined *joined, const char *name, tl_spec_writer *writer,
                       tl_json **out, tl_error *err);

#endif
