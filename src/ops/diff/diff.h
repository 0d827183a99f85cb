/* What the two halves of the diff job share. */
#ifndef TL_OPS_DIFF_DIFF_H
#define TL_OPS_DIFF_DIFF_H

#include "array/driver.h"
#include "ops/job.h"

typedef struct tl_diff_options {
    double atol, rtol;
    int64_t limit;
} tl_diff_options;

/* Adds the members from "equal" on to one entry of the report's "arrays". The arena holds them.
 * The job has chosen its budget, and may compare several pairs at once. */
tl_code tl_diff_arrays(tl_job *job, tl_arena *arena, const tl_array *a, const tl_array *b,
                       const tl_diff_options *options, tl_json *entry, tl_error *err);

#endif
