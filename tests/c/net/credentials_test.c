/* The callback for credentials, and what a store says about the source of its own. */
#include "stores/remote/remote.h"
#include "support.h"

#define S3 "'driver':'s3','endpoint':'http://127.0.0.1:9','bucket':"

/* No request is sent: each search ends at the callback, the environment or these variables. */
static int stay_on_this_machine(void **state)
{
    clearenv();
    setenv("HOME", "/nonexistent", 1);
    setenv("BOTO_CONFIG", "/nonexistent", 1);
    return setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
}

static tl_code find_origin(const char *members, const char **out)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(text("{%s}", members), NULL, &store, ERR));
    const tl_code rc = tl_remote_credentials_origin((tl_remote *)store->kv, &test_arena, out, ERR);
    tl_kvstore_release(store);
    return rc;
}

static void expect_origin(const char *members, const char *expected)
{
    const char *origin;
    OK(find_origin(members, &origin));
    assert_string_equal(origin ? origin : "none", expected);
}

static tl_future *supply(void *calls, tl_credentials_call *call)
{
    ++*(int *)calls;
    if (tl_streq(call->url, "s3://ours/"))
        tl_credentials_answer(call, &(tl_cloud_credentials){.id = "id", .secret = "secret"});
    if (!tl_streq(call->url, "s3://locked/")) return NULL;
    tl_future *promise = tl_promise_create();
    tl_promise_finish(promise, &(tl_error){.code = TL_CANCELLED, .message = "The vault is locked"});
    return promise;
}

static void origins(void)
{
    expect_origin(S3 "'ours'", "none");
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    int calls = 0;
    tl_credentials_set_callback(supply, &calls);
    expect_origin(S3 "'ours'", "the application's callback");
    expect_origin(S3 "'ours'", "the application's callback");
    expect_origin(S3 "'theirs'", "the environment");
    expect_origin(S3 "'ours','aws_credentials':{'type':'environment'}", "the environment");
    expect_origin("'driver':'azure','container':'box','endpoint':'http://127.0.0.1:9',"
                  "'sas_token':'sig=x'",
                  "the spec");
    EXPECT(TL_PERMISSION_DENIED, find_origin(S3 "'locked'", &(const char *){0}));
    expect_message("Cannot get AWS credentials: The vault is locked");
    assert_int_equal(calls, 3);
    tl_credentials_set_callback(NULL, NULL);
    expect_origin(S3 "'ours'", "the environment");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(origins)};
    return cmocka_run_group_tests(tests, stay_on_this_machine, NULL);
}
