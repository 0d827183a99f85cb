/* Decides when malloc's heaps are trimmed. */
#include "memory/heap.h"

#include <math.h>
#include <stdatomic.h>

#include "platform/memory.h"

/* The heaps are the application's too, and it cannot allocate from the one that is being trimmed.
 * Where they are large that takes long, so the pause before the next trim is this much longer. */
enum { PAUSE_PER_SECOND = 10000 };

static _Atomic double due;

bool tl_heap_trim_if_due(double now)
{
    double seen = due;
    if (now < seen || !atomic_compare_exchange_strong(&due, &seen, now + TL_TRIM_SECONDS) ||
        seen == 0)
        return false;
    due = now + fmax(TL_TRIM_SECONDS, PAUSE_PER_SECOND * tl_os_trim_heaps());
    return true;
}
