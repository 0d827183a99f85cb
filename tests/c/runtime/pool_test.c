/* Checks how the pool schedules tasks and loops. */
#include "support.h"

#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/os.h"
#include "platform/sanitizer.h"
#include "platform/thread.h"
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

static tl_future *start(tl_operation operation, void *arg, tl_limits limits, int64_t cost)
{
    tl_future *future = tl_future_create(operation, keep, arg);
    tl_future_task(future)->work.limits = limits;
    tl_future_task(future)->cost = cost;
    return tl_future_start(future);
}

enum { CALLERS = 8, ROUNDS = 100, MOST_AT_ONCE = 4 };

static tl_code stay_briefly(void *arg, tl_future *future, tl_error *err)
{
    loop *l = arg;
    enter(l);
    const tl_code rc = l->calls++ % 4 ? TL_OK : tl_work_sleep(1e-5, err);
    l->inside--;
    return rc;
}

static void *call_repeatedly(void *arg)
{
    loop *l = arg;
    for (int round = 0; round < ROUNDS; round++) {
        tl_future *futures[MOST_AT_ONCE];
        const int count = round % 2 ? 1 : MOST_AT_ONCE;
        for (int i = 0; i < count; i++) futures[i] = start(stay_briefly, l, l->limits, l->cost);
        for (int i = 0; i < count; i++) tl_future_consume(futures[i], NULL);
    }
    return NULL;
}

/* The semaphore keeps changing between having a queue and having none. */
static void tasks_of_many_callers_all_run_within_their_budget(void)
{
    for (int room = 1; room <= 27; room *= 3) {
        tl_semaphore memory = {.limit = 101 * TL_MIB * room};
        loop l = {.cost = 100 * TL_MIB, .limits.memory = &memory};
        tl_os_thread threads[CALLERS];
        const tl_os_thread_options options = {.run = call_repeatedly, .arg = &l};
        for (int i = 0; i < CALLERS; i++)
            assert_int_equal(tl_os_thread_start(options, &threads[i]), 0);
        for (int i = 0; i < CALLERS; i++) tl_os_thread_join(threads[i]);
        assert_int_equal(l.calls, CALLERS * ROUNDS / 2 * (1 + MOST_AT_ONCE));
        assert_in_range(l.most_inside, 1, room);
        assert_true(memory.used == 0 && memory.queue.holders == 0);
    }
}

static void await_count(_Atomic uint32_t *count, uint32_t wanted)
{
    for (uint32_t seen; (seen = *count) < wanted;) tl_wait(count, seen, 0.01);
}

