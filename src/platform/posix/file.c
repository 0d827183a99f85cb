/* Files and folders on POSIX. */
#include "platform/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/checked.h"
#include "platform/posix/posix.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

_Static_assert(PATH_MAX <= TL_OS_MAX_PATH, "realpath() may fill PATH_MAX bytes");

enum { SECOND = 1000000000, MOST_AT_ONCE = 1 << 30 };

/* Linux has one number for these two. */
static int outcome(int result)
{
    return !result ? 0 : errno == EOPNOTSUPP ? ENOTSUP : errno;
}

static int64_t nanoseconds(struct timespec time)
{
    return tl_add_saturated(tl_mul_saturated(time.tv_sec, SECOND), time.tv_nsec);
}

static tl_os_kind kind_of(mode_t mode)
{
    if (S_ISREG(mode)) return TL_OS_REGULAR;
    if (S_ISDIR(mode)) return TL_OS_FOLDER;
    return S_ISLNK(mode) ? TL_OS_LINK : TL_OS_SPECIAL;
}

static int convert_status(int result, const struct stat *from, tl_os_status *out)
{
    *out = result ? (tl_os_status){0}
                  : (tl_os_status){.kind = kind_of(from->st_mode),
                                   .mode = from->st_mode & 07777,
                                   .owner = from->st_uid,
                                   .group = from->st_gid,
                                   .device = tl_posix_device(from->st_dev),
                                   .inode = from->st_ino,
                                   .size = from->st_size,
                                   .allocated = from->st_blocks * 512,
                                   .modified = nanoseconds(from->st_mtim),
                                   .changed = nanoseconds(from->st_ctim)};
    return outcome(result);
}

int tl_os_stat(const char *path, tl_os_status *out)
{
    struct stat status;
    return convert_status(stat(path, &status), &status, out);
}

int tl_os_lstat(const char *path, tl_os_status *out)
{
    struct stat status;
    return convert_status(lstat(path, &status), &status, out);
}

int tl_os_fstat(int fd, tl_os_status *out)
{
    struct stat status;
    return convert_status(fstat(fd, &status), &status, out);
}

int tl_os_check_exists(const char *path)
{
    return outcome(access(path, F_OK));
}

int tl_os_check_writable(const char *path, bool and_enter)
{
    return outcome(faccessat(AT_FDCWD, path, and_enter ? W_OK | X_OK : W_OK, AT_EACCESS));
}

int tl_os_chmod(const char *path, unsigned mode)
{
    return outcome(chmod(path, (mode_t)mode));
}

int tl_os_fchmod(int fd, unsigned mode)
{
    return outcome(fchmod(fd, (mode_t)mode));
}

int tl_os_set_owner(int fd, uint32_t owner)
{
    return outcome(fchown(fd, owner, (gid_t)-1));
}

int tl_os_set_group(int fd, uint32_t group)
{
    return outcome(fchown(fd, (uid_t)-1, group));
}

int tl_os_touch(int fd)
{
    const struct timespec now[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_NOW}};
    return outcome(futimens(fd, now));
}

int tl_os_touch_path(const char *path)
{
    return outcome(utimensat(AT_FDCWD, path, NULL, 0));
}

int tl_os_set_modified(int fd, int64_t time)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {.tv_sec = time / SECOND, .tv_nsec = time % SECOND}};
    return outcome(futimens(fd, times));
}

int tl_os_set_modified_path(const char *path, int64_t time)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {.tv_sec = time / SECOND, .tv_nsec = time % SECOND}};
    return outcome(utimensat(AT_FDCWD, path, times, 0));
}

int tl_posix_open(const char *path, int flags, int *fd)
{
    int native = O_RDONLY;
    if (flags & (TL_OS_WRITE | TL_OS_CREATE)) native = flags & TL_OS_READ ? O_RDWR : O_WRONLY;
    if (flags & TL_OS_CREATE) native |= O_CREAT | O_EXCL;
    if (flags & TL_OS_FOLDER_ONLY) native |= O_DIRECTORY;
    if (flags & TL_OS_NO_FOLLOW) native |= O_NOFOLLOW;
    if (flags & TL_OS_NO_WAIT) native |= O_NONBLOCK;
    *fd = open(path, native | O_CLOEXEC, flags & TL_OS_OWNER_ONLY ? 0600 : 0666);
    return outcome(*fd < 0);
}

int tl_os_open_temporary(const char *folder, const char *suffix, int *fd)
{
    char path[PATH_MAX];
    *fd = -1;
    if (snprintf(path, sizeof path, "%s/.tensorlith-XXXXXX%s", folder, suffix) >= PATH_MAX)
        return ENAMETOOLONG;
    *fd = mkostemps(path, (int)strlen(suffix), O_CLOEXEC);
    if (*fd < 0) return errno;
    unlink(path);
    return 0;
}

