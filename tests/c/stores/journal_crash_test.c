/* Breaks a commit over two arrays, and its recovery, at every file operation. */
#include "commits.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk.h"
#include "kv/later_sync.h"
#include "stores/file/journal/journal.h"

static const char *const keys[] = {"a/c/0/0", "a/c/0/1", "a/c/1/0", "a/zarr.json",
                                   "b/0.0",   "b/0.1",   "b/c/0"};
static const char *const before[] = {"old", "old", "old", "old", "old", "-", "-"};
static const char *const after[] = {"new", "-", "-", "new", "new", "new", "new"};
static const tl_kvstore *home, *a, *b;

static void start(void)
{
    *disk = (disk_plan){.most_links = test_variant && strstr(test_variant, "few links") ? 3 : 0};
    home = store_with("", "");
    a = store_with("a/", "");
    b = store_with("b/", "");
}

static void lay_out(void)
{
    remove_files("");
    assert_int_equal(mkdir(test_folder, 0777), 0);
    disk_adopt();
    for (size_t i = 0; i < TL_COUNT(keys); i++)
        if (*before[i] != '-')
            OK(tl_kv_put(home, keys[i], before[i], 3, NULL, &(tl_generation){0}, ERR));
    disk_adopt();
}

static tl_code commit(void)
{
    draft d;
    value old;
    TL_TRY(fetch(home, keys[0], &old, ERR));
    TL_TRY(draft_begin(&d, a, b, ERR));
    tl_code rc = TL_OK;
    for (size_t i = 0; i < TL_COUNT(keys) && !rc; i++)
        rc = draft_stage(&d, draft_add(&d, *keys[i] == 'a' ? a : b, keys[i] + 2),
                         *after[i] == '-' ? NULL : after[i], i ? NULL : &old.generation, ERR);
    return draft_end(&d, rc, ERR);
}

static tl_code recover_at(const char *name)
{
    return tl_sweep(&(tl_recovery){(tl_file_kv *)home->kv}, at(name), ERR);
}

static tl_code recover(void)
{
    return recover_at("");
}

static void arm(disk_mode mode, int countdown)
{
    *disk = (disk_plan){mode, countdown, .most_links = disk->most_links};
}

/* Whether it was broken off. If it says that it succeeded, `*code` is TL_OK. */
static bool run_broken(tl_code (*step)(void), disk_mode mode, int countdown, tl_code *code)
{
    arm(mode, countdown);
    if (mode == DISK_KILLS) {
        const pid_t child = fork();
        if (!child) _exit((int)step());
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        *code = disk->fired ? TL_UNKNOWN : TL_OK;
    } else {
        *code = step();
    }
    disk->mode = DISK_WORKS;
    assert_true(disk->fired || !*code);
    return disk->fired;
}

typedef struct tally {
    const tl_kvstore *store;
    char array;
    int old, new, listed, stored;
} tally;

static tl_code count_values(void *arg, tl_error *err)
{
    tally *c = arg;
    c->old = c->new = c->stored = 0;
    for (size_t i = 0; i < TL_COUNT(keys); i++) {
        value found;
        if (*keys[i] != c->array) continue;
        TL_TRY(fetch(c->store, keys[i] + 2, &found, err));
        c->old += tl_streq(found.text, before[i]);
        c->new += tl_streq(found.text, after[i]);
        c->stored += *found.text != '-';
    }
    return TL_OK;
}

static tl_code count_key(void *arg, const char *key, tl_error *err)
{
    ((tally *)arg)->listed++;
    return TL_OK;
}

/* Requires all or nothing, key by key, in a list and as an array is read, with nothing written. */
static bool array_is_new(const tl_kvstore *store, char array)
{
    const int changes = disk->changes, count = array == 'a' ? 4 : 3;
    tally alone = {store, array}, isolated = alone;
    OK(count_values(&alone, ERR));
    _Atomic int64_t seen = 0;
    OK(tl_kv_isolate(store, &seen, count_values, &isolated, ERR));
    assert_int_equal(alone.new ? alone.new : alone.old, count);
    assert_int_equal(isolated.new, alone.new);
    assert_int_equal(isolated.old, alone.old);
    OK(tl_kv_list(store, "", &(tl_lister){count_key, &alone}, ERR));
    assert_int_equal(alone.listed, alone.stored);
    assert_int_equal(disk->changes, changes);
    return alone.new;
}

