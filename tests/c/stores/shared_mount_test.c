/* The file store on mounts that other hosts share. One process plays every host in turn: the system
 * calls that tell them apart are wrapped, as CMakeLists.txt lists. */
#include "commits.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "platform/linux/linux.h"
#include "stores/file/journal/journal.h"

/* The server has the files on its own disk. No other host sees a client's locks, nor it theirs. */
static atomic_bool on_client, renews, reads_by_index;
static atomic_int clock_jump;
static void (*_Atomic at_next_sync)(void);

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAPPED(tl_os_mount, tl_os_mount_of, const char *path, uint64_t device)
{
    return (tl_os_mount){!on_client, !on_client, !on_client};
}

WRAPPED(int, tl_os_lock, int fd, tl_lock_kind kind)
{
    return on_client ? 0 : __real_tl_os_lock(fd, kind);
}

WRAPPED(int, tl_os_probe_lock, int fd, int64_t offset, int64_t length)
{
    return on_client ? 0 : __real_tl_os_probe_lock(fd, offset, length);
}

WRAPPED(double, tl_os_time, void)
{
    return __real_tl_os_time() + clock_jump;
}

WRAPPED(void, tl_lease_begin, tl_private_fd *file)
{
    renews ? __real_tl_lease_begin(file) : tl_private_set_lease(file, __wrap_tl_os_time());
}

WRAPPED(void, tl_os_wait, _Atomic uint32_t *word, uint32_t expected, double seconds)
{
    __real_tl_os_wait(word, expected, seconds == TL_RENEWAL_SECONDS ? 0.01 : seconds);
}

WRAPPED(tl_code, tl_file_sync_folder, const char *path, tl_error *err)
{
    void (*const hook)(void) = atomic_exchange(&at_next_sync, NULL);
    if (hook) hook();
    return TL_OK;
}

