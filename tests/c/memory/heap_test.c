/* When malloc's heaps are trimmed. The pool never starts here, so the times are the test's own. */
#include "support.h"

#include <sys/mman.h>

#include "memory/heap.h"
#include "platform/memory.h"
#include "platform/sanitizer.h"

enum { COUNT = 32, SIZE = 96 << 10 };

static int count_resident(char *const *pages)
{
    int count = 0;
    for (int i = 0; i < COUNT; i++) {
        unsigned char state = 0;
        count += !mincore(pages[i], 1, &state) && state & 1;
    }
    return count;
}

/* Each block that is freed lies between two that are not, so malloc alone would keep its pages. */
static void freed_pages_go_when_a_trim_is_due(void)
{
    char *blocks[2 * COUNT + 1], *pages[COUNT];
    for (int i = 0; i <= 2 * COUNT; i++) blocks[i] = memset(malloc(SIZE), 1, SIZE);
    for (int i = 0; i < COUNT; i++) {
        char *middle = blocks[2 * i + 1] + SIZE / 2;
        pages[i] = middle - (uintptr_t)middle % tl_os_page_size();
        free(blocks[2 * i + 1]);
    }
    assert_false(tl_heap_trim_if_due(1));
    assert_false(tl_heap_trim_if_due(TL_TRIM_SECONDS));
    const int before = count_resident(pages);
    assert_true(tl_heap_trim_if_due(TL_TRIM_SECONDS + 1));
    const int after = count_resident(pages);
    assert_false(tl_heap_trim_if_due(2 * TL_TRIM_SECONDS));
    assert_true(tl_heap_trim_if_due(1e9));
    for (int i = 0; i <= 2 * COUNT; i += 2) free(blocks[i]);
    if (TL_SANITIZED || TL_THREAD_SANITIZED) skip(); /* They replace malloc. */
    assert_int_equal(before, COUNT);
    assert_int_equal(after, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(freed_pages_go_when_a_trim_is_due)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
