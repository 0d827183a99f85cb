/* Memory for results and pending writes. Having the system zero fresh pages can cost more than the
 * read that fills them, so the last results that were freed serve the next ones of their size. */
#ifndef TL_MEMORY_RESULT_CACHE_H
#define TL_MEMORY_RESULT_CACHE_H

#include <stddef.h>

/* Memory with any content that starts on a cache line, or NULL. */
void *tl_result_cache_take(size_t size);

/* Large ones that are kept stay the system's to reclaim whenever it needs the memory. */
void tl_result_cache_give(void *memory, size_t size);

void tl_result_cache_trim(void);

#endif
