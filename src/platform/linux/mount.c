/* The differences between Linux's file systems. */
#include "platform/mount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "platform/checked.h"
#include "platform/file.h"
#include "platform/linux/linux.h"
#include "platform/posix/posix.h"

enum { OVERLAY = 0x794c7630, FUSE = 0x65735546 };

/* The types that statfs reports for disks and memory that one kernel has to itself. */
static const uint32_t local_types[] = {0xef53 /* ext2, 3 and 4 */,
                                       0x58465342 /* XFS */,
                                       0x9123683e /* Btrfs */,
                                       0x01021994 /* tmpfs */,
                                       OVERLAY,
                                       0x2fc12fc1 /* ZFS */,
                                       0xf2f52010 /* F2FS */,
                                       0xca451a4e /* bcachefs */,
                                       0x858458f6 /* ramfs */,
                                       0x73717368 /* SquashFS */,
                                       0xe0f5e1e2 /* EROFS */,
                                       0x4d44 /* FAT */,
                                       0x2011bab0 /* exFAT */,
                                       0x7366746e /* NTFS3 */,
                                       0x5346544e /* NTFS */,
                                       0x3153464a /* JFS */,
                                       0x52654973 /* ReiserFS */,
                                       0x3434 /* NILFS */,
                                       0x482b /* HFS+ */,
                                       0x9660 /* ISO 9660 */,
                                       0x15013346 /* UDF */,
                                       0xf15f /* eCryptfs */,
                                       0x24051905 /* UBIFS */,
                                       0x958458f6 /* hugetlbfs */};

/* The shared file systems whose locks can reach other hosts. Each member may be NULL. */
static const struct shared_type {
    uint32_t type;
    const char *locks_need, *locks_lost_by[4], *revalidation_lost_by; /* Mount options. */
} shared_types[] = {
    {.type = 0x6969 /* NFS */,
     .locks_lost_by = {"nolock", "local_lock=all", "local_lock=posix", "local_lock=flock"},
     .revalidation_lost_by = "nocto"},
    {.type = 0x0bd00bd0 /* Lustre */, .locks_need = "flock"},
    {.type = 0xff534d42 /* CIFS */, .locks_lost_by = {"nobrl"}},
    {.type = 0xfe534d42 /* SMB2 */, .locks_lost_by = {"nobrl"}},
    {.type = 0x00c36400 /* CephFS */},
    {.type = 0x47504653 /* GPFS */},
    {.type = 0x01161970 /* GFS2 */, .locks_lost_by = {"localflocks"}},
    {.type = 0x7461636f /* OCFS2 */, .locks_lost_by = {"localflocks"}},
};

static const struct shared_type *find_shared(uint32_t type)
{
    for (size_t i = 0; i < TL_COUNT(shared_types); i++)
        if (shared_types[i].type == type) return &shared_types[i];
    return NULL;
}

static bool has_option(const char *options, const char *option)
{
    for (const char *at = options; option && *at; at += strspn(at, ",\n")) {
        const size_t length = strcspn(at, ",\n");
        if (length == strlen(option) && memcmp(at, option, length) == 0) return true;
        at += length;
    }
    return false;
}

static bool is_among(uint32_t type, const uint32_t *types, size_t count)
{
    while (count && types[count - 1] != type) count--;
    return count;
}

tl_os_mount tl_linux_classify_mount(uint32_t type, const char *options)
{
    if (is_among(type, local_types, TL_COUNT(local_types)))
        return (tl_os_mount){.is_local = true, .shares_locks = true, .revalidates = true};
    const struct shared_type *known = options ? find_shared(type) : NULL;
    if (!known) return (tl_os_mount){0};
    tl_os_mount mount = {.shares_locks =
                             !known->locks_need || has_option(options, known->locks_need),
                         .revalidates = !has_option(options, known->revalidation_lost_by)};
    for (size_t i = 0; i < TL_COUNT(known->locks_lost_by); i++)
        mount.shares_locks &= !has_option(options, known->locks_lost_by[i]);
    return mount;
}

/* In mountinfo the third field is the device, the type follows a dash, and the last field has the
 * file system's own options. */
