/* The attributes of HDF5 objects, and the conventions that they carry. */
#ifndef TL_FORMATS_HDF5_ATTRIBUTES_H
#define TL_FORMATS_HDF5_ATTRIBUTES_H

#include "formats/hdf5/datatype.h"
#include "formats/hdf5/object.h"

/* ---- attributes.c ---- */

typedef struct tl_hdf5_attribute {
    const char *name; /* First, for tl_compare_names. */
    int64_t order;
    tl_hdf5_message type, space;
    tl_hdf5_cursor data;
} tl_hdf5_attribute;

typedef struct tl_hdf5_attributes {
    size_t count;
    const tl_hdf5_attribute *items; /* By creation if that is tracked, and else by name. */
} tl_hdf5_attributes;

/* An attribute's elements, which `data` has exactly. */
typedef struct tl_hdf5_values {
    const tl_hdf5_type *type;
    tl_hdf5_space space;
    tl_hdf5_cursor data;
} tl_hdf5_values;

tl_code tl_hdf5_attributes_read(tl_hdf5_reader *r, const tl_hdf5_header *header,
                                tl_hdf5_attributes *out);

/* Leaves the type of `out` NULL, and its data empty, if there is no such attribute. */
tl_code tl_hdf5_attribute_values(tl_hdf5_reader *r, tl_hdf5_attributes all, const char *name,
                                 tl_hdf5_values *out);

/* One attribute as JSON in the reader's arena, with a list of one as its item. May give NULL. */
tl_code tl_hdf5_attribute_json(tl_hdf5_reader *r, tl_hdf5_attributes all, const char *name,
                               const tl_json **out);

/* The object that users see, in `arena`. `details` may be NULL; see formats/attributes.h. */
tl_code tl_hdf5_attributes_json(tl_hdf5_reader *r, tl_hdf5_attributes all, bool is_netcdf,
                                tl_arena *arena, tl_json *details, const tl_json **out);

/* ---- dimensions.c ---- */

/* netCDF puts this before the name of a variable that shares it with another's dimension. */
#define TL_HDF5_NON_COORDINATE "_nc4_non_coord_"

typedef enum tl_hdf5_role {
    TL_HDF5_PLAIN,
    TL_HDF5_SCALE,
    TL_HDF5_BARE_DIMENSION /* A scale that stands for a netCDF dimension, and is no variable. */
} tl_hdf5_role;

tl_code tl_hdf5_role_of(tl_hdf5_reader *r, tl_hdf5_attributes attributes, tl_hdf5_role *out);

/* An object with its header and attributes. */
typedef struct tl_hdf5_object {
    tl_hdf5_header header;
    tl_hdf5_attributes attributes;
    tl_hdf5_role role;
} tl_hdf5_object;

tl_code tl_hdf5_object_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_object *out);
tl_code tl_hdf5_space_of(tl_hdf5_reader *r, const tl_hdf5_header *header, tl_hdf5_space *out);

/* Whether the reader's file follows netCDF's conventions. */
tl_code tl_hdf5_is_netcdf(tl_hdf5_reader *r, bool *out);

typedef struct tl_hdf5_dimension {
    const char *name; /* "" if it has none. */
    /* In netCDF, an unlimited dimension is as long as the longest variable that has it. */
    int64_t length;
} tl_hdf5_dimension;

/* Gives each of a dataset's dimensions. */
tl_code tl_hdf5_dimensions_of(tl_hdf5_reader *r, const tl_hdf5_node *node,
                              const tl_hdf5_object *dataset, const tl_hdf5_space *space,
                              tl_hdf5_dimension *out);

#endif
