/* The file store on a file system that, like APFS, keeps the spelling of names and ignores their
 * case and normalisation. The calls that take a path are wrapped, as CMakeLists.txt lists. */
#include "commits.h"

#include <ctype.h>
#include <dirent.h>
#include <sys/stat.h>

#include "runtime/future.h"
#include "tensorlith/checkpoint.h"

#define COMPOSED "caf\xc3\xa9"
#define DECOMPOSED "cafe\xcc\x81"

static atomic_int scans;

static bool ignores_case(void)
{
    return !tl_streq(test_variant, "minds case");
}

static void fold(const char *name, char *out)
{
    for (; *name; name++) {
        const bool is_composed = tl_starts_with(name, "\xc3\xa9");
        if (is_composed) out = stpcpy(out, "e\xcc\x81");
        if (!is_composed) *out++ = ignores_case() ? (char)tolower((unsigned char)*name) : *name;
        name += is_composed;
    }
    *out = '\0';
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

DIR *__real_opendir(const char *path);
DIR *__wrap_opendir(const char *path);

/* The path, with each name as its folder has it. */
static tl_path respell(const char *path)
{
    tl_path out = {""};
    char *end = out.text, wanted[512], found[512];
    for (size_t length; *path; path += length) {
        length = *path == '/' ? 1 : strcspn(path, "/");
        DIR *folder = *path != '/' && test_folder && tl_starts_with(out.text, test_folder)
                          ? __real_opendir(out.text)
                          : NULL;
        snprintf(end, 256, "%.*s", (int)length, path);
        fold(end, wanted);
        for (const struct dirent *entry; folder && (entry = readdir(folder));) {
            fold(entry->d_name, found);
            if (tl_streq(found, wanted)) stpcpy(end, entry->d_name);
        }
        if (folder) closedir(folder);
        end += strlen(end);
    }
    return out;
}

DIR *__wrap_opendir(const char *path)
{
    scans++;
    return __real_opendir(respell(path).text);
}

#define OF_PATH(name)                                                                              \
    WRAPPED(int, name, const char *path)                                                           \
    {                                                                                              \
        return __real_##name(respell(path).text);                                                  \
    }
#define OF_PATH_AND(name, type)                                                                    \
    WRAPPED(int, name, const char *path, type more)                                                \
    {                                                                                              \
        return __real_##name(respell(path).text, more);                                            \
    }
#define OF_PATHS(name)                                                                             \
    WRAPPED(int, name, const char *from, const char *to)                                           \
    {                                                                                              \
        return __real_##name(respell(from).text, respell(to).text);                                \
    }
OF_PATH(rmdir)
OF_PATH(unlink)
OF_PATH(remove)
OF_PATH_AND(stat, struct stat *)
OF_PATH_AND(lstat, struct stat *)
OF_PATH_AND(access, int)
OF_PATH_AND(mkdir, mode_t)
OF_PATH_AND(tl_os_volume_of, tl_os_volume *)
OF_PATHS(link)
OF_PATHS(rename)

WRAPPED(int, open, const char *path, int flags, mode_t mode)
{
    return __real_open(respell(path).text, flags, mode);
}

WRAPPED(bool, tl_os_has_exact_names, const char *folder)
{
    return !tl_starts_with(folder, test_folder);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static tl_code put_in(const tl_kvstore *store, const char *key, const char *data)
{
    return tl_kv_put(store, key, data, data ? strlen(data) : 0, NULL, &(tl_generation){0}, ERR);
}

static tl_code ignore_key(void *arg, const char *key, tl_error *err)
{
    return TL_OK;
}

static void expect_kept_apart(const char *first, const char *second)
{
    const tl_kvstore *store = store_at("");
    put(first, "1");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store, second, "2"));
    expect_message("The file system");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store, second, NULL));
    EXPECT(TL_FAILED_PRECONDITION, fetch(store, second, &(value){0}, ERR));
    assert_string_equal(get(first), "1");
    put(first, "3");
    assert_string_equal(get(first), "3");
    assert_int_equal(count_files(TL_PRIVATE_SUFFIX), 0);
}

