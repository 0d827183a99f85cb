/* Notes which computation last ran on each core, and when. */
#include "runtime/spread.h"

#include <stdatomic.h>

#include "platform/affinity.h"
#include "platform/checked.h"
#include "platform/os.h"

enum { MOST_CORES = 256 };
static const double VACANT_SECONDS = 0.003;

static struct core {
    _Alignas(TL_CACHE_LINE) _Atomic(const tl_whereabouts *) user;
    _Atomic double used;
} cores[MOST_CORES];

static bool is_vacant(int core)
{
    return core < MOST_CORES && tl_os_monotonic() - cores[core].used > VACANT_SECONDS;
}

static struct core *current_core(void)
{
    return &cores[tl_os_current_core() % MOST_CORES];
}

void tl_spread(tl_whereabouts *own)
{
    struct core *core = current_core();
    if (own->core == core && core->user != own) {
        core->used = tl_os_monotonic();
        tl_os_move_to_core(is_vacant);
        core = current_core();
    }
    own->core = core;
    atomic_store_explicit(&core->user, own, memory_order_relaxed);
    atomic_store_explicit(&core->used, tl_os_monotonic(), memory_order_relaxed);
}
