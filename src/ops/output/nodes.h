/* Lists of the arrays and groups in a folder, and the keys that belong to them.
 *
 * A node is {"folder", "driver", and "group" or "metadata"}. One with "scale" has the chunks of
 * that scale of a volume, and not the volume's metadata. A list may be NULL.
 */
#ifndef TL_OPS_OUTPUT_NODES_H
#define TL_OPS_OUTPUT_NODES_H

#include "array/engine/format.h"

/* With NULL `metadata`, a group. */
const tl_json *tl_node_entry(tl_arena *arena, const char *folder, const tl_format *format,
                             const tl_json *metadata);

const tl_json *tl_nodes_join(tl_arena *arena, const tl_json *a, const tl_json *b);

/* Adds the array or the group at the store's path, and its members at any depth, to `nodes`. */
tl_code tl_nodes_find(tl_arena *arena, const tl_kvstore *store, tl_json *nodes, tl_error *err);

/* Lists the stored metadata of the nodes, in their order, or else their chunks. */
tl_code tl_nodes_list(const tl_kvstore *store, const tl_json *nodes, bool metadata,
                      const tl_lister *lister, tl_error *err);

tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err);

/* Fails if deleting them would follow a link out of the store's folder. */
tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

/* Brings the consolidated metadata of the groups around the store up to date on the nodes, which
 * have been made or deleted. */
tl_code tl_nodes_announce(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

#endif
