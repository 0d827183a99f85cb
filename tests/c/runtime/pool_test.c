/* Checks how the pool schedules loops. */
#include "support.h"

#include <unistd.h>

#include "runtime/future.h"

typedef struct loop {
    int64_t count, cost;
    tl_loop_body body;
    tl_limits limits;
    tl_future *future;
    _Atomic int64_t calls, inside, most_inside;
} loop;

static tl_code run_loop(void *arg, tl_future *future, tl_error *err)
{
    loop *l = arg;
    return tl_parallel_for(l->count, l->cost, l->body, l, err);
}

static void keep(void *arg)
{
}

static tl_code run(loop *l)
{
    l->future = tl_future_create(run_loop, keep, l);
    tl_future_task(l->future)->work.limits = l->limits;
    tl_future_task(l->future)->cost = l->cost == TL_ALONE ? 0 : l->cost;
    return tl_future_consume(tl_future_start(l->future), ERR);
}

enum { SIDE = 60 };
static atomic_int visits[SIDE][SIDE];

static tl_code visit(void *row, int64_t index, tl_error *err)
{
    ((atomic_int *)row)[index]++;
    return TL_OK;
}

static tl_code visit_row(void *arg, int64_t index, tl_error *err)
{
    return tl_parallel_for(SIDE, 0, visit, visits[index], err);
}

static void nested_loops_visit_each_index_once(void)
{
    for (int round = 1; round <= 50; round++) {
        OK(run(&(loop){SIDE, 0, visit_row}));
        for (int i = 0; i < SIDE * SIDE; i++) assert_int_equal(visits[i / SIDE][i % SIDE], round);
    }
}

static tl_code fail_once(void *arg, int64_t index, tl_error *err)
{
    return index == 100 ? tl_fail(err, TL_DATA_LOSS, "Item 100") : TL_OK;
}

static tl_code cancel_once(void *arg, int64_t index, tl_error *err)
{
    if (index == 100) tl_future_cancel(((loop *)arg)->future);
    return TL_OK;
}

static void a_failure_or_cancellation_ends_an_endless_loop(void)
{
    EXPECT(TL_DATA_LOSS, run(&(loop){INT64_MAX / 2, 0, fail_once}));
    expect_message("Item 100");
    EXPECT(TL_CANCELLED, run(&(loop){INT64_MAX / 2, 0, cancel_once}));
}

static void enter(loop *l)
{
    const int64_t now = ++l->inside;
    for (int64_t most = l->most_inside; most < now;)
        atomic_compare_exchange_weak(&l->most_inside, &most, now);
}

static tl_code doze(void *arg, int64_t index, tl_error *err)
{
    loop *l = arg;
    enter(l);
    const tl_code rc = tl_work_sleep(0.001, err);
    l->inside--;
    l->calls++;
    return rc;
}

static tl_code compute(void *arg, int64_t index, tl_error *err)
{
    enter(arg);
    usleep(200);
    ((loop *)arg)->inside--;
    return TL_OK;
}

static void semaphores_bound_what_is_in_flight(void)
{
    tl_semaphore memory = {.limit = 35 * TL_MIB}, one = {.limit = 1};
    loop fitting = {60, 10 * TL_MIB, doze, {&memory}}, oversized = {10, TL_GIB, doze, {&memory}};
    loop alone = {10, TL_ALONE, doze}, serial = {40, 0, compute, {NULL, &one}};
    OK(run(&fitting));
    OK(run(&oversized));
    OK(run(&alone));
    OK(run(&serial));
    assert_in_range(fitting.most_inside, 1, 3);
    assert_true(fitting.calls == 60 && oversized.calls == 10);
    assert_true(oversized.most_inside == 1 && alone.most_inside == 1 && serial.most_inside == 1);
    assert_true(memory.used == 0 && one.used == 0);
}

static tl_code wait_for_all(void *arg, int64_t index, tl_error *err)
{
    loop *l = arg;
    tl_blocking_begin();
    for (l->calls++; l->calls < l->count;) usleep(1000);
    tl_blocking_end();
    return TL_OK;
}

/* This ends only if more items than there are cores are in flight at once. */
static void a_waiting_thread_gives_up_its_cpu_slot(void)
{
    loop l = {tl_pool_cores() + 8, 0, wait_for_all};
    OK(run(&l));
    assert_int_equal(l.calls, l.count);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(nested_loops_visit_each_index_once),
        TEST(a_failure_or_cancellation_ends_an_endless_loop),
        TEST(semaphores_bound_what_is_in_flight),
        TEST(a_waiting_thread_gives_up_its_cpu_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
