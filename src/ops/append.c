/* Grows several arrays in one atomic commit. */
#include <inttypes.h>

#include "array/driver.h"
#include "kv/txn/transaction.h"
#include "kv/update.h"
#include "ops/job.h"

typedef struct job {
    tl_job base;
    tl_appendix *parts;
    size_t count;
    tl_transaction *transaction; /* The caller's. */
    int64_t ends[2];             /* Of two arrays that were found to differ. */
} job;

/* Sets `*end` to the array's new bound, and `*growth` to the steps that were added. */
static tl_code append_part(const tl_appendix *part, tl_transaction *transaction, int64_t *end,
                           int64_t *growth, tl_error *err)
{
    tl_array *bound;
    TL_TRY(tl_array_with_transaction(part->array, transaction, &bound, err));
    tl_future *future = tl_array_append_async(bound, &part->source, part->axis);
    const tl_code rc = tl_future_join(tl_future_retain(future), err);
    if (!rc) {
        const tl_array *grown = tl_future_value(future);
        const int rank = tl_array_rank(grown), axis = part->axis + (part->axis < 0 ? rank : 0);
        *end = grown->transform->dims[axis].upper;
        *growth = part->source.rank == rank ? part->source.shape[axis] : 1;
    }
    tl_future_release(future);
    tl_array_release(bound);
    return rc;
}

/* Another's commit between two of the arrays makes them seem to differ. So that is an error only
 * when it is found twice. */
static tl_code append_all(job *j, tl_transaction *transaction, tl_error *err)
{
    int64_t first_end = 0, first_growth = 0;
    for (size_t i = 0; i < j->count; i++) {
        int64_t end, growth;
        TL_TRY(append_part(&j->parts[i], transaction, i ? &end : &first_end,
                           i ? &growth : &first_growth, err));
        if (!i || (end == first_end && growth == first_growth)) continue;
        const tl_kvstore *first = tl_array_kvstore(j->parts[0].array),
                         *other = tl_array_kvstore(j->parts[i].array);
        const bool again = j->transaction || (j->ends[0] == first_end && j->ends[1] == end);
        j->ends[0] = first_end;
        j->ends[1] = end;
        return tl_fail(err, again || growth != first_growth ? TL_INVALID_ARGUMENT : TL_ABORTED,
                       "The arrays would not line up: %.300s gets positions [%" PRId64 ", %" PRId64
                       "), but %.300s gets [%" PRId64 ", %" PRId64 ")",
                       tl_kv_show(first, "").text, first_end - first_growth, first_end,
                       tl_kv_show(other, "").text, end - growth, end);
    }
    return TL_OK;
}

/* The sources are borrowed until the transaction has ended, so that is awaited in any case. */
static tl_code try_commit(void *arg, tl_update *update, tl_error *err)
{
    job *j = arg;
    tl_transaction *transaction;
    TL_TRY(tl_transaction_create(TL_ATOMIC | TL_BORROW_SOURCES, &transaction, err));
    tl_code rc = append_all(j, transaction, err);
    if (rc) tl_transaction_abort(transaction);
    const tl_code outcome =
        tl_future_join(tl_transaction_commit_async(transaction), rc ? NULL : err);
    tl_transaction_release(transaction);
    if (!rc) rc = outcome;
    if (rc != TL_ABORTED) return rc;
    tl_update_lost(update, NULL);
    return TL_OK;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    for (size_t i = 0; i < j->count; i++)
        if (j->parts[i].array->transaction != j->transaction)
            return tl_invalid(err, "Transaction mismatch");
    if (j->transaction) {
        tl_txn_op_current()->has_written =
            true; /* So a failure leaves no array longer than another. */
        return append_all(j, j->transaction, err);
    }
    return tl_kv_update(&(tl_update){.writes_itself = true, .is_named_by_caller = true}, try_commit,
                        j, err);
}

tl_future *tl_array_append_many_async(const tl_appendix *parts, size_t count)
{
    job *j = tl_job_create(sizeof *j, NULL);
    if (!j) return tl_future_no_memory();
    j->parts = tl_arena_array(&j->base.arena, count + 1, sizeof *parts);
    j->transaction = count ? parts->array->transaction : NULL;
    for (; j->parts && j->count < count; j->count++) {
        tl_array *kept = tl_array_retain(parts[j->count].array);
        j->parts[j->count] = parts[j->count];
        tl_array_keep(&j->base.arena, TL_OK, &kept, NULL);
    }
    tl_transaction *transaction = j->transaction; /* A job that cannot be prepared is freed. */
    return tl_future_start(tl_transaction_bind(transaction, tl_job_prepare(&j->base, run)));
}
