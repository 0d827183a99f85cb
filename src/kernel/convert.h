/* Converts elements from one data type to another, as a C cast does. */
#ifndef TL_KERNEL_CONVERT_H
#define TL_KERNEL_CONVERT_H

#include "kernel/walk.h"

/* Floats truncate to integers, integers wrap, and complex numbers keep their real part. */
typedef struct tl_conversion {
    tl_element_op op;
    const tl_dtype *to, *from;
} tl_conversion;

void tl_conversion_init(tl_conversion *conversion, const tl_dtype *to, const tl_dtype *from);

/* Whether every value of `from` is also one of `to`. */
bool tl_conversion_is_safe(const tl_dtype *to, const tl_dtype *from);

#endif
