/* How the rest of the library works in a transaction.
 *
 * An operation on a bound handle runs with a tl_txn_op in scope. The calls of kv/kv.h then see the
 * transaction's changes, and add to them. So formats, views and groups need not know about it.
 */
#ifndef TL_KV_TXN_TRANSACTION_H
#define TL_KV_TXN_TRANSACTION_H

#include "kv/txn/spool.h"
#include "tensorlith/transaction.h"

/* One operation (a read, a write, a resize) that takes part in a transaction. */
typedef struct tl_txn_op {
    tl_transaction *transaction;
    atomic_bool has_written; /* Once true, a failure of this operation aborts the transaction. */
    bool has_left;           /* See tl_txn_op_leave. */
} tl_txn_op;

/* ---- transaction.c ---- */

/* Makes the commit wait for a future that has not started. If the transaction has ended, the future
 * will fail instead, unless it is part of an operation that was admitted in time. The result lasts
 * until the future is done; it is NULL if `transaction` is. */
tl_txn_op *tl_transaction_admit(tl_transaction *transaction, tl_future *future);

/* Makes the future's work start with `op` in scope, unless that is NULL. */
void tl_txn_op_bind(tl_txn_op *op, tl_future *future);

/* tl_transaction_admit and then tl_txn_op_bind. Returns `future`. */
tl_future *tl_transaction_bind(tl_transaction *transaction, tl_future *future);

/* For an admitted operation that has only read, and needs the transaction no more: the commit stops
 * waiting for it. It must not be in scope any longer. */
void tl_txn_op_leave(tl_txn_op *op);

/* With NULL, what follows is in no transaction. End with tl_scope_leave. */
void tl_txn_op_enter(tl_scope *scope, tl_txn_op *op);
tl_txn_op *tl_txn_op_current(void);

/* The current operation, if its transaction holds the changes to this store's own keys. An atomic
 * one leaves those of a plain adapter to reach the stores below, which can commit them together. */
tl_txn_op *tl_txn_op_over(const tl_kvstore *store);

/* Runs `step` in a transaction of its own, and commits that on this thread. */
tl_code tl_transaction_run(unsigned flags, tl_step step, void *arg, tl_error *err);

/* The failure that has ended the transaction, if any has. */
tl_code tl_transaction_check(tl_transaction *transaction, tl_error *err);

tl_spool *tl_transaction_spool(const tl_transaction *transaction);

/* State that a higher layer registers with a transaction. Each layer extends the struct. */
typedef struct tl_participant {
    const struct tl_participant_ops *ops;
} tl_participant;

typedef struct tl_participant_ops {
    /* All but `destroy` are optional. `check` may refuse the commit, and reads and writes through
     * the transaction. */
    tl_code (*check)(tl_participant *participant, tl_error *err);
    /* Stores changes that are in no key, after all that are. */
    tl_code (*store)(tl_participant *participant, tl_error *err);
    /* The commit is over, and may have changed the store. */
    void (*committed)(tl_participant *participant, bool succeeded);
    void (*destroy)(tl_participant *participant);
} tl_participant_ops;

/* The participant of `owner`, or NULL. It lasts as long as the transaction's handle. */
tl_participant *tl_transaction_participant(tl_transaction *transaction, const void *owner);

/* Takes over `participant`, and destroys it at once if the owner has one or memory runs out. The
 * owner may be NULL. */
tl_code tl_transaction_register(tl_transaction *transaction, const void *owner,
                                tl_participant *participant, tl_error *err);

/* ---- order.c ---- */

/* Starts the future of `op` after the earlier changes to `key` that this function started; with a
 * NULL key, after those to any key. With a NULL `op` it starts at once. Returns `future`. */
tl_future *tl_txn_op_start_in_order(tl_txn_op *op, const tl_kvstore *store, const char *key,
                                    bool changes, tl_future *future);

/* ---- keys.c. Keys follow the store's path. ---- */

