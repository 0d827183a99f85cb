/* Drafts: the elements that a transaction has written to one stored object, not yet encoded.
 *
 * A draft keeps, for each of the object's innermost chunks, the writes that reach it. Storing it is
 * one pass over the object, however many writes there were, and can be done again if another writer
 * comes first.
 */
#ifndef TL_ARRAY_DRAFT_H
#define TL_ARRAY_DRAFT_H

#include "array/chunked.h"
#include "kv/transaction.h"

/* ---- patch.c ---- */

/* The writes to one innermost chunk, oldest first. A zeroed one is empty. */
typedef struct tl_patch {
    tl_builder strokes;
} tl_patch;

/* Selections here count from the chunk's start. The elements are copied into `spool`, or with NULL,
 * borrowed. */
typedef struct tl_stroke tl_stroke;
tl_code tl_stroke_create(const tl_dtype *dtype, const tl_selection *selection, const char *source,
                         tl_spool *spool, tl_stroke **out, tl_error *err);
void tl_stroke_destroy(tl_stroke *stroke);

/* Takes over the stroke, even if this fails. */
tl_code tl_patch_add(tl_patch *patch, tl_stroke *stroke, tl_error *err);
void tl_patch_clear(tl_patch *patch);

/* Brings a buffer that holds the selected elements of the old chunk up to date. */
tl_code tl_patch_overlay(const tl_patch *patch, const tl_dtype *dtype,
                         const tl_selection *selection, char *buffer, tl_error *err);

/* As `write` of tl_codec_ops. */
tl_code tl_patch_write(const tl_patch *patch, const tl_codec *codec,
                       const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                       tl_error *err);

/* ---- draft.c. Selections count from the start of `cell`. ---- */

typedef struct tl_draft_access {
    tl_pass *pass;
    tl_chunked *driver;
    tl_description *description;
    const int64_t *cell;
    const tl_selection *selection;
} tl_draft_access;

static inline bool tl_draft_borrows(const tl_pass *pass, const tl_source *source)
{
    return source->lasts && (tl_transaction_flags(pass->transaction) & TL_BORROW_SOURCES);
}

/* Adds to the drafts of the cell's objects. With `afresh` they replace what is stored. */
tl_code tl_draft_write(const tl_draft_access *access, const tl_source *source, bool afresh,
                       tl_error *err);

/* Has `read_stored` fill the buffer from one of the cell's objects, and then adds what its draft
 * holds. `drafted` says that an absent chunk is no error. */
tl_code tl_draft_read(const tl_draft_access *access, const char *key, char *buffer,
                      tl_code (*read_stored)(void *arg, bool drafted, tl_error *err), void *arg,
                      tl_error *err);

#endif
