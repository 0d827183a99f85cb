/* Lets each allocation of the jobs on versions fail in turn. A job that fails must leave the old
 * version or the new one, and leak nothing. */
#include <stdlib.h>

#include "faults.h"
#include "runtime/future.h"
#include "support.h"

enum { ROWS = 3, COLUMNS = 600, COUNT = ROWS * COLUMNS, OLD = 1, NEW = 2 };

static tl_context *context;
/* Made beforehand, since the helpers of tests allocate too. */
static struct {
    const char *top, *array, *old, *old_url, *part;
} place;

static const tl_json *report_of(tl_future *job)
{
    const char *report = tl_future_text(job, ERR);
    assert_non_null(report);
    const tl_json *json = tl_json_literal(&test_arena, report);
    tl_future_release(job);
    return json;
}

static const tl_json *log_of_array(void)
{
    return report_of(tl_history_log_async(place.array, NULL, context));
}

static void make_source(const char *url, int value)
{
    static const int64_t shape[] = {ROWS, COLUMNS};
    uint8_t data[COUNT];
    const tl_open_options options = {.flags = TL_CREATE,
                                     .context = context,
                                     .dtype = tl_dtype_find("uint8"),
                                     .shape = shape,
                                     .rank = 2};
    const tl_buffer all =
        tl_buffer_dense(memset(data, value, COUNT), options.dtype, 2, shape, TL_ORDER_C);
    tl_array *array;
    OK(tl_array_open(url, &options, &array, ERR));
    OK(tl_array_write(array, &all, ERR));
    tl_array_release(array);
}

static bool equals(const char *source)
{
    return tl_json_is_true(
        tl_json_get(report_of(tl_diff_async(source, place.array, NULL, context)), "equal"));
}

#define LAYOUT "\"chunks\":\"1,600\",\"codec\":\"none\",\"overwrite\":true"

/* The array has held OLD, and now holds NEW. A copy of OLD to it is partly done. */
static void prepare(void)
{
    tl_context_release(context);
    OK(tl_context_create(NULL, NULL, &context, ERR));
    make_source("memory://old", OLD);
    make_source("memory://new", NEW);
    place.top = text("memory://db/|%s:", test_variant);
    place.array = text("%sa", place.top);
    report_of(tl_copy_async("memory://old", place.array, "{" LAYOUT "}", context));
    const tl_json *entry = tl_json_at(tl_json_get(log_of_array(), "versions"), 0);
    place.old = tl_json_get(entry, "version")->text;
    place.old_url = tl_json_get_str(entry, "url");
    report_of(tl_copy_async("memory://new", place.array, "{" LAYOUT "}", context));
    const tl_json *begun = report_of(
        tl_copy_async("memory://old", place.array, "{" LAYOUT ",\"step\":\"begin\"}", context));
    place.part = text("{" LAYOUT ",\"step\":\"part\",\"part\":%s}",
                      tl_json_spell(&test_arena, tl_json_at(tl_json_get(begun, "parts"), 0)));
    report_of(tl_copy_async("memory://old", place.array, place.part, context));
}

enum { RESTORE_ALL, RESTORE_ARRAY, RESUME, PART, LOG, CHANGES, DIFF, TAG, JOBS };

static tl_future *start(int job)
{
    switch (job) {
    case RESTORE_ALL: return tl_history_restore_async(place.top, place.old, NULL, context);
    case RESTORE_ARRAY: return tl_history_restore_async(place.array, place.old, NULL, context);
    case RESUME: return tl_copy_async("memory://old", place.array, "{" LAYOUT "}", context);
    case PART: return tl_copy_async("memory://old", place.array, place.part, context);
    case LOG: return tl_history_log_async(place.array, NULL, context);
    case CHANGES: return tl_history_changes_async(place.top, NULL, NULL, context);
    case DIFF: return tl_diff_async(place.old_url, place.array, NULL, context);
    default: return tl_history_tag_async(place.top, "name", NULL, context);
    }
}

static int64_t count_versions(void)
{
    int64_t total = 0;
    assert_true(tl_json_to_int(tl_json_get(log_of_array(), "total"), &total));
    return total;
}

/* TENSORLITH_THOROUGH=1 takes every allocation, and otherwise it is a seeded share. */
static void a_failed_allocation_leaves_a_whole_version(void)
{
    const int64_t longest_step = getenv("TENSORLITH_THOROUGH") ? 1 : 240;
    for (int job = 0; job < (tl_streq(test_variant, "ocdbt") ? TAG : JOBS); job++) {
        bool fired = true;
        for (int64_t moment = 0; fired; moment += random_in(1, longest_step)) {
            prepare();
            const int64_t before = count_versions();
            fault_arm((fault){.sites = AT_ALLOCATION, .after = moment});
            const tl_code rc = tl_future_consume(start(job), ERR);
            fired = fault_disarm();
            if (!fired) OK(rc);
            const int64_t added = count_versions() - before;
            assert_in_range(added, !rc && job <= RESUME, job <= RESUME);
            assert_true(equals(added ? "memory://old" : "memory://new"));
        }
    }
    tl_context_release(context);
    context = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(a_failed_allocation_leaves_a_whole_version, "ocdbt"),
        TEST_WITH(a_failed_allocation_leaves_a_whole_version, "icechunk"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
