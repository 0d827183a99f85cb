/* Checks byte and bit planes against their definitions. */
#include "support.h"

#include "kernel/shuffle.h"

static int bit_at(const char *data, int64_t index)
{
    return (unsigned char)data[index / 8] >> index % 8 & 1;
}

static void bytes_go_to_their_planes(void)
{
    for (int round = 0; round < 8 * 40; round++) {
        const int size = 1 + round / 8;
        const int64_t count = round % 8 < 6 ? 1 + round % 8
                              : round % 2   ? random_in(64, 200)
                                            : random_in(7, 40);
        const char *from = random_bytes(count * size);
        char *to = zeroed(count * size);
        tl_shuffle_bytes(to, from, count, size);
        for (int64_t i = 0; i < count * size; i++)
            assert_int_equal(to[i % size * count + i / size], from[i]);
        char *back = zeroed(count * size);
        tl_unshuffle_bytes(back, to, count, size);
        assert_memory_equal(back, from, (size_t)(count * size));
    }
}

static void any_line_is_gathered_from_planes_in_either_byte_order(void)
{
    enum { COUNT = 300 };
    for (int size = 2; size <= 17; size++) {
        const char *planes = random_bytes(COUNT * size);
        const bool swap = random_in(0, 1);
        const tl_unshuffling gather = tl_op_unshuffle(COUNT, size, swap);
        const int64_t first = random_in(0, 99), step = random_in(0, 3) ? 1 : 2;
        const tl_line line = {.count = random_in(1, 100), .to = size, .from = step};
        char *to = zeroed(line.count * size);
        gather.op.run(&gather.op, to, planes + first, line);
        for (int64_t i = 0; i < line.count * size; i++) {
            const int64_t plane = swap ? size - 1 - i % size : i % size;
            assert_int_equal(to[i], planes[plane * COUNT + first + i / size * step]);
        }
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
        TEST(any_line_is_gathered_from_planes_in_either_byte_order),
        TEST(bits_go_to_their_planes_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
