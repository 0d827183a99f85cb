/* Pages and mappings on POSIX. */
#include "platform/memory.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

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

void tl_os_prefetch(const void *memory, size_t size)
{
    const size_t lead = (uintptr_t)memory % tl_os_page_size();
    posix_madvise((char *)memory - lead, lead + size, POSIX_MADV_WILLNEED);
}
