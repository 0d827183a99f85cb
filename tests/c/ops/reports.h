/* For the tests of verify, diff and pyramid: their reports, and small arrays to run them on. */
#ifndef TL_TESTS_JOB_REPORTS_H
#define TL_TESTS_JOB_REPORTS_H

#include "model.h"

#include "runtime/future.h"

static inline const char *in_folder(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static inline const tl_json *parsed(const char *json)
{
    const tl_json *value;
    OK(tl_json_parse(&test_arena, json, strlen(json), &value, ERR));
    return value;
}

/* Takes over the future of a job, which must succeed with its progress complete. */
static inline const tl_json *report_of(tl_future *future)
{
    int64_t done, total;
    OK(tl_future_result(future, ERR));
    tl_future_progress(future, &done, &total);
    assert_int_equal(done, total);
    const tl_json *report = parsed(tl_future_value(future));
    tl_future_release(future);
    return report;
}

/* Whether `got` has all that `wanted` says. Objects may have more members. */
static inline bool includes(const tl_json *got, const tl_json *wanted)
{
    if (!got || !tl_json_count(wanted)) return tl_json_equal(got, wanted);
    const bool named = wanted->kind == TL_JSON_OBJECT;
    if (got->kind != wanted->kind || (!named && got->length != wanted->length)) return false;
    for (size_t i = 0; i < wanted->length; i++)
        if (!includes(named ? tl_json_get(got, tl_json_key(wanted, i)) : tl_json_at(got, i),
                      tl_json_at(wanted, i)))
            return false;
    return true;
}

static inline void expect_json(const tl_json *got, const char *wanted)
{
    if (includes(got, parsed(text("%s", wanted)))) return;
    tl_builder shown = {0};
    tl_json_print(&shown, got);
    fail_msg("%s\nlacks %s", tl_builder_keep(&shown, &test_arena), wanted);
}

/* Creates an array in the test's folder. `members` are those of its spec. */
static inline tl_array *create_array(const char *name, const char *driver, const char *members)
{
    tl_array *array;
    OK(tl_array_open(text("{'driver':'%s','kvstore':%s,%s}", driver, on_disk(name), members),
                     &(tl_open_options){.flags = TL_CREATE}, &array, ERR));
    return keep_array(array);
}

/* Writes elements in C order to a box. */
static inline void write_box(const tl_array *array, const int64_t *origin, const int64_t *shape,
                             const void *values)
{
    const int rank = tl_array_rank(array);
    tl_term terms[TL_MAX_RANK];
    tl_array *view;
    for (int d = 0; d < rank; d++) terms[d] = tl_slice(origin[d], origin[d] + shape[d], 1);
    OK(tl_array_index(array, terms, rank, TL_INDEX_DEFAULT, &view, ERR));
    const tl_buffer buffer =
        tl_buffer_dense((void *)values, tl_array_dtype(array), rank, shape, TL_ORDER_C);
    OK(tl_array_write(keep_array(view), &buffer, ERR));
}

#endif
