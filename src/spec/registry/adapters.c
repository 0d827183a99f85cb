/* Every store that is made of other stores. A new one is a row here. */
#include "formats/formats.h"
#include "formats/safetensors/virtual_zarr.h"
#include "formats/zarr/v3/shard_store.h"
#include "kv/adapter.h"
#include "spec/spec.h"
#include "stores/ocdbt/ocdbt.h"
#include "stores/zip/zip.h"

const tl_kv_ops *const tl_adapter_stores[] = {
    &tl_zip_store,
    &tl_ocdbt_store,
    &tl_kvstack_store,
    &tl_zarr3_shard_store,
    &tl_precomputed_shard_store,
    &tl_virtual_zarr_store,
    NULL,
};
