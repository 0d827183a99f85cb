/* Lists of the arrays and groups in a folder, and the keys that belong to them.
 *
 * A node is {"folder", "driver", and "group" or "metadata"}. One with "scale" has the chunks of
 * that scale of a volume, and not the volume's metadata. A list may be NULL.
 */
#ifndef TL_OPS_OUTPUT_NODES_H
#define TL_OPS_OUTPUT_NODES_H

#include "array/engine/chunked.h"

/* With NULL `metadata`, a group. */
const tl_json *tl_node_entry(tl_arena *arena, const char *folder, const tl_format *format,
                             const tl_json *metadata);

const tl_json *tl_nodes_join(tl_arena *arena, const tl_json *a, const tl_json *b);

/* Adds what a probe has found at the store's path, and its members at any depth, to `nodes`. */
tl_code tl_nodes_find(tl_arena *arena, const tl_kvstore *store, tl_probe root, tl_json *nodes,
                      tl_error *err);

/* Stored keys that may be changed in any order. */
typedef struct tl_node_keys {
    const char *const *keys;
    const tl_generation *generations; /* Of length 0 where the listing has not told. */
    int64_t count;
} tl_node_keys;

/* Calls `visitor` for one batch after another, either of the nodes' metadata or of their chunks. A
 * group's metadata comes before that of its members, and except on a service, a key at a time. All
 * metadata is listed before any is visited. */
typedef tl_code (*tl_keys_visitor)(void *arg, tl_node_keys batch, tl_error *err);
tl_code tl_nodes_visit(const tl_kvstore *store, const tl_json *nodes, bool metadata,
                       tl_keys_visitor visitor, void *arg, tl_error *err);

/* The same for metadata, if the store passes tl_kv_check_listing with this witness. */
tl_code tl_nodes_visit_metadata(const tl_kvstore *store, const tl_json *nodes, const char *witness,
                                tl_keys_visitor visitor, void *arg, tl_error *err);

/* Both in turn. */
tl_code tl_nodes_visit_all(const tl_kvstore *store, const tl_json *nodes, tl_keys_visitor visitor,
                           void *arg, tl_error *err);

tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err);

/* Fails if deleting them would follow a link out of the store's folder. */
tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

/* Brings the consolidated metadata of the groups around the store up to date on the nodes, which
 * have been made or deleted. */
tl_code tl_nodes_announce(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

#endif
