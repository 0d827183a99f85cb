/* Converts elements from one data type to another, as a C cast does. */
#ifndef TL_KERNEL_CONVERT_H
#define TL_KERNEL_CONVERT_H

#include "kernel/walk.h"
#include "tensorlith/buffer.h"

/* Floats truncate to integers (and saturate those of 2 and 4 bits), integers wrap, and complex
 * numbers keep their real part. A conversion to or from text can fail: the first failure is kept,
 * so each thread needs its own. */
typedef struct tl_conversion {
    tl_element_op op;
    const tl_dtype *to, *from;
    tl_code code;
    tl_error *err;
} tl_conversion;

/* The conversion must exist. */
void tl_conversion_init(tl_conversion *conversion, const tl_dtype *to, const tl_dtype *from,
                        tl_error *err);

bool tl_conversion_exists(const tl_dtype *to, const tl_dtype *from);

/* Whether every value of `from` is also one of `to`. */
bool tl_conversion_is_safe(const tl_dtype *to, const tl_dtype *from);

/* Converts between two buffers of one shape that is not empty. */
tl_code tl_buffer_convert(const tl_buffer *to, const tl_buffer *from, tl_error *err);

/* ---- convert_fixed.c: where either type is tl_dtype_is_plain_bytes ---- */

/* A time converts to and from int64, and to other units, rounding down. A string converts to other
 * lengths, and to and from the type of any length. What does not fit is an error. */
bool tl_fixed_conversion_exists(const tl_dtype *to, const tl_dtype *from, bool *safe);
void tl_convert_fixed(const tl_element_op *op, char *to, const char *from, tl_line line);

/* ---- convert_text.c ---- */

/* The `run` of a tl_conversion with text on either side. */
void tl_convert_text(const tl_element_op *op, char *to, const char *from, tl_line line);

/* One element of any type but char and byte, as JSON and from it. */
tl_code tl_element_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element,
                           const tl_json **out, tl_error *err);
tl_code tl_element_from_json(const tl_dtype *dtype, const tl_json *json, void *element,
                             tl_error *err);

#endif
