/* Looking at arrays and groups: their facts, their values, and pictures of them.
 *
 * A source is a path, a URL or a JSON spec. `options` is a JSON object or NULL, and `context` may
 * be NULL. Each job also takes the option "safe", which opens the source with TL_SAFE. A future's
 * value is the text of a JSON report. Reports quote names from files, so escape them before they
 * reach a terminal or a page.
 */
#ifndef TENSORLITH_INSPECT_H
#define TENSORLITH_INSPECT_H

#include "tensorlith/array.h"

/* What is known about an open array without I/O. Free the JSON object with tl_free.
 *   "kind"          "array".
 *   "url"           Of its store, if it has one.
 *   "format", "dtype", "shape", "origin", "labels", "units", "fill_value"
 *   "bytes"         Uncompressed.
 *   "chunk_shape", "shard_shape"   Null where there are none.
 *   "codec"         The codec spec; "encoding" has it in a line, as "delta > zstd(level=3)".
 *   "metadata"      The format's own. */
TL_API tl_code tl_array_summary(const tl_array *array, char **out, tl_error *err);

/* Describes an array by its summary, or a group by its entry in a listing with "url" and "format".
 * Both also have "attributes", and these three, which are null if the sizes were not measured:
 *   "stored_bytes", "stored_objects"   Of the chunks or shards. A view has those of its array.
 *   "ratio"         The uncompressed size of those objects, over their stored size.
 * Options:
 *   "stored"        Whether to measure. By default, unless the store cannot be listed or is remote
 *                   and would need more than a few thousand requests. */
TL_API tl_future *tl_info_async(const char *source, const char *options, tl_context *context);

/* Lists a group at any depth, or a lone array.
 * Options:
 *   "depth"         The most levels to list below the source.
 *   "stored"        true adds the stored sizes, as above.
 * Report: "url", "format" and "members". Those start with the source itself, and a group comes
 * before its own. Each has a "name" such as "a/b", a "depth", and a "kind":
 *   "array"         With "dtype", "shape", "labels", "chunk_shape", "shard_shape" and "bytes".
 *   "group"         With totals at any depth, which are null if "depth" hid a part: "arrays",
 *                   "groups", "unreadable" and "bytes".
 *   "unreadable"    With the "error" that opening it gives. */
TL_API tl_future *tl_ls_async(const char *source, const char *options, tl_context *context);

/* Takes the next piece of a text, which is terminated and holds whole values. It is called on the
 * library's threads, one call at a time, and may block. A failure ends the job. */
typedef tl_code (*tl_text_sink)(void *user, const char *text, tl_error *err);

/* Streams an array's values as text, in C order and in bounded memory. The last dimension of two or
 * more runs along a line, and a comment such as `# [3, :, :]` heads each plane of a stack. Floats
 * read back exactly, times are in ISO 8601, and strings are quoted as in JSON.
 * Options:
 *   "select"        As for a copy: "z=100:200,c=0", or "100:200,:,0".
 *   "limit"         The most values to give.
 *   "separator"     Between the values of a line. A tab by default.
 *   "json"          true gives nested JSON arrays, with "NaN" and "Infinity" in quotes.
 * Report: the "shape" of the selection, how many "values" were given, and whether that is all of
 * them, as "complete". */
TL_API tl_future *tl_cat_async(const char *source, const char *options, tl_text_sink sink,
                               void *user, tl_context *context);

/* Writes one plane of an array of numbers, or of an OME-Zarr image, as a PNG file at the path or
 * URL `target`. That may replace another PNG, but no other file and never the source. Without image
 * support it is TL_UNIMPLEMENTED.
 *
 * The plane spans the dimensions labelled y and x, or else the last two that are longer than 1.
 * Other dimensions give their middle position, and channels their first. Numbers are unpacked as
 * for tl_stats_async, and NaN and missing values are transparent.
 *
 * Options:
 *   "select"        As for a copy. It comes before the choice of the plane.
 *   "mode"          "gray", "rgb" or "labels". By default "rgb" for 3 or 4 channels that come last
 *                   or are uint8; "labels" for uint32, uint64, a segmentation, and other integers
 *                   wider than a byte that form flat regions; and else "gray".
 *   "range"         The values of black and white, as "0:255" or [0, 255]. By default they cut off
 *                   0.5% of the pixels at each end; uint8 colours stay as they are.
 *   "raw"           true: take the numbers as they are stored.
 *   "size"          The most pixels along a side; 2048 by default. A larger plane gives every n-th.
 * Report: "url" (of the picture), "array" (the level of an image, else ""), "mode", "width",
 * "height", "step" (that n), "range" (null for labels), and "plane", with an entry for each
 * dimension of the selection: its "label", and its "position" or else the "role" of "rows",
 * "columns" or "colours". */
TL_API tl_future *tl_show_async(const char *source, const char *target, const char *options,
                                tl_context *context);

#endif
