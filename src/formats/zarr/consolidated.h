/* Consolidated metadata in Zarr v2 and v3. */
#ifndef TL_FORMATS_ZARR_CONSOLIDATED_H
#define TL_FORMATS_ZARR_CONSOLIDATED_H

#include "array/engine/consolidated.h"

extern const tl_consolidation_ops tl_zarr_consolidation;

#endif
