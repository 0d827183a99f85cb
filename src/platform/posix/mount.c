/* Remembers what each mount promises. */
#include "platform/mount.h"

#include <errno.h>

#include "platform/os.h"
#include "platform/posix/posix.h"

/* statfs can cost a round trip, so answers are kept; but only briefly, because the number of a
 * device is given out again after an unmount. A slot holds the device, the expiry and 4 flags. */
tl_os_mount tl_os_mount_of(const char *path, uint64_t device)
{
    static _Atomic uint64_t slots[64];
    _Atomic uint64_t *slot = &slots[device * 0x9e3779b97f4a7c15u >> 58];
    const uint64_t known = *slot, now = (uint64_t)tl_os_monotonic();
    if (known >> 32 == device && now < (uint32_t)known >> 4)
        return (tl_os_mount){.is_local = known & 1,
                             .shares_locks = known & 2,
                             .revalidates = known & 4,
                             .reverts_times = known & 8};
    tl_os_mount mount;
    const int cause = tl_system_examine_mount(path, device, &mount);
    const uint64_t expiry = now + (mount.is_local ? 1 : 10);
    if (!cause || cause == ENOSYS)
        *slot = device << 32 | (uint32_t)(expiry << 4) | (uint64_t)mount.is_local |
                (uint64_t)mount.shares_locks << 1 | (uint64_t)mount.revalidates << 2 |
                (uint64_t)mount.reverts_times << 3;
    return mount;
}
