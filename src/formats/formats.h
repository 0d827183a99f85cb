/* The storage formats. */
#ifndef TL_FORMATS_FORMATS_H
#define TL_FORMATS_FORMATS_H

#include "array/engine/format.h"

extern const tl_format tl_n5, tl_precomputed, tl_zarr2, tl_zarr3;

/* The `neuroglancer_uint64_sharded` store. */
extern const tl_kv_ops tl_precomputed_shard_store;

#endif
