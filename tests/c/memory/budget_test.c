/* Budgets under a limit on the address space. */
#include "support.h"

#include <sys/resource.h>

#include "memory/budget.h"
#include "platform/os.h"
#include "platform/sanitizer.h"
#include "runtime/pool.h"
#include "util/limits.h"

static void limit_address_space(rlim_t bytes)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_AS, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
    tl_budget_refresh();
}

static void budgets_are_shares_of_the_room_that_a_limit_leaves(void)
{
    if (TL_SANITIZED || TL_THREAD_SANITIZED) skip(); /* They map more as they go. */
    const int64_t usual = tl_pool_budget(), room = 600 * TL_MIB;
    limit_address_space((rlim_t)(tl_os_address_space_used() + room));
    assert_in_range(tl_pool_budget(), room / 8 - TL_MIB, room / 8);
    assert_int_equal(tl_budget_threads(), 2);
    int64_t total = 0;
    for (tl_budget budget = TL_BUDGET_WORK; budget <= TL_BUDGET_THREADS; budget++) {
        assert_true(tl_budget_bytes(budget) > 0);
        total += tl_budget_bytes(budget);
    }
    assert_true(total < room * 2 / 3);

    OK(tl_limit_set("result_cache_bytes", TL_GIB, ERR));
    assert_in_range(tl_budget_bytes(TL_BUDGET_RESULT_CACHE), room / 2 - TL_MIB, room / 2);
    OK(tl_limit_set("result_cache_bytes", TL_USUAL_RESULT_CACHE, ERR));

    limit_address_space(RLIM_INFINITY);
    assert_int_equal(tl_pool_budget(), usual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(budgets_are_shares_of_the_room_that_a_limit_leaves)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
