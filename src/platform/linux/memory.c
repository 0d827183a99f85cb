/* Linux's advice on pages. */
#include "platform/memory.h"

#include <sys/mman.h>

#include "platform/posix/posix.h"

enum { POPULATE_WRITE = 23, INSTALL_GUARD = 102 }; /* Advice from Linux 5.14 and 6.13 on. */

void *tl_os_map_huge(size_t size)
{
    void *memory = tl_posix_map_aligned(size);
    if (memory) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* A guard that is made by advice splits no mapping, of which a process may have only so many. */
bool tl_system_guard_stack(void *mapping, size_t size, size_t guard)
{
    madvise(mapping, size, MADV_NOHUGEPAGE);
    return !madvise(mapping, guard, INSTALL_GUARD) || !mprotect(mapping, guard, PROT_NONE);
}

void tl_os_populate(void *memory, size_t size)
{
    madvise(memory, size, POPULATE_WRITE);
}
