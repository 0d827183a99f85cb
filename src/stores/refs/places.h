/* Where an address that is stored in a file may lead: into the folder of that file, or to a place
 * that the user has named.
 *
 * An address only ever chooses a path in one of those stores. It cannot name a server, so it takes
 * no credentials anywhere. In safe mode only the file's own folder counts.
 */
#ifndef TL_STORES_REFS_PLACES_H
#define TL_STORES_REFS_PLACES_H

#include "kv/kv.h"

/* {"allow": [place, ...], "moved": {start of addresses: place}}. A place is a path or a URL. */
extern const tl_resource_type tl_referenced_places;

/* Threads may share it. */
typedef struct tl_places tl_places;

/* `holder` is the file that has the addresses. Its context has the resource, unless `spec`, which
 * may be NULL, gives another. The arena holds the result. Both calls may wait for the file system.
 */
tl_code tl_places_open(tl_arena *arena, const tl_kvstore *holder, const tl_json *spec,
                       const tl_places **out, tl_error *err);

/* Gives the file at an address, held by the arena, or fails with TL_PERMISSION_DENIED. An address
 * is a path, which starts in the holder's folder unless it is absolute, or a URL as fsspec spells
 * it: only those of web servers have percent escapes. `is_moved` may be NULL. */
tl_code tl_places_find(const tl_places *places, tl_arena *arena, const char *address,
                       const tl_kvstore **out, bool *is_moved, tl_error *err);

static inline bool tl_is_web_url(const char *url)
{
    return tl_starts_with(url, "http://") || tl_starts_with(url, "https://");
}

/* The reverse: a store's URL in that spelling, without a user or a query, which may be secret. */
tl_code tl_address_of(tl_arena *arena, const tl_kvstore *store, const char **out, tl_error *err);

#endif
