/* The `zarr3_sharding_indexed` store. */
#ifndef TL_FORMATS_ZARR_V3_SHARD_STORE_H
#define TL_FORMATS_ZARR_V3_SHARD_STORE_H

#include "kv/kv.h"

extern const tl_kv_ops tl_zarr3_shard_store;

#endif
