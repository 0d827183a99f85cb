/* The rows of the stores and formats that have code of their own for jobs. */
#include "ops/registry.h"

#include "formats/zarr/ops/jobs.h"
#include "formats/zarr/zarr.h"
#include "ops/refs/refs.h"
#include "ops/serve/serve.h"
#include "runtime/future.h"
#include "stores/file/ops/jobs.h"
#include "stores/icechunk/icechunk.h"
#include "stores/remote/ops/doctor.h"
#include "tensorlith/ocdbt.h"
#include "tensorlith/serve.h"

extern const tl_store_jobs tl_ocdbt_jobs;
extern const struct tl_history_ops tl_icechunk_history;

static const tl_store_jobs *const stores[] = {
    &tl_file_jobs,
#ifdef TL_WITH_ICECHUNK
    &(const tl_store_jobs){
        .store = &tl_icechunk_store, .history = &tl_icechunk_history, .only_format = &tl_zarr3},
#endif
#ifdef TL_WITH_OCDBT
    &tl_ocdbt_jobs,
#endif
#ifdef TL_WITH_NETWORK
    &(const tl_store_jobs){.store = &tl_azure_store, .checks = &tl_remote_checks},
    &(const tl_store_jobs){.store = &tl_gcs_store, .checks = &tl_remote_checks},
    &(const tl_store_jobs){.store = &tl_hf_store, .checks = &tl_hf_checks},
    &(const tl_store_jobs){.store = &tl_http_store, .checks = &tl_remote_checks},
    &(const tl_store_jobs){.store = &tl_s3_store, .checks = &tl_s3_checks},
#endif
};

const tl_store_jobs *tl_jobs_of_kind(const tl_kv_ops *store)
{
    static const tl_store_jobs none;
    for (size_t i = 0; i < TL_COUNT(stores); i++)
        if (stores[i]->store == store) return stores[i];
    return &none;
}

const tl_store_jobs *tl_jobs_of_store(const tl_kvstore *store)
{
    return tl_jobs_of_kind(store->kv->ops);
}

extern const tl_format_jobs tl_n5_jobs, tl_precomputed_jobs;

const tl_format_jobs *const tl_all_format_jobs[] = {
    &tl_zarr3_jobs,
    &tl_zarr2_jobs,
#ifdef TL_WITH_N5
    &tl_n5_jobs,
#endif
#ifdef TL_WITH_PRECOMPUTED
    &tl_precomputed_jobs,
#endif
    NULL,
};

extern const tl_convention tl_channel_lists_convention;
const tl_convention *const tl_conventions[] = {&tl_channel_lists_convention, &tl_ome_convention,
                                               &tl_nczarr_convention, &tl_geozarr_convention, NULL};

extern const tl_virtual_format tl_zarr2_virtual_format;
const tl_virtual_format *const tl_references_format = &tl_zarr2_virtual_format;

const tl_format_jobs *const tl_served_jobs = &tl_zarr3_jobs;
const char *const tl_served_name = "data.zarr";

const tl_format_jobs *tl_jobs_of_format(const tl_format *format)
{
    static const tl_format_jobs none;
    /* By name, since a description may have a variant of the registered format. */
    for (const tl_format_jobs *const *jobs = tl_all_format_jobs; format && *jobs; jobs++)
        if (tl_streq((*jobs)->format->name, format->name)) return *jobs;
    return &none;
}

extern const struct tl_checkpoint_layout tl_zarr_checkpoints, tl_safetensors_checkpoints;
extern const struct tl_file_writer tl_npy_writer, tl_safetensors_writer;

const struct tl_checkpoint_layout *const tl_checkpoint_layouts[] = {
    &tl_zarr_checkpoints,
#ifdef TL_WITH_SAFETENSORS
    &tl_safetensors_checkpoints,
#endif
    NULL,
};

const struct tl_file_writer *const tl_file_writers[] = {
#ifdef TL_WITH_NPY
    &tl_npy_writer,
#endif
#ifdef TL_WITH_SAFETENSORS
    &tl_safetensors_writer,
#endif
    NULL,
};

/* ---- The public calls of parts that a build has left out ---- */

#define LEFT_OUT(option)                                                                           \
    (&(const tl_error){.code = TL_UNIMPLEMENTED,                                                   \
                       .message = "This build was made with " option "=OFF"})

#ifndef TL_WITH_OCDBT
tl_future *tl_ocdbt_log_async(const char *database, const char *options, tl_context *context)
{
    return tl_future_failed(LEFT_OUT("TENSORLITH_OCDBT"));
}

tl_future *tl_ocdbt_gc_async(const char *database, const char *options, tl_context *context)
{
    return tl_future_failed(LEFT_OUT("TENSORLITH_OCDBT"));
}

tl_future *tl_ocdbt_dump_async(const tl_kvstore *base, const char *node)
{
    return tl_future_failed(LEFT_OUT("TENSORLITH_OCDBT"));
}

tl_code tl_ocdbt_undump(const char *dumped, const char *config, char **out, size_t *size,
                        tl_error *err)
{
    *out = NULL;
    if (err) *err = *LEFT_OUT("TENSORLITH_OCDBT");
    return TL_UNIMPLEMENTED;
}
#endif

#ifndef TL_WITH_SERVER
tl_future *tl_serve_async(const tl_operand *source, const char *options, tl_context *context,
                          tl_server **out)
{
    *out = NULL;
    return tl_future_failed(LEFT_OUT("TENSORLITH_SERVER"));
}

void tl_server_stop(tl_server *server)
{
}
#endif
