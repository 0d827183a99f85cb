/* The rows of Zarr and its conventions in the jobs' registry. */
#ifndef TL_FORMATS_ZARR_OPS_JOBS_H
#define TL_FORMATS_ZARR_OPS_JOBS_H

#include "ops/target/format_jobs.h"

extern const tl_format_jobs tl_zarr2_jobs, tl_zarr3_jobs;
extern const tl_convention tl_ome_convention, tl_nczarr_convention, tl_geozarr_convention;

#endif