/* A mutation is a change that applies to any value of its key, so it merges with those of other
 * writers. Each kind extends it. */
typedef struct tl_mutation {
    const struct tl_mutation_ops *ops;
    struct tl_mutation *next;
} tl_mutation;

typedef struct tl_mutation_ops {
    /* Appends the new value to `out`, or sets `*erase`. `old` is NULL if there is none. */
    tl_code (*apply)(tl_mutation *mutation, tl_object *old, tl_writer *out, bool *erase,
                     tl_error *err);
    void (*destroy)(tl_mutation *mutation);
    bool is_metadata; /* Metadata may conflict. Without atomicity it is stored after other keys. */
} tl_mutation_ops;

/* Gets a key's latest mutation, or NULL, while no other thread can. To add another after it, it
 * sets `*added`, which is taken over even on failure. */
typedef tl_code (*tl_mutation_updater)(void *arg, tl_mutation *latest, tl_mutation **added,
                                       tl_error *err);

/* With `afresh`, the key's value and all earlier changes are dropped first. */
tl_code tl_txn_op_update_mutation(tl_txn_op *op, const tl_kvstore *store, const char *key,
                                  bool afresh, tl_mutation_updater update, void *arg,
                                  tl_error *err);

/* Calls `read` once, with the key's mutation if it has just one and `accepts` takes it, or else
 * with NULL. Meanwhile opening the key leaves that mutation out, so it need not be encoded. */
typedef struct tl_overlay {
    bool (*accepts)(void *arg, const tl_mutation *mutation);
    tl_code (*read)(void *arg, tl_mutation *mutation, tl_error *err);
    void *arg;
} tl_overlay;
tl_code tl_txn_op_overlay(tl_txn_op *op, const tl_kvstore *store, const char *key,
                          const tl_overlay *overlay, tl_error *err);

typedef struct tl_key_state {
    uint64_t version; /* 0 until the transaction changes the key, and then new with each change. */
    bool is_replaced; /* What is stored no longer matters. */
    bool must_not_change; /* The commit fails if the stored value has changed. */
} tl_key_state;
tl_code tl_txn_op_state(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_key_state *out,
                        tl_error *err);

/* In a transaction: the JSON that was just put under the key is not to be merged. If the stored
 * value changes before the commit, that fails with `code`. Outside one it does nothing. */
tl_code tl_kv_require_unchanged(const tl_kvstore *store, const char *key, tl_code code,
                                tl_error *err);

/* What is read within this scope does not count as a repeatable read. */
void tl_untracked_enter(tl_scope *scope);

/* Makes an object of a store that `shares_values` the key's value. It takes its own reference. */
tl_code tl_txn_op_put_object(tl_txn_op *op, const tl_kvstore *store, const char *key,
                             tl_object *object, tl_error *err);

/* For kv/kv.c and kv/values.c, which call these in place of the store. */
tl_code tl_txn_op_open(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_access access,
                       tl_object **out, tl_error *err);
tl_code tl_txn_op_begin_write(tl_txn_op *op, const tl_kvstore *store, const char *key,
                              tl_writer **out, tl_error *err);

/* ---- json.c ---- */

/* Puts JSON on a condition. If another writer changes the stored value before the commit, the two
 * are merged member by member; changing one member in two ways is TL_ABORTED. */
tl_code tl_txn_op_put_json(tl_txn_op *op, const tl_kvstore *store, const char *key,
                           const tl_json *value, const tl_generation *if_equal,
                           tl_generation *result, tl_error *err);

/* ---- ranges.c ---- */

tl_code tl_txn_op_list(tl_txn_op *op, const tl_kvstore *store, const char *prefix,
                       const tl_lister *lister, tl_error *err);

/* Deletes the keys with `first <= key < end`, those that others add before the commit included. */
tl_code tl_txn_op_erase_range(tl_txn_op *op, const tl_kvstore *store, const char *first,
                              const char *end, tl_error *err);

#endif
