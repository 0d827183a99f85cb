/* Jobs on arrays, views and groups that are open. */
#include "reports.h"

#include "faults.h"
#include "ops/job.h"
#include "tensorlith/operand.h"

static tl_array *in_memory(uint8_t *values, int64_t count)
{
    tl_array *array;
    const tl_buffer buffer = tl_buffer_dense(values, tl_dtype_find("uint8"), 1, &count, TL_ORDER_C);
    OK(tl_array_from_buffer(&buffer, TL_READ, NULL, NULL, NULL, &array, ERR));
    return keep_array(array);
}

static void copies_a_view_of_memory_and_a_store(void)
{
    uint8_t values[] = {1, 2, 3, 4};
    tl_array *stored =
                 create_array("s", "zarr3", "'schema':{'dtype':'uint8','domain':{'shape':[4]}}"),
             *joined, *wide;
    write_box(stored, (int64_t[]){0}, (int64_t[]){4}, (uint8_t[]){5, 6, 7, 8});
    const tl_layer layers[] = {{.array = in_memory(values, 4)}, {.array = stored}};
    OK(tl_array_concat(layers, 2, tl_dim_at(0), NULL, &joined, ERR));
    OK(tl_array_cast(keep_array(joined), tl_dtype_find("int32"), &wide, ERR));
    const tl_operand source = {.array = wide, .attributes = "{\"a\":1}"};
    tl_future *copy = tl_copy_from_async(&source, in_folder("t.zarr"), NULL, NULL);
    tl_array_release(wide);
    expect_json(report_of(copy), "{'arrays':[{'dtype':'int32','shape':[8]}]}");
    const tl_operand target = {.spec = in_folder("t.zarr")},
                     wanted = {.array = in_memory((uint8_t[]){1, 2, 3, 4, 5, 6, 7, 9}, 8)};
    expect_json(report_of(tl_diff_from_async(&target, &wanted, NULL, NULL)),
                "{'arrays':[{'different':1,'first':[{'position':[7],'a':8,'b':9}]}]}");
    expect_json(report_of(tl_verify_from_async(&(tl_operand){.array = stored}, NULL, NULL)),
                "{'ok':true,'chunks':1}");
    EXPECT(TL_INVALID_ARGUMENT,
           tl_future_consume(tl_copy_from_async(&(tl_operand){.array = joined}, in_folder("s"),
                                                "{\"overwrite\":true}", NULL),
                             ERR));
}

static void a_failed_allocation_is_an_error(void)
{
    static uint8_t values[8];
    tl_array *sparse = create_array("s", "zarr3",
                                    "'schema':{'dtype':'uint8','domain':{'shape':[64]},"
                                    "'chunk_layout':{'chunk':{'shape':[4]}}}"),
             *joined, *wide, *half;
    write_box(sparse, (int64_t[]){9}, (int64_t[]){1}, (uint8_t[]){5});
    const tl_layer layers[] = {{.array = in_memory(values, 8)}, {.array = sparse}};
    OK(tl_array_concat(layers, 2, tl_dim_at(0), NULL, &joined, ERR));
    OK(tl_array_cast(keep_array(joined), tl_dtype_find("int32"), &wide, ERR));
    OK(tl_array_downsample(keep_array(wide), (int64_t[]){2}, "max", &half, ERR));
    const tl_operand view = {.name = "half", .array = keep_array(half), .attributes = "{}"},
                     members[] = {{.name = "inner", .members = &view, .member_count = 1},
                                  {.name = "stored", .array = sparse}},
                     group = {.members = members, .member_count = 2, .attributes = "{\"a\":1}"},
                     source = tl_streq(test_variant, "group") ? group : view;
    bool fired = true;
    for (int64_t n = 0; fired; n++) {
        tl_context *context;
        OK(tl_context_create(NULL, NULL, &context, ERR));
        fault_arm((fault){.sites = AT_ALLOCATION, .after = n});
        const tl_code rc = tl_future_consume(
            tl_copy_from_async(&source, "memory://t/", "{\"chunks\":4}", context), ERR);
        fired = fault_disarm();
        if (!fired || rc != TL_RESOURCE_EXHAUSTED) OK(rc);
        if (!rc)
            expect_json(report_of(tl_diff_from_async(&source, &(tl_operand){.spec = "memory://t/"},
                                                     NULL, context)),
                        "{'equal':true}");
        tl_context_release(context);
    }
}

