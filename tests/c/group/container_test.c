/* A container with nested groups, opened through the interface that all containers share. */
#include "weights.h"

#include "formats/safetensors/safetensors.h"
#include "group/group.h"
#include "runtime/future.h"
#include "spec/containers.h"
#include "tensorlith/tensorlith.h"

/* This format reads a safetensors file whose one tensor is "a/b" as the array "b" in the group "a".
 * The attributes of a member are its path. */
static int64_t shift; /* By which it misplaces the elements. */

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    static const char *const names[] = {"a/", "b"};
    *out = (tl_key_list){.count = 1, .keys = names + tl_streq(folder, "a/")};
    return TL_OK;
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_tensor_header *header = container->state =
        tl_arena_zeroed(&container->arena, sizeof *header);
    return tl_tensor_header_read(&container->arena, file, header, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const tl_tensor_header *header = container->state;
    const tl_tensor *tensor = tl_tensor_find(header, path);
    if (tl_streq(path, "a")) out->kind = TL_GROUP_NODE;
    if (!tensor) return TL_OK;
    out->kind = TL_ARRAY_NODE;
    const tl_flat_array array = {.dtype = tl_dtype_find(tensor->type->dtype),
                                 .rank = tensor->rank,
                                 .shape = tensor->shape,
                                 .offset = tensor->offset + shift,
                                 .file_size = header->file_size};
    return tl_plain_describe_flat(out->description, &array, err);
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    tl_json *object = tl_json_object(arena);
    tl_json_set_str(arena, object, "path", path);
    *out = object;
    return TL_OK;
}

static const tl_container_ops ops = {.noun = "nested file",
                                     .has_groups = true,
                                     .parse = parse,
                                     .list = list,
                                     .find = find,
                                     .attributes = attributes};

static bool recognizes(tl_bytes head)
{
    return false;
}

/* The linker puts it in the registry, in the place of another format. */
const tl_format nested_format __asm__("__wrap_tl_npy_format") = {
    TL_CONTAINER_FORMAT("nested", "tensor", &ops), .recognizes = recognizes,
    .load = tl_container_load, .locate = tl_plain_locate_flat};

static void release_future(void *future)
{
    tl_future_release(future);
}

static const void *value_of(tl_future *future)
{
    OK(tl_arena_adopt(&test_arena, future, release_future, ERR));
    OK(tl_future_result(future, ERR));
    return tl_future_value(future);
}