static void keys_that_differ_in_case_never_meet(void)
{
    expect_kept_apart("Key", "key");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store_at(""), "KEY", "2"));
    expect_message("takes \"KEY\" for \"Key\"");
    expect_kept_apart("Temp/c/0", "temp/c/0");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store_at(""), "temp/c/1", "2"));
    EXPECT(TL_FAILED_PRECONDITION,
           tl_kv_list(store_at(""), "temp/", &(tl_lister){.found = ignore_key}, ERR));
    put("Key", NULL);
    expect_kept_apart("key", "Key");
    EXPECT(TL_INVALID_ARGUMENT, put_in(store_at(""), "other.__LOCK", "1"));
    EXPECT(TL_INVALID_ARGUMENT, put_in(store_at(""), ".Tensorlith", "1"));
}

static void keys_that_differ_in_normalisation_never_meet(void)
{
    expect_kept_apart(COMPOSED, DECOMPOSED);
    expect_kept_apart("d/" DECOMPOSED "/0", "d/" COMPOSED "/0");
}

static void only_the_way_to_a_store_may_be_misspelt(void)
{
    put("Home/Data/key", "1");
    OK(put_in(store_at("home/Data/"), "key", "2"));
    assert_string_equal(get("Home/Data/key"), "2");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store_at("Home/data/"), "key", "3"));
    put("zarr.json", "{}");
    EXPECT(TL_FAILED_PRECONDITION, put_in(store_at("home/Data/"), "key", "3"));
    put("INFO", "1");
    assert_string_equal(get("info"), "-");
}

static void expect_refused_commit(const char *first, const char *second, const char *data)
{
    const tl_kvstore *store = store_at("");
    const int files = count_files("");
    draft d;
    OK(draft_begin(&d, store, NULL, ERR));
    OK(draft_put(&d, store, first, "1", ERR));
    EXPECT(TL_FAILED_PRECONDITION, draft_end(&d, draft_put(&d, store, second, data, ERR), ERR));
    assert_int_equal(count_files(""), files);
}

static void a_commit_with_two_spellings_changes_nothing(void)
{
    expect_refused_commit("Key", "key", "2");
    expect_refused_commit("Key", "key", NULL);
    expect_refused_commit("A/x", "a/y", "2");
    put("Old", "1");
    expect_refused_commit("new", "old", "2");
    expect_refused_commit("new", "old", NULL);
}

static tl_code save(const char *target, const char *first, const char *second)
{
    const tl_buffer bytes = tl_buffer_dense("1234", tl_dtype_find("uint8"), 1, (int64_t[]){4}, 0);
    const tl_named_tensor tensors[] = {{first, bytes}, {second, bytes}};
    return tl_future_consume(tl_save_async(tensors, 2, at(target), NULL, NULL, NULL), ERR);
}

static void a_save_mixes_no_members_and_replaces_no_other(void)
{
    assert_int_not_equal(save("model.zarr", "W", "w"), TL_OK);
    for (int is_file = 0; is_file < 2; is_file++) {
        OK(save(is_file ? "Model.safetensors" : "Model.zarr", "a", "b"));
        EXPECT(TL_FAILED_PRECONDITION,
               save(is_file ? "model.safetensors" : "model.zarr", "a", "b"));
    }
}

static void a_folder_is_not_listed_for_each_key(void)
{
    enum { KEYS = 60 };
    const tl_kvstore *store = store_at("");
    scans = 0;
    for (int i = 0; i < KEYS; i++) OK(put_in(store, text("k%d", i), "1"));
    static _Atomic uint32_t never;
    tl_os_wait(&never, 0, 0.05);
    put("0", "1"); /* The folder is now younger than its keys. */
    for (int i = 0; i < KEYS; i++) assert_string_equal(get(text("k%d", i)), "1");
    for (int i = 0; i < KEYS; i++) OK(put_in(store, text("k%d", i), "2"));
    assert_in_range(scans, ignores_case(), ignores_case() ? KEYS / 6 : 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keys_that_differ_in_case_never_meet),
        TEST(keys_that_differ_in_normalisation_never_meet),
        TEST_WITH(keys_that_differ_in_normalisation_never_meet, "minds case"),
        TEST(only_the_way_to_a_store_may_be_misspelt),
        TEST(a_commit_with_two_spellings_changes_nothing),
        TEST(a_save_mixes_no_members_and_replaces_no_other),
        TEST(a_folder_is_not_listed_for_each_key),
        TEST_WITH(a_folder_is_not_listed_for_each_key, "minds case"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
