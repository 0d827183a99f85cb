/* Recording frames: the levels' values, and what a failure at any moment leaves. */
#include "faults.h"
#include "reports.h"

enum { DEPTH = 11, HEIGHT = 13, WIDTH = 10, FRAME = HEIGHT * WIDTH };

static const char *const LAYOUT = "'chunks':[1,4,4],'shards':[3,8,8],'levels':3";

static tl_context *unsynced(void)
{
    tl_context *context;
    OK(tl_context_create(text("{'file_io_sync':false}"), NULL, &context, ERR));
    return context;
}

static tl_code record(const char *target, const char *options, tl_context *context,
                      const uint16_t *values, tl_error *err)
{
    const tl_dtype *dtype = tl_dtype_find("uint16");
    tl_image_writer *writer;
    TL_TRY(tl_image_writer_open(target, dtype, "zyx", SHAPE(TL_NONE, HEIGHT, WIDTH), options,
                                context, &writer, err));
    const tl_buffer first =
                        tl_buffer_dense((void *)values, dtype, 2, SHAPE(HEIGHT, WIDTH), TL_ORDER_C),
                    rest = tl_buffer_dense((void *)(values + FRAME), dtype, 3,
                                           SHAPE(DEPTH - 1, HEIGHT, WIDTH), TL_ORDER_C);
    tl_code rc = tl_image_writer_append(writer, &first, err);
    if (!rc) rc = tl_image_writer_append(writer, &rest, err);
    const tl_code closed = tl_image_writer_close(writer, rc ? NULL : err);
    /* A close that had no memory to start has left the recording under way. */
    if (closed) tl_image_writer_close(writer, NULL);
    tl_image_writer_release(writer);
    return rc ? rc : closed;
}

static const tl_array *open_level(const char *target, int index)
{
    tl_array *array;
    OK(tl_array_open(text("%s/%d", target, index), NULL, &array, ERR));
    return keep_array(array);
}

static const void *elements_of(const tl_array *array)
{
    const int64_t *shape = tl_array_shape(array);
    const tl_buffer all = tl_buffer_dense(zeroed(tl_product(3, shape, 2) + 1),
                                          tl_array_dtype(array), 3, shape, TL_ORDER_C);
    OK(tl_array_read(array, &all, ERR));
    return all.data;
}

static void each_level_is_the_one_before_downsampled(void)
{
    const uint16_t *values = random_bytes(2L * DEPTH * FRAME);
    const char *target = text("%s%s", in_folder("a"), test_variant);
    tl_context *context = unsynced();
    OK(record(target, text("{%s}", LAYOUT), context, values, ERR));
    EXPECT(TL_ALREADY_EXISTS, record(target, text("{%s}", LAYOUT), context, values, ERR));
    tl_context_release(context);
    assert_int_equal(tl_array_shape(open_level(target, 0))[0], DEPTH);
    assert_memory_equal(elements_of(open_level(target, 0)), values, 2L * DEPTH * FRAME);
    for (int i = 1; i < 3; i++) {
        const tl_array *level = open_level(target, i);
        tl_array *expected;
        OK(tl_array_downsample(open_level(target, i - 1), SHAPE(2, 2, 2), "mean", &expected, ERR));
        assert_memory_equal(tl_array_shape(level), tl_array_shape(keep_array(expected)),
                            3 * sizeof(int64_t));
        assert_memory_equal(elements_of(level), elements_of(expected),
                            (size_t)tl_product(3, tl_array_shape(level), 2));
    }
}

static void a_writer_takes_nothing_after_its_close(void)
{
    tl_image_writer *writer;
    const tl_buffer frame =
        tl_buffer_dense(zeroed(4), tl_dtype_find("uint8"), 2, SHAPE(2, 2), TL_ORDER_C);
    OK(tl_image_writer_open(in_folder("a"), frame.dtype, "tyx", SHAPE(2, 2, 2), NULL, NULL, &writer,
                            ERR));
    OK(tl_image_writer_append(writer, &frame, ERR));
    tl_future *closing = tl_image_writer_close_async(writer);
    EXPECT(TL_FAILED_PRECONDITION, tl_image_writer_append(writer, &frame, ERR));
    EXPECT(TL_FAILED_PRECONDITION, tl_image_writer_close(writer, ERR));
    tl_image_writer_release(writer);
    expect_json(report_of(closing), "{'frames':1,'levels':[{'path':'0','shape':[1,2,2]}],"
                                    "'warnings':['The first axis ends after 1 of its 2 steps']}");
}

/* Whatever fails, the shape spans only frames that are stored, and a success has them all. No shard
 * beyond it shows when the array grows. */
static void a_failure_leaves_finished_frames(void)
{
    const unsigned site = tl_streq(test_variant, "memory") ? AT_ALLOCATION : AT_FILE_CALL;
    const uint16_t *values = random_bytes(2L * DEPTH * FRAME);
    const char *target = in_folder("a"), *options = text("{%s}", LAYOUT);
    const int64_t stride = getenv("TENSORLITH_THOROUGH") ? 1 : 80;
    tl_context *context = unsynced();
    int partial = 0;
    for (int64_t after = 0, fired = true; fired; after += random_in(1, stride)) {
        fault_arm((fault){.sites = site, .after = after});
        const tl_code rc = record(target, options, context, values, ERR);
        fired = fault_disarm();
        tl_array *first;
        assert_true(fired || !rc);
        if (tl_array_open(in_folder("a/0"), NULL, &first, ERR)) {
            assert_int_not_equal(rc, TL_OK);
        } else {
            const int64_t depth = tl_array_shape(keep_array(first))[0];
            assert_true(rc || depth == DEPTH);
            assert_memory_equal(elements_of(first), values, (size_t)depth * 2 * FRAME);
            partial += depth > 0 && depth < DEPTH;
            tl_array *grown;
            OK(tl_array_resize(first, NULL, SHAPE(DEPTH + 1, TL_NONE, TL_NONE), 0, &grown, ERR));
            const size_t added = (size_t)(DEPTH + 1 - depth) * 2 * FRAME;
            assert_memory_equal((const uint16_t *)elements_of(keep_array(grown)) + depth * FRAME,
                                zeroed((int64_t)added), added);
        }
        remove_files("a");
    }
    tl_context_release(context);
    assert_true(partial > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(each_level_is_the_one_before_downsampled, ""),
        TEST_WITH(each_level_is_the_one_before_downsampled, "|ocdbt:a"),
        TEST(a_writer_takes_nothing_after_its_close),
        TEST_WITH(a_failure_leaves_finished_frames, "memory"),
        TEST_WITH(a_failure_leaves_finished_frames, "files"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
