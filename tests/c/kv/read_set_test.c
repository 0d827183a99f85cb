/* A read set that shares its objects opens a file once, and still notices a replacement. */
#include "support.h"

#include "kv/read_set.h"

static tl_object *opened(const tl_kvstore *store, const char *key)
{
    tl_object *object;
    OK(tl_kv_open(store, key, TL_ACCESS_NOTHING, &object, ERR));
    OK(tl_arena_adopt(&test_arena, object, tl_object_drop, ERR));
    return object;
}

static void put(const tl_kvstore *store, const char *key, const char *value)
{
    OK(tl_kv_put(store, key, value, strlen(value), NULL, &(tl_generation){0}, ERR));
}

static void objects_are_shared(void)
{
    tl_kvstore *store;
    tl_read_set *set;
    tl_scope scope;
    OK(tl_kvstore_open(text("file://%s/", test_folder), NULL, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    put(store, "a", "1");
    put(store, "b", "22");
    OK(tl_read_set_create(&test_arena, &set, ERR));
    tl_read_set_share_objects(set);
    tl_read_set_enter(&scope, set);
    const tl_object *first = opened(store, "a"), *again = opened(store, "a"),
                    *other = opened(store, "b");
    tl_scope_leave(&scope);
    assert_ptr_equal(first, again);
    assert_int_equal(other->size, 2);

    put(store, "b", "333");
    tl_read_set_enter(&scope, set);
    const tl_object *stale = opened(store, "b");
    tl_scope_leave(&scope);
    assert_ptr_equal(stale, other);
    EXPECT(TL_ABORTED, tl_read_set_validate(set, TL_OK, ERR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(objects_are_shared)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
