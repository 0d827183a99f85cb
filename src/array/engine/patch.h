/* Writes to one chunk that wait for a commit. Selections count from the chunk's start. */
#ifndef TL_ARRAY_ENGINE_PATCH_H
#define TL_ARRAY_ENGINE_PATCH_H

#include "codec/codec.h"
#include "kv/txn/spool.h"

/* One write. Its elements are copied into `spool`, or with NULL, borrowed. */
typedef struct tl_stroke tl_stroke;
tl_code tl_stroke_create(const tl_dtype *dtype, const tl_selection *selection, const char *source,
                         tl_spool *spool, tl_stroke **out, tl_error *err);
void tl_stroke_destroy(tl_stroke *stroke);

/* The writes, oldest first. A zeroed patch is empty. */
typedef struct tl_patch {
    tl_builder strokes;
} tl_patch;

/* Adds a stroke to the patch that a table has for a cell, and takes it over even if that fails. */
tl_code tl_patches_add(tl_table *patches, const int64_t *cell, tl_stroke *stroke, tl_error *err);

/* NULL if there is none. */
const tl_patch *tl_patches_find(const tl_table *patches, int rank, const int64_t *cell);
void tl_patches_clear(tl_table *patches);

/* Whether nothing of the old chunk is left. */
bool tl_patch_covers(const tl_patch *patch, const int64_t *shape);

/* Applies it to the whole chunk. */
tl_code tl_patch_paint(const tl_patch *patch, const tl_buffer *chunk, tl_error *err);

/* Brings a buffer that holds the selected elements of the old chunk up to date. */
tl_code tl_patch_overlay(const tl_patch *patch, const tl_dtype *dtype,
                         const tl_selection *selection, char *buffer, tl_error *err);

/* As `write` of tl_codec_ops. */
tl_code tl_patch_write(const tl_patch *patch, const tl_codec *codec,
                       const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                       tl_error *err);

#endif
