/* Tables of references. */
#include "stores/refs/refs.h"

#include "support.h"

static void a_table_gives_back_its_ranges(void)
{
    enum { COUNT = 3000 };
    int64_t offsets[COUNT], sizes[COUNT], offset = 0, size = 0;
    tl_reference_table table = {0};
    for (int i = 0; i < COUNT; i++) {
        offsets[i] = offset = random_in(0, 4) ? offset + size : random_in(0, 99);
        sizes[i] = size = random_in(0, 4) ? size : random_in(0, 3);
        OK(tl_reference_table_add(&table, offset, size, ERR));
    }
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(tl_reference_table_at(&table, i).offset, offsets[i]);
        assert_int_equal(tl_reference_table_at(&table, i).size, sizes[i]);
    }
    free(table.runs.data);
}

static void adjacent_ranges_of_one_size_take_no_memory(void)
{
    tl_reference_table table = {0};
    OK(tl_reference_table_add(&table, 8, 4, ERR));
    const size_t used = table.runs.length;
    for (int i = 1; i < 1000; i++) OK(tl_reference_table_add(&table, 8 + 4 * i, 4, ERR));
    assert_int_equal(table.runs.length, used);
    assert_int_equal(tl_reference_table_at(&table, 999).offset, 4004);
    free(table.runs.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(a_table_gives_back_its_ranges),
                                       TEST(adjacent_ranges_of_one_size_take_no_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
