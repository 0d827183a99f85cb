/* Isolates a read of several arrays or stores from atomic commits, as `isolate` does for one.
 *
 * Each store that such a read touches adds a hold on the state that it showed, and all holds last
 * to the end. If all are intact then, no commit came between any two of the reads. */
#ifndef TL_KV_ISOLATION_H
#define TL_KV_ISOLATION_H

#include "kv/kv.h"

typedef struct tl_isolation tl_isolation;

/* Each store extends it. */
typedef struct tl_hold {
    /* Frees the hold. Clears `*intact` if a commit has changed what it stood for. */
    tl_code (*end)(struct tl_hold *hold, bool *intact, tl_error *err);
    /* Optional. Stops holding commits up. Any thread may call it, and more than once. */
    void (*yield)(struct tl_hold *hold);
    struct tl_hold *next;
} tl_hold;

/* Calls `reads`, perhaps several times, until all that it read of each store was from between the
 * same two commits, and returns that outcome. Inside another such call it is just part of that. */
tl_code tl_isolate_all(tl_step reads, void *arg, tl_error *err);

/* The isolation of the current scope, or NULL. */
tl_isolation *tl_isolation_current(void);

/* How many attempts were spoilt before this one. From the second on, holds keep new commits out. */
int tl_isolation_attempt(const tl_isolation *isolation);

/* The hold with this name, or NULL. It lasts as long as the attempt. */
tl_hold *tl_isolation_find(tl_isolation *isolation, const char *name);

/* Takes over `*hold`, even after a failure. If the name has one already, `*hold` becomes that. */
tl_code tl_isolation_add(tl_isolation *isolation, const char *name, tl_hold **hold, tl_error *err);

/* For an operation that writes, or waits for a commit which may be waiting for it: gives up the
 * current attempt's holds, if there is one. The reads are then made again. */
void tl_isolation_yield(void);

#endif
