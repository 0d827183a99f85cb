/* Locks on files, as locks of open file descriptions. Those need no care at an open or a close. */
#include "platform/file_lock.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/posix/posix.h"

/* flock() and fcntl() locks do not exclude each other, so this makes TensorStore's choice. */
int tl_os_lock(int fd, tl_lock_kind kind)
{
    static const short types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    static const int operations[] = {LOCK_SH | LOCK_NB, LOCK_EX | LOCK_NB, LOCK_UN};
    struct flock lock = {.l_type = types[kind], .l_whence = SEEK_SET};
    if (fcntl(fd, F_OFD_SETLK, &lock) == 0) return 0;
    if (errno == EACCES || errno == EINTR) return EAGAIN;
    if (errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) return errno;
    return !flock(fd, operations[kind]) ? 0 : errno == EOPNOTSUPP ? ENOTSUP : errno;
}

int tl_os_share_byte(int fd, int64_t offset)
{
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) ? errno : 0;
}

int tl_os_probe_lock(int fd, int64_t offset, int64_t length)
{
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = length};
    if (fcntl(fd, F_OFD_GETLK, &lock)) return errno;
    return lock.l_type == F_UNLCK ? 0 : EAGAIN;
}

int tl_os_open(const char *path, int flags, int *fd)
{
    return tl_posix_open(path, flags, fd);
}

int tl_os_close(int fd)
{
    return fd >= 0 && close(fd) ? errno : 0;
}

int tl_os_check_written(int fd, bool is_local)
{
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 || (close(copy) && errno != EINTR) ? errno : 0;
}

int tl_os_folder_open(const char *path, tl_os_folder **out)
{
    *out = (tl_os_folder *)opendir(path);
    return *out ? 0 : errno;
}

void tl_os_folder_close(tl_os_folder *folder)
{
    if (folder) closedir((DIR *)folder);
}
