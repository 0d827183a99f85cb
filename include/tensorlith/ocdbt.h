/* Looking after OCDBT databases. To read and write one, open the store `PATH|ocdbt:`.
 *
 * `database` is the path, URL or JSON spec of an `ocdbt` store, or of the folder that holds
 * manifest.ocdbt; or the JSON spec of an array in it. `options` is a JSON object or NULL, and
 * `context` may be NULL. The value of each job is the text of a JSON report. Where there is no
 * database, they fail with TL_NOT_FOUND.
 */
#ifndef TENSORLITH_OCDBT_H
#define TENSORLITH_OCDBT_H

#include "tensorlith/kvstore.h"

/* Lists the versions, newest first.
 *
 * Options: "limit", the most to list.
 * Report: "total", how many there are, and "versions". Each has "version" (its number), "time" (as
 * in "2025-01-01T01:23:45.678Z", which opens it again), "keys", "value_bytes" (of the values that
 * are too large to lie in the tree) and "tree_bytes". */
TL_API tl_future *tl_ocdbt_log_async(const char *database, const char *options,
                                     tl_context *context);

/* Forgets old versions, and deletes the data files that nothing refers to any more. Others may read
 * and write meanwhile, so long as no single read, write or commit outlasts the grace period.
 *
 * Options:
 *   "keep"     How many of the newest versions stay. Required, and at least 1.
 *   "grace"    Seconds, 3600 by default. Younger files stay, and so do the versions that were the
 *              latest at some time within it.
 *   "compact"  Whether to first move the latest version's values out of files that are mostly dead,
 *              in a new version with the same content. True by default.
 *   "check_parents"  Whether to look in all folders above for databases that use this one's files,
 *              as Orbax's merged ones do, and to keep those files. True by default.
 *   "dry_run"  Changes nothing, and reports what would be forgotten and deleted.
 * Report: "versions_kept", "versions_dropped", "files_kept", "bytes_kept", "files_deleted",
 * "bytes_deleted", "files_too_young" (dead, but within the grace period), "bytes_moved" and
 * "dry_run". */
TL_API tl_future *tl_ocdbt_gc_async(const char *database, const char *options, tl_context *context);

/* The manifest of the database in the folder `base`, or with `node` what lies at a "location" or
 * "indirect_value" of an earlier dump. The future's value is a tl_value: a stored value's bytes, or
 * for the rest JSON as TensorStore's `ocdbt.dump` has it. There "key", "subtree_common_prefix" and
 * "inline_value" are in base64. */
TL_API tl_future *tl_ocdbt_dump_async(const tl_kvstore *base, const char *node);

/* The reverse, for a manifest, or with the manifest's "config" for a node of the version tree. Free
 * the bytes with tl_free. */
TL_API tl_code tl_ocdbt_undump(const char *dumped, const char *config, char **out, size_t *size,
                               tl_error *err);

#endif
