/* Every store that is made of other stores. A new one is a row here. */
#include "format/formats.h"
#include "format/virtual_zarr.h"
#include "format/zarr3_shard_store.h"
#include "kv/adapter.h"
#include "kv/ocdbt.h"
#include "kv/zip.h"
#include "open/spec.h"

const tl_kv_ops *const tl_adapter_stores[] = {
    &tl_zip_store,
    &tl_ocdbt_store,
    &tl_kvstack_store,
    &tl_zarr3_shard_store,
    &tl_precomputed_shard_store,
    &tl_virtual_zarr_store,
    NULL,
};