static tl_os_mount classify_by_options(uint32_t type, uint64_t device)
{
    char wanted[32], *line = NULL;
    const char *options = NULL;
    const int length = snprintf(wanted, sizeof wanted, " %u:%u ", major(device), minor(device));
    FILE *table = fopen("/proc/self/mountinfo", "re");
    for (size_t capacity = 0; table && !options && getline(&line, &capacity, table) > 0;) {
        const char *field = strchr(line, ' ');
        if (field) field = strchr(field + 1, ' ');
        if (field && strncmp(field, wanted, (size_t)length) == 0) options = strrchr(line, ' ') + 1;
    }
    tl_os_mount mount = tl_linux_classify_mount(type, options);
    mount.reverts_times = options && strstr(line, " - fuse.rclone ");
    free(line);
    if (table) fclose(table);
    return mount;
}

int tl_system_examine_mount(const char *path, uint64_t device, tl_os_mount *out)
{
    struct statfs facts;
    const int cause = statfs(path, &facts) ? errno : 0;
    const uint32_t type = cause ? 0 : (uint32_t)facts.f_type;
    *out = find_shared(type) || type == FUSE ? classify_by_options(type, device)
                                             : tl_linux_classify_mount(type, NULL);
    return cause;
}

/* Of the types that can ignore case, these say so by a flag of each folder. */
static const uint32_t flagging_types[] = {0xef53 /* ext4 */, 0xf2f52010 /* F2FS */,
                                          0x01021994 /* tmpfs */, 0xca451a4e /* bcachefs */,
                                          OVERLAY};
static const uint32_t exact_types[] = {0x9123683e /* Btrfs */,    0x858458f6 /* ramfs */,
                                       0x73717368 /* SquashFS */, 0xe0f5e1e2 /* EROFS */,
                                       0x0bd00bd0 /* Lustre */,   0x47504653 /* GPFS */};

bool tl_os_has_exact_names(const char *folder)
{
    enum { CASEFOLD_FLAG = 0x40000000 };
    struct statfs facts;
    if (statfs(folder, &facts)) return false;
    const uint32_t type = (uint32_t)facts.f_type;
    if (is_among(type, exact_types, TL_COUNT(exact_types))) return true;
    int fd, flags = 0;
    if (!is_among(type, flagging_types, TL_COUNT(flagging_types)) ||
        tl_os_open(folder, TL_OS_READ | TL_OS_FOLDER_ONLY, &fd))
        return false;
    const bool is_known = !ioctl(fd, FS_IOC_GETFLAGS, &flags) || errno == ENOTTY;
    tl_os_close(fd);
    return is_known && !(flags & CASEFOLD_FLAG);
}

bool tl_os_is_on_overlay(const char *path)
{
    struct statfs facts;
    return !statfs(path, &facts) && facts.f_type == OVERLAY;
}

void tl_os_revalidate_file(int fd)
{
    struct statx facts;
    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &facts);
}

/* The kernel trusts no cached entry for a name that it is asked to create, and it never links a
 * folder, so the first call looks the name up and changes nothing. */
void tl_os_revalidate_name(const char *path)
{
    struct statx facts;
    if (linkat(AT_FDCWD, "/", AT_FDCWD, path, 0))
        statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &facts);
}

/* Linux 5.8 added the mount's id, and the build's headers may be older than the kernel. */
int tl_os_volume_of(const char *path, tl_os_volume *out)
{
    enum { MOUNT_ID = 0x1000, MOUNT_ID_AT = 0x90 };
    struct statx facts;
    if (statx(AT_FDCWD, path, 0, MOUNT_ID, &facts) == 0) {
        *out = (tl_os_volume){.device = makedev(facts.stx_dev_major, facts.stx_dev_minor)};
        if (facts.stx_mask & MOUNT_ID)
            memcpy(&out->mount, (char *)&facts + MOUNT_ID_AT, sizeof out->mount);
        return 0;
    }
    if (errno != ENOSYS && errno != EPERM) return errno;
    struct stat status;
    if (stat(path, &status)) return errno;
    *out = (tl_os_volume){status.st_dev, 0};
    return 0;
}
