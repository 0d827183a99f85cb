/* Gives the free pages of malloc's heaps back to the system.
 *
 * glibc has up to eight heaps for each core, and each keeps the most that it ever had to hold. The
 * pool's threads come and go among them, so a busy process would slowly fill them all. */
#ifndef TL_MEMORY_HEAP_H
#define TL_MEMORY_HEAP_H

#include <stdbool.h>

/* For a thread that has run out of work. It does nothing, and returns false, unless a trim is due
 * at this monotonic time. The first is due TL_TRIM_SECONDS after the first call. */
enum { TL_TRIM_SECONDS = 15 };
bool tl_heap_trim_if_due(double now);

#endif
