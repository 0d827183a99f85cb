/* Pages, where the system takes no advice on them. */
#include "platform/memory.h"

#include <sys/mman.h>

#include "platform/posix/posix.h"

void *tl_os_map_huge(size_t size)
{
    return tl_posix_map_aligned(size);
}

bool tl_system_guard_stack(void *mapping, size_t size, size_t guard)
{
    return !mprotect(mapping, guard, PROT_NONE);
}

void tl_os_populate(void *memory, size_t size)
{
}

bool tl_os_populate_file(void *memory, size_t size)
{
    return false;
}

void tl_os_prefer_huge(void *memory, size_t size)
{
}

bool tl_os_is_uncached(int fd, int64_t offset, int64_t size)
{
    return false;
}

void tl_os_cache_huge(int fd, int64_t offset, int64_t size)
{
}
