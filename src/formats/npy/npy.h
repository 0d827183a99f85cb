/* The header of a .npy file, which is a Python literal. */
#ifndef TL_FORMATS_NPY_NPY_H
#define TL_FORMATS_NPY_NPY_H

#include "formats/file.h"

#define TL_NPY_MAGIC "\x93NUMPY"
enum { TL_NPY_MAGIC_BYTES = 6 };

extern const tl_format tl_npy_format;

/* Reads the header as JSON, with tuples as arrays, and says where the elements start. */
tl_code tl_npy_read_header(tl_arena *arena, tl_object *file, const tl_json **out, int64_t *end,
                           tl_error *err);

/* All that goes before elements in C order and the machine's byte order. The arena holds it. */
tl_code tl_npy_make_header(tl_arena *arena, const tl_dtype *dtype, int rank, const int64_t *shape,
                           tl_bytes *out, tl_error *err);

#endif
