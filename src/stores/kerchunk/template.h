/* The part of Jinja that Kerchunk's templates use.
 *
 * Text may have `{{ expression }}`. An expression has integers, quoted text, names, parentheses,
 * the operators + - * // and %, and calls of templates such as `f(c='text')`.
 */
#ifndef TL_STORES_KERCHUNK_TEMPLATE_H
#define TL_STORES_KERCHUNK_TEMPLATE_H

#include "json/json.h"

/* Free `templates` with tl_json_index_clear. */
typedef struct tl_template_scope {
    const tl_json *variables; /* An object, or NULL. */
    tl_json_index templates;
    int64_t spent; /* Bytes that were rendered so far, which the limit on metadata bounds. */
} tl_template_scope;

/* The arena holds the result. */
tl_code tl_template_render(tl_template_scope *scope, tl_arena *arena, const char *text,
                           const char **out, tl_error *err);

#endif
