/* What the library knows about a data type. */
#ifndef TL_BASE_DTYPE_H
#define TL_BASE_DTYPE_H

#include "base/json.h"
#include "base/minifloat.h"
#include "base/ref.h"
#include "tensorlith/dtype.h"

typedef enum tl_dtype_kind {
    TL_KIND_BOOL,
    TL_KIND_INT,
    TL_KIND_UINT,
    TL_KIND_FLOAT,
    TL_KIND_COMPLEX,
    /* The kinds above are numbers. */
    TL_KIND_BYTE, /* char and byte */
    /* Elements of these are tl_string pointers. */
    TL_KIND_STRING,
    TL_KIND_USTRING,
    TL_KIND_JSON,
} tl_dtype_kind;

enum { TL_MAX_SCALAR = 16 };

struct tl_dtype {
    const char *name;
    tl_dtype_kind kind;
    int size;
    int bits;          /* Of the value; fewer than 8 * size for int4 and its like. */
    tl_minifloat mini; /* For floats of 16 bits or fewer. */
};

static inline bool tl_dtype_is_text(const tl_dtype *dtype)
{
    return dtype->kind >= TL_KIND_STRING;
}

struct tl_string {
    tl_refs refs;
    size_t size;
    char data[]; /* Terminated. */
};

/* Stores a copy of the bytes in a text element, releasing what was there. */
tl_code tl_string_assign(void *element, const char *data, size_t size, tl_error *err);

/* Reads a type's name. */
tl_code tl_dtype_from_json(const tl_json *name, const tl_dtype **out, tl_error *err);

/* The type of a complex number's halves; otherwise `dtype` itself. */
const tl_dtype *tl_dtype_part(const tl_dtype *dtype);

/* One element of a float type. Storing rounds to nearest, ties to even. */
double tl_float_load(const tl_dtype *dtype, const void *element);
void tl_float_store(const tl_dtype *dtype, double value, void *element);

#endif
