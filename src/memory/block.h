/* The one allocator of results, working buffers and pending writes.
 *
 * Having the system zero fresh pages can cost more than the read that fills them, so freed blocks
 * are cached. malloc would keep them in a heap for each thread, and each heap would grow to the
 * most that any work ever needed. */
#ifndef TL_MEMORY_BLOCK_H
#define TL_MEMORY_BLOCK_H

#include <stddef.h>

/* Memory with any content that starts on a cache line, or NULL. */
void *tl_block_take(size_t size);

/* `size` is the one it was taken with. */
void tl_block_give(void *memory, size_t size);

/* These free what the cores keep for themselves, or all that is kept, and return its bytes. */
size_t tl_block_trim_cores(void);
size_t tl_block_trim(void);

#endif
