/* Keeps computing threads on different cores. A kernel may wake them all on one, above all in a
 * virtual machine, and leave them there for a tenth of a second. */
#ifndef TL_RUNTIME_SPREAD_H
#define TL_RUNTIME_SPREAD_H

/* Where a thread was at its last step. Zero it whenever the thread has waited. */
typedef struct tl_whereabouts {
    const void *core;
} tl_whereabouts;

/* Between two steps of a computation. If another has had the core since the last, the thread moves
 * to one that none has used lately. */
void tl_spread(tl_whereabouts *own);

#endif
