/* The flat codec reads the right elements from near and far objects, packed or not. */
#include "codec/flat.h"

#include <stdatomic.h>

#include "kernel/bits.h"
#include "support.h"

enum { LEAD = 5 };

typedef struct source {
    tl_object base;
    const char *data;
    _Atomic int64_t calls, bytes;
} source;

static tl_code read_source(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    source *self = (source *)object;
    self->calls++;
    for (const tl_range *r = ranges; r < ranges + count; r++) {
        if (r->offset < LEAD || r->size > object->size - r->offset)
            return tl_invalid(err, "A range lies outside");
        memcpy(r->to, self->data + r->offset, (size_t)r->size);
        self->bytes += r->size;
    }
    return TL_OK;
}

typedef struct fixture {
    const tl_codec *codec;
    const char *values;
    source file;
} fixture;

static fixture *fixture_of(const int64_t shape[static 3], int bits, bool far)
{
    static const tl_object_ops ops = {read_source};
    const int64_t count = tl_product(3, shape, 1), size = count * bits / 8;
    fixture *f = zeroed(sizeof *f);
    char *values = random_bytes(count), *stored = zeroed(LEAD + size);
    for (int64_t i = 0; i < count; i++) values[i] = (char)(values[i] & ((1 << bits) - 1));
    tl_pack_bits(bits, stored + LEAD, values, count);
    const tl_codec like = {.dtype = tl_dtype_find("uint8"),
                           .rank = 3,
                           .shape = {shape[0], shape[1], shape[2]},
                           .order = {0, 1, 2}};
    OK(tl_flat_codec(&test_arena, &like, (tl_byte_order){0}, bits % 8, 0, &f->codec, ERR));
    f->values = values;
    f->file = (source){{1, &ops, LEAD + size, .is_remote = far}, stored};
    return f;
}

static void check(fixture *f, const tl_selection *s)
{
    const int64_t count = tl_selection_count(s);
    char *got = zeroed(count), *expected = zeroed(count);
    tl_selection_load(s, expected, (tl_block){(char *)f->values, 0, tl_flat_of(f->codec)->strides},
                      &(tl_element_op){.size = 1});
    const tl_stored stored = {&f->file.base, LEAD, f->file.base.size - LEAD};
    OK(f->codec->ops->read(f->codec, &(tl_chunk_options){""}, stored, s, got, ERR));
    assert_true(memcmp(got, expected, (size_t)count) == 0);
}

static tl_axis random_axis(int d, int64_t extent, int64_t stride, int64_t *start)
{
    const int64_t step = random_in(0, 2) ? 1 : random_in(1, extent);
    *start = random_in(0, 1) * random_in(0, extent - 1);
    const int64_t most = tl_ceil_div(extent - *start, step);
    tl_axis axis = {random_in(0, 1) ? most : random_in(1, most), tl_bit(d), step, stride};
    if (random_in(0, 4)) return axis;
    axis.count = random_in(1, 9);
    int64_t *points = zeroed(2 * axis.count * (int64_t)sizeof *points);
    for (int64_t i = 0; i < axis.count; i++) {
        points[2 * i] = random_in(0, extent - 1 - *start);
        points[2 * i + 1] = i * stride;
    }
    axis.points = points;
    return axis;
}

static void random_selections(void)
{
    static const int64_t shape[] = {4, 700, 3101};
    for (int bits = 4; bits <= 8; bits += 2) {
        fixture *f = fixture_of(shape, bits, tl_streq(test_variant, "far"));
        for (int round = 0; round < 12; round++) {
            tl_selection s = {3, 3};
            int64_t stride = 1;
            for (int d = 3; d-- > 0; stride *= s.axes[d].count)
                s.axes[d] = random_axis(d, shape[d], stride, &s.start[d]);
            check(f, &s);
        }
        tl_selection all;
        tl_selection_of_box(&(tl_box){3, {0}, {4, 700, 3101}}, tl_flat_of(f->codec)->strides, &all);
        check(f, &all);
    }
}

static void remote_runs_go_in_one_call(void)
{
    fixture *f = fixture_of((int64_t[]){3, 200, 20000}, 8, true);
    tl_selection columns;
    tl_selection_of_box(&(tl_box){3, {0, 0, 50}, {3, 200, 10}}, (int64_t[]){2000, 10, 1}, &columns);
    check(f, &columns);
    assert_int_equal(f->file.calls, 1);
    assert_int_equal(f->file.bytes, 6000);
}

static void bits_start_at_the_low_end(void)
{
    char packed[3];
    tl_pack_bits(6, packed, "\x01\x02\x03\xff", 4);
    assert_memory_equal(packed, "\x81\x30\xfc", 3);
    tl_pack_bits(4, packed, "\x01\x02\x03", 3);
    assert_memory_equal(packed, "\x21\x03", 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(random_selections, "near"),
        TEST_WITH(random_selections, "far"),
        TEST(remote_runs_go_in_one_call),
        TEST(bits_start_at_the_low_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
