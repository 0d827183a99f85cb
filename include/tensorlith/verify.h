/* Checks of stored data: for damage, and against other data. See docs/reference/verify.md.
 *
 * A source is the path, URL or JSON spec of an array or a group. `options` is a JSON object or
 * NULL, and `context` may be NULL. The future's value is the text of a JSON report. It fails only
 * if the check cannot be made: damage and differences are in the report. It is TL_ABORTED if a
 * source changes meanwhile. Reports quote names from files, so escape them before they reach a
 * terminal.
 */
#ifndef TENSORLITH_VERIFY_H
#define TENSORLITH_VERIFY_H

#include "tensorlith/array.h"

/* Decodes every stored chunk, and compares the keys with their manifest if one was recorded. A
 * damaged manifest is TL_DATA_LOSS. Options:
 *   "record"     true stores a new manifest of keys and hashes, unless something is damaged.
 *   "manifest"   The path or URL of a file to use for it, instead of keeping it with the data.
 * Report:
 *   "ok"         Nothing is damaged, and (without "record") no key is missing, altered or added.
 *   "url"        Of the source. Keys and the names of arrays are relative to it.
 *   "arrays", "chunks", "bytes"   How many were checked. Bytes are those stored.
 *   "damaged"    [{"array", "key", "region", "cause"}]. A region is [[start, stop], ...], or null
 *                if the damage is to metadata. The key of chunks that lost theirs is their folder.
 *   "without_checksum"   The arrays whose chunks have neither a checksum nor a recorded hash. They
 *                can change and still decode, so a clean result proves little. A lone array is "".
 *   "compared"   Whether there was a manifest to compare with.
 *   "recorded"   Whether a new one was stored.
 *   "missing", "altered", "added"   Keys that differ from the manifest. */
TL_API tl_future *tl_verify_async(const char *source, const char *options, tl_context *context);

/* Compares the values of two arrays, or of the arrays with the same names in two groups. Numbers of
 * different types compare exactly, and NaN equals NaN. Elements pair by their distance from the
 * origin. Dimensions pair by label, and the rest in order. Options:
 *   "atol", "rtol"   Numbers are also equal if |a - b| <= atol + rtol * |b|. Both default to 0.
 *   "limit"          The most positions to list for each array; 10 by default.
 *   "safe"           true opens both with TL_SAFE.
 * Report:
 *   "equal"      Both sides have the same arrays, with the same shapes and values.
 *   "only_in_a", "only_in_b"   Names of arrays. Two checkpoints have the names that a load gives,
 *                also those of their plain values.
 *   "values"     [{"name", "a", "b"}]: the plain values of two checkpoints that differ.
 *   "arrays"     One object for each pair:
 *     "name"         "" unless groups are compared.
 *     "equal"
 *     "shapes", "dtypes"   [of a, of b].
 *     "mismatch"     null, or "shape" or "dtype" if that rules out comparing the values. Then the
 *                    counts are 0.
 *     "elements", "different"   Counts.
 *     "first"        [{"position", "a", "b"}]: the first differences in C order, at a's positions.
 *     "largest"      {"position", "a", "b", "difference"}, or null if no two numbers differ. */
TL_API tl_future *tl_diff_async(const char *a, const char *b, const char *options,
                                tl_context *context);

#endif
