/* Consolidated metadata: a group's copy of the metadata of all that it holds. However a format
 * stores it, here it is one JSON object from keys to their values. */
#ifndef TL_ARRAY_ENGINE_CONSOLIDATED_H
#define TL_ARRAY_ENGINE_CONSOLIDATED_H

#include "array/engine/format.h"
#include "kv/update.h"

typedef struct tl_consolidated {
    const tl_json *document; /* The value of the format's `consolidated_key`, or NULL. */
    tl_generation generation;
    tl_json *copies; /* NULL if the group is not consolidated. */
} tl_consolidated;

typedef struct tl_consolidation_ops {
    /* Sets `copies` from `document`, unless that has none. */
    tl_code (*unpack)(tl_arena *arena, const tl_format *format, tl_consolidated *c, tl_error *err);
    /* The document `old`, which may be NULL, with these copies. */
    const tl_json *(*pack)(tl_arena *arena, const tl_format *format, const tl_json *old,
                           const tl_json *copies);
    /* The part of a node's metadata that is copied. */
    const tl_json *(*copy_of)(tl_arena *arena, const tl_json *metadata);
} tl_consolidation_ops;

tl_code tl_consolidated_read(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                             tl_consolidated *out, tl_error *err);

/* Adds the present metadata of the node in `folder`, which is "" or ends in a slash, to `copies`.
 */
tl_code tl_consolidated_add(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                            const char *folder, tl_json *copies, tl_error *err);

/* The commit of an update of the format's `consolidated_key`: replaces `old` with `copies`. */
tl_code tl_consolidated_commit(tl_update *update, const tl_format *format,
                               const tl_consolidated *old, const tl_json *copies, tl_error *err);

/* ---- Noticing this process's own changes ---- */

/* Whoever keeps what it has read of a copy is a watcher, from before the read until it drops it.
 * While there is none, changes are not looked at. Returns how many there have been. */
uint64_t tl_consolidated_watch(void);
void tl_consolidated_unwatch(void);

/* Whether the group's copy may have changed after the first `*seen` changes. If not, that number
 * advances. */
bool tl_consolidated_has_changed(const tl_kvstore *group, _Atomic uint64_t *seen);

/* Comes after a change in this group, or with NULL in any. In a transaction it counts from the
 * commit. */
tl_code tl_consolidated_note_change(const tl_kvstore *group, tl_error *err);

/* ---- consolidated_refresh.c ---- */

/* Brings every copy of the metadata of these nodes up to date. They are paths of one store. A
 * transaction does that when it is committed, for all its nodes at once. */
tl_code tl_consolidated_refresh(const tl_kvstore *const *nodes, size_t count,
                                const tl_format *format, tl_error *err);

#endif
