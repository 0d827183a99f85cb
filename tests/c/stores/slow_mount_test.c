/* The file store where every call takes long. The calls are wrapped, as CMakeLists.txt lists. */
#include "model.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "platform/mount.h"
#include "runtime/pool.h"

static pthread_t caller;
static atomic_bool is_network, is_delayed;
static atomic_int opens_by_caller, chunks_opened, awaited_chunks;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);
tl_os_mount __wrap_tl_os_mount_of(const char *path, uint64_t device);

/* No chunk opens until all that are awaited are being opened at once. */
int __wrap_open(const char *path, int flags, mode_t mode)
{
    opens_by_caller += pthread_equal(pthread_self(), caller) != 0;
    if (is_delayed) usleep(3000);
    if (strstr(path, "/a/c/"))
        for (chunks_opened++; chunks_opened < awaited_chunks;) usleep(1000);
    return __real_open(path, flags, mode);
}

tl_os_mount __wrap_tl_os_mount_of(const char *path, uint64_t device)
{
    return (tl_os_mount){.is_local = !is_network, .shares_locks = true, .revalidates = true};
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void expect_at_once(int chunks)
{
    awaited_chunks = 0;
    opens_by_caller = chunks_opened = 0;
    awaited_chunks = chunks;
}

static void many_calls_are_in_flight_and_none_on_the_caller(void)
{
    caller = pthread_self();
    is_network = tl_streq(test_variant, "network");
    is_delayed = !is_network;
    const int count = tl_pool_cores() + 24;
    model m = model_create(on_disk("a"), V3("1,2,2", BYTES), SHAPE(count, 2, 2));
    expect_at_once(count);
    model_write(&m, whole_region(&m));
    expect_at_once(count);
    model_check(&m, whole_region(&m));

    expect_at_once(count);
    tl_future **reads = zeroed(count * (int64_t)sizeof(tl_future *));
    for (int i = 0; i < count; i++)
        reads[i] = tl_array_read_new_async(
            region_view(m.array, box_region(SHAPE(i, 0, 0), SHAPE(1, 2, 2))), TL_ORDER_C);
    for (int64_t i = 0; i < count; i++) {
        const tl_buffer *values = tl_future_buffer(reads[i], ERR);
        assert_non_null(values);
        assert_memory_equal(values->data, m.values + 4 * i, 4 * sizeof(int32_t));
        tl_future_release(reads[i]);
    }
    assert_int_equal(opens_by_caller, 0);
    expect_at_once(0);
    is_delayed = false;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(many_calls_are_in_flight_and_none_on_the_caller, "network"),
        TEST_WITH(many_calls_are_in_flight_and_none_on_the_caller, "local but slow"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
