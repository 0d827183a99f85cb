/* The row of precomputed volumes in the jobs' registry. */
#ifndef TL_FORMATS_PRECOMPUTED_OPS_JOBS_H
#define TL_FORMATS_PRECOMPUTED_OPS_JOBS_H

#include "ops/target/format_jobs.h"

extern const tl_format_jobs tl_precomputed_jobs;

#endif
