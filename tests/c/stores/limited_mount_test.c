/* The file store on file systems that lack something. The calls that show the lack are wrapped, as
 * CMakeLists.txt lists. */
#include "commits.h"

#include <sys/stat.h>
#include <unistd.h>

#include "runtime/future.h"
#include "stores/file/ops/folders.h"
#include "tensorlith/checkpoint.h"
#include "tensorlith/copy.h"

/* The variant lists the file system's traits. */
static bool has(const char *trait)
{
    return test_variant && strstr(test_variant, trait);
}

static _Atomic int64_t slept_ms, bytes_written, renumbering;
static atomic_int stale_reads;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAPPED(tl_os_mount, tl_os_mount_of, const char *path, uint64_t device)
{
    return (tl_os_mount){.shares_locks = !has("fuse"), .revalidates = !has("fuse")};
}

WRAPPED(int, tl_os_lock, int fd, tl_lock_kind kind)
{
    return has("no locks") ? ENOLCK : __real_tl_os_lock(fd, kind);
}

WRAPPED(int, tl_os_link, const char *from, const char *to)
{
    return has("no links") ? ENOSYS : __real_tl_os_link(from, to);
}

WRAPPED(int, tl_os_rename, const char *from, const char *to)
{
    struct stat status;
    if (has("no renames")) return ENOSYS;
    if (has("careless renames") && tl_ends_with(to, "/")) OK(tl_folder_remove(to, ERR));
    if (has("numbers by name")) renumbering += 1000;
    if (has("no folder renames") && !stat(from, &status) && S_ISDIR(status.st_mode)) return EMFILE;
    return __real_tl_os_rename(from, to);
}

WRAPPED(int, tl_os_remove, const char *path)
{
    return strstr(path, "/.nfs") ? EBUSY : __real_tl_os_remove(path);
}

WRAPPED(int, tl_os_set_modified, int fd, int64_t time)
{
    return __real_tl_os_set_modified(fd, has("seconds") ? time - time % 1000000000 : time);
}

WRAPPED(int, tl_os_stat, const char *path, tl_os_status *out)
{
    const int cause = __real_tl_os_stat(path, out);
    out->inode += (uint64_t)renumbering;
    return cause;
}

WRAPPED(int, tl_os_lstat, const char *path, tl_os_status *out)
{
    const int cause = __real_tl_os_lstat(path, out);
    out->inode += (uint64_t)renumbering;
    return cause;
}

WRAPPED(int, tl_os_fstat, int fd, tl_os_status *out)
{
    const int cause = __real_tl_os_fstat(fd, out);
    out->inode += (uint64_t)renumbering;
    return cause;
}

WRAPPED(int, tl_os_read, int fd, void *data, int64_t size, int64_t offset, int64_t *done)
{
    *done = 0;
    if (stale_reads && stale_reads--) return ESTALE;
    return __real_tl_os_read(fd, data, size, offset, done);
}

WRAPPED(int, tl_os_write_all, int fd, const void *data, int64_t size, int64_t offset)
{
    bytes_written += size;
    return __real_tl_os_write_all(fd, data, size, offset);
}

/* Long sleeps only move the clock. */
WRAPPED(tl_code, tl_work_sleep, double seconds, tl_error *err)
{
    if (!has("seconds")) return __real_tl_work_sleep(seconds, err);
    slept_ms += (int64_t)(seconds * 1e3) + 1;
    return TL_OK;
}

