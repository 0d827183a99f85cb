/* The life of a transaction. Its outcome is a future that is started when the transaction has been
 * committed or aborted, and the last operation in it is done. */
#include <stdlib.h>

#include "kv/txn/parts.h"
#include "runtime/future.h"

static const char op_key;

void tl_txn_op_enter(tl_scope *scope, tl_txn_op *op)
{
    tl_scope_enter(scope, &op_key, op);
}

tl_txn_op *tl_txn_op_current(void)
{
    return tl_scope_get(&op_key);
}

tl_txn_op *tl_txn_op_over(const tl_kvstore *store)
{
    tl_txn_op *op = tl_txn_op_current();
    const bool is_plain_adapter = store->kv->base_count && !store->kv->ops->begin_commit;
    return op && is_plain_adapter && (op->transaction->flags & TL_ATOMIC) ? NULL : op;
}

tl_code tl_transaction_check(tl_transaction *t, tl_error *err)
{
    if (!t->has_failed) return TL_OK;
    if (err) *err = t->failure;
    return tl_failure(t->failure.code);
}

static tl_code check_participants(tl_transaction *t, tl_error *err)
{
    tl_scope inside, untracked;
    tl_code rc = TL_OK;
    tl_txn_op_enter(&inside, &(tl_txn_op){.transaction = t});
    tl_untracked_enter(&untracked);
    for (const tl_entry *entry = t->participants.oldest; entry && !rc; entry = entry->newer) {
        tl_participant *participant = entry->value;
        if (t->is_prepared && participant->ops->store)
            rc = tl_fail(err, TL_UNIMPLEMENTED, "Only changes to keys can be prepared");
        else if (participant->ops->check)
            rc = participant->ops->check(participant, err);
    }
    tl_scope_leave(&inside);
    return rc;
}

static tl_code conclude(void *arg, tl_future *future, tl_error *err)
{
    tl_transaction *t = arg;
    TL_TRY(tl_transaction_check(t, err));
    TL_TRY(check_participants(t, err));
    tl_code rc = tl_transaction_store(t, err);
    for (const tl_entry *entry = t->participants.oldest; entry && !rc; entry = entry->newer) {
        tl_participant *participant = entry->value;
        if (participant->ops->store) rc = participant->ops->store(participant, err);
    }
    for (const tl_entry *entry = t->participants.oldest; entry; entry = entry->newer) {
        tl_participant *participant = entry->value;
        if (participant->ops->committed)
            participant->ops->committed(participant, !rc && !t->is_prepared);
    }
    return rc;
}

static void destroy_participant(void *arg)
{
    tl_participant *participant = arg;
    participant->ops->destroy(participant);
}

static void destroy(tl_transaction *t)
{
    tl_transaction_clear(t);
    tl_table_clear(&t->participants, destroy_participant);
    for (int i = 0; i < TL_LANES; i++) tl_future_release(t->lanes[i]);
    tl_future_release(t->outcome);
    free(t->message);
    free(t->prepared.data);
    free(t);
}

/* The outcome holds a reference from its start until this. */
static void clean_up(void *arg)
{
    tl_transaction *t = arg;
    if (!t->is_ending) return;
    tl_transaction_clear(t);
    tl_transaction_release(t);
}

static tl_transaction *create(unsigned flags)
{
    tl_transaction *t = calloc(1, sizeof *t);
    if (!t) return NULL;
    t->refs = 1;
    t->flags = flags;
    t->epoch = tl_process_epoch();
    t->spool = tl_spool_create();
    if (t->spool) return t;
    free(t);
    return NULL;
}

tl_code tl_transaction_create(unsigned flags, tl_transaction **out, tl_error *err)
{
    *out = NULL;
    if (flags & ~(unsigned)(TL_ATOMIC | TL_REPEATABLE_READ | TL_BORROW_SOURCES))
        return tl_invalid(err, "Unknown flags for a transaction: %#x", flags);
    tl_transaction *t = create(flags);
    if (!t) return tl_no_memory(err);
    t->outcome = tl_future_create(conclude, clean_up, t);
    if (!tl_future_task(t->outcome)) {
        destroy(t);
        return tl_no_memory(err);
    }
    *out = t;
    return TL_OK;
}

