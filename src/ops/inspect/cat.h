/* Single values as text. */
#ifndef TL_OPS_INSPECT_CAT_H
#define TL_OPS_INSPECT_CAT_H

#include "dtype/dtype.h"

/* Appends one element, for people or as a JSON value. */
void tl_put_element(tl_builder *out, const tl_dtype *dtype, const char *element, bool as_json);

#endif
