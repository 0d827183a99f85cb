/* Runs of checkpoints with tied weights, and parts that share the work, through the C API. */
#include "support.h"

#include "faults.h"
#include "runtime/future.h"

static tl_context *context;

static const char *place(const char *name)
{
    if (tl_streq(test_variant, "memory")) return text("memory://run/%s", name);
    if (tl_streq(test_variant, "file")) return text("%s/run/%s", test_folder, name);
    return text("{'driver':'kvstack','layers':[{'base':'file://%s/'}],'path':'run/%s'}",
                test_folder, name);
}

static const char *new_run(void)
{
    tl_context_release(context);
    OK(tl_context_create("{\"file_io_sync\":false}", NULL, &context, ERR));
    return place("");
}

static tl_named_tensor bytes_of(const char *name, int64_t start, int64_t count)
{
    static const int64_t shape[] = {6}, origins[] = {0, 1, 2, 3, 4, 5};
    const tl_buffer buffer =
        tl_buffer_dense(&"abcdef"[start], tl_dtype_find("uint8"), 1, &count, TL_ORDER_C);
    return count == 6 ? (tl_named_tensor){name, buffer}
                      : (tl_named_tensor){name, buffer, shape, &origins[start]};
}

#define TREE                                                                                       \
    "'tree':{'dict':[['head',{'tied':'w'}],['w','tensor'],['key',{'random_key':'r'}],"             \
    "['pair',{'tuple':[{'field':['count',{'value':1}]}]}]]}"

static tl_code save(const char *run, const tl_named_tensor *tensors, size_t count,
                    const char *options)
{
    return tl_future_consume(tl_save_async(tensors, count, run, options, context, NULL), ERR);
}

static tl_code save_whole(const char *run, const char *options)
{
    return save(run, (tl_named_tensor[]){bytes_of("w", 0, 6), bytes_of("key", 0, 6)}, 2, options);
}

static void expect_steps(const char *run, const char *steps)
{
    tl_future *listing = tl_manager_steps_async(run, NULL, context);
    OK(tl_future_result(listing, ERR));
    const char *found = "";
    for (const char *at = tl_future_value(listing); (at = strstr(at, "step-")); at++)
        found = text("%s %ld", found, strtol(at + 5, NULL, 10));
    assert_string_equal(found, steps);
    tl_future_release(listing);
}

static void expect_tied(const char *path)
{
    tl_future *loading = tl_load_async(path, NULL, context);
    OK(tl_future_result(loading, ERR));
    const tl_checkpoint *loaded = tl_future_value(loading);
    assert_int_equal(loaded->count, 3);
    assert_memory_equal(loaded->ties, ((size_t[]){0, 0, 2}), 3 * sizeof(size_t));
    assert_ptr_equal(loaded->buffers[0].data, loaded->buffers[1].data);
    for (int i = 0; i < 3; i++) assert_memory_equal(loaded->buffers[i].data, "abcdef", 6);
    tl_future_release(loading);
}

static void keeping(void)
{
    const char *run = new_run();
    expect_steps(run, "");
    for (int step = 8; step < 14; step++)
        OK(save_whole(run, text("{" TREE ",'step':%d,'keep_last':2,'keep_every':5}", step)));
    expect_steps(run, " 10 12 13");
    OK(tl_future_consume(tl_manager_prune_async(run, "{\"keep_last\":1}", context), ERR));
    expect_steps(run, " 13");
    expect_tied(place("step-13"));
    EXPECT(TL_INVALID_ARGUMENT, save_whole(run, text("{" TREE ",'keep_last':2}")));
}

static tl_code finalize(const char *run)
{
    return tl_future_consume(tl_finalize_async(run, "{\"staging\":\"new\",\"step\":2}", context),
                             ERR);
}

static void sharing_the_work(void)
{
    const char *run = new_run(), *form = "{" TREE ",'step':%d,'staging':'%s','part':%d,'parts':2}";
    const tl_named_tensor ends[] = {bytes_of("w", 0, 2), bytes_of("w", 4, 2)};
    const tl_named_tensor rest[] = {bytes_of("w", 2, 2), bytes_of("key", 0, 6)};
    uint32_t sum;
    OK(tl_tensor_checksum(&rest[1], &sum, ERR));
    assert_int_equal(sum, 0x4b8e39ef);
    for (int step = 1; step < 3; step++) OK(save(run, rest, 2, text(form, step, "killed", 1)));
    OK(save(run, ends, 2, text(form, 2, "new", 0)));
    OK(save(run, rest, 1, text(form, 2, "new", 1)));
    EXPECT(TL_FAILED_PRECONDITION, finalize(run));
    expect_message("No part has tensor \"key\"");
    EXPECT(TL_INVALID_ARGUMENT,
           save(run, (tl_named_tensor[]){bytes_of("head", 0, 6)}, 1, text(form, 2, "new", 1)));
    OK(save(run, rest, 2, text(form, 2, "new", 1)));
    OK(finalize(run));
    expect_steps(run, " 2");
    expect_tied(place("step-2"));
    assert_int_equal(count_files("claim") + count_files(".__lock"), 0);
}

/* Whatever fails, the highest step loads, and the next save clears up. */
static void without_memory(void)
{
    const char *run = new_run();
    int step = 0;
    for (int round = 0, fired = true; fired; round += (int)random_in(1, 80)) {
        const char *options = text("{" TREE ",'step':%d,'keep_last':1}", ++step);
        fault_arm((fault){AT_ALLOCATION, round});
        const tl_code rc = save_whole(run, options);
        fired = fault_disarm();
        if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
        OK(save_whole(run, text("{" TREE ",'step':%d,'keep_last':1}", ++step)));
        expect_steps(run, text(" %d", step));
    }
    expect_tied(place(text("step-%d", step)));
    assert_int_equal(count_files("c.0"), tl_streq(test_variant, "memory") ? 0 : 2);
}

#define STORES(f) TEST_WITH(f, "file"), TEST_WITH(f, "memory"), TEST_WITH(f, "bare")

int main(void)
{
    const struct CMUnitTest tests[] = {STORES(keeping), STORES(sharing_the_work),
                                       STORES(without_memory)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tl_context_release(context);
    return failed;
}
