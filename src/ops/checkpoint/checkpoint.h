/* What saving and loading share, and what a layout of checkpoints implements. */
#ifndef TL_OPS_CHECKPOINT_CHECKPOINT_H
#define TL_OPS_CHECKPOINT_CHECKPOINT_H

#include "array/driver.h"
#include "array/transfer/copy.h"
#include "memory/buffer.h"
#include "ops/checkpoint/tree.h"
#include "ops/device/device.h"
#include "ops/job.h"
#include "ops/output/output.h"
#include "ops/registry.h"
#include "tensorlith/checkpoint.h"

/* Which steps of a run stay. 0 where it is not given. */
typedef struct tl_retention {
    int64_t last, every;
} tl_retention;

typedef struct tl_saving {
    tl_job base;
    const char *path;
    size_t count;
    tl_named_tensor *tensors; /* Once the outline is known, in its order. */
    const char **folders;     /* Of each, likewise. */
    /* For a copy to a container: the array of each, in place of its buffer's memory, and a check of
     * `source` that must pass once all have been read. */
    const tl_array **arrays;
    tl_step confirm;
    void *source;
    tl_future *copied; /* May be NULL. */
    /* Its place among the saves of this process that are under way. Under their lock. */
    struct tl_saving *earlier;
    unsigned epoch;

    const tl_json *options, *attrs;
    tl_outline *outline;
    tl_output *output;
    const tl_kvstore *run; /* NULL, or the folder of which the output is this step. */
    int64_t step;
    tl_retention keep;
    tl_error unlocated; /* Why the options or the output are not usable, or TL_OK. */
    bool compress, in_parts;
    int64_t parts;  /* 0 unless it is the save of a part. */
    double started; /* Seconds since 1970. */
} tl_saving;

/* How a checkpoint lies in one format. The first in the registry is a folder. Each other is a
 * container, for the paths that have the name of one, and is loaded as any container is. */
typedef struct tl_checkpoint_layout {
    const tl_format *format;
    tl_code (*save)(tl_saving *s, tl_error *err);
    tl_code (*finalize)(tl_saving *s, tl_error *err); /* Optional. Publishes a save in parts. */

    /* For the folder. The first gives the root's attributes, which have a manifest, or NULL if
     * there is no root. The second opens a tensor in its own folder. The arena holds the results.
     */
    tl_code (*read_root)(tl_arena *arena, const tl_kvstore *folder, const tl_json **attributes,
                         tl_generation *generation, tl_error *err);
    tl_code (*open_tensor)(tl_arena *arena, const tl_kvstore *folder, tl_array **out,
                           tl_error *err);
    /* For the folder. Both leave alone what a live save holds. The first deletes a checkpoint and
     * all else in its folder. The second deletes what dead saves have left of one, and the parts of
     * a save that began before that time. The caller ends the output. */
    tl_code (*remove)(tl_output *output, tl_error *err);
    tl_code (*discard)(tl_output *output, double time, tl_error *err);

    /* For a container that may be sharded: what its index adds to the name of the single file. */
    const char *index_suffix;
    const char *size_attribute; /* That the index adds. */
} tl_checkpoint_layout;

/* ---- place.c ---- */

/* The private output for the checkpoint at `path`. The arena holds it. */
tl_code tl_checkpoint_locate(tl_arena *arena, const char *path, tl_context *context,
                             tl_output **out, tl_error *err);

/* The store of the checkpoint's own name, which has no slash at its end. The arena holds it. */
tl_code tl_checkpoint_bare_store(tl_arena *arena, const tl_output *place, const tl_kvstore **out,
                                 tl_error *err);

/* Refuses to make a folder that other programs would take for one of their files. */
tl_code tl_checkpoint_check_name(tl_arena *arena, const tl_output *place, tl_error *err);

/* NULL if checkpoints are not saved in that format. */
const tl_checkpoint_layout *tl_checkpoint_layout_of(const tl_format *format);

/* Fails unless the layout, which may be NULL, takes "max_shard_size". */
tl_code tl_checkpoint_check_shardable(const tl_checkpoint_layout *layout, tl_error *err);

/* Writes a key that must have no value. */
tl_code tl_put_new(const tl_kvstore *store, const char *key, const tl_json *value, tl_error *err);
tl_code tl_fail_taken(const tl_kvstore *store, const char *key, tl_error *err);

/* For a key that is in the way of an output in place. */
tl_code tl_fail_not_new(const tl_kvstore *store, const char *key, tl_error *err);

/* ---- manager.c ---- */

#define TL_RETENTION_OPTIONS "keep_last", "keep_every"

tl_code tl_retention_parse(const tl_json *options, tl_retention *out, tl_error *err);

/* The folder of the run at `path`, and the private output for one of its steps. */
tl_code tl_run_locate(tl_arena *arena, const char *path, tl_context *context,
                      const tl_kvstore **out, tl_error *err);
tl_code tl_step_locate(tl_arena *arena, const tl_kvstore *run, int64_t step, tl_output **out,
                       tl_error *err);

/* Deletes the steps that are not kept, bar `spared`, and what is left of saves that began before
 * `time`. */
tl_code tl_run_prune(const tl_kvstore *run, tl_retention keep, int64_t spared, double time,
                     tl_error *err);

/* ---- map.c ---- */

/* Unset buffers, which hold the mappings that they come to point into; or NULL. */
tl_buffer *tl_mapped_create(size_t count);
void tl_mapped_release(void *buffers);

/* Points one at the view's elements. With `*is_unread` it has new memory instead, to read them to.
 */
tl_code tl_mapped_set(tl_buffer *buffers, size_t index, const tl_array *view, bool *is_unread,
                      tl_error *err);

/* Must follow the last of those calls, while the views are still there. */
void tl_mapped_finish(tl_buffer *buffers);

/* ---- save.c ---- */

/* Waits for the earlier saves of this process, and begins the stage unless it is in place. */
tl_code tl_saving_begin_stage(tl_saving *s, tl_error *err);

/* Says that the tensors' memory is no longer needed. */
void tl_saving_let_go(tl_saving *s);

/* A tl_bytes_taker for the uint32_t of tl_tensor_checksum, which starts as 0. */
tl_code tl_add_to_checksum(void *sum, tl_bytes run, tl_error *err);

/* Gives `take` all elements in C order, as they are stored, a run of some megabytes at a time. */
tl_code tl_tensor_runs(const tl_named_tensor *tensor, tl_bytes_taker take, void *arg,
                       tl_error *err);

#endif
