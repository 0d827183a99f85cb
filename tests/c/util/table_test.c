/* Checks the hash table against an array of flags. */
#include "util/table.h"

#include <stdlib.h>

#include "support.h"

static void follows_random_changes(void)
{
    enum { KEYS = 700 };
    bool present[KEYS] = {0};
    tl_table table = {0};
    size_t count = 0;
    for (int step = 0; step < 100 * KEYS; step++) {
        /* The range grows, so that each capacity is tried nearly full. */
        const int64_t key = random_in(0, step / 100);
        tl_entry *entry = tl_table_find(&table, &key, sizeof key);
        assert_int_equal(entry != NULL, present[key]);
        if (!entry) {
            assert_memory_equal(tl_table_insert(&table, &key, sizeof key)->key, &key, sizeof key);
            present[key] = true;
            count++;
        } else if (random_in(0, 2)) {
            assert_ptr_equal(tl_table_insert(&table, &key, sizeof key), entry);
        } else {
            tl_table_detach(&table, entry);
            free(entry);
            present[key] = false;
            count--;
        }
        assert_int_equal(table.count, count);
    }
    tl_table_clear(&table, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(follows_random_changes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
