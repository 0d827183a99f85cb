/* Records frames as a multiscale OME-Zarr image. See docs/reference/image-writer.md. */
#ifndef TENSORLITH_IMAGE_WRITER_H
#define TENSORLITH_IMAGE_WRITER_H

#include "tensorlith/array.h"

typedef struct tl_image_writer tl_image_writer;

/* Creates an image without frames at `target`, which is a path, a URL or a JSON spec.
 *
 * `axes` has a letter for each extent in `shape`, as in "tzyx". Elements arrive in the C order of
 * these dimensions. A frame has those from the first of y and x on, and at least one must come
 * before them. If the first extent is TL_NONE, the image grows along that axis.
 *
 * `options` is a JSON object or NULL:
 *   "voxel_size", "method", "labels", "levels", "chunks", "shards", "codec", "overwrite", "message"
 *                 As for a pyramid, in the order of `axes`. The default is a sharded image.
 *   "channels"    A list of their names.
 *   "memory"      The most that frames which wait may take, with their smaller levels. By default
 *                 the context's "memory_limit".
 *
 * A target that exists is TL_ALREADY_EXISTS without "overwrite". A layout that needs more memory
 * is TL_INVALID_ARGUMENT, and then nothing has been changed. `context` may be NULL. The future's
 * value is the writer: get it with tl_future_image_writer, and retain it to keep it. */
TL_API tl_future *tl_image_writer_open_async(const char *target, const tl_dtype *dtype,
                                             const char *axes, const int64_t *shape,
                                             const char *options, tl_context *context);
TL_API tl_image_writer *tl_future_image_writer(tl_future *future, tl_error *err);

/* Waits for that, and hands the writer over. */
TL_API tl_code tl_image_writer_open(const char *target, const tl_dtype *dtype, const char *axes,
                                    const int64_t *shape, const char *options, tl_context *context,
                                    tl_image_writer **out, tl_error *err);

/* Copies the next frames, and waits while the queue is full. `frames` is one frame, or several: its
 * extents are the last of the image's, but its first may be any number. Its type must convert
 * without loss. Calls from several threads take turns.
 *
 * Frames that do not fit, by their shape or their number, are an error that changes nothing. Once
 * storing has failed, this and the close return that failure, and finished shards stay. A forked
 * child cannot use its parent's writer. */
TL_API tl_code tl_image_writer_append(tl_image_writer *writer, const tl_buffer *frames,
                                      tl_error *err);

/* The same, but after `seconds` it may stop between two frames, and leave `*is_done` false. To go
 * on, call it again with the same arguments. `*taken` starts as 0, and counts the frames copied. */
TL_API tl_code tl_image_writer_append_for(tl_image_writer *writer, const tl_buffer *frames,
                                          double seconds, int64_t *taken, bool *is_done,
                                          tl_error *err);

/* Stores the shards that are not full, and ends the first axis at the last step that has begun.
 * Frames that this step lacks are the fill value. Call it once. The future's value is the text of a
 * JSON report:
 *   "frames"      How many were appended.
 *   "levels"      [{"path", "shape"}], in the stored order t, c, z, y, x.
 *   "warnings"    Sentences on frames that never came. */
TL_API tl_future *tl_image_writer_close_async(tl_image_writer *writer);

/* Waits for that, and drops the report. */
TL_API tl_code tl_image_writer_close(tl_image_writer *writer, tl_error *err);

/* The last release never waits. Without a close, the frames of unfinished shards are lost. */
TL_API tl_image_writer *tl_image_writer_retain(tl_image_writer *writer);
TL_API void tl_image_writer_release(tl_image_writer *writer);

#endif
