/* The loop that repeats a conditional change. */
#include "support.h"

#include "kv/update.h"

typedef struct counting {
    const tl_kvstore *store;
    _Atomic int attempts;
    int rivals;     /* So many attempts are overtaken between their read and their commit. */
    bool flips;     /* The rival creates the key, and has deleted it again by the next read. */
    bool is_broken; /* The condition never holds. */
    tl_code failure;
} counting;

static tl_kvstore *open_store(void)
{
    tl_kvstore *store;
    const char *url =
        tl_streq(test_variant, "file") ? text("file://%s/", test_folder) : "memory://";
    OK(tl_kvstore_open(url, NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static int64_t stored_count(const tl_kvstore *store)
{
    const tl_json *value;
    int64_t count = 0;
    OK(tl_kv_get_json(&test_arena, store, "n", &value, NULL, ERR));
    tl_json_to_int(value, &count);
    return count;
}

static tl_code add_one(void *arg, tl_update *update, tl_error *err)
{
    counting *c = arg;
    const tl_json *old;
    tl_generation generation, ignored;
    int64_t count = 0;
    const bool is_overtaken = c->attempts++ < c->rivals;
    if (c->failure) return tl_fail(err, c->failure, "It failed");
    if (c->flips) TL_TRY(tl_kv_put(c->store, "n", NULL, 0, NULL, &ignored, err));
    TL_TRY(tl_kv_get_json(&update->arena, c->store, "n", &old, &generation, err));
    tl_json_to_int(old, &count);
    if (is_overtaken)
        TL_TRY(tl_kv_put_json(c->store, "n", tl_json_int(&update->arena, count + 100), NULL,
                              &ignored, err));
    if (c->is_broken) generation = tl_generation_of((uint64_t[]){1, 2}, 2);
    return tl_update_put_json(update, tl_json_int(&update->arena, count + 1), &generation, err);
}

static tl_code count_once(void *arg, int64_t index, tl_error *err)
{
    return tl_kv_update(&(tl_update){.store = ((counting *)arg)->store, .key = "n"}, add_one, arg,
                        err);
}

/* The rival is this thread, so it could not write under a lock. */
static tl_code count_unlocked(counting *c)
{
    return tl_kv_update(&(tl_update){.store = c->store, .key = "n", .writes_itself = true}, add_one,
                        c, ERR);
}

static void no_count_of_many_writers_is_lost(void)
{
    counting c = {.store = open_store()};
    OK(tl_parallel_for(200, 0, count_once, &c, ERR));
    assert_int_equal(stored_count(c.store), 200);
    /* Files have locks, so nobody loses twice. */
    if (tl_streq(test_variant, "file")) assert_in_range(c.attempts, 200, 400);
}

static void losing_more_races_than_a_broken_store_may_refuse_is_no_error(void)
{
    counting c = {.store = open_store(), .rivals = 40};
    OK(count_unlocked(&c));
    assert_int_equal(stored_count(c.store), 4001);
}

static void a_generation_may_come_back(void)
{
    counting c = {.store = open_store(), .rivals = 10, .flips = true};
    OK(count_unlocked(&c));
    assert_true(c.attempts == 11 && stored_count(c.store) == 1);
}

static void refusing_one_generation_for_ever_is_an_error(void)
{
    counting c = {.store = open_store(), .is_broken = true};
    EXPECT(TL_FAILED_PRECONDITION, count_once(&c, 0, ERR));
    assert_non_null(strstr(test_error.message, "cannot do conditional writes"));
    assert_non_null(strstr(test_error.message, "n\""));
    assert_int_equal(c.attempts, 32);
    c.is_broken = false;
    OK(count_once(&c, 0, ERR)); /* No lock is left. */
}

static void only_a_repeatable_change_is_made_again_after_an_abort(void)
{
    counting c = {.store = open_store(), .failure = TL_ABORTED};
    EXPECT(TL_ABORTED, count_once(&c, 0, ERR));
    assert_int_equal(c.attempts, 1);
    tl_update update = {.store = c.store, .key = "n", .is_repeatable = true};
    EXPECT(TL_ABORTED, tl_kv_update(&update, add_one, &c, ERR));
    assert_int_equal(c.attempts, 1002);
}

static tl_code never_agree(void *arg, tl_update *update, tl_error *err)
{
    update->again = true;
    return TL_OK;
}

static void attempts_that_never_settle_come_to_an_end(void)
{
    EXPECT(TL_UNAVAILABLE,
           tl_kv_update(&(tl_update){.store = open_store(), .key = "n"}, never_agree, NULL, ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(no_count_of_many_writers_is_lost, "memory"),
        TEST_WITH(no_count_of_many_writers_is_lost, "file"),
        TEST(losing_more_races_than_a_broken_store_may_refuse_is_no_error),
        TEST(a_generation_may_come_back),
        TEST_WITH(refusing_one_generation_for_ever_is_an_error, "memory"),
        TEST_WITH(refusing_one_generation_for_ever_is_an_error, "file"),
        TEST(only_a_repeatable_change_is_made_again_after_an_abort),
        TEST(attempts_that_never_settle_come_to_an_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
