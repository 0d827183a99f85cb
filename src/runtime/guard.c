/* Asks whether mappings may be touched, as seldom as is safe. */
#include "runtime/guard.h"

#include "platform/memory.h"
#include "runtime/pool.h"

bool tl_guard_ready(void)
{
    /* The question takes a lock of the whole process, so a brief read asks only once. */
    tl_work *brief = tl_work_may_wait() ? NULL : tl_work_current();
    if (brief && brief->saw_guard) return true;
    const bool ready = tl_os_guard_install();
    if (brief) brief->saw_guard = ready;
    return ready;
}
