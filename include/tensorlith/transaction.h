/* Transactions: changes that stay invisible until they are committed together.
 *
 * An array or a store that is bound to a transaction reads that transaction's own changes. Its
 * futures say only that a change has been accepted; the commit's says that it is durable.
 */
#ifndef TENSORLITH_TRANSACTION_H
#define TENSORLITH_TRANSACTION_H

#include "tensorlith/array.h"

enum {
    /* All or nothing. The changes must lie on one local file system, in one OCDBT database or
     * Icechunk branch, in one memory store, or in one key; the first that does not fails, and
     * aborts the transaction. */
    TL_ATOMIC = 1 << 0,
    /* The commit fails with TL_ABORTED if anything that was read has changed. */
    TL_REPEATABLE_READ = 1 << 1,
    /* The sources of array writes are not copied, but borrowed until the transaction has ended. */
    TL_BORROW_SOURCES = 1 << 2
};

/* An open transaction, with any of the flags above. */
TL_API tl_code tl_transaction_create(unsigned flags, tl_transaction **out, tl_error *err);

/* Releasing the last reference to an open transaction aborts it. Bound handles hold one each. */
TL_API tl_transaction *tl_transaction_retain(tl_transaction *transaction);
TL_API void tl_transaction_release(tl_transaction *transaction);

/* Those that it was created with. */
TL_API unsigned tl_transaction_flags(const tl_transaction *transaction);

/* Names the commit of an open transaction, in a store that keeps a message with each version. Other
 * stores ignore it. The text is copied, and NULL removes it. */
TL_API tl_code tl_transaction_set_message(tl_transaction *transaction, const char *message,
                                          tl_error *err);

typedef enum tl_transaction_state {
    TL_TRANSACTION_OPEN,
    TL_TRANSACTION_COMMITTED, /* Or being committed. The outcome says whether that succeeded. */
    TL_TRANSACTION_ABORTED
} tl_transaction_state;

/* As of now. Another thread, or a write that fails, may end it at any moment. */
TL_API tl_transaction_state tl_transaction_get_state(const tl_transaction *transaction);

/* Commits once the operations that were started in the transaction are done. Later ones fail. The
 * future is that of tl_transaction_outcome, so calling this again does no harm. */
TL_API tl_future *tl_transaction_commit_async(tl_transaction *transaction);

/* Waits for that. */
TL_API tl_code tl_transaction_commit(tl_transaction *transaction, tl_error *err);

/* For workers whose writes one commit is to publish. It ends the transaction as a commit would, and
 * stores the chunks, but publishes nothing. The changes must lie in one store that can prepare. */
TL_API tl_future *tl_transaction_prepare_async(tl_transaction *transaction);
TL_API bool tl_kvstore_can_prepare(const tl_kvstore *store);

/* Once that has succeeded: the changes, as bytes that last as long as the transaction. Those of
 * several transactions may be joined. */
TL_API const char *tl_transaction_prepared(const tl_transaction *transaction, size_t *size);

/* Makes prepared changes in the store's transaction, or else in a commit of their own. The store's
 * path does not matter. A partial write whose chunk has changed since is TL_ABORTED. */
TL_API tl_future *tl_kvstore_merge_async(const tl_kvstore *store, const void *changes, size_t size);

/* Discards the changes, and fails the outcome with TL_CANCELLED. Once a commit has been asked for,
 * it does nothing. */
TL_API void tl_transaction_abort(tl_transaction *transaction);

/* A future that is done when the transaction has ended, either way. */
TL_API tl_future *tl_transaction_outcome(tl_transaction *transaction);

/* The same view or store in another transaction, or with NULL in none. To open or create an array
 * in one, see tl_open_options. */
TL_API tl_code tl_array_with_transaction(const tl_array *array, tl_transaction *transaction,
                                         tl_array **out, tl_error *err);
TL_API tl_code tl_kvstore_with_transaction(const tl_kvstore *store, tl_transaction *transaction,
                                           tl_kvstore **out, tl_error *err);

/* What tl_array_append_async takes. */
typedef struct tl_appendix {
    const tl_array *array;
    tl_buffer source;
    int axis;
} tl_appendix;

/* Grows arrays that have the same extent along their axes by the same steps, in one atomic commit,
 * and tries again if another writer comes first. Arrays that are bound to a transaction are changed
 * in that, whose commit waits for the future. The sources are borrowed until that is done. */
TL_API tl_future *tl_array_append_many_async(const tl_appendix *parts, size_t count);

/* NULL if it is bound to none. */
TL_API tl_transaction *tl_array_transaction(const tl_array *array);
TL_API tl_transaction *tl_kvstore_transaction(const tl_kvstore *store);

#endif
