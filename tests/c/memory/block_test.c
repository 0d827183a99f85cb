/* Checks the blocks that threads share. */
#include "support.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "memory/block.h"
#include "memory/budget.h"
#include "platform/sanitizer.h"
#include "util/limits.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* The pool never starts here, so there is one core's cache. */
#define CORE_MIB ((int)(tl_budget_bytes(TL_BUDGET_CORE_CACHES) / MIB))
#define KEPT_MIB (CORE_MIB + (int)(tl_budget_bytes(TL_BUDGET_RESULT_CACHE) / MIB))

/* Skips the test under the address sanitizer, which has every block really freed. */
static void start_with_empty_lists(void)
{
    if (TL_SANITIZED) skip();
    tl_block_trim();
}

static void take_all_then_give_all(int count, size_t size)
{
    void **blocks = zeroed(count * (int64_t)sizeof *blocks);
    for (int i = 0; i < count; i++) {
        blocks[i] = tl_block_take(size);
        assert_non_null(blocks[i]);
    }
    for (int i = 0; i < count; i++) tl_block_give(blocks[i], size);
}

static void check_size(size_t size)
{
    void *memory = tl_block_take(size);
    assert_non_null(memory);
    assert_int_equal((uintptr_t)memory % TL_CACHE_LINE, 0);
    memset(memory, 0xff, size);
    tl_block_give(memory, size);
    const size_t capacity = tl_block_trim();
    if (TL_SANITIZED || size < (size_t)4 * KIB)
        assert_int_equal(capacity, 0);
    else
        assert_in_range(capacity, size, size + size / 4);
}

static void a_block_is_aligned_and_at_most_a_quarter_larger(void)
{
    tl_block_trim();
    for (size_t power = 4; power < (size_t)16 * MIB; power *= 2)
        for (size_t size = power; size < 2 * power; size += power / 4) {
            check_size(size - 1);
            check_size(size);
            check_size(size + 1);
        }
    check_size(0);
    assert_null(tl_block_take(SIZE_MAX / 4));
}

static void *take_and_give(void *size)
{
    void *memory = tl_block_take(*(size_t *)size);
    tl_block_give(memory, *(size_t *)size);
    return memory;
}

static void another_thread_reuses_a_block_for_a_similar_size(void)
{
    start_with_empty_lists();
    size_t size = (size_t)100 * KIB, similar = (size_t)110 * KIB;
    void *first = take_and_give(&size), *second;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, take_and_give, &similar), 0);
    pthread_join(thread, &second);
    assert_ptr_equal(first, second);
    assert_int_equal(tl_block_trim(), 112 * KIB);
    assert_int_equal(tl_block_trim(), 0);
}

static void no_more_is_kept_than_the_bound(void)
{
    start_with_empty_lists();
    take_all_then_give_all(KEPT_MIB + 5, MIB);
    assert_int_equal(tl_block_trim_cores(), CORE_MIB * MIB);
    assert_int_equal(tl_block_trim(), (KEPT_MIB - CORE_MIB) * MIB);
}

static void the_oldest_block_makes_room(void)
{
    start_with_empty_lists();
    take_all_then_give_all(1, (size_t)3 * MIB);
    take_all_then_give_all(KEPT_MIB - 3, MIB);
    take_all_then_give_all(1, MIB / 2);
    assert_int_equal(tl_block_trim(), (KEPT_MIB - 3) * MIB + MIB / 2);
}

static void a_large_result_is_kept_only_if_the_setting_has_room(void)
{
    const size_t size = (size_t)100 * MIB;
    start_with_empty_lists();
    take_all_then_give_all(1, size);
    assert_int_equal(tl_block_trim(), 0);

    OK(tl_limit_set("result_cache_bytes", 256 * TL_MIB, ERR));
    take_all_then_give_all(2, size);
    take_all_then_give_all(1, size);
    assert_int_equal(tl_block_trim(), 2 * size);

    /* One of another size takes the place of those that are kept. */
    take_all_then_give_all(1, size);
    take_all_then_give_all(1, size / 2);
    assert_int_equal(tl_block_trim(), size / 2);

    void *held = tl_block_take(size);
    take_all_then_give_all(1, size);
    OK(tl_limit_set("result_cache_bytes", TL_USUAL_RESULT_CACHE, ERR));
    tl_block_give(held, size);
    assert_int_equal(tl_block_trim(), 0);
}

static int count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    int lines = 0;
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

/* Freeing every other block keeps the system from joining their mappings. */
static void many_blocks_take_few_mappings(void)
{
    enum { COUNT = 4000, SIZE = 128 * KIB };
    start_with_empty_lists();
#ifdef __SANITIZE_THREAD__
    skip(); /* Its malloc maps every block of this size. */
#endif
    if (KEPT_MIB > 128 || !mallopt(M_MMAP_THRESHOLD, MIB)) skip();
    void **blocks = zeroed(COUNT * (int64_t)sizeof *blocks);
    const int before = count_mappings();
    for (int i = 0; i < COUNT; i++) blocks[i] = tl_block_take(SIZE);
    for (int i = 0; i < COUNT; i += 2) tl_block_give(blocks[i], SIZE);
    assert_true(count_mappings() - before < COUNT / 4);
    for (int i = 1; i < COUNT; i += 2) tl_block_give(blocks[i], SIZE);
}

static atomic_int next_mark, overwritten;

static void *use_often(void *unused)
{
    enum { HELD = 4 };
    const unsigned char mark = (unsigned char)++next_mark;
    for (int round = 0; round < 2000; round++) {
        const size_t size = (size_t)(8 + round % 9) * KIB;
        unsigned char *held[HELD];
        for (int i = 0; i < HELD; i++) held[i] = memset(tl_block_take(size), mark + 16 * i, size);
        if (round % 100 == 0) tl_block_trim();
        for (int i = 0; i < HELD; i++) {
            if (held[i][0] != mark + 16 * i || held[i][size - 1] != mark + 16 * i) overwritten++;
            tl_block_give(held[i], size);
        }
    }
    return unused;
}

static void a_block_has_one_user_at_a_time(void)
{
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_often, NULL), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert_int_equal(overwritten, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_block_is_aligned_and_at_most_a_quarter_larger),
        TEST(another_thread_reuses_a_block_for_a_similar_size),
        TEST(no_more_is_kept_than_the_bound),
        TEST(the_oldest_block_makes_room),
        TEST(a_large_result_is_kept_only_if_the_setting_has_room),
        TEST(many_blocks_take_few_mappings),
        TEST(a_block_has_one_user_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
