/* How old the answers of a store's disk cache may be. Outside such a scope, the server confirms
 * each one. */
#ifndef TL_KV_STALENESS_H
#define TL_KV_STALENESS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/scope.h"

typedef struct tl_staleness {
    double since; /* What the server confirmed after this Unix time needs no request. */
    /* Unless it is 0, only what was confirmed for a reader with the same number counts. It stands
     * for the array's metadata, so that no chunk of a replaced array is taken for a new one. */
    uint32_t layout;
} tl_staleness;

/* The key of the scope, whose value is a tl_staleness or NULL. */
extern const char tl_staleness_key;

static inline const tl_staleness *tl_staleness_current(void)
{
    return tl_scope_get(&tl_staleness_key);
}

/* For keys whose values never change. A reader that was outside any scope, whose `outer` is NULL,
 * still has them confirmed, since it may be checking that they exist. */
static inline void tl_staleness_enter_immutable(tl_scope *scope, const tl_staleness *outer)
{
    static tl_staleness any = {.since = -INFINITY};
    tl_scope_enter(scope, &tl_staleness_key, outer ? &any : NULL);
}

#endif
