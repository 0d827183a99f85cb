/* Huge pages, reclaimable pages and residency on Linux. */
#include "platform/memory.h"

#include <sys/mman.h>

#include "platform/sanitizer.h"

enum { GUARD_BYTES = 64 << 10 };
enum { POPULATE_WRITE = 23, INSTALL_GUARD = 102 }; /* Advice from Linux 5.14 and 6.13 on. */

static size_t whole_pages(size_t size)
{
    size_t page = tl_os_page_size();
    return (size + page - 1) / page * page;
}

void *tl_os_map_huge(size_t size)
{
    if (size > (size_t)1 << 62) return NULL;
    size = whole_pages(size);
    char *raw = tl_os_map(size + TL_HUGE_PAGE);
    if (!raw) return NULL;
    size_t lead = -(uintptr_t)raw % TL_HUGE_PAGE;
    if (lead) munmap(raw, lead);
    munmap(raw + lead + size, TL_HUGE_PAGE - lead);
    madvise(raw + lead, size, MADV_HUGEPAGE);
    return raw + lead;
}

/* A guard that is made by advice splits no mapping, of which a process may have only so many. */
void *tl_os_map_stack(size_t size)
{
    char *guard = mmap(NULL, GUARD_BYTES + size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (guard == MAP_FAILED) return NULL;
    madvise(guard, GUARD_BYTES + size, MADV_NOHUGEPAGE);
    if (!madvise(guard, GUARD_BYTES, INSTALL_GUARD) || !mprotect(guard, GUARD_BYTES, PROT_NONE))
        return guard + GUARD_BYTES;
    munmap(guard, GUARD_BYTES + size);
    return NULL;
}

void tl_os_unmap_stack(void *stack, size_t size)
{
    tl_allow(stack, size);
    munmap((char *)stack - GUARD_BYTES, GUARD_BYTES + size);
}

void tl_os_populate(void *memory, size_t size)
{
    madvise(memory, size, POPULATE_WRITE);
}

void tl_os_abandon(void *memory, size_t size)
{
    madvise(memory, size, MADV_FREE);
}

bool tl_os_is_resident(const void *memory, size_t size)
{
    unsigned char resident[1024];
    size_t page = tl_os_page_size(), lead = (uintptr_t)memory % page;
    char *at = (char *)memory - lead;
    for (size_t pages = (lead + size + page - 1) / page, n; pages; pages -= n, at += n * page) {
        n = pages < sizeof resident ? pages : sizeof resident;
        if (mincore(at, n * page, resident)) return false;
        for (size_t i = 0; i < n; i++)
            if (!(resident[i] & 1)) return false;
    }
    return true;
}
