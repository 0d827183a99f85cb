/* Disturbs each operation on each format at every moment in turn. An error must come back, nothing
 * may leak, and what is stored must be whole. */
#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults.h"
#include "runtime/future.h"

/* ---- The data: two arrays, "a" and "b", that hold OLD until a part of them gets NEW ---- */

enum { RANK = 4, COUNT = 6 * 5 * 2, OLD = 1000, NEW = 2000, CHANGED_ROWS = 5 };
static const int64_t shape[RANK] = {6, 5, 2, 1};

#define CHUNKS "{'chunk_layout':{'chunk':{'shape':[4,4,2,1]}}}"
#define SHARDS                                                                                     \
    "{'chunk_layout':{'write_chunk':{'shape':[4,4,2,1]},'read_chunk':{'shape':[2,2,2,1]}}}"

static const struct format {
    const char *url; /* With the folder, and the array's name. */
    const char *schema;
} formats[] = {
    {"%s/%s|zarr3", SHARDS},
    {"%s/%s|zarr2", CHUNKS},
    {"%s/%s|n5", CHUNKS},
    {"%s/%s|neuroglancer-precomputed", SHARDS},
    {"%s/db|ocdbt:%s|zarr3", CHUNKS},
};

/* Made beforehand, since the helpers of tests allocate too. */
static struct {
    const char *a, *b, *schema, *copy, *copy_array;
} place;

static tl_buffer values(uint32_t *data, uint32_t base)
{
    for (uint32_t i = 0; i < COUNT; i++) data[i] = base + i;
    return tl_buffer_dense(data, tl_dtype_find("uint32"), RANK, shape, TL_ORDER_C);
}

static tl_code create(const char *url)
{
    const tl_open_options options = {
        TL_OPEN | TL_CREATE, NULL, tl_dtype_find("uint32"), shape, RANK, .schema = place.schema};
    uint32_t data[COUNT];
    const tl_buffer old = values(data, OLD);
    tl_array *array;
    TL_TRY(tl_array_open(url, &options, &array, ERR));
    const tl_code rc = tl_array_write(array, &old, ERR);
    tl_array_release(array);
    return rc;
}

static tl_code change(const char *url, tl_transaction *transaction)
{
    uint32_t data[COUNT];
    tl_buffer part = values(data, NEW);
    const tl_term rows = tl_slice(0, part.shape[0] = CHANGED_ROWS, 1);
    tl_array *array, *view;
    TL_TRY(tl_array_open(url, &(tl_open_options){.transaction = transaction}, &array, ERR));
    tl_code rc = tl_array_index(array, &rows, 1, TL_INDEX_DEFAULT, &view, ERR);
    if (!rc) rc = tl_array_write(view, &part, ERR);
    tl_array_release(view);
    tl_array_release(array);
    return rc;
}

enum { HAS_OLD = 1, HAS_NEW = 2, HAS_OTHERS = 4 };

static tl_code look(const char *url, unsigned *found)
{
    uint32_t data[COUNT];
    const tl_buffer all = values(data, 0);
    tl_array *array;
    TL_TRY(tl_array_open(url, NULL, &array, ERR));
    const tl_code rc = tl_array_read(array, &all, ERR);
    tl_array_release(array);
    *found = 0;
    for (uint32_t i = 0; i < COUNT; i++) {
        const bool changes = i < COUNT / shape[0] * CHANGED_ROWS;
        *found |= data[i] == OLD + i              ? changes * HAS_OLD
                  : changes && data[i] == NEW + i ? HAS_NEW
                                                  : HAS_OTHERS;
    }
    return rc;
}

static unsigned state_of(const char *url)
{
    unsigned found = 0;
    OK(look(url, &found));
    return found;
}

/* ---- The operations. Each check also puts the data back as it was. ---- */

static tl_code creating(void)
{
    return create(place.b);
}

static void check_creating(tl_code outcome)
{
    if (outcome) OK(creating());
    assert_int_equal(state_of(place.b), HAS_OLD);
    remove_files("b");
    remove_files("db");
}

static tl_code reading(void)
{
    unsigned found;
    TL_TRY(look(place.a, &found));
    return found == HAS_OLD ? TL_OK : tl_fail(ERR, TL_INTERNAL, "A silent misread");
}

static void check_reading(tl_code outcome)
{
    assert_int_equal(state_of(place.a), HAS_OLD);
}

static tl_code writing(void)
{
    return change(place.a, NULL);
}

static void check_writing(tl_code outcome)
{
    const unsigned found = state_of(place.a);
    assert_true(outcome ? !(found & HAS_OTHERS) : found == HAS_NEW);
    if (found != HAS_OLD) OK(create(place.a));
}

static tl_code committing(void)
{
    tl_transaction *transaction;
    TL_TRY(tl_transaction_create(TL_ATOMIC, &transaction, ERR));
    tl_code rc = change(place.a, transaction);
    if (!rc) rc = change(place.b, transaction);
    if (rc) tl_transaction_abort(transaction);
    const tl_code ended = tl_transaction_commit(transaction, rc ? NULL : ERR);
    tl_transaction_release(transaction);
    return rc ? rc : ended;
}

static void check_committing(tl_code outcome)
{
    const unsigned found = state_of(place.a);
    assert_true(found == HAS_NEW || (outcome && found == HAS_OLD));
    assert_int_equal(state_of(place.b), found);
    if (found == HAS_OLD) return;
    OK(create(place.a));
    OK(create(place.b));
}

static tl_code copying(void)
{
    return tl_future_consume(tl_copy_async(place.a, place.copy, NULL, NULL), ERR);
}

