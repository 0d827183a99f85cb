/* The versions of an Icechunk repository or an OCDBT database. See docs/reference/versions.md.
 *
 * `place` is the path, URL or JSON spec of its folder, of its store, or of an array or a group in
 * it. Where there is none, these jobs fail with TL_NOT_FOUND. `options` is a JSON object or NULL,
 * and `context` may be NULL. The value of each job is the text of a JSON report.
 *
 * A version is named as the log has it. In OCDBT that is a number, as "3" or "v3", or else a time.
 * In Icechunk it is a snapshot's id, or else a tag or a branch: "NAME", "tag.NAME", "branch.NAME".
 */
#ifndef TENSORLITH_HISTORY_H
#define TENSORLITH_HISTORY_H

#include "tensorlith/context.h"
#include "tensorlith/future.h"

/* Lists the version that `place` shows and those before it, newest first.
 *
 * Options: "limit", the most to list.
 * Report: "total", how many there are, and "versions". Each has "version", "time" (as in
 * "2025-01-01T01:23:45.678Z") and "url", which opens `place` as it was then, or is null. In
 * Icechunk it also has a "message" and the "tags" and "branches" that name it; in OCDBT "keys",
 * "value_bytes" and "tree_bytes". */
TL_API tl_future *tl_history_log_async(const char *place, const char *options, tl_context *context);

/* Says what has been stored or deleted at and below `place` since the version `since`, or with NULL
 * by its newest commit. It reads no chunk. To compare values, give tl_diff_async two versions'
 * URLs.
 *
 * Options: "until", a version in place of the one that `place` shows.
 * Report: "since" (null before the first), "until", "equal" and "nodes". Each node is an array, a
 * group or another folder, with its "name" below `place`; its "change", which is "added", "removed"
 * or "changed"; whether its "metadata" differs; and how many of its other keys, such as chunks,
 * were "added", "replaced" and "removed". */
TL_API tl_future *tl_history_changes_async(const char *place, const char *since,
                                           const char *options, tl_context *context);

/* Gives all at and below `place` the content that it had in `version`, in a new version that refers
 * to the old chunks. The versions between stay. If another writer commits meanwhile it is
 * TL_ABORTED, and changes nothing.
 *
 * Options:
 *   "message"  For the log, where the store keeps messages.
 *   "expect"   A version. It is TL_ABORTED unless that is still the newest.
 * Report: "restored", the old version; "previous", the one that was the newest; and "version", the
 * newest now, which is "previous" if nothing differed. */
TL_API tl_future *tl_history_restore_async(const char *place, const char *version,
                                           const char *options, tl_context *context);

/* These make a tag or a branch, or with a NULL `name` only list them. A name that is taken is
 * TL_ALREADY_EXISTS, and a store that has no such names TL_UNIMPLEMENTED.
 *
 * Options:
 *   "at"      The version to name, in place of the one that `place` shows.
 *   "delete"  true: delete the name instead.
 * Report: "tags" or "branches" as they are afterwards, an object from names to versions. */
TL_API tl_future *tl_history_tag_async(const char *place, const char *name, const char *options,
                                       tl_context *context);
TL_API tl_future *tl_history_branch_async(const char *place, const char *name, const char *options,
                                          tl_context *context);

#endif
