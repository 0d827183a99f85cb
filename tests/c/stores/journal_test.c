/* Checks atomic commits on files while nothing crashes. journal_crash_test.c has the rest. */
#include "commits.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/os.h"
#include "runtime/future.h"
#include "stores/file/journal/journal.h"

static bool exists(const char *name)
{
    return !access(at(name), F_OK);
}

static const char *site_of(const char *name)
{
    tl_site site, home;
    OK(tl_kv_locate(store_at(name), &test_arena, &site, ERR));
    OK(tl_kv_locate(store_at(""), &test_arena, &home, ERR));
    assert_string_equal(site.domain, home.domain);
    assert_true(tl_starts_with(site.path, home.path));
    return site.path + strlen(home.path);
}

static void a_place_has_one_spelling(void)
{
    assert_int_equal(symlink("real/deep", at("link")), 0);
    assert_int_equal(symlink(at("link"), at("twice")), 0);
    for (int round = 0; round < 2; round++) {
        assert_string_equal(site_of("twice/a/"), "real/deep/a/");
        assert_string_equal(site_of("link/../x/./y"), "real/x/y");
        assert_string_equal(site_of("real//deep/k"), "real/deep/k");
        put("real/deep/a/k", "1");
    }
    tl_site site;
    assert_int_equal(symlink("loop", at("loop")), 0);
    EXPECT(TL_FAILED_PRECONDITION, tl_kv_locate(store_at("loop/"), &test_arena, &site, ERR));
}

static void a_commit_shows_at_once_and_leaves_nothing(void)
{
    put("g/zarr.json", "{}");
    put("g/a/c/0/0", "old");
    put("g/a/c/1/0", "old");
    const tl_kvstore *a = store_with("g/a/", test_variant), *b = store_with("g/b", test_variant);
    for (int publish = 0; publish < 2; publish++) {
        draft d;
        OK(draft_begin(&d, a, b, ERR));
        OK(draft_put(&d, a, "c/0/0", "new", ERR));
        OK(draft_put(&d, a, "c/1/0", NULL, ERR));
        OK(draft_put(&d, a, "c/2/0", NULL, ERR));
        OK(draft_put(&d, b, "/c/0", "", ERR));
        OK(draft_put(&d, b, "x", "new", ERR));
        assert_string_equal(get("g/a/c/0/0"), "old");
        assert_string_equal(get("g/b/c/0"), "-");
        EXPECT(publish ? TL_OK : TL_CANCELLED, draft_end(&d, publish ? TL_OK : TL_CANCELLED, ERR));
        assert_string_equal(get("g/a/c/0/0"), publish ? "new" : "old");
        assert_string_equal(get("g/b/c/0"), publish ? "" : "-");
        assert_string_equal(get("g/bx"), publish ? "new" : "-");
        assert_int_equal(count_files(".__lock"), 0);
        assert_int_equal(exists("g/a/c/1"), !publish);
        assert_int_equal(exists("g/b"), publish);
        assert_false(exists("g/a/c/2"));
    }
}

static void conflicts_are_named_and_can_be_restaged(void)
{
    const tl_kvstore *s = store_at("a/");
    value x, y;
    put("a/x", "1");
    put("a/y", "1");
    OK(fetch(s, "x", &x, ERR));
    OK(fetch(s, "y", &y, ERR));
    draft d;
    OK(draft_begin(&d, s, NULL, ERR));
    OK(draft_stage(&d, draft_add(&d, s, "x"), "2", &x.generation, ERR));
    OK(d.commit->ops->require(d.commit, draft_add(&d, s, "y"), &y.generation, ERR));
    OK(d.commit->ops->require(d.commit, draft_add(&d, s, "no/where"), &tl_no_value, ERR));
    OK(draft_put(&d, s, "z", "2", ERR));
    for (int i = 0; i < 2; i++) {
        bool done;
        put(i ? "a/y" : "a/x", "5");
        OK(d.commit->ops->publish(d.commit, &done, ERR));
        assert_false(done);
        for (int j = 0; j < 4; j++) assert_int_equal(d.changes[j].conflicted, i == j);
        assert_string_equal(get("a/z"), "-");
        OK(fetch(s, i ? "y" : "x", &x, ERR));
        OK(draft_stage(&d, &d.changes[i], i ? NULL : "6", &x.generation, ERR));
    }
    OK(draft_end(&d, TL_OK, ERR));
    assert_string_equal(text("%s%s%s", get("a/x"), get("a/y"), get("a/z")), "6-2");
    assert_int_equal(count_files(""), 2);
    assert_false(exists("a/no"));
}