/* Called with the lock, and returns without it. */
static void end_if_due(tl_transaction *t)
{
    const bool due = t->outcome && t->state != TL_TRANSACTION_OPEN && !t->active_ops &&
                     !t->is_ending && t->epoch == tl_process_epoch();
    t->is_ending |= due;
    tl_unlock(t);
    if (!due) return;
    tl_future *outcome = tl_future_retain(tl_transaction_retain(t)->outcome);
    tl_future_release(t->has_failed ? tl_future_start_here(outcome) : tl_future_start(outcome));
}

/* Called with the lock. */
static void record_failure(tl_transaction *t, tl_code code, const tl_error *err)
{
    if (t->has_failed) return;
    tl_error_set(&t->failure, code, "Transaction aborted");
    if (err) t->failure = *err;
    t->failure.code = code;
    t->has_failed = true;
    if (t->state == TL_TRANSACTION_OPEN) t->state = TL_TRANSACTION_ABORTED;
}

tl_code tl_transaction_fail(tl_transaction *t, tl_code code, const tl_error *err)
{
    tl_lock(t);
    record_failure(t, code, err);
    end_if_due(t);
    return code;
}

void tl_transaction_abort(tl_transaction *t)
{
    tl_lock(t);
    if (t->state == TL_TRANSACTION_OPEN) record_failure(t, TL_CANCELLED, NULL);
    end_if_due(t);
}

tl_future *tl_transaction_commit_async(tl_transaction *t)
{
    tl_lock(t);
    if (t->state == TL_TRANSACTION_OPEN) t->state = TL_TRANSACTION_COMMITTED;
    end_if_due(t);
    return tl_transaction_outcome(t);
}

tl_code tl_transaction_set_message(tl_transaction *t, const char *message, tl_error *err)
{
    char *copy = message ? strdup(message) : NULL, *unneeded = copy;
    if (message && !copy) return tl_no_memory(err);
    tl_lock(t);
    const bool is_open = t->state == TL_TRANSACTION_OPEN;
    if (is_open) {
        unneeded = t->message;
        t->message = copy;
    }
    tl_unlock(t);
    free(unneeded);
    return is_open ? TL_OK : tl_invalid(err, "Transaction not open");
}

tl_future *tl_transaction_prepare_async(tl_transaction *t)
{
    tl_error refusal;
    tl_lock(t);
    if (t->state == TL_TRANSACTION_OPEN) {
        t->is_prepared = true;
        t->state = TL_TRANSACTION_COMMITTED;
    }
    const bool is_too_late = t->state == TL_TRANSACTION_COMMITTED && !t->is_prepared;
    end_if_due(t);
    if (!is_too_late) return tl_transaction_outcome(t);
    tl_error_set(&refusal, TL_INVALID_ARGUMENT, "Transaction not open (commit already started)");
    return tl_future_failed(&refusal);
}

const char *tl_transaction_prepared(const tl_transaction *t, size_t *size)
{
    *size = t->prepared.length;
    return *size ? t->prepared.data : "";
}

tl_code tl_transaction_commit(tl_transaction *t, tl_error *err)
{
    return tl_future_consume(tl_transaction_commit_async(t), err);
}

tl_future *tl_transaction_outcome(tl_transaction *t)
{
    return tl_future_retain(t->outcome);
}

tl_transaction *tl_transaction_retain(tl_transaction *t)
{
    if (t) tl_ref(&t->refs);
    return t;
}

void tl_transaction_release(tl_transaction *t)
{
    if (!t || !tl_unref(&t->refs)) return;
    if (t->state != TL_TRANSACTION_OPEN) {
        destroy(t);
        return;
    }
    t->refs = 1;
    tl_transaction_abort(t);
    tl_transaction_release(t);
}

unsigned tl_transaction_flags(const tl_transaction *t)
{
    return t->flags;
}

tl_transaction_state tl_transaction_get_state(const tl_transaction *t)
{
    return t->state;
}

tl_spool *tl_transaction_spool(const tl_transaction *t)
{
    return t->spool;
}

