/* Data types of array elements. */
#ifndef TENSORLITH_DTYPE_H
#define TENSORLITH_DTYPE_H

#include "tensorlith/common.h"

/* Data types live as long as the process, and are equal only if their pointers are. In memory an
 * element has the machine's byte order. Types narrower than a byte take its low bits. */
typedef struct tl_dtype tl_dtype;

/* The type with this name, or NULL. Beside the built-in ones ("uint16", "bfloat16", ...) there are
 * types with parameters, which lie in memory as NumPy's do:
 *
 *   "S7", "V4"                bytes; those of S are padded with zeros. S1 is "char", and V1 "byte".
 *   "U5"                      UTF-32 characters, padded with zeros.
 *   "datetime64[ns]"          an int64_t that counts units from 1970. INT64_MIN is no time.
 *   "timedelta64[10ms]"       the same for a duration.
 *   [["x","int8"],["y","float32",[3]]]
 *                             a struct, as JSON text: fields without gaps, each with a name, a type
 *                             and perhaps a shape. A field's type may be such a list too.
 */
TL_API const tl_dtype *tl_dtype_find(const char *name);

/* The built-in types in turn, then NULL. */
TL_API const tl_dtype *tl_dtype_at(size_t index);

/* The name under which tl_dtype_find gives it. It lasts as long as the process. */
TL_API const char *tl_dtype_name(const tl_dtype *dtype);

/* Bytes in memory per element. */
TL_API size_t tl_dtype_size(const tl_dtype *dtype);

/* An element of "string" (bytes), "ustring" (UTF-8) or "json" (JSON text) is a pointer to a
 * tl_string, which the buffer owns. NULL is the empty string, or JSON's null. A read releases what
 * was there. */
typedef struct tl_string tl_string;

/* Whether the type is one of those three. */
TL_API bool tl_dtype_holds_strings(const tl_dtype *dtype);

/* Copies the bytes. Returns NULL when memory runs out. */
TL_API tl_string *tl_string_create(const char *data, size_t size);

/* Drops a reference. The last one frees it. */
TL_API void tl_string_release(tl_string *string);

/* The bytes, with a zero after them. Both take NULL. */
TL_API const char *tl_string_data(const tl_string *string);
TL_API size_t tl_string_size(const tl_string *string);

#endif
