/* Statistics of arrays, in one pass and in bounded memory. See docs/reference/stats.md. */
#ifndef TENSORLITH_STATS_H
#define TENSORLITH_STATS_H

#include "tensorlith/operand.h"

/* Summarises an array of bools, integers or floats, or each such array of a group. `source` is a
 * path, a URL or a JSON spec. `options` and `context` may be NULL. Progress counts uncompressed
 * bytes, and a source that changes meanwhile is TL_ABORTED.
 *
 * NaN is left out. So is what "_FillValue", "missing_value", "valid_range" and its like, or a
 * raster's "no data", mark as missing; and "scale_factor", "add_offset" and "_Unsigned" apply.
 *
 * `options` is a JSON object. A list may also be text with commas, as on a command line.
 *   "along"      The dimensions to reduce, by label or by number: ["time", -1]. By default all.
 *   "measures"   Some of "count", "min", "max", "mean", "std" and "histogram". By default all, but
 *                with "along" the histogram only if "bins" or "range" is given.
 *   "bins"       20 by default.
 *   "range"      "0:255" or [0, 255]: the bins divide it evenly, and the last includes its end.
 *                Without it there are at most "bins", whose width is a power of two, and they hold
 *                every finite value. A histogram for each of many positions needs it.
 *   "select"     As for a copy. It comes before "along".
 *   "raw"        true: take the numbers as they are stored.
 *   "output"     A path, a URL or a spec to write the results of one array to, as a copy would: one
 *                measure as an array, and several as a group. "format" and "overwrite" go with it.
 *   "memory"     "512M": the budget for buffers.
 *   "safe"       true: open the source with TL_SAFE.
 *
 * The future's value is the text of a JSON report. That of an array has:
 *   "name", "dtype"     "" unless it is in a group; the stored type.
 *   "shape", "labels"   Of the dimensions that remain.
 *   "elements"   How many were reduced to each result, the missing ones included.
 *   "measures"   Their names.
 *   "edges"      Of the bins, with a histogram.
 *   "output"     The report of the copy, with that option.
 *   "count", "min", "max", "mean", "std", "histogram"   Nested lists, or plain numbers if no
 *                dimension remains.
 *
 * "NaN" and "Infinity" are in quotes. The deviation divides by the count. Where there are no values
 * a float is "NaN", and an integer extreme null. More than 2^20 numbers are TL_INVALID_ARGUMENT:
 * use "output" or a sink.
 *
 * The report of a group has "arrays", a list of those, and "skipped", with the "name" and the
 * "reason" of each array that holds no real numbers or has none of the dimensions. */
TL_API tl_future *tl_stats_async(const char *source, const char *options, tl_context *context);

/* Takes one measure of one array, in C order, and frees it with tl_buffer_destroy even if it fails.
 * A histogram's bins are its last dimension. Calls come on the library's threads, one at a time and
 * in the order of the report. A failure ends the job. */
typedef tl_code (*tl_stats_sink)(void *user, const char *array, const char *measure,
                                 tl_buffer *values, tl_error *err);

/* The same job on an operand. `sink` may be NULL, and is not used with "output". With either, the
 * report has the results only if no dimension remains. Where an integer extreme stands for no
 * values, it is the report's "missing_value". */
TL_API tl_future *tl_stats_from_async(const tl_operand *source, const char *options,
                                      tl_stats_sink sink, void *user, tl_context *context);

#endif
