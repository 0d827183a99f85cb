/* Blocks of up to a few MiB, which all threads share once they are freed.
 *
 * malloc gives threads separate heaps, and returns a block to the heap it came from. Work moves
 * between dozens of threads, so each heap would grow to the most that any work ever needed. */
#ifndef TL_MEMORY_BLOCK_H
#define TL_MEMORY_BLOCK_H

#include <stddef.h>

/* The cores that the process may use, which bound how much freed memory is kept. The pool sets it.
 */
extern _Atomic int tl_memory_cores;

/* Every size is below this. From here on fresh huge pages cost less than faults on small ones. */
#define TL_BLOCK_LIMIT ((size_t)4 << 20)

/* The most that freed blocks hold together. */
size_t tl_block_most_kept(void);

/* Memory with any content that starts on a cache line, or NULL. */
void *tl_block_take(size_t size);

/* `size` is the one it was taken with. */
void tl_block_give(void *memory, size_t size);

/* Frees the blocks that are kept, and returns how many bytes they held. */
size_t tl_block_trim(void);

#endif
