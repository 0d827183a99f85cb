/* Consolidated metadata: a Zarr group's copy of the metadata of all that it holds.
 *
 * Zarr v2 keeps it in a key of its own, with an entry for each key. Zarr v3 keeps it in the group's
 * metadata, with an entry for each node. Here both are one JSON object from keys to their values.
 */
#ifndef TL_ARRAY_ENGINE_CONSOLIDATED_H
#define TL_ARRAY_ENGINE_CONSOLIDATED_H

#include "array/engine/format.h"

typedef struct tl_consolidated {
    const tl_json *document; /* The value of the format's `consolidated_key`, or NULL. */
    tl_generation generation;
    tl_json *copies; /* NULL if the group is not consolidated. */
} tl_consolidated;

tl_code tl_consolidated_read(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                             tl_consolidated *out, tl_error *err);

/* Adds the present metadata of the node in `folder`, which is "" or ends in a slash, to `copies`.
 */
tl_code tl_consolidated_add(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                            const char *folder, tl_json *copies, tl_error *err);

/* Replaces `old` with `copies`. Clears `*done` if someone else replaced it, first or just after. */
tl_code tl_consolidated_write(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                              const tl_consolidated *old, const tl_json *copies, bool *done,
                              tl_error *err);

/* Brings every copy of the metadata of the node at this store's path up to date. */
tl_code tl_consolidated_refresh(const tl_kvstore *node, const tl_format *format, tl_error *err);

#endif
