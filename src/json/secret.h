/* Stand-ins for secrets; see the public header. The process keeps each secret until it ends. */
#ifndef TL_JSON_SECRET_H
#define TL_JSON_SECRET_H

#include "tensorlith/secret.h"
#include "json/json.h"

/* The stand-in, which is the same for equal secrets. A stand-in, or "", is returned as it is. */
const char *tl_secret_hide(tl_arena *arena, const char *secret, size_t length);

/* Hides those of the named members that are present, which must be strings. */
tl_code tl_secret_hide_members(tl_arena *arena, tl_json *spec, const char *const *names,
                               tl_error *err);

/* Replaces each stand-in within `text`, which may be NULL. One from another process is an error. */
tl_code tl_secret_reveal(tl_arena *arena, const char *text, const char **out, tl_error *err);

#endif
