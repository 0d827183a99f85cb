/* Stops a job's process before each of its changes in turn, and runs another job meanwhile. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ops/output/output.h"
#include "platform/os.h"
#include "support.h"

static _Atomic int64_t changes, stop_at = -1;

static void reach(const char *path)
{
    if (!tl_ends_with(path, ".__lock") && changes++ == stop_at) raise(SIGSTOP);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to)
{
    reach(to);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    reach(path);
    return unlinkat(AT_FDCWD, path, 0);
}

int mkdir(const char *path, mode_t mode)
{
    reach(path);
    return mkdirat(AT_FDCWD, path, mode);
}

int rmdir(const char *path)
{
    reach(path);
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

enum { SIDE = 4, COUNT = SIDE * SIDE, OLD = 1, FIRST = 2, SECOND = 3 };
static const int64_t shape[] = {SIDE, SIDE};
static tl_context *context, *unlocked; /* With locks, saves take turns. */

static bool is(const char *word)
{
    return strstr(test_variant, word);
}

static bool has_versions(void)
{
    return is("ocdbt") || is("icechunk");
}

static const char *target(void)
{
    if (!has_versions()) return text("%s/t/x", test_folder);
    return text("%s/t|%s:x/", test_folder, is("ocdbt") ? "ocdbt" : "icechunk");
}

/* Each version lacks a chunk that the others have. */
static tl_buffer values_of(int version, uint8_t *data)
{
    for (int i = 0; i < COUNT; i++) data[i] = (uint8_t)(i / SIDE == version ? 0 : version);
    return tl_buffer_dense(data, tl_dtype_find("uint8"), 2, shape, TL_ORDER_C);
}

static const char *source(int version)
{
    return text("%s/source%d", test_folder, version);
}

static void make_sources(void)
{
    need_threads_after_fork();
    for (int version = OLD; version <= SECOND; version++) {
        uint8_t data[COUNT];
        const tl_buffer all = values_of(version, data);
        const tl_open_options options = {
            .flags = TL_CREATE,
            .context = context,
            .dtype = all.dtype,
            .shape = shape,
            .rank = 2,
            .schema =
                text("{'domain':{'labels':['y','x']},'chunk_layout':{'chunk':{'shape':[1,4]}}}")};
        tl_array *array;
        OK(tl_array_open(source(version), &options, &array, ERR));
        OK(tl_array_write(array, &all, ERR));
        tl_array_release(array);
    }
}

static tl_future *start(int version, bool overwrite)
{
    const char *flag = overwrite ? "true" : "false";
    if (is("pyramid"))
        return tl_pyramid_async(source(version), target(),
                                text("{'levels':2,'overwrite':%s}", flag), context);
    if (!is("save"))
        return tl_copy_async(source(version), target(), text("{'overwrite':%s}", flag), context);
    const tl_named_tensor tensor = {.name = "0", .buffer = values_of(version, zeroed(COUNT))};
    return tl_save_async(&tensor, 1, target(), NULL, unlocked, NULL);
}

/* 0 if there is no array. Anything but a whole version fails the test. */
static int version_there(void)
{
    uint8_t data[COUNT], expected[COUNT];
    const tl_buffer all = values_of(0, data);
    tl_array *array;
    const char *name = is("copy") ? target() : text(has_versions() ? "%s0" : "%s/0", target());
    if (tl_array_open(name, NULL, &array, ERR)) return 0;
    OK(tl_array_read(array, &all, ERR));
    tl_array_release(array);
    values_of(data[0], expected);
    assert_in_range(data[0], OLD, SECOND);
    assert_memory_equal(data, expected, COUNT);
    return data[0];
}

/* Returns the stopped process, or 0 if the job ended before that change. */
static pid_t stop_first_job(int64_t change)
{
    int status;
    remove_files("t");
    if (is("replacing")) OK(tl_future_consume(start(OLD, false), ERR));
    const pid_t child = fork();
    if (!child) {
        changes = 0;
        stop_at = change;
        _exit((int)tl_future_consume(start(FIRST, is("replacing")), ERR));
    }
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    if (WIFSTOPPED(status)) return child;
    assert_int_equal(status, 0);
    assert_int_equal(version_there(), FIRST);
    assert_true(change > (has_versions() ? 3 : 8));
    return 0;
}

static tl_code let_finish(pid_t child)
{
    int status;
    kill(child, SIGCONT);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return (tl_code)WEXITSTATUS(status);
}

static bool has_claim(void)
{
    tl_kvstore *store;
    bool exists;
    OK(tl_kvstore_open(text(has_versions() ? "%s" : "%s/", target()), NULL, &store, ERR));
    tl_output *output = zeroed(sizeof *output);
    OK(tl_output_open(&test_arena, store, output, ERR));
    if (has_versions()) OK(tl_output_use_draft(output, ERR));
    OK(tl_kv_exists(output->home, TL_CLAIM_KEY, &exists, ERR));
    tl_kvstore_release(store);
    return exists;
}

/* The stopped job may hold a key's lock. The successor then has to wait, and the two race. */
static int count_displaced(double patience)
{
    int displaced = 0;
    pid_t child;
    for (int64_t change = 0; (child = stop_first_job(change)); change++) {
        const bool had_claim = has_claim();
        const bool made_version = has_versions() && version_there() == FIRST;
        tl_future *successor = start(SECOND, true);
        const bool overtook = tl_future_wait(successor, patience);
        const tl_code first = let_finish(child), second = tl_future_consume(successor, ERR);
        if (overtook) OK(second);
        if (made_version) assert_int_equal(first, TL_OK);
        if (overtook && had_claim && !made_version) assert_int_equal(first, TL_ABORTED);
        displaced += overtook && first == TL_ABORTED;
        const int version = version_there();
        /* A job that had not begun comes second, and may overwrite in its turn. */
        const bool may_follow = !overtook || (!had_claim && is("replacing"));
        assert_true(version == SECOND ? !second : version == FIRST && !first && may_follow);
        /* A successor that lost the race to a commit under way leaves its work to be resumed. */
        if (!has_versions() || !second) assert_int_equal(count_files("claim.json"), 0);
    }
    return displaced;
}

