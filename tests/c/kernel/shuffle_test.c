/* Checks byte and bit planes against their definitions. */
#include "support.h"

#include "kernel/shuffle.h"

static int bit_at(const char *data, int64_t index)
{
    return (unsigned char)data[index / 8] >> index % 8 & 1;
}

static void bytes_go_to_their_planes(void)
{
    for (int size = 1; size <= 9; size++) {
        const int64_t count = random_in(64, 200);
        const char *from = random_bytes(count * size);
        char *to = zeroed(count * size);
        tl_shuffle_bytes(to, from, count, size);
        for (int64_t i = 0; i < count * size; i++)
            assert_int_equal(to[i % size * count + i / size], from[i]);
    }
}

static void bits_go_to_their_planes_and_back(void)
{
    for (int size = 1; size <= 9; size++) {
        const int64_t count = 8 * random_in(65, 95), bits = 8 * size;
        const char *from = random_bytes(count * size);
        char *planes = zeroed(count * size), *back = zeroed(count * size);
        tl_shuffle_bits(planes, from, count, size);
        for (int64_t i = 0; i < count * bits; i++)
            assert_int_equal(bit_at(planes, i % bits * count + i / bits), bit_at(from, i));
        tl_unshuffle_bits(back, planes, count, size);
        assert_memory_equal(back, from, (size_t)(count * size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bytes_go_to_their_planes),
        TEST(bits_go_to_their_planes_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
