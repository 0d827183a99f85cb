/* Opens containers of any format, and the arrays in them. The arena holds each result. */
#ifndef TL_SPEC_CONTAINERS_H
#define TL_SPEC_CONTAINERS_H

#include "array/engine/chunked.h"
#include "formats/container.h"

/* `*out` is NULL if there is none at the store's path, unless one is `required`. */
tl_code tl_container_open(tl_arena *arena, const tl_format *format, const tl_kvstore *store,
                          bool required, tl_container **out, tl_error *err);

/* NULL is fine. */
void tl_container_release(void *container);

/* The format whose files have such a path and open only as groups, or NULL. */
const tl_format *tl_container_named_like(const char *path);

/* The format's `normalize`, or without one, a check that the spec's path is text. */
tl_code tl_container_normalize(tl_arena *arena, const tl_format *format, tl_json *spec,
                               tl_error *err);

/* Finds what is at `path`, and opens it for reading if it is an array. `members`, which may be
 * NULL, are further ones for its spec. */
tl_code tl_container_find(tl_arena *arena, const tl_container *container, const char *path,
                          const tl_json *members, tl_context *context, tl_node_kind *kind,
                          tl_array **out, tl_error *err);

/* Opens the array that the request's spec names, in the container at the request's store. */
tl_code tl_open_contained(tl_arena *arena, const tl_chunked_request *request, tl_array **out,
                          tl_error *err);

#endif
