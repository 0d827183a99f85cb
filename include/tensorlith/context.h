/* Resources that arrays and stores share: limits, file options, the in-memory store. */
#ifndef TENSORLITH_CONTEXT_H
#define TENSORLITH_CONTEXT_H

#include "tensorlith/error.h"

typedef struct tl_context tl_context;

/* Makes a context from a JSON object such as {"file_io_sync": false}. What `json` leaves out comes
 * from `parent`, or has its default. Both may be NULL. docs/reference/specs.md has the list. */
TL_API tl_code tl_context_create(const char *json, tl_context *parent, tl_context **out,
                                 tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it. What was
 * opened with a context holds a reference. */
TL_API tl_context *tl_context_retain(tl_context *context);
TL_API void tl_context_release(tl_context *context);

#endif
