/* Locks on files mean the same on each platform, and hold between the platforms. */
#include "support.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/file_lock.h"
#include "platform/thread.h"

static const char *file;

static int open_as(const char *path, int flags)
{
    int fd;
    assert_int_equal(tl_os_open(path, flags, &fd), 0);
    return fd;
}

static int create(void)
{
    file = text("%s/file", test_folder);
    return open_as(file, TL_OS_CREATE);
}

/* What another process finds, whichever kind of lock it uses. */
static bool is_locked(const char *path, int64_t offset, int64_t length)
{
    const pid_t child = fork();
    if (!child) {
        struct flock classic = {.l_type = F_WRLCK, .l_start = offset, .l_len = length},
                     described = classic;
        const int fd = open(path, O_RDONLY);
        if (fcntl(fd, F_GETLK, &classic) || fcntl(fd, F_OFD_GETLK, &described)) _exit(2);
        _exit(classic.l_type != described.l_type ? 2 : classic.l_type != F_UNLCK);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status);
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void descriptors_of_one_process_exclude_each_other(void)
{
    const int first = create(), second = open_as(file, TL_OS_READ | TL_OS_WRITE),
              third = open_as(file, TL_OS_READ);
    assert_int_equal(tl_os_lock(first, TL_LOCK_EXCLUSIVE), 0);
    assert_int_equal(tl_os_lock(second, TL_LOCK_SHARED), EAGAIN);
    assert_int_equal(tl_os_probe_lock(first, 0, 0), 0);
    assert_int_equal(tl_os_probe_lock(third, 7, 1), EAGAIN);
    assert_int_equal(tl_os_lock(second, TL_LOCK_NONE), 0);
    assert_true(is_locked(file, 0, 0));
    tl_os_close(first);
    assert_false(is_locked(file, 0, 0));
    assert_int_equal(tl_os_lock(second, TL_LOCK_SHARED), 0);
    assert_int_equal(tl_os_lock(third, TL_LOCK_SHARED), 0);
    assert_int_equal(tl_os_lock(second, TL_LOCK_EXCLUSIVE), EAGAIN);
    tl_os_close(third);
    assert_true(is_locked(file, 0, 0));
    assert_int_equal(tl_os_lock(second, TL_LOCK_EXCLUSIVE), 0);
    tl_os_close(second);
}

static void a_lock_outlasts_other_uses_of_its_file(void)
{
    const int before = count_descriptors(), holder = create();
    const char *alias = text("%s/alias", test_folder);
    assert_int_equal(tl_os_write_all(holder, "ab", 2, 0), 0);
    assert_int_equal(tl_os_lock(holder, TL_LOCK_EXCLUSIVE), 0);
    assert_int_equal(tl_os_link(file, alias), 0);
    for (int i = 0; i < 100; i++) {
        const int fd = open_as(i % 2 ? file : alias, TL_OS_READ);
        char first;
        assert_int_equal(tl_os_read(fd, &first, 1, TL_OS_AT_POSITION, &(int64_t){0}), 0);
        assert_int_equal(first, 'a');
        tl_os_close(fd);
    }
    int fd;
    assert_int_equal(tl_os_open(file, TL_OS_READ | TL_OS_FOLDER_ONLY, &fd), ENOTDIR);
    assert_int_equal(tl_os_check_written(holder, false), 0);
    assert_true(is_locked(file, 0, 0));
    assert_in_range(count_descriptors(), before + 1, before + 2);
    tl_os_close(holder);
    assert_int_equal(count_descriptors(), before);
}

static void readers_of_a_folder_may_overlap_for_ever(void)
{
    const int before = count_descriptors(), flags = TL_OS_READ | TL_OS_FOLDER_ONLY;
    set_file_size("only", 0);
    int older = -1;
    for (int i = 0; i < 100; i++) {
        const int newer = open_as(test_folder, flags);
        assert_int_equal(tl_os_share_byte(newer, 1 + i / 2), 0);
        tl_os_close(older);
        older = newer;
        tl_os_folder *folder;
        const char *name;
        assert_int_equal(tl_os_folder_open(test_folder, &folder), 0);
        assert_int_equal(tl_os_folder_next(folder, &name, &(tl_os_kind){0}), 0);
        assert_string_equal(name, "only");
        tl_os_folder_close(folder);
    }
    assert_in_range(count_descriptors(), before + 1, before + 3);
    assert_true(is_locked(test_folder, 50, 1));
    assert_false(is_locked(test_folder, 0, 50));
    tl_os_close(older);
    assert_false(is_locked(test_folder, 0, 0));
    assert_int_equal(count_descriptors(), before);
}

static void another_process_holds_until_it_is_killed(void)
{
    const int fd = create();
    int ready[2];
    assert_int_equal(pipe(ready), 0);
    const pid_t child = fork();
    if (!child) {
        const int command = *test_variant == 'c' ? F_SETLK : F_OFD_SETLK;
        if (fcntl(open(file, O_WRONLY), command, &(struct flock){.l_type = F_WRLCK})) _exit(1);
        if (write(ready[1], "", 1) == 1) pause();
        _exit(1);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &(char){0}, 1), 1);
    close(ready[0]);
    const int locked = tl_os_lock(fd, TL_LOCK_EXCLUSIVE), probed = tl_os_probe_lock(fd, 0, 0);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_int_equal(locked, EAGAIN);
    assert_int_equal(probed, EAGAIN);
    assert_int_equal(tl_os_lock(fd, TL_LOCK_EXCLUSIVE), 0);
    tl_os_close(fd);
}

enum { THREADS = 4, TURNS = 50 };

/* Adds to the file's number, and closes the file whether or not it got the lock. */
static void *count_up(void *unused)
{
    for (int turns = 0, fd; turns < TURNS && !tl_os_open(file, TL_OS_READ | TL_OS_WRITE, &fd);) {
        if (!tl_os_lock(fd, TL_LOCK_EXCLUSIVE)) {
            int number = 0;
            tl_os_read(fd, &number, sizeof number, 0, &(int64_t){0});
            sched_yield();
            tl_os_write_all(fd, &(int){number + 1}, sizeof number, 0);
            turns++;
        }
        tl_os_close(fd);
        sched_yield();
    }
    return NULL;
}

static void threads_of_two_processes_lose_no_update(void)
{
    tl_os_close(create());
    const pid_t child = fork();
    tl_os_thread threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (tl_os_thread_start((tl_os_thread_options){.run = count_up}, &threads[i])) _exit(1);
    for (int i = 0; i < THREADS; i++) tl_os_thread_join(threads[i]);
    if (!child) _exit(0);
    waitpid(child, NULL, 0);
    int number = 0;
    const int fd = open_as(file, TL_OS_READ);
    tl_os_read(fd, &number, sizeof number, 0, &(int64_t){0});
    tl_os_close(fd);
    assert_int_equal(number, 2 * THREADS * TURNS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(descriptors_of_one_process_exclude_each_other),
        TEST(a_lock_outlasts_other_uses_of_its_file),
        TEST(readers_of_a_folder_may_overlap_for_ever),
        TEST_WITH(another_process_holds_until_it_is_killed, "classic"),
        TEST_WITH(another_process_holds_until_it_is_killed, "open file description"),
        TEST(threads_of_two_processes_lose_no_update),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