static int count_threads(void)
{
    int count = -2;
    DIR *folder = opendir("/proc/self/task");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

typedef struct gate {
    _Atomic uint32_t arrived, is_open;
} gate;

/* Also checks that what follows a piece of work from thread to thread has come along. */
static tl_code pass_gate(void *arg, int64_t index, tl_error *err)
{
    gate *g = arg;
    const tl_work *work = tl_work_current();
    tl_scope scope;
    tl_scope_enter(&scope, g, &index);
    g->arrived++;
    while (!g->is_open) tl_wait(&g->is_open, 0, -1);
    const bool is_intact = tl_scope_get(g) == &index && tl_work_current() == work;
    tl_scope_leave(&scope);
    return is_intact ? TL_OK : tl_fail(err, TL_INTERNAL, "Another's scope or operation");
}

static void open_gate(gate *g)
{
    g->is_open = 1;
    tl_wake_all(&g->is_open);
}

/* The sanitizers keep much memory for each fiber and thread. */
enum { MANY = TL_SANITIZED || TL_THREAD_SANITIZED ? 600 : 10000, CALLBACKS = MANY * 3 / 10 };

static tl_code pass_alone(void *g, tl_future *future, tl_error *err)
{
    return pass_gate(g, 0, err);
}

static tl_code pass_in_a_loop(void *g, tl_future *future, tl_error *err)
{
    return tl_parallel_for(2 * (int64_t)MANY, 0, pass_gate, g, err);
}

static tl_code do_nothing(void *arg, tl_future *future, tl_error *err)
{
    return TL_OK;
}

static void waiting_holds_no_thread_and_no_local_budget(void)
{
    static tl_future *futures[2 * MANY];
    const bool in_a_loop = tl_streq(test_variant, "loop");
    const int count = in_a_loop ? 1 : 2 * MANY, threads_before = count_threads();
    gate g = {0};
    tl_pool_expect_requests(MANY);
    for (int i = 0; i < count; i++)
        futures[i] =
            start(in_a_loop ? pass_in_a_loop : pass_alone, &g, (tl_limits){.is_remote = true}, 0);
    await_count(&g.arrived, MANY);
    const int threads = count_threads();
    OK(tl_future_consume(start(do_nothing, NULL, (tl_limits){0}, 100 * TL_MIB), ERR));
    const uint32_t arrived = g.arrived;
    open_gate(&g);
    for (int i = 0; i < count; i++) OK(tl_future_consume(futures[i], ERR));
    assert_in_range(threads, 1, threads_before + 2 * tl_pool_cores() + 2);
    assert_in_range(arrived, MANY, MANY * 5 / 4 + tl_pool_cores());
}

/* A full budget lets tasks in by batches, which must not wait for the work that stays. */
static void tasks_pass_beside_work_that_fills_most_of_the_budget(void)
{
    enum { PASSING = 300 };
    const bool is_large = tl_streq(test_variant, "one large");
    const int staying = is_large ? 1 : 200;
    tl_semaphore memory = {.limit = is_large ? 1000 * TL_MIB : 200 * TL_MIB};
    const tl_limits limits = {.memory = &memory};
    gate g = {0};
    loop l = {0};
    tl_future *held[200], *passing[PASSING];
    for (int i = 0; i < staying; i++)
        held[i] = start(pass_alone, &g, limits, is_large ? 980 * TL_MIB : 0);
    await_count(&g.arrived, (uint32_t)staying);
    for (int i = 0; i < PASSING; i++)
        passing[i] = start(stay_briefly, &l, limits, is_large ? 0 : 20 * TL_MIB);
    while (l.calls < PASSING) usleep(1000); /* To wait for a future would hurry it. */
    open_gate(&g);
    for (int i = 0; i < PASSING; i++) OK(tl_future_consume(passing[i], ERR));
    for (int i = 0; i < staying; i++) OK(tl_future_consume(held[i], ERR));
    assert_true(memory.used == 0 && !memory.queue.is_full);
}

static tl_code sleep_a_while(void *arg, int64_t index, tl_error *err)
{
    const double seconds = 1e-3 * (double)(index * 7 % 20), begun = tl_os_monotonic();
    TL_TRY(tl_work_sleep(seconds, err));
    return tl_os_monotonic() - begun >= seconds ? TL_OK : tl_fail(err, TL_INTERNAL, "Too early");
}

static void every_sleep_ends_and_none_early(void)
{
    OK(run(&(loop){1000, 0, sleep_a_while}));
}

static tl_code nest(void *arg, tl_future *future, tl_error *err)
{
    atomic_int *depth = arg;
    if (++*depth == 200) return TL_OK;
    return tl_future_join(start(nest, depth, tl_work_current()->limits, TL_GIB), err);
}

static void work_may_wait_for_work_that_needs_its_budget(void)
{
    atomic_int depth = 0;
    OK(tl_future_consume(start(nest, &depth, (tl_limits){0}, TL_GIB), ERR));
    assert_int_equal(depth, 200);
}

static tl_code await_promise(void *promise, tl_future *future, tl_error *err)
{
    return tl_future_join(tl_future_retain(promise), err);
}

static tl_code keep_promise(void *promise, tl_future *future, tl_error *err)
{
    tl_promise_finish(promise, NULL);
    return TL_OK;
}

/* The pool cannot see that the first depends on the last. */
static void a_stalled_budget_lets_the_newest_task_in(void)
{
    tl_semaphore memory = {.limit = TL_MIB};
    const tl_limits limits = {.memory = &memory};
    tl_future *promise = tl_promise_create(), *waiters[50];
    for (size_t i = 0; i < TL_COUNT(waiters); i++)
        waiters[i] = start(await_promise, promise, limits, TL_MIB);
    tl_future *keeper = start(keep_promise, promise, limits, TL_MIB);
    OK(tl_future_result(promise, ERR));
    for (size_t i = 0; i < TL_COUNT(waiters); i++) OK(tl_future_consume(waiters[i], ERR));
    OK(tl_future_consume(keeper, ERR));
    tl_future_release(promise);
    assert_int_equal(memory.used, 0);
}

typedef struct callbacks {
    tl_future *last;
    _Atomic uint32_t begun, on_own_thread, ended;
} callbacks;

static void wait_in_callback(tl_future *future, void *arg)
{
    callbacks *c = arg;
    const long thread = syscall(SYS_gettid);
    c->begun++;
    tl_future_wait(c->last, -1);
    c->on_own_thread += syscall(SYS_gettid) == thread;
    c->ended++;
}

static void callbacks_may_wait_for_work_that_comes_after_them(void)
{
    callbacks c = {.last = tl_future_create(do_nothing, keep, NULL)};
    for (int i = 0; i < CALLBACKS; i++) {
        tl_future *future = tl_future_create(do_nothing, keep, NULL);
        OK(tl_future_on_done(future, wait_in_callback, &c, ERR));
        tl_future_release(tl_future_start(future));
    }
    await_count(&c.begun, CALLBACKS);
    tl_future_start(c.last);
    await_count(&c.ended, CALLBACKS);
    assert_int_equal(c.on_own_thread, CALLBACKS);
    tl_future_release(c.last);
}

static _Atomic uint32_t starts;

static tl_code note_start(void *place, tl_future *future, tl_error *err)
{
    *(uint32_t *)place = starts++;
    return TL_OK;
}

static void a_backlog_of_one_origin_does_not_hold_up_others(void)
{
    enum { BACKLOG = 200, OTHERS = 8 };
    static const char origins[1 + OTHERS];
    tl_semaphore memory = {.limit = 1};
    gate g = {0};
    uint32_t places[BACKLOG + OTHERS];
    tl_future *futures[BACKLOG + OTHERS],
        *first = start(pass_alone, &g, (tl_limits){.memory = &memory}, 0);
    await_count(&g.arrived, 1);
    for (int i = 0; i < BACKLOG + OTHERS; i++) {
        futures[i] = tl_future_create(note_start, keep, &places[i]);
        tl_future_task(futures[i])->work.limits.memory = &memory;
        tl_future_task(futures[i])->origin = &origins[tl_max(i + 1 - BACKLOG, 0)];
        tl_future_start(futures[i]);
    }
    assert_false(tl_future_wait(futures[BACKLOG - 1], 1e-3));
    open_gate(&g);
    await_count(&starts, BACKLOG + OTHERS);
    OK(tl_future_consume(first, ERR));
    for (int i = 0; i < BACKLOG + OTHERS; i++) OK(tl_future_consume(futures[i], ERR));
    int early = 0; /* Origins share lanes by their hash. */
    for (int i = BACKLOG; i < BACKLOG + OTHERS; i++) early += places[i] < 3 * OTHERS;
    assert_in_range(early, OTHERS / 2, OTHERS);
    assert_in_range(places[BACKLOG - 1], 0, OTHERS);
    for (int i = 1; i < BACKLOG - 1; i++) assert_true(places[i - 1] < places[i]);
}

static tl_code spin(void *arg, int64_t index, tl_error *err)
{
    ((loop *)arg)->calls = 1;
    return TL_OK;
}

static void endless_computations_share_the_cores(void)
{
    const int count = 2 * tl_pool_cores();
    loop *loops = zeroed(count * (int64_t)sizeof *loops);
    for (loop *l = loops; l < loops + count; l++) {
        *l = (loop){INT64_MAX / 2, TL_ALONE, spin};
        l->future = start(run_loop, l, (tl_limits){0}, 0);
    }
    for (loop *l = loops; l < loops + count; l++)
        while (!l->calls) usleep(1000);
    OK(run(&(loop){10, TL_ALONE, doze}));
    for (loop *l = loops; l < loops + count; l++) tl_future_cancel(l->future);
    for (loop *l = loops; l < loops + count; l++)
        EXPECT(TL_CANCELLED, tl_future_consume(l->future, ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(nested_loops_visit_each_index_once),
        TEST(a_failure_or_cancellation_ends_an_endless_loop),
        TEST(semaphores_bound_what_is_in_flight),
        TEST(a_waiting_thread_gives_up_its_cpu_slot),
        TEST(tasks_of_many_callers_all_run_within_their_budget),
        TEST_WITH(waiting_holds_no_thread_and_no_local_budget, "futures"),
        TEST_WITH(waiting_holds_no_thread_and_no_local_budget, "loop"),
        TEST_WITH(tasks_pass_beside_work_that_fills_most_of_the_budget, "one large"),
        TEST_WITH(tasks_pass_beside_work_that_fills_most_of_the_budget, "many small"),
        TEST(every_sleep_ends_and_none_early),
        TEST(work_may_wait_for_work_that_needs_its_budget),
        TEST(a_stalled_budget_lets_the_newest_task_in),
        TEST(a_backlog_of_one_origin_does_not_hold_up_others),
        TEST(endless_computations_share_the_cores),
        TEST(callbacks_may_wait_for_work_that_comes_after_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