/* On a busy disk no successor may be done within the shorter time. */
static void a_displaced_job_changes_nothing(void)
{
    make_sources();
    assert_true(count_displaced(0.05) || count_displaced(2));
}

static void a_stopped_job_keeps_its_claim(void)
{
    int refused = 0;
    pid_t child;
    make_sources();
    for (int64_t change = 0; (child = stop_first_job(change)); change++) {
        if (has_claim()) {
            EXPECT(TL_ALREADY_EXISTS, tl_future_consume(start(FIRST, false), ERR));
            expect_message(text("process %d", child));
            refused++;
        }
        assert_int_equal(let_finish(child), TL_OK);
        assert_int_equal(version_there(), FIRST);
    }
    assert_true(refused > (has_versions() ? 1 : 4));
}

static void a_killed_job_is_run_again_at_once(void)
{
    int kept = 0;
    pid_t child;
    make_sources();
    for (int64_t change = 0; (child = stop_first_job(change)); change++) {
        kill(child, SIGKILL);
        assert_int_equal(waitpid(child, NULL, 0), child);
        const int version = version_there();
        kept += version == OLD;
        if (has_versions() && is("replacing")) assert_int_not_equal(version, 0);
        const tl_code rc = tl_future_consume(start(FIRST, is("replacing")), ERR);
        if (version != FIRST) OK(rc);
        assert_int_equal(version_there(), FIRST);
    }
    assert_true(kept > (has_versions() ? 1 : 4) || !is("replacing"));
}

static void put_claim(const tl_output *o, const tl_json *holder)
{
    tl_json *claim = tl_json_edit(&test_arena, o->claim.json);
    tl_json_set(&test_arena, claim, "holder", holder);
    OK(tl_kv_put_json(o->target, TL_CLAIM_KEY, claim, NULL, &(tl_generation){0}, ERR));
}

static bool seems_live(const tl_kvstore *store)
{
    tl_output *other = zeroed(sizeof *other);
    OK(tl_output_open(&test_arena, store, other, ERR));
    OK(tl_output_inspect(other, ERR));
    return other->is_live;
}

/* The holder is a child whose claim has been made to name another host. */
static void a_lease_shows_life_on_another_host(void)
{
    int ready[2];
    tl_kvstore *store;
    need_threads_after_fork();
    tl_output *o = zeroed(sizeof *o);
    const double usual = tl_claim_lease_seconds;
    OK(tl_kvstore_open(text("%s/t/", test_folder), context, &store, ERR));
    OK(tl_output_open(&test_arena, store, o, ERR));
    OK(tl_output_inspect(o, ERR));
    assert_int_equal(pipe(ready), 0);
    tl_claim_lease_seconds = 0.3;
    const pid_t child = fork();
    if (!child) {
        if (!tl_output_claim(o, NULL, NULL, ERR) && write(ready[1], "", 1) == 1) pause();
        _exit(1);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &(char){0}, 1), 1);
    close(ready[0]);
    OK(tl_claim_read(&test_arena, o, &o->claim, ERR));
    tl_json *holder = tl_json_edit(&test_arena, tl_json_get(o->claim.json, "holder"));
    tl_json_set_str(&test_arena, holder, "pid_space", "elsewhere");
    put_claim(o, holder);
    tl_claim_lease_seconds = 10;
    const bool was_live = seems_live(store);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    tl_claim_lease_seconds = 0.3;
    const double began = tl_os_time();
    tl_json_set(&test_arena, holder, "time", tl_json_double(&test_arena, began));
    put_claim(o, holder);
    assert_true(was_live);
    assert_false(seems_live(store));
    assert_true(tl_os_time() - began > 0.29);
    tl_claim_lease_seconds = usual;
    tl_kvstore_release(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(a_displaced_job_changes_nothing, "copy"),
        TEST_WITH(a_displaced_job_changes_nothing, "copy replacing"),
        TEST_WITH(a_displaced_job_changes_nothing, "pyramid replacing"),
        TEST_WITH(a_displaced_job_changes_nothing, "copy replacing ocdbt"),
        TEST_WITH(a_displaced_job_changes_nothing, "copy replacing icechunk"),
        TEST_WITH(a_displaced_job_changes_nothing, "save replacing"),
        TEST_WITH(a_stopped_job_keeps_its_claim, "copy"),
        TEST_WITH(a_stopped_job_keeps_its_claim, "pyramid"),
        TEST_WITH(a_stopped_job_keeps_its_claim, "pyramid ocdbt"),
        TEST_WITH(a_killed_job_is_run_again_at_once, "copy"),
        TEST_WITH(a_killed_job_is_run_again_at_once, "copy replacing"),
        TEST_WITH(a_killed_job_is_run_again_at_once, "pyramid"),
        TEST_WITH(a_killed_job_is_run_again_at_once, "copy replacing ocdbt"),
        TEST_WITH(a_killed_job_is_run_again_at_once, "copy replacing icechunk"),
        TEST(a_lease_shows_life_on_another_host),
    };
    if (tl_context_create("{\"file_io_sync\":false}", NULL, &context, NULL)) return 1;
    if (tl_context_create("{\"file_io_sync\":false,\"file_io_locking\":{\"mode\":\"none\"}}", NULL,
                          &unlocked, NULL))
        return 1;
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tl_context_release(context);
    tl_context_release(unlocked);
    return failed;
}
