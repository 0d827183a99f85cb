/* Pages and mappings on POSIX. */
#include "platform/memory.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/posix/posix.h"
#include "platform/sanitizer.h"

#ifndef MAP_STACK
#define MAP_STACK 0
#endif

enum { GUARD_BYTES = 64 << 10 }; /* Whole pages, of any size in use. */

size_t tl_os_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *tl_os_map(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void tl_os_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}

void *tl_posix_map_aligned(size_t size)
{
    if (size > (size_t)1 << 62) return NULL;
    size += -size % tl_os_page_size();
    char *raw = tl_os_map(size + TL_HUGE_PAGE);
    if (!raw) return NULL;
    size_t lead = -(uintptr_t)raw % TL_HUGE_PAGE;
    if (lead) munmap(raw, lead);
    munmap(raw + lead + size, TL_HUGE_PAGE - lead);
    return raw + lead;
}

void *tl_os_map_stack(size_t size)
{
    char *guard = mmap(NULL, GUARD_BYTES + size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (guard == MAP_FAILED) return NULL;
    if (tl_system_guard_stack(guard, GUARD_BYTES + size, GUARD_BYTES)) return guard + GUARD_BYTES;
    munmap(guard, GUARD_BYTES + size);
    return NULL;
}

void tl_os_unmap_stack(void *stack, size_t size)
{
    tl_allow(stack, size);
    munmap((char *)stack - GUARD_BYTES, GUARD_BYTES + size);
}

void tl_os_abandon(void *memory, size_t size)
{
    madvise(memory, size, MADV_FREE);
}

static int map_file(int fd, int64_t offset, size_t size, int access, int flags, void **out)
{
    void *memory = mmap(NULL, size, access, flags, fd, offset);
    *out = memory == MAP_FAILED ? NULL : memory;
    return *out ? 0 : errno;
}

int tl_os_map_file(int fd, int64_t offset, size_t size, void **out)
{
    return map_file(fd, offset, size, PROT_READ, MAP_SHARED, out);
}

int tl_os_map_file_private(int fd, int64_t offset, size_t size, void **out)
{
    return map_file(fd, offset, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, out);
}

bool tl_os_is_resident(const void *memory, size_t size)
{
    unsigned char resident[1024];
    size_t page = tl_os_page_size(), lead = (uintptr_t)memory % page;
    char *at = (char *)memory - lead;
    for (size_t pages = (lead + size + page - 1) / page, n; pages; pages -= n, at += n * page) {
        n = pages < sizeof resident ? pages : sizeof resident;
        if (mincore(at, n * page, (void *)resident)) return false;
        for (size_t i = 0; i < n; i++)
            if (!(resident[i] & 1)) return false;
    }
    return true;
}

void tl_os_prefetch(const void *memory, size_t size)
{
    const size_t lead = (uintptr_t)memory % tl_os_page_size();
    posix_madvise((char *)memory - lead, lead + size, POSIX_MADV_WILLNEED);
}
