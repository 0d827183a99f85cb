/* The differences between macOS's file systems. */
#include "platform/mount.h"

#include <string.h>
#include <sys/mount.h>

#include "platform/file.h"
#include "platform/posix/posix.h"

/* A FUSE mount may call itself local. Whether a server's locks and attributes can be trusted
 * depends on options that statfs does not give, so such a mount promises nothing. */
int tl_system_examine_mount(const char *path, uint64_t device, tl_os_mount *out)
{
    struct statfs facts;
    const int cause = statfs(path, &facts) ? errno : 0;
    const bool is_local =
        !cause && facts.f_flags & MNT_LOCAL && !strstr(facts.f_fstypename, "fuse");
    *out = (tl_os_mount){.is_local = is_local, .shares_locks = is_local, .revalidates = is_local};
    return cause;
}

/* Even where APFS minds case, it ignores Unicode normalisation. */
bool tl_os_has_exact_names(const char *folder)
{
    return false;
}

bool tl_os_is_on_overlay(const char *path)
{
    return false;
}

/* No call asks for fresh attributes, but NFS and SMB fetch them at an open. */
void tl_os_revalidate_file(int fd)
{
}

void tl_os_revalidate_name(const char *path)
{
    int fd;
    if (!tl_os_open(path, TL_OS_READ | TL_OS_NO_WAIT, &fd)) tl_os_close(fd);
}

int tl_os_volume_of(const char *path, tl_os_volume *out)
{
    tl_os_status status;
    const int cause = tl_os_stat(path, &status);
    *out = (tl_os_volume){.device = status.device};
    return cause;
}
