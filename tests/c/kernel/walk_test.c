/* Compares strided copies with a loop that moves one byte at a time. */
#include "support.h"

#include "kernel/walk.h"

typedef struct side {
    int64_t strides[3], first, size;
    char *memory;
} side;

/* Unaligned, with the dimensions in any order, and at times padded or reversed. */
static side random_side(const int64_t *shape, int element_size)
{
    side s = {.first = 1, .size = random_in(0, 5) ? element_size : 2 * element_size};
    const int64_t inner = random_in(0, 2), turn = random_in(1, 2);
    for (int i = 0; i < 3; i++) {
        const int64_t d = (inner + i * turn) % 3;
        const bool reversed = random_in(0, 7) == 0;
        s.strides[d] = reversed ? -s.size : s.size;
        s.first += reversed ? (shape[d] - 1) * s.size : 0;
        s.size *= shape[d] + (random_in(0, 3) == 0);
    }
    s.memory = random_bytes(++s.size);
    return s;
}

static int64_t offset_of(const side *s, const int64_t *shape, int64_t i)
{
    return s->first + i / shape[2] / shape[1] * s->strides[0] +
           i / shape[2] % shape[1] * s->strides[1] + i % shape[2] * s->strides[2];
}

static void store_naively(const tl_dtype *type, bool swap, char *to, const char *from)
{
    const int part = type->kind == TL_KIND_COMPLEX ? type->size / 2 : type->size;
    for (int b = 0; b < type->size; b++) to[b] = from[swap ? b ^ (part - 1) : b];
    if (type->kind == TL_KIND_BOOL) *to = (char)(*to != 0);
    if (type->kind == TL_KIND_INT && type->bits < 8) *to = (char)(*to & ((1 << type->bits) - 1));
}

static void walks_move_every_element_and_nothing_else(void)
{
    const tl_dtype *type = tl_dtype_find(test_variant);
    for (int round = 0; round < 120; round++) {
        const int64_t longest = round % 30 == 0 ? 300 : round % 3 ? 70 : 5;
        const int64_t shape[] = {random_in(1, 3), random_in(1, longest), random_in(1, longest)};
        const side to = random_side(shape, type->size);
        side from = random_side(shape, type->size);
        if (round % 7 == 0) from.strides[random_in(0, 2)] = 0;
        const bool swap = round % 4 == 1;
        char *expected = memcpy(zeroed(to.size), to.memory, (size_t)to.size);
        for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; i++)
            store_naively(type, swap, expected + offset_of(&to, shape, i),
                          from.memory + offset_of(&from, shape, i));
        tl_walk walk = {0};
        for (int d = 0; d < 3; d++)
            tl_walk_add(&walk, (tl_line){shape[d], to.strides[d], from.strides[d]});
        tl_walk_simplify(&walk);
        const tl_element_op op = tl_op_store(type, swap);
        (round % 4 < 2 ? tl_walk_stream : tl_walk_run)(&walk, to.memory + to.first,
                                                       from.memory + from.first, &op);
        assert_true(memcmp(to.memory, expected, (size_t)to.size) == 0);
    }
}

static void pixels_and_planes_of_a_few_channels(void)
{
    for (int round = 0; round < 200; round++) {
        const int size = 1 << round % 4;
        const int64_t count = random_in(2, 5), pixels = random_in(2, 150),
                      plane = (pixels + 1) * size;
        const char *planes = random_bytes(count * plane - size);
        char *joined = zeroed(pixels * count * size), *split = zeroed(count * plane - size);
        const tl_element_op copy = {.size = size};
        tl_walk_run(&(tl_walk){2, {{pixels, count * size, size}, {count, size, plane}}}, joined,
                    planes, &copy);
        tl_walk_run(&(tl_walk){2, {{count, plane, size}, {pixels, size, count * size}}}, split,
                    joined, &copy);
        for (int64_t i = 0; i < pixels * count; i++) {
            const int64_t at = i % count * plane + i / count * size;
            assert_memory_equal(joined + i * size, planes + at, (size_t)size);
            assert_memory_equal(split + at, planes + at, (size_t)size);
        }
        tl_walk_run(&(tl_walk){1, {{pixels, size, count * size}}}, split,
                    joined + (count - 1) * size, &copy);
        assert_memory_equal(split, planes + (count - 1) * plane, (size_t)(pixels * size));
    }
}

