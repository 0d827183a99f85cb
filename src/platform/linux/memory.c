/* Linux's advice on pages. */
#include "platform/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "platform/posix/posix.h"

/* Advice from Linux 5.14 and 6.13 on, and a call from 6.5 on. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23, INSTALL_GUARD = 102, CACHESTAT = 451 };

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

bool tl_os_populate_file(void *memory, size_t size)
{
    return !madvise(memory, size, POPULATE_READ);
}

void tl_os_prefer_huge(void *memory, size_t size)
{
    madvise(memory, size, MADV_HUGEPAGE);
}

/* It looks at a sample of the pages, since counting small ones costs a tenth of copying them. */
bool tl_os_is_uncached(int fd, int64_t offset, int64_t size)
{
    for (int64_t at = 0; size; at += TL_HUGE_PAGE / 2) {
        const int64_t byte[] = {offset + (at < size ? at : size - 1), 1};
        int64_t counts[5] = {0}; /* The first is that of the cached pages. */
        if (syscall(CACHESTAT, fd, byte, counts, 0)) break;
        if (!counts[0]) return true;
        if (at >= size - 1) break;
    }
    return false;
}

/* The advice reports a fault as an error, so a file that is cut short raises no signal. */
void tl_os_cache_huge(int fd, int64_t offset, int64_t size)
{
    const int64_t lead = offset % TL_HUGE_PAGE;
    void *memory;
    if (tl_os_map_file(fd, offset - lead, (size_t)(lead + size), &memory)) return;
    if (!madvise(memory, (size_t)(lead + size), MADV_HUGEPAGE))
        tl_os_populate_file(memory, (size_t)(lead + size));
    tl_os_unmap(memory, (size_t)(lead + size));
}