static bool is_new(void)
{
    const bool state = array_is_new(a, 'a');
    assert_int_equal(array_is_new(b, 'b'), state);
    return state;
}

static void expect_recovery_to(bool state)
{
    OK(recover());
    assert_int_equal(count_files(".__lock"), 0);
    assert_int_equal(is_new(), state);
}

static bool is_thorough(void)
{
    return getenv("TENSORLITH_THOROUGH");
}

static void a_failing_commit_is_all_or_nothing(void)
{
    start();
    for (disk_mode mode = DISK_FAILS_ONCE; mode <= DISK_FAILS_FOR_GOOD; mode++)
        for (int n = 0, fired = true; fired; n++) {
            tl_code rc;
            lay_out();
            fired = run_broken(commit, mode, n, &rc);
            const bool admits = rc && strstr(test_error.message, "taken effect");
            assert_int_equal(is_new(), !rc || admits);
            /* A lock file that cannot be examined may be another's by now, and so it stays. */
            if (rc && !admits && mode == DISK_FAILS_ONCE &&
                !strstr(test_error.message, "its lock file")) {
                assert_int_equal(count_files(".__lock"), 0);
                assert_int_not_equal(access(at("b/c"), F_OK), 0);
            }
            expect_recovery_to(!rc || admits);
        }
}

static void a_killed_commit_is_all_or_nothing(void)
{
    start();
    bool was_new = false;
    for (int n = 0, fired = true; fired; n++) {
        tl_code rc;
        lay_out();
        fired = run_broken(commit, DISK_KILLS, n, &rc);
        const bool state = is_new();
        assert_true(state >= was_new && (n || !state));
        expect_recovery_to(was_new = state);
    }
    assert_true(was_new);
}

static void a_power_cut_leaves_all_or_nothing(void)
{
    start();
    for (int round = 0; round < (is_thorough() ? 30 : 2); round++)
        for (int n = 0, fired = true; fired; n++) {
            tl_code rc;
            lay_out();
            fired = run_broken(commit, DISK_KILLS, n, &rc);
            disk_cut_power(round ? (int)random_in(20, 90) : 0);
            const bool state = is_new();
            assert_true(state || fired);
            expect_recovery_to(state);
        }
}

static tl_code put_all_and_sync_later(void)
{
    tl_flush flush = {0};
    tl_scope scope;
    tl_code rc = TL_OK;
    tl_scope_enter(&scope, &tl_syncing_later, &flush);
    for (size_t i = 0; i < TL_COUNT(keys) && !rc; i++)
        rc = tl_kv_put(home, keys[i], "new", 3, NULL, &(tl_generation){0}, ERR);
    tl_scope_leave(&scope);
    return tl_kv_flush(home, &flush, rc, ERR);
}

static void a_later_sync_keeps_all_and_risks_no_old_value(void)
{
    start();
    for (int n = 0, fired = true; fired; n++) {
        tl_code rc;
        lay_out();
        fired = run_broken(put_all_and_sync_later, DISK_KILLS, n, &rc);
        disk_cut_power(fired ? 50 : 0);
        for (size_t i = 0; i < TL_COUNT(keys); i++) {
            value found;
            if (fired && *before[i] == '-') continue;
            OK(fetch(home, keys[i], &found, ERR));
            assert_true(tl_streq(found.text, "new") || (fired && tl_streq(found.text, "old")));
        }
    }
}

static bool interrupt_at(int n)
{
    tl_code rc;
    lay_out();
    return run_broken(commit, DISK_KILLS, n, &rc);
}

/* The first kill that leaves the new state. */
static int commit_point(void)
{
    int low = 0, high = 256;
    while (low < high) {
        const int n = (low + high) / 2;
        interrupt_at(n);
        if (is_new())
            high = n;
        else
            low = n + 1;
    }
    return low;
}

