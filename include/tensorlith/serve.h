/* Arrays, images and groups as read-only Zarr v3 over HTTP. See docs/reference/serving.md. */
#ifndef TENSORLITH_SERVE_H
#define TENSORLITH_SERVE_H

#include "tensorlith/operand.h"

typedef struct tl_server tl_server;

/* Starts a server on 127.0.0.1, under a path with a random token. `*out` is set at once, and must
 * be stopped whatever the outcome. `context` may be NULL.
 *
 * Members, shapes and attributes are those at the start, and values are read for each request. An
 * image is OME-Zarr 0.5, whose levels "0", "1", ... are computed where they are not stored.
 *
 * `options` is a JSON object or NULL:
 *   "port"      By default any that is free. One that is taken is TL_ALREADY_EXISTS.
 *   "image"     true: the source is an image. false: serve all as it is. By default, images are
 *               the multiscale groups, and a source that is one array with the axes y and x.
 *   "axes", "voxel_size", "labels", "method", "levels"
 *               As for a pyramid. Each says that the source is an image.
 *   "display"   true: give images what viewers need. Types that graphics cards lack are converted,
 *               and channels without a window get one from a sample of their values.
 *   "select", "codec", "safe", "variable", "exclude"
 *               As for a copy, but chunks are not compressed by default.
 *
 * The future is done once the server listens. Its value is the text of a JSON report:
 *   "url"       Of the root. It ends in a slash.
 *   "kind"      "array", "image" or "group".
 *   "images"    [{"path", "axes", "shape", "nanometers", "dtype", "levels", "stored_levels",
 *               "is_segmentation", "attributes"}]. A path is "" or ends in a slash. "nanometers"
 *               has for each axis the length of a voxel, or null.
 *   "warnings"  Sentences on what was assumed or left out. */
TL_API tl_future *tl_serve_async(const tl_operand *source, const char *options, tl_context *context,
                                 tl_server **out);

/* Closes the port and all connections, and frees the server. Reads under way, and a start that is
 * not done, are cancelled but not waited for: they hold their own references to the source. NULL is
 * fine. A forked child does not serve, and stopping there leaves the parent's server running. */
TL_API void tl_server_stop(tl_server *server);

#endif
