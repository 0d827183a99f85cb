/* Memory for results and pending writes. Having the system zero fresh pages can cost more than the
 * read that fills them, so the last results that were freed serve the next ones of their size. */
#ifndef TL_BASE_SPARE_H
#define TL_BASE_SPARE_H

#include <stddef.h>

/* From here on fresh huge pages cost less than the page faults of malloc's memory. */
#define TL_MAPPED_FROM ((size_t)4 << 20)

/* Memory with any content, or NULL. */
void *tl_spare_take(size_t size);

/* Large ones that are kept stay the system's to reclaim whenever it needs the memory. */
void tl_spare_give(void *memory, size_t size);

/* The same for working buffers, whose size is a power of two from here to below a huge page. In
 * malloc's heaps these would leave holes that a busy process keeps for good. */
enum { TL_PAGES_FROM = 128 << 10 };
void *tl_spare_take_pages(size_t size);
void tl_spare_give_pages(void *memory, size_t size);

void tl_spare_trim(void);

#endif
