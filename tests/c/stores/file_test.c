/* Checks how the file store meets what other programs do to its files. */
#include "model.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/memory.h"
#include "stores/file/file.h"

enum { SIZE = 1 << 18 };

static tl_kvstore *open_folder(const char *locking)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(
        text("{'driver':'file','path':'%s/','file_io_locking':%s}", test_folder, locking), NULL,
        &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static void read_while_truncated(tl_access access, bool mapped)
{
    set_file_size("k", SIZE);
    let_files_settle();
    tl_object *object;
    OK(tl_kv_open(open_folder("{}"), "k", access, &object, ERR));
    assert_int_equal(object->ops->visit != NULL, mapped);
    char byte;
    OK(tl_object_read(object, SIZE - 1, 1, &byte, ERR));
    set_file_size("k", 100);
    for (int round = 0; round < 3; round++) {
        EXPECT(TL_DATA_LOSS, tl_object_read(object, SIZE - 1, 1, &byte, ERR));
#ifdef __SANITIZE_THREAD__
        /* The sanitizer ignores SA_NODEFER, so the signal stays blocked after the escape. */
        sigset_t none;
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
#endif
    }
    tl_object_release(object);
}

static void truncation_under_a_reader_is_an_error(void)
{
    read_while_truncated((tl_access){.scattered = true}, true);
    read_while_truncated(TL_ACCESS_WHOLE, false);
}

static void cut_last_page(void *size, const char *data)
{
    set_file_size("k", *(int64_t *)size - 1);
}

/* A mapping then shows a zero, and raises no fault. */
static void truncation_within_a_mapped_page_is_an_error(void)
{
    int64_t size = 2 * TL_MIB + 100;
    set_file_size("k", size);
    const tl_kvstore *store = open_folder("{}");
    tl_object *object;
    OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &object, ERR));
    OK(tl_object_read(object, 0, size, zeroed(size), ERR));
    bool done;
    const tl_code rc = tl_object_try_visit(object, 7, size - 7, cut_last_page, &size, &done, ERR);
    tl_object_release(object);
    if (!done) skip();
    EXPECT(TL_DATA_LOSS, rc);
}

static void nothing_is_mapped_without_the_guard(void)
{
    signal(SIGBUS, SIG_DFL);
    read_while_truncated((tl_access){.scattered = true}, false);
}

static void a_cached_mapping_yields_to_another_writer(void)
{
    const int64_t shape[] = {8, 64, 64};
    const region corner = box_region(SHAPE(1, 1, 1), SHAPE(2, 2, 2));
    model reader = model_create(on_disk("a"), V3("8,64,64", BYTES), shape);
    model writer = model_create(on_disk("a"), V3("8,64,64", BYTES), shape);
    reader.values = writer.values;
    for (int round = 0; round < 3; round++) {
        model_write(&writer, corner);
        model_check(&reader, corner);
        let_files_settle();
        model_check(&reader, corner);
    }
}

static void a_leftover_lock_file_stops_only_the_lockfile_mode(void)
{
    tl_generation result;
    set_file_size("k.__lock", 500);
    const tl_kvstore *impatient = open_folder("{'mode':'lockfile','acquire_timeout':'10ms'}");
    EXPECT(TL_DEADLINE_EXCEEDED, tl_kv_put(impatient, "k", "x", 1, NULL, &result, ERR));
    assert_int_equal(count_files(""), 1);
    OK(tl_kv_put(open_folder("{}"), "k", "x", 1, NULL, &result, ERR));
    assert_int_equal(count_files(".__lock"), 0);
    tl_object *object;
    OK(tl_kv_open(impatient, "k", TL_ACCESS_WHOLE, &object, ERR));
    assert_int_equal(object->size, 1);
    tl_object_release(object);
}

static void a_dangling_link_is_not_an_absent_value(void)
{
    assert_int_equal(symlink("nowhere", text("%s/k", test_folder)), 0);
    bool exists;
    EXPECT(TL_FAILED_PRECONDITION, tl_kv_exists(open_folder("{}"), "k", &exists, ERR));
}

static tl_code note_mode(void *modes, const char *name, bool is_folder, tl_error *err)
{
    struct stat status;
    assert_int_equal(stat(text("%s/%s", test_folder, name), &status), 0);
    *(mode_t *)modes |= status.st_mode & 0777;
    return TL_OK;
}

static void a_staged_value_is_as_private_as_the_old_one(void)
{
    set_file_size("k", 1);
    assert_int_equal(chmod(text("%s/k", test_folder), 0400), 0);
    tl_writer *writer;
    OK(tl_kv_begin_write(open_folder("{}"), "k", (tl_write_options){0}, &writer, ERR));
    OK(writer->ops->append(writer, "secret", 6, ERR));
    mode_t modes = 0;
    OK(tl_file_scan(test_folder, note_mode, &modes, ERR));
    assert_int_equal(count_files(""), 2);
    assert_int_equal(modes, 0400);
    writer->ops->destroy(writer);
}