WRAPPED(double, tl_os_time, void)
{
    return __real_tl_os_time() + (has("seconds") ? 1e-3 * (double)slept_ms : 0);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static tl_code save_with(const char *name, const char *bytes, const char *options)
{
    const tl_named_tensor tensor = {
        "w", tl_buffer_dense((void *)bytes, tl_dtype_find("uint8"), 1, (int64_t[]){4}, 0)};
    bytes_written = 0;
    return tl_future_consume(tl_save_async(&tensor, 1, at(name), options, NULL, NULL), ERR);
}

static tl_code save(const char *name, const char *bytes)
{
    return save_with(name, bytes, NULL);
}

static tl_code copy(const char *from, const char *to)
{
    return tl_future_consume(tl_copy_async(at(from), at(to), text("{'overwrite':true}"), NULL),
                             ERR);
}

static void expect_refusal(tl_code expected, tl_code actual, const char *limit)
{
    EXPECT(expected, actual);
    expect_message(limit);
    assert_int_equal(bytes_written, 0);
    assert_int_equal(count_files(TL_PRIVATE_SUFFIX), 0);
}

static void the_probe_finds_what_is_lacking(void)
{
    tl_file_abilities can;
    OK(tl_file_find_abilities(at("not/yet/"), &can, ERR));
    assert_int_equal(can.locks, !has("no locks"));
    assert_int_equal(can.links, !has("no links"));
    assert_int_equal(can.renames_files, !has("no renames"));
    assert_int_equal(can.renames_folders, !has("renames"));
    assert_int_equal(rmdir(test_folder), 0);
}

static void generations_differ_and_times_stay_near_the_clock(void)
{
    tl_generation seen[150];
    for (size_t i = 0; i < TL_COUNT(seen); i++) {
        OK(tl_kv_put(store_at(""), "k", "x", 1, NULL, &seen[i], ERR));
        for (size_t j = 0; j < i; j++) assert_false(tl_generation_equal(&seen[i], &seen[j]));
        struct stat status;
        assert_int_equal(stat(at("k"), &status), 0);
        assert_true((double)status.st_mtime < __wrap_tl_os_time() + 4.1);
    }
    assert_int_equal(count_files(""), 1);
}

static void a_renumbered_file_is_unchanged(void)
{
    set_file_size("k", 3);
    value before;
    tl_object *object;
    OK(fetch(store_at(""), "k", &before, ERR));
    for (int is_replaced = 0; is_replaced < 2; is_replaced++) {
        if (is_replaced) put("k", "new");
        renumbering = 1000;
        OK(tl_kv_open(store_at(""), "k", TL_ACCESS_WHOLE, &object, ERR));
        renumbering = 0;
        assert_int_equal(tl_kv_is_unchanged(store_at(""), "k", object, &before.generation),
                         has("fuse") && !is_replaced);
        tl_object_release(object);
    }
}

static void a_write_gives_the_generation_that_a_read_does(void)
{
    tl_generation written;
    value read;
    OK(tl_kv_put(store_at(""), "k", "x", 1, NULL, &written, ERR));
    OK(fetch(store_at(""), "k", &read, ERR));
    assert_true(tl_generation_equal(&written, &read.generation));
    /* Only a signed time lets a condition outlast a new number. */
    renumbering += 1000;
    OK(tl_kv_put(store_at(""), "k", "y", 1, &read.generation, &written, ERR));
    renumbering = 0;
    assert_int_equal(written.length > 0, !has("seconds"));
}

static void a_stale_read_starts_again(void)
{
    put("k", "value");
    stale_reads = 1;
    tl_future *read = tl_kvstore_read_async(store_at(""), "k", 0, -1, NULL);
    OK(tl_future_result(read, ERR));
    assert_int_equal(stale_reads, 0);
    assert_memory_equal(((const tl_value *)tl_future_value(read))->data, "value", 5);
    tl_future_release(read);
}

static void writers_turn_to_lock_files(void)
{
    tl_writer *first, *second;
    const tl_write_options exclusive = {.exclusive = true};
    const tl_kvstore *rival = store_at("");
    OK(tl_kv_begin_write(store_at(""), "k", exclusive, &first, ERR));
    tl_work impatient = {.no_wait = true}, *before = tl_work_enter(&impatient);
    const tl_code rc = tl_kv_begin_write(rival, "k", exclusive, &second, ERR);
    tl_work_enter(before);
    EXPECT(TL_WOULD_BLOCK, rc);
    assert_int_equal(count_files(TL_PRIVATE_SUFFIX), 2);
    first->ops->destroy(first);
    put("k", "value");
    assert_string_equal(get("k"), "value");
    assert_int_equal(count_files(""), 1);
}

static void what_needs_links_fails_before_it_writes(void)
{
    OK(save("model", "1234"));
    OK(save("model", "5678"));
    put("model/config.json", "{}");
    expect_refusal(TL_FAILED_PRECONDITION, save("model", "abcd"), "has no hard links");
    draft d;
    const tl_kvstore *store = store_at("");
    OK(draft_begin(&d, store, NULL, ERR));
    expect_refusal(TL_FAILED_PRECONDITION, draft_end(&d, draft_put(&d, store, "k", "x", ERR), ERR),
                   "needs a file system with hard links");
}

static void jobs_do_without_renaming_folders(void)
{
    OK(save("one", "1234"));
    OK(save_with("two", "5678", text("{'staging':'s','part':0,'parts':1}")));
    OK(tl_future_consume(tl_finalize_async(at("two"), text("{'staging':'s'}"), NULL), ERR));
    assert_int_equal(count_files(""), 6);
    expect_refusal(TL_ALREADY_EXISTS, save("one", "abcd"), "cannot rename folders");
    for (int i = 0; i < 2; i++) {
        OK(copy(i ? "two/w" : "one/w", "copy.zarr"));
        OK(copy("copy.zarr", "copy.npy"));
        FILE *file = fopen(at("copy.npy"), "rbe");
        char last[5] = "";
        assert_true(file && !fseek(file, -4, SEEK_END) && fread(last, 4, 1, file));
        fclose(file);
        assert_string_equal(last, i ? "5678" : "1234");
    }
    /* What a killed save has left. */
    OK(tl_folder_prepare(at(".m.safetensors.saving.__lock/new-1/data/"), 1, ERR));
    OK(save("m.safetensors", "1234"));
    assert_int_equal(access(at(".m.safetensors.saving.__lock"), F_OK), -1);
}

static void nothing_is_saved_without_renames(void)
{
    expect_refusal(TL_FAILED_PRECONDITION, save("model", "1234"), "cannot rename files");
    expect_refusal(TL_FAILED_PRECONDITION, save("m.safetensors", "1234"), "cannot rename files");
    EXPECT(TL_FAILED_PRECONDITION,
           tl_kv_put(store_at(""), "k", "x", 1, NULL, &(tl_generation){0}, ERR));
    expect_message("cannot rename files");
    assert_int_equal(count_files(""), 0);
}

static void removed_files_are_no_keys_and_block_no_save(void)
{
    const char *name = "model/w/.nfs0123456789abcdef01234567";
    OK(save("model", "1234"));
    EXPECT(TL_INVALID_ARGUMENT,
           tl_kv_put(store_at(""), name, "x", 1, NULL, &(tl_generation){0}, ERR));
    set_file_size(name, 1);
    tl_future *list = tl_kvstore_list_async(store_at("model/"), "", "");
    OK(tl_future_result(list, ERR));
    assert_int_equal(((const tl_key_list *)tl_future_value(list))->count, 3);
    tl_future_release(list);
    for (int i = 0; i < 3; i++) OK(save("model", "5678"));
    assert_int_equal(access(at(name), F_OK), -1);
    assert_int_equal(count_files(""), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(the_probe_finds_what_is_lacking, "no locks, seconds"),
        TEST_WITH(the_probe_finds_what_is_lacking, "no links, no folder renames"),
        TEST_WITH(the_probe_finds_what_is_lacking, "no renames"),
        TEST_WITH(the_probe_finds_what_is_lacking, "careless renames"),
        TEST_WITH(generations_differ_and_times_stay_near_the_clock, "seconds"),
        TEST_WITH(generations_differ_and_times_stay_near_the_clock, "fuse, seconds"),
        TEST_WITH(a_renumbered_file_is_unchanged, "fuse"),
        TEST(a_renumbered_file_is_unchanged),
        TEST_WITH(a_write_gives_the_generation_that_a_read_does, "fuse, numbers by name"),
        TEST_WITH(a_write_gives_the_generation_that_a_read_does, "fuse, numbers by name, seconds"),
        TEST(a_stale_read_starts_again),
        TEST_WITH(writers_turn_to_lock_files, "no locks"),
        TEST_WITH(what_needs_links_fails_before_it_writes, "fuse, no links"),
        TEST_WITH(jobs_do_without_renaming_folders, "fuse, no links, no folder renames"),
        TEST_WITH(nothing_is_saved_without_renames, "fuse, no renames"),
        TEST(removed_files_are_no_keys_and_block_no_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
