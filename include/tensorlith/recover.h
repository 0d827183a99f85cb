/* Clearing up after processes that died while they wrote. See docs/internals/journal.md. */
#ifndef TENSORLITH_RECOVER_H
#define TENSORLITH_RECOVER_H

#include "tensorlith/array.h"

/* Finishes or discards each interrupted atomic commit that has a part at or under the local folder
 * `path`, and removes the private files and unpublished checkpoints that dead processes left there.
 * It is safe beside readers and writers, and leaves the files of live ones alone. Links to folders
 * are not followed.
 *
 * `path` is a path, a URL or the JSON spec of a store. `options` is NULL or a JSON object, which
 * has no members yet, and `context` may be NULL. A damaged journal is TL_DATA_LOSS, and a newer one
 * TL_FAILED_PRECONDITION. The future's value is the text of a JSON report:
 *   "url"             Of the folder.
 *   "finished"        How many commits had taken effect, and are now complete.
 *   "discarded"       How many had not, and are now gone.
 *   "files_removed", "bytes_removed"   The values that were never published, and stale lock files.
 *   "files_in_use"    How many private files were left, because their process is alive. */
TL_API tl_future *tl_recover_async(const char *path, const char *options, tl_context *context);

#endif
