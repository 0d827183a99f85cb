/* Tells whether a private file is abandoned, where its holder's locks cannot be seen. */
#include "stores/file/file.h"

#include <math.h>

/* The first four digits of the id in the name of a file that its lease alone vouches for. */
#define LEASED_TAG UINT64_C(0x1ea5)
enum { TAG_SHIFT = 48 };

bool tl_id_is_leased(uint64_t id)
{
    return id >> TAG_SHIFT == LEASED_TAG;
}

uint64_t tl_id_as_leased(uint64_t id)
{
    return LEASED_TAG << TAG_SHIFT | id >> (64 - TAG_SHIFT);
}

uint64_t tl_file_new_id(void)
{
    const uint64_t id = tl_os_random();
    return !id || tl_id_is_leased(id) ? ~id : id;
}

uint64_t tl_file_new_id_on(tl_os_mount mount)
{
    return mount.shares_locks ? tl_file_new_id() : tl_id_as_leased(tl_os_random());
}

tl_code tl_file_mount(const char *path, tl_os_mount *out, tl_error *err)
{
    tl_path folder;
    tl_os_status status;
    tl_path_beside(path, "", &folder);
    for (int cause; (cause = tl_os_stat(folder.text, &status));)
        if ((!tl_is_missing(cause) && cause != EACCES && cause != ELOOP) || !tl_path_up(&folder))
            return tl_fail_os(err, cause, "Cannot examine \"%s\"", folder.text);
    *out = tl_os_mount_of(folder.text, status.device);
    return TL_OK;
}

tl_code tl_file_learn_mount(tl_file_target *target, tl_error *err)
{
    if (!target->knows_mount) TL_TRY(tl_file_mount(target->path.text, &target->mount, err));
    target->knows_mount = true;
    if (target->kv->has_met_no_locks) target->mount.shares_locks = false;
    return TL_OK;
}

tl_code tl_file_revalidate(const char *path, tl_error *err)
{
    tl_os_mount mount;
    TL_TRY(tl_file_mount(path, &mount, err));
    if (!mount.is_local) tl_os_revalidate_name(path);
    return TL_OK;
}

static double modified(const tl_os_status *status)
{
    return 1e-9 * (double)status->modified;
}

/* A server's clock may be far from ours, so its time is read off a new file. Making a file and
 * renewing it may go by different clocks, and then the earlier counts. */
static double time_of_file_system(const char *beside)
{
    tl_path path;
    tl_private_fd file;
    tl_os_status made, renewed;
    tl_temporary_path(beside, tl_id_as_leased(tl_os_random()), &path);
    if (tl_private_open(&file, path.text, TL_OS_CREATE)) return tl_os_time();
    bool known = !tl_os_fstat(file.fd, &made);
    tl_lease_renew(file.fd);
    known = known && !tl_os_fstat(file.fd, &renewed);
    tl_private_close(&file);
    tl_os_unlink(path.text);
    return known ? fmin(modified(&made), modified(&renewed)) : -INFINITY;
}

double tl_file_lease_left(const char *path, const tl_os_status *status)
{
    static _Thread_local struct {
        uint64_t device;
        double read_at, time;
    } clock;
    if (clock.device != status->device || tl_os_monotonic() > clock.read_at + TL_RENEWAL_SECONDS) {
        clock.time = time_of_file_system(path);
        clock.read_at = tl_os_monotonic();
        clock.device = status->device;
    }
    const double now = clock.time + (tl_os_monotonic() - clock.read_at);
    return fmin(fmax(modified(status) + TL_LEASE_SECONDS - now, 0), TL_LEASE_SECONDS);
}

double tl_file_lease_of(const char *path)
{
    tl_os_status status;
    tl_os_revalidate_name(path);
    const int cause = tl_os_lstat(path, &status);
    if (!cause) return tl_file_lease_left(path, &status);
    return tl_is_missing(cause) ? TL_NO_FILE : TL_LEASE_UNKNOWN;
}