static void refuses_what_is_no_operand(void)
{
    tl_array *array = in_memory((uint8_t[]){1}, 1);
    const tl_operand twins[] = {{.name = "a", .array = array}, {.name = "a", .array = array}};
    tl_operand loop = {.name = "a", .member_count = 1};
    loop.members = &loop;
    const tl_operand bad[] = {
        {0},
        {.spec = "a", .array = array},
        {.array = array, .attributes = "1"},
        {.array = array, .members = twins},
        {.members = twins, .member_count = 2},
        {.members = &(tl_operand){.array = array}, .member_count = 1},
        {.members = &(tl_operand){.name = "a", .spec = "a"}, .member_count = 1},
        loop};
    for (size_t i = 0; i < TL_COUNT(bad); i++)
        EXPECT(TL_INVALID_ARGUMENT,
               tl_future_consume(tl_copy_from_async(&bad[i], in_folder("t"), NULL, NULL), ERR));
    EXPECT(TL_INVALID_ARGUMENT,
           tl_future_consume(tl_copy_from_async(&(tl_operand){.array = array}, in_folder("t"),
                                                "{\"step\":\"begin\"}", NULL),
                             ERR));
    expect_message("has no \"step\"");
}

static tl_code expect_limits(void *job, tl_future *future, tl_error *err)
{
    const tl_semaphore *compute = tl_work_current()->limits.compute;
    return tl_pool_budget() == 3000000 && compute && compute->limit == 1
               ? TL_OK
               : tl_invalid(err, "The job has other limits");
}

static void a_job_runs_under_the_limits_of_its_context(void)
{
    tl_context *context;
    OK(tl_context_create(
        text("{'memory_limit':{'total_bytes_limit':3000000},'data_copy_concurrency':{'limit':1}}"),
        NULL, &context, ERR));
    tl_job *job = tl_job_create(sizeof *job, context);
    tl_context_release(context);
    OK(tl_future_consume(tl_job_start(job, expect_limits), ERR));
}

static atomic_int holders;

static tl_code hold_alone(void *arg, tl_error *err)
{
    const bool is_alone = ++holders == 1;
    const tl_code rc = tl_work_sleep(0.02, err);
    holders--;
    return is_alone ? rc : tl_invalid(err, "Another job holds most of the memory too");
}

static tl_code take_most_memory(void *arg, tl_future *future, tl_error *err)
{
    tl_job *job = arg;
    tl_job_choose_budget(job, (tl_limits){0}, false, 0);
    return tl_job_run_in_budget(job, job->memory.limit / 3 * 2, hold_alone, NULL, err);
}

static void jobs_in_one_context_share_its_memory(void)
{
    tl_context *context;
    tl_future *jobs[4];
    OK(tl_context_create(text("{'memory_limit':{'total_bytes_limit':30000000}}"), NULL, &context,
                         ERR));
    for (size_t i = 0; i < TL_COUNT(jobs); i++)
        jobs[i] = tl_job_start(tl_job_create(sizeof(tl_job), context), take_most_memory);
    tl_context_release(context);
    for (size_t i = 0; i < TL_COUNT(jobs); i++) OK(tl_future_consume(jobs[i], ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(copies_a_view_of_memory_and_a_store),
        TEST_WITH(a_failed_allocation_is_an_error, "view"),
        TEST_WITH(a_failed_allocation_is_an_error, "group"),
        TEST(refuses_what_is_no_operand),
        TEST(a_job_runs_under_the_limits_of_its_context),
        TEST(jobs_in_one_context_share_its_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
