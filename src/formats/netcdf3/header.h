/* The header of a netCDF-3 file: CDF-1 (classic), CDF-2 (64-bit offsets) or CDF-5 (64-bit data). */
#ifndef TL_FORMATS_NETCDF3_HEADER_H
#define TL_FORMATS_NETCDF3_HEADER_H

#include "formats/file.h"

typedef struct tl_cdf_dimension {
    const char *name;
    int64_t length;
    bool is_unlimited;
} tl_cdf_dimension;

typedef struct tl_cdf_attribute {
    const char *name;
    const tl_dtype *dtype;
    int64_t count;
    int64_t offset; /* Of its big-endian values in the header's bytes. */
} tl_cdf_attribute;

typedef struct tl_cdf_attributes {
    int64_t count;
    tl_cdf_attribute *items;
} tl_cdf_attributes;

typedef struct tl_cdf_variable {
    const char *name; /* First, for tl_compare_names. */
    int64_t position; /* Among the variables of the file. */
    const tl_dtype *dtype;
    int64_t rank;
    const tl_cdf_dimension **dimensions;
    tl_cdf_attributes attributes;
    int64_t offset; /* Of its elements, or those of its first record. */
} tl_cdf_variable;

typedef struct tl_cdf_header {
    int version;
    const char *bytes;
    int64_t file_size;
    int64_t record_size;               /* A record has one slice of every record variable. */
    const tl_cdf_dimension *unlimited; /* May be NULL. */
    tl_cdf_attributes attributes;
    size_t variable_count;
    tl_cdf_variable *variables; /* Sorted by name. */
} tl_cdf_header;

static inline bool tl_cdf_has_records(const tl_cdf_variable *variable)
{
    return variable->rank && variable->dimensions[0]->is_unlimited;
}

bool tl_cdf_recognizes(tl_bytes head);

/* The arena holds what `out` points to. */
tl_code tl_cdf_read_header(tl_arena *arena, tl_object *file, tl_cdf_header *out, tl_error *err);

#endif
