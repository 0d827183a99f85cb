/* Lists the files under a prefix. */
#include "kv/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

typedef struct walk {
    const tl_file_kv *kv;
    const tl_lister *lister;
    char key[TL_MAX_KEY];
    tl_path path;
    tl_pin pin;
} walk;

/* Links are followed, as reads follow them, but never back into a folder that is being listed. */
typedef struct ancestor {
    const struct ancestor *parent;
    struct stat status;
} ancestor;

static bool is_cycle(const ancestor *folder)
{
    for (const ancestor *a = folder->parent; a; a = a->parent)
        if (a->status.st_ino == folder->status.st_ino && a->status.st_dev == folder->status.st_dev)
            return true;
    return false;
}

static bool is_folder(DIR *folder, const struct dirent *entry, bool follow)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN && (entry->d_type != DT_LNK || !follow))
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

/* With `follow`, a link to a folder counts as one. */
static tl_code scan(DIR *folder, const char *shown, bool follow, tl_scanner found, void *arg,
                    tl_error *err)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return errno && errno != ENOENT ? tl_fail_os(err, errno, "Cannot list \"%s\"", shown)
                                            : TL_OK;
        if (!tl_streq(entry->d_name, ".") && !tl_streq(entry->d_name, ".."))
            TL_TRY(found(arg, entry->d_name, is_folder(folder, entry, follow), err));
    }
}

/* Sets `*out` to NULL if there is no such folder. */
static tl_code open_folder(const char *path, DIR **out, tl_error *err)
{
    *out = opendir(path);
    return *out || errno == ENOENT || errno == ENOTDIR
               ? TL_OK
               : tl_fail_os(err, errno, "Cannot list \"%s\"", path);
}

tl_code tl_file_scan(const char *path, tl_scanner found, void *arg, tl_error *err)
{
    DIR *folder;
    TL_TRY(open_folder(path, &folder, err));
    if (!folder) return TL_OK;
    const tl_code rc = scan(folder, path, false, found, arg, err);
    closedir(folder);
    return rc;
}

/* The folder given by the first `length` bytes of the key, and the names in it that start with
 * `stem`. */
typedef struct level {
    walk *walk;
    size_t length;
    const char *stem;
    ancestor self;
    uint64_t commit;  /* That has taken effect here, or 0. */
    tl_table changed; /* The names that it has staged. */
} level;

static tl_code list_folder(walk *w, size_t length, const char *stem, const ancestor *parent,
                           tl_error *err);

static tl_code report(level *l, const char *name, bool deeper, tl_error *err)
{
    walk *w = l->walk;
    if (!tl_starts_with(name, l->stem) || l->length + strlen(name) + 2 > TL_MAX_KEY) return TL_OK;
    const size_t end = (size_t)(stpcpy(w->key + l->length, name) - w->key);
    if (deeper) memcpy(w->key + end, "/", 2);
    return deeper && !w->lister->shallow ? list_folder(w, end + 1, "", &l->self, err)
                                         : w->lister->found(w->lister->arg, w->key, err);
}

static tl_code found_staged(void *arg, const char *name, bool deeper, tl_error *err)
{
    level *l = arg;
    uint64_t id;
    size_t length;
    const tl_fate fate = tl_staged_parse(name, &id, &length);
    if (!fate || id != l->commit || deeper) return TL_OK;
    const tl_entry *entry = tl_table_insert(&l->changed, name, length);
    if (!entry) return tl_no_memory(err);
    return fate == TL_REPLACED ? report(l, entry->key, false, err) : TL_OK;
}

static tl_code found_plain(void *arg, const char *name, bool deeper, tl_error *err)
{
    level *l = arg;
    if (tl_ends_with(name, TL_PRIVATE_SUFFIX) ||
        (l->commit && !deeper && tl_table_find(&l->changed, name, strlen(name))))
        return TL_OK;
    return report(l, name, deeper, err);
}

/* A staged file that is renamed before the first pass comes to it is there for the second. */
static tl_code list_entries(level *l, DIR *folder, tl_error *err)
{
    walk *w = l->walk;
    if (fstat(dirfd(folder), &l->self.status))
        return tl_fail_os(err, errno, "Cannot list \"%s\"", w->path.text);
    if (is_cycle(&l->self)) return TL_OK;
    TL_TRY(tl_journal_look(w->path.text, &w->pin, &l->commit, err));
    if (l->commit) {
        TL_TRY(scan(folder, w->pin.folder, false, found_staged, l, err));
        rewinddir(folder);
    }
    return scan(folder, w->pin.folder, true, found_plain, l, err);
}

static tl_code list_folder(walk *w, size_t length, const char *stem, const ancestor *parent,
                           tl_error *err)
{
    w->key[length] = '\0';
    TL_TRY(tl_file_path(w->kv, w->key, &w->path, err));
    DIR *folder;
    TL_TRY(open_folder(w->path.text, &folder, err));
    if (!folder) return TL_OK;
    level l = {w, length, stem, {.parent = parent}};
    const tl_code rc = list_entries(&l, folder, err);
    tl_table_clear(&l.changed, NULL);
    closedir(folder);
    return rc;
}

tl_code tl_file_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    walk w = {.kv = (tl_file_kv *)kv, .lister = lister};
    const char *slash = strrchr(prefix, '/'), *stem = slash ? slash + 1 : prefix;
    memcpy(w.key, prefix, (size_t)(stem - prefix));
    tl_path top;
    TL_TRY(tl_file_path(w.kv, w.key, &top, err));
    TL_TRY(tl_pin_put(&w.pin, top.text, err));
    const tl_code rc = list_folder(&w, (size_t)(stem - prefix), stem, NULL, err);
    tl_pin_take_out(&w.pin);
    return rc;
}
