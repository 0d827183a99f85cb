/* Passwords, keys and tokens in specs.
 *
 * When a spec is parsed, each of them is replaced by a stand-in such as "hidden-3f9a...", which is
 * all that specs, URLs and errors show from then on. A stand-in works in the process that made it
 * and in children forked later.
 */
#ifndef TENSORLITH_SECRET_H
#define TENSORLITH_SECRET_H

#include "tensorlith/error.h"

/* Puts the secrets back into JSON text, for another process. Free the result with tl_free. */
TL_API tl_code tl_secrets_reveal(const char *json, char **out, tl_error *err);

#endif