static void a_published_file_is_later_than_the_old(void)
{
    put("k", "old");
    const struct timespec future = {(time_t)tl_os_time() + 1000, 5};
    assert_int_equal(utimensat(AT_FDCWD, at("k"), (struct timespec[]){future, future}, 0), 0);
    draft d;
    const tl_kvstore *file = store_at("k");
    OK(draft_begin(&d, file, NULL, ERR));
    OK(draft_end(&d, draft_put(&d, file, "", "new", ERR), ERR));
    struct stat status;
    assert_int_equal(stat(at("k"), &status), 0);
    assert_true(status.st_mtim.tv_sec > future.tv_sec ||
                (status.st_mtim.tv_sec == future.tv_sec && status.st_mtim.tv_nsec > 5));
}

static void what_cannot_be_published_is_refused_beforehand(void)
{
    const tl_kvstore *s = store_at("");
    put("folder/k", "old");
    draft d;
    OK(draft_begin(&d, s, NULL, ERR));
    OK(draft_put(&d, s, "folder/k", "new", ERR));
    EXPECT(TL_FAILED_PRECONDITION, draft_end(&d, draft_put(&d, s, "folder", "new", ERR), ERR));
    OK(draft_begin(&d, s, NULL, ERR));
    EXPECT(TL_FAILED_PRECONDITION, draft_end(&d, draft_put(&d, s, "folder/k/x", "new", ERR), ERR));
    assert_string_equal(get("folder/k"), "old");
    assert_int_equal(count_files(""), 1);
    EXPECT(TL_INVALID_ARGUMENT, tl_kv_put(s, ".tensorlith", "", 0, NULL, &(tl_generation){0}, ERR));
}

/* ---- Threads that race ---- */

enum { ROUNDS = 150 };

typedef struct racer {
    tl_code (*round)(struct racer *);
    const tl_kvstore *store;
    const char *keys[2];
    _Atomic int64_t seen;
    bool no_wait;
    value values[2];
    int listed;
    tl_code code;
    tl_error error;
} racer;

static void *run_racer(void *arg)
{
    racer *r = arg;
    tl_work work = {.no_wait = r->no_wait};
    tl_work_enter(r->no_wait ? &work : NULL);
    for (int done = 0; done < ROUNDS && !r->code;) {
        tl_code rc = r->round(r);
        done += !rc;
        /* As the pool would. Such a round does not count. */
        if (rc == TL_WOULD_BLOCK) {
            work.no_wait = false;
            rc = r->round(r);
            work.no_wait = true;
        }
        r->code = rc == TL_ABORTED || rc == TL_WOULD_BLOCK ? TL_OK : rc;
    }
    tl_work_enter(NULL);
    return NULL;
}

static void race(racer *racers, size_t count)
{
    pthread_t threads[8];
    for (size_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, run_racer, &racers[i]);
    for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < count; i++) {
        test_error = racers[i].error;
        OK(racers[i].code);
    }
    assert_int_equal(count_files(".__lock"), 0);
}

static tl_code read_both(void *arg, tl_error *err)
{
    racer *r = arg;
    TL_TRY(fetch(r->store, r->keys[0], &r->values[0], err));
    usleep(50);
    return fetch(r->store, r->keys[1], &r->values[1], err);
}

static long number(value v)
{
    return strtol(v.text, NULL, 10);
}

static value numeral(long n)
{
    value v;
    snprintf(v.text, sizeof v.text, "%ld", n);
    return v;
}

