/* The thread that renews leases. It runs only while there are any. */
#include "runtime/lease.h"

#include <math.h>

#include "platform/file.h"
#include "platform/os.h"
#include "platform/thread.h"

/* One more than the epoch of the process in which the thread runs, or 0. */
static atomic_uint running_in;

static bool claim_thread(void)
{
    const unsigned own = tl_process_epoch() + 1;
    return running_in != own && atomic_exchange(&running_in, own) != own;
}

void tl_lease_renew(int fd)
{
    tl_os_touch(fd);
}

static void *renew_all(void *unused)
{
    static _Atomic uint32_t never;
    for (;;) {
        tl_os_wait(&never, 0, TL_RENEWAL_SECONDS);
        if (tl_private_visit_leased(tl_lease_renew)) continue;
        running_in = 0;
        /* A lease that began just before that has started no thread. */
        if (!tl_private_visit_leased(tl_lease_renew) || !claim_thread()) return NULL;
    }
}

void tl_lease_begin(tl_private_fd *file)
{
    tl_private_set_lease(file, tl_os_time());
    if (claim_thread() && tl_os_thread_start((tl_os_thread_options){.run = renew_all}, NULL))
        running_in = 0;
}

/* By the wall clock, which goes on while the machine is suspended. */
bool tl_lease_may_have_lapsed(const tl_private_fd *file)
{
    return file->fd >= 0 && file->leased_at > 0 &&
           fabs(tl_os_time() - file->leased_at) > TL_LEASE_SECONDS / 3.0;
}
