/* Every built-in format, store and resource. A new one is a row here. */
#include "formats/safetensors/safetensors.h"
#include "formats/zarr/v3/shard_store.h"
#include "kv/commit.h"
#include "spec/spec.h"
#include "stores/file/file.h"
#include "stores/icechunk/icechunk.h"
#include "stores/kvstack/kvstack.h"
#include "stores/memory/memory.h"
#include "stores/ocdbt/ocdbt.h"
#include "stores/refs/places.h"
#include "stores/remote/stores.h"
#include "stores/zip/zip.h"

const char tl_atomic_store_advice[] =
#ifdef TL_WITH_OCDBT
    "keep the data in an OCDBT database there, as in \"s3://bucket/path/|ocdbt:\"";
#else
    "keep the data in local files";
#endif

extern const tl_format tl_zarr3, tl_zarr2, tl_n5, tl_precomputed;
extern const tl_kv_ops tl_precomputed_shard_store;
extern const tl_reference_provider tl_kerchunk_store;

/* Formats whose arrays are folders, in the order of detection. Tools that convert Zarr v2 to v3
 * leave both in place, and then the newer counts. */
const tl_format *const tl_folder_formats[] = {
    &tl_zarr3,
    &tl_zarr2,
#ifdef TL_WITH_N5
    &tl_n5,
#endif
#ifdef TL_WITH_PRECOMPUTED
    &tl_precomputed,
#endif
    NULL,
};

const tl_format *const tl_default_format = &tl_zarr3;

#define FORMAT(name) extern const tl_format name;
#include "spec/registry/file_formats.h"
#undef FORMAT

#define FORMAT(name) &(name),
const tl_format *const tl_file_formats[] = {
#include "spec/registry/file_formats.h"
    NULL,
};

const tl_left_out tl_left_out_suffixes[] = {
#ifndef TL_WITH_N5
    {.suffix = ".n5", .part = "N5", .has_groups = true},
#endif
#ifndef TL_WITH_PRECOMPUTED
    {.suffix = ".precomputed", .part = "precomputed"},
#endif
#ifndef TL_WITH_NPY
    {.suffix = ".npy", .part = "npy"},
#endif
#ifndef TL_WITH_SAFETENSORS
    {.suffix = ".safetensors", .part = "safetensors"},
#endif
#ifndef TL_WITH_ZIP
    {.suffix = ".zip", .part = "zip"},
    {.suffix = ".ozx", .part = "zip"},
#endif
    {0},
};

/* Stores that are made of other stores. */
const tl_kv_ops *const tl_adapter_stores[] = {
#ifdef TL_WITH_ZIP
    &tl_zip_store,
#endif
#ifdef TL_WITH_OCDBT
    &tl_ocdbt_store,
#endif
#ifdef TL_WITH_ICECHUNK
    &tl_icechunk_store,
#endif
#ifdef TL_WITH_KVSTACK
    &tl_kvstack_store,
#endif
    &tl_zarr3_shard_store,
#ifdef TL_WITH_PRECOMPUTED
    &tl_precomputed_shard_store,
#endif
#ifdef TL_WITH_SAFETENSORS
    &tl_virtual_zarr_store.ops,
#endif
#ifdef TL_WITH_KERCHUNK
    &tl_kerchunk_store.ops,
#endif
    NULL,
};

/* Stores that stand on their own. A path without a scheme leads to the first. */
const tl_kv_ops *const tl_root_stores[] = {&tl_file_store,
                                           &tl_memory_store,
#ifdef TL_WITH_NETWORK
                                           &tl_http_store,
                                           &tl_s3_store,
                                           &tl_gcs_store,
                                           &tl_azure_store,
                                           &tl_hf_store,
#endif
                                           NULL};

const tl_resource_type *const tl_all_resources[] = {&tl_cache_pool,
                                                    &tl_data_copy_concurrency,
                                                    &tl_memory_limit,
                                                    &tl_file_io_concurrency,
                                                    &tl_file_io_locking,
                                                    &tl_file_io_mode,
                                                    &tl_file_io_retries,
                                                    &tl_file_io_sync,
                                                    &tl_memory_key_value_store,
                                                    &tl_referenced_places,
#ifdef TL_WITH_OCDBT
                                                    &tl_ocdbt_coordinator,
#endif
#ifdef TL_WITH_NETWORK
                                                    &tl_aws_credentials,
                                                    &tl_azure_credentials,
                                                    &tl_azure_request_concurrency,
                                                    &tl_azure_request_retries,
                                                    &tl_disk_cache,
                                                    &tl_gcs_credentials,
                                                    &tl_gcs_rate_limiter,
                                                    &tl_gcs_request_concurrency,
                                                    &tl_gcs_request_retries,
                                                    &tl_gcs_user_project,
                                                    &tl_http_request_concurrency,
                                                    &tl_http_request_retries,
                                                    &tl_s3_rate_limiter,
                                                    &tl_s3_request_concurrency,
                                                    &tl_s3_request_retries,
#endif
                                                    NULL};
