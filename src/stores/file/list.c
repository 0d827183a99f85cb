/* Lists the files under a prefix. */
#include "stores/file/journal/journal.h"

#include <stdlib.h>

typedef struct walk {
    tl_file_kv *kv;
    const tl_lister *lister;
    char key[TL_MAX_KEY];
    tl_path path;
    tl_pin pin;
} walk;

/* Links are followed, as reads follow them, but never back into a folder that is being listed. */
typedef struct ancestor {
    const struct ancestor *parent;
    tl_os_status status;
} ancestor;

static bool is_cycle(const ancestor *folder)
{
    for (const ancestor *a = folder->parent; a; a = a->parent)
        if (tl_os_is_same_file(&a->status, &folder->status)) return true;
    return false;
}

/* A folder that is being read. */
typedef struct listing {
    tl_os_folder *folder; /* NULL if there is none. */
    tl_os_status status;
    bool is_local;
} listing;

static tl_code open_folder(const char *path, listing *out, tl_error *err)
{
    int cause = tl_os_folder_open(path, &out->folder);
    if (cause == ENOENT || cause == ENOTDIR) return TL_OK;
    if (!cause) cause = tl_os_folder_stat(out->folder, &out->status);
    if (!cause) {
        out->is_local = tl_os_mount_of(path, out->status.device).is_local;
        return TL_OK;
    }
    tl_os_folder_close(out->folder);
    return tl_fail_os(err, cause, "Cannot list \"%s\"", path);
}

/* Adds each entry as its kind, its name and a zero. Some servers take a position in a folder for an
 * index, and so skip entries when others have gone. There a batch is the whole folder. */
static tl_code read_batch(const listing *from, const char *shown, tl_builder *names, bool *ended,
                          tl_error *err)
{
    while ((names->length < 4 * TL_KIB || !from->is_local) && !names->failed) {
        const char *name;
        tl_os_kind kind;
        const int cause = tl_os_folder_next(from->folder, &name, &kind);
        if (cause) return tl_fail_os(err, cause, "Cannot list \"%s\"", shown);
        *ended = !name;
        if (!name) break;
        tl_builder_add(names, &(char){(char)kind}, 1);
        tl_builder_add(names, name, strlen(name) + 1);
    }
    return names->failed ? tl_no_memory(err) : TL_OK;
}

typedef tl_code (*entry_visitor)(void *arg, const char *name, tl_os_kind kind, tl_error *err);

static tl_code scan(const listing *from, const char *shown, entry_visitor found, void *arg,
                    tl_error *err)
{
    tl_builder names = {0};
    tl_code rc = TL_OK;
    for (bool ended = false; !rc && !ended; names.length = 0) {
        rc = read_batch(from, shown, &names, &ended, err);
        for (size_t at = 0; !rc && at < names.length; at += strlen(names.data + at + 1) + 2) {
            const char *name = names.data + at + 1;
            const tl_os_kind kind = (tl_os_kind)names.data[at];
            rc = found(arg, name, kind ? kind : tl_os_folder_kind_of(from->folder, name), err);
        }
    }
    free(names.data);
    return rc;
}

typedef struct scanner_call {
    tl_scanner found;
    void *arg;
} scanner_call;

static tl_code call_scanner(void *arg, const char *name, tl_os_kind kind, tl_error *err)
{
    const scanner_call *call = arg;
    return call->found(call->arg, name, kind == TL_OS_FOLDER, err);
}

tl_code tl_file_scan(const char *path, tl_scanner found, void *arg, tl_error *err)
{
    listing from;
    TL_TRY(open_folder(path, &from, err));
    if (!from.folder) return TL_OK;
    const tl_code rc = scan(&from, path, call_scanner, &(scanner_call){found, arg}, err);
    tl_os_folder_close(from.folder);
    return rc;
}

/* The folder given by the first `length` bytes of the key, and the names in it that start with
 * `stem`. */
typedef struct level {
    walk *walk;
    size_t length;
    const char *stem;
    ancestor self;
    bool is_local;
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
    if (deeper && !w->lister->shallow) return list_folder(w, end + 1, "", &l->self, err);
    /* While a commit has staged files here, the one with the key's name may be out of date. So may
     * the status of a file on another host, until it is opened. */
    const tl_lister *lister = w->lister;
    tl_os_status status;
    const bool has_status =
        lister->size && !deeper && !l->commit && (l->is_local || !lister->generation) &&
        !tl_file_path(w->kv, w->key, &w->path, NULL) && !tl_os_stat(w->path.text, &status);
    if (has_status && lister->generation && status.kind == TL_OS_REGULAR &&
        status.device == l->self.status.device)
        *lister->generation = tl_file_generation(w->path.text, &status);
    return tl_lister_report(lister, w->key, has_status ? status.size : -1, err);
}

