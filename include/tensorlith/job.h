/* Whole tasks, as the command line offers them. */
#ifndef TENSORLITH_JOB_H
#define TENSORLITH_JOB_H

#include "tensorlith/array.h"

/* Copies the array at `source` to a new one at `target`; each is a path, a URL or a JSON spec. What
 * the target does not say follows the source: format, chunks, codecs, fill value and attributes.
 * A path that ends in .zarr, .n5, .precomputed, .npy or .zip says what to make.
 * Its metadata is written last, so an interrupted copy is no array. An existing target is
 * TL_ALREADY_EXISTS. `context` may be NULL. The future's value is the new tl_array. */
TL_API tl_future *tl_copy_async(const char *source, const char *target, tl_context *context);

/* Facts about an array: lines for people, or one JSON object. The text quotes names from files, so
 * escape it before it reaches a terminal. Free it with tl_free. */
TL_API tl_code tl_array_info(const tl_array *array, bool as_json, char **out, tl_error *err);

#endif
