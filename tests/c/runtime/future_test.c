/* Checks how futures deliver their outcomes. */
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

#include "runtime/future.h"

static void count_callback(tl_future *future, void *count)
{
    *(int *)count += tl_future_wait(future, 0);
}

static void count_call(void *count)
{
    ++*(atomic_int *)count;
}

static tl_code produce(void *arg, tl_future *future, tl_error *err)
{
    tl_future_set_value(future, TL_RESULT_FLAGS, arg, NULL);
    return TL_OK;
}

static tl_code produce_elsewhere(void *arg, tl_future *future, tl_error *err)
{
    return tl_work_may_wait() ? produce(arg, future, err) : TL_WOULD_BLOCK;
}

static void a_promise_finishes_once(void)
{
    int callbacks = 0;
    tl_future *promise = tl_promise_create();
    OK(tl_future_on_done(promise, count_callback, &callbacks, ERR));
    assert_false(tl_future_wait(promise, 0));
    assert_false(tl_future_wait(promise, 0.005));
    assert_int_equal(callbacks, 0);
    assert_true(tl_promise_finish(promise, &(tl_error){.code = TL_ABORTED, .tag = 42}));
    assert_false(tl_promise_finish(promise, NULL));
    assert_int_equal(callbacks, 1);
    OK(tl_future_on_done(promise, count_callback, &callbacks, ERR));
    assert_int_equal(callbacks, 2);
    EXPECT(TL_ABORTED, tl_future_consume(promise, ERR));
    assert_int_equal(test_error.tag, 42);
}

static void cleanup_comes_once_and_before_the_result(void)
{
    for (int round = 0; round < 900; round++) {
        atomic_int cleanups = 0;
        const bool cancelled = round % 3 == 2;
        tl_future *future =
            tl_future_create(round % 3 ? produce_elsewhere : produce, count_call, &cleanups);
        if (cancelled) tl_future_cancel(future);
        (round % 2 ? tl_future_start : tl_future_start_here)(future);
        EXPECT(cancelled ? TL_CANCELLED : TL_OK, tl_future_result(future, ERR));
        assert_int_equal(cleanups, 1);
        assert_ptr_equal(tl_future_value(future), cancelled ? NULL : &cleanups);
        tl_future_release(future);
    }
}

static tl_code note_pipelining(void *seen, tl_future *future, tl_error *err)
{
    *(bool *)seen = tl_work_current()->is_pipelined;
    return TL_OK;
}

static void leave_alone(void *arg)
{
}

static void inline_work_knows_whether_its_caller_runs_ahead(void)
{
    bool seen[4];
    tl_future *futures[4];
    for (int i = 0; i < 4; i++) {
        futures[i] = tl_future_start_here(tl_future_create(note_pipelining, leave_alone, &seen[i]));
        if (i != 1) OK(tl_future_result(futures[i], ERR));
    }
    assert_true(!seen[1] && seen[2] && !seen[3]);
    for (int i = 0; i < 4; i++) tl_future_release(futures[i]);
}

static void finish_promise(tl_future *future, void *promise)
{
    tl_promise_finish(promise, NULL);
    tl_future_release(promise);
}

static void released_work_still_runs(void)
{
    atomic_int cleanups = 0;
    tl_future *done = tl_promise_create(), *work = tl_future_create(produce, count_call, &cleanups);
    OK(tl_future_on_done(work, finish_promise, tl_future_retain(done), ERR));
    tl_future_release(tl_future_start(work));
    OK(tl_future_consume(done, ERR));
    assert_int_equal(cleanups, 1);
}

static void a_forked_child_starts_afresh(void)
{
    need_threads_after_fork();
    atomic_int cleanups = 0;
    tl_future *pending = tl_promise_create();
    OK(tl_future_consume(tl_future_start(tl_future_create(produce, count_call, &cleanups)), ERR));
    usleep(
        100000); /* The address sanitizer's own locks do not survive a fork, so let workers rest. */
    const pid_t child = fork();
    if (child == 0) {
        tl_future *fresh = tl_future_start(tl_future_create(produce, count_call, &cleanups));
        _exit(tl_future_result(pending, NULL) != TL_ABORTED || tl_future_result(fresh, NULL));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(tl_promise_finish(pending, NULL));
    OK(tl_future_consume(pending, ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_promise_finishes_once),
        TEST(cleanup_comes_once_and_before_the_result),
        TEST(inline_work_knows_whether_its_caller_runs_ahead),
        TEST(released_work_still_runs),
        TEST(a_forked_child_starts_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
