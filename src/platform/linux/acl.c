/* Access control lists, as Linux keeps them in extended attributes. */
#include "platform/file.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/xattr.h>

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
