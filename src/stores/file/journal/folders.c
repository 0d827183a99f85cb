/* Works out which folders take part in a commit. */
#include "stores/file/journal/commit.h"

#include <stdlib.h>

static tl_code remember(tl_file_commit *c, const char *path, size_t length, tl_folder *folder,
                        tl_error *err)
{
    tl_entry *entry = tl_table_insert(&c->folders, path, length);
    if (!entry) return tl_no_memory(err);
    entry->value = folder;
    if (!folder->path) folder->path = entry->key;
    return TL_OK;
}

/* The folder whose resolved path an entry has, or NULL if the entry is another spelling. */
static tl_folder *folder_of(const tl_entry *entry)
{
    tl_folder *folder = entry->value;
    return folder->path == entry->key ? folder : NULL;
}

static tl_code add_folder(tl_file_commit *c, const char *path, tl_folder *parent, tl_folder **out,
                          tl_error *err)
{
    tl_folder *folder = *out = tl_arena_zeroed(&c->arena, sizeof *folder);
    if (!folder) return tl_no_memory(err);
    folder->parent = parent;
    folder->depth = parent ? parent->depth + 1 : 0;
    const int cause = tl_os_volume_of(path, &folder->volume);
    if (cause && (cause != ENOENT || !parent))
        return tl_fail_os(err, cause, "Cannot use the folder \"%s\"", path);
    if (cause) folder->volume = parent->volume;
    folder->is_new = cause;
    folder->is_usable = cause || !tl_os_check_writable(path, true);
    return remember(c, path, strlen(path), folder, err);
}

/* The path of a name in `parent`, as it is spelled and as it resolves. The name ends in a slash.
 * This is apart so that the recursion below holds no paths on the stack. */
__attribute__((noinline)) static tl_code step_down(tl_arena *arena, const tl_folder *parent,
                                                   const char *name, size_t length,
                                                   const char **within, const char **resolved,
                                                   tl_error *err)
{
    *within = *resolved = tl_arena_printf(arena, "%s%.*s", parent->path, (int)length, name);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_path path;
    stpcpy(path.text, parent->path);
    TL_TRY(tl_path_descend(&path, *within + strlen(parent->path), err));
    if (!tl_streq(path.text, *within)) *resolved = tl_arena_copy(arena, path.text);
    return tl_arena_check(arena, TL_OK, err);
}

/* The folder that the first `length` bytes of `path` spell. Those above it get known too. */
static tl_code find_folder(tl_file_commit *c, const char *path, size_t length, tl_folder **out,
                           tl_error *err)
{
    const tl_entry *known = tl_table_find(&c->folders, path, length);
    if (known) {
        *out = known->value;
        return TL_OK;
    }
    if (length == 1) return add_folder(c, "/", NULL, out, err);
    size_t above = length - 1;
    while (path[above - 1] != '/') above--;
    tl_folder *parent;
    TL_TRY(find_folder(c, path, above, &parent, err));
    const char *within, *resolved;
    TL_TRY(step_down(&c->arena, parent, path + above, length - above, &within, &resolved, err));
    if (!tl_streq(resolved, within) || tl_table_find(&c->folders, within, strlen(within)))
        TL_TRY(find_folder(c, resolved, strlen(resolved), out, err));
    else
        TL_TRY(add_folder(c, within, parent, out, err));
    return remember(c, path, length, *out, err);
}

static bool same_volume(const tl_folder *a, const tl_folder *b)
{
    return a->volume.device == b->volume.device && a->volume.mount == b->volume.mount;
}

tl_code tl_commit_fail_lack(const char *what, tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "An atomic commit needs a file system with %s; use a transaction that is not "
                   "atomic, or %s",
                   what, tl_atomic_store_advice);
}

tl_code tl_commit_fail_link(const tl_folder *folder, int cause, tl_error *err)
{
    if (tl_is_unsupported(cause) || cause == EPERM) return tl_commit_fail_lack("hard links", err);
    if (cause == EXDEV)
        return tl_invalid(err,
                          "An atomic commit cannot span file systems, and \"%s\" is on another",
                          folder->path);
    return tl_fail_os(err, cause, "Cannot make the hard link that an atomic commit needs in \"%s\"",
                      folder->path);
}

/* On a mount of an unknown kind, the lack of links is found before any value is staged. */
static tl_code try_link(const tl_file_commit *c, const char *owner, tl_error *err)
{
    tl_path second;
    const int cause =
        tl_os_link(owner, tl_temporary_path(owner, tl_file_new_id_on(c->mount), &second));
    if (cause) return tl_commit_fail_link(c->owner_home, cause, err);
    tl_os_unlink(second.text);
    return TL_OK;
}

