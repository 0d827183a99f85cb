/* Chooses the version that a read sees, for a store that keeps old ones. A job, an isolation and an
 * `isolate` each pin the version that they first meet. Any other read gets the one of the moment.
 */
#ifndef TL_KV_VERSION_H
#define TL_KV_VERSION_H

#include "kv/kv.h"

/* Each store extends it. It comes from malloc, and its arena holds all the rest. */
typedef struct tl_kv_version {
    tl_refs refs;
    tl_arena arena;
} tl_kv_version;

void tl_kv_version_release(tl_kv_version *version);
void tl_kv_version_drop(void *version); /* The same, for caches and arenas. */

/* The start of such a store's struct. */
typedef struct tl_versioned_kv {
    tl_kv kv;
    const char *domain; /* Handles that have the same one share pins. */
    /* Gives the version that the spec names now. */
    tl_code (*load)(tl_kv *kv, tl_kv_version **out, tl_error *err);
} tl_versioned_kv;

tl_code tl_versioned_choose(tl_versioned_kv *store, tl_kv_version **out, tl_error *err);

/* Ends the store's pins that are in scope, so that a writer does not read the past. */
void tl_versioned_unpin(const tl_versioned_kv *store);

/* Sets the spec's "path" from a step such as `name:@version/path`. `*version` is NULL if it has
 * none.
 */
tl_code tl_versioned_from_url(tl_arena *arena, const char *step, tl_json *spec,
                              const char **version, tl_error *err);

/* These fit the members of tl_kv_ops. */
bool tl_versioned_is_pinned(const tl_kv *kv);
tl_code tl_versioned_isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads,
                             void *arg, tl_error *err);
tl_code tl_versioned_locate(tl_kv *kv, const char *path, tl_arena *arena, tl_site *out,
                            tl_error *err);

#endif
