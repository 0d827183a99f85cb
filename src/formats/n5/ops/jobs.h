/* The row of N5 in the jobs' registry. */
#ifndef TL_FORMATS_N5_OPS_JOBS_H
#define TL_FORMATS_N5_OPS_JOBS_H

#include "ops/target/format_jobs.h"

extern const tl_format_jobs tl_n5_jobs;

#endif
