/* Pages of memory, and mappings of files. */
#ifndef TL_PLATFORM_MEMORY_H
#define TL_PLATFORM_MEMORY_H

#include "tensorlith/common.h"

size_t tl_os_page_size(void);

/* Zeroed pages, or NULL. The second aligns them for huge pages, and asks for those. */
enum { TL_HUGE_PAGE = 2 << 20 };
void *tl_os_map(size_t size);
void *tl_os_map_huge(size_t size);
void tl_os_unmap(void *memory, size_t size);

/* The lowest address of a stack, whose overflow faults, or NULL. It takes memory as it is used. */
void *tl_os_map_stack(size_t size);
void tl_os_unmap_stack(void *stack, size_t size);

/* What a thread takes: a stack, and the arena of 64 MiB that glibc's malloc sets aside for it. */
enum { TL_THREAD_ADDRESS_SPACE = 66 << 20 };

/* Has the system supply these whole pages now, if it can. That saves a fault for each. */
void tl_os_populate(void *memory, size_t size);

/* Lets the system reclaim whole pages until they are next written. */
void tl_os_abandon(void *memory, size_t size);

/* Map part of a file, from an offset that is a whole number of pages. The first is read-only. What
 * is written to the second stays in this process. They return 0 or an errno value. */
int tl_os_map_file(int fd, int64_t offset, size_t size, void **out);
int tl_os_map_file_private(int fd, int64_t offset, size_t size, void **out);

/* Whether touching this part of a file mapping would not wait for a disk. */
bool tl_os_is_resident(const void *memory, size_t size);

/* Maps all the pages of a file mapping now. False if the system cannot, or they cannot be read. */
bool tl_os_populate_file(void *memory, size_t size);

/* Starts to read this part of a file mapping from the disk. */
void tl_os_prefetch(const void *memory, size_t size);

/* Has a fault in this file mapping read huge pages, if the system can. */
void tl_os_prefer_huge(void *memory, size_t size);

/* Whether some of this part of a file is known not to be in the system's cache. It reads nothing.
 */
bool tl_os_is_uncached(int fd, int64_t offset, int64_t size);

/* Reads the huge pages around it into that cache, and starts on the next. A plain read would get
 * small ones, which cost the system more than copying them does. It may do nothing. */
void tl_os_cache_huge(int fd, int64_t offset, int64_t size);

/* Installs, on first use, the handler of the fault that follows when a mapped file is truncated or
 * its disk fails. False if the application has since replaced the handler. */
bool tl_os_guard_install(void);

/* Calls `body`, and returns false if it faulted inside the range. It is cut short there, so it
 * must hold no lock and own no memory. */
bool tl_os_guard_run(const void *memory, size_t size, void (*body)(void *), void *arg);

#endif
