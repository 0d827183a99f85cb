/* Checks searches by prefix against a pass over the whole table. */
#include "util/key_index.h"

#include <stdlib.h>

#include "support.h"

static void random_key(char *key, int64_t longest)
{
    for (int64_t left = random_in(0, longest); left--;) *key++ = "ab/.\xff"[random_in(0, 4)];
    *key = '\0';
}

static bool is_set(const void *value)
{
    return value;
}

static void check_search(tl_key_index *index, const tl_table *table)
{
    char prefix[4];
    random_key(prefix, 3);
    const size_t length = strlen(prefix);
    const tl_key_query query = {.prefix = prefix,
                                .skipped = (size_t)random_in(0, (int64_t)length),
                                .shallow = random_in(0, 1),
                                .accepts = random_in(0, 1) ? is_set : NULL};
    tl_table found = {0}, expected = {0};
    assert_true(tl_key_index_search(index, table, query, &found));
    for (const tl_entry *entry = table->oldest; entry; entry = entry->newer) {
        if (strncmp(entry->key, prefix, length) != 0 || (query.accepts && !entry->value)) continue;
        size_t end = query.shallow ? length + strcspn(entry->key + length, "/") : entry->length;
        end += end < entry->length;
        const char *key = entry->key + query.skipped;
        assert_non_null(tl_table_find(&found, key, end - query.skipped));
        tl_table_insert(&expected, key, end - query.skipped);
    }
    assert_int_equal(found.count, expected.count);
    tl_table_clear(&found, NULL);
    tl_table_clear(&expected, NULL);
}

static void searches_agree_with_a_pass_over_all_keys(void)
{
    tl_table table = {0};
    tl_key_index index = {0};
    for (int round = 0; round < 10000; round++) {
        char key[8];
        random_key(key, 7);
        tl_entry *entry = tl_table_find(&table, key, strlen(key));
        if (entry) {
            tl_key_index_detach(&index, &table, entry);
            free(entry);
        } else {
            tl_table_insert(&table, key, strlen(key))->value = round % 3 ? &table : NULL;
        }
        if (round % 10 == 0) check_search(&index, &table);
    }
    assert_non_null(index.newest);
    for (tl_entry *entry; (entry = table.newest); free(entry))
        tl_key_index_detach(&index, &table, entry);
    assert_null(index.newest);
    for (int level = 0; level < TL_KEY_INDEX_LEVELS; level++) assert_null(index.first[level]);
    tl_table_clear(&table, NULL);
}

static void whole_listings_build_no_index(void)
{
    tl_table table = {0}, found = {0};
    tl_key_index index = {0};
    for (int i = 0; i < 1000; i++) tl_table_insert(&table, text("%03d", i), 3);
    for (int i = 0; i < 50; i++)
        assert_true(tl_key_index_search(&index, &table, (tl_key_query){.prefix = ""}, &found));
    assert_int_equal(found.count, 1000);
    assert_null(index.newest);
    tl_table_clear(&found, NULL);
    tl_table_clear(&table, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(searches_agree_with_a_pass_over_all_keys),
        TEST(whole_listings_build_no_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
