/* Typed results, the blocking forms, and options of a later version, through the public headers. */
#include "support.h"

static const char *at(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static tl_open_options three_sevens(void)
{
    static const int64_t shape[] = {3};
    static const int32_t seven = 7;
    return (tl_open_options){.flags = TL_CREATE,
                             .dtype = tl_dtype_find("int32"),
                             .rank = 1,
                             .shape = shape,
                             .fill_value = &seven};
}

static tl_array *create(const char *name)
{
    const tl_open_options options = three_sevens();
    tl_array *array;
    OK(tl_array_open(at(name), &options, &array, ERR));
    return array;
}

static tl_buffer vector(int32_t *values, int64_t count)
{
    return tl_buffer_dense(values, tl_dtype_find("int32"), 1, &count, TL_ORDER_C);
}

static void expect_text(char *given, const char *expected)
{
    assert_string_equal(given, text("%s", expected));
    tl_free(given);
}

static void each_future_answers_only_its_own_getter(void)
{
    int32_t values[] = {1, 2, 3};
    const tl_named_tensor tensor = {.name = "w", .buffer = vector(values, 3)};
    OK(tl_save(&tensor, 1, at("model.safetensors"), NULL, NULL, ERR));
    tl_array *array = create("a");
    tl_member stored;
    tl_group *group;
    OK(tl_group_open(at("model.safetensors"), NULL, &group, ERR));
    OK(tl_group_find(group, "w", &stored, ERR));
    const tl_kvstore *store = tl_array_kvstore(array);
    enum { ARRAY, GROUP, BUFFER, CHECKPOINT, KEYS, MEMBER, VALUE, TEXT, FLAGS, NOTHING };
    const struct {
        int type;
        tl_future *future;
    } cases[] = {
        {ARRAY, tl_array_resolve_async(array, false)},
        {GROUP, tl_group_open_async(at("model.safetensors"), NULL)},
        {BUFFER, tl_array_read_new_async(array, TL_ORDER_C)},
        {BUFFER, tl_array_map_async(stored.array)},
        {BUFFER, tl_array_read_many_async((const tl_array *[]){array}, 1, NULL)},
        {CHECKPOINT, tl_load_async(at("model.safetensors"), NULL, NULL)},
        {KEYS, tl_group_list_async(group)},
        {KEYS, tl_kvstore_list_async(store, "", "")},
        {MEMBER, tl_group_find_async(group, "w")},
        {VALUE, tl_kvstore_read_async(store, "zarr.json", 0, -1, NULL)},
        {TEXT, tl_array_attributes_async(array)},
        {TEXT, tl_info_async(at("a"), NULL, NULL)},
        {FLAGS, tl_array_storage_async(array, TL_NOT_STORED)},
        {NOTHING, tl_kvstore_delete_range_async(store, "x", "y")},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tl_future *f = cases[i].future;
        test_error.code = TL_OK;
        const void *given[] = {
            tl_future_array(f, ERR),      tl_future_group(f, ERR),    tl_future_buffer(f, ERR),
            tl_future_checkpoint(f, ERR), tl_future_key_list(f, ERR), tl_future_member(f, ERR),
            tl_future_kv_value(f, ERR),   tl_future_text(f, ERR),     tl_future_flags(f, ERR)};
        assert_int_equal(test_error.code, TL_INVALID_ARGUMENT);
        for (int type = 0; type < NOTHING; type++)
            assert_int_equal(given[type] != NULL, type == cases[i].type);
        OK(tl_await(f, ERR));
    }
    tl_group_release(group);
    tl_array_release(stored.array);
    tl_array_release(array);
}

static void a_failure_comes_before_the_type(void)
{
    tl_future *opening = tl_load_async(at("absent"), NULL, NULL);
    assert_null(tl_future_text(opening, ERR));
    assert_int_equal(test_error.code, TL_NOT_FOUND);
    assert_null(tl_future_checkpoint(opening, NULL));
    EXPECT(TL_NOT_FOUND, tl_await(opening, ERR));
}

static void awaiting_checks_the_type(void)
{
    tl_array *array = create("a"), *other = array;
    EXPECT(TL_INVALID_ARGUMENT, tl_array_await(tl_array_attributes_async(array), &other, ERR));
    expect_message("gives text, not a tl_array");
    assert_null(other);
    char *words = zeroed(1);
    EXPECT(TL_INVALID_ARGUMENT, tl_text_await(tl_array_resolve_async(array, false), &words, ERR));
    assert_null(words);
    tl_report *report = zeroed(1);
    EXPECT(TL_INVALID_ARGUMENT,
           tl_report_await(tl_array_resolve_async(array, false), &report, ERR));
    assert_null(report);

    tl_future *copying = tl_copy_async(at("a"), at("b.n5"), "{\"lossy\": true}", NULL);
    OK(tl_text_await(tl_future_retain(copying), &words, ERR));
    assert_string_equal(words, tl_future_text(copying, ERR));
    tl_free(words);
    OK(tl_report_await(copying, &report, ERR));
    assert_string_equal(tl_report_text(tl_report_get(report, "format")), "n5");
    tl_report_release(report);
    tl_array_release(array);
}

static void arrays(void)
{
    tl_array *array = create("a"), *longer, *shorter;
    unsigned holds;
    OK(tl_array_storage(array, TL_NOT_STORED | TL_FULLY_STORED, &holds, ERR));
    assert_int_equal(holds, TL_NOT_STORED);
    const tl_buffer more = vector((int32_t[]){8, 9}, 2);
    OK(tl_array_append(array, &more, 0, NULL, ERR));
    OK(tl_array_append(array, &more, 0, &longer, ERR));
    assert_int_equal(tl_array_shape(longer)[0], 7);
    OK(tl_array_resize(longer, NULL, (int64_t[]){4}, 0, &shorter, ERR));
    tl_buffer *values;
    OK(tl_array_read_new(shorter, TL_ORDER_C, &values, ERR));
    assert_int_equal(values->shape[0], 4);
    assert_memory_equal(values->data, ((int32_t[]){7, 7, 7, 8}), 16);
    tl_buffer_destroy(values);

    char *attributes;
    OK(tl_array_update_attributes(array, text("{'a':1,'b':2}"), NULL, NULL, ERR));
    OK(tl_array_update_attributes(array, NULL, text("['a']"), &attributes, ERR));
    expect_text(attributes, "{'b':2}");
    OK(tl_array_attributes(array, &attributes, ERR));
    expect_text(attributes, "{'b':2}");
    EXPECT(TL_INVALID_ARGUMENT, tl_array_update_attributes(array, "{", NULL, &attributes, ERR));
    assert_null(attributes);
    tl_array_release(shorter);
    tl_array_release(longer);
    tl_array_release(array);
}

static void groups(void)
{
    const tl_open_options options = three_sevens();
    tl_group *root, *inner;
    tl_array *array;
    OK(tl_group_open(at("g"), &(tl_open_options){.flags = TL_CREATE}, &root, ERR));
    OK(tl_group_create_group(root, "inner", &inner, ERR));
    OK(tl_group_create_array(inner, "b", NULL, &options, NULL, ERR));
    OK(tl_group_create_array(root, "a", NULL, &options, &array, ERR));
    assert_int_equal(tl_array_shape(array)[0], 3);
    tl_array_release(array);
    EXPECT(TL_ALREADY_EXISTS, tl_group_create_array(root, "a", NULL, &options, &array, ERR));
    assert_null(array);

    char *attributes;
    OK(tl_group_update_attributes(inner, text("{'k':1}"), NULL, &attributes, ERR));
    expect_text(attributes, "{'k':1}");
    OK(tl_group_consolidate(root, ERR));
    tl_value *metadata;
    OK(tl_kvstore_read(tl_group_kvstore(root), "zarr.json", 0, -1, NULL, &metadata, ERR));
    assert_non_null(memmem(metadata->data, metadata->size, "inner/b", 7));
    tl_value_release(metadata);
    OK(tl_group_attributes(root, "inner", &attributes, ERR));
    expect_text(attributes, "{'k':1}");

    tl_key_list *names;
    OK(tl_group_list(root, &names, ERR));
    assert_int_equal(names->count, 2);
    assert_string_equal(names->keys[1], "inner/");
    tl_key_list_release(names);
    tl_member member;
    OK(tl_group_find(root, "inner/b", &member, ERR));
    assert_true(member.array && !member.group);
    tl_array_release(member.array);
    OK(tl_group_find(root, "inner", &member, ERR));
    assert_true(!member.array && member.group);
    tl_group_release(member.group);
    OK(tl_group_find(root, "absent", &member, ERR));
    assert_true(!member.array && !member.group);
    tl_group_release(inner);
    tl_group_release(root);
}

static void stores(void)
{
    tl_kvstore *store, *other;
    OK(tl_kvstore_open(at("s/"), NULL, &store, ERR));
    OK(tl_kvstore_open("memory://", NULL, &other, ERR));
    tl_value *first, *value;
    OK(tl_kvstore_write(store, "a", "old", 3, NULL, &first, ERR));
    OK(tl_kvstore_write(store, "a", "newer", 5, &first->generation, NULL, ERR));
    EXPECT(TL_ABORTED, tl_kvstore_write(store, "a", "lost", 4, &first->generation, NULL, ERR));
    OK(tl_kvstore_write(store, "a", "lost", 4, &first->generation, &value, ERR));
    assert_int_equal(value->generation.length, 0);
    tl_value_release(value);
    tl_value_release(first);

    OK(tl_kvstore_write(store, "b", "", 0, NULL, NULL, ERR));
    OK(tl_kvstore_copy_range(store, "", "", other, ERR));
    OK(tl_kvstore_delete_range(other, "b", "", ERR));
    tl_key_list *keys;
    OK(tl_kvstore_list(other, "", "", &keys, ERR));
    assert_int_equal(keys->count, 1);
    OK(tl_kvstore_read(other, keys->keys[0], 1, 4, NULL, &value, ERR));
    assert_int_equal(value->size, 3);
    assert_memory_equal(value->data, "ewe", 3);
    tl_value_release(value);
    tl_key_list_release(keys);
    EXPECT(TL_OUT_OF_RANGE, tl_kvstore_read(other, "a", 0, 9, NULL, &value, ERR));
    assert_null(value);
    tl_value_release(NULL);
    tl_key_list_release(NULL);
    tl_kvstore_release(other);
    tl_kvstore_release(store);
}

static void a_condition_that_holds_in_a_transaction_is_no_failure(void)
{
    tl_kvstore *store, *bound;
    tl_transaction *transaction;
    tl_value *first;
    OK(tl_kvstore_open(at("s/"), NULL, &store, ERR));
    OK(tl_kvstore_write(store, "a", "old", 3, NULL, &first, ERR));
    OK(tl_transaction_create(TL_ATOMIC, &transaction, ERR));
    OK(tl_kvstore_with_transaction(store, transaction, &bound, ERR));
    OK(tl_kvstore_write(bound, "a", "new", 3, &first->generation, NULL, ERR));
    OK(tl_transaction_commit(transaction, ERR));
    tl_value_release(first);
    tl_kvstore_release(bound);
    tl_transaction_release(transaction);
    tl_kvstore_release(store);
}

static void checkpoints(void)
{
    int32_t values[] = {1, 2, 3}, read[3];
    const tl_named_tensor tensor = {.name = "w", .buffer = vector(values, 3)};
    const tl_buffer target = vector(read, 3);
    tl_checkpoint *checkpoint;
    OK(tl_save(&tensor, 1, at("c"), NULL, NULL, ERR));
    OK(tl_load(at("c"), NULL, NULL, &checkpoint, ERR));
    assert_string_equal(checkpoint->names[0], "w");
    assert_memory_equal(checkpoint->buffers[0].data, values, sizeof values);
    tl_checkpoint_release(checkpoint);
    OK(tl_checkpoint_open(at("c"), NULL, NULL, &checkpoint, ERR));
    assert_null(checkpoint->buffers);
    OK(tl_checkpoint_read(checkpoint, checkpoint->arrays, &target, 1, ERR));
    assert_memory_equal(read, values, sizeof values);
    tl_checkpoint_release(checkpoint);
    EXPECT(TL_NOT_FOUND, tl_load(at("absent"), NULL, NULL, &checkpoint, ERR));
    assert_null(checkpoint);
    tl_checkpoint_release(NULL);
}

static void options_of_a_later_version_are_refused(void)
{
    for (int i = 0; i <= 4; i++) {
        tl_open_options options = three_sevens();
        if (i < 4) options.reserved[i] = &options;
        if (i == 4) options.flags |= 1u << 31;
        tl_array *array;
        tl_group *group;
        EXPECT(TL_INVALID_ARGUMENT, tl_array_open(at("a"), &options, &array, ERR));
        expect_message("does not know");
        EXPECT(TL_INVALID_ARGUMENT, tl_group_open(at("g"), &options, &group, ERR));
        expect_message("does not know");
    }
    assert_int_equal(count_files(""), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_future_answers_only_its_own_getter),
        TEST(a_failure_comes_before_the_type),
        TEST(awaiting_checks_the_type),
        TEST(arrays),
        TEST(groups),
        TEST(stores),
        TEST(a_condition_that_holds_in_a_transaction_is_no_failure),
        TEST(checkpoints),
        TEST(options_of_a_later_version_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
