/* A checkpoint as a Zarr v3 group, which several processes may save in parts. */
#ifndef TL_FORMATS_ZARR_OPS_CHECKPOINT_LAYOUT_H
#define TL_FORMATS_ZARR_OPS_CHECKPOINT_LAYOUT_H

#include "ops/checkpoint/checkpoint.h"

#define TL_ZARR_ROOT "zarr.json"

/* ---- layout.c ---- */

extern const tl_checkpoint_layout tl_zarr_checkpoints;

/* Whether the key is metadata or a chunk of the checkpoint with this outline. */
bool tl_outline_owns(const tl_outline *outline, const char *key);

/* Fails unless the target is a checkpoint or empty, and tells the output what is to go. */
tl_code tl_zarr_inspect(tl_output *output, tl_error *err);

/* In a save in parts, other processes may write pieces of the same arrays. */
tl_code tl_zarr_write_tensors(tl_saving *s, const tl_kvstore *store, tl_error *err);
tl_code tl_zarr_write_groups(tl_saving *s, tl_error *err);
tl_code tl_zarr_publish(tl_saving *s, tl_error *err);

/* ---- staging.c: the claim of an output in place ---- */

/* The root and the `folders` of an outline, as a list of nodes. */
const tl_json *tl_checkpoint_nodes(tl_arena *arena, const tl_table *folders);

/* Claims the place for a whole checkpoint, or with a NULL outline for nothing, and deletes what a
 * dead job or an unfinished save in parts has left there. */
tl_code tl_checkpoint_claim(tl_output *output, const tl_outline *outline, tl_error *err);

/* ---- removal.c. See tl_checkpoint_layout. ---- */

tl_code tl_zarr_remove(tl_output *output, tl_error *err);
tl_code tl_zarr_discard(tl_output *output, double time, tl_error *err);

/* ---- staging.c: saves in parts ---- */

#define TL_STAGING_RECORD "claim"

/* The side folder of the save in parts with this name. */
const char *tl_staging_folder(const tl_output *output, const char *staging);

/* Begins the save in parts with this name, or joins it. `*record` has its "id". */
tl_code tl_staging_join(tl_output *output, const char *staging, const tl_json **record,
                        tl_error *err);

/* In place: takes the claim that the parts share, and shuts them out. */
tl_code tl_staging_seal(tl_output *output, const char *staging, tl_error *err);

/* Notes the saves in parts that began before `time`, and were thus given up. */
tl_code tl_staging_find_stale(tl_output *output, double time, tl_error *err);

/* ---- receipts.c ---- */

/* A part's receipt on its way. */
typedef struct tl_receipt {
    const tl_kvstore *folder;
    const char *key;
    tl_json *json; /* It has the staging record's members, "parts", "tree", "attrs" and "pieces". */
    tl_generation generation;
} tl_receipt;

/* The first is called before the part writes any data, and the second after all of it. */
tl_code tl_receipt_begin(tl_arena *arena, tl_receipt *receipt, tl_error *err);
tl_code tl_receipt_finish(tl_arena *arena, tl_receipt *receipt, tl_error *err);

/* Fails if some of the receipts, a list, are left from an earlier run than others. */
tl_code tl_receipts_check_run(const tl_json *receipts, tl_error *err);

/* Whether an attempt with other values may have written after one of them. */
bool tl_receipts_are_contested(const tl_json *receipts);

/* ---- parts.c ---- */

tl_code tl_save_part(tl_saving *s, tl_error *err);
tl_code tl_finalize_parts(tl_saving *s, tl_error *err);

#endif
