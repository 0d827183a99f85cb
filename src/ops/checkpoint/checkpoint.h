/* What the parts of saving share. */
#ifndef TL_OPS_CHECKPOINT_CHECKPOINT_H
#define TL_OPS_CHECKPOINT_CHECKPOINT_H

#include "array/driver.h"
#include "array/transfer/copy.h"
#include "ops/checkpoint/place.h"
#include "ops/checkpoint/tree.h"
#include "ops/job.h"
#include "tensorlith/checkpoint.h"

typedef struct tl_saving {
    tl_job base;
    const char *path, *options_text;
    size_t count;
    tl_named_tensor *tensors; /* Once the outline is known, in its order. */
    const char **folders;     /* Of each, likewise. */
    tl_future *copied;        /* May be NULL. */
    /* Its place among the saves of this process that are under way. Under their lock. */
    struct tl_saving *earlier;
    unsigned epoch;

    const tl_json *options, *attrs;
    tl_outline *outline;
    tl_output *output;
    tl_error unlocated; /* Why the output is not usable, or TL_OK. */
    bool compress;
    int64_t parts;  /* 0 unless it is the save of a part. */
    double started; /* Seconds since 1970. */
} tl_saving;

/* ---- save.c ---- */

/* Waits for the earlier saves of this process, and begins the stage unless it is in place. */
tl_code tl_saving_begin_stage(tl_saving *s, tl_error *err);

/* Says that the tensors' memory is no longer needed. */
void tl_saving_let_go(tl_saving *s);

static inline int64_t tl_buffer_bytes(const tl_buffer *buffer)
{
    return tl_product(buffer->rank, buffer->shape, buffer->dtype->size);
}

/* Gives `take` all elements in C order, as they are stored, a run of some megabytes at a time. */

tl_code tl_buffer_runs(const tl_buffer *buffer, tl_bytes_taker take, void *arg, tl_error *err);

/* ---- zarr.c ---- */

/* Opens an array whose metadata is known. The arena holds it. */
tl_code tl_zarr_tensor_open(tl_arena *arena, const tl_kvstore *folder, const tl_json *metadata,
                            unsigned mode, tl_array **out, tl_error *err);

/* The manifest in a group's metadata, or NULL. Text there has come from a safetensors file. */
static inline const tl_json *tl_zarr_manifest(const tl_json *root)
{
    const tl_json *manifest = tl_json_get(tl_json_get(root, "attributes"), TL_MANIFEST);
    return tl_json_is(manifest, TL_JSON_OBJECT) ? manifest : NULL;
}

/* Fails unless the target is a checkpoint or empty, and tells the output what is to go. */
tl_code tl_zarr_inspect(tl_saving *s, tl_error *err);

/* In a save in parts, other processes may write pieces of the same arrays. */
tl_code tl_zarr_write_tensors(tl_saving *s, const tl_kvstore *store, tl_error *err);
tl_code tl_zarr_write_groups(tl_saving *s, tl_error *err);
tl_code tl_zarr_publish(tl_saving *s, tl_error *err);

/* ---- safetensors.c ---- */

tl_code tl_save_safetensors(tl_saving *s, tl_error *err);

/* ---- staging.c ---- */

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
