/* The default size of every budget and cache. Each has a usual size, which is cut to a share of the
 * memory that the process may use. docs/reference/memory.md lists them. */
#ifndef TL_MEMORY_BUDGET_H
#define TL_MEMORY_BUDGET_H

#include <stdint.h>

typedef enum tl_budget {
    TL_NO_BUDGET,
    TL_BUDGET_WORK,         /* Work in flight. Local and remote work have one each. */
    TL_BUDGET_CORE_CACHES,  /* The freed blocks that all cores keep for themselves. */
    TL_BUDGET_RESULT_CACHE, /* The freed blocks that they share. */
    TL_BUDGET_STORE_CACHE,  /* What one store has decoded, such as nodes of a tree. */
    TL_BUDGET_INDEX_CACHE,  /* One array's shard indexes. */
    TL_BUDGET_BATCH,        /* The objects that one batch keeps for latecomers. */
    TL_BUDGET_SNAPSHOTS,    /* The copies of checkpoints that are being saved. */
    /* These take address space, but little memory. */
    TL_BUDGET_MAPPINGS, /* One of the eight caches of mapped files. */
    TL_BUDGET_STACKS,   /* The fibers that one semaphore admits. */
    TL_BUDGET_THREADS,  /* The stacks and malloc arenas of the pool's threads. */
} tl_budget;

/* In bytes, and above 0 unless the user has set it to 0. It makes no system call after the first.
 */
int64_t tl_budget_bytes(tl_budget budget);

/* How many threads fit in TL_BUDGET_THREADS; at least 2. */
int64_t tl_budget_threads(void);

/* Notices a new limit on the address space. It costs a system call, so it is for those who are
 * about to map memory anyway. */
void tl_budget_refresh(void);

/* The cores that the process may use, with which some budgets grow. The pool sets it. */
extern _Atomic int tl_budget_cores;

#endif
