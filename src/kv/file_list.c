/* Lists the files under a prefix. */
#include "kv/file.h"

#include <dirent.h>
#include <errno.h>

typedef struct walk {
    const tl_file_kv *kv;
    const tl_lister *lister;
    char key[TL_MAX_KEY];
    tl_path path;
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

static bool is_folder(DIR *folder, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK) return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

/* Lists the names that start with `stem` in the folder given by the first `length` bytes of the
 * key. */
static tl_code list_folder(walk *w, size_t length, const char *stem, const ancestor *parent,
                           tl_error *err)
{
    w->key[length] = '\0';
    TL_TRY(tl_file_path(w->kv, w->key, &w->path, err));
    DIR *folder = opendir(w->path.text);
    if (!folder && (errno == ENOENT || errno == ENOTDIR)) return TL_OK;
    if (!folder) return tl_fail_os(err, errno, "Cannot list \"%s\"", w->path.text);
    ancestor self = {.parent = parent};
    tl_code rc = fstat(dirfd(folder), &self.status)
                     ? tl_fail_os(err, errno, "Cannot list \"%s\"", w->path.text)
                     : TL_OK;
    for (bool more = !rc && !is_cycle(&self); more && !rc;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            if (errno && errno != ENOENT)
                rc = tl_fail_os(err, errno, "Cannot list \"%.*s\"", (int)length, w->key);
            break;
        }
        const char *name = entry->d_name;
        if (tl_streq(name, ".") || tl_streq(name, "..") || tl_ends_with(name, TL_PRIVATE_SUFFIX) ||
            !tl_starts_with(name, stem) || length + strlen(name) + 2 > TL_MAX_KEY)
            continue;
        const size_t end = (size_t)(stpcpy(w->key + length, name) - w->key);
        const bool deeper = is_folder(folder, entry);
        if (deeper) memcpy(w->key + end, "/", 2);
        rc = deeper && !w->lister->shallow ? list_folder(w, end + 1, "", &self, err)
                                           : w->lister->found(w->lister->arg, w->key, err);
    }
    closedir(folder);
    return rc;
}

tl_code tl_file_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    walk w = {.kv = (tl_file_kv *)kv, .lister = lister};
    const char *slash = strrchr(prefix, '/'), *stem = slash ? slash + 1 : prefix;
    memcpy(w.key, prefix, (size_t)(stem - prefix));
    return list_folder(&w, (size_t)(stem - prefix), stem, NULL, err);
}