static void a_broken_recovery_changes_nothing(void)
{
    start();
    const bool cut = strstr(test_variant, "power");
    const disk_mode mode = strstr(test_variant, "fail") ? DISK_FAILS_ONCE : DISK_KILLS;
    const int point = commit_point(), last = is_thorough() ? INT32_MAX : point;
    for (int n = is_thorough() ? 0 : point - (mode == DISK_KILLS && !cut);
         n <= last && interrupt_at(n); n++)
        for (int m = 0, fired = true; fired; m++) {
            tl_code rc;
            interrupt_at(n);
            fired = run_broken(recover, mode, m, &rc);
            if (cut) disk_cut_power((int)random_in(0, 90));
            /* A decision that was never synced may be lost, until a recovery has synced it. */
            const bool state = is_new();
            if (!cut || n != point || !fired) assert_int_equal(state, n >= point);
            expect_recovery_to(state);
        }
}

static void the_next_writer_finishes_the_job(void)
{
    start();
    const int point = commit_point();
    for (int n = point - 1; n < point + 12; n += n < point ? 1 : 4)
        for (int kind = 0; kind < 3; kind++) {
            interrupt_at(n);
            value seen;
            tl_generation result;
            OK(fetch(b, "0.1", &seen, ERR));
            if (kind == 2) {
                draft d;
                OK(draft_begin(&d, b, NULL, ERR));
                OK(draft_end(
                    &d, draft_stage(&d, draft_add(&d, b, "0.1"), "mine", &seen.generation, ERR),
                    ERR));
            } else {
                OK(tl_kv_put(b, "0.1", kind ? "mine" : NULL, 4, &seen.generation, &result, ERR));
                assert_true(result.length);
            }
            assert_int_equal(count_files(".__lock"), 0);
            assert_string_equal(get("b/0.1"), kind ? "mine" : "-");
            assert_int_equal(array_is_new(a, 'a'), n >= point);
        }
}

