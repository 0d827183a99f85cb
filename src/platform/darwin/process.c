/* Identifies and observes processes through macOS's sysctl. Starts are in microseconds. */
#include "platform/process.h"

#include <libproc.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "platform/os.h"
#include "platform/posix/posix.h"

/* For an id that no process has, the call succeeds and gives nothing. */
bool tl_system_examine_process(int64_t id, tl_system_process *out)
{
    int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, (int)id};
    struct kinfo_proc facts;
    size_t size = sizeof facts;
    if (sysctl(name, 4, &facts, &size, NULL, 0) || size != sizeof facts) return false;
    const struct timeval start = facts.kp_proc.p_starttime;
    *out = (tl_system_process){.start = start.tv_sec * 1000000 + start.tv_usec,
                               .has_ended = facts.kp_proc.p_stat == SZOMB,
                               .is_stopped = facts.kp_proc.p_stat == SSTOP};
    return true;
}

void tl_os_this_process(tl_os_process *out)
{
    tl_system_process self;
    size_t size = sizeof out->space - 1;
    *out = (tl_os_process){.id = getpid()};
    if (!tl_system_examine_process(out->id, &self)) return;
    out->start = self.start;
    if (sysctlbyname("kern.bootsessionuuid", out->space, &size, NULL, 0)) *out->space = '\0';
}

double tl_os_process_start_time(void)
{
    tl_system_process self;
    return tl_system_examine_process(getpid(), &self) ? 1e-6 * (double)self.start : 0;
}

int64_t tl_os_address_space_used(void)
{
    struct proc_taskinfo facts;
    return proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &facts, sizeof facts) == sizeof facts
               ? (int64_t)facts.pti_virtual_size
               : 0;
}
