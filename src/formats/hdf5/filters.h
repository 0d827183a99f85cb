/* Turns the filter pipeline of an HDF5 dataset into stages that decode its chunks. */
#ifndef TL_FORMATS_HDF5_FILTERS_H
#define TL_FORMATS_HDF5_FILTERS_H

#include "compress/compress.h"

/* An entry of the filter pipeline message. */
typedef struct tl_hdf5_filter {
    int id;
    const char *name; /* As the file gives it, for messages. May be NULL. */
    int value_count;
    const uint32_t *values; /* The client data, or cd_values. */
} tl_hdf5_filter;

typedef struct tl_hdf5_filters {
    int count;
    const tl_hdf5_filter *list; /* In the order of the message, which is that of encoding. */
    int element_size;           /* As stored. */
} tl_hdf5_filters;

/* Makes the pipeline of the chunks whose filter mask is `skipped`: bit i leaves filter i out. It
 * gives elements as the file's datatype has them, also in their byte order. It only decodes, and
 * what it needs of `filters` is copied to the arena.
 *
 * Fails with TL_UNIMPLEMENTED, naming the filter, for one that is unknown and not skipped. */
tl_code tl_hdf5_pipeline(tl_arena *arena, const tl_hdf5_filters *filters, uint32_t skipped,
                         tl_pipeline *out, tl_error *err);

/* The same stages as a list of Zarr v2's filters, with the ids of numcodecs or imagecodecs. Fails
 * with TL_UNIMPLEMENTED, naming the filter, for one that neither has. */
tl_code tl_hdf5_filters_to_numcodecs(tl_arena *arena, const tl_hdf5_filters *filters,
                                     uint32_t skipped, const tl_json **out, tl_error *err);

/* Lists the filters by name, as ["shuffle", "deflate"], for people to read. */
const tl_json *tl_hdf5_filter_names(tl_arena *arena, const tl_hdf5_filters *filters);

#endif