int64_t tl_os_position(int fd)
{
    return lseek(fd, 0, SEEK_CUR);
}

int tl_os_read(int fd, void *data, int64_t size, int64_t offset, int64_t *done)
{
    const size_t part = (size_t)tl_min(size, MOST_AT_ONCE);
    while ((*done = offset < 0 ? read(fd, data, part) : pread(fd, data, part, offset)) < 0) {
        *done = 0;
        if (errno != EINTR) return errno;
    }
    return 0;
}

int tl_os_read_all(int fd, void *data, int64_t size, int64_t offset, int64_t *done)
{
    int64_t part = 0;
    for (*done = 0; *done < size; *done += part) {
        const int cause = tl_os_read(fd, (char *)data + *done, size - *done,
                                     offset < 0 ? offset : offset + *done, &part);
        if (!part) return cause;
    }
    return 0;
}

int tl_os_write_all(int fd, const void *data, int64_t size, int64_t offset)
{
    for (int64_t at = 0; at < size;) {
        const char *from = (const char *)data + at;
        const size_t part = (size_t)tl_min(size - at, MOST_AT_ONCE);
        const ssize_t done =
            offset < 0 ? write(fd, from, part) : pwrite(fd, from, part, offset + at);
        if (done > 0)
            at += done;
        else if (done == 0 || errno != EINTR)
            return done ? errno : ENOSPC;
    }
    return 0;
}

/* On macOS fsync leaves the bytes in the drive's cache. Some file systems have only that. */
int tl_os_sync(int fd)
{
#ifdef F_FULLFSYNC
    const int full = outcome(fcntl(fd, F_FULLFSYNC) < 0);
    if (full != ENOTSUP && full != EINVAL && full != ENOTTY) return full;
#endif
    const int cause = outcome(fsync(fd));
    return cause == EINVAL || cause == ENOTSUP ? 0 : cause;
}

int tl_os_mkdir(const char *path)
{
    return outcome(mkdir(path, 0777));
}

int tl_os_rmdir(const char *path)
{
    return outcome(rmdir(path));
}

/* POSIX lets link() follow a symbolic link, and has unlink() refuse a folder with EPERM. */
int tl_os_link(const char *from, const char *to)
{
#ifdef __linux__
    return outcome(link(from, to));
#else
    return outcome(linkat(AT_FDCWD, from, AT_FDCWD, to, 0));
#endif
}

int tl_os_unlink(const char *path)
{
    struct stat status;
    const int cause = outcome(unlink(path));
    return cause == EPERM && !lstat(path, &status) && S_ISDIR(status.st_mode) ? EISDIR : cause;
}

int tl_os_rename(const char *from, const char *to)
{
    return outcome(rename(from, to));
}

int tl_os_remove(const char *path)
{
    return outcome(remove(path));
}

int tl_os_realpath(const char *path, char resolved[static TL_OS_MAX_PATH])
{
    return outcome(!realpath(path, resolved));
}

int tl_os_getcwd(char *path, size_t size)
{
    return outcome(!getcwd(path, size));
}

int tl_os_chdir(const char *path)
{
    return outcome(chdir(path));
}

int tl_os_readlink(const char *path, char *target, size_t size)
{
    const ssize_t length = readlink(path, target, size - 1);
    if (length <= 0) return length ? errno : EINVAL;
    target[length] = '\0';
    return 0;
}

int tl_os_folder_stat(tl_os_folder *folder, tl_os_status *out)
{
    return tl_os_fstat(dirfd((DIR *)folder), out);
}

int tl_os_folder_next(tl_os_folder *folder, const char **name, tl_os_kind *kind)
{
    const struct dirent *entry;
    do {
        errno = 0;
        entry = readdir((DIR *)folder);
        *name = entry ? entry->d_name : NULL;
        if (!entry) return errno == ENOENT || errno == ESTALE ? 0 : errno;
    } while (strcmp(*name, ".") == 0 || strcmp(*name, "..") == 0);
    *kind = entry->d_type == DT_UNKNOWN ? TL_OS_UNKNOWN : kind_of((mode_t)DTTOIF(entry->d_type));
    return 0;
}

tl_os_kind tl_os_folder_kind_of(tl_os_folder *folder, const char *name)
{
    struct stat status;
    return fstatat(dirfd((DIR *)folder), name, &status, AT_SYMLINK_NOFOLLOW)
               ? TL_OS_UNKNOWN
               : kind_of(status.st_mode);
}

void tl_os_folder_rewind(tl_os_folder *folder)
{
    rewinddir((DIR *)folder);
}