static void direct_reads_give_the_same_bytes_and_leave_the_cache_alone(void)
{
    enum { LENGTH = (4 << 20) + 123, MIDDLE = 2 << 20 };
    const char *bytes = random_bytes(LENGTH);
    char *to = tl_os_map(LENGTH);
    int fd;
    void *mapping = NULL;
    assert_int_equal(tl_os_open(text("%s/k", test_folder), TL_OS_CREATE | TL_OS_READ, &fd), 0);
    assert_false(tl_os_write_all(fd, bytes, LENGTH, 0) || tl_os_sync(fd) ||
                 tl_os_map_file(fd, 0, LENGTH, &mapping));
    tl_os_uncache(fd);
    const bool can_bypass = tl_os_read_direct(fd, to, TL_OS_DIRECT_UNIT, MIDDLE) &&
                            !tl_os_is_resident((char *)mapping + MIDDLE, 1);
    tl_kvstore *store;
    tl_object *object;
    OK(tl_kvstore_open(
        text("{'driver':'file','path':'%s/','file_io_mode':{'mode':'direct'}}", test_folder), NULL,
        &store, ERR));
    OK(tl_kv_open(store, "k", TL_ACCESS_WHOLE, &object, ERR));
    /* The offset in the file, and in memory. */
    const int64_t cases[][2] = {{0, 0}, {5000, 5000}, {5000, 1}, {LENGTH - 9, 0}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        memset(to, 0, LENGTH);
        OK(tl_object_read(object, cases[i][0], LENGTH - cases[i][0], to + cases[i][1], ERR));
        assert_memory_equal(to + cases[i][1], bytes + cases[i][0], (size_t)(LENGTH - cases[i][0]));
        if (!i && can_bypass) assert_false(tl_os_is_resident((char *)mapping + MIDDLE - TL_MIB, 1));
    }
    set_file_size("k", MIDDLE + 7);
    EXPECT(TL_DATA_LOSS, tl_object_read(object, 0, LENGTH, to, ERR));
    tl_object_release(object);
    tl_kvstore_release(store);
    tl_os_unmap(mapping, LENGTH);
    tl_os_unmap(to, LENGTH);
    tl_os_close(fd);
}

static bool starts_cached(int fd)
{
    void *mapping = NULL;
    assert_int_equal(tl_os_map_file(fd, 0, TL_OS_DIRECT_UNIT, &mapping), 0);
    const bool is_cached = tl_os_is_resident(mapping, 1);
    tl_os_unmap(mapping, TL_OS_DIRECT_UNIT);
    return is_cached;
}

/* Unless the file system caches even direct writes. */
static void expect_uncached(int fd)
{
    int probe;
    char *page = tl_os_map(TL_OS_DIRECT_UNIT);
    assert_int_equal(tl_os_open_temporary(test_folder, "", &probe), 0);
    if (tl_os_write_direct(probe, page, TL_OS_DIRECT_UNIT) && !starts_cached(probe))
        assert_false(starts_cached(fd));
    tl_os_close(probe);
    tl_os_unmap(page, TL_OS_DIRECT_UNIT);
}

static void bulk_writes_give_the_same_bytes_and_leave_the_cache_alone(void)
{
    enum { LENGTH = (5 << 20) + 123 };
    enum { PLAIN, PATCHED, WITH_STORED, SMALL_FIRST, WAYS };
    char *bytes = random_bytes(LENGTH), *found = zeroed(LENGTH);
    const tl_kvstore *store = open_folder("{}");
    ((tl_file_kv *)store->kv)->sync = false; /* As in a stage, so that nothing is uncached. */
    tl_object *first = NULL, *object;
    tl_scope scope;
    tl_scope_enter(&scope, &tl_writing_in_bulk, bytes);
    for (int way = PLAIN; way < WAYS; way++) {
        tl_writer *writer;
        OK(tl_kv_begin_write(store, text("%d", way), (tl_write_options){0}, &writer, ERR));
        for (int64_t at = 0, step, count = 0; at < LENGTH; at += step, count++) {
            step = tl_min(way == SMALL_FIRST && !at ? 5 : random_in(SIZE, 6 * SIZE), LENGTH - at);
            OK(way == WITH_STORED && count == 1
                   ? writer->ops->append_stored(writer, first, at, step, ERR)
                   : writer->ops->append(writer, bytes + at, step, ERR));
            if (way != PATCHED || count) continue;
            OK(writer->ops->patch_start(writer, "patch", 5, ERR));
        }
        OK(writer->ops->commit(writer, false, NULL, &(tl_generation){0}, ERR));
        writer->ops->destroy(writer);
        OK(tl_kv_open(store, text("%d", way), TL_ACCESS_NOTHING, &object, ERR));
        assert_int_equal(object->size, LENGTH);
        if (way == PLAIN) expect_uncached(tl_object_descriptor(first = tl_object_retain(object)));
        OK(tl_object_read(object, 0, LENGTH, found, ERR));
        assert_memory_equal(found, way == PATCHED ? "patch" : bytes, 5);
        assert_memory_equal(found + 5, bytes + 5, LENGTH - 5);
        tl_object_release(object);
    }
    tl_scope_leave(&scope);
    tl_object_release(first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(truncation_under_a_reader_is_an_error),
        TEST(truncation_within_a_mapped_page_is_an_error),
        TEST(nothing_is_mapped_without_the_guard),
        TEST(a_cached_mapping_yields_to_another_writer),
        TEST(direct_reads_give_the_same_bytes_and_leave_the_cache_alone),
        TEST(bulk_writes_give_the_same_bytes_and_leave_the_cache_alone),
        TEST(a_leftover_lock_file_stops_only_the_lockfile_mode),
        TEST(a_dangling_link_is_not_an_absent_value),
        TEST(a_staged_value_is_as_private_as_the_old_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
