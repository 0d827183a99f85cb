/* Repeats a conditional change until it wins, within bounds. */
#include "kv/update.h"

#include <stdlib.h>

#include "kv/txn/transaction.h"
#include "platform/os.h"

enum {
    MAX_ATTEMPTS = 10000,
    MAX_ABORTS = 1000,
    /* Honest rivals can bring a generation back: a key is deleted again, or an ETag is a digest of
     * content that recurs. So it takes many refusals of the same one to blame the store. */
    MAX_REFUSALS = 32,
    /* After this many losses each attempt first sleeps, for up to a millisecond a loss. */
    LOSSES_WITHOUT_PAUSE = 2,
    LONGEST_PAUSE_MS = 100,
};

tl_code tl_update_writer(tl_update *u, tl_writer **out, tl_error *err)
{
    tl_write_options options = u->options;
    options.exclusive |= u->losses > 0;
    options.is_retried = !u->writes_itself;
    if (!options.flush) options.flush = &u->flush;
    const tl_code rc =
        u->writer ? TL_OK : tl_kv_begin_write(u->store, u->key, options, &u->writer, err);
    *out = u->writer;
    return rc;
}

/* Gives up the key's lock, and makes a commit durable unless the caller's flush will. */
static tl_code close_writer(tl_update *u, tl_code code, tl_error *err)
{
    if (!u->writer) return code;
    u->writer->ops->destroy(u->writer);
    u->writer = NULL;
    return u->options.flush ? code : tl_kv_flush(u->store, &u->flush, code, err);
}

void tl_update_lost(tl_update *u, const tl_generation *expected)
{
    u->has_lost = true;
    u->refusals = expected && tl_generation_equal(expected, &u->refused) ? u->refusals + 1 : 1;
    u->refused = expected ? *expected : (tl_generation){0};
}

tl_code tl_update_commit(tl_update *u, bool erase, const tl_generation *if_equal, tl_error *err)
{
    const tl_code rc = u->writer->ops->commit(u->writer, erase, if_equal, &u->result, err);
    if (!rc && !u->result.length) tl_update_lost(u, if_equal);
    return close_writer(u, rc, err);
}

static tl_code put_text(tl_update *u, const char *text, const tl_generation *if_equal,
                        tl_error *err)
{
    tl_writer *writer;
    TL_TRY(tl_update_writer(u, &writer, err));
    TL_TRY(writer->ops->append(writer, text, (int64_t)strlen(text), err));
    return tl_update_commit(u, false, if_equal, err);
}

tl_code tl_update_put_json(tl_update *u, const tl_json *value, const tl_generation *if_equal,
                           tl_error *err)
{
    TL_TRY(tl_arena_check(&u->arena, TL_OK, err));
    if (tl_txn_op_over(u->store)) {
        TL_TRY(tl_kv_put_json(u->store, u->key, value, if_equal, &u->result, err));
        if (!u->result.length) tl_update_lost(u, if_equal);
        return TL_OK;
    }
    char *text;
    TL_TRY(tl_json_deliver(&(tl_arena){0}, TL_OK, value, &text, err));
    const tl_code rc = put_text(u, text, if_equal, err);
    free(text);
    return tl_kv_wrap(u->store, u->key, "writing", rc, err);
}

/* Comes between an attempt that has lost and the next. */
static tl_code prepare_retry(tl_update *u, tl_error *err)
{
    if (u->refusals >= MAX_REFUSALS)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The store refused a conditional write %d times, though the value had not "
                       "changed. It cannot do conditional writes, or a cache in front of it gives "
                       "old values",
                       MAX_REFUSALS);
    if (++u->losses > LOSSES_WITHOUT_PAUSE) {
        const uint64_t microseconds = 1000 * (uint64_t)tl_min(u->losses, LONGEST_PAUSE_MS);
        TL_TRY(tl_work_sleep(1e-6 * (double)(tl_os_random() % microseconds), err));
    }
    return u->writes_itself ? TL_OK : tl_update_writer(u, &(tl_writer *){NULL}, err);
}

/* An error with a tag is a caller's own, and that of a failed transaction is final. */
static bool may_repeat(const tl_update *u, const tl_error *err)
{
    const tl_txn_op *op = tl_txn_op_current();
    return u->is_repeatable && !(err && err->tag) &&
           !(op && tl_transaction_check(op->transaction, NULL));
}

static tl_code blame(const tl_update *u, tl_code code, tl_error *err)
{
    return u->is_named_by_caller ? code : tl_kv_wrap(u->store, u->key, "writing", code, err);
}

tl_code tl_kv_update(tl_update *u, tl_update_attempt attempt, void *arg, tl_error *err)
{
    if (u->needs_conditions) TL_TRY(blame(u, tl_kv_check_conditions(u->store, u->key, err), err));
    for (int count = 0, aborts = 0; count < MAX_ATTEMPTS; count++) {
        u->again = u->has_lost = false;
        u->result.length = 0;
        const tl_code rc = tl_arena_finish(&u->arena, attempt(arg, u, err), err);
        close_writer(u, TL_CANCELLED, NULL);
        const bool is_repeated = rc == TL_ABORTED && may_repeat(u, err) && aborts++ < MAX_ABORTS;
        if (!is_repeated && (rc || !(u->has_lost || u->again))) return rc;
        if (u->result.length) u->refusals = 0;
        TL_TRY(tl_work_check(err));
        if (u->has_lost && count + 1 < MAX_ATTEMPTS) TL_TRY(blame(u, prepare_retry(u, err), err));
    }
    return blame(u, tl_fail(err, TL_UNAVAILABLE, "Other writers were first %d times", MAX_ATTEMPTS),
                 err);
}
