/* Reads many views at once. */
#include "model.h"
#include "runtime/future.h"

#include "spy.h"
#include <pthread.h>

#define RAW V3("4,4,4", BYTES)
#define SHARDED V3("4,4,4", SHARD("2,2,2", "end", BYTES "," ZSTD))

enum { VIEWS = 60, CROP = 3 * 2 * 4 };
static const int64_t shape[] = {9, 8, 6}, batch_shape[] = {VIEWS, 3, 2, 4};

typedef struct crops {
    model models[2];
    const tl_array *views[VIEWS];
    int32_t expected[VIEWS][CROP];
    tl_buffer target;
} crops;

static crops *make_crops(void)
{
    crops *c = zeroed(sizeof *c);
    for (int i = 0; i < 2; i++) {
        c->models[i] = model_create(i ? on_disk("a") : IN_MEMORY, test_variant, shape);
        model_write(&c->models[i], box_region(SHAPE(0, 0, 0), SHAPE(7, 8, 6)));
    }
    for (int i = 0; i < VIEWS; i++) {
        const model *m = &c->models[i % 2];
        const region r =
            box_region(SHAPE(random_in(0, 6), random_in(0, 6), random_in(0, 2)), batch_shape + 1);
        c->views[i] = region_view(m->array, r);
        for (int j = 0; j < CROP; j++) c->expected[i][j] = *model_at(m, r, j);
    }
    c->target = tl_buffer_dense(zeroed(sizeof c->expected), tl_array_dtype(c->views[0]), 4,
                                batch_shape, TL_ORDER_C);
    return c;
}

static void views_are_stacked(void)
{
    const crops *c = make_crops();
    let_files_settle();
    OK(tl_array_read_many(c->views, VIEWS, &c->target, ERR));
    assert_memory_equal(c->target.data, c->expected, sizeof c->expected);

    tl_batch *batch;
    OK(tl_batch_create(&batch, ERR));
    tl_batch_use(batch);
    tl_future *future = tl_array_read_many_async(c->views, VIEWS, NULL);
    tl_batch_release(batch);
    OK(tl_future_result(future, ERR));
    const tl_buffer *made = tl_future_value(future);
    assert_int_equal(made->rank, 4);
    assert_memory_equal(made->shape, batch_shape, sizeof batch_shape);
    assert_memory_equal(made->data, c->expected, sizeof c->expected);
    tl_future_release(future);
}

static void *release_batch(void *batch)
{
    tl_batch_release(batch);
    return NULL;
}

static void *use_batch(void *batch)
{
    tl_batch_use(batch);
    return NULL;
}

/* The sanitizer finds a batch that is freed too early, or never. */
static void any_thread_may_release_a_batch(void)
{
    const crops *c = make_crops();
    tl_batch *batch;
    OK(tl_batch_create(&batch, ERR));
    tl_batch_use(batch);
    void *(*const steps[])(void *) = {use_batch, release_batch};
    for (size_t i = 0; i < TL_COUNT(steps); i++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, steps[i], batch), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
    }
    OK(tl_array_read_many(c->views, VIEWS, &c->target, ERR));
    assert_memory_equal(c->target.data, c->expected, sizeof c->expected);
}

static void mistakes_are_refused(void)
{
    crops *c = make_crops();
    EXPECT(TL_INVALID_ARGUMENT, tl_array_read_many(c->views, VIEWS, NULL, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_future_consume(tl_array_read_many_async(NULL, 0, NULL), ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_array_read_many(c->views, VIEWS - 1, &c->target, ERR));
    expect_message("there are 59 views");
    c->views[5] = c->models[0].array;
    EXPECT(TL_INVALID_ARGUMENT, tl_array_read_many(c->views, VIEWS, &c->target, ERR));
    expect_message("View 5: It has shape");
    c->target.dtype = number_type_at(0);
    EXPECT(TL_INVALID_ARGUMENT, tl_array_read_many(c->views, VIEWS, &c->target, ERR));
    expect_message("View 0: It has type int32");
    c->target.shape[0] = 0;
    OK(tl_array_read_many(NULL, 0, &c->target, ERR));
}

static void a_failure_names_the_view_and_the_key(void)
{
    const crops *c = make_crops();
    spy_attach(tl_array_kvstore(c->models[0].array));
    spy_reset(10);
    EXPECT(TL_UNAVAILABLE, tl_array_read_many(c->views, VIEWS, &c->target, ERR));
    spy_reset(SPY_NEVER);
    expect_message("View ");
    expect_message("\"c/");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(views_are_stacked, RAW),
        TEST_WITH(views_are_stacked, SHARDED),
        TEST_WITH(any_thread_may_release_a_batch, RAW),
        TEST_WITH(mistakes_are_refused, RAW),
        TEST_WITH(a_failure_names_the_view_and_the_key, SHARDED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
