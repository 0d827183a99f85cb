/* What a job reads: one version of an array or a group, with all tensors of its checkpoints. */
#ifndef TL_OPS_SOURCE_H
#define TL_OPS_SOURCE_H

#include "ops/checkpoint/contents.h"
#include "ops/operand.h"

typedef struct tl_job_source {
    tl_job_operand operand; /* Open it with `reads`, and nothing else. */
    tl_read_set *reads;
    /* The members that checkpoints name as tensors. Those that have been met have a value. */
    tl_table tensors;
    /* If the job sets this and the root is a checkpoint, or a dict or a list in one, `checkpoint`
     * is set once the root has been admitted. Walks then pass over what that leaves out. */
    bool wants_checkpoint;
    tl_excerpt *checkpoint;
    tl_arena arena; /* It holds that. */
} tl_job_source;

/* Call it before the job starts. `source` lives as long as the job's arena, which notes a failure.
 */
void tl_job_source_init(tl_job *job, const tl_operand *given, tl_job_source *source);

/* Call it for the root, and for any member after the groups above it. A missing chunk of a tensor
 * is an error from then on. */
tl_code tl_job_source_admit(tl_job_source *source, const tl_node *node, tl_error *err);

/* tl_tree_walk with that. Last come the tensors that are lost, as nodes that have failed. */
tl_code tl_job_source_walk(tl_job_source *source, tl_member root, const tl_tree_visitor *visitor,
                           tl_error *err);

/* Call it with the outcome of the last read of chunks, before anything is published or reported.
 * It fails with TL_ABORTED if the source has changed. */
tl_code tl_job_source_validate(tl_job_source *source, tl_code code, tl_error *err);

/* Turns any failure of the job into TL_ABORTED if a change of the source may have caused it. */
tl_code tl_job_source_explain(tl_job_source *source, tl_code code, tl_error *err);

#endif