/* A copy that failed is no array, or a whole one. The same call again finishes it. */
static void check_copying(tl_code outcome)
{
    unsigned found = 0;
    if (outcome && look(place.copy_array, &found)) OK(copying());
    assert_int_equal(state_of(place.copy_array), HAS_OLD);
    remove_files("copy");
}

static const struct operation {
    tl_code (*run)(void);
    void (*check)(tl_code outcome);
} operations[] = {{reading, check_reading},
                  {writing, check_writing},
                  {committing, check_committing},
                  {copying, check_copying},
                  {creating, check_creating}};

/* ---- The disturbances. Each runs the operation, and says whether its moment came. ---- */

typedef bool (*disturbance)(const struct operation *operation, int64_t moment, tl_code *outcome);

static bool under(fault plan, const struct operation *operation, tl_code *outcome)
{
    fault_arm(plan);
    *outcome = operation->run();
    return fault_disarm();
}

static bool no_memory(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    const bool came =
        under((fault){AT_ALLOCATION, moment, random_in(0, 7) == 0}, operation, outcome);
    if (*outcome) EXPECT(TL_RESOURCE_EXHAUSTED, *outcome);
    return came;
}

static bool broken_disk(const struct operation *operation, int64_t moment, tl_code *outcome,
                        bool for_good)
{
    const bool came = under((fault){AT_FILE_CALL, moment, for_good}, operation, outcome);
    if (*outcome)
        EXPECT(test_error.os_error == ENOSPC ? TL_RESOURCE_EXHAUSTED : TL_UNAVAILABLE, *outcome);
    return came;
}

static bool one_file_call_fails(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    return broken_disk(operation, moment, outcome, false);
}

static bool the_disk_dies(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    return broken_disk(operation, moment, outcome, true);
}

/* As tl_future_cancel does. Until work leaves its caller's thread, nobody has the future. */
static void cancel_current_work(void)
{
    tl_work *work = tl_work_current();
    if (work && !work->no_wait) work->cancelled = true;
}

static bool cancellation(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    const bool came =
        under((fault){AT_FILE_CALL, moment, .instead = cancel_current_work}, operation, outcome);
    if (*outcome) EXPECT(TL_CANCELLED, *outcome);
    return came;
}

static int open_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static bool few_descriptors(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    const int first_free = dup(0);
    close(first_free);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)(first_free + moment), usual.rlim_max});
    *outcome = operation->run();
    setrlimit(RLIMIT_NOFILE, &usual);
    if (*outcome) EXPECT(TL_RESOURCE_EXHAUSTED, *outcome);
    return *outcome;
}

/* Only a new process has no threads yet. With few or none, everything must still succeed. */
static bool few_threads(const struct operation *operation, int64_t moment, tl_code *outcome)
{
    int status;
    const pid_t child = fork();
    if (!child) {
        alarm(20);
        under((fault){AT_THREAD_START, moment, true}, operation, outcome);
        _exit((int)*outcome);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    *outcome = TL_OK;
    return moment < 3;
}

/* ---- The sweep ---- */

static void prepare(size_t format, size_t operation)
{
    static const char *const copies[] = {"copy/c.n5", "copy/c.zip", "copy/c.zarr", "copy/c.npy",
                                         "copy/c.safetensors"};
    _Static_assert(TL_COUNT(copies) == TL_COUNT(formats), "one for each");
    remove_files("");
    place.a = text(formats[format].url, test_folder, "a");
    place.b = text(formats[format].url, test_folder, "b");
    place.schema = text("%s", formats[format].schema);
    place.copy = text("%s/%s", test_folder, copies[format]);
    place.copy_array =
        text("%s%s", place.copy, strstr(place.copy, "safe") ? "|safetensors:data" : "");
    OK(create(place.a));
    if (operations[operation].run == committing) OK(create(place.b));
}

/* TENSORLITH_THOROUGH=1 takes every moment. Otherwise long operations get a seeded share of them.
 */
static void sweep(disturbance disturb, int64_t longest_step)
{
    if (getenv("TENSORLITH_THOROUGH")) longest_step = 1;
    const int descriptors = open_descriptors();
    for (size_t format = 0; format < TL_COUNT(formats); format++)
        for (size_t i = 0; i < TL_COUNT(operations); i++) {
            prepare(format, i);
            tl_code outcome;
            int64_t moment = 0;
            for (bool came = true; came; moment += random_in(1, longest_step)) {
                if (getenv("TENSORLITH_VERBOSE"))
                    fprintf(stderr, "%s, operation %zu, moment %d\n", place.a, i, (int)moment);
                came = disturb(&operations[i], moment, &outcome);
                assert_true(came || moment > 0);
                if (!came) OK(outcome);
                assert_int_equal(open_descriptors(), descriptors);
                operations[i].check(outcome);
                /* Only a disk that fails may keep private files from being removed. */
                if (count_files(".__lock") &&
                    (disturb == one_file_call_fails || disturb == the_disk_dies))
                    OK(tl_future_consume(tl_recover_async(test_folder, NULL, NULL), ERR));
                assert_int_equal(count_files(".__lock"), 0);
            }
        }
}

static void allocations_fail(void)
{
    sweep(no_memory, 60);
}

static void file_calls_fail(void)
{
    sweep(one_file_call_fails, 4);
    sweep(the_disk_dies, 12);
}

static void work_is_cancelled(void)
{
    sweep(cancellation, 12);
}

static void descriptors_run_out(void)
{
    sweep(few_descriptors, 1);
}

static void threads_cannot_start(void)
{
    need_threads_after_fork();
    sweep(few_threads, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(allocations_fail),    TEST(file_calls_fail),      TEST(work_is_cancelled),
        TEST(descriptors_run_out), TEST(threads_cannot_start),
    };
    cmocka_set_test_filter(getenv("TENSORLITH_ONLY"));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
