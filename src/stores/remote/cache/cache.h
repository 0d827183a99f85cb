/* The disk cache, which stands between a remote store's callers and its requests.
 *
 * Nothing that happens to the cache's files is an error: what cannot be read is fetched, and what
 * cannot be written is not kept.
 */
#ifndef TL_STORES_REMOTE_CACHE_CACHE_H
#define TL_STORES_REMOTE_CACHE_CACHE_H

#include "kv/kv.h"

struct tl_remote;

/* Gives the store the cache of its context, if that has a folder. */
tl_code tl_disk_cache_attach(struct tl_remote *remote, tl_error *err);

/* Like tl_remote_revalidate and tl_remote_read, which they call for all that is not cached. */
tl_code tl_disk_cache_revalidate(tl_kv *kv, const char *key, tl_access access,
                                 const tl_generation *known, tl_object **out, tl_error *err);
tl_code tl_disk_cache_read(tl_object *object, const tl_range *ranges, int count, tl_error *err);

/* Follows each attempt to change the key, whatever its outcome. */
void tl_disk_cache_forget(tl_kv *kv, const char *key);

#endif