static tl_code found_staged(void *arg, const char *name, tl_os_kind kind, tl_error *err)
{
    level *l = arg;
    uint64_t id;
    size_t length;
    const tl_fate fate = tl_staged_parse(name, &id, &length);
    if (!fate || id != l->commit || kind == TL_OS_FOLDER) return TL_OK;
    const tl_entry *entry = tl_table_insert(&l->changed, name, length);
    if (!entry) return tl_no_memory(err);
    return fate == TL_REPLACED ? report(l, entry->key, false, err) : TL_OK;
}

/* A dangling link may stand for any number of keys, so no list can be given. */
static tl_code follow(const level *l, const char *name, bool *is_folder, tl_error *err)
{
    walk *w = l->walk;
    tl_os_status status;
    w->key[l->length] = '\0';
    TL_TRY(tl_file_path(w->kv, w->key, &w->path, err));
    const size_t known = strlen(w->path.text);
    if (known + strlen(name) + 2 > TL_MAX_KEY) return TL_OK;
    char *end = stpcpy(w->path.text + known, name);
    const int cause = tl_os_stat(w->path.text, &status);
    *is_folder = status.kind == TL_OS_FOLDER;
    if (!cause || w->lister->is_search) return TL_OK;
    if (!tl_is_missing(cause)) return tl_fail_os(err, cause, "Cannot follow \"%s\"", w->path.text);
    stpcpy(end, "/");
    return tl_path_check_folders(w->path.text, known, err);
}

bool tl_is_removed_name(const char *name)
{
    const size_t prefix = tl_starts_with(name, ".nfs")           ? 4
                          : tl_starts_with(name, ".fuse_hidden") ? 12
                                                                 : 0;
    return prefix && strlen(name) == 28 && strspn(name + prefix, "0123456789abcdef") == 28 - prefix;
}

static tl_code found_plain(void *arg, const char *name, tl_os_kind kind, tl_error *err)
{
    level *l = arg;
    bool deeper = kind == TL_OS_FOLDER;
    const tl_lister *lister = l->walk->lister;
    const bool shows_reserved = deeper && lister->shallow && lister->with_reserved;
    /* Emacs marks a file that is being edited with a link that leads nowhere. */
    const bool is_editors = kind == TL_OS_LINK && tl_starts_with(name, ".#");
    if ((tl_ends_with(name, TL_PRIVATE_SUFFIX) && !shows_reserved) || tl_is_removed_name(name) ||
        is_editors || !tl_starts_with(name, l->stem) ||
        (l->commit && !deeper && tl_table_find(&l->changed, name, strlen(name))))
        return TL_OK;
    if (kind == TL_OS_LINK) TL_TRY(follow(l, name, &deeper, err));
    return report(l, name, deeper, err);
}

/* A staged file that is renamed before the first pass comes to it is there for the second. */
static tl_code list_entries(level *l, const listing *from, tl_error *err)
{
    walk *w = l->walk;
    if (is_cycle(&l->self)) return TL_OK;
    TL_TRY(tl_journal_look(w->path.text, &w->pin, &l->commit, err));
    if (l->commit) {
        TL_TRY(scan(from, w->pin.folder, found_staged, l, err));
        tl_os_folder_rewind(from->folder);
    }
    return scan(from, w->pin.folder, found_plain, l, err);
}

static tl_code list_folder(walk *w, size_t length, const char *stem, const ancestor *parent,
                           tl_error *err)
{
    w->key[length] = '\0';
    TL_TRY(tl_file_path(w->kv, w->key, &w->path, err));
    listing from;
    TL_TRY(open_folder(w->path.text, &from, err));
    if (!from.folder) return tl_path_check_folders(w->path.text, 0, err);
    level l = {.walk = w,
               .length = length,
               .stem = stem,
               .self = {.parent = parent, .status = from.status},
               .is_local = from.is_local};
    tl_code rc = parent ? TL_OK : tl_file_check_spelling(w->kv, w->path.text, NULL, err);
    if (!rc) rc = list_entries(&l, &from, err);
    tl_table_clear(&l.changed, NULL);
    tl_os_folder_close(from.folder);
    return rc;
}

tl_code tl_file_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    walk w = {.kv = (tl_file_kv *)kv, .lister = lister};
    const char *slash = strrchr(prefix, '/'), *stem = slash ? slash + 1 : prefix;
    memcpy(w.key, prefix, (size_t)(stem - prefix));
    tl_path top;
    TL_TRY(tl_file_path(w.kv, w.key, &top, err));
    const bool is_slow = tl_file_calls_begin(w.kv);
    tl_code rc = tl_pin_put(&w.pin, top.text, err);
    if (!rc) {
        rc = list_folder(&w, (size_t)(stem - prefix), stem, NULL, err);
        tl_pin_take_out(&w.pin);
    }
    tl_file_calls_end(is_slow);
    return rc;
}
