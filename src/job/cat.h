/* Single values as text. */
#ifndef TL_JOB_CAT_H
#define TL_JOB_CAT_H

#include "base/dtype.h"

/* Appends one element, for people or as a JSON value. */
void tl_put_element(tl_builder *out, const tl_dtype *dtype, const char *element, bool as_json);

#endif
