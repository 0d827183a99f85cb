/* Files and folders through the platform layer, against what the system itself reports. */
#include "support.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/memory.h"

static const char *at(const char *name)
{
    return text("%s/%s", test_folder, name);
}

static void status_tells_kinds_and_is_empty_after_a_failure(void)
{
    set_file_size("file", 5);
    assert_int_equal(symlink("file", at("link")), 0);
    assert_int_equal(tl_os_chmod(at("file"), 02640), 0);
    struct stat native;
    tl_os_status status;
    assert_int_equal(stat(at("file"), &native), 0);
    assert_int_equal(tl_os_stat(at("link"), &status), 0);
    assert_int_equal(status.kind, TL_OS_REGULAR);
    assert_int_equal(status.size, 5);
    assert_int_equal(status.mode, native.st_mode & 07777);
    assert_int_equal(status.inode, native.st_ino);
    assert_int_equal(status.changed, native.st_ctim.tv_sec * 1000000000 + native.st_ctim.tv_nsec);
    assert_int_equal(tl_os_lstat(at("link"), &status), 0);
    assert_int_equal(status.kind, TL_OS_LINK);
    assert_int_equal(tl_os_stat(at("file/below"), &status), ENOTDIR);
    assert_int_equal(status.kind, TL_OS_UNKNOWN);
    assert_int_equal(status.size, 0);
}

static void opening_obeys_its_flags(void)
{
    int fd;
    tl_os_status status;
    assert_int_equal(tl_os_open(at("file"), TL_OS_WRITE, &fd), ENOENT);
    assert_int_equal(fd, -1);
    assert_int_equal(tl_os_open(at("file"), TL_OS_CREATE | TL_OS_OWNER_ONLY, &fd), 0);
    assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    assert_int_equal(tl_os_fstat(fd, &status), 0);
    assert_int_equal(status.mode & 0077, 0);
    assert_int_equal(tl_os_close(fd), 0);
    assert_int_equal(tl_os_open(at("file"), TL_OS_CREATE, &fd), EEXIST);
    assert_int_equal(tl_os_open(at("file"), TL_OS_READ | TL_OS_FOLDER_ONLY, &fd), ENOTDIR);
    assert_int_equal(symlink("file", at("link")), 0);
    assert_int_equal(tl_os_open(at("link"), TL_OS_READ | TL_OS_UNTRUSTED, &fd), ELOOP);
    assert_int_equal(mkfifo(at("pipe"), 0600), 0);
    assert_int_equal(tl_os_open(at("pipe"), TL_OS_READ | TL_OS_UNTRUSTED, &fd), 0);
    assert_int_equal(tl_os_close(fd), 0);
}

static void reads_stop_at_the_end_and_offsets_leave_the_position(void)
{
    int fd;
    char data[16] = "";
    int64_t done;
    assert_int_equal(tl_os_open_temporary(test_folder, ".tmp", &fd), 0);
    assert_int_equal(count_files(""), 0);
    assert_int_equal(tl_os_write_all(fd, "abcdef", 6, TL_OS_AT_POSITION), 0);
    assert_int_equal(tl_os_write_all(fd, "XY", 2, 1), 0);
    assert_int_equal(tl_os_position(fd), 6);
    assert_int_equal(tl_os_read_all(fd, data, sizeof data, 2, &done), 0);
    assert_int_equal(done, 4);
    assert_string_equal(data, "Ydef");

    void *mapping;
    assert_int_equal(tl_os_map_file_private(fd, 0, 6, &mapping), 0);
    *(char *)mapping = '!';
    tl_os_unmap(mapping, 6);
    assert_int_equal(tl_os_read(fd, data, 1, 0, &done), 0);
    assert_int_equal(*data, 'a');

    assert_int_equal(tl_os_close(fd), 0);
    assert_int_equal(tl_os_read_all(fd, data, 1, 0, &done), EBADF);
    assert_int_equal(done, 0);
}

static void a_folder_gives_each_entry_once_without_dots(void)
{
    set_file_size("file", 0);
    assert_int_equal(tl_os_mkdir(at("folder")), 0);
    assert_int_equal(symlink("folder", at("link")), 0);
    tl_os_folder *folder;
    assert_int_equal(tl_os_folder_open(at("file"), &folder), ENOTDIR);
    assert_int_equal(tl_os_folder_open(test_folder, &folder), 0);
    for (int pass = 0; pass < 2; pass++, tl_os_folder_rewind(folder)) {
        int counts[TL_OS_SPECIAL + 1] = {0};
        const char *name;
        for (tl_os_kind kind; !tl_os_folder_next(folder, &name, &kind) && name;) {
            const tl_os_kind found = tl_os_folder_kind_of(folder, name);
            assert_true(kind == TL_OS_UNKNOWN || kind == found);
            counts[found]++;
        }
        const int expected[TL_OS_SPECIAL + 1] = {
            [TL_OS_REGULAR] = 1, [TL_OS_FOLDER] = 1, [TL_OS_LINK] = 1};
        assert_memory_equal(counts, expected, sizeof counts);
    }
    tl_os_folder_close(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(status_tells_kinds_and_is_empty_after_a_failure),
        TEST(opening_obeys_its_flags),
        TEST(reads_stop_at_the_end_and_offsets_leave_the_position),
        TEST(a_folder_gives_each_entry_once_without_dots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
