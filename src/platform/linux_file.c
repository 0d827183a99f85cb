/* The calls on files that are Linux's alone. */
#include "platform/file.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "platform/thread.h"

int64_t tl_os_read_resident(int fd, void *data, int64_t size, int64_t offset)
{
    struct iovec part = {.iov_base = data, .iov_len = (size_t)size};
    ssize_t done = preadv2(fd, &part, 1, offset, RWF_NOWAIT);
    if (done < 0 && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL))
        return pread(fd, data, part.iov_len, offset);
    return done;
}

/* The flag belongs to the open file, which other threads may be reading unaligned, so it is opened
 * anew. A fork during the read could send the bytes to the child's copy of the pages. */
int64_t tl_os_read_direct(int fd, void *data, int64_t size, int64_t offset)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int direct = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC, 0);
    if (direct < 0) return 0;
    int64_t done;
    tl_os_fork_barrier_init();
    tl_os_fork_barrier_enter();
    tl_os_read(direct, data, size, offset, &done);
    tl_os_fork_barrier_leave();
    close(direct);
    return done;
}

int64_t tl_os_copy_range(int from, int64_t offset, int to, size_t size)
{
    off_t at = offset;
    return copy_file_range(from, &at, to, NULL, size, 0);
}

void tl_os_start_sync(int fd)
{
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int tl_os_exchange(const char *a, const char *b)
{
    if (renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0) return 0;
    return errno == EINVAL || errno == ENOSYS ? ENOTSUP : errno;
}

void tl_os_uncache(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

#define POSIX_ACL "system.posix_acl_access"
#define NFS4_ACL "system.nfs4_acl"

static void limit_owning_group(char *acl, size_t size, unsigned most)
{
    struct posix_acl_xattr_entry entry;
    for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof entry <= size;
         at += sizeof entry) {
        memcpy(&entry, acl + at, sizeof entry);
        if (le16toh(entry.e_tag) == ACL_GROUP_OBJ) entry.e_perm &= htole16((uint16_t)most);
        memcpy(acl + at, &entry, sizeof entry);
    }
}

int tl_os_copy_acl(const char *from, int to, unsigned most_for_group)
{
    char acl[4096];
    ssize_t size = getxattr(from, POSIX_ACL, acl, sizeof acl);
    if (size > 0) {
        limit_owning_group(acl, (size_t)size, most_for_group);
        return fsetxattr(to, POSIX_ACL, acl, (size_t)size, 0) ? errno : 0;
    }
    if (size == 0 || errno == ENODATA || errno == ENOENT)
        return fgetxattr(to, POSIX_ACL, NULL, 0) > 0 && fremovexattr(to, POSIX_ACL) ? errno
                                                                                    : ENODATA;
    if (errno != ENOTSUP && errno != ENOSYS) return errno;
    /* An NFSv4 server shows any mode as an ACL, so the mode serves where the ACL cannot be set. */
    size = most_for_group == 7 ? getxattr(from, NFS4_ACL, acl, sizeof acl) : 0;
    return size > 0 && !fsetxattr(to, NFS4_ACL, acl, (size_t)size, 0) ? 0 : ENODATA;
}
