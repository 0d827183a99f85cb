/* Waiting for a word to change, and for sockets. */
#include "support.h"

#include <sys/socket.h>
#include <unistd.h>

#include "platform/os.h"
#include "platform/poller.h"
#include "platform/thread.h"

enum { ROUNDS = 200 };
static _Atomic uint32_t ball;

static void play(uint32_t side)
{
    for (uint32_t turn = side; turn < 2 * ROUNDS; turn += 2) {
        for (uint32_t seen; (seen = ball) != turn;) tl_os_wait(&ball, seen, -1);
        ball++;
        tl_os_wake_all(&ball);
    }
}

static void *play_second(void *unused)
{
    play(1);
    return NULL;
}

static void no_wake_is_lost_and_a_time_ends_the_wait(void)
{
    tl_os_thread other;
    assert_int_equal(tl_os_thread_start((tl_os_thread_options){.run = play_second}, &other), 0);
    play(0);
    tl_os_thread_join(other);
    tl_os_wait(&ball, 2 * ROUNDS, 1e-3);
    assert_int_equal(ball, 2 * ROUNDS);
}

static void every_ready_socket_gets_its_turn(void)
{
    enum { PAIRS = TL_OS_MOST_READY * 3 / 4 };
    tl_os_poller poller;
    tl_os_watch ready[TL_OS_MOST_READY];
    int ends[2 * PAIRS];
    assert_int_equal(tl_os_poller_open(&poller), 0);
    for (int i = 0; i < 2 * PAIRS; i++) {
        if (i % 2 == 0) assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends + i), 0);
        assert_int_equal(tl_os_poller_watch(&poller, ends[i], 0, TL_OS_READABLE), 0);
    }
    assert_int_equal(tl_os_poller_wait(&poller, ready, 0), 0);
    assert_int_equal(write(ends[2], "", 1), 1);
    assert_int_equal(tl_os_poller_wait(&poller, ready, -1), 1);
    assert_int_equal(ready->fd, ends[3]);
    assert_int_equal(ready->seen, TL_OS_READABLE);

    for (int i = 0; i < 2 * PAIRS; i++)
        assert_int_equal(tl_os_poller_watch(&poller, ends[i], TL_OS_READABLE, TL_OS_WRITABLE), 0);
    bool was_ready[1024] = {false};
    for (int call = 0; call < 2; call++) {
        assert_int_equal(tl_os_poller_wait(&poller, ready, -1), TL_OS_MOST_READY);
        for (int i = 0; i < TL_OS_MOST_READY; i++) was_ready[ready[i].fd] = true;
    }
    for (int i = 0; i < 2 * PAIRS; i++) {
        assert_true(was_ready[ends[i]]);
        assert_int_equal(tl_os_poller_watch(&poller, ends[i], TL_OS_WRITABLE, 0), 0);
        close(ends[i]);
    }
    assert_int_equal(tl_os_poller_wait(&poller, ready, 0), 0);
    tl_os_poller_close(&poller);
}

static void an_interrupt_ends_the_next_wait_however_many_came(void)
{
    tl_os_poller poller;
    tl_os_watch ready[TL_OS_MOST_READY];
    assert_int_equal(tl_os_poller_open(&poller), 0);
    for (int count = 70000; count; count /= 300) {
        for (int i = 0; i < count; i++) tl_os_poller_interrupt(&poller);
        assert_int_equal(tl_os_poller_wait(&poller, ready, -1), 0);
    }
    tl_os_poller_close(&poller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_wake_is_lost_and_a_time_ends_the_wait),
        TEST(every_ready_socket_gets_its_turn),
        TEST(an_interrupt_ends_the_next_wait_however_many_came),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