static tl_code put_owner(tl_file_commit *c, tl_folder *folder, tl_error *err)
{
    tl_file_target target = {.kv = c->kv};
    tl_temporary_path(folder->path, c->id, &target.path);
    if (!c->owner_home) {
        TL_TRY(tl_file_create_held(&target, target.path.text, &c->owner, err));
        c->owner_home = folder;
        folder->has_owner = true;
        tl_file_share(c->owner.fd, folder->path);
        if (!c->mount.revalidates) TL_TRY(try_link(c, target.path.text, err));
    } else {
        tl_path first;
        tl_temporary_path(c->owner_home->path, c->id, &first);
        for (int attempt = 0, cause; (cause = tl_os_link(first.text, target.path.text));
             attempt++) {
            if (cause != ENOENT || attempt == TL_CREATE_ATTEMPTS)
                return tl_commit_fail_link(folder, cause, err);
            TL_TRY(tl_file_make_folders(&target, err));
        }
    }
    folder->has_owner = true;
    return TL_OK;
}

tl_code tl_commit_enter(tl_file_commit *c, const char *path, size_t root_length, tl_folder **out,
                        tl_error *err)
{
    if (*path != '/') return tl_path_resolve(path, &(tl_path){0}, err);
    TL_TRY(find_folder(c, path, (size_t)(strrchr(path, '/') + 1 - path), out, err));
    if (!c->id) {
        TL_TRY(tl_file_mount((*out)->path, &c->mount, err));
        c->id = tl_file_new_id_on(c->mount);
    }
    if (c->owner_home && !same_volume(*out, c->owner_home))
        return tl_commit_fail_link(*out, EXDEV, err);
    for (const char *slash = root_length ? path + root_length - 1 : "";
         (slash = strchr(slash, '/')); slash++) {
        tl_folder *folder;
        TL_TRY(find_folder(c, path, (size_t)(slash + 1 - path), &folder, err));
        folder->is_wanted = true;
    }
    tl_folder *top = *out;
    while (!top->has_owner && top->parent && top->parent->is_wanted && top->parent->is_usable &&
           same_volume(top->parent, top))
        top = top->parent;
    if (!top->has_owner) TL_TRY(put_owner(c, top, err));
    (*out)->has_changes = true;
    return TL_OK;
}

void tl_commit_note_erasure(tl_file_commit *c, const char *path, size_t root_length)
{
    for (const char *slash = path + root_length; (slash = strchr(slash, '/')); slash++) {
        tl_folder *folder = folder_of(tl_table_find(&c->folders, path, (size_t)(slash + 1 - path)));
        if (folder) folder->may_empty = true;
    }
}

static bool is_file_in(const char *name, const void *folder)
{
    tl_path path;
    tl_os_status status;
    return !tl_os_stat(tl_path_beside(folder, name, &path), &status) &&
           status.kind == TL_OS_REGULAR;
}

/* With the shallow first, arrays get the links to the first journal if those run out. */
static int compare_folders(const void *a, const void *b)
{
    const tl_folder *x = *(tl_folder *const *)a, *y = *(tl_folder *const *)b;
    return x->depth != y->depth ? x->depth - y->depth : strcmp(x->path, y->path);
}

/* Whatever the stores' paths were, the arrays and groups around the keys take part, since that is
 * where their readers look. So does all in between, for recovery to find its way down. */
tl_code tl_commit_plan(tl_file_commit *c, tl_folder ***out, size_t *count, tl_error *err)
{
    *count = 0;
    *out = calloc(c->folders.count + 1, sizeof(tl_folder *));
    if (!*out) return tl_no_memory(err);
    for (const tl_entry *entry = c->folders.oldest; entry; entry = entry->newer) {
        tl_folder *folder = folder_of(entry);
        if (!folder) continue;
        folder->is_usable &= same_volume(folder, c->owner_home);
        folder->is_wanted = folder->has_changes || folder->has_owner ||
                            (folder->is_usable && (folder->is_wanted || folder->is_new ||
                                                   (folder->parent && folder->parent->is_wanted) ||
                                                   tl_any_metadata_name(is_file_in, folder->path)));
        if (folder->is_wanted) (*out)[(*count)++] = folder;
    }
    qsort(*out, *count, sizeof(tl_folder *), compare_folders);
    return TL_OK;
}

void tl_commit_leave(tl_file_commit *c)
{
    for (const tl_entry *entry = c->folders.newest; entry; entry = entry->older) {
        const tl_folder *folder = folder_of(entry);
        tl_path owner;
        if (!folder) continue;
        if (folder->has_owner) tl_os_unlink(tl_temporary_path(folder->path, c->id, &owner));
        if (folder->is_new || (c->published && folder->may_empty)) tl_os_rmdir(folder->path);
    }
}
