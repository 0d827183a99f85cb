/* Checks when a thread is moved to another core, and which cores it is offered. */
#include "support.h"

#include "platform/affinity.h"
#include "platform/os.h"
#include "runtime/spread.h"

static int core, moves;
static double now = 1;

int __wrap_tl_os_current_core(void);
int __wrap_tl_os_current_core(void)
{
    return core;
}

double __wrap_tl_os_monotonic(void);
double __wrap_tl_os_monotonic(void)
{
    return now;
}

void __wrap_tl_os_move_to_core(bool (*is_vacant)(int core));
void __wrap_tl_os_move_to_core(bool (*is_vacant)(int core))
{
    for (int other = 0; other < 3; other++)
        if (is_vacant(other)) {
            core = other;
            moves++;
            return;
        }
}

static int step_on(int where, tl_whereabouts *own)
{
    core = where;
    now += 0.001;
    tl_spread(own);
    return core;
}

static void a_thread_leaves_only_a_core_that_it_shares(void)
{
    tl_whereabouts a = {0}, b = {0}, c = {0};
    for (int i = 0; i < 10; i++) step_on(0, &a);
    assert_int_equal(step_on(0, &b), 0); /* The first may have ended. */
    step_on(1, &c);
    assert_int_equal(moves, 0);
    assert_int_equal(step_on(0, &a), 2);
    assert_int_equal(step_on(0, &b), 0);
    assert_int_equal(moves, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(a_thread_leaves_only_a_core_that_it_shares)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
