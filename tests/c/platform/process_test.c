/* Threads and child processes through the platform layer. */
#include "support.h"

#include <signal.h>

#include "platform/file.h"
#include "platform/process.h"
#include "platform/thread.h"

static void *read_mask(void *mask)
{
    pthread_sigmask(SIG_SETMASK, NULL, mask);
    return NULL;
}

static void threads_take_no_signals_but_the_faults_they_ask_for(void)
{
    for (int takes_faults = 0; takes_faults < 2; takes_faults++) {
        sigset_t before, inside, after;
        tl_os_thread thread;
        const tl_os_thread_options options = {
            .run = read_mask, .arg = &inside, .takes_faults = takes_faults};
        read_mask(&before);
        assert_int_equal(tl_os_thread_start(options, &thread), 0);
        tl_os_thread_join(thread);
        read_mask(&after);
        assert_true(sigismember(&inside, SIGINT) && sigismember(&inside, SIGPIPE));
        if (takes_faults) assert_false(sigismember(&inside, SIGBUS));
        assert_int_equal(sigismember(&after, SIGINT), sigismember(&before, SIGINT));
    }
}

static void a_command_gives_its_output_and_status(void)
{
    int output;
    int64_t child, done;
    char data[16] = "";
    assert_int_equal(tl_os_spawn_shell("printf hello; exit 3", &child, &output), 0);
    assert_int_equal(tl_os_read_all(output, data, sizeof data, TL_OS_AT_POSITION, &done), 0);
    tl_os_close(output);
    assert_string_equal(data, "hello");
    assert_int_equal(tl_os_child_wait(child), 3);

    assert_int_equal(tl_os_spawn_shell("exec sleep 60", &child, &output), 0);
    tl_os_child_kill(child);
    tl_os_close(output);
    assert_int_equal(tl_os_child_wait(child), 128 + SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(threads_take_no_signals_but_the_faults_they_ask_for),
        TEST(a_command_gives_its_output_and_status),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
