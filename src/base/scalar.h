/* Single elements as JSON, in the spellings that fill values have. */
#ifndef TL_BASE_SCALAR_H
#define TL_BASE_SCALAR_H

#include "base/dtype.h"

/* Takes numbers, booleans, "NaN", "Infinity", "-Infinity", a float's bits as "0x7fc00001", numbers
 * in quotes, and [real, imaginary]. An integer type takes only what it holds exactly. */
tl_code tl_scalar_from_json(const tl_dtype *dtype, const tl_json *value, void *element,
                            tl_error *err);

/* The spelling of Zarr v3, which loses no bit. */
const tl_json *tl_scalar_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element);

#endif
