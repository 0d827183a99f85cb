/* What a place offers, and what follows from that. See docs/reference/command.md. */
#ifndef TENSORLITH_DOCTOR_H
#define TENSORLITH_DOCTOR_H

#include "tensorlith/array.h"

/* Examines a folder or a file, which need not exist. `path` is a path, a URL, or the JSON spec of a
 * store or a stored array. For an archive or a database, the place that holds it is examined.
 * `options` is a JSON object or NULL, and `context` may be NULL. Options:
 *   "write"     true also tries writes, on keys with a random name. They are deleted again, also
 *               after a failure or a cancellation.
 *   "timeout"   The seconds that one check may take; 10 by default.
 *
 * The future's value is the text of a JSON report. A place that is refused or out of reach is no
 * failure of the future. The report holds no credentials, but quotes servers and names of files, so
 * escape it before it reaches a terminal.
 *   "place"         As errors name it.
 *   "driver", "server"   The second is null if there is none.
 *   "ok"            Nothing kept the place from being read or, with "write", from being written.
 *   "error"         null, or the {"code", "message"} of what did.
 *   "facts"         {NAME: {"value", "detail"}}. A value is true or false, or null if it could not
 *                   be established; the detail then says why. Facts that do not apply to the store
 *                   are left out. The names are "credentials", "exists", "listing", "reading",
 *                   "ranges", "suffix_ranges", "writing", "conditional_create",
 *                   "conditional_replace", "conditional_delete", "locks", "shared_locks", "links",
 *                   "file_renames" and "folder_renames"; and with numbers for values, "latency" in
 *                   seconds, and "read_throughput" and "write_throughput" in bytes a second.
 *   "conclusions"   The same for "several_writers", "atomic_commits" and "cheap_sharded_reads".
 *   "warnings"      Sentences that name any keys which may not have been deleted. */
TL_API tl_future *tl_doctor_async(const char *path, const char *options, tl_context *context);

#endif
