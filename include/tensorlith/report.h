/* Reads the JSON text that jobs and other calls return, for programs that have no JSON library. */
#ifndef TENSORLITH_REPORT_H
#define TENSORLITH_REPORT_H

#include "tensorlith/error.h"

/* A JSON value. Its parts live as long as the whole. NULL stands for a part that is absent or null,
 * and every call takes it, so look-ups can be chained. */
typedef struct tl_report tl_report;

/* Copies the text. What is no JSON is TL_INVALID_ARGUMENT. Release only the whole, not its parts.
 */
TL_API tl_code tl_report_parse(const char *json, tl_report **out, tl_error *err);
TL_API void tl_report_release(tl_report *report);

/* A member of an object. */
TL_API const tl_report *tl_report_get(const tl_report *object, const char *name);

/* The entries of an array or an object. Only those of an object have names. */
TL_API size_t tl_report_count(const tl_report *report);
TL_API const tl_report *tl_report_at(const tl_report *report, size_t index);
TL_API const char *tl_report_name(const tl_report *report, size_t index);

/* A string's content up to any zero byte, or the spelling of a number, of true or of false. NULL
 * for anything else. */
TL_API const char *tl_report_text(const tl_report *report);

#endif
