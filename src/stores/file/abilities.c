/* Finds out what the file system of a folder can do, by trying it on private files. */
#include "stores/file/file.h"

/* A private folder with one file in it. Some mounts rename a folder only while it is empty. */
typedef struct trial {
    tl_path folder, file;
    tl_private_fd open;
} trial;

static void name_trial(trial *t, const char *beside)
{
    tl_temporary_path(beside, tl_file_new_id(), &t->folder);
    stpcpy(t->folder.text + strlen(t->folder.text), "/");
    tl_path_beside(t->folder.text, "a", &t->file);
}

static void end_trial(trial *t)
{
    tl_file_close_lock(&t->open);
    tl_os_unlink(t->file.text);
    tl_os_rmdir(t->folder.text);
}

static int begin_trial(trial *t, const char *beside)
{
    name_trial(t, beside);
    int cause = tl_os_mkdir(t->folder.text);
    if (!cause && (cause = tl_private_open(&t->open, t->file.text, TL_OS_CREATE))) end_trial(t);
    return cause;
}

/* An error such as a full disk or a lost server says nothing about the file system. */
static bool is_offered(int cause)
{
    return !tl_is_unsupported(cause) && cause != EPERM && cause != EXDEV &&
           cause != EMFILE; /* gcsfuse's answer for a folder with more files than it will move. */
}

/* Those who publish by renaming count on a refusal here, which rclone does not give. */
static bool replaces_full_folder(const trial *full, const char *beside)
{
    trial other;
    if (begin_trial(&other, beside)) return false;
    tl_file_close_lock(&other.open);
    const int cause = tl_os_rename(other.folder.text, full->folder.text);
    end_trial(&other);
    return !cause;
}

tl_code tl_file_find_abilities(const char *path, tl_file_abilities *out, tl_error *err)
{
    trial t, moved;
    tl_path folder, second;
    tl_path_beside(path, "", &folder);
    int cause;
    while ((cause = begin_trial(&t, folder.text)))
        if (cause != ENOENT || !tl_path_up(&folder))
            return tl_fail_os(err, cause, "Cannot write in \"%s\"", folder.text);
    out->locks = !tl_is_unsupported(tl_os_lock(t.open.fd, TL_LOCK_EXCLUSIVE));
    tl_file_close_lock(&t.open);

    cause = tl_os_link(t.file.text, tl_path_beside(t.file.text, "b", &second));
    out->links = is_offered(cause);
    if (!cause) tl_os_unlink(second.text);

    name_trial(&moved, folder.text);
    cause = tl_os_rename(t.folder.text, moved.folder.text);
    out->renames_folders = is_offered(cause);
    if (!cause) {
        t.folder = moved.folder;
        t.file = moved.file;
        out->renames_folders = !replaces_full_folder(&t, folder.text);
    }

    cause = tl_os_rename(t.file.text, tl_path_beside(t.file.text, "b", &second));
    out->renames_files = is_offered(cause);
    if (!cause) t.file = second;
    end_trial(&t);
    return TL_OK;
}

tl_file_abilities tl_file_abilities_at(const char *path)
{
    const tl_file_abilities all = {
        .locks = true, .links = true, .renames_files = true, .renames_folders = true};
    tl_file_abilities found;
    tl_os_mount mount;
    const bool is_known = tl_file_mount(path, &mount, NULL) || mount.revalidates;
    return is_known || tl_file_find_abilities(path, &found, NULL) ? all : found;
}

/* No rename replaces a folder that has a file in it, and an overlay gives its own refusal first. */
bool tl_is_in_lower_layer(const char *path)
{
    trial t;
    if (!tl_os_is_on_overlay(path) || begin_trial(&t, path)) return false;
    const int cause = tl_os_rename(path, t.folder.text);
    end_trial(&t);
    return cause == EXDEV;
}

tl_code tl_fail_no_renames(tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The file system cannot rename files, so no write to it is atomic; if it is the "
                   "mount of a bucket, use the bucket's own URL");
}
