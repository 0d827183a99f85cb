/* Memory for results and pending writes. Having the system zero fresh pages can cost more than the
 * read that fills them, so the last results that were freed serve the next ones of their size. */
#ifndef TL_MEMORY_SPARE_H
#define TL_MEMORY_SPARE_H

#include <stddef.h>

/* Memory with any content that starts on a cache line, or NULL. */
void *tl_spare_take(size_t size);

/* Large ones that are kept stay the system's to reclaim whenever it needs the memory. */
void tl_spare_give(void *memory, size_t size);

void tl_spare_trim(void);

#endif