static tl_kvstore *the_file(void)
{
    tl_kvstore *store;
    write_sharded_model();
    OK(tl_kvstore_open(text("%s/one.safetensors", test_folder), NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static void groups_nest(void)
{
    const tl_kvstore *file = the_file();
    tl_container *container;
    tl_group parent = {.context = file->kv->context, .flags = TL_READ}, *root;
    OK(tl_container_open(&test_arena, &nested_format, file, true, &container, ERR));
    OK(tl_catalog_of_container(container, &parent.catalog, ERR));
    OK(tl_group_at(&parent, "", &root, ERR));
    tl_catalog_release(parent.catalog);

    const tl_group *a = ((const tl_member *)value_of(tl_group_find_async(root, "a")))->group;
    assert_string_equal(((const tl_key_list *)value_of(tl_group_list_async(root)))->keys[0], "a/");
    assert_string_equal(((const tl_key_list *)value_of(tl_group_list_async(a)))->keys[0], "b");
    assert_string_equal(tl_group_kvstore(a)->path, file->path);
    assert_string_equal(value_of(tl_group_attributes_async(root, NULL)), text("{'path':''}"));
    assert_string_equal(value_of(tl_group_attributes_async(a, NULL)), text("{'path':'a'}"));
    assert_string_equal(value_of(tl_group_attributes_async(a, "b")), text("{'path':'a/b'}"));
    const tl_member *absent = value_of(tl_group_find_async(a, "a"));
    assert_true(!absent->array && !absent->group);

    char values[4];
    const tl_buffer buffer =
        tl_buffer_dense(values, tl_dtype_find("uint8"), 2, (int64_t[]){2, 2}, TL_ORDER_C);
    const tl_member *b = value_of(tl_group_find_async(a, "b"));
    OK(tl_array_read(b->array, &buffer, ERR));
    assert_memory_equal(values, "\1\2\3\4", 4);
    tl_group_release(root);
}

static void a_subgroup_is_no_array(void)
{
    tl_array *array;
    const tl_chunked_request request = {.format = &nested_format,
                                        .spec = tl_json_literal(&test_arena, "{\"tensor\":\"a\"}"),
                                        .kvstore = the_file(),
                                        .flags = TL_READ | TL_OPEN};
    EXPECT(TL_FAILED_PRECONDITION, tl_open_contained(&test_arena, &request, &array, ERR));
    expect_message("name one of its tensors: \"a/b\"");
}

static const char *url_of(const char *member)
{
    return text("%s/one.safetensors|nested:%s", test_folder, member);
}

static void a_url_names_a_subgroup(void)
{
    tl_group *group;
    write_sharded_model();
    for (const char *const *name = TL_NAMES("a", "a/"); *name; name++) {
        OK(tl_group_open(url_of(*name), NULL, &group, ERR));
        assert_string_equal(((const tl_key_list *)value_of(tl_group_list_async(group)))->keys[0],
                            "b");
        tl_group_release(group);
    }
    EXPECT(TL_FAILED_PRECONDITION, tl_group_open(url_of("a/b"), NULL, &group, ERR));
    EXPECT(TL_NOT_FOUND, tl_group_open(url_of("c"), NULL, &group, ERR));
    expect_message("There is no group \"c\"");
}

static void an_open_subgroup_is_copied_alone_with_its_attributes(void)
{
    tl_group *root, *copy;
    write_sharded_model();
    const char *target = text("%s/subgroup.zarr", test_folder);
    OK(tl_group_open(url_of(""), NULL, &root, ERR));
    const tl_member *a = value_of(tl_group_find_async(root, "a"));
    OK(tl_await(tl_copy_from_async(&(tl_operand){.group = a->group}, target, NULL, NULL), ERR));
    OK(tl_group_open(target, NULL, &copy, ERR));
    assert_string_equal(value_of(tl_group_attributes_async(copy, NULL)), text("{'path':'a'}"));
    assert_string_equal(value_of(tl_group_attributes_async(copy, "b")), text("{'path':'a/b'}"));
    tl_group_release(copy);
    tl_group_release(root);
}

static void safe_mode_refuses_a_new_format(void)
{
    tl_container *container;
    tl_kvstore *file = the_file();
    file->kv->safe = true;
    EXPECT(TL_PERMISSION_DENIED,
           tl_container_open(&test_arena, &nested_format, file, true, &container, ERR));
}

static void a_member_is_loaded_again_from_its_file(void)
{
    const tl_kvstore *file = the_file();
    tl_description *found;
    OK(tl_description_load(&test_arena, file, &nested_format,
                           tl_json_literal(&test_arena, "{\"tensor\":\"a/b\"}"), &found, ERR));
    assert_int_equal(found->schema.domain[1].upper, 2);
    EXPECT(TL_NOT_FOUND,
           tl_description_load(&test_arena, file, &nested_format,
                               tl_json_literal(&test_arena, "{\"tensor\":\"a\"}"), &found, ERR));
    expect_message("It has no tensor \"a\"");
}

static void an_array_must_lie_within_its_file(void)
{
    const tl_kvstore *file = the_file();
    tl_container *container;
    tl_array *array;
    OK(tl_container_open(&test_arena, &nested_format, file, true, &container, ERR));
    shift = 1;
    const tl_code rc = tl_container_find(&test_arena, container, "a/b", NULL, file->kv->context,
                                         &(tl_node_kind){TL_NO_NODE}, &array, ERR);
    shift = 0;
    EXPECT(TL_FAILED_PRECONDITION, rc);
    expect_message("truncated");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(groups_nest),
                                       TEST(a_url_names_a_subgroup),
                                       TEST(an_open_subgroup_is_copied_alone_with_its_attributes),
                                       TEST(a_subgroup_is_no_array),
                                       TEST(safe_mode_refuses_a_new_format),
                                       TEST(a_member_is_loaded_again_from_its_file),
                                       TEST(an_array_must_lie_within_its_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