void tl_txn_op_leave(tl_txn_op *op)
{
    tl_transaction *t = op->transaction;
    tl_lock(t);
    t->active_ops -= !op->has_left;
    op->has_left = true;
    end_if_due(t);
}

/* Ends an operation. Its future is not done yet, so a caller that sees a failure finds the
 * transaction aborted.
 */
static void leave(void *arg, const tl_error *outcome)
{
    tl_txn_op *op = arg;
    tl_transaction *t = op->transaction;
    if (outcome->code && op->has_written) tl_transaction_fail(t, outcome->code, outcome);
    tl_txn_op_leave(op);
    tl_transaction_release(t);
    free(op);
}

static const char *why_closed(const tl_transaction *t)
{
    if (t->epoch != tl_process_epoch()) return "it belongs to the parent process";
    const tl_txn_op *outer = tl_txn_op_current();
    if (outer && outer->transaction == t && t->active_ops && !t->has_failed) return NULL;
    return t->state == TL_TRANSACTION_OPEN      ? NULL
           : t->state == TL_TRANSACTION_ABORTED ? "aborted"
                                                : "commit already started";
}

typedef struct admission {
    tl_txn_op op;
    tl_epilogue epilogue;
} admission;

tl_txn_op *tl_transaction_admit(tl_transaction *t, tl_future *future)
{
    if (!t || !tl_future_task(future)) return NULL;
    tl_error refusal;
    admission *a = calloc(1, sizeof *a);
    tl_lock(t);
    const char *closed = why_closed(t);
    t->active_ops += a && !closed;
    tl_unlock(t);
    if (a && !closed) {
        a->op.transaction = tl_transaction_retain(t);
        a->epilogue = (tl_epilogue){.run = leave, .arg = a};
        tl_future_add_epilogue(future, &a->epilogue);
        return &a->op;
    }
    free(a);
    if (!closed)
        tl_no_memory(&refusal);
    else if (t->has_failed && t->failure.code != TL_CANCELLED)
        tl_error_set(&refusal, t->failure.code, "Transaction not open (aborted): %.900s",
                     t->failure.message);
    else
        tl_error_set(&refusal, TL_INVALID_ARGUMENT, "Transaction not open (%s)", closed);
    tl_future_refuse(future, &refusal);
    return NULL;
}

void tl_txn_op_bind(tl_txn_op *op, tl_future *future)
{
    if (op)
        tl_future_task(future)->work.scope = (tl_scope){.key = &op_key, .value = op, .outer = NULL};
}

tl_future *tl_transaction_bind(tl_transaction *t, tl_future *future)
{
    tl_txn_op_bind(tl_transaction_admit(t, future), future);
    return future;
}

tl_code tl_transaction_run(unsigned flags, tl_step step, void *arg, tl_error *err)
{
    tl_transaction *t = create(flags);
    if (!t) return tl_no_memory(err);
    tl_scope inside, outside;
    tl_txn_op_enter(&outside, NULL);
    tl_txn_op_enter(&inside, &(tl_txn_op){.transaction = t});
    tl_code rc = step(arg, err);
    tl_scope_leave(&inside);
    if (!rc) rc = conclude(t, NULL, err);
    tl_scope_leave(&outside);
    destroy(t);
    return rc;
}

tl_participant *tl_transaction_participant(tl_transaction *t, const void *owner)
{
    tl_lock(t);
    const tl_entry *entry = tl_table_find(&t->participants, &owner, sizeof owner);
    tl_participant *participant = entry ? entry->value : NULL;
    tl_unlock(t);
    return participant;
}

tl_code tl_transaction_register(tl_transaction *t, const void *owner, tl_participant *participant,
                                tl_error *err)
{
    if (!owner) owner = participant;
    tl_lock(t);
    tl_entry *entry = tl_table_insert(&t->participants, &owner, sizeof owner);
    const bool added = entry && !entry->value;
    if (added) entry->value = participant;
    tl_unlock(t);
    if (!added) participant->ops->destroy(participant);
    return entry ? TL_OK : tl_no_memory(err);
}