static tl_code add_to_both(racer *r)
{
    draft d;
    TL_TRY(read_both(r, &r->error));
    TL_TRY(draft_begin(&d, r->store, NULL, &r->error));
    tl_code rc = TL_OK;
    for (int i = 0; i < 2 && !rc; i++)
        rc = draft_stage(&d, draft_add(&d, r->store, r->keys[i]),
                         numeral(number(r->values[i]) + 1).text, &r->values[i].generation,
                         &r->error);
    return draft_end(&d, rc, &r->error);
}

static tl_code expect_equal_after(racer *r, tl_step reads)
{
    TL_TRY(tl_kv_isolate(r->store, &r->seen, reads, r, &r->error));
    if (number(r->values[0]) == number(r->values[1])) return TL_OK;
    return tl_fail(&r->error, TL_DATA_LOSS, "%s and %s", r->values[0].text, r->values[1].text);
}

static tl_code expect_equal(racer *r)
{
    return expect_equal_after(r, read_both);
}

/* As a future would, which does not inherit the scope. */
static tl_code read_both_elsewhere(void *arg, tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    const tl_code rc = read_both(arg, err);
    tl_scope_switch(scope);
    return rc;
}

static tl_code expect_equal_elsewhere(racer *r)
{
    return expect_equal_after(r, read_both_elsewhere);
}

static void readers_see_whole_commits_whatever_their_root(void)
{
    put("g/.zgroup", "{}");
    put("g/a/.zarray", "{}");
    assert_int_equal(symlink("g/a/c", at("link")), 0);
    racer racers[] = {
        {add_to_both, store_at(""), {"g/a/c/0/0", "g/a/c/1/0"}},
        {add_to_both, store_at("g/a/c/"), {"1/0", "0/0"}},
        {expect_equal, store_at("g/a/"), {"c/0/0", "c/1/0"}},
        {expect_equal, store_at("g/a/"), {"c/0/0", "c/1/0"}, .no_wait = true},
        {expect_equal_elsewhere, store_at("g/"), {"a/c/1/0", "a/c/0/0"}},
        {add_to_both, store_at("link/"), {"1/0", "0/0"}},
    };
    put("g/a/c/0/0", "0");
    race(racers, TL_COUNT(racers));
    assert_string_equal(get("g/a/c/1/0"), numeral(3L * ROUNDS).text);
}

static tl_code commit_during_first_attempt(void *arg, tl_error *err)
{
    racer *r = arg;
    TL_TRY(fetch(r->store, "x", &r->values[0], err));
    if (!r->listed++) {
        racer writer = {add_to_both, r->store, {"x", "y"}};
        const tl_scope *scope = tl_scope_switch(NULL);
        tl_work *work = tl_work_enter(NULL);
        OK(add_to_both(&writer));
        tl_work_enter(work);
        tl_scope_switch(scope);
    }
    return fetch(r->store, "y", &r->values[1], err);
}

static void a_small_read_without_a_lock_starts_again(void)
{
    put("a/x", "0");
    racer r = {NULL, store_at("a/"), {"x", "y"}};
    let_files_settle();
    OK(expect_equal(&r));
    assert_true(r.seen != 0);
    tl_work work = {.no_wait = true};
    tl_work_enter(&work);
    const tl_code rc = expect_equal_after(&r, commit_during_first_attempt);
    tl_work_enter(NULL);
    OK(rc);
    assert_int_equal(r.listed, 2);
}

static tl_code add_plainly(racer *r)
{
    tl_generation result;
    TL_TRY(fetch(r->store, r->keys[0], &r->values[0], &r->error));
    const value next = numeral(number(r->values[0]) + 1);
    TL_TRY(tl_kv_put(r->store, r->keys[0], next.text, strlen(next.text), &r->values[0].generation,
                     &result, &r->error));
    return result.length ? TL_OK : TL_ABORTED;
}

static tl_code sweep(racer *r)
{
    tl_future *future = tl_recover_async(r->store->path, NULL, NULL);
    const tl_code rc = tl_future_result(future, &r->error);
    tl_future_release(future);
    return rc;
}

