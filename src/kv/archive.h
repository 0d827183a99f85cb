/* What an archive adds to the store interface: an adapter whose keys all lie in one file, its base.
 */
#ifndef TL_KV_ARCHIVE_H
#define TL_KV_ARCHIVE_H

#include "kv/kv.h"

/* An archive is written as a whole. From `begin` to `finish` the store, and all that were made from
 * it with another path, are empty at first and take writes, from any threads. Nothing shows outside
 * them. Write each key once; only JSON objects can be read back before the end. */
typedef struct tl_archive_ops {
    const char *const *extensions; /* Of the files that a job writes as such an archive. */
    /* If the file exists this is TL_ALREADY_EXISTS, unless `replace` is set; then `finish` is
     * TL_ABORTED if another writer has replaced it first. */
    tl_code (*begin)(const tl_kvstore *store, bool replace, tl_error *err);
    /* Gives it a short comment, which is borrowed, and the widest form of its directory. */
    void (*annotate)(const tl_kvstore *store, const char *comment);
    /* Ends the work whose outcome so far is `code`, and returns the final outcome. After a success
     * the archive appears atomically, is durable, and is what the store reads. After a failure
     * nothing is left of it. */
    tl_code (*finish)(const tl_kvstore *store, tl_code code, tl_error *err);
} tl_archive_ops;

#endif
