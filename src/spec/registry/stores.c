/* Every store that stands on its own, and every resource. A new one is a row here. */
#include "stores/remote/stores.h"
#include "spec/spec.h"
#include "stores/ocdbt/ocdbt.h"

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
                                                    &tl_ocdbt_coordinator,
#ifdef TL_WITH_NETWORK
                                                    &tl_aws_credentials,
                                                    &tl_azure_request_concurrency,
                                                    &tl_azure_request_retries,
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
