/* Typed attributes, as netCDF and HDF5 have them, shown as JSON. */
#ifndef TL_FORMATS_ATTRIBUTES_H
#define TL_FORMATS_ATTRIBUTES_H

#include "dtype/dtype.h"

/* A number in the machine's byte order, at any alignment. A float gives the double that equals it,
 * with a point or an exponent, or else a bare NaN or Infinity. */
const tl_json *tl_attribute_number(tl_arena *arena, const tl_dtype *dtype, const void *element);

/* Text as netCDF4 shows it: without zeros, and with U+FFFD for what is not UTF-8. */
const tl_json *tl_attribute_text(tl_arena *arena, const char *text, size_t size);

/* Notes the type of an attribute's numbers in a member's `details`, which may be NULL. */
void tl_attribute_note_type(tl_arena *arena, tl_json *details, const char *name,
                            const tl_dtype *dtype);

#endif
