/* Single elements as JSON, in the spellings that fill values have. */
#ifndef TL_DTYPE_SCALAR_H
#define TL_DTYPE_SCALAR_H

#include "dtype/dtype.h"

/* ---- scalar.c: numbers ---- */

/* Takes numbers, booleans, "NaN", "Infinity", "-Infinity", a float's bits as "0x7fc00001", numbers
 * in quotes, and [real, imaginary]. An integer type takes only what it holds exactly. */
tl_code tl_scalar_from_json(const tl_dtype *dtype, const tl_json *value, void *element,
                            tl_error *err);

/* A spelling among those above that loses no bit. */
const tl_json *tl_scalar_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element);

/* ---- scalar_any.c: elements of any type but json ---- */

/* A time is an integer or "NaT", text is a string, and a struct is an object or its bytes in
 * base64. 0 stands for anything empty. Only the spelling of bytes differs. */
typedef enum tl_spelling {
    TL_SPELL_PLAIN, /* As text, or as {"base64": ...} where they are none. */
    TL_SPELL_BASE64 /* In base64. */
} tl_spelling;

/* Makes an element that the arena owns. Without a value it is zero, empty, or no time. */
tl_code tl_scalar_create(tl_arena *arena, const tl_dtype *dtype, const tl_json *value,
                         tl_spelling spelling, char **out, tl_error *err);
const tl_json *tl_scalar_spell(tl_arena *arena, const tl_dtype *dtype, const void *element,
                               tl_spelling spelling);
bool tl_scalar_equal(const tl_dtype *dtype, const void *a, const void *b);

const tl_json *tl_bytes_to_base64(tl_arena *arena, const void *data, size_t size);

#endif
