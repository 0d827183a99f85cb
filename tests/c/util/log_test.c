/* The log's callback, its levels, and what becomes of hostile text. */
#include "support.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#include "util/log.h"
#include "util/text.h"

typedef struct recorder {
    int count;
    tl_log_level level;
    char message[4096];
} recorder;

static void record(const tl_log_record *r, void *user)
{
    recorder *self = user;
    self->count++;
    self->level = r->level;
    snprintf(self->message, sizeof self->message, "%s", r->message);
    errno = EIO;
    tl_log_info("A callback's own record is not handed back to it");
}

static void levels_choose_the_records(void)
{
    recorder r = {0};
    int evaluated = 0;
    tl_log_info("%d", ++evaluated);
    tl_log_set_callback(TL_LOG_INFO, record, &r);
    tl_log_debug("%d", ++evaluated);
    assert_true(evaluated == 0 && r.count == 0);
    errno = EAGAIN;
    tl_log_info("number %d", 7);
    assert_int_equal(errno, EAGAIN);
    assert_true(r.count == 1 && r.level == TL_LOG_INFO);
    assert_string_equal(r.message, "number 7");
    tl_log_set_callback(TL_LOG_DEBUG, NULL, NULL);
    tl_log_info("%d", ++evaluated);
    assert_true(evaluated == 0 && r.count == 1);
}

static void text_stays_one_plain_line(void)
{
    recorder r = {0};
    tl_log_set_callback(TL_LOG_DEBUG, record, &r);
    tl_log_debug("%s", "a\n\x1b[2J\xc2\x9b\xe2\x80\xa8\xff \xc3\xa9\xe6\x97\xa5%s");
    assert_string_equal(r.message,
                        "a\\x0a\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xa8\\xff \xc3\xa9\xe6\x97\xa5%s");
    for (int round = 0; round < 200; round++) {
        const int64_t size = random_in(1, 3000);
        char *bytes = random_bytes(size + 1);
        for (int64_t i = 0; i < size; i++) bytes[i] = (char)(bytes[i] ? bytes[i] : 1);
        bytes[size] = 0;
        tl_log_debug("%s", bytes);
        if (size > 1024) assert_true(tl_ends_with(r.message, "..."));
        for (const char *at = r.message; *at; at += tl_utf8_length(at, strlen(at)))
            assert_true((unsigned char)*at >= ' ' && tl_utf8_length(at, strlen(at)));
    }
    tl_log_set_callback(TL_LOG_OFF, NULL, NULL);
}

static void a_wait_is_logged_at_first_and_when_it_is_long(void)
{
    recorder r = {0};
    tl_log_wait wait = {0};
    tl_log_set_callback(TL_LOG_DEBUG, record, &r);
    tl_log_waiting(&wait, "lock %d", 1);
    assert_string_equal(r.message, "Waiting for lock 1");
    wait.began -= 1000;
    wait.next_report -= 1000;
    for (int round = 0; round < 5; round++) tl_log_waiting(&wait, "lock %d", 1);
    assert_true(r.count == 2 && r.level == TL_LOG_INFO);
    assert_true(tl_starts_with(r.message, "Still waiting after 10"));
    tl_log_set_callback(TL_LOG_OFF, NULL, NULL);
}

static atomic_bool is_done;

static void count_slowly(const tl_log_record *r, void *calls)
{
    ++*(atomic_int *)calls;
    sched_yield();
    ++*(atomic_int *)calls;
}

static void *log_until_done(void *unused)
{
    while (!is_done) tl_log_debug("busy");
    return NULL;
}

static void replacing_a_callback_waits_for_its_calls(void)
{
    atomic_int calls[20] = {0};
    int at_return[TL_COUNT(calls)];
    pthread_t threads[2];
    tl_log_set_callback(TL_LOG_DEBUG, count_slowly, &calls[0]);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, log_until_done, NULL), 0);
    for (size_t i = 0; i < TL_COUNT(calls); i++) {
        while (!calls[i]) sched_yield();
        tl_log_set_callback(TL_LOG_DEBUG, i + 1 < TL_COUNT(calls) ? count_slowly : NULL,
                            &calls[i + 1]);
        at_return[i] = calls[i];
    }
    is_done = true;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < TL_COUNT(calls); i++) assert_int_equal(calls[i], at_return[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(levels_choose_the_records),
        TEST(text_stays_one_plain_line),
        TEST(a_wait_is_logged_at_first_and_when_it_is_long),
        TEST(replacing_a_callback_waits_for_its_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
