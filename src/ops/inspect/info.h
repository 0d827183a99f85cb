/* What info, ls, cat, show and stats share. */
#ifndef TL_OPS_INSPECT_INFO_H
#define TL_OPS_INSPECT_INFO_H

#include "array/cf/packing.h"
#include "ops/operand.h"
#include "ops/target/original.h"
#include "runtime/latch.h"

/* ---- info_summary.c ---- */

/* Adds the members of tl_array_summary. */
tl_code tl_summarize(tl_arena *arena, const tl_array *array, tl_json *facts, tl_error *err);

/* A number of bytes that may be too large for an integer. */
const tl_json *tl_size_to_json(tl_arena *arena, double bytes);

/* ---- info_stored.c ---- */

typedef struct tl_footprint {
    bool is_known;
    int64_t bytes, objects;
    double decoded; /* The bytes of the elements that those objects hold. */
} tl_footprint;

/* How hard a job tries to measure. */
typedef struct tl_effort {
    bool measures, insists;
    /* Unless it insists: the keys that it has listed in remote stores, and whether it has given up.
     */
    _Atomic int64_t keys;
    atomic_bool is_exhausted;
    tl_latch
        first; /* The first listing runs alone, since it often shows that there are too many. */
} tl_effort;

/* Several threads may share one effort. */
tl_code tl_measure(const tl_array *array, tl_effort *effort, tl_footprint *out, tl_error *err);
void tl_note_footprint(tl_arena *arena, const tl_footprint *footprint, tl_json *facts);

/* ---- ls.c ---- */

struct tl_inspection;

/* The report of tl_ls_async. */
tl_code tl_list_tree(struct tl_inspection *job, int64_t depth, tl_effort *effort, tl_json **out,
                     tl_error *err);

/* ---- info.c ---- */

/* A job that looks at one source. */
typedef struct tl_inspection {
    tl_job base;
    tl_job_operand source;
    const char *options_text;
    const tl_json *options;
    tl_member root;
    tl_operation run;
} tl_inspection;

/* As tl_job_create, for a struct that extends tl_inspection. */
void *tl_inspection_create(size_t size, const tl_operand *source, const char *options,
                           tl_context *context);

/* As tl_job_start. Whatever `run` makes of a failed allocation, the job reports it as one. */
tl_future *tl_inspection_start(tl_inspection *job, tl_operation run);

/* Parses the options, which may have these members, and opens the source. */
tl_code tl_inspection_begin(tl_inspection *job, const char *const *members, tl_error *err);

/* The part of the source that the option "select" names, with finite bounds. A group is an error
 * that lists its arrays.
 */
tl_code tl_inspection_select(tl_inspection *job, tl_original *out, tl_error *err);

/* The same for any array. Unless it `is_alone`, it may lack dimensions that the option names. */
tl_code tl_select_part(tl_arena *arena, const tl_array *array, const tl_json *options,
                       bool is_alone, tl_original *out, tl_error *err);

/* What the real numbers of the operand's array with this name mean. With `raw`, just themselves. */
tl_code tl_find_packing(tl_arena *arena, const tl_job_operand *operand, const char *name,
                        const tl_original *original, bool raw, tl_cf_packing *out, tl_error *err);

/* Reads the option "range", two different finite numbers, if it is given. */
tl_code tl_range_option(const tl_json *options, bool *is_given, double out[static 2],
                        tl_error *err);

#endif
