/* Prepares and clears the surroundings of each test. */
#include "support.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/guard.h"

tl_arena test_arena;
tl_error test_error;
const char *test_folder, *test_variant;
static uint64_t seed;

/* cmocka replaces the SIGBUS handler around each test, which would turn mappings off. */
static void restore_guard(void)
{
    static struct sigaction guard;
    if (guard.sa_sigaction) sigaction(SIGBUS, &guard, NULL);
    assert_true(tl_guard_ready());
    sigaction(SIGBUS, NULL, &guard);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

void remove_files(const char *name)
{
    nftw(text("%s/%s", test_folder, name), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void clear_surroundings(void)
{
    if (test_folder) remove_files("");
    test_folder = NULL;
    tl_arena_free(&test_arena);
}

void run_test_case(void **state)
{
    const test_case *test = *state;
    clear_surroundings(); /* A test that fails does not return. */
    restore_guard();
    seed = 1;
    test_variant = test->variant;
    const char *parent = getenv("TMPDIR");
    test_folder = mkdtemp((char *)text("%s/tensorlith-XXXXXX", parent ? parent : "/tmp"));
    assert_non_null(test_folder);
    test->run();
    clear_surroundings();
}

void expect_code(tl_code expected, tl_code actual, const char *file, int line)
{
    if (actual == expected) return;
    print_error("Expected %s, got %s: %s\n", tl_code_name(expected), tl_code_name(actual),
                actual ? test_error.message : "");
    _fail(file, line);
}

void expect_message(const char *part)
{
    if (!strstr(test_error.message, part)) fail_msg("No \"%s\" in: %s", part, test_error.message);
}

void *zeroed(int64_t size)
{
    void *memory = calloc(1, (size_t)tl_max(size, 1));
    if (!memory || tl_arena_adopt(&test_arena, memory, free, NULL)) abort();
    return memory;
}

const char *text(const char *format, ...)
{
    char made[4096];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(made, sizeof made, format, arguments);
    va_end(arguments);
    assert_in_range(length, 0, sizeof made - 1);
    for (char *quote = made; (quote = strchr(quote, '\''));) *quote = '"';
    return tl_arena_text(&test_arena, made, (size_t)length);
}

int64_t random_in(int64_t low, int64_t high)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)(seed >> 24) % (high - low + 1);
}

void *random_bytes(int64_t size)
{
    uint8_t *bytes = zeroed(size);
    for (int64_t i = 0; i < size; i++) bytes[i] = (uint8_t)random_in(0, 255);
    return bytes;
}

static const char *counted_suffix;
static int counted;

static int count_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    counted += kind == FTW_F && tl_ends_with(path, counted_suffix);
    return 0;
}

int count_files(const char *suffix)
{
    counted_suffix = suffix;
    counted = 0;
    assert_int_equal(nftw(test_folder, count_entry, 16, FTW_PHYS), 0);
    return counted;
}

void set_file_size(const char *name, int64_t size)
{
    const int fd = open(text("%s/%s", test_folder, name), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    assert_true(fd >= 0);
    assert_int_equal(ftruncate(fd, size), 0);
    close(fd);
}

void let_files_settle(void)
{
    struct stat status;
    assert_int_equal(stat(test_folder, &status), 0);
    usleep(status.st_ctim.tv_nsec ? 60000 : 2100000);
}

void need_threads_after_fork(void)
{
#if defined(EMULATED) || defined(__SANITIZE_THREAD__)
    skip();
#endif
}
