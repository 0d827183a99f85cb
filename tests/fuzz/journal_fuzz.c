/* What an interrupted commit leaves in a folder. A reader must see the same before and after the
 * recovery. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compress/compress.h"
#include "fuzz.h"
#include "stores/file/journal/journal.h"

enum { CHECKSUM_AT = sizeof "tensorlith journal 1\n- " - 1, CHECKED_FROM = CHECKSUM_AT + 9 };

/* Moves every folder that the journal lists under `root`, and puts its checksum right. */
static void adapt_journal(tl_arena *arena, fuzz_file *file, const char *root)
{
    tl_builder out = {0};
    for (size_t i = 0; i < file->size; i++) {
        const char c = file->data[i], before = (char)(i ? file->data[i - 1] : 0);
        if (c == '/' && (before == TL_TOP_KEPT || before == TL_TOP_MADE))
            tl_builder_put(&out, root);
        tl_builder_add(&out, c == '.' ? "_" : &c, 1);
    }
    if (out.length > CHECKED_FROM) {
        char digits[9];
        snprintf(digits, sizeof digits, "%08x",
                 tl_crc32_continue(0, out.data + CHECKED_FROM, (int64_t)out.length - CHECKED_FROM));
        memcpy(out.data + CHECKSUM_AT, digits, 8);
    }
    file->size = out.length;
    file->data = tl_arena_text(arena, out.data ? out.data : "", out.length);
    free(out.data);
}

static void put_file(tl_arena *arena, const char *root, fuzz_file *file)
{
    if (strstr(file->name, "..")) return;
    if (tl_ends_with(file->name, TL_MARK)) adapt_journal(arena, file, root);
    char *path = (char *)tl_arena_printf(arena, "%s/%s", root, file->name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return;
    REQUIRE(write(fd, file->data, file->size) == (ssize_t)file->size);
    futimens(fd, (struct timespec[]){{1, 0}, {1, 0}}); /* Recovery would wait for a fresh lease. */
    close(fd);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

/* NULL if it cannot be read. */
static const char *value_of(tl_arena *arena, const tl_kvstore *store, const char *key)
{
    const tl_value *value = fuzz_await(arena, tl_kvstore_read_async(store, key, 0, -1, NULL));
    if (!value) return NULL;
    return value->state == TL_VALUE_PRESENT ? tl_arena_text(arena, value->data, value->size)
                                            : "none";
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    char folder[] = "journal-XXXXXX", root[PATH_MAX];
    REQUIRE(mkdtemp(folder) && realpath(folder, root));
    fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    for (int i = 0; i < bundle.count; i++) put_file(arena, root, &bundle.files[i]);

    const char *spec = tl_arena_printf(
        arena, "{\"driver\":\"file\",\"path\":\"%s/\",\"file_io_sync\":false}", folder);
    const tl_kvstore *store = fuzz_kvstore(arena, spec, NULL);
    REQUIRE(store);
    fuzz_read_keys(arena, store);
    const char *before = value_of(arena, store, "a/0");
    if (size % 2) fuzz_await(arena, tl_kvstore_write_async(store, "a/new", "value", 5, NULL));
    fuzz_job(arena, tl_recover_async(spec, NULL, NULL));
    const char *after = value_of(arena, store, "a/0");
    REQUIRE(!before || !after || tl_streq(before, after));
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const struct fuzzer fuzzer = {run, .uses_files = true};