/* For one folder at a time. */
WRAPPED(struct dirent *, readdir, DIR *folder)
{
    static int position;
    if (!reads_by_index) return __real_readdir(folder);
    rewinddir(folder);
    for (int i = 0; i < position; i++) __real_readdir(folder);
    struct dirent *entry = __real_readdir(folder);
    position = entry ? position + 1 : 0;
    return entry;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The variant names two hosts, as in "cs" for a client and then the server. */
static void go_to(int host)
{
    on_client = test_variant[host] == 'c';
}

static tl_code age_file(void *folder, const char *name, bool is_folder, tl_error *err)
{
    const struct timespec then = {time(NULL) - 2 * (time_t)TL_LEASE_SECONDS, 0};
    tl_path path;
    if (tl_ends_with(name, TL_PRIVATE_SUFFIX))
        utimensat(AT_FDCWD, tl_path_beside(folder, name, &path), (struct timespec[]){then, then},
                  0);
    return TL_OK;
}

/* As if the holders of all private files had stood still for longer than a lease. */
static void let_leases_run_out(void)
{
    tl_path folder;
    snprintf(folder.text, sizeof folder.text, "%s/", test_folder);
    tl_file_scan(folder.text, age_file, folder.text, NULL);
    clock_jump += 2 * TL_LEASE_SECONDS;
}

static tl_writer *hold(const tl_kvstore *store, const char *key)
{
    tl_writer *writer;
    OK(tl_kv_begin_write(store, key, (tl_write_options){.exclusive = true}, &writer, ERR));
    OK(writer->ops->append(writer, "held", 4, ERR));
    return writer;
}

static bool has_to_wait(const tl_kvstore *store, const char *key)
{
    tl_work impatient = {.no_wait = true}, *before = tl_work_enter(&impatient);
    tl_writer *writer;
    const tl_code rc =
        tl_kv_begin_write(store, key, (tl_write_options){.exclusive = true}, &writer, NULL);
    if (writer) writer->ops->destroy(writer);
    tl_work_enter(before);
    return rc == TL_WOULD_BLOCK;
}

static void writers_exclude_each_other(void)
{
    go_to(0);
    tl_writer *writer = hold(store_at(""), "k");
    go_to(1);
    assert_true(has_to_wait(store_at(""), "k"));
    assert_false(has_to_wait(store_at(""), "other"));
    go_to(0);
    writer->ops->destroy(writer);
    go_to(1);
    assert_false(has_to_wait(store_at(""), "k"));
    assert_int_equal(count_files(""), 0);
}

static void a_stopped_holder_loses_the_lock_and_overwrites_nothing(void)
{
    go_to(0);
    tl_writer *stopped = hold(store_at(""), "k");
    let_leases_run_out();
    go_to(1);
    put("k", "newer");
    go_to(0);
    tl_generation result;
    OK(stopped->ops->commit(stopped, false, &tl_no_value, &result, ERR));
    stopped->ops->destroy(stopped);
    assert_int_equal(result.length, 0);
    assert_string_equal(get("k"), "newer");
    assert_int_equal(count_files(""), 1);
}

static void add_line(const tl_log_record *record, void *lines)
{
    tl_builder_printf(lines, "%s\n", record->message);
}

static void the_log_tells_of_lock_files_and_their_takeover(void)
{
    tl_builder lines = {0};
    tl_log_set_callback(TL_LOG_DEBUG, add_line, &lines);
    a_stopped_holder_loses_the_lock_and_overwrites_nothing();
    tl_log_set_callback(TL_LOG_OFF, NULL, NULL);
    const char *log = tl_builder_keep(&lines, &test_arena);
    assert_non_null(strstr(log, "/k.__lock\" is a leased lock file"));
    assert_non_null(strstr(log, "Removing the abandoned"));
    assert_non_null(strstr(log, "ran out, and another writer took the lock"));
}

static void a_stopped_holder_leaves_the_next_ones_lock_alone(void)
{
    go_to(0);
    tl_writer *stopped = hold(store_at(""), "k");
    let_leases_run_out();
    go_to(1);
    tl_writer *next = hold(store_at(""), "k");
    go_to(0);
    stopped->ops->destroy(stopped);
    assert_true(has_to_wait(store_at(""), "k"));
    go_to(1);
    next->ops->destroy(next);
    assert_int_equal(count_files(""), 0);
}

static void leftovers_go_when_their_lease_is_over(void)
{
    go_to(0);
    const char *names[] = {"k.__lock", "k.__lock.__lock", "flag.__lock.__lock",
                           ".1ea5000000000001.__lock", "k.1ea5000000000001.__lock"};
    for (size_t i = 0; i < TL_COUNT(names); i++) set_file_size(names[i], 0);
    tl_recovery recovery = {(tl_file_kv *)store_at("")->kv};
    for (size_t i = 0; i < 4; i++) OK(tl_sweep_unlocked(&recovery, at(""), names[i], ERR));
    assert_int_equal(recovery.files_in_use, 4);
    assert_int_equal(count_files(""), 5);
    let_leases_run_out();
    OK(tl_sweep(&(tl_recovery){recovery.kv}, at(""), ERR));
    assert_int_equal(count_files(""), 0);
}

static const tl_kvstore *rival;
static bool rival_waited;
static tl_code rival_outcome;

static void meet_the_commit(void)
{
    go_to(1);
    rival_waited = has_to_wait(rival, "a");
    rival_outcome = tl_kv_put(rival, "other", "x", 1, NULL, &(tl_generation){0}, NULL);
    go_to(0);
}

static void outlive_the_commit(void)
{
    let_leases_run_out();
    go_to(1);
    rival_outcome = tl_kv_put(rival, "a", "rival", 5, NULL, &(tl_generation){0}, NULL);
    go_to(0);
}

/* Folders are first synced when they are marked, and nothing is decided. */
static tl_code commit_with(void (*meanwhile)(void))
{
    go_to(0);
    put("a", "old");
    put("b", "old");
    rival = store_at("");
    const tl_kvstore *store = store_with("", "");
    draft d;
    OK(draft_begin(&d, store, NULL, ERR));
    OK(draft_put(&d, store, "a", "new", ERR));
    OK(draft_put(&d, store, "b", NULL, ERR));
    at_next_sync = meanwhile;
    const tl_code rc = draft_end(&d, TL_OK, ERR);
    assert_int_equal(count_files(TL_PRIVATE_SUFFIX), 0);
    return rc;
}

static void a_live_commit_is_not_recovered(void)
{
    OK(commit_with(meet_the_commit));
    assert_true(rival_waited);
    assert_int_equal(rival_outcome, TL_OK);
    assert_string_equal(text("%s %s", get("a"), get("b")), "new -");
}

static void a_commit_that_another_host_discarded_fails_whole(void)
{
    EXPECT(TL_DEADLINE_EXCEEDED, commit_with(outlive_the_commit));
    assert_int_equal(rival_outcome, TL_OK);
    assert_string_equal(text("%s %s", get("a"), get("b")), "rival old");
}

static void a_commit_that_only_stood_still_goes_on(void)
{
    OK(commit_with(let_leases_run_out));
    assert_string_equal(text("%s %s", get("a"), get("b")), "new -");
}

typedef struct two_reads {
    const tl_kvstore *store;
    int calls;
    value first, second;
} two_reads;

static tl_code read_around_a_commit(void *arg, tl_error *err)
{
    two_reads *r = arg;
    TL_TRY(fetch(r->store, "c/0", &r->first, err));
    if (!r->calls++) {
        const tl_scope *reading = tl_scope_switch(NULL);
        draft d;
        OK(draft_begin(&d, r->store, NULL, ERR));
        OK(draft_put(&d, r->store, "c/0", "new", ERR));
        OK(draft_end(&d, draft_put(&d, r->store, "c/1", "new", ERR), ERR));
        tl_scope_switch(reading);
    }
    return fetch(r->store, "c/1", &r->second, err);
}

static void a_read_starts_again_after_another_hosts_commit(void)
{
    on_client = true;
    put("x/c/0", "old");
    put("x/c/1", "old");
    let_files_settle();
    two_reads r = {store_at("x/")};
    _Atomic int64_t seen = 0;
    OK(tl_kv_isolate(r.store, &seen, read_around_a_commit, &r, ERR));
    assert_string_equal(text("%s %s", r.first.text, r.second.text), "new new");
}

static tl_code remove_file(void *arg, const char *name, bool is_folder, tl_error *err)
{
    return unlink(at(name)) ? TL_UNKNOWN : TL_OK;
}

static void a_folder_is_read_before_it_is_changed(void)
{
    on_client = true;
    for (int i = 0; i < 100; i++) set_file_size(text("%0200d", i), 0);
    reads_by_index = true;
    const tl_code rc = tl_file_scan(at(""), remove_file, NULL, ERR);
    reads_by_index = false;
    OK(rc);
    assert_int_equal(count_files(""), 0);
}

static void only_local_files_are_mapped(void)
{
    clock_jump = 10;
    set_file_size("k", 1 << 18);
    for (int local = 0; local < 2; local++) {
        on_client = !local;
        tl_object *object;
        OK(tl_kv_open(store_at(""), "k", (tl_access){.scattered = true}, &object, ERR));
        assert_int_equal(object->ops->visit != NULL, local);
        tl_object_release(object);
    }
}

static void mounts_are_known_by_type_and_options(void)
{
    enum { EXT4 = 0xef53, NFS = 0x6969, LUSTRE = 0x0bd00bd0, FUSE = 0x65735546 };
    const uint32_t smb = 0xfe534d42;
    const struct {
        uint32_t type;
        bool shares_locks;
        const char *options;
    } cases[] = {{EXT4, true, NULL},
                 {NFS, true, "rw,vers=4.2,hard,local_lock=none,addr=192.0.2.1\n"},
                 {NFS, false, "rw,vers=3,nolock,proto=tcp\n"},
                 {NFS, false, "rw,vers=4.2,local_lock=all\n"},
                 {NFS, false, NULL},
                 {LUSTRE, true, "rw,flock,lazystatfs\n"},
                 {LUSTRE, false, "rw,localflock\n"},
                 {LUSTRE, false, "rw,noflock\n"},
                 {smb, true, "rw,vers=3.1.1\n"},
                 {smb, false, "rw,nobrl,serverino\n"},
                 {FUSE, false, "rw,user_id=0\n"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        const tl_os_mount mount = tl_linux_classify_mount(cases[i].type, cases[i].options);
        assert_int_equal(mount.is_local, cases[i].type == EXT4);
        assert_int_equal(mount.shares_locks, cases[i].shares_locks);
    }
}

static void a_live_holder_renews_its_lease(void)
{
    renews = true;
    go_to(0);
    tl_writer *writer = hold(store_at(""), "k");
    let_leases_run_out();
    for (int i = 0; i < 10000 && tl_file_lease_of(at("k.__lock")) == 0; i++) usleep(1000);
    go_to(1);
    assert_true(has_to_wait(store_at(""), "k"));
    go_to(0);
    writer->ops->destroy(writer);
}

#define ACROSS_HOSTS(test) TEST_WITH(test, "cc"), TEST_WITH(test, "cs"), TEST_WITH(test, "sc")

int main(void)
{
    const struct CMUnitTest tests[] = {
        ACROSS_HOSTS(writers_exclude_each_other),
        ACROSS_HOSTS(a_stopped_holder_loses_the_lock_and_overwrites_nothing),
        TEST_WITH(the_log_tells_of_lock_files_and_their_takeover, "cc"),
        ACROSS_HOSTS(a_stopped_holder_leaves_the_next_ones_lock_alone),
        TEST_WITH(leftovers_go_when_their_lease_is_over, "c"),
        TEST_WITH(leftovers_go_when_their_lease_is_over, "s"),
        ACROSS_HOSTS(a_live_commit_is_not_recovered),
        ACROSS_HOSTS(a_commit_that_another_host_discarded_fails_whole),
        ACROSS_HOSTS(a_commit_that_only_stood_still_goes_on),
        TEST(a_read_starts_again_after_another_hosts_commit),
        TEST(a_folder_is_read_before_it_is_changed),
        TEST(only_local_files_are_mapped),
        TEST(mounts_are_known_by_type_and_options),
        /* Last, because the thread that it starts would renew the leases of the others. */
        ACROSS_HOSTS(a_live_holder_renews_its_lease),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
