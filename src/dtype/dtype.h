/* What the library knows about a data type. */
#ifndef TL_DTYPE_DTYPE_H
#define TL_DTYPE_DTYPE_H

#include "dtype/minifloat.h"
#include "tensorlith/dtype.h"
#include "util/ref.h"
#include "json/json.h"

typedef enum tl_dtype_kind {
    TL_KIND_BOOL,
    TL_KIND_INT,
    TL_KIND_UINT,
    TL_KIND_FLOAT,
    TL_KIND_COMPLEX,
    /* The kinds above are numbers. */
    TL_KIND_BYTE, /* char and byte, and runs of them: S7, V4 */
    TL_KIND_UTF32,
    TL_KIND_TIME,
    TL_KIND_STRUCT,
    /* Elements of these are tl_string pointers. */
    TL_KIND_STRING,
    TL_KIND_USTRING,
    TL_KIND_JSON,
} tl_dtype_kind;

/* The most bytes of a number, and of any element. */
enum { TL_MAX_SCALAR = 16, TL_MAX_ELEMENT = 16 << 20 };

/* From the longest to the shortest, then "generic" and NULL. */
extern const char *const tl_time_units[];
enum { TL_GENERIC_TIME = 13 };
#define TL_NOT_A_TIME INT64_MIN

/* A part of a struct: one element, or with a rank, an array of them in C order. */
typedef struct tl_field {
    const char *name;
    const tl_dtype *dtype;
    int rank;
    const int64_t *shape;
    int offset, size; /* Bytes. */
} tl_field;

/* How the numbers of an element are stored. The fields of a struct may each have their own. */
typedef struct tl_byte_order {
    bool big_endian;                    /* With `fields`: whether any of them is. */
    const struct tl_byte_order *fields; /* NULL if they all agree. */
} tl_byte_order;

static inline tl_byte_order tl_field_order(tl_byte_order whole, int index)
{
    return whole.fields ? whole.fields[index] : whole;
}

struct tl_dtype {
    const char *name;
    tl_dtype_kind kind;
    int size;
    int bits;           /* Of the value; fewer than 8 * size for int4 and its like. */
    tl_minifloat mini;  /* For floats of 16 bits or fewer. */
    char letter;        /* NumPy's, for bytes (S, V), UTF-32 (U) and times (M, m). */
    int unit, multiple; /* Of a time. `unit` is a position in tl_time_units. */
    int field_count, depth;
    const tl_field *fields;
};

/* Neither a number nor a pointer to text. */
static inline bool tl_dtype_is_plain_bytes(const tl_dtype *dtype)
{
    return dtype->kind >= TL_KIND_BYTE && dtype->kind <= TL_KIND_STRUCT;
}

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

bool tl_is_utf8(const char *text, size_t size);

/* The bytes of an element of S, U or V, without the zeros that pad the first two. */
size_t tl_unpadded_size(const tl_dtype *dtype, const char *element);

/* Fills `room` bytes. False if the text is invalid or too long. */
bool tl_utf32_from_utf8(char *to, size_t room, const char *text, size_t size);

/* Appends `size` bytes' worth. False if a character was invalid, and was replaced. */
bool tl_utf32_to_utf8(tl_builder *out, const char *from, size_t size);

/* Reads a type's name, or a struct's list of fields. */
tl_code tl_dtype_from_json(const tl_json *name, const tl_dtype **out, tl_error *err);

/* The type of a complex number's halves; otherwise `dtype` itself. */
const tl_dtype *tl_dtype_part(const tl_dtype *dtype);

/* One element of a float type. Storing rounds to nearest, ties to even. */
double tl_float_load(const tl_dtype *dtype, const void *element);
void tl_float_store(const tl_dtype *dtype, double value, void *element);

/* ---- dtype_made.c ---- */

/* S, U or V, and M or m. */
tl_code tl_dtype_sized(char letter, int64_t length, const tl_dtype **out, tl_error *err);
tl_code tl_dtype_time(char letter, const char *unit, int64_t multiple, const tl_dtype **out,
                      tl_error *err);

/* Copies the fields, and works out their offsets and sizes. */
tl_code tl_dtype_struct(const tl_field *fields, size_t count, const tl_dtype **out, tl_error *err);

/* These leave `*out` NULL for what is no type with parameters. The first takes NumPy's code without
 * a byte order, such as "U5" or "M8[ns]", and the second a name too. */
tl_code tl_dtype_of_code(const char *code, const tl_dtype **out, tl_error *err);
tl_code tl_dtype_make(const tl_json *name, const tl_dtype **out, tl_error *err);

/* A field as [name, type] or [name, type, shape]. The type is left to the caller. */
tl_code tl_field_from_json(tl_arena *arena, const tl_json *entry, tl_field *out, tl_error *err);
const tl_json *tl_field_to_json(tl_arena *arena, const tl_field *field, const tl_json *type);

#endif
