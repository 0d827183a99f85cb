/* Safe mode reads plain data, and refuses the rest. */
#include <unistd.h>

#include "model.h"

static const int64_t shape[] = {4, 4, 4};
static const tl_open_options safely = {TL_SAFE};

static void expect_refusal(const char *spec, const char *why)
{
    tl_array *array;
    EXPECT(TL_PERMISSION_DENIED, tl_array_open(spec, &safely, &array, ERR));
    expect_message(why);
}

static void codecs(void)
{
    model m =
        model_create(on_disk("a"), V3("4,4,4", SHARD("2,2,2", "end", BYTES "," CRC32C)), shape);
    model_write(&m, whole_region(&m));
    OK(tl_array_open(text("%s/a", test_folder), &safely, &m.array, ERR));
    assert_int_equal(tl_array_mode(keep_array(m.array)), TL_READ | TL_SAFE);
    model_check(&m, whole_region(&m));
    model_create(on_disk("b"), V3("4,4,4", SHARD("2,2,2", "end", BYTES "," GZIP)), shape);
    expect_refusal(text("%s/b", test_folder), "by \"gzip\"");
}

static void specs(void)
{
    tl_group *group;
    expect_refusal(text("{'driver':'zarr3','kvstore':{'driver':'kvstack','layers':[]}}"),
                   "kvstack");
    expect_refusal(
        text("{'driver':'stack','layers':[{'driver':'array','dtype':'int8','array':[1]}]}"),
        "stack");
    EXPECT(TL_INVALID_ARGUMENT,
           tl_group_open(test_folder, &(tl_open_options){TL_SAFE | TL_CREATE}, &group, ERR));
}

static void links(void)
{
    model m = model_create(on_disk("a"), V3("4,4,4", BYTES), shape);
    model_write(&m, whole_region(&m));
    model_create(on_disk("ab"), V3("4,4,4", BYTES), shape);
    assert_int_equal(symlink("../a/c", text("%s/ab/c", test_folder)), 0);
    assert_int_equal(symlink("a", text("%s/alias", test_folder)), 0);
    OK(tl_array_open(text("%s/alias", test_folder), &safely, &m.array, ERR));
    keep_array(m.array);
    model_check(&m, whole_region(&m));
    OK(tl_array_open(text("%s/ab", test_folder), &safely, &m.array, ERR));
    const tl_buffer all = region_buffer(whole_region(&m), zeroed(tl_product(3, shape, 4)));
    EXPECT(TL_PERMISSION_DENIED, tl_array_read(keep_array(m.array), &all, ERR));
    expect_message("symbolic link");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(codecs), TEST(specs), TEST(links)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
