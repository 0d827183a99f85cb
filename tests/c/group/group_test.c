/* Groups, attributes and appending through the C API. */
#include "support.h"

static tl_future *done(tl_future *future)
{
    OK(tl_future_result(future, ERR));
    return future;
}

static void expect_failure(tl_code code, tl_future *future, const char *message)
{
    EXPECT(code, tl_future_result(future, ERR));
    expect_message(message);
    tl_future_release(future);
}

static void expect_text(tl_future *future, const char *expected)
{
    assert_string_equal(tl_future_value(done(future)), text("%s", expected));
    tl_future_release(future);
}

static tl_group *open_group(unsigned flags)
{
    tl_group *group;
    OK(tl_group_open(text("%s/g|%s", test_folder, test_variant), &(tl_open_options){.flags = flags},
                     &group, ERR));
    return group;
}

static tl_array *array_of(tl_future *future)
{
    tl_array *array = tl_array_retain(((tl_member *)tl_future_value(done(future)))->array);
    tl_future_release(future);
    return array;
}

static void a_hierarchy_is_built_and_found_again(void)
{
    const int64_t shape[] = {0, 2};
    int16_t values[] = {1, 2, 3, 4}, read[4];
    const tl_open_options options = {.dtype = tl_dtype_find("int16"), .shape = shape, .rank = 2};
    const tl_buffer rows = tl_buffer_dense(values, options.dtype, 2, (int64_t[]){2, 2}, TL_ORDER_C);
    tl_group *root = open_group(TL_CREATE);
    if (strcmp(test_variant, "n5") != 0) tl_future_release(done(tl_group_consolidate_async(root)));
    tl_array *array = array_of(tl_group_create_array_async(root, "x/y", NULL, &options));
    tl_future_release(done(tl_group_create_group_async(root, "empty")));
    tl_future_release(done(tl_array_append_async(array, &rows, 0)));
    expect_text(tl_array_update_attributes_async(array, text("{'a':1,'b':[2]}"), NULL),
                "{'a':1,'b':[2]}");
    expect_text(tl_array_update_attributes_async(array, text("{'c':null}"), text("['a']")),
                "{'b':[2],'c':null}");
    expect_text(tl_group_update_attributes_async(root, text("{'top':true}"), NULL), "{'top':true}");
    tl_array_release(array);
    tl_group_release(root);

    root = open_group(TL_READ);
    tl_future *future = done(tl_group_list_async(root));
    const tl_key_list *names = tl_future_value(future);
    assert_int_equal(names->count, 2);
    assert_string_equal(names->keys[0], "empty/");
    assert_string_equal(names->keys[1], "x/");
    tl_future_release(future);
    expect_text(tl_group_attributes_async(root, ""), "{'top':true}");
    expect_text(tl_group_attributes_async(root, "x/y"), "{'b':[2],'c':null}");
    array = array_of(tl_group_find_async(root, "x/y"));
    tl_group_release(root);
    const tl_buffer target = tl_buffer_dense(read, options.dtype, 2, rows.shape, TL_ORDER_C);
    OK(tl_array_read(array, &target, ERR));
    assert_memory_equal(read, values, sizeof values);
    tl_array_release(array);
}

static void bad_arguments_are_refused(void)
{
    tl_group *root = open_group(TL_CREATE);
    const int files = count_files("");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_create_group_async(root, NULL),
                   "cannot be the name");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_attributes_async(root, "../g"),
                   "cannot be the name");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_create_array_async(root, "a/b", NULL, NULL),
                   "must be specified");
    expect_failure(TL_INVALID_ARGUMENT,
                   tl_group_create_array_async(root, "a", text("{'kvstore':'memory://'}"), NULL),
                   "of its own");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_update_attributes_async(root, "[]", NULL),
                   "an object");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_update_attributes_async(root, NULL, "[1]"),
                   "list of names");
    expect_failure(TL_INVALID_ARGUMENT, tl_group_open_async("a.json|json:", NULL), "has no groups");
    assert_int_equal(count_files(""), files);
    tl_group_release(root);
}

#define EVERY_FORMAT(f) TEST_WITH(f, "zarr2"), TEST_WITH(f, "zarr3"), TEST_WITH(f, "n5")

int main(void)
{
    const struct CMUnitTest tests[] = {EVERY_FORMAT(a_hierarchy_is_built_and_found_again),
                                       EVERY_FORMAT(bad_arguments_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
