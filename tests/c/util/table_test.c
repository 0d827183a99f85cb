/* Checks the hash table and the cache that is built on it. */
#include "support.h"

#include "memory/lru.h"

static void table_agrees_with_an_array(void)
{
    enum { KEYS = 2000 };
    bool present[KEYS] = {0};
    size_t count = 0;
    tl_table table = {0};
    for (int round = 0; round < 20000; round++) {
        const int64_t key = random_in(0, KEYS - 1);
        tl_entry *entry = tl_table_find(&table, &key, sizeof key);
        assert_ptr_equal(entry ? entry->value : NULL, present[key] ? &present[key] : NULL);
        if (entry) {
            tl_table_detach(&table, entry);
            free(entry);
        } else {
            entry = tl_table_insert(&table, &key, sizeof key);
            entry->value = &present[key];
            assert_ptr_equal(table.newest, entry);
        }
        present[key] = !present[key];
        count = present[key] ? count + 1 : count - 1;
        assert_int_equal(table.count, count);
    }
    for (const tl_entry *entry = table.oldest; entry; entry = entry->newer) count--;
    assert_int_equal(count, 0);
    tl_table_clear(&table, NULL);
}

static void release(void *value)
{
    tl_unref(value);
}

static void cache_drops_the_least_recently_used(void)
{
    tl_refs a = 1, b = 1, c = 1;
    tl_lru cache = {.limit = 10, .release = release};
    tl_lru_put(&cache, "a", 1, &a, 4);
    tl_lru_put(&cache, "b", 1, &b, 4);
    assert_ptr_equal(tl_lru_get(&cache, "a", 1), &a);
    release(&a);
    tl_lru_put(&cache, "c", 1, &c, 4);
    assert_null(tl_lru_get(&cache, "b", 1));
    assert_true(a == 2 && b == 1 && c == 2 && cache.total == 8);
    tl_lru_put(&cache, "a", 1, &b, 1);
    assert_true(a == 1 && b == 2 && cache.total == 5);
    tl_lru_drop(&cache, NULL, NULL);
    assert_true(a == 1 && b == 1 && c == 1 && cache.total == 0);
}

static void the_order_of_use_holds_across_shards(void)
{
    enum { KEYS = 200 };
    tl_refs value = 1;
    tl_lru cache = {.limit = KEYS, .release = release};
    for (int key = 0; key < KEYS; key++) tl_lru_put(&cache, &key, sizeof key, &value, 1);
    let_files_settle(); /* The clock has ticked. */
    for (int key = 0; key < KEYS; key += 2) release(tl_lru_get(&cache, &key, sizeof key));
    tl_lru_put(&cache, "large", 5, &value, KEYS / 2);
    for (int key = 0; key < KEYS; key++)
        assert_int_equal(tl_lru_swap(&cache, &key, sizeof key, &value, NULL, 0), key % 2 == 0);
    tl_lru_drop(&cache, NULL, NULL);
    assert_true(value == 1 && cache.total == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(table_agrees_with_an_array),
        TEST(cache_drops_the_least_recently_used),
        TEST(the_order_of_use_holds_across_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
