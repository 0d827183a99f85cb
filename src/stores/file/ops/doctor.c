/* What `doctor` checks of a file system. */
#include "ops/doctor/doctor.h"

#include "stores/file/file.h"
#include "stores/file/ops/jobs.h"

/* Trials are made in the nearest folder that exists, so that they leave no new one. */
static tl_code find_folder(tl_exam *exam, tl_error *err)
{
    tl_path path, folder;
    tl_os_status status;
    TL_TRY(tl_file_path((tl_file_kv *)exam->store->kv, exam->store->path, &path, err));
    const int found = tl_os_stat(path.text, &status);
    if (found && found != ENOENT) return tl_fail_os(err, found, "Cannot examine \"%s\"", path.text);
    if (status.kind == TL_OS_FOLDER && !tl_ends_with(path.text, "/"))
        stpcpy(path.text + strlen(path.text), "/");
    tl_path_beside(path.text, "", &folder);
    for (int cause; (cause = tl_os_stat(folder.text, &status));)
        if (cause != ENOENT || !tl_path_up(&folder))
            return tl_fail_os(err, cause, "Cannot examine \"%s\"", folder.text);
    if (strlen(folder.text) >= sizeof exam->folder) return tl_invalid(err, "The path is too long");
    stpcpy(exam->folder, folder.text);
    if (found)
        tl_exam_note(exam, TL_FACT_EXISTS, TL_ANSWER_NO, "The facts are those of \"%s\"",
                     folder.text);
    else
        tl_exam_note(exam, TL_FACT_EXISTS, TL_ANSWER_YES, "%s", "");
    return TL_OK;
}

static void note_mount(tl_exam *exam, tl_os_mount mount)
{
    if (mount.shares_locks) {
        tl_exam_note(exam, TL_FACT_SHARED_LOCKS, TL_ANSWER_YES, "%s",
                     mount.is_local ? "Only this host changes the file system"
                                    : "The type and the options of the mount promise it");
        return;
    }
    tl_exam_note(
        exam, TL_FACT_SHARED_LOCKS, TL_ANSWER_UNKNOWN,
        "The mount does not promise that other hosts see locks, so writers use lock files");
    exam->writers_caveat = "That was tried on this host. Across hosts, the file system must create "
                           "files exclusively and rename them atomically, which mounts of a bucket "
                           "mostly do not: there, use the bucket's own URL";
}

static tl_code describe(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    for (tl_fact fact = TL_FACT_LOCKS; fact <= TL_FACT_FOLDER_RENAMES; fact++)
        exam->findings[fact].answer = TL_ANSWER_UNTRIED;
    tl_exam_note(exam, TL_FACT_RANGES, TL_ANSWER_YES, "%s", "");
    if (((tl_file_kv *)exam->store->kv)->locking.mode >= TL_LOCKING_NONE)
        exam->unsafe_setting = "The setting \"file_io_locking\" turns locks off. Leave it out";
    tl_os_mount mount;
    TL_TRY(find_folder(exam, err));
    TL_TRY(tl_file_mount(exam->folder, &mount, err));
    note_mount(exam, mount);
    const int cause = tl_os_check_writable(exam->folder, true);
    if (cause != EROFS && cause != EACCES && cause != EPERM) return TL_OK;
    tl_error_set_os(err, cause, "Cannot write in \"%s\"", exam->folder);
    tl_exam_note(exam, TL_FACT_WRITING, TL_ANSWER_NO, "%s", err->message);
    exam->read_only = err->code;
    return TL_OK;
}

static void note_ability(tl_exam *exam, tl_fact fact, bool is_offered, const char *otherwise)
{
    tl_exam_note(exam, fact, is_offered ? TL_ANSWER_YES : TL_ANSWER_NO, "%s",
                 is_offered ? "" : otherwise);
}

/* Only a file that exists shows whether the mount deletes any, so an empty one goes first. */
static tl_code try_deleting(const char *path, tl_error *err)
{
    int fd;
    int cause = tl_os_open(path, TL_OS_CREATE, &fd);
    if (cause) return tl_fail_os(err, cause, "Cannot create \"%s\"", path);
    tl_os_close(fd);
    cause = tl_os_unlink(path);
    return cause ? tl_fail_os(err, cause, "The empty file \"%s\" cannot be deleted again", path)
                 : TL_OK;
}

/* Without its write cache rclone uploads a file after it is closed, so a lock file that has been
 * deleted comes back. That is a race, but the refusal of a second write is certain. */
static tl_code try_rewriting(const char *path, tl_error *err)
{
    int cause = 0;
    for (int turn = 0, fd;
         turn < 2 && !cause && !tl_os_open(path, turn ? TL_OS_WRITE : TL_OS_CREATE, &fd); turn++) {
        cause = tl_os_write_all(fd, "x", 1, 0);
        tl_os_close(fd);
    }
    tl_os_unlink(path);
    if (cause != EPERM) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The mount refuses a second write to a file, as rclone's does without a write "
                   "cache. Mount it with --vfs-cache-mode writes, or use the bucket's own URL");
}

static tl_code try_abilities(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    tl_path folder, first;
    tl_file_abilities found;
    TL_TRY(tl_file_path((tl_file_kv *)exam->store->kv, exam->folder, &folder, err));
    TL_TRY(try_deleting(tl_path_beside(folder.text, exam->stem, &first), err));
    TL_TRY(try_rewriting(first.text, err));
    TL_TRY(tl_file_find_abilities(folder.text, &found, err));
    note_ability(exam, TL_FACT_LOCKS, found.locks, "Writers use lock files instead");
    if (!found.locks) note_mount(exam, (tl_os_mount){0});
    note_ability(
        exam, TL_FACT_LINKS, found.links,
        "A checkpoint that is a folder of arrays cannot be replaced if that has other files");
    note_ability(exam, TL_FACT_FILE_RENAMES, found.renames_files,
                 "If this is the mount of a bucket, use the bucket's own URL");
    note_ability(exam, TL_FACT_FOLDER_RENAMES, found.renames_folders,
                 "Copies are written in place, and a checkpoint that is a folder of arrays cannot "
                 "be replaced");
    return TL_OK;
}

const tl_store_checks tl_file_checks = {.describe = describe, .try_abilities = try_abilities};
