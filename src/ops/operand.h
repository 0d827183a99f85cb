/* Opens a job's own handles on what its caller named, or already has open. */
#ifndef TL_OPS_OPERAND_H
#define TL_OPS_OPERAND_H

#include "kv/read_set.h"
#include "ops/job.h"
#include "ops/tree.h"
#include "tensorlith/operand.h"

typedef struct tl_job_operand {
    tl_job *job;
    tl_operand given;
    bool is_safe;
    bool may_be_variable; /* If it is an array, it stands for the job's "variable". */
    /* It involves the caller's memory or functions, so nothing identifies its content. */
    bool is_transient;
    bool may_read_anywhere; /* It has functions, and no location for them. */
    /* From tl_operand_open. */
    const char *spec;             /* "" for an open group, or if it is transient. */
    tl_assembly *assembly;        /* If it is transient. */
    struct tl_joined *joined;     /* If it is joined files, or one of their arrays. */
    struct tl_stored_part *parts; /* The specs of all that it reads from stores. */
} tl_job_operand;

/* Call it before the job starts. The job's arena holds a copy of `given`, and notes a failure. */
void tl_operand_keep(tl_job *job, const tl_operand *given, tl_job_operand *out);

/* As tl_tree_open. Stored arrays are opened anew, and record their reads in `reads` unless that is
 * NULL. The job's arena holds the result. */
tl_code tl_operand_open(tl_job_operand *operand, tl_read_set *reads, unsigned flags, tl_member *out,
                        tl_error *err);

/* The same, but consolidated metadata, which may be out of date, counts only if the store cannot
 * be listed. */
tl_code tl_operand_open_current(tl_job_operand *operand, tl_read_set *reads, tl_member *out,
                                tl_error *err);

/* After either: the attributes that were given for the array with this name, or NULL. */
const tl_json *tl_operand_attributes(const tl_job_operand *operand, const char *name);

/* After either: calls `visit` for the store of each array in it, and for each "location". */
typedef tl_code (*tl_store_visitor)(void *arg, const tl_kvstore *store, tl_error *err);
tl_code tl_operand_visit_stores(const tl_job_operand *operand, tl_store_visitor visit, void *arg,
                                tl_error *err);

/* Call it before deleting a target that is replaced in place. It fails if the operand has functions
 * that may read from anywhere. */
tl_code tl_operand_check_replace(const tl_job_operand *operand, const tl_kvstore *target,
                                 tl_error *err);

#endif
