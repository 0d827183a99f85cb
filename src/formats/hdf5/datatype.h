/* The types and shapes of HDF5's datasets and attributes. */
#ifndef TL_FORMATS_HDF5_DATATYPE_H
#define TL_FORMATS_HDF5_DATATYPE_H

#include "dtype/dtype.h"
#include "formats/hdf5/reader.h"

typedef enum tl_hdf5_class {
    TL_HDF5_INTEGER,
    TL_HDF5_FLOAT,
    TL_HDF5_TIME,
    TL_HDF5_STRING,
    TL_HDF5_BIT_FIELD,
    TL_HDF5_OPAQUE,
    TL_HDF5_COMPOUND,
    TL_HDF5_REFERENCE,
    TL_HDF5_ENUM,
    TL_HDF5_VARIABLE_LENGTH,
    TL_HDF5_ARRAY,
    TL_HDF5_COMPLEX,
} tl_hdf5_class;

typedef struct tl_hdf5_member {
    const char *name;
    int64_t offset;
    const struct tl_hdf5_type *type;
} tl_hdf5_member;

typedef struct tl_hdf5_type {
    tl_hdf5_class kind;
    int64_t size; /* As stored. */
    /* Of an element in memory, or for an array type, of one of its items. If it is NULL, `lack`
     * names what has no data type. */
    const tl_dtype *dtype;
    const char *lack;
    tl_byte_order order;
    bool is_exact;             /* The stored bytes are those in memory, but for their order. */
    int bit_offset, precision; /* Of an integer. */
    bool is_space_padded;      /* Of a string. */
    const struct tl_hdf5_type *base; /* Of an enum, a sequence, or an array, which has no array. */
    int rank;                        /* Of an array. */
    const int64_t *shape;
    int count; /* Of a compound's members. */
    const tl_hdf5_member *members;
    const tl_json *names; /* An enum's, each with its value. */
} tl_hdf5_type;

/* Takes a datatype message. The result lies in the arena, and may point into the message. */
tl_code tl_hdf5_type_parse(tl_hdf5_reader *r, tl_hdf5_cursor *c, const tl_hdf5_type **out);

/* Turns a stored element into one of the type's `dtype`, which is not text. */
void tl_hdf5_convert(const tl_hdf5_type *type, char *to, const char *from);

typedef struct tl_hdf5_space {
    int rank;
    bool is_null; /* It has no element, not even one, and is given the shape {0}. */
    int64_t shape[TL_MAX_RANK];
    int64_t most[TL_MAX_RANK]; /* -1 for an unlimited dimension. */
} tl_hdf5_space;

/* Takes a dataspace message. */
tl_code tl_hdf5_space_parse(const tl_hdf5_reader *r, tl_hdf5_cursor c, tl_hdf5_space *out);

#endif
