/* Write buffers: the elements that a transaction has written to one stored object, not yet encoded.
 *
 * A write buffer keeps, for each of the object's innermost chunks, the writes that reach it.
 * Storing it is one pass over the object, however many writes there were, and can be done again if
 * another writer comes first.
 */
#ifndef TL_ARRAY_ENGINE_WRITE_BUFFER_H
#define TL_ARRAY_ENGINE_WRITE_BUFFER_H

#include "array/engine/chunked.h"
#include "array/engine/write_log.h"
#include "kv/txn/transaction.h"

/* Selections count from the start of `cell`. */

typedef struct tl_write_buffer_access {
    tl_txn_op *op;
    tl_chunked *driver;
    tl_description *description;
    const int64_t *cell;
    const tl_selection *selection;
} tl_write_buffer_access;

static inline bool tl_write_buffer_borrows(const tl_txn_op *op, const tl_source *source)
{
    return source->lasts && (tl_transaction_flags(op->transaction) & TL_BORROW_SOURCES);
}

/* Adds to the write buffers of the cell's objects. With `afresh` they replace what is stored. */
tl_code tl_write_buffer_add(const tl_write_buffer_access *access, const tl_source *source,
                            bool afresh, tl_error *err);

/* Has `read_stored` fill the buffer from one of the cell's objects, and then adds what its write
 * buffer holds. `is_buffered` says that an absent chunk is no error. */
tl_code tl_write_buffer_read(const tl_write_buffer_access *access, const char *key, char *buffer,
                             tl_code (*read_stored)(void *arg, bool is_buffered, tl_error *err),
                             void *arg, tl_error *err);

#endif
