/* Where a checkpoint lies, and how a save comes to own a place that cannot be replaced. */
#ifndef TL_OPS_CHECKPOINT_PLACE_H
#define TL_OPS_CHECKPOINT_PLACE_H

#include "ops/checkpoint/tree.h"
#include "ops/output/output.h"

#define TL_ZARR_ROOT "zarr.json"

/* The private output for the checkpoint at `path`. The arena holds it. */
tl_code tl_checkpoint_locate(tl_arena *arena, const char *path, tl_context *context,
                             tl_output **out, tl_error *err);

/* Writes a key that must have no value. */
tl_code tl_put_new(const tl_kvstore *store, const char *key, const tl_json *value, tl_error *err);
tl_code tl_fail_taken(const tl_kvstore *store, const char *key, tl_error *err);

/* ---- For an output in place ---- */

tl_code tl_fail_not_new(const tl_kvstore *store, const char *key, tl_error *err);
tl_code tl_fail_other_save(tl_error *err);
tl_code tl_require_no_root(const tl_output *output, tl_error *err);

/* Whether the target has keys other than those of unfinished work. */
tl_code tl_is_occupied(const tl_output *output, bool *out, tl_error *err);

/* Sets `new_nodes`. */
void tl_checkpoint_expect(tl_output *output, const tl_outline *outline);

/* Claims the place for a whole Zarr checkpoint, and deletes what a dead job has left there. */
tl_code tl_checkpoint_claim(tl_output *output, const tl_outline *outline, tl_error *err);

#endif
