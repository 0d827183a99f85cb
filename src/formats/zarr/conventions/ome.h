/* OME-Zarr: attributes that make a group a multiscale image, a plate or a well. */
#ifndef TL_FORMATS_ZARR_CONVENTIONS_OME_H
#define TL_FORMATS_ZARR_CONVENTIONS_OME_H

#include "array/engine/format.h"
#include "array/image/ome.h"

/* For tl_format.follow_resize. */
tl_code tl_ome_follow_resize(const tl_kvstore *store, const tl_description *old,
                             const int64_t *shape, tl_error *err);

#endif
