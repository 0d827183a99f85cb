/* Multiscale pyramids. See docs/reference/pyramids.md. */
#ifndef TENSORLITH_PYRAMID_H
#define TENSORLITH_PYRAMID_H

#include "tensorlith/array.h"

/* Writes the array at `source`, and ever smaller versions of it, to `target`. The source may also
 * be an image, which stands for its first level and keeps its channels and labels, or a plate. It
 * is read in one pass, and each level is computed from the one before. The pyramid is staged and
 * then published, so an interrupted one cannot be opened. A target that exists or that a live job
 * is writing is TL_ALREADY_EXISTS, and one that overlaps the source TL_INVALID_ARGUMENT. A job that
 * another displaces is TL_ABORTED. `context` may be NULL.
 *
 * `options` is a JSON object or NULL:
 *   "format"      "ome-0.5" (the default), "ome-0.4", "n5" or "precomputed". A path that ends in
 *                 .n5 or .precomputed implies that.
 *   "method"      "mean", "mode", "median", "min", "max" or "stride". The default is the mean.
 *                 Missing values are left out.
 *   "labels"      true for a segmentation, whose default method is "mode".
 *   "levels"      How many, the full size included. By default, down to the size of a chunk.
 *   "axes"        The source's dimensions, such as "zyx" or "t,c,y,x". By default its labels.
 *   "voxel_size"  Such as "40nm,4nm,4nm": for the source's axes of space in its order, or for all
 *                 of its dimensions. By default its units.
 *   "select", "chunks", "shards", "codec", "memory", "overwrite", "message", "safe"
 *                 As for a copy. Extents are in the order of the source's dimensions.
 *
 * The future's value is the text of a JSON report:
 *   "url", "format", "method"
 *   "axes"        The names of the pyramid's dimensions, in the order that it stores them.
 *   "units"       For each a name such as "nanometer", or null.
 *   "levels"      [{"path", "shape", "factors", "scale", "translation"}]. Factors count from the
 *                 source.
 *   "images"      The paths of label images, and of a plate's images. The rest is of the first.
 *   "warnings"    Sentences on what was assumed, or could not be kept. */
TL_API tl_future *tl_pyramid_async(const char *source, const char *target, const char *options,
                                   tl_context *context);

#endif