static void streamed_rows_start_and_end_anywhere(void)
{
    for (int round = 0; round < 400; round++) {
        const int64_t unit = round % 2 ? 1 : TL_CACHE_LINE, rows = random_in(1, 4);
        const int64_t bytes = random_in(1, 3000 / unit) * unit,
                      pitch = bytes + random_in(1, 9) * unit;
        const int64_t size = rows * pitch + 2 * TL_CACHE_LINE;
        const char *from = random_bytes(rows * bytes);
        char *to = zeroed(size), *expected = zeroed(size);
        const int64_t first = (int64_t)(-(uintptr_t)to % TL_CACHE_LINE) + random_in(0, 63) / unit;
        for (int64_t r = 0; r < rows; r++)
            memcpy(expected + first + r * pitch, from + r * bytes, (size_t)bytes);
        const tl_walk walk = {2, {{rows, pitch, bytes}, {bytes, 1, 1}}};
        tl_walk_stream(&walk, to + first, from, &(tl_element_op){.size = 1});
        assert_true(memcmp(to, expected, (size_t)size) == 0);
    }
}

static void streamed_operations_take_rows_of_any_length(void)
{
    const tl_dtype *type = tl_dtype_find("uint32");
    const tl_element_op swap = tl_op_store(type, true);
    for (int round = 0; round < 100; round++) {
        const int64_t count = random_in(1, 5000), first = random_in(0, 70),
                      size = first + 4 * count + 9;
        const char *from = random_bytes(4 * count);
        char *to = zeroed(size), *expected = zeroed(size);
        for (int64_t i = 0; i < count; i++)
            store_naively(type, true, expected + first + 4 * i, from + 4 * i);
        tl_walk_stream(&(tl_walk){1, {{count, 4, 4}}}, to + first, from, &swap);
        assert_true(memcmp(to, expected, (size_t)size) == 0);
    }
}

/* Elements that straddle cache lines leave a last part that ends before its first line does. */
static void a_streamed_operation_ends_with_its_row(void)
{
    const tl_dtype *type = tl_dtype_find("uint32");
    const tl_element_op swap = tl_op_store(type, true);
    enum { MOST = 1060, ROOM = 4 * MOST + 3 * TL_CACHE_LINE };
    const char *from = random_bytes(4L * MOST), *zeros = zeroed(ROOM);
    for (int64_t count = 1000; count <= MOST; count++)
        for (int first = 0; first < 4; first++) {
            char *to = zeroed(ROOM);
            tl_walk_stream(&(tl_walk){1, {{count, 4, 4}}}, to + first, from, &swap);
            const int64_t end = first + 4 * count;
            assert_int_equal(to[end - 1], from[4 * count - 4]);
            assert_true(memcmp(to + end, zeros, (size_t)(ROOM - end)) == 0);
        }
}

static void one_changed_byte_is_noticed(void)
{
    for (int round = 0; round < 1000; round++) {
        const int size = 1 << round % 5;
        const int64_t count = random_in(1, round % 50 < 5 ? 40000 : 100);
        const char *element = round % 3 ? random_bytes(size) : zeroed(size);
        char *line = zeroed(count * size);
        tl_fill(line, count, element, size);
        for (int64_t i = 0; i < count * size; i++) assert_true(line[i] == element[i % size]);
        assert_true(tl_all_equal(line, count, element, size));
        const int64_t changed = random_in(0, count * size - 1);
        line[changed] ^= 1;
        assert_false(tl_all_equal(line, count, element, size));
        const tl_walk even = {1, {{(count + 1) / 2, 0, 2 * (int64_t)size}}};
        assert_int_equal(tl_walk_all_equal(&even, line, element, size), changed / size % 2);
    }
}

#define WALK(type) TEST_WITH(walks_move_every_element_and_nothing_else, type)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WALK("bool"),
        WALK("int4"),
        WALK("uint8"),
        WALK("uint16"),
        WALK("float32"),
        WALK("int64"),
        WALK("complex64"),
        WALK("complex128"),
        TEST(one_changed_byte_is_noticed),
        TEST(pixels_and_planes_of_a_few_channels),
        TEST(streamed_rows_start_and_end_anywhere),
        TEST(streamed_operations_take_rows_of_any_length),
        TEST(a_streamed_operation_ends_with_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
