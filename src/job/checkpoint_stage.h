/* Where a new checkpoint waits, and how it then takes the place of the old one. */
#ifndef TL_JOB_CHECKPOINT_STAGE_H
#define TL_JOB_CHECKPOINT_STAGE_H

#include "job/checkpoint_tree.h"
#include "job/stores.h"
#include "kv/kv.h"

#define TL_ZARR_ROOT "zarr.json"

#define TL_SIDE_FOLDER ".saving/" /* Inside the target, for stores other than local files. */
#define TL_DATA_FOLDER "data/"    /* Inside the folder of a save in parts. */
#define TL_OLD_FOLDER "old/"      /* Inside the side folder, on local files. */
#define TL_NOTE_FOLDER "notes/"   /* Likewise. It lasts until a safetensors save succeeds. */

typedef struct tl_stage tl_stage;

typedef struct tl_stage_ops {
    /* Sets `store`. */
    tl_code (*begin)(tl_stage *stage, tl_error *err);
    /* Optional. Says that much has been written to this key, or below this folder. */
    void (*written)(const tl_stage *stage, const char *key);
    /* Before any write: takes over the data of the save in parts that has this side folder.
     * What earlier attempts have left outside the outline is dropped. */
    tl_code (*adopt)(tl_stage *stage, const char *folder, const tl_outline *outline, tl_error *err);
    tl_code (*publish)(tl_stage *stage, tl_error *err);
    /* Also after `begin` has failed. */
    void (*end)(tl_stage *stage);
} tl_stage_ops;

struct tl_stage {
    tl_arena *arena;
    const tl_stage_ops *ops;  /* NULL if the store cannot replace: writes then go to the target. */
    const tl_kvstore *target; /* A folder. */
    const char *file;         /* NULL, or the name of a safetensors file in it. */
    const tl_kvstore *side;   /* A folder for what is not yet part of the checkpoint. */
    const tl_kvstore *store;  /* Takes each key of the new checkpoint, once. It seems empty. */
    void *own;

    /* The format sets these before it writes. */
    const char *root;              /* The key whose change is the moment of replacement. */
    const tl_generation *if_equal; /* Optional. The generation that it must still have. */
    const char *rival;             /* Optional. The old root, if that has another key. */
    const tl_generation *rival_if_equal;
    bool (*was_own)(const void *old, const char *key); /* Whether a key of the target is to go. */
    const void *old;
    tl_table stale; /* Folders in `side` that are to go as well. */
};

extern const tl_stage_ops tl_local_stage, tl_commit_stage;

/* The folder that holds the checkpoint at `path`, and the stage's other members up to `side`. The
 * arena holds it all. */
tl_code tl_stage_locate(tl_arena *arena, const char *path, tl_context *context, tl_stage **out,
                        tl_error *err);

/* Writes a key that must have no value. */
tl_code tl_put_new(const tl_kvstore *store, const char *key, const tl_json *value, tl_error *err);
tl_code tl_fail_taken(const tl_kvstore *store, const char *key, tl_error *err);

/* For a store that cannot replace a checkpoint. */
tl_code tl_fail_not_new(const tl_kvstore *store, const char *key, tl_error *err);

/* For a key of someone else's that the new checkpoint needs. */
tl_code tl_fail_in_the_way(const tl_stage *stage, const char *key, tl_error *err);

/* Calls `step` as part of an operation that cannot be cancelled. */
tl_code tl_run_steadily(tl_step step, void *arg, tl_error *err);

/* ---- checkpoint_local.c ---- */

/* The side folder lies beside the target, since a Zarr checkpoint's folder is replaced whole. */
tl_code tl_local_side(tl_stage *stage, tl_error *err);

#endif
