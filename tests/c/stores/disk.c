/* disk.h. Only for tests with one thread. */
#include "disk.h"

#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST = 512, NAME = 64, CONTENT = 512, NONE = -1 };

typedef struct content {
    size_t size;
    char bytes[CONTENT];
} content;

typedef struct node {
    ino_t inode;
    bool is_folder;
    content written, synced;
} node;

/* Gives `name` to a node, or to none. A rename also takes the name `from` away. */
typedef struct entry {
    int folder, node;
    char name[NAME], from[NAME];
    bool synced;
} entry;

static struct {
    disk_plan plan;
    bool recording;
    int node_count, entry_count;
    node nodes[MOST];
    entry entries[MOST];
} *model;
disk_plan *disk;

__attribute__((constructor)) static void share_model(void)
{
    model = mmap(NULL, sizeof *model, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    disk = &model->plan;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)
int __real_lstat(const char *path, struct stat *status);

static bool breaks(bool changes)
{
    disk->changes += changes;
    if (!disk->mode || (disk->mode == DISK_KILLS && !changes) || disk->countdown-- > 0)
        return false;
    disk->fired = true;
    if (disk->mode == DISK_KILLS) _exit(0);
    if (disk->mode == DISK_FAILS_ONCE) disk->mode = DISK_WORKS;
    errno = changes ? ENOSPC : EIO;
    return true;
}

/* Inodes are reused, so the latest counts. */
static int node_with(const struct stat *status)
{
    int index = model->node_count - 1;
    while (index >= 0 && model->nodes[index].inode != status->st_ino) index--;
    return index;
}

static int node_at(const char *path)
{
    struct stat status;
    return !model->recording || __real_lstat(path, &status) ? NONE : node_with(&status);
}

static int node_of(int fd)
{
    struct stat status;
    return !model->recording || fstat(fd, &status) ? NONE : node_with(&status);
}

static int add_node(const char *path)
{
    struct stat status;
    if (!model->recording || __real_lstat(path, &status)) return NONE;
    if (model->node_count == MOST) abort();
    model->nodes[model->node_count] = (node){status.st_ino, S_ISDIR(status.st_mode)};
    return model->node_count++;
}

static void add_entry(const char *path, int target, const char *from)
{
    char folder[512];
    snprintf(folder, sizeof folder, "%s", path);
    if (tl_ends_with(folder, "/")) folder[strlen(folder) - 1] = '\0';
    char *slash = strrchr(folder, '/');
    if (!slash) return;
    *slash = '\0';
    entry e = {node_at(folder), target};
    if (e.folder == NONE) return;
    if (model->entry_count == MOST) abort();
    snprintf(e.name, NAME, "%s", slash + 1);
    if (from) snprintf(e.from, NAME, "%s", strrchr(from, '/') + 1);
    model->entries[model->entry_count++] = e;
}

static ssize_t note_write(int fd, const void *data, ssize_t size, off_t offset)
{
    const int index = size > 0 ? node_of(fd) : NONE;
    if (index == NONE) return size;
    content *c = &model->nodes[index].written;
    const size_t start = offset < 0 ? c->size : (size_t)offset, end = start + (size_t)size;
    if (end > CONTENT) abort();
    memcpy(c->bytes + start, data, (size_t)size);
    c->size = end > c->size ? end : c->size;
    return size;
}

WRAPPED(int, open, const char *path, int flags, ...)
{
    if (breaks(flags & O_CREAT)) return -1;
    const bool is_new = flags & O_CREAT && node_at(path) == NONE;
    const int fd = __real_open(path, flags, 0666);
    if (fd >= 0 && is_new) add_entry(path, add_node(path), NULL);
    return fd;
}

WRAPPED(int, lstat, const char *path, struct stat *status)
{
    return breaks(false) ? -1 : __real_lstat(path, status);
}

WRAPPED(int, stat, const char *path, struct stat *status)
{
    return breaks(false) ? -1 : __real_stat(path, status);
}

WRAPPED(DIR *, opendir, const char *path)
{
    return breaks(false) ? NULL : __real_opendir(path);
}

WRAPPED(ssize_t, write, int fd, const void *data, size_t size)
{
    return breaks(true) ? -1 : note_write(fd, data, __real_write(fd, data, size), -1);
}

WRAPPED(ssize_t, pwrite, int fd, const void *data, size_t size, off_t offset)
{
    return breaks(true) ? -1 : note_write(fd, data, __real_pwrite(fd, data, size, offset), offset);
}

WRAPPED(int, fsync, int fd)
{
    if (breaks(true)) return -1;
    const int index = node_of(fd);
    if (index != NONE) model->nodes[index].synced = model->nodes[index].written;
    for (int i = 0; i < model->entry_count; i++)
        model->entries[i].synced |= model->entries[i].folder == index;
    return 0;
}

WRAPPED(int, mkdir, const char *path, mode_t mode)
{
    if (breaks(true) || __real_mkdir(path, mode)) return -1;
    add_entry(path, add_node(path), NULL);
    return 0;
}

WRAPPED(int, link, const char *from, const char *path)
{
    struct stat status;
    if (disk->most_links && !__real_lstat(from, &status) &&
        (int)status.st_nlink >= disk->most_links && strstr(path, ".tensorlith.")) {
        errno = EMLINK;
        return -1;
    }
    if (breaks(true) || __real_link(from, path)) return -1;
    add_entry(path, node_at(path), NULL);
    return 0;
}

WRAPPED(int, rename, const char *from, const char *path)
{
    if (breaks(true) || __real_rename(from, path)) return -1;
    add_entry(path, node_at(path), from);
    return 0;
}

WRAPPED(int, unlink, const char *path)
{
    if (breaks(true) || __real_unlink(path)) return -1;
    add_entry(path, NONE, NULL);
    return 0;
}

WRAPPED(int, rmdir, const char *path)
{
    if (breaks(true) || __real_rmdir(path)) return -1;
    add_entry(path, NONE, NULL);
    return 0;
}

/* It would start a thread. */
WRAPPED(void, tl_lease_begin, void *file)
{
}

static void adopt(const char *path)
{
    const int index = node_at(path) == NONE ? add_node(path) : node_at(path);
    node *n = &model->nodes[index];
    if (index) add_entry(path, index, NULL);
    if (!n->is_folder) {
        const int fd = open(path, O_RDONLY | O_CLOEXEC);
        n->written.size = (size_t)read(fd, n->written.bytes, CONTENT);
        n->synced = n->written;
        close(fd);
        return;
    }
    DIR *folder = opendir(path);
    assert_non_null(folder);
    for (const struct dirent *e; (e = readdir(folder));)
        if (!tl_streq(e->d_name, ".") && !tl_streq(e->d_name, ".."))
            adopt(text("%s/%s", path, e->d_name));
    closedir(folder);
}

void disk_adopt(void)
{
    model->node_count = model->entry_count = 0;
    model->recording = true;
    adopt(test_folder);
    for (int i = 0; i < model->entry_count; i++) model->entries[i].synced = true;
}

static bool is_overridden(int index)
{
    const entry *e = &model->entries[index];
    for (const entry *later = e + 1; later < model->entries + model->entry_count; later++)
        if (later->synced && later->folder == e->folder &&
            (tl_streq(later->name, e->name) || tl_streq(later->from, e->name)))
            return true;
    return false;
}

static void rebuild(int index, const char *path, const char **paths)
{
    const node *n = &model->nodes[index];
    if (!n->is_folder && paths[index]) {
        assert_int_equal(__real_link(paths[index], path), 0);
    } else if (!n->is_folder) {
        const int fd = open(paths[index] = path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
        assert_int_equal(write(fd, n->synced.bytes, n->synced.size), n->synced.size);
        close(fd);
    } else {
        assert_int_equal(mkdir(path, 0777), 0);
        for (int i = 0; i < model->entry_count; i++) {
            const entry *e = &model->entries[i];
            if (e->folder == index && e->synced && e->node != NONE && !is_overridden(i))
                rebuild(e->node, text("%s/%s", path, e->name), paths);
        }
    }
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void disk_cut_power(int percent_kept)
{
    model->recording = false;
    for (int i = 0; i < model->entry_count; i++)
        model->entries[i].synced |= random_in(0, 99) < percent_kept;
    for (int i = 0; i < model->node_count; i++)
        if (random_in(0, 99) < percent_kept) model->nodes[i].synced = model->nodes[i].written;
    remove_files("");
    rebuild(0, test_folder, (const char *[MOST]){0});
    disk_adopt();
}
