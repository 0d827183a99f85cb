/* Checks the pool of reusable objects. */
#include "support.h"

#include <pthread.h>

#include "memory/context_pool.h"

static atomic_int destroyed;

static void destroy(void *object)
{
    destroyed++;
    free(object);
}

static tl_context_pool pool = {destroy};

static void keeps_what_fits_and_destroys_the_rest(void)
{
    destroyed = 0;
    assert_null(tl_context_pool_take(&pool));
    for (int i = 0; i < TL_CONTEXT_POOL_SLOTS + 3; i++) tl_context_pool_give(&pool, malloc(1));
    assert_int_equal(destroyed, 3);
    for (int i = 0; i < TL_CONTEXT_POOL_SLOTS; i++) {
        void *object = tl_context_pool_take(&pool);
        assert_non_null(object);
        free(object);
    }
    assert_null(tl_context_pool_take(&pool));
}

static void trim_empties_every_pool(void)
{
    static tl_context_pool other = {destroy};
    destroyed = 0;
    tl_context_pool_give(&pool, malloc(1));
    tl_context_pool_give(&other, malloc(1));
    tl_context_pool_trim();
    assert_int_equal(destroyed, 2);
    assert_null(tl_context_pool_take(&pool));
    assert_null(tl_context_pool_take(&other));
}

static atomic_int made, shared;

static void *use_often(void *unused)
{
    for (int round = 0; round < 20000; round++) {
        atomic_int *users = tl_context_pool_take(&pool);
        if (!users) {
            users = calloc(1, sizeof *users);
            made++;
        }
        if (++*users != 1) shared++;
        if (round % 1000 == 0) tl_context_pool_trim();
        --*users;
        tl_context_pool_give(&pool, users);
    }
    return unused;
}

static void an_object_has_one_user_at_a_time(void)
{
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    destroyed = 0;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_often, NULL), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    tl_context_pool_trim();
    assert_int_equal(shared, 0);
    assert_int_equal(destroyed, made);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keeps_what_fits_and_destroys_the_rest),
        TEST(trim_empties_every_pool),
        TEST(an_object_has_one_user_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
