/* Write logs: the writes to one chunk that wait for a commit. Selections count from the chunk's
 * start. */
#ifndef TL_ARRAY_ENGINE_WRITE_LOG_H
#define TL_ARRAY_ENGINE_WRITE_LOG_H

#include "codec/codec.h"
#include "kv/txn/spool.h"

/* One write. Its elements are copied into `spool`, or with NULL, borrowed. */
typedef struct tl_logged_write tl_logged_write;
tl_code tl_logged_write_create(const tl_dtype *dtype, const tl_selection *selection,
                               const char *source, tl_spool *spool, tl_logged_write **out,
                               tl_error *err);
void tl_logged_write_destroy(tl_logged_write *logged);

/* The writes, oldest first. A zeroed log is empty. */
typedef struct tl_write_log {
    tl_builder writes;
} tl_write_log;

/* Adds a write to the log that a table has for a cell, and takes it over even if that fails. */
tl_code tl_write_logs_add(tl_table *logs, const int64_t *cell, tl_logged_write *logged,
                          tl_error *err);

/* NULL if there is none. */
const tl_write_log *tl_write_logs_find(const tl_table *logs, int rank, const int64_t *cell);
void tl_write_logs_clear(tl_table *logs);

/* Whether nothing of the old chunk is left. */
bool tl_write_log_covers(const tl_write_log *log, const int64_t *shape);

/* Applies the log to the whole chunk. */
tl_code tl_write_log_apply(const tl_write_log *log, const tl_buffer *chunk, tl_error *err);

/* Brings a buffer that holds the selected elements of the old chunk up to date. */
tl_code tl_write_log_overlay(const tl_write_log *log, const tl_dtype *dtype,
                             const tl_selection *selection, char *buffer, tl_error *err);

/* As `write` of tl_codec_ops. */
tl_code tl_write_log_encode(const tl_write_log *log, const tl_codec *codec,
                            const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                            tl_error *err);

#endif
