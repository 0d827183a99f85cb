/* What the parts of a transaction share. */
#ifndef TL_KV_TXN_PARTS_H
#define TL_KV_TXN_PARTS_H

#include "kv/commit.h"
#include "kv/txn/transaction.h"
#include "platform/lock.h"
#include "runtime/latch.h"
#include "util/key_index.h"

/* A store and a path through which keys were reached. */
typedef struct tl_root {
    tl_arena arena;
    tl_kvstore *store;
    tl_site site;
    size_t prefix_length; /* All names of its keys start with `prefix`. */
    char *prefix;
    bool listed; /* The commit has it among the stores that take part. */
} tl_root;

/* One key that was changed, or read repeatably. */
typedef struct tl_pending {
    const char *name; /* The same through every root: its domain, a line break and its path. */
    /* These two may be read without the latch. */
    _Atomic uint64_t version;
    atomic_bool is_erased;

    tl_latch latch;
    tl_root *root;
    tl_change change;
    bool is_replaced;
    tl_object *value; /* The replacement, or NULL for a deletion. */
    tl_mutation *first, *last;
    /* The generation that the stored value must keep, and the outcome if it does not. */
    tl_generation required;
    tl_code violation;
    /* The result of applying the mutations to the value of generation `merged_from`, unless that is
     * empty. */
    tl_generation merged_from;
    tl_object *merged;
    bool is_in_the_way; /* Deleted, and a written key needs its name or its folder. */
} tl_pending;

/* A deleted range, or a listing that was read repeatably. */
typedef struct tl_key_span {
    struct tl_key_span *next, *next_in_folder;
    tl_arena arena;
    tl_root *root;
    const char *first, *end; /* A listing has only its prefix. */
    bool shallow;
    tl_table listed;
} tl_key_span;

enum { TL_LANES = 64 };

/* Under the lock, apart from the constants. Once the commit has begun only it uses the keys. */
struct tl_transaction {
    tl_refs refs;
    unsigned flags, epoch;
    _Atomic tl_transaction_state state;
    int64_t active_ops;
    bool is_ending; /* The outcome has been started. */
    tl_future *outcome;
    atomic_bool has_failed;
    tl_error failure;
    char *message;
    bool is_prepared; /* It ends with `prepared`, and publishes nothing. */
    tl_builder prepared;
    tl_spool *spool;
    tl_table roots, keys, participants;
    tl_key_index key_index;
    tl_key_span *erased, *listings;
    /* The deleted ranges again, by the longest folder that holds each, named as keys are. */
    tl_table erased_by_folder;
    const tl_pending *first_changed;
    const tl_root *first_root;
    tl_future *lanes[TL_LANES]; /* For each lane of keys, the latest request that changes one. */
};

/* ---- transaction.c ---- */

/* Aborts with `*err`, even if a commit has been asked for. Returns `code`. */
tl_code tl_transaction_fail(tl_transaction *transaction, tl_code code, const tl_error *err);

/* ---- table.c ---- */

tl_code tl_root_of(tl_transaction *transaction, const tl_kvstore *store, tl_root **out,
                   tl_error *err);

/* `*out` is NULL if there is nothing to know about the key, unless `create` is set. */
tl_code tl_pending_find(tl_transaction *transaction, tl_root *root, const char *key, bool create,
                        tl_pending **out, tl_error *err);

/* Finds or adds the key, and takes its latch. */
tl_code tl_pending_take(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_root **root,
                        tl_pending **out, tl_error *err);

/* The functions below need the latch. tl_pending_touch comes before each change to a key, and fails
 * if the change cannot be atomic with the others. */
tl_code tl_pending_touch(tl_txn_op *op, tl_pending *pending, tl_root *root, tl_error *err);

/* Takes over `value`, which is NULL for a deletion. */
void tl_pending_replace(tl_pending *pending, tl_object *value);
void tl_pending_add(tl_pending *pending, tl_mutation *mutation);
void tl_pending_drop_mutations(tl_pending *pending);

/* The key as it follows the path of its root. */
const char *tl_pending_key(const tl_pending *pending);

/* Fails because the stored value is not the one that is required. */
tl_code tl_pending_violated(const tl_pending *pending, tl_error *err);

/* With the lock: files a deleted range in `erased_by_folder`. False if memory has run out. */
bool tl_file_erased_range(tl_transaction *transaction, tl_key_span *span);

void tl_transaction_clear(tl_transaction *transaction);

/* ---- keys.c, with the latch ---- */

/* Whether what is read now counts as a repeatable read. It needs no latch. */
bool tl_transaction_tracks(const tl_transaction *transaction);

/* A key's value before its mutations are applied, and after. Either may be NULL. */
typedef struct tl_key_view {
    tl_object *base, *merged;
} tl_key_view;

/* Whatever the outcome, release the view afterwards. */
tl_code tl_pending_read(tl_transaction *transaction, tl_pending *pending, const tl_kvstore *store,
                        const char *key, tl_access access, tl_key_view *out, tl_error *err);
void tl_key_view_release(tl_key_view *view);

/* As `commit` of tl_writer_ops, without the latch. A NULL `value` deletes. */
tl_code tl_txn_op_replace_if(tl_txn_op *op, const tl_kvstore *store, const char *key,
                             tl_object *value, const tl_generation *if_equal, tl_generation *result,
                             tl_error *err);

/* Applies all mutations to `old`. */
tl_code tl_pending_apply(tl_transaction *transaction, tl_pending *pending, tl_object *old,
                         tl_writer *out, bool *erase, tl_error *err);

/* ---- json.c ---- */

/* The generation that a metadata mutation was made from. */
const tl_generation *tl_mutation_base_generation(const tl_mutation *mutation);

/* ---- ranges.c ---- */

/* Before the commit: checks the listings, and adds the keys that deleted ranges hold by now. */
tl_code tl_transaction_settle_ranges(tl_transaction *transaction, tl_error *err);

/* ---- commit.c ---- */

tl_code tl_transaction_store(tl_transaction *transaction, tl_error *err);

#endif
