/* The stores that are reached over HTTP, and their resources. */
#ifndef TL_STORES_REMOTE_STORES_H
#define TL_STORES_REMOTE_STORES_H

#include "kv/kv.h"

extern const tl_kv_ops tl_azure_store, tl_gcs_store, tl_hf_store, tl_http_store, tl_s3_store;

extern const tl_resource_type tl_aws_credentials, tl_azure_credentials, tl_gcs_credentials,
    tl_azure_request_concurrency, tl_azure_request_retries, tl_gcs_rate_limiter,
    tl_gcs_request_concurrency, tl_gcs_request_retries, tl_gcs_user_project,
    tl_http_request_concurrency, tl_http_request_retries, tl_s3_rate_limiter,
    tl_s3_request_concurrency, tl_s3_request_retries;
extern const tl_resource_type tl_disk_cache;

#endif