static void run_command(const char *const *words)
{
    const pid_t child = fork();
    if (!child) _exit(execvp(*words, (char **)words));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void a_copied_or_moved_array_stands_alone(void)
{
    start();
    const int point = commit_point();
    const tl_kvstore *copy = store_at("z/");
    for (int n = point - 1; n < point + 12; n += n < point ? 1 : 3)
        for (int way = 0; way < 3; way++) {
            interrupt_at(n);
            run_command(
                TL_NAMES(way ? "cp" : "mv", TL_NAMES("-f", "-r", "-al")[way], at("a"), at("z")));
            assert_int_equal(array_is_new(copy, 'a'), n >= point);
            OK(recover_at("z/"));
            assert_int_not_equal(access(at("z/" TL_MARK), F_OK), 0);
            assert_int_equal(array_is_new(copy, 'a'), n >= point);
            assert_int_equal(access(at("b/" TL_MARK), F_OK), 0);
            assert_true(!way || !access(at("a/" TL_MARK), F_OK));
            OK(recover());
            assert_int_equal(array_is_new(b, 'b'), n >= point);
        }
}

static void a_link_to_a_key_reads_through_the_commit(void)
{
    start();
    interrupt_at(commit_point());
    assert_int_equal(symlink("b/0.1", at("file")) | symlink("a/c", at("folder")), 0);
    assert_string_equal(get("file"), "new");
    assert_string_equal(get("folder/0/0"), "new");
    assert_string_equal(get("folder/0/1"), "-");
}

static void expect_refusal(void)
{
    value found;
    const tl_code rc = fetch(b, "0.0", &found, ERR);
    assert_true(rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION);
    expect_message(TL_MARK);
    _Atomic int64_t seen = 0;
    EXPECT(rc, tl_kv_isolate(b, &seen, count_values, &(tally){b, 'b'}, ERR));
    EXPECT(rc, tl_kv_list(b, "", &(tl_lister){count_key, &(tally){0}}, ERR));
    EXPECT(rc, tl_kv_put(b, "0.0", "x", 1, NULL, &(tl_generation){0}, ERR));
    EXPECT(rc, recover());
}

static void a_damaged_or_newer_journal_is_an_error(void)
{
    start();
    interrupt_at(commit_point());
    const int fd = open(at("b/" TL_MARK), O_RDWR | O_CLOEXEC);
    char journal[512];
    const ssize_t size = read(fd, journal, sizeof journal);
    assert_true(size > 40);
    const int files = count_files("");
    for (off_t i = 0; i < size; i++) {
        assert_int_equal(pwrite(fd, &(char){(char)(journal[i] ^ 1 << random_in(0, 7))}, 1, i), 1);
        expect_refusal();
        assert_int_equal(ftruncate(fd, i), 0);
        expect_refusal();
        assert_int_equal(pwrite(fd, journal, (size_t)size, 0), size);
        assert_int_equal(count_files(""), files);
        disk_adopt(); /* Its record has no room for the private files of all the refused writes. */
    }
    assert_int_equal(pwrite(fd, "2", 1, strchr(journal, '1') - journal), 1);
    expect_refusal();
    expect_message("newer version");
    assert_int_equal(pwrite(fd, journal, (size_t)size, 0), size);
    close(fd);
    expect_recovery_to(true);
}

static void a_journal_reaches_nothing_outside(void)
{
    start();
    put("other/k", "mine");
    set_file_size("other/k.0000000000000001.gone.__lock", 0);
    put("x/k", "old");
    assert_int_equal(symlink("../other", at("x/link")), 0);
    tl_builder tops = {0}, journal = {0};
    for (const char *const *top = TL_NAMES("x/", "other/", "x/link/", "x/../other/"); *top; top++)
        tl_builder_printf(&tops, "+%s%c", at(*top), 0);
    tl_journal_format(&journal, 1, TL_COMMITTED, &tops);
    const int fd = open(at("x/" TL_MARK), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    assert_int_equal(write(fd, journal.data, journal.length), journal.length);
    close(fd);
    free(tops.data);
    free(journal.data);
    OK(recover_at("x/"));
    assert_string_equal(get("other/k"), "mine");
    assert_int_equal(count_files(".__lock"), 1);
}

static const char *report_of(const char *name, tl_code expected)
{
    tl_future *future = tl_recover_async(at(name), NULL, NULL);
    EXPECT(expected, tl_future_result(future, ERR));
    const char *report = expected ? "" : text("%s", (char *)tl_future_value(future));
    tl_future_release(future);
    return report;
}

/* Last, since it starts threads. */
static void recover_reports_and_spares_the_living(void)
{
    start();
    interrupt_at(commit_point() - 1);
    set_file_size("b/.00000000000000ab.__lock", 100);
    draft d;
    tl_writer *writer;
    tl_flush flush = {0};
    OK(draft_begin(&d, a, NULL, ERR));
    OK(draft_put(&d, a, "live/k", "1", ERR));
    OK(tl_kv_begin_write(b, "plain", (tl_write_options){&flush}, &writer, ERR));
    OK(writer->ops->append(writer, "2", 1, ERR));
    assert_non_null(strstr(report_of("a/live", TL_OK), text("'files_in_use':1}")));
    const char *report = report_of("", TL_OK);
    assert_non_null(strstr(report, text("'finished':0,'discarded':1,")));
    assert_non_null(strstr(report, text("'bytes_removed':115,'files_in_use':3}")));
    OK(writer->ops->commit(writer, false, NULL, &(tl_generation){0}, ERR));
    writer->ops->destroy(writer);
    OK(tl_kv_flush(b, &flush, TL_OK, ERR));
    OK(draft_end(&d, TL_OK, ERR));
    assert_string_equal(text("%s%s", get("a/live/k"), get("b/plain")), "12");
    report_of("missing", TL_NOT_FOUND);
    report_of("b/plain", TL_INVALID_ARGUMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_failing_commit_is_all_or_nothing),
        TEST(a_killed_commit_is_all_or_nothing),
        TEST_WITH(a_killed_commit_is_all_or_nothing, "few links"),
        TEST(a_power_cut_leaves_all_or_nothing),
        TEST_WITH(a_power_cut_leaves_all_or_nothing, "few links"),
        TEST_WITH(a_broken_recovery_changes_nothing, "fail"),
        TEST_WITH(a_broken_recovery_changes_nothing, "kill"),
        TEST_WITH(a_broken_recovery_changes_nothing, "power"),
        TEST_WITH(a_broken_recovery_changes_nothing, "power, few links"),
        TEST(a_later_sync_keeps_all_and_risks_no_old_value),
        TEST(the_next_writer_finishes_the_job),
        TEST(a_copied_or_moved_array_stands_alone),
        TEST(a_link_to_a_key_reads_through_the_commit),
        TEST(a_damaged_or_newer_journal_is_an_error),
        TEST(a_journal_reaches_nothing_outside),
        TEST(recover_reports_and_spares_the_living),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
