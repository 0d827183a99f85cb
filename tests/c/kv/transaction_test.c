/* Transactions on keys, from threads and from operations that nobody waits for. */
#include "model.h"

#include <pthread.h>

#include "runtime/future.h"

enum { ACCOUNTS = 3, THREADS = 4, MOVES = 10 };

static tl_kvstore *open_store(void)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(tl_streq(test_variant, "file") ? on_disk("keys") : "memory://", NULL, &store,
                       ERR));
    return store;
}

static tl_code read_number(const tl_kvstore *store, const char *key, int *out, tl_error *err)
{
    tl_future *read = tl_kvstore_read_async(store, key, 0, -1, NULL);
    const tl_code rc = tl_future_result(read, err);
    const tl_value *value = tl_future_value(read);
    *out = 0;
    if (value && value->state == TL_VALUE_PRESENT) memcpy(out, value->data, sizeof *out);
    tl_future_release(read);
    return rc;
}

static void write_number(const tl_kvstore *store, const char *key, int number)
{
    tl_future_release(tl_kvstore_write_async(store, key, &number, sizeof number, NULL));
}

static void changes_apply_in_call_order(void)
{
    tl_kvstore *store = open_store(), *bound;
    for (int round = 1, found; round <= 20; round++) {
        tl_transaction *transaction;
        OK(tl_transaction_create(round % 2 ? TL_ATOMIC : 0, &transaction, ERR));
        OK(tl_kvstore_with_transaction(store, transaction, &bound, ERR));
        write_number(bound, "gone", 1);
        tl_future_release(tl_kvstore_delete_range_async(bound, "", ""));
        for (int number = round - 3; number <= round; number++) write_number(bound, "kept", number);
        OK(tl_transaction_commit(transaction, ERR));
        tl_kvstore_release(bound);
        tl_transaction_release(transaction);
        OK(read_number(store, "kept", &found, ERR));
        assert_int_equal(found, round);
        OK(read_number(store, "gone", &found, ERR));
        assert_int_equal(found, 0);
    }
    tl_kvstore_release(store);
}

static const char *const accounts[ACCOUNTS] = {"a/0", "a/1", "b/0"};

typedef struct teller {
    pthread_t thread;
    const tl_kvstore *store;
    int number;
    tl_error outcome;
} teller;

/* Takes one from an account, and adds two to the next. */
static tl_code move(const tl_kvstore *store, int from, tl_error *err)
{
    tl_transaction *transaction;
    tl_kvstore *bound = NULL;
    TL_TRY(tl_transaction_create(TL_ATOMIC | TL_REPEATABLE_READ, &transaction, err));
    tl_code rc = tl_kvstore_with_transaction(store, transaction, &bound, err);
    for (int side = 0, amount; side < 2 && !rc; side++) {
        const char *key = accounts[(from + side) % ACCOUNTS];
        rc = read_number(bound, key, &amount, err);
        if (!rc) write_number(bound, key, amount + (side ? 2 : -1));
    }
    if (!rc) rc = tl_transaction_commit(transaction, err);
    tl_kvstore_release(bound);
    tl_transaction_release(transaction);
    return rc;
}

static void *move_often(void *arg)
{
    teller *self = arg;
    tl_code rc = TL_OK;
    for (int done = 0; done < MOVES && (!rc || rc == TL_ABORTED); done += !rc)
        rc = move(self->store, self->number + done, &self->outcome);
    self->outcome.code = rc;
    return NULL;
}

static void threads_lose_no_update(void)
{
    tl_kvstore *store = open_store();
    teller tellers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tellers[i] = (teller){.store = store, .number = i};
        assert_int_equal(pthread_create(&tellers[i].thread, NULL, move_often, &tellers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(tellers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++)
        if (tellers[i].outcome.code) fail_msg("%s", tellers[i].outcome.message);
    int total = 0;
    for (int i = 0, amount; i < ACCOUNTS; i++, total += amount)
        OK(read_number(store, accounts[i], &amount, ERR));
    assert_int_equal(total, THREADS * MOVES);
    tl_kvstore_release(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(changes_apply_in_call_order, "memory"),
        TEST_WITH(changes_apply_in_call_order, "file"),
        TEST_WITH(threads_lose_no_update, "memory"),
        TEST_WITH(threads_lose_no_update, "file"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
