/* HDF5's two filters that store fewer bits than an element has. They only decode. */
#ifndef TL_FORMATS_HDF5_FILTERS_BITS_H
#define TL_FORMATS_HDF5_FILTERS_BITS_H

#include "formats/hdf5/filters.h"

/* The `detail` of each is its tl_hdf5_filter, whose values need not have been checked. */
extern const tl_compressor_ops tl_hdf5_nbit, tl_hdf5_scale_offset;

#endif
