/* Access control lists on macOS, where they lie beside the mode and leave it alone. */
#include "platform/file.h"

#include <sys/acl.h>

/* The owning group's rights are the mode's alone, so the caller is always left to set that. A new
 * file's inherited entries give way to the old file's, or to none. */
int tl_os_copy_acl(const char *from, int to, unsigned most_for_group)
{
    acl_t list = acl_get_file(from, ACL_TYPE_EXTENDED);
    if (!list) {
        if (errno != ENOENT && errno != ENOTSUP && errno != EOPNOTSUPP) return errno;
        acl_t inherited = acl_get_fd_np(to, ACL_TYPE_EXTENDED);
        if (!inherited) return ENODATA;
        acl_free(inherited);
        list = acl_init(0);
    }
    const int cause = !list || acl_set_fd_np(to, list, ACL_TYPE_EXTENDED) ? errno : ENODATA;
    if (list) acl_free(list);
    return cause;
}