static void plain_writers_and_sweeps_lose_nothing_beside_commits(void)
{
    put("a/x", "0");
    const tl_kvstore *s = store_with("a/", test_variant);
    racer racers[] = {{add_to_both, s, {"x", "c/y"}},
                      {add_plainly, s, {"x"}},
                      {add_plainly, s, {"c/y"}},
                      {sweep, s},
                      {sweep, s}};
    race(racers, TL_COUNT(racers));
    assert_string_equal(get("a/x"), numeral(2L * ROUNDS).text);
    assert_string_equal(get("a/c/y"), numeral(2L * ROUNDS).text);
}

/* In any serial order, each commit raises the larger number by one. */
static tl_code outbid(racer *r)
{
    draft d;
    TL_TRY(read_both(r, &r->error));
    TL_TRY(draft_begin(&d, r->store, NULL, &r->error));
    const value next = numeral(tl_max(number(r->values[0]), number(r->values[1])) + 1);
    tl_code rc = draft_stage(&d, draft_add(&d, r->store, r->keys[0]), next.text,
                             &r->values[0].generation, &r->error);
    if (!rc)
        rc = d.commit->ops->require(d.commit, draft_add(&d, r->store, r->keys[1]),
                                    &r->values[1].generation, &r->error);
    return draft_end(&d, rc, &r->error);
}

static void there_is_no_write_skew(void)
{
    /* The stores' path does not end in a slash, so the two commits share no mark. */
    const tl_kvstore *s = store_with("k", "");
    racer racers[] = {{outbid, s, {"a/x", "b/x"}}, {outbid, s, {"b/x", "a/x"}}};
    race(racers, TL_COUNT(racers));
    assert_int_equal(tl_max(strtol(get("ka/x"), NULL, 10), strtol(get("kb/x"), NULL, 10)),
                     2 * ROUNDS);
}

static tl_code move_key(racer *r)
{
    draft d;
    r->listed ^= 1;
    TL_TRY(draft_begin(&d, r->store, NULL, &r->error));
    tl_code rc = draft_put(&d, r->store, r->keys[r->listed], "1", &r->error);
    if (!rc) rc = draft_put(&d, r->store, r->keys[!r->listed], NULL, &r->error);
    return draft_end(&d, rc, &r->error);
}

static tl_code count_key(void *arg, const char *key, tl_error *err)
{
    ((racer *)arg)->listed++;
    usleep(100);
    return TL_OK;
}

static tl_code expect_one_key(racer *r)
{
    r->listed = 0;
    TL_TRY(tl_kv_list(r->store, "", &(tl_lister){count_key, r}, &r->error));
    return r->listed == 1 ? TL_OK : tl_fail(&r->error, TL_DATA_LOSS, "%d keys", r->listed);
}

static void lists_see_whole_commits(void)
{
    put("a/p/x", "1");
    racer racers[] = {{move_key, store_at("a/"), {"p/x", "q/y"}}, {expect_one_key, store_at("a/")}};
    race(racers, TL_COUNT(racers));
}

