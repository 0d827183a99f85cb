/* Checkpoints: many named tensors, saved and loaded as one. docs/reference/checkpoints.md has the
 * layout.
 *
 * `path` is a path, a URL or the JSON spec of a store. `options` is a JSON object; it and `context`
 * may be NULL. Tensors may be arranged in a tree, which is JSON whose nodes are:
 *
 *   "tensor"                          Its name is the keys and positions above it, joined by dots.
 *   {"random_key": generator}         A tensor that is the key of the generator with this name.
 *   {"tied": name}                    A second name for that tensor, which is stored only once.
 *   {"dict": [[key, node], ...]}      A key is a string or an integer, or {"spelled": string}
 *                                     if another program kept only its text.
 *   {"list": [node, ...]}             Likewise "tuple".
 *   {"field": [name, node]}           An entry of a named tuple. Its position still names tensors.
 *   {"value": null, a boolean, a number or a string}
 *   {"float": "nan", "inf" or "-inf"}
 */
#ifndef TENSORLITH_CHECKPOINT_H
#define TENSORLITH_CHECKPOINT_H

#include "tensorlith/array.h"
#include "tensorlith/device.h"

typedef struct tl_named_tensor {
    const char *name; /* Any UTF-8 text. A zero in it is spelled as the bytes C0 80. */
    tl_buffer buffer;
    /* NULL, unless the buffer is a piece of a larger tensor: that one's shape, and where in it the
     * piece starts. */
    const int64_t *shape, *origin;
    tl_device *device; /* NULL, unless the buffer is in its memory. No stride is then negative. */
} tl_named_tensor;

/* Saves tensors as safetensors if the path ends in ".safetensors", else as a Zarr v3 group. On
 * local files, in OCDBT and in memory this replaces an old checkpoint atomically; in other stores
 * the place must be new. What is no checkpoint is never replaced (TL_ALREADY_EXISTS).
 *
 * The memory of the buffers is borrowed until `*copied` is done; `copied` may be NULL. Options:
 *
 *   "tree"            It must name exactly the tensors. By default it is one dict of them.
 *   "attrs"           An object to keep with them. In safetensors its values are strings.
 *   "compress"        Zarr only: true compresses without loss.
 *   "max_shard_size"  safetensors only: the most bytes in a file that has several tensors. It
 *                     may be text, such as "5GB" or "500MiB".
 *   "part", "parts"   Zarr only: writes this part, from 0, of so many, and publishes nothing.
 *   "staging"         A name that those parts share, and that other saves to this path do not.
 *   "step", "keep_last", "keep_every"   The path is that of a run. See manager.h.
 *
 * A part may give several pieces of one tensor, and none of a tensor that other parts give.
 */
TL_API tl_future *tl_save_async(const tl_named_tensor *tensors, size_t count, const char *path,
                                const char *options, tl_context *context, tl_future **copied);

/* The same, but if the context's memory budget has room the buffers are copied during the call, and
 * `*copied` is done at once. `copied` may not be NULL. */
TL_API tl_future *tl_save_snapshot_async(const tl_named_tensor *tensors, size_t count,
                                         const char *path, const char *options, tl_context *context,
                                         tl_future **copied);

/* The CRC-32 of a tensor's elements as they are stored, by which processes can compare their
 * replicas before only one saves it. It blocks. */
TL_API tl_code tl_tensor_checksum(const tl_named_tensor *tensor, uint32_t *out, tl_error *err);

/* Publishes the parts that were saved under the option "staging". If one is missing, or their
 * pieces leave a gap, overlap or disagree, it fails with TL_FAILED_PRECONDITION and keeps them. */
TL_API tl_future *tl_finalize_async(const char *path, const char *options, tl_context *context);

/* One version of a checkpoint. It lives as long as the future that gave it. */
typedef struct tl_checkpoint {
    const char *tree, *attrs; /* JSON. */
    size_t count;
    const char *const *names; /* In the order of the tree. */
    tl_array *const *arrays;
    const tl_buffer *buffers; /* NULL unless it was loaded. You may change their elements. */
    /* For each tensor, the index of the first that it is tied to, or else its own. Those share a
     * buffer, and `tree` has "tensor" for all of them. */
    const size_t *ties;
} tl_checkpoint;

/* Reads a checkpoint, or any safetensors model, into new memory. If it is replaced meanwhile, this
 * starts again. The future's value is a tl_checkpoint. Options:
 *
 *   "keys"     A list of names. Each chooses what has that name, or starts with it and a dot. A
 *              list of which only some entries are chosen becomes a dict.
 *   "objects"  With true, an entry that is not rebuilt, such as a pickled object, is no error. Its
 *              node in `tree` is {"object": text that says what it is}. Nor is a spelled key.
 *   "safe"     true reads as TL_SAFE does.
 */
TL_API tl_future *tl_load_async(const char *path, const char *options, tl_context *context);

/* The same without reading any tensor. */
TL_API tl_future *tl_checkpoint_open_async(const char *path, const char *options,
                                           tl_context *context);

/* Reads views of the checkpoint's arrays, each into its target as tl_array_read_async does. Success
 * means that all came from this version. If it has been replaced this is TL_ABORTED: open it again.
 */
TL_API tl_future *tl_checkpoint_read_async(const tl_checkpoint *checkpoint, tl_array *const *views,
                                           const tl_buffer *targets, size_t count);

/* The same, but where `devices[i]` is not NULL the target is in its memory, and dense in C order.
 */
TL_API tl_future *tl_checkpoint_read_to_devices_async(const tl_checkpoint *checkpoint,
                                                      tl_array *const *views,
                                                      const tl_buffer *targets,
                                                      tl_device *const *devices, size_t count);

/* The same without copying, where tl_array_map_async could. The future's value is an array of
 * `count` tl_buffer, which point into one private mapping of each file and last as long as the
 * future. What you write to them stays in this process. A tensor whose elements are not aligned in
 * the file is copied. */
TL_API tl_future *tl_checkpoint_map_async(const tl_checkpoint *checkpoint, tl_array *const *views,
                                          size_t count);

#endif
