/* What the parts of the diff job share. */
#ifndef TL_OPS_DIFF_DIFF_H
#define TL_OPS_DIFF_DIFF_H

#include "array/driver.h"
#include "ops/job.h"
#include "ops/scan/stored_blocks.h"

struct tl_description;

typedef struct tl_diff_options {
    double atol, rtol;
    int64_t limit;
} tl_diff_options;

/* Adds the members from "equal" on to one entry of the report's "arrays". The arena holds them.
 * The job has chosen its budget, and may compare several pairs at once. */
tl_code tl_diff_arrays(tl_job *job, tl_arena *arena, const tl_array *a, const tl_array *b,
                       const tl_diff_options *options, tl_json *entry, tl_error *err);

/* ---- values.c ---- */

/* Takes the `values` of two excerpts. Adds to three arrays: the names that only one side has, and
 * an entry for each pair that differs. */
void tl_diff_values(tl_arena *arena, const tl_json *const values[static 2],
                    const tl_diff_options *options, tl_json *const only_in[static 2],
                    tl_json *different);

/* ---- versions.c ---- */

/* Sets `*out` to the description of both arrays if they are the same view of two versions of one
 * stored array, whose chunks mean the same in both. Otherwise to NULL. The arena holds it. */
tl_code tl_diff_match_versions(tl_arena *arena, tl_driver *const *drivers,
                               tl_transform *const *maps, const struct tl_description **out,
                               tl_error *err);

/* For such a pair, chooses the blocks that touch a chunk which the versions do not share. */
tl_code tl_diff_choose_changed(tl_blocks *blocks, tl_driver *const *drivers,
                               const tl_transform *map, const struct tl_description *description,
                               tl_error *err);

#endif