static void a_forked_child_leaves_the_commit_alone(void)
{
    const tl_kvstore *s = store_at("a/");
    draft d;
    OK(draft_begin(&d, s, NULL, ERR));
    OK(draft_put(&d, s, "k", "new", ERR));
    const pid_t child = fork();
    if (!child) {
        d.commit->ops->destroy(d.commit);
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    OK(draft_end(&d, TL_OK, ERR));
    assert_string_equal(get("a/k"), "new");
}

static void *cancel_once_decided(void *work)
{
    tl_path folder;
    snprintf(folder.text, sizeof folder.text, "%s/a/", test_folder);
    tl_journal journal = {0};
    while (!tl_journal_find(folder.text, &journal, NULL, NULL) && !journal.committed) usleep(100);
    ((tl_work *)work)->cancelled = true;
    return NULL;
}

/* Leaves a commit of "new" to a/KEY and b/k that has taken effect, and returns its id. */
static uint64_t interrupt_commit(const char *key)
{
    const tl_kvstore *a = store_at("a/"), *b = store_at("b/");
    put(text("a/%s", key), "old");
    put("b/k", "old");
    draft d;
    OK(draft_begin(&d, a, b, ERR));
    OK(draft_put(&d, a, key, "new", ERR));
    OK(draft_put(&d, b, "k", "new", ERR));
    tl_pin reader;
    tl_work work = {0};
    pthread_t thread;
    OK(tl_pin_put(&reader, at("a/"), ERR));
    assert_int_equal(pthread_create(&thread, NULL, cancel_once_decided, &work), 0);
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_work_enter(&work);
    const tl_code rc = draft_end(&d, TL_OK, ERR);
    tl_work_enter(NULL);
    tl_scope_switch(scope);
    pthread_join(thread, NULL);
    tl_pin_take_out(&reader);
    EXPECT(TL_CANCELLED, rc);
    tl_journal journal;
    OK(tl_journal_find(at("a/"), &journal, NULL, ERR));
    return journal.id;
}

/* The names of a commit's own file share one lock, which another recovery may hold for a moment. */
static void recovery_leaves_nothing_beside_another(void)
{
    tl_path owner;
    tl_private_fd lock;
    tl_temporary_path(at("b/"), interrupt_commit("k"), &owner);
    assert_int_equal(tl_file_try_lock(owner.text, TL_OS_WRITE, &lock), 0);
    put("a/k", "later");
    tl_file_close_lock(&lock);
    assert_string_equal(get("b/k"), "new");
    assert_int_equal(count_files(".__lock"), 0);
}

static void plant(const char *name, uint64_t id, tl_fate fate, bool is_folder)
{
    tl_path path;
    tl_staged_path(at(name), id, fate, &path);
    assert_int_equal(is_folder ? mkdir(path.text, 0700) : close(creat(path.text, 0600)), 0);
}

/* No commit leaves these, but a copy or damage may. There are many keys, since a folder lists its
 * files in any order. */
static void recovery_agrees_with_readers_about_stray_files(void)
{
    enum { KEYS = 20 };
    const char *longest = text("%0*d", 255 - (int)strlen(".0123456789abcdef.__lock"), 0);
    const uint64_t id = interrupt_commit(longest);
    for (int i = 0; i < 2 * KEYS; i++)
        plant(text("a/%d", i / 2), id, (i + i / 2) % 2 ? TL_ERASED : TL_REPLACED, false);
    assert_int_equal(close(creat(at("a/kept"), 0600)), 0);
    plant("a/kept", id, TL_REPLACED, true);
    plant("a/kept", id, TL_ERASED, true);
    plant("a/absent", id, TL_REPLACED, true);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < KEYS; i++) assert_string_equal(get(text("a/%d", i)), "");
        assert_string_equal(get("a/kept"), "");
        assert_string_equal(get(text("a/%s", longest)), "new");
        racer r = {0};
        OK(tl_kv_list(store_at("a/"), "", &(tl_lister){count_key, &r}, ERR));
        assert_int_equal(r.listed, KEYS + 2);
        OK(tl_future_consume(tl_recover_async(test_folder, NULL, NULL), ERR));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_place_has_one_spelling),
        TEST_WITH(a_commit_shows_at_once_and_leaves_nothing, ""),
        TEST_WITH(a_commit_shows_at_once_and_leaves_nothing,
                  ",'file_io_locking':{'mode':'lockfile'}"),
        TEST_WITH(a_commit_shows_at_once_and_leaves_nothing,
                  ",'file_io_locking':{'mode':'non_atomic'}"),
        TEST(conflicts_are_named_and_can_be_restaged),
        TEST(a_published_file_is_later_than_the_old),
        TEST(what_cannot_be_published_is_refused_beforehand),
        TEST(readers_see_whole_commits_whatever_their_root),
        TEST(a_small_read_without_a_lock_starts_again),
        TEST_WITH(plain_writers_and_sweeps_lose_nothing_beside_commits, ",'file_io_sync':false"),
        TEST_WITH(plain_writers_and_sweeps_lose_nothing_beside_commits,
                  ",'file_io_sync':false,'file_io_locking':{'mode':'lockfile'}"),
        TEST(there_is_no_write_skew),
        TEST(lists_see_whole_commits),
        TEST(a_forked_child_leaves_the_commit_alone),
        TEST(recovery_leaves_nothing_beside_another),
        TEST(recovery_agrees_with_readers_about_stray_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
